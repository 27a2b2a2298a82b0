"""What `verify` found, as data and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from .._messages import counted, listed
from .._model.arrays import shape_text
from .._model.pool import OP_TYPE_PREFIX

_MOST_LISTED = 12


def _first_of(texts: Sequence[str], separator: str) -> str:
    """A whole network's graft has a hundred inputs and steps, which `--json` lists."""
    rest = len(texts) - _MOST_LISTED
    return separator.join([*texts[:_MOST_LISTED], f"and {rest} more"] if rest > 0 else texts)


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
    """One node on one set of inputs."""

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
    trials: list[str] = field(default_factory=list)
    """The runs after the first, such as "repeat", "busy stream" and "graph"."""
    host_launches: int = 0
    """What the library counted inside the host, which proves that no fallback ran in its place."""
    intermediates: int = 0
    """How many tensors between its kernels were checked."""

    def __str__(self) -> str:
        inputs = "huge" if "huge" in self.trials else _first_of([shape_text(each) for each in self.shapes], " ")
        inputs += ", misaligned" if self.misaligned else ""
        if self.skipped:
            return f"skip  {inputs}: {self.skipped}"
        ran = f" ({_first_of(self.steps, '; ')})" if self.steps else ""
        if self.failure:
            return f"FAIL  {inputs}{ran}: {self.failure}"
        hosted = f" and {self.host_launches} in the host" if self.host_launches else ""
        error = f", worst error {self.worst_error:.2g}" if self.compared else ""
        inside = f", {counted(self.intermediates, 'tensor')} checked inside" if self.intermediates else ""
        return f"ok    {inputs}{ran}: {counted(self.launches, 'launch')}{hosted}{inside}{error}"


@dataclass
class GraftReport:
    node: str
    op_type: str
    cases: list[CaseReport] = field(default_factory=list)
    same_as: str | None = None
    """An earlier graft with the same function and source, which was run at all the sizes."""
    reference: str | None = "its function"
    """What its values were compared with."""
    notes: list[str] = field(default_factory=list)
    """What was left unchecked."""
    warnings: list[str] = field(default_factory=list)
    """Trials that were asked for, but could not be made."""
    never_ran: list[str] = field(default_factory=list)
    """The launches, or their variants, of a declared kernel that no case ran."""
    always_empty: bool = False
    """Whether its outputs have no elements at any size, so that no kernel needs to run."""

    @property
    def failed_case(self) -> CaseReport | None:
        return next((case for case in self.cases if case.failure), None)

    @property
    def failure(self) -> str | None:
        if failed := self.failed_case:
            return failed.failure
        if all(case.skipped for case in self.cases):
            example = f", since {self.cases[0].skipped}" if self.cases else ""
            return f"no case could be run{example}; give shapes or inputs that suit the model"
        if self.always_empty:
            return None
        # A graft that only reshapes may copy its input without a kernel.
        if not any(case.launches or (case.steps and case.compared) for case in self.cases):
            return "no kernel was launched, so nothing was checked; give shapes at which its outputs have elements"
        if self.reference and not any(case.compared for case in self.cases):
            return "rounding could explain any result on this data, so nothing was checked; give real inputs"
        return None

    @property
    def passed(self) -> bool:
        return self.failure is None

    def __str__(self) -> str:
        same = f", the same code as {self.same_as!r}" if self.same_as else ""
        lines = [str(case) for case in self.cases]
        if trials := dict.fromkeys(trial for case in self.cases for trial in case.trials):
            lines.append(f"tried {'; '.join(trials)}")
        if self.never_ran:
            lines.append(f"note  No case ran {listed(self.never_ran)}. Give shapes at which to check each.")
        lines += [*(f"note  {note}" for note in self.notes), *(f"WARN  {warning}" for warning in self.warnings)]
        return "\n  ".join([f"{self.node!r} ({self.op_type}{same})", *lines])


@dataclass
class OutputReport:
    """One output, judged against how far rounding alone moves it."""

    output: str
    difference: float
    """The root mean square of its elements' relative differences."""
    rounding: float
    """The same for runs that differ by rounding alone."""
    undecided: bool = False
    """Whether rounding could explain any result."""
    failure: str | None = None

    def __str__(self) -> str:
        if self.failure:
            return f"FAIL  {self.failure}"
        if self.undecided:
            return f"skip  output {self.output!r}: on these inputs rounding alone changes it altogether"
        return f"ok    output {self.output!r}: off by {self.difference:.2g}, and by {self.rounding:.2g} from rounding"


