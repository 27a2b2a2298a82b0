"""Takes nodes through their cases: each graft alone on made-up data, or every node on what reaches it in the model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from .._core import Error
from .._messages import progress
from .._model.arrays import Array, onnx_type
from .._model.constants import nodes_with_constants, values
from .._model.files import FilePath, Model
from .._model.pool import is_graft
from .._operators.reference import Refused
from .._run import execute
from .._samples import make_feeds
from .check import Check
from .compare import Tolerance
from .data import make_inputs
from .effort import inner_elements
from .huge import Forms, look_for_overflow
from .jobs import Form
from .report import CaseReport, GraftReport, ModelReport
from .saved import save_inputs
from .sizes import ModelSizing, Sizing, cases_of
from .subjects import Expected, GraftSubject, Subject
from .whole import Original, compare_outputs

# For all free sizes of a model's inputs. The first that it takes serves.
_WHOLE_MODEL_SIZES = (3, 8, 32)


class _NoOutputs(Exception):
    """The nodes that follow have nothing to run on."""


class _ModelRefuses(Error):
    """A node that is not being verified does not take the inputs."""


@dataclass
class Campaign:
    model: Model
    device: str
    host: str | None
    tolerance: Tolerance
    huge: bool | None
    save_to: FilePath | None
    saved: str | None = None
    reports: dict[Subject, GraftReport] = field(default_factory=dict)
    _reached: dict[Subject, list[Form]] = field(default_factory=dict)

    def each_alone(self, subjects: Sequence[GraftSubject]) -> None:
        grafts = [(node, fixed) for node, fixed in nodes_with_constants(self.model) if is_graft(node)]
        visible = {each: next((fixed for node, fixed in grafts if node == each.node), {}) for each in subjects}
        first_with_code: dict[tuple[str | bytes, ...], str] = {}
        work = []
        for done, subject in enumerate(subjects):
            progress("Choosing sizes")(done, len(subjects), subject.name)
            graft, report = subject.graft, self._report(subject)
            code = (graft.payload,) if graft.declared else (graft.node.op_type, *graft.program.sources)
            report.same_as = first_with_code.get(code)
            first_with_code.setdefault(code, graft.name)
            is_weight = [name in visible[subject] for name in graft.node.input]
            budget = "interpreter" if subject.interpreted else self.device
            rules = [each["holds"] for each in graft.description["conditions"]] if graft.declared else None
            sizing = Sizing(graft.program, is_weight, budget, rules, partial(inner_elements, graft, is_weight, budget))
            brief = bool(report.same_as)
            cases = cases_of(subject.recipe, budget, brief=brief) or sizing.cases(brief=brief)
            if subject.interpreted and not report.same_as:
                cases += sizing.long_cases(subject.programs)
            work.append((subject, cases))

        advance, done, total = progress("Verifying"), 0, sum(len(cases) for _, cases in work)
        for subject, cases in work:
            report, fixed = self._report(subject), visible[subject]
            weights = {name: values(self.model, fixed[name]) for name in subject.node.input if name in fixed}
            for seed, case in enumerate(cases):
                advance(done := done + 1, total, subject.name)
                if not report.failed_case:
                    self.check(subject, *make_inputs(subject, case.shapes, weights, seed), misaligned=case.misaligned)
            if not report.same_as and not subject.interpreted:
                self._try_huge(subject, len(subject.graft.program.size_names), partial(_graft_forms, subject))

    def in_model(self, subjects: Sequence[Subject], feeds: Mapping[str, Any]) -> dict[str, Any] | None:
        """Returns the model's outputs as the nodes' references give them, if it ran to its end."""
        advance, done = progress("Verifying in the model"), count()
        unfinished: list[Subject] = []
        visits: Counter[Subject] = Counter()

        def check(subject: Subject, inputs: list[Array]) -> list[Array]:
            advance(min(next(done), len(subjects)), len(subjects), subject.name)
            unfinished.append(subject)
            self._reached[subject] = [Form(onnx_type(array), array.shape) for array in inputs]
            expected = subject.expect(inputs)
            if isinstance(expected, Refused) and not subject.target.hand_written:
                raise _ModelRefuses(f"These inputs do not suit the nodes that {subject.name!r} replaces: {expected}")
            visits[subject] += 1
            # In a loop, trips 1, 2, 4, 8 and so on are checked. The comparison of the whole model covers the others.
            if isinstance(expected, list) and visits[subject].bit_count() > 1:
                unfinished.clear()
                return [tensor.stored() for tensor in expected]
            case, outputs = self.check(subject, inputs, expected)
            unfinished.clear()
            if isinstance(expected, list):  # so that a wrong node does not spoil the inputs of the next
                return [tensor.stored() for tensor in expected]
            if case.failure or not outputs:
                raise _NoOutputs
            return subject.in_order_of(None, outputs, self.tolerance)

        try:
            return execute(self.model, subjects, feeds, check)
        except _NoOutputs:
            return None
        except Error as error:
            if unfinished:
                raise
            raise _ModelRefuses(str(error)) from error

    def as_a_whole(
        self, subjects: Sequence[Subject], feeds: Mapping[str, Any] | None, original: Original | None
    ) -> ModelReport | None:
        """Checks each node on what reaches it, and then the model's outputs. Without `feeds`, on small made-up ones."""
        by_reference = None if feeds is None else self.in_model(subjects, feeds)
        if not (original or any(subject.reference for subject in subjects)) or self._has_failed():
            return None
        functions_only = all(subject.reference == "its function" for subject in subjects)
        report = ModelReport(original.title if original else "its functions" if functions_only else "its references")
        try:
            if feeds is None:
                feeds, by_reference = self._in_model_on_made_up(subjects)
            if self._has_failed():
                return None
            if by_reference is None:
                raise Error("A node does not take what reaches it.")
            report.shapes = {name: list(feed.shape) for name, feed in feeds.items() if hasattr(feed, "shape")}
            report.outputs = compare_outputs(self.model, subjects, feeds, by_reference, original, self.tolerance)
        except Error as error:
            report.skipped = f"{str(error).rstrip('.')}. --shapes or --inputs can give it inputs that suit it."
            if original:
                raise Error(f"The whole model cannot be compared. {report.skipped}") from error
        return report

    def _in_model_on_made_up(self, subjects: Sequence[Subject]) -> tuple[dict[str, Any], dict[str, Any] | None]:
        grafts = [subject.graft for subject in subjects if isinstance(subject, GraftSubject)]
        for size in _WHOLE_MODEL_SIZES[:-1]:
            with suppress(Error):
                feeds = make_feeds(self.model, grafts, None, None, size)
                outputs = self.in_model(subjects, feeds)
                if self._has_failed() or (outputs and any(getattr(each, "size", 1) for each in outputs.values())):
                    return feeds, outputs
        feeds = make_feeds(self.model, grafts, None, None, _WHOLE_MODEL_SIZES[-1])
        return feeds, self.in_model(subjects, feeds)

    def _has_failed(self) -> bool:
        return any(report.failed_case for report in self.reports.values())

    def idle_ones_alone(self, subjects: Sequence[GraftSubject]) -> None:
        """For grafts that the model's run did not reach, or whose tensors were empty, unless the inputs emptied all."""
        ran = {subject for subject, report in self.reports.items() if any(case.steps for case in report.cases)}
        unreached = set() if self._has_failed() else set(subjects) - self.reports.keys()
        idle = unreached | (self.reports.keys() - ran if ran else set())
        self.each_alone([subject for subject in subjects if subject in idle])

    def in_model_at_many_sizes(self, subjects: Sequence[Subject]) -> None:
        """For a library's nodes, of which only the model tells what sizes they take."""
        sizing = ModelSizing(self.model)
        grafts = [subject.graft for subject in subjects if isinstance(subject, GraftSubject)]
        for subject in subjects:
            self._report(subject)
            if not sizing.size_names:
                subject.notes.append("The model's inputs have fixed shapes, so no other size was tried.")

        def feeds_at(shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
            return make_feeds(self.model, grafts, dict(zip(sizing.input_names, shapes, strict=True)), None)

        errors: list[Error] = []
        for case in Sizing(sizing, [False] * len(sizing.input_names), self.device, []).cases(brief=False):
            if not case.misaligned and not self._has_failed():
                try:
                    self.in_model(subjects, feeds_at(case.shapes))
                except _ModelRefuses as error:  # its other nodes need not take every size
                    errors.append(error)
        if errors and not any(report.cases for report in self.reports.values()):
            raise errors[0]
        for subject, inputs in self._reached.items():
            if subject.target.device == "cuda" and sizing.size_names:
                self._try_huge(subject, len(sizing.size_names), partial(_node_forms, sizing, subject, inputs))

    def check(
        self,
        subject: Subject,
        inputs: Sequence[Array],
        expected: Expected,
        *,
        misaligned: bool = False,
        exhaustive: bool = False,
    ) -> tuple[CaseReport, list[Array]]:
        cases = self._report(subject).cases
        case, outputs = Check(subject, self.tolerance, self.host, cases, exhaustive).run(inputs, expected, misaligned)
        cases.append(case)
        if case.failure and self.saved is None:
            try:
                self.saved = save_inputs(subject, inputs, self.save_to)
            except Error as error:
                subject.notes.append(f"The failing inputs were not saved. {error}")
        return case, outputs

    def _report(self, subject: Subject) -> GraftReport:
        if subject not in self.reports:
            self.reports[subject] = GraftReport(
                subject.name,
                subject.node.op_type,
                reference=subject.reference,
                notes=subject.notes,
                always_empty=subject.always_empty,
            )
        return self.reports[subject]

    def _try_huge(self, subject: Subject, free_sizes: int, forms: Forms) -> None:
        report = self._report(subject)
        if not report.passed or not (subject.target.hand_written if self.huge is None else self.huge):
            return
        finding = look_for_overflow(subject, free_sizes, forms)
        if finding.unchecked:
            subject.notes.append(f"Indices beyond 32 bits were not checked: {finding.unchecked}.")
            if self.huge:
                report.warnings.append("indices beyond 32 bits were asked for, but could not be checked")
        elif finding.overflow:
            report.cases.append(CaseReport([], trials=["huge"], failure=finding.overflow))


def _graft_forms(subject: GraftSubject, sizes: Sequence[int]) -> tuple[list[Form], list[Form]]:
    program = subject.graft.program
    inputs = program.input_shapes(sizes)
    return (
        list(map(Form, program.input_dtypes, map(tuple, inputs))),
        list(map(Form, program.output_dtypes, map(tuple, program.output_shapes(inputs)))),
    )


def _node_forms(
    sizing: ModelSizing, subject: Subject, examples: Sequence[Form], sizes: Sequence[int]
) -> tuple[list[Form], list[Form]]:
    """Only the model's own inputs grow, since a tensor in between has no shape until the model runs."""
    grown = dict(zip(sizing.input_names, sizing.input_shapes(sizes), strict=True))
    pairs = zip(subject.node.input, examples, strict=True)
    return [Form(form.dtype, tuple(grown.get(name, form.shape))) for name, form in pairs], []
