"""Times grafts inside ONNX Runtime's CUDA provider against stock ONNX Runtime and PyTorch, and checks every result."""

import argparse
import os
import sys
from pathlib import Path

from .command import matching, print_run
from .results import PEERS
from .workloads import WORKLOADS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help=f"wildcards allowed: {', '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all by default")
    parser.add_argument("--host-time", action=argparse.BooleanOptionalAction, default=True, help="the cost of a node")
    parser.add_argument("--output", type=Path, default=Path("build/benchmark.json"), help="default: %(default)s")
    options = parser.parse_args()
    names = matching(parser, options.workloads, WORKLOADS)

    # Each workload gets a process to compile in, which must not start a pool of its own. PyTorch reads this on import.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    from .runner import run

    return print_run(parser, lambda: run(names, options.peers, options.host_time, options.output))


if __name__ == "__main__":
    sys.exit(main())
