"""The norms, activations and products that ONNX Runtime's optimisers write. They follow its CPU provider."""

import math
from collections.abc import Callable
from typing import Literal

from onnx import TensorProto

from ..._core import Error
from ..writer import INT32, Term
from .signatures import Count, Flag, Import, Integer, Real


def _plus(x: Term, *others: Term | None) -> Term:
    """In the type of `x`, which is what a graft then stores between a product and a norm."""
    for other in filter(None, others):
        x += other.floats()
    return x


def _by_root_mean_square(x: Term, axes: range, epsilon: float) -> Term:
    return x * ((x * x).reduce("Mean", *axes) + epsilon)("Sqrt")("Reciprocal")


def _standardised(x: Term, axes: range, epsilon: float) -> Term:
    return _by_root_mean_square(x - x.reduce("Mean", *axes), axes, epsilon)


def _layer_norm(x: Term, gamma: Term, beta: Term | None, epsilon: float) -> Term:
    return _plus(_standardised(x.wide(), range(-1, 0), epsilon) * gamma.floats(1), beta).to(x.dtype)


def _skip_layer_norm(
    x: Term, skip: Term, gamma: Term, beta: Term | None = None, bias: Term | None = None, *, epsilon: Real = 1e-12
) -> list[Term | None]:
    total = _plus(x.floats(2, 3), bias, skip)
    return [_layer_norm(total, gamma, beta, epsilon), None, None, total]


def _skip_rms_norm(
    x: Term, skip: Term, gamma: Term, bias: Term | None = None, *, epsilon: Real = 1e-12
) -> list[Term | None]:
    total = _plus(x.floats(2, 3), bias, skip)
    y = _by_root_mean_square(total.wide(), range(-1, 0), epsilon) * gamma.floats(1)
    return [y.to(x.dtype), None, None, total]


def _rms_norm(x: Term, scale: Term, *, axis: Integer = -1, epsilon: Real = 1e-5, stash_type: Integer = 1) -> Term:
    if not -x.rank <= axis < x.rank:
        raise Error(f"its axis is {axis}, and its input has rank {x.rank}")
    x = x.floats().to(TensorProto.DOUBLE) if stash_type == TensorProto.DOUBLE else x.floats().wide()
    return (_by_root_mean_square(x, range(axis % x.rank, x.rank), epsilon) * scale.floats()).to(scale.dtype)


def _embed_layer_norm(
    ids: Term,
    segments: Term | None = None,
    word_table: Term | None = None,
    position_table: Term | None = None,
    segment_table: Term | None = None,
    gamma: Term | None = None,
    beta: Term | None = None,
    mask: Term | None = None,
    positions: Term | None = None,
    *,
    epsilon: Real = 1e-12,
    mask_index_type: Flag = 1,  # only for shape inference
) -> list[Term]:
    if not (word_table and position_table and gamma and beta) or bool(segments) != bool(segment_table):
        raise Error("it needs tables of words and positions, gamma and beta, and segments together with their table")
    batch, tokens = ids.integers(2).sizes()
    position_table.floats(2)
    if positions:
        places = position_table.take(positions.integers(2))
    else:
        places = position_table.slice(0, 0, tokens).reshape(tokens, position_table.size(1))
    kinds = segments and segment_table and segment_table.floats(2).take(segments.integers(2))
    total = _plus(word_table.floats(2).take(ids).wide(), places, kinds)
    if mask:
        lengths = mask.integers(2).equals(1).to(INT32).reduce("Sum", 1, keeps=False)
    else:
        lengths = ids.like(0, INT32).expand(batch)
    return [_layer_norm(total, gamma, beta, epsilon).to(word_table.dtype), lengths, total.to(word_table.dtype)]


def _group_norm(
    x: Term, gamma: Term, beta: Term, *, groups: Count, activation: Flag, channels_last: Flag = 1, epsilon: Real = 1e-5
) -> Term:
    image = x.floats(4).wide()
    image = image.transpose(0, 3, 1, 2) if channels_last else image
    batch, channels, height, width = map(image.size, range(4))
    grouped = image.reshape(batch, groups, channels / groups, height * width)
    scale, shift = (each.floats(1).reshape(groups, channels / groups, 1) for each in (gamma, beta))
    y = (_standardised(grouped, range(2, 4), epsilon) * scale + shift).reshape(batch, channels, height, width)
    y = y * y("Sigmoid") if activation else y
    return (y.transpose(0, 2, 3, 1) if channels_last else y).to(x.dtype)


