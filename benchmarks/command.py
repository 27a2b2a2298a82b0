"""The parts that the benchmarks' command lines share."""

from argparse import ArgumentParser
from collections.abc import Callable, Collection, Sequence
from fnmatch import fnmatchcase

import opgraft

from .results import Comparison


def matching(parser: ArgumentParser, patterns: Sequence[str], names: Collection[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"no workload matches {pattern!r}. Choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def print_run(parser: ArgumentParser, run: Callable[[], Comparison]) -> int:
    """Returns the exit status."""
    try:
        results = run()
    except opgraft.Error as error:
        parser.exit(2, f"{error}\n")
    print(results)
    return 1 if results.failures else 0
