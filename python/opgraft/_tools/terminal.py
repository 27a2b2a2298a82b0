"""Where a command's words go: results to stdout, as text or JSON, and everything else to stderr.

Nothing is printed through rich's markup, because names from a model may hold brackets.
"""

import json
import math
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from .._messages import Listener, progress_to

_SECONDS_BETWEEN_LINES = 5


def print_result(text: str, data: dict[str, Any], *, as_json: bool) -> None:
    print(json.dumps(_strict(data), indent=2) if as_json else _printable(text))


def print_error(message: str, *, as_json: bool) -> None:
    print(_printable(f"error: {message}"), file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))


@contextmanager
def working() -> Iterator[list[str]]:
    """Shows the progress and the warnings of the block's work, and collects the warnings."""
    collected: list[str] = []

    def show(message: Warning | str, *_: object, **__: object) -> None:
        collected.append(str(message))
        print(_printable(f"warning: {message}"), file=sys.stderr)

    shown = _bars() if sys.stderr.isatty() else _lines()
    with warnings.catch_warnings(), shown as listener, progress_to(listener), redirect_stdout(sys.stderr):
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield collected


@contextmanager
def _bars() -> Iterator[Listener]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True, markup=False, highlight=False), transient=True) as bars:

        def update(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)

        yield update


@contextmanager
def _lines() -> Iterator[Listener]:
    """For a log file: a line now and then, and none for quick work."""
    last = time.monotonic()

    def update(task: str, done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            print(f"{task} {done}/{total}", file=sys.stderr)

    yield update


def _printable(text: str) -> str:
    """Keeps control characters in a model's names and source from acting on the terminal."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
