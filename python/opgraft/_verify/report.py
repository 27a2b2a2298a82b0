"""What `verify` found, as data and as text."""

from dataclasses import asdict, dataclass, field
from typing import Any

from .._arrays import shape_text
from .._messages import counted


@dataclass(frozen=True)
class Mismatch:
    """The worst element of an output that is wrong."""

    output: str
    position: list[int]
    got: float
    expected: float
    allowed: float
    wrong: int
    elements: int

    def __str__(self) -> str:
        return (
            f"output {self.output!r} at {shape_text(self.position)} is {self.got!r}, expected {self.expected!r} "
            f"within {self.allowed:.2g}; {self.wrong:,} of {counted(self.elements, 'element')} wrong"
        )


@dataclass
class CaseReport:
    """One run of one graft."""

    shapes: list[list[int]]
    misaligned: bool = False
    plan: str = ""
    steps: list[str] = field(default_factory=list)
    launches: int = 0
    compared: int = 0
    """How many elements had a value that a kernel could get wrong."""
    worst_error: float = 0.0
    skipped: str | None = None
    failure: str | None = None
    mismatch: Mismatch | None = None

    def __str__(self) -> str:
        inputs = " ".join(map(shape_text, self.shapes)) + (", misaligned" if self.misaligned else "")
        if self.skipped:
            return f"skip  {inputs}: {self.skipped}"
        ran = f" ({'; '.join(self.steps)})" if self.steps else ""
        if self.failure:
            return f"FAIL  {inputs}{ran}: {self.failure}"
        return f"ok    {inputs}{ran}: {counted(self.launches, 'launch')}, worst error {self.worst_error:.2g}"


@dataclass
class GraftReport:
    node: str
    op_type: str
    cases: list[CaseReport] = field(default_factory=list)
    same_as: str | None = None
    """An earlier graft with the same function and source, which was run at all the sizes."""

    @property
    def failure(self) -> str | None:
        if failed := next((case for case in self.cases if case.failure), None):
            return failed.failure
        if all(case.skipped for case in self.cases):
            return "no case could be run; give shapes or inputs that suit the model"
        # A graft that only reshapes may copy its input without a kernel.
        if not any(case.launches or (case.steps and case.compared) for case in self.cases):
            return "no kernel was launched, so nothing was checked"
        if not any(case.compared for case in self.cases):
            return "rounding could explain any result on this data, so nothing was checked; give real inputs"
        return None

    @property
    def passed(self) -> bool:
        return self.failure is None

    def __str__(self) -> str:
        same = f", the same code as {self.same_as!r}" if self.same_as else ""
        return "\n".join([f"{self.node!r} ({self.op_type}{same})", *(f"  {case}" for case in self.cases)])


@dataclass
class Report:
    """The result of `opgraft.verify`. Printed, it ends with a line that starts PASSED or FAILED."""

    device: str
    """Either "cuda" or "emulator"."""
    device_name: str
    rule: str
    """When an element counts as right."""
    grafts: list[GraftReport]

    @property
    def passed(self) -> bool:
        return bool(self.grafts) and all(graft.passed for graft in self.grafts)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, as plain lists and dicts."""
        grafts = [asdict(graft) | {"passed": graft.passed, "failure": graft.failure} for graft in self.grafts]
        return {"passed": self.passed, **vars(self), "grafts": grafts}

    def __str__(self) -> str:
        return "\n".join([*map(str, self.grafts), f"Rule: {self.rule}.", self.verdict()])

    def __repr__(self) -> str:
        return f"<Report {self.verdict()}>"

    def verdict(self) -> str:
        """The last line of the report."""
        where = f"{'in' if self.device == 'emulator' else 'on'} {self.device_name}"
        total = counted(len(self.grafts), "graft")
        if failed := [graft for graft in self.grafts if not graft.passed]:
            cause = " ".join(str(failed[0].failure).split())
            return f"FAILED: {len(failed)} of {total} {where}. Node {failed[0].node!r}: {cause}"
        cases = [case for graft in self.grafts for case in graft.cases]
        skipped = sum(bool(case.skipped) for case in cases)
        aside = f", {skipped} skipped" if skipped else ""
        return f"PASSED: {total} {where}, {counted(len(cases) - skipped, 'case')}{aside}"
