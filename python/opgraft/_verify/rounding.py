"""How far rounding alone moves a result: as a bound for each element, or as measured where a bound says too little.

A bound adds up the worst case of every step, so after a few matrix products it would pass anything. The measurement
evaluates the same nodes again, shaking each result by a random share of what that one node may commit.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, TensorProto

from .._core import Error
from .._model.arrays import FLOAT_TYPES, HALF_TYPES, Array, float_limits, numpy_type, onnx_type, shape_text
from .._operators.recipe import Random
from .._operators.recurrent.samples import RECURRENT
from .._operators.reference import NamedStep, Step, Tensor, evaluate
from .._operators.tensor import deviation
from .compare import is_blunt, scale_of
from .report import OutputReport

QUANTISED_PRODUCTS = frozenset(
    {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"}
    | {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "QGemm"}
)
PRODUCTS = QUANTISED_PRODUCTS | {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "MatMul"}
MARGIN = 4

_TF32_UNIT = 2.0**-11
# All of them are spent only on a difference that stays unexplained: one run may miss a rare jump, such as a Floor's.
_MOST_RUNS = 16
_CLOSE, _ANYTHING = 0.01, 0.25


class Evaluator:
    """Evaluates the function of one graft, and gives up after `timeout` seconds."""

    def __init__(self, name: str, function: FunctionProto, tf32: bool, timeout: float) -> None:
        self._name, self._function, self._tf32, self._timeout = name, function, tf32, timeout
        # A recurrent layer, too, takes and gives tensors in their own type.
        kinds = [node.op_type for node in function.node if node.op_type != "Constant"]
        self.has_products = not PRODUCTS.isdisjoint(kinds) or (len(kinds) > 1 and not RECURRENT.isdisjoint(kinds))

    def bounded(self, inputs: Sequence[Array]) -> list[Tensor]:
        """Tensor cores take narrow operands, so among products any result may be rounded to its type."""
        if not self.has_products:
            return self._evaluate(inputs, lambda x: x)
        is_lost = False

        def store(x: Tensor) -> Tensor:
            nonlocal is_lost
            if x.slack is None or is_lost:
                return Tensor(x.data, x.dtype)
            is_lost = x.is_float and is_blunt(x, 1)
            return Tensor(x.data, x.dtype, self._with_storage(x))

        outputs = self._evaluate(inputs, store)
        return [Tensor(x.data, x.dtype, np.full(x.shape, np.inf)) for x in outputs] if is_lost else outputs

    def bounded_in_pieces(self, inputs: Sequence[Array], judge: NamedStep) -> list[Tensor]:
        """`judge` sees each named tensor with its bound, and gives the one to go on with."""
        return self._evaluate(
            inputs, lambda x: x if x.slack is None else Tensor(x.data, x.dtype, self._with_storage(x)), judge
        )

    def shaken(self, inputs: Sequence[Array], random: Random) -> list[Tensor]:
        def step(x: Tensor) -> Tensor:
            if x.slack is None or not x.is_float:
                return Tensor(x.data, x.dtype)
            # Short numbers come out exactly in any kernel, and sizes are computed with them.
            steps, end = (1, 256) if x.dtype in HALF_TYPES else (256, 1 << 16)
            is_short = (np.rint(x.data * steps) == x.data * steps) & (np.abs(x.data) <= end)
            return shake(x, np.where(is_short, 0, self._with_storage(x)), random)

        return self._evaluate(inputs, step)

    def _with_storage(self, x: Tensor) -> Array:
        if x.dtype not in HALF_TYPES and not (self._tf32 and x.dtype == TensorProto.FLOAT):
            return x.slack_or_zeros()
        limits, size = float_limits(numpy_type(x.dtype)), np.where(np.isfinite(x.data), np.abs(x.data), 0)
        unit = float(limits.eps) / 2 if x.dtype in HALF_TYPES else _TF32_UNIT
        return np.asarray(x.slack_or_zeros() + size * unit + float(limits.smallest_subnormal) / 2)

    def _evaluate(
        self, inputs: Sequence[Array], step: Step, named: NamedStep = lambda _node, _name, x: x
    ) -> list[Tensor]:
        deadline = time.monotonic() + self._timeout

        def after(x: Tensor) -> Tensor:
            if time.monotonic() > deadline:
                raise Error(
                    f"The reference of graft {self._name!r} takes more than {self._timeout:g} s on inputs of shapes "
                    f"{' '.join(shape_text(each.shape) for each in inputs[:4])}. Give smaller ones, or raise --timeout."
                )
            return step(x)

        return evaluate(self._function, inputs, after, named)


def shake(x: Tensor, reach: Array, random: Random) -> Tensor:
    """Each element moves by chance, and all also move alike, as an approximate function errs mostly to one side."""
    with np.errstate(all="ignore"):
        shares = random.uniform(-1, 1, x.shape) + random.uniform(-1, 1) * np.sign(x.data)
        return Tensor(np.asarray(np.where(np.isfinite(x.data), x.data + shares * reach, x.data)), x.dtype)


class _Distance(NamedTuple):
    """Of the elements' differences, each as a share of its own size plus the typical size, and at most 1."""

    overall: float
    largest: float
    position: list[int]


