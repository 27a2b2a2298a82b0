"""Times SparseAttention's graft inside ONNX Runtime against its peers, and checks every result."""

import argparse
import os
import sys
from pathlib import Path

from ..command import print_run


def main() -> int:
    # FlexAttention's four kernels compile sooner than a pool of workers starts. PyTorch reads this on import.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    from .cases import CASES
    from .runner import PEERS, run

    parser = argparse.ArgumentParser(prog="python -m benchmarks.sparse_attention", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="all by default")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all by default")
    parser.add_argument("--output", type=Path, default=Path("build/sparse_attention.json"), help="default: %(default)s")
    options = parser.parse_args()
    return print_run(parser, lambda: run(options.cases, options.peers, options.output))


if __name__ == "__main__":
    sys.exit(main())