@dataclass
class ModelReport:
    """The outputs of the whole model, run with its kernels."""

    reference: str
    shapes: dict[str, list[int]] = field(default_factory=dict)
    outputs: list[OutputReport] = field(default_factory=list)
    skipped: str | None = None

    @property
    def failure(self) -> str | None:
        return next((output.failure for output in self.outputs if output.failure), None)

    def summary(self) -> str:
        if self.skipped:
            return "The whole model was not compared"
        if undecided := [output.output for output in self.outputs if output.undecided]:
            return f"Rounding alone changes the model's {listed(undecided, 3)} too much to compare; give other inputs"
        return f"The whole model agrees with {self.reference}"

    def __str__(self) -> str:
        at = "".join(f", {name!r} {shape_text(shape)}" for name, shape in self.shapes.items())
        lines = [f"skip  {self.skipped}"] if self.skipped else map(str, self.outputs)
        return "\n  ".join([f"The whole model against {self.reference}{at}", *lines])


@dataclass
class Report:
    """The result of `opgraft.verify`. Printed, it ends with a line that starts PASSED or FAILED."""

    device: str
    """One of "cuda", "emulator" and "cpu"."""
    device_name: str
    rule: str
    """When an element counts as right."""
    grafts: list[GraftReport]
    """One for each graft, and for each node of a library."""
    host: str | None = None
    saved_inputs: str | None = None
    """The file that holds the first inputs to fail, for `inputs`."""
    model: ModelReport | None = None
    """None where a node has failed, or there is nothing to compare the whole model with."""

    @property
    def passed(self) -> bool:
        return (
            bool(self.grafts) and all(graft.passed for graft in self.grafts) and not (self.model and self.model.failure)
        )

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """Everything in the report, as plain lists and dicts."""
        grafts = [asdict(graft) | {"passed": graft.passed, "failure": graft.failure} for graft in self.grafts]
        model = self.model and asdict(self.model) | {"failure": self.model.failure}
        return {"passed": self.passed, **vars(self), "grafts": grafts, "model": model}

    def __str__(self) -> str:
        saved = [f"To run the failing case again: --inputs {self.saved_inputs}"] if self.saved_inputs else []
        parts = [*self.grafts, *filter(None, [self.model])]
        return "\n".join([*map(str, parts), f"Rule: {self.rule}.", *saved, self.verdict()])

    def __repr__(self) -> str:
        return f"<Report {self.verdict()}>"

    def verdict(self) -> str:
        """The last line of the report."""
        where = f"{'in' if self.device == 'emulator' else 'on'} {self.device_name}"
        where += f", with {self.host}" if self.host else ""
        all_grafts = all(graft.op_type.startswith(OP_TYPE_PREFIX) for graft in self.grafts)
        total = counted(len(self.grafts), "graft" if all_grafts else "node")
        # A node that was never reached has failed only because of another.
        if failed := sorted((graft for graft in self.grafts if not graft.passed), key=lambda each: not each.cases):
            cause = " ".join(str(failed[0].failure).split())
            return f"FAILED: {len(failed)} of {total} {where}. Node {failed[0].node!r}: {cause}"
        if self.model and self.model.failure:
            return f"FAILED: the whole model {where}, against {self.model.reference}: {self.model.failure}"
        cases = [case for graft in self.grafts for case in graft.cases]
        skipped = sum(bool(case.skipped) for case in cases)
        aside = f", {skipped} skipped" if skipped else ""
        aside += f". {self.model.summary()}" if self.model else ""
        if blind := [graft.node for graft in self.grafts if graft.reference is None]:
            aside += f". Values were not compared for {listed(blind, 3)}"
        if partly := next((graft for graft in self.grafts if graft.never_ran), None):
            aside += f". No case of node {partly.node!r} ran {listed(partly.never_ran, 2)}"
        if warned := next((graft for graft in self.grafts if graft.warnings), None):
            aside += f". Warning for node {warned.node!r}: {warned.warnings[0]}"
        return f"PASSED: {total} {where}, {counted(len(cases) - skipped, 'case')}{aside}"