class Spread:
    """Judges outputs against `expected`.

    `moved` gives the outputs of one more run that differs by rounding alone, and those that it has moved from. It is
    called only while a difference is unexplained, and for no more than `timeout` seconds.
    """

    def __init__(
        self,
        expected: dict[str, Array],
        moved: Callable[[int], tuple[dict[str, Any], dict[str, Any]]],
        timeout: float,
        fewest_runs: int = 1,
    ) -> None:
        self._expected, self._moved, self._seconds_left, self._fewest_runs = expected, moved, timeout, fewest_runs
        self._runs = 0
        self._noise = {name: (_last_digits(array),) * 2 for name, array in expected.items()}
        self._shapes_move: set[str] = set()

    def judge(self, outputs: dict[str, Array]) -> list[OutputReport]:
        distances = {name: _distance(outputs[name], array) for name, array in self._expected.items()}
        while self._may_run_again() and not all(self._explains(*each) for each in distances.items()):
            self._run_again()
        return [self._report(name, outputs[name], distance) for name, distance in distances.items()]

    def _may_run_again(self) -> bool:
        return self._runs < (_MOST_RUNS if self._seconds_left > 0 else self._fewest_runs)

    def _run_again(self) -> None:
        start = time.monotonic()
        moved, unmoved = self._moved(self._runs)
        self._runs += 1
        self._seconds_left -= time.monotonic() - start
        for name, (overall, largest) in self._noise.items():
            if distance := name in moved and _distance(moved[name], unmoved[name]):
                self._noise[name] = max(overall, distance.overall), max(largest, distance.largest)
            else:
                self._shapes_move.add(name)

    def _explains(self, name: str, distance: _Distance | None) -> bool:
        overall, largest = self._noise[name]
        if distance is None:
            return name in self._shapes_move
        return distance.overall <= MARGIN * overall and distance.largest <= MARGIN * largest

    def _report(self, name: str, got: Array, distance: _Distance | None) -> OutputReport:
        expected, (overall, largest) = self._expected[name], self._noise[name]
        report = OutputReport(name, distance.overall if distance else math.inf, overall)
        if self._explains(name, distance):
            report.undecided = distance is None or (distance.overall > _CLOSE and MARGIN * overall > _ANYTHING)
        elif name in self._shapes_move:
            report.undecided = True
        elif distance is None:
            report.failure = (
                f"output {name!r} is {got.dtype} {shape_text(got.shape)}, "
                f"expected {expected.dtype} {shape_text(expected.shape)}"
            )
        else:
            at = tuple(distance.position)
            report.failure = (
                f"output {name!r} is off by {_percent(distance.overall)} overall and by up to "
                f"{_percent(distance.largest)}, where rounding alone moves it by {_percent(overall)} and "
                f"{_percent(largest)}: at {shape_text(at)} it is {got[at]}, expected {expected[at]}"
            )
        return report


def _distance(got: Array, expected: Array) -> _Distance | None:
    """None for another type or shape."""
    if (onnx_type(got), got.shape) != (onnx_type(expected), expected.shape):
        return None
    if not got.size:
        return _Distance(0, 0, [])
    with np.errstate(all="ignore"):
        if onnx_type(expected) in FLOAT_TYPES:
            values = expected.astype(np.float64)
            scale = scale_of(values) + float(float_limits(got.dtype).tiny)
            shares = np.minimum(deviation(got.astype(np.float64), values) / scale, 1)
        else:
            shares = np.asarray(got != expected, np.float64)
    worst = np.unravel_index(np.argmax(shares), got.shape)
    return _Distance(math.sqrt(np.mean(np.square(shares))), float(shares[worst]), list(map(int, worst)))


def _last_digits(array: Array) -> float:
    """A difference that needs no measuring."""
    if (dtype := onnx_type(array)) not in FLOAT_TYPES:
        return 0
    return float(float_limits(array.dtype).eps) * (1 if dtype in HALF_TYPES else 32) / MARGIN


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
