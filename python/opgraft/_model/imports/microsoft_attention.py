"""ONNX Runtime's Attention, which includes its projection, and its RotaryEmbedding. They follow its CPU provider."""

import math
from typing import Literal

from ..._core import Error
from ..writer import INT64, Size, Term
from .microsoft import scaled_product
from .signatures import Count, Flag, Import, Natural, Real, Triple

_USUAL_SCALE = 1 / 8


def _attention(
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    *,
    num_heads: Count,
    qkv_hidden_sizes: Triple = (),
    scale: Real = 0,
    unidirectional: Flag = 0,
    mask_filter_value: Real = -10000,
    do_rotary: Literal[0] = 0,
    rotary_embedding_dim: Natural = 0,  # only with do_rotary
    past_present_share_buffer: Literal[0] = 0,
) -> list[Term]:
    batch, tokens, _ = x.floats(3).sizes()
    projected = x("MatMul", weights.floats(2))
    projected = projected + bias.floats(1) if bias else projected
    widths = [x.like([each], INT64) for each in qkv_hidden_sizes] or [weights.size(1) / 3] * 3
    starts: list[Size] = [0, widths[0], widths[0] + widths[1], weights.size(1)]
    query, key, value = (
        projected.slice(2, start, end).reshape(batch, tokens, num_heads, width / num_heads).transpose(0, 2, 1, 3)
        for width, start, end in zip(widths, starts, starts[1:], strict=False)
    )
    if past:
        key, value = (past.floats(5).take(at).concat(new, axis=2) for at, new in enumerate((key, value)))
    keys = key.size(2)

    factor = scale or (widths[0] / num_heads).to(x.wide().dtype).reshape()("Sqrt")("Reciprocal")
    scores = scaled_product(query, key.transpose(0, 1, 3, 2), factor, scale or _USUAL_SCALE)
    if mask:
        scores += scores.like(0).where(_is_shown(mask.integers(1, 2, 3), batch, keys), mask_filter_value)
    if attention_bias:
        scores += attention_bias.floats(4)
    if unidirectional:
        scores = scores.where(x.count_to(keys) < (x.count_to(tokens) + (keys - tokens + 1)).unsqueeze(1), -math.inf)
    attended = scores("Softmax", axis=3).to(x.dtype)("MatMul", value)
    return [
        attended.transpose(0, 2, 1, 3).reshape(batch, tokens, widths[2]),
        key.unsqueeze(0).concat(value.unsqueeze(0), axis=0),
    ]


def _is_shown(mask: Term, batch: Term, keys: Term) -> Term:
    """A vector holds where each sequence ends, and may go on with where each starts."""
    if mask.rank > 1:
        return (mask > 0).unsqueeze(*[1, 2][: 4 - mask.rank])
    bounds = mask.concat(mask.like(0).expand(batch * 2 - mask.size(0)), axis=0).reshape(2, batch, 1, 1, 1)
    place = mask.count_to(keys)
    return (place < bounds.take(0)) & ~(place < bounds.take(1))


def _rotary_embedding(
    x: Term,
    positions: Term,
    cosines: Term,
    sines: Term,
    *,
    interleaved: Flag = 0,
    num_heads: Natural = 0,
    rotary_embedding_dim: Natural = 0,
    is_packed_batching: Literal[0] = 0,
    scale: Real = 1,
) -> Term:
    if scale != 1 or (rotary_embedding_dim and not num_heads):
        raise Error("opgraft takes it only with a scale of 1, and with num_heads if it has a rotary_embedding_dim")
    sizes = x.floats(3, 4).sizes()
    pairs = x.like([rotary_embedding_dim // 2], INT64) if rotary_embedding_dim else cosines.floats(2).size(1)
    if x.rank == 3:
        head_size = sizes[2] / num_heads if num_heads else pairs * 2
        sizes = [*sizes[:2], sizes[2] / head_size, head_size]
    places = positions.integers(0, 1, 2)
    if positions.rank < 2:
        places = (places.reshape() + x.count_to(x.size(-2))).unsqueeze(0)
    cosine, sine = (
        table.floats(2).take(places).reshape(places.size(0), x.size(-2), pairs).unsqueeze(5 - x.rank)
        for table in (cosines, sines)
    )
    heads = x.wide().reshape(*sizes)
    turning = heads.slice(3, 0, pairs * 2) if rotary_embedding_dim else heads
    side = 4 if interleaved else 3
    turning = turning.reshape(*sizes[:3], pairs, 2) if interleaved else turning.reshape(*sizes[:3], 2, pairs)
    first, second = turning.take(0, side), turning.take(1, side)
    halves = (first * cosine - second * sine).unsqueeze(side), (second * cosine + first * sine).unsqueeze(side)
    turned = halves[0].concat(halves[1], axis=side).reshape(*sizes[:3], pairs * 2)
    turned = turned.concat(heads.slice(3, pairs * 2), axis=3) if rotary_embedding_dim else turned
    return turned.reshape(*x.sizes()).to(x.dtype)


IMPORTS: dict[str, Import] = {
    "com.microsoft::Attention": _attention,
    "com.microsoft::RotaryEmbedding": _rotary_embedding,
}
