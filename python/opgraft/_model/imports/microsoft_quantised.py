"""What ONNX Runtime's quantiser and optimiser write beside ONNX's integer products, and it runs only on the CPU."""

from onnx import TensorProto

from ..._core import Error
from ..writer import FLOAT, INT32, Term
from .signatures import Flag, Import, Integer, Real


def _real(x: Term, scale: Term, zero: Term | None) -> Term:
    return x("DequantizeLinear", scale.floats().wide(), zero, dtype=FLOAT)


def _quantised(x: Term, scale: Term | None, zero: Term | None, dtype: int) -> Term:
    if scale is None:
        raise Error("the scale of its result is missing")
    return x("QuantizeLinear", scale.floats().wide(), zero or x.like(0, dtype), dtype=dtype)


def _binary(op_type: str) -> Import:
    def combined(
        a: Term,
        a_scale: Term,
        a_zero: Term | None = None,
        b: Term | None = None,
        b_scale: Term | None = None,
        b_zero: Term | None = None,
        scale: Term | None = None,
        zero: Term | None = None,
    ) -> Term:
        if not (b and b_scale):
            raise Error("its second operand or the scale of that is missing")
        return _quantised(_real(a, a_scale, a_zero)(op_type, _real(b, b_scale, b_zero)), scale, zero, a.dtype)

    return combined


def _sigmoid(
    x: Term, x_scale: Term, x_zero: Term | None = None, scale: Term | None = None, zero: Term | None = None
) -> Term:
    return _quantised(_real(x, x_scale, x_zero)("Sigmoid"), scale, zero, x.dtype)


def _leaky_relu(
    x: Term,
    x_scale: Term,
    x_zero: Term | None = None,
    scale: Term | None = None,
    zero: Term | None = None,
    *,
    alpha: Real = 0.01,
) -> Term:
    return _quantised(_real(x, x_scale, x_zero)("LeakyRelu", alpha=float(alpha)), scale, zero, x.dtype)


def _global_average_pool(
    x: Term, x_scale: Term, x_zero: Term, scale: Term, zero: Term, *, channels_last: Flag = 0
) -> Term:
    if x.rank < 3:
        raise Error("its input must have rank 3 or more")
    means = _real(x, x_scale, x_zero).reduce("Mean", *range(2 - channels_last, x.rank - channels_last))
    return _quantised(means, scale, zero, x.dtype)


def _concat(scale: Term, zero: Term, *parts: Term, axis: Integer) -> Term:
    if not parts or len(parts) % 3:
        raise Error("it needs a scale and a zero point after each of its tensors")
    first, *others = map(_real, parts[::3], parts[1::3], parts[2::3])
    return _quantised(first.concat(*others, axis=axis), scale, zero, zero.dtype)


def _gemm(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    bias: Term | None = None,
    scale: Term | None = None,
    zero: Term | None = None,
    *,
    alpha: Real = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Term:
    left, right = (x.transpose(1, 0) if turns else x for x, turns in [(a, transA), (b, transB)])
    sums = left("MatMulInteger", right, a_zero, b_zero, dtype=INT32)
    y = (sums + bias if bias else sums).to(FLOAT) * (a_scale.floats().wide() * alpha * b_scale.floats())
    return _quantised(y, scale, zero, (zero or a).dtype) if scale else y


def _matmul_to_float(
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero: Term | None = None,
    b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    y = a("MatMulInteger", b, a_zero, b_zero, dtype=INT32).to(FLOAT) * (a_scale.floats().wide() * b_scale.floats())
    return (y + bias if bias else y).to(b_scale.dtype)


def _dynamic_matmul(a: Term, b: Term, b_scale: Term, b_zero: Term | None = None, bias: Term | None = None) -> Term:
    steps, scale, zero = (
        a.floats().wide().several([TensorProto.UINT8, FLOAT, TensorProto.UINT8], "DynamicQuantizeLinear")
    )
    return _matmul_to_float(steps, b, scale.ranked(0), b_scale, zero, b_zero, bias)


IMPORTS: dict[str, Import] = {
    "com.microsoft::DynamicQuantizeMatMul": _dynamic_matmul,
    "com.microsoft::MatMulIntegerToFloat": _matmul_to_float,
    "com.microsoft::QGemm": _gemm,
    "com.microsoft::QLinearAdd": _binary("Add"),
    "com.microsoft::QLinearConcat": _concat,
    "com.microsoft::QLinearGlobalAveragePool": _global_average_pool,
    "com.microsoft::QLinearLeakyRelu": _leaky_relu,
    "com.microsoft::QLinearMul": _binary("Mul"),
    "com.microsoft::QLinearSigmoid": _sigmoid,
}
