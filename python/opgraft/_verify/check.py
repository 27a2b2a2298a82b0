"""Runs one graft beside its function."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from .._arrays import Array, onnx_type, shape_text, type_name
from .._core import Error
from .._devices import Device, GraftRunner
from .._grafts import Graft
from .._reference import Refused, Tensor, evaluate
from .compare import Tolerance
from .data import DataMaker, Distribution, telling_share
from .report import CaseReport
from .sizes import Case

_Expected = list[Tensor] | Refused

_TELLING_ENOUGH = 0.8


class GraftCheck:
    def __init__(self, graft: Graft, device: Device, tolerance: Tolerance) -> None:
        if graft.function is None:
            raise Error(f"Graft {graft.name!r} has lost its function, so there is nothing to compare it with.")
        self._graft, self._function, self._device, self._tolerance = graft, graft.function, device, tolerance
        self._data = DataMaker(graft.function)

    def on_inputs(self, inputs: Sequence[Array]) -> tuple[CaseReport, list[Array]]:
        """Also returns the right outputs, so that a wrong graft does not spoil the inputs of the next."""
        expected = self._evaluate([Tensor.exact(array) for array in inputs])
        if isinstance(expected, Refused):
            raise Error(f"These inputs do not suit the nodes that {self._graft.name!r} replaces: {expected}")
        return self._judge(inputs, expected, misaligned=False), [tensor.stored() for tensor in expected]

    def on_made_up_data(self, case: Case, weights: Mapping[int, Array], seed: int) -> CaseReport:
        """`weights` are the real values of some inputs, by position."""
        best: tuple[float, list[Array], _Expected] | None = None
        for distribution in self._data.distributions:
            inputs = self._make_inputs(case, weights, distribution, np.random.default_rng(seed))
            expected = self._evaluate([Tensor.exact(array) for array in inputs])
            share = -1 if isinstance(expected, Refused) else telling_share(expected)
            if best is None or share > best[0]:
                best = share, inputs, expected
            if share >= _TELLING_ENOUGH or (share < 0 and self._refusal_of(case.shapes)):
                break
        assert best is not None
        return self._judge(best[1], best[2], misaligned=case.misaligned)

    @cached_property
    def _runner(self) -> GraftRunner:
        return GraftRunner(self._graft, self._device)

    def _refusal_of(self, shapes: Sequence[Sequence[int]]) -> str | None:
        try:
            self._graft.program.output_shapes(shapes)
        except Error as error:
            return str(error)
        return None

    def _make_inputs(
        self, case: Case, weights: Mapping[int, Array], distribution: Distribution, random: np.random.Generator
    ) -> list[Array]:
        program = self._graft.program
        limits = [None] * len(case.shapes) if self._refusal_of(case.shapes) else program.index_limits(case.shapes)
        described = zip(program.input_dtypes, case.shapes, limits, strict=True)
        return [
            weights[index] if index in weights else self._data.make(distribution, dtype, shape, limit, random)
            for index, (dtype, shape, limit) in enumerate(described)
        ]

    def _evaluate(self, inputs: Sequence[Tensor]) -> _Expected:
        try:
            return evaluate(self._function, inputs)
        except Refused as refusal:
            return refusal

    def _judge(self, inputs: Sequence[Array], expected: _Expected, *, misaligned: bool) -> CaseReport:
        report = CaseReport([list(array.shape) for array in inputs], misaligned)
        try:
            outputs, result = self._runner.run(inputs, misalign=misaligned)
        except Error as error:
            if isinstance(expected, Refused):
                report.skipped = f"the graft and its function both refuse these inputs ({error})"
            elif self._refusal_of(report.shapes):
                report.failure = f"the graft refuses sizes that its function accepts ({error})"
            else:
                report.failure = str(error)
            return report

        report.plan, report.steps, report.launches = result.plan, result.steps, result.launches
        if not isinstance(expected, Refused):
            self._compare(outputs, expected, report)
        elif any(array.size == 0 for array in inputs):
            # ONNX leaves much open here, such as the size of a -1 beside a 0 in Reshape.
            report.skipped = f"the function has no result for these empty inputs ({expected})"
        else:
            report.failure = f"the graft accepts inputs that its function refuses ({expected})"
        return report

    def _compare(self, outputs: Sequence[Array], expected: Sequence[Tensor], report: CaseReport) -> None:
        if len(outputs) != len(expected):
            report.failure = f"the graft has {len(outputs)} outputs, but its function has {len(expected)}"
            return
        for name, got, wanted in zip(self._graft.node.output, outputs, expected, strict=True):
            if (onnx_type(got), got.shape) != (wanted.dtype, wanted.shape):
                report.failure = (
                    f"output {name!r} is {got.dtype} {shape_text(got.shape)}, "
                    f"expected {type_name(wanted.dtype)} {shape_text(wanted.shape)}"
                )
                return
            comparison = self._tolerance.compare(name, got, wanted)
            report.compared += comparison.compared
            report.worst_error = max(report.worst_error, comparison.worst_error)
            if comparison.mismatch:
                report.mismatch, report.failure = comparison.mismatch, str(comparison.mismatch)
                return
