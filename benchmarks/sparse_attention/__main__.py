"""Times SparseAttention's graft inside ONNX Runtime against its peers, and checks every result."""

import argparse
import os
import sys
from pathlib import Path

import opgraft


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
    try:
        report = run(options.cases, options.peers, options.output)
    except opgraft.Error as error:
        parser.exit(2, f"{error}\n")
    print(report.table())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