def _skip_group_norm(
    x: Term,
    gamma: Term,
    beta: Term,
    skip: Term,
    bias: Term | None = None,
    *,
    groups: Count,
    activation: Flag,
    channels_last: Literal[1] = 1,
    epsilon: Real = 1e-5,
) -> list[Term]:
    total = _plus(x.floats(4), skip.unsqueeze(1, 2) if skip.floats(2, 4).rank == 2 else skip, bias).ranked(4)
    return [_group_norm(total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon), total]


def _by_erf(x: Term) -> Term:
    return x * 0.5 * ((x * math.sqrt(0.5))("Erf") + 1)


def _by_tanh(x: Term) -> Term:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    return x * ((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))("Sigmoid")


def _activated(activation: Callable[[Term], Term], x: Term, bias: Term | None = None) -> Term:
    return activation(_plus(x.floats().wide(), bias)).to(x.dtype)


def _quick_gelu(x: Term, *, alpha: Real = 1.702) -> Term:
    return _activated(lambda wide: wide * (wide * alpha)("Sigmoid"), x)


def _bias_split_gelu(x: Term, bias: Term) -> Term:
    both, half = x.floats(3).wide() + bias.floats(1), x.size(2) / 2
    return (both.slice(2, 0, half) * _by_erf(both.slice(2, half))).to(x.dtype)


def _fused_matmul(
    a: Term,
    b: Term,
    *,
    alpha: Real = 1,
    transA: Flag = 0,
    transB: Flag = 0,
    transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Term:
    def arranged(x: Term, swaps: int, moves_rows: int) -> Term:
        if moves_rows and (x.rank < 3 or a.rank != b.rank):
            raise Error("with transBatchA or transBatchB, its inputs must have one rank, of 3 or more")
        order = [*range(1, x.rank - 1), 0, x.rank - 1] if moves_rows else [*range(x.rank)]
        order[-2:] = order[-2:][::-1] if swaps else order[-2:]
        return x if order == sorted(order) else x.transpose(*order)

    left, right = arranged(a.floats(), transA, transBatchA), arranged(b.floats(), transB, transBatchB)
    return left("MatMul", right) if alpha == 1 else scaled_product(left, right, alpha, alpha).to(a.dtype)


def scaled_product(left: Term, right: Term, scale: Term | float, about: float) -> Term:
    """In a wide type. In float16 a power of two near a small scale comes first, lest the product overflow."""
    early = 2.0 ** max(math.ceil(math.log2(abs(about))), -8) if 0 < abs(about) <= 0.5 else 1
    if left.dtype != TensorProto.FLOAT16 or early == 1:
        return left("MatMul", right).wide() * scale
    return (left * early)("MatMul", right).wide() * (scale / early)


def _fused_gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    activation: Literal["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid"],
    activation_alpha: Real = math.nan,
    activation_beta: Real = math.nan,
    alpha: Real = 1,
    beta: Real = 1,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Term:
    given = {"alpha": float(activation_alpha), "beta": float(activation_beta)}
    product = a.floats(2)("Gemm", b, *[c] * bool(c), alpha=float(alpha), beta=float(beta), transA=transA, transB=transB)
    return product(activation, dtype=a.dtype, **{name: each for name, each in given.items() if not math.isnan(each)})


IMPORTS: dict[str, Import] = {
    "SimplifiedLayerNormalization": _rms_norm,
    "com.microsoft::BiasAdd": lambda x, bias, skip: _plus(x.floats(), bias, skip),
    "com.microsoft::BiasGelu": lambda x, bias: _activated(_by_erf, x, bias),
    "com.microsoft::BiasSplitGelu": _bias_split_gelu,
    "com.microsoft::EmbedLayerNormalization": _embed_layer_norm,
    "com.microsoft::FastGelu": lambda x, bias=None: _activated(_by_tanh, x, bias),
    "com.microsoft::FusedGemm": _fused_gemm,
    "com.microsoft::FusedMatMul": _fused_matmul,
    "com.microsoft::Gelu": lambda x: _activated(_by_erf, x),
    "com.microsoft::GemmFastGelu": lambda x, weights, bias=None: _activated(_by_tanh, x("MatMul", weights), bias),
    "com.microsoft::GroupNorm": _group_norm,
    "com.microsoft::QuickGelu": _quick_gelu,
    "com.microsoft::SkipGroupNorm": _skip_group_norm,
    "com.microsoft::SkipLayerNormalization": _skip_layer_norm,
    "com.microsoft::SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
