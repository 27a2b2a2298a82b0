"""Times recurrent grafts inside ONNX Runtime against its own operators and PyTorch's cuDNN, and checks every result."""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import opgraft

from .layers import LAYERS
from .results import CONTENDERS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recurrent", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help=f"wildcards allowed: {', '.join(LAYERS)}")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="all by default")
    parser.add_argument("--output", type=Path, default=Path("build/recurrent.json"), help="default: %(default)s")
    options = parser.parse_args()
    for pattern in options.workloads:
        if not any(fnmatchcase(name, pattern) for name in LAYERS):
            parser.error(f"no workload matches {pattern!r}. Choose from {', '.join(LAYERS)}")
    names = [name for name in LAYERS if any(fnmatchcase(name, pattern) for pattern in options.workloads)]

    from .runner import run  # PyTorch takes seconds to import

    try:
        results = run(names, options.contenders, options.output)
    except opgraft.Error as error:
        parser.exit(2, f"{error}\n")
    print(results.table())
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
