"""Values that know how far a right kernel may stray from them.

No fixed tolerance suits every function: a difference of near-equal numbers or a long sum fails a tight one, and zeros
in the place of a long softmax pass a loose one. So each operation adds the rounding that float32 (or float64)
arithmetic may commit there, and carries its inputs' slack through to its result. At a discontinuity, such as Floor or
a comparison, the slack is the size of the jump for the few elements that are too close to call, and 0 for the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from .._model.arrays import FLOAT_TYPES, Array, numpy_type, onnx_type

# The relative error of one operation, in rounding units: 2^-24, or 2^-53 for float64.
EXACT = 0
BASIC = 2  # add, subtract, multiply
DIVISION = 8  # and square root, which may go through a reciprocal
LIBRARY = 32  # erf, log, tanh and the like
EXPONENTIAL = 128  # these magnify the rounding of their argument
# Functions that are often computed as a difference, such as tanh, also get this many units of absolute error.
NEAR_ZERO = 8
_MOST_SIZES = 64


@dataclass(frozen=True, eq=False)
class Tensor:
    data: Array
    """float64 for every float type."""
    dtype: int
    """The type that the model gives it."""
    slack: Array | None = None
    """For each element, the largest difference from `data` that rounding explains. None where there is none."""

    @staticmethod
    def exact(array: Array) -> Tensor:
        dtype = onnx_type(array)
        return Tensor(array.astype(np.float64) if dtype in FLOAT_TYPES else array, dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def rank(self) -> int:
        return self.data.ndim

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOAT_TYPES

    @property
    def working_type(self) -> np.finfo[Any]:
        """What a kernel computes in."""
        return np.finfo(np.float64 if self.dtype == TensorProto.DOUBLE else np.float32)

    @property
    def unit(self) -> float:
        return float(self.working_type.eps) / 2

    def slack_or_zeros(self) -> Array:
        return np.broadcast_to(0.0, self.shape) if self.slack is None else self.slack

    def stored(self) -> Array:
        """The values in the model's own type."""
        with np.errstate(all="ignore"):
            return self.data.astype(numpy_type(self.dtype))

    def like(self, value: Tensor | float) -> Tensor:
        return value if isinstance(value, Tensor) else Tensor(np.array(value, self.data.dtype), self.dtype)

    def __add__(self, other: Tensor | float) -> Tensor:
        return apply(np.add, self, self.like(other), error=BASIC)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return apply(np.subtract, self, self.like(other), error=BASIC)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return apply(np.multiply, self, self.like(other), error=BASIC)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        divisor = self.like(other)
        if not self.is_float:
            return apply(_truncating_divide, self, divisor)
        quotient = apply(np.divide, self, divisor, error=DIVISION)
        return quotient if divisor.slack is None else unknown_where(np.abs(divisor.data) < divisor.slack, quotient)


Formula = Callable[..., Tensor | Sequence[Tensor]]
Integers = Tensor | Sequence[int]


def integers(value: Integers) -> list[int]:
    """A list that older opsets give as an attribute, and newer ones as an input."""
    return [int(item) for item in (value.data.reshape(-1) if isinstance(value, Tensor) else value)]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def positions_within(positions: Array, size: int) -> Array:
    """Negative ones count from the end. NumPy would not check the range where the result is empty."""
    if ((positions < -size) | (positions >= size)).any():
        raise IndexError(f"an index is out of range for an axis of size {size}")
    return np.where(positions < 0, positions + size, positions).astype(np.int64)


def apply(
    function: Callable[..., Any], *inputs: Tensor, error: float = EXACT, absolute: float = 0, dtype: int | None = None
) -> Tensor:
    """An elementwise operation. It is tried at both ends of each input's slack, to see how far the result moves."""
    arguments = [tensor.data for tensor in inputs]
    data = np.asarray(function(*arguments))
    slack = None
    for index, tensor in enumerate(inputs):
        if tensor.slack is not None:
            low, high = (function(*arguments[:index], end, *arguments[index + 1 :]) for end in _ends(tensor))
            moved_by = np.maximum(deviation(low, data), deviation(high, data))
            if (unknown := np.isinf(tensor.slack)).any():
                moved_by = np.where(unknown, np.inf, moved_by)
            slack = moved_by if slack is None else slack + moved_by
    return rounded(Tensor(data, dtype or inputs[0].dtype, slack), error, absolute)


def moved(function: Callable[..., Any], *inputs: Tensor) -> Tensor:
    """An operation that only rearranges elements, which take their slack with them."""
    data = np.asarray(function(*(tensor.data for tensor in inputs)))
    if all(tensor.slack is None for tensor in inputs):
        return Tensor(data, inputs[0].dtype)
    return Tensor(data, inputs[0].dtype, np.asarray(function(*(tensor.slack_or_zeros() for tensor in inputs))))


def rounded(tensor: Tensor, error: float, absolute: float = 0) -> Tensor:
    """Adds one operation's own error, and the overflow and underflow of the type that a kernel computes in."""
    if not tensor.is_float or not (error or absolute):
        return tensor
    limits, data = tensor.working_type, tensor.data
    size = np.abs(data)
    slack = np.where(size < limits.tiny, size, size * (error * tensor.unit)) + absolute * tensor.unit
    if not (in_range := size <= limits.max).all():
        data, slack = np.where(in_range, data, data * np.inf), np.where(in_range, slack, 0)
    return Tensor(data, tensor.dtype, np.asarray(slack if tensor.slack is None else slack + tensor.slack))


def as_a_size(tensor: Tensor) -> Tensor:
    """Floats that may go on to decide a shape get float32's own rounding, since a shape can have no slack."""
    if tensor.dtype != TensorProto.FLOAT or tensor.slack is None or tensor.data.size > _MOST_SIZES:
        return tensor
    data = tensor.stored().astype(np.float64)
    return Tensor(data, tensor.dtype, tensor.slack + deviation(data, tensor.data))


def unknown_where(mask: Array, tensor: Tensor) -> Tensor:
    """Any value is right for these elements."""
    return Tensor(tensor.data, tensor.dtype, np.where(mask, np.inf, tensor.slack_or_zeros()))


def deviation(other: Array, data: Array) -> Array:
    """|other - data|, which is 0 between two NaNs or equal infinities, and infinite between NaN and a number."""
    with np.errstate(invalid="ignore"):
        distance = np.abs(np.subtract(other, data, dtype=np.float64))
    if (undefined := np.isnan(distance)).any():
        same = (other == data) | (np.isnan(other) & np.isnan(data))
        distance = np.where(undefined, np.where(same, 0, np.inf), distance)
    return np.asarray(distance)


def _ends(tensor: Tensor) -> tuple[Array, Array]:
    data, slack = tensor.data, tensor.slack_or_zeros()
    if tensor.dtype == TensorProto.BOOL:
        return data & (slack == 0), data | (slack > 0)
    if not tensor.is_float:
        slack = np.ceil(slack).astype(data.dtype)
    return data - slack, data + slack


def _truncating_divide(a: Array, b: Array) -> Array:
    safe = np.where(b == 0, 1, b)
    return np.asarray(np.where(b == 0, 0, (a - np.fmod(a, safe)) // safe))
