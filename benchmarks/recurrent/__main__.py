"""Times recurrent grafts inside ONNX Runtime against its own operators and PyTorch's cuDNN, and checks every result."""

import argparse
import sys
from pathlib import Path

from ..command import matching, print_run
from .layers import LAYERS
from .results import CONTENDERS


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recurrent", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help=f"wildcards allowed: {', '.join(LAYERS)}")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS, help="all by default")
    parser.add_argument("--output", type=Path, default=Path("build/recurrent.json"), help="default: %(default)s")
    options = parser.parse_args()
    names = matching(parser, options.workloads, LAYERS)

    from .runner import run  # PyTorch takes seconds to import

    return print_run(parser, lambda: run(names, options.contenders, options.output))


if __name__ == "__main__":
    sys.exit(main())
