"""What `build`, `check`, `verify` and `bench` need of a host."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from onnx import NodeProto

from .._core import Grafting, HostProfile
from .._model.arrays import Array
from .._model.files import Model
from .._model.grafts import Graft
from .library import HOST_TITLES
from .questions import Question

Feeds = Mapping[str, Array]
Plan = Callable[[Sequence[NodeProto], Sequence[int] | None], Grafting]
"""The compiler, given a model's operators and the positions of those chosen, or None to choose them."""
Planned = tuple[Sequence[NodeProto], Grafting, list[str]]
"""The operators as they now are, their grafts, and notes."""


@dataclass(frozen=True)
class Lent:
    """A tensor in the caller's memory."""

    name: str
    dtype: int
    shape: tuple[int, ...]
    address: int


@dataclass(frozen=True)
class Setting:
    on_gpu: bool = True
    library: str | None = None
    """An SDK library."""
    stream: int | None = None
    """The caller's. By default the session has its own."""
    graph: bool = False
    """Whether to run as a CUDA graph."""
    profile: Path | None = None
    """A folder, in which the host may keep what `node_calls` needs."""


@dataclass(frozen=True)
class NodeCall:
    """One call of a node. Times are the host's, as `time.time_ns` counts them."""

    name: str
    start: int
    end: int
    op_type: str
    inputs: list[list[int]]
    outputs: list[list[int]]
    read_bytes: int
    written_bytes: int


class Session(Protocol):
    """A model in a host, with its grafts as our kernels. It runs on lent memory, or on feeds that it has copied."""

    captures_itself: bool
    """Whether one opened with `graph` captures its first run and replays it after. If not, the caller captures."""

    def __init__(self, model: Model, setting: Setting) -> None: ...
    def run_on(self, inputs: Sequence[Lent], outputs: Sequence[Lent]) -> None: ...
    def feed(self, feeds: Feeds, caches: Mapping[str, str]) -> None:
        """`caches` has the inputs that an output is to update in place, where the host can do that."""

    def run(self, times: int) -> None:
        """Returns when the GPU has finished."""

    def outputs(self) -> dict[str, Array]:
        """Runs once."""

    def node_calls(self) -> list[NodeCall]:
        """Those so far, of a session that was opened with `profile`. It records no more."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["refused", "cpu"]
    reason: str


@dataclass(frozen=True)
class Answers:
    source: str
    """Who answered: the installed host, or our notes on one of its releases."""
    verdicts: list[Verdict | None]
    """One for each question. None is a node that runs on the GPU."""
    refusal: str | None = None
    """Why the host would not load the model even with no nodes in it."""


def _as_planned(_: Model, operators: Sequence[NodeProto], chosen: Sequence[int] | None, plan: Plan) -> Planned:
    return operators, plan(operators, chosen), []


@dataclass(frozen=True)
class Host:
    name: str
    module: Callable[[], Any]
    """Its Python package. Raises Error unless that is one that runs grafts."""
    open: type[Session]
    answer: Callable[[Sequence[Question]], Answers]
    refusals: Callable[[Sequence[Question]], list[str]]
    """Why it would not load each, or else "". This may be quicker than `answer`, and miss more."""
    profile: Callable[[Sequence[int], Callable[[], Sequence[Question]]], HostProfile]
    """What the compiler chooses nodes by, given the architectures and a way to get the questions about the model."""
    fit: Callable[[Model, Sequence[NodeProto], Sequence[int] | None, Plan], Planned] = _as_planned
    """Plans the grafts of the chosen operators, and edits the model where the host needs more round them."""
    require_takes: Callable[[Sequence[Graft]], None] = lambda grafts: None

    @property
    def title(self) -> str:
        return HOST_TITLES[self.name]

    def version(self) -> str:
        return str(self.module().__version__)
