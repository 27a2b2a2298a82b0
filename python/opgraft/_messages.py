"""How the library talks to its user: warnings, progress, and the wording that errors share."""

import difflib
import inspect
import os
import shlex
import string
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import TypeVar

from ._interrupts import stop_if_abandoned

Listener = Callable[[str, int, int, str], None]

_Value = TypeVar("_Value")

_PLAIN = string.ascii_letters + string.digits + " ,-./:=_"

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def warn(message: str) -> None:
    """The warning points at the line that called opgraft."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(1 for _ in takewhile(lambda module: module.startswith(f"{__package__}."), modules))
    warnings.warn(message, UserWarning, stacklevel=depth + 1)


@contextmanager
def bound_within(variable: ContextVar[_Value | None], value: _Value) -> Iterator[_Value]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


def progress_to(listener: Listener) -> AbstractContextManager[Listener]:
    """Sends (task, done, total, current item) of all long work inside the block to `listener`."""
    return bound_within(_listener, listener)


def progress(task: str) -> Callable[..., None]:
    """A callback for (done, total) of one task, and optionally the name of what comes next. Any thread may call it."""
    listener = _listener.get()

    def report(done: int, total: int, item: str = "") -> None:
        stop_if_abandoned()
        if listener:
            listener(task, done, total, item and f" {item!r}")

    return report


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(names: Iterable[str], limit: int = 12) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest if quoted else "none"


def printable(text: str, keep: str = "") -> str:
    """For a name from a model that is shown without quotes. Escapes all that is not visible, but `keep`."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def shell_line(words: Iterable[str]) -> str:
    """One line that a shell reads back as these words. Those with control characters need bash or zsh."""

    def quoted(word: str) -> str:
        if word.isprintable():
            return shlex.quote(word)
        return (
            "$'" + "".join(chr(byte) if chr(byte) in _PLAIN else f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"
        )

    return " ".join(map(quoted, words))


def near_matches(wanted: str, choices: Iterable[str]) -> list[str]:
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(wanted.lower(), by_lowercase, n=5)
    containing = [choice for choice in by_lowercase if wanted.lower().strip("*") in choice]
    return [by_lowercase[choice] for choice in dict.fromkeys(close + containing)][:5]
