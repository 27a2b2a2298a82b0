"""Has an installed host load one-node models, in another process, since hosts crash on some nodes."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from onnx import ModelProto

from .._core import Error
from .._messages import progress
from .._processes import Crashed, apart

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : (?:Exception during initialization: )?"
    r"|Failed to load model with error: "
    r"|^In node .*?\): [A-Z_]+: "
    r"|/\S+\.(?:cc|h):\d+ (?:.*? was false\.|.*?\)(?: const)?(?: \[with .*?\])?) (?=\S)"
)


class Loaded(NamedTuple):
    error: str = ""
    """Empty if the host took the model."""
    cause: Literal["node", "no kernel", "kernel"] = "node"
    """Whether the host rejects the node itself, has no kernel for it, or has one that does not start."""


Loader = Callable[[bytes], Loaded]


def ask(start: Callable[[], Loader], models: Sequence[ModelProto | None]) -> list[Loaded | None]:
    """`start` is called in the other process."""
    report = progress("Asking the host")
    present = [model.SerializeToString() for model in models if model is not None]
    answers: list[Loaded] = []
    while len(answers) < len(present):
        report(len(answers), len(present))
        has_started = False
        try:
            for answer in apart(_load_each, start, present[len(answers) :], is_quiet=True):
                has_started = True
                answers += [answer] if answer else []
        except Error as error:
            if not has_started:
                raise Error(f"The host could not be asked: {error}") from error
            crash = f"the host crashes on it, with exit status {error.status}" if isinstance(error, Crashed) else ""
            answers.append(Loaded(crash or shortened(error)))
    remaining = iter(answers)
    return [None if model is None else next(remaining) for model in models]


def _load_each(start: Callable[[], Loader], models: Sequence[bytes]) -> Iterator[Loaded | None]:
    load = start()
    yield None  # so that a crash is known to be a model's
    yield from map(load, models)


def shortened(error: object) -> str:
    """Without the hosts' status codes, and the places in their source."""
    return " ".join(_NOISE.sub("", str(error)).split()).rstrip(".") or "it gives no reason"
