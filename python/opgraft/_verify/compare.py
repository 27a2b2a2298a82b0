"""Decides whether a kernel's output is right."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from .._core import Error
from .._messages import listed
from .._model.arrays import Array, float_limits, numpy_type, type_name
from .._operators.reference import Tensor
from .._operators.tensor import deviation
from .report import Mismatch

Limits = float | Mapping[str, float] | str | Iterable[str] | None
"""One number, numbers by output, or Polygraphy's spelling: "1e-5 y:1e-3"."""

# Room for fast intrinsics, another order of summation, and rounding between the steps of a half-precision kernel.
_LOOSE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-9,
    TensorProto.FLOAT: 1e-4,
    TensorProto.FLOAT16: 5e-3,
    TensorProto.BFLOAT16: 3e-2,
}
_TF32 = _LOOSE[TensorProto.FLOAT16]  # it keeps as many digits
_OUTLIER = 100
_SAMPLE = 4096
_MANY = 0.1


@dataclass(frozen=True)
class Comparison:
    compared: int
    worst_error: float
    mismatch: Mismatch | None


class Tolerance:
    """For an output with neither limit, each element is allowed the slack that the reference has worked out for it."""

    def __init__(self, atol: Limits = None, rtol: Limits = None) -> None:
        self._atol, self._rtol = _by_output("atol", atol), _by_output("rtol", rtol)

    def require_outputs(self, outputs: Sequence[str]) -> None:
        if unknown := [name for name in self._atol | self._rtol if name and name not in outputs]:
            raise Error(f"A tolerance is given for {listed(unknown)}, but the outputs checked are {listed(outputs)}.")

    def rule(self, loosely: Collection[bool], *, tf32: bool = False) -> str:
        """`loosely` holds the values that `compare` is given."""
        parts = [
            f"{f'output {name!r} is' if name else 'floats are'} within {atol:g} + {rtol:g} * |expected|"
            for name in sorted(self._atol | self._rtol, key=lambda name: not name)
            for atol, rtol in filter(None, [self.given(name)])
        ]
        if self.given("") is None:
            if False in loosely:
                parts.append("floats are within the rounding error that is worked out or measured for them")
            if True in loosely:
                shares = ", ".join(f"{share:g} for {type_name(dtype)}" for dtype, share in _LOOSE.items())
                parts.append(
                    f"hand-written floats are within t * (|expected| + its root mean square), t being {shares}"
                )
            if tf32:
                parts.append(f"float32 from TF32 products is within {_TF32:g} * (|expected| + its root mean square)")
        return f"{', '.join(parts)}, and integers are exact"

    def compare(
        self, output: str, got: Array, expected: Tensor, *, loosely: bool = False, tf32: bool = False
    ) -> Comparison:
        """`got` has the type and the shape of `expected`. `loosely` is for kernels whose arithmetic is not known."""
        with np.errstate(all="ignore"):
            share = _LOOSE.get(expected.dtype, 0) if loosely else 0
            share = _TF32 if tf32 and expected.dtype == TensorProto.FLOAT else share
            allowed = self._allowed(output, expected, share)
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
            worst_error = float(np.max(error, where=decided, initial=0))
            if expected.is_float and not self.given(output) and expected.data.any() and is_blunt(expected, 1):
                decided &= allowed <= scale_of(expected.data)
        return Comparison(int(decided.sum()), worst_error, mismatch)

    def beyond_rounding(self, output: str, x: Tensor, *, loosely: bool) -> Array | None:
        """How far each element may be off, where that is not worked out from the operations."""
        if not x.is_float or not (loosely or self.given(output)):
            return None
        return self._allowed(output, x, _LOOSE[x.dtype])

    def for_hand_written(self, output: str, x: Tensor) -> Array:
        """How far each element may be off."""
        return np.broadcast_to(self._allowed(output, x, _LOOSE.get(x.dtype, 0)), x.shape)

    def given(self, output: str) -> tuple[float, float] | None:
        atol, rtol = (limits.get(output, limits.get("")) for limits in (self._atol, self._rtol))
        return None if atol is None and rtol is None else (atol or 0, rtol or 0)

    def _allowed(self, output: str, expected: Tensor, share: float) -> Array:
        if not expected.is_float:
            return expected.slack_or_zeros()
        size = np.where(np.isfinite(expected.data), np.abs(expected.data), 0)
        if given := self.given(output):
            return np.asarray(given[0] + given[1] * size)
        # Storing the result costs up to one step of the output's type.
        limits = float_limits(numpy_type(expected.dtype))
        step = np.maximum(size * float(limits.eps), float(limits.smallest_subnormal))
        allowed = np.asarray(expected.slack_or_zeros() + step)
        return np.asarray(np.maximum(allowed, share * scale_of(size))) if share else allowed


def scale_of(values: Array) -> Array:
    """Each element's size plus their root mean square, in which outliers such as a mask's -1e9 count for little."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    if not (present := sizes[sizes > 0]).size:
        return sizes
    cap = _OUTLIER * float(np.quantile(present[:: 1 + present.size // _SAMPLE], 0.25))
    return np.asarray(sizes + cap * math.sqrt(np.mean(np.square(np.minimum(sizes / cap, 1)))))


def is_blunt(x: Tensor, share: float | None = None) -> bool:
    """Whether the bound of many elements exceeds that share of their scale: by default, what any kernel is allowed."""
    if x.slack is None or not x.data.size:
        return False
    some = slice(None, None, x.data.size // _SAMPLE | 1)
    data, slack = x.data.flat[some], np.broadcast_to(x.slack, x.shape).flat[some]
    with np.errstate(all="ignore"):
        useful = (share or _LOOSE[x.dtype]) * scale_of(data) if x.is_float else 0
    return bool(np.mean(~(slack <= useful)) > _MANY)


def _by_output(option: str, limits: Limits) -> dict[str, float]:
    """The key "" stands for every other output."""
    pairs: list[tuple[str, Any]]
    if isinstance(limits, Mapping):
        pairs = list(limits.items())
    elif isinstance(limits, Iterable):
        pairs = [str(text).rpartition(":")[::2] for text in (limits.split() if isinstance(limits, str) else limits)]
    else:
        pairs = [] if limits is None else [("", limits)]
    found = {}
    for name, limit in pairs:
        try:
            found[name] = float(limit)
        except (ValueError, TypeError):
            found[name] = math.nan
        if not 0 <= found[name] < math.inf:
            raise Error(f"--{option} must be a finite number of at least 0, alone or after OUTPUT:, not {limit}.")
    return found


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
