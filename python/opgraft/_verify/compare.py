"""Decides whether a kernel's output is right."""

import math
from dataclasses import dataclass

import numpy as np

from .._arrays import Array, float_limits
from .._core import Error
from .._reference import Tensor
from .._reference.tensor import deviation
from .report import Mismatch


@dataclass(frozen=True)
class Comparison:
    compared: int
    worst_error: float
    mismatch: Mismatch | None


@dataclass(frozen=True)
class Tolerance:
    """With neither limit given, each element is allowed the slack that the reference has worked out for it."""

    atol: float | None = None
    rtol: float | None = None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not 0 <= limit < math.inf:
                raise Error(f"{name} must be a finite number of at least 0, not {limit}.")

    def __str__(self) -> str:
        if self.atol is None and self.rtol is None:
            return "floats are within the rounding error worked out for each element, and integers are exact"
        return f"floats are within {self.atol or 0:g} + {self.rtol or 0:g} * |expected|, and integers are exact"

    def compare(self, output: str, got: Array, expected: Tensor) -> Comparison:
        """`got` has the type and the shape of `expected`."""
        with np.errstate(all="ignore"):
            allowed = self._allowed(got, expected)
            error = _float_error(got, expected.data) if expected.is_float else _integer_error(got, expected.data)
            decided = np.isfinite(allowed)
            wrong = error > allowed
            mismatch = None
            if wrong.any():
                worst = np.unravel_index(np.argmax(np.where(wrong, error - allowed, 0)), got.shape)
                mismatch = Mismatch(
                    output=output,
                    position=[int(index) for index in worst],
                    got=float(got[worst]) if expected.is_float else int(got[worst]),
                    expected=float(expected.data[worst]) if expected.is_float else int(expected.data[worst]),
                    allowed=float(allowed[worst]),
                    wrong=int(wrong.sum()),
                    elements=got.size,
                )
        return Comparison(int(decided.sum()), float(np.max(error, where=decided, initial=0)), mismatch)

    def _allowed(self, got: Array, expected: Tensor) -> Array:
        if not expected.is_float:
            return expected.slack_or_zeros()
        size = np.where(np.isfinite(expected.data), np.abs(expected.data), 0)
        if self.atol is not None or self.rtol is not None:
            return np.asarray((self.atol or 0) + (self.rtol or 0) * size)
        # Storing the result costs up to one step of the output's type.
        limits = float_limits(got.dtype)
        step = np.maximum(size * float(limits.eps), float(limits.smallest_subnormal))
        return np.asarray(expected.slack_or_zeros() + step)


def _float_error(got: Array, expected: Array) -> Array:
    """Where a finite result is too large for the output's type, infinity counts as the next value after the largest."""
    highest = float(float_limits(got.dtype).max)
    values = got.astype(np.float64)
    if (overflowed := np.isinf(values) & np.isfinite(expected)).any():
        nearest = np.copysign(np.maximum(np.sign(values) * expected, highest), values)
        values = np.where(overflowed, nearest, values)
    return deviation(values, expected)


def _integer_error(got: Array, expected: Array) -> Array:
    """At least 1 wherever they differ, although float64 cannot tell large integers apart."""
    if got.dtype == bool:
        got = got.view(np.uint8)  # a byte that was never written is neither 0 nor 1
    return np.where(got == expected, 0, np.maximum(deviation(got, expected), 1))
