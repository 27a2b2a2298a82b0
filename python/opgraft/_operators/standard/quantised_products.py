"""Products and convolutions of 8-bit integers, and products with packed weights."""

import numpy as np
from onnx import TensorProto

from ..._model.arrays import HALF_TYPES, Array, float_limits, numpy_type
from ..tensor import Formula, Tensor, apply, moved, rounded
from .convolutions import conv
from .movement import reshaped
from .products import matmul
from .windows import Attributes


def _along(parameter: Tensor, trailing_axes: int) -> Tensor:
    """A scale or zero point, of which a vector runs along the axis before these."""
    if parameter.data.size == 1:
        return reshaped(parameter, [])
    return reshaped(parameter, [*parameter.shape, *[1] * trailing_axes]) if parameter.rank == 1 else parameter


def _centred(x: Tensor, zero_point: Tensor | None, trailing_axes: int) -> Tensor:
    """In float64, in which BLAS sums such numbers exactly."""
    x = Tensor(x.data.astype(np.float64), TensorProto.INT32, x.slack)
    if zero_point is None:
        return x
    zeros = _along(zero_point, trailing_axes)
    return apply(np.subtract, x, Tensor(zeros.data.astype(np.float64), x.dtype, zeros.slack))


def _wrapped(sums: Tensor) -> Tensor:
    return Tensor(sums.data.astype(np.int64).astype(np.int32), sums.dtype, sums.slack)


def _matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return _wrapped(matmul(_centred(a, a_zero, 1), _centred(b, b_zero, 0)))


def _conv_integer(
    x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None, *, attributes: Attributes
) -> Tensor:
    x, w = _centred(x, x_zero, 0), _centred(w, w_zero, w.rank - 1)
    return _wrapped(conv(x, w, attributes=attributes, group=attributes.get("group", 1)))


def _requantised(sums: Tensor, left: Tensor, right: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Float32's roundings are part of the definition: one step's difference at a tie would spread through a network."""

    def steps(*values: Array) -> Array:
        total, a, b, y, offset = (each.astype(np.float32) for each in values)
        limits = np.iinfo(zero.data.dtype)
        return np.asarray(
            np.nan_to_num(np.rint(total * (a * b / y)) + offset).clip(limits.min, limits.max), limits.dtype
        )

    return apply(steps, sums, left, right, reshaped(scale, []), reshaped(zero, []), dtype=zero.dtype)


def _linear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, *result: Tensor
) -> Tensor:
    sums = _matmul_integer(a, b, a_zero, b_zero)
    return _requantised(sums, _along(a_scale, int(b.rank > 1)), _along(b_scale, 0), *result)


def _linear_conv(*inputs: Tensor, attributes: Attributes) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = _conv_integer(x, w, x_zero, w_zero, attributes=attributes)
    sums = sums + _along(bias[0], x.rank - 2) if bias else sums
    return _requantised(sums, reshaped(x_scale, []), _along(w_scale, x.rank - 2), scale, zero)


def _matmul_n_bits(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    _groups: None = None,
    bias: Tensor | None = None,
    *,
    attributes: Attributes,
) -> Tensor:
    depth, columns, bits = attributes["K"], attributes["N"], attributes.get("bits", 4)
    blocks = np.arange(depth) // attributes["block_size"]

    def unpacked(packed: Tensor) -> Array:
        fields = packed.data.reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
        return np.asarray(fields.reshape(columns, -1))

    steps = unpacked(codes)[:, :depth].astype(np.float64)
    if zeros is None:
        steps -= 1 << bits - 1
    else:
        steps -= (zeros.data.reshape(columns, -1) if zeros.is_float else unpacked(zeros))[:, blocks]
    weights = Tensor(steps.T, a.dtype) * moved(lambda data: data.reshape(columns, -1)[:, blocks].T, scales)
    # Tensor cores take the weights in the input's type.
    limits = float_limits(numpy_type(a.dtype))
    if a.dtype in HALF_TYPES:
        weights = rounded(weights, float(limits.eps) / 2 / a.unit, float(limits.smallest_subnormal) / 2 / a.unit)
    product = matmul(a, weights)
    return product if bias is None else product + reshaped(bias, [columns])


FORMULAS: dict[str, Formula] = {
    "ConvInteger": _conv_integer,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _linear_conv,
    "QLinearMatMul": _linear_matmul,
    "com.microsoft::MatMulNBits": _matmul_n_bits,
}
