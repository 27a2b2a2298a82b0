"""What one run of one group found."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from .files import write_whole

OURS = "opgraft"
ONNXRUNTIME = "onnxruntime"

_LONGEST_MESSAGE = 600


class WrongResultError(Exception):
    pass


@dataclass
class Timing:
    microseconds: float
    interquartile_range: float | None = None
    includes_host_time: bool = False
    """The GPU often reached the call before the host had queued all of it."""
    relative_error: float | None = None
    opgraft_launches: float | None = None
    """Of our kernels inside ONNX Runtime, in one call."""


def is_ours(contender: str) -> bool:
    """Other builds of ours have names that start with that of the default one. They are no peers."""
    return contender.startswith(OURS)


def check_launches(contender: str, launches: float) -> None:
    if (launches >= 1) != is_ours(contender):
        raise WrongResultError(f"a call of {contender} launched {launches:g} of our kernels")


@dataclass
class Record:
    machine: dict[str, str]
    """The card, the versions, the date and the commit."""
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    """By case, then by contender. A contender that failed or was wrong is absent."""
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    """Whatever else was measured: by case, then by name."""
    missing: list[str] = field(default_factory=list)
    """Peers that are not installed."""
    failures: list[str] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        return self.failures + self.missing

    def fastest_peer(self, case: str) -> str | None:
        row = self.timings.get(case, {})
        return min((who for who in row if not is_ours(who)), key=lambda w: row[w].microseconds, default=None)

    def speedups(self) -> dict[str, float]:
        """Over each case's fastest peer."""
        return {
            case: row[peer].microseconds / row[OURS].microseconds
            for case, row in self.timings.items()
            if OURS in row and (peer := self.fastest_peer(case))
        }

    def covers(self, other: "Record") -> bool:
        """Whether this has a value for all that the other has."""
        pairs: list[tuple[Mapping[str, Any], Mapping[str, Any]]]
        pairs = [(self.timings, other.timings), (self.figures, other.figures)]
        return all(set(row) <= set(ours.get(case, ())) for ours, theirs in pairs for case, row in theirs.items())

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = _tidied(asdict(self))
        return content

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Record":
        timings = {case: {who: Timing(**each) for who, each in row.items()} for case, row in content["timings"].items()}
        return cls(content["machine"], timings, content["figures"], content["missing"], content["failures"])

    def write(self, path: Path) -> None:
        write_whole(path, json.dumps(self.to_dict() | {"speedups": self.speedups()}, indent=2) + "\n")


class Recorder:
    """Keeps a record's file up to date, so that a run that is cut short leaves what it had."""

    def __init__(self, record: Record, path: Path) -> None:
        self.record, self._path = record, path

    def note_versions(self, *packages: ModuleType) -> None:
        self.record.machine |= {package.__name__: str(package.__version__) for package in packages}

    def add_timing(self, case: str, contender: str, timing: Timing) -> None:
        self.record.timings.setdefault(case, {})[contender] = timing

    def add_figures(self, case: str, **figures: float) -> None:
        self.record.figures.setdefault(case, {}).update(figures)

    @contextmanager
    def step(self, label: str) -> Iterator[None]:
        """A failure in the block is recorded, and the run goes on."""
        print(label, file=sys.stderr, flush=True)
        try:
            yield
        except Exception as error:  # the peers' exceptions share no other base
            message = " ".join(str(error).split())[:_LONGEST_MESSAGE]
            self.record.failures.append(f"{label}: {type(error).__name__}: {message}")
        self.record.write(self._path)


def _tidied(value: Any) -> Any:
    """Without what was not measured, and without digits that are only noise."""
    if isinstance(value, dict):
        return {key: _tidied(each) for key, each in value.items() if each is not None}
    return float(f"{value:.6g}") if isinstance(value, float) else value
