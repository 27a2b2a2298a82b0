"""The attention operators, on tensors of (batch, head, row, column). A hidden key has no effect, even as NaN."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ..._model.arrays import HALF_TYPES, Array, float_limits, numpy_type
from ..standard.elementwise import exp, where
from ..standard.products import matmul
from ..standard.reduction import shift_for_exp, total
from ..tensor import LIBRARY, NEAR_ZERO, Formula, Tensor, apply, moved


class _Stages(NamedTuple):
    products: Tensor
    capped: Tensor
    scores: Tensor
    weights: Tensor
    result: Tensor


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float | None, softcap: float, lengths: Array | None
) -> _Stages:
    (batch, heads, rows, size), (_, key_heads, keys, _) = query.shape, key.shape
    if key.shape[::3] != (batch, size) or value.shape[:3] != key.shape[:3] or heads % key_heads:
        raise ValueError("its queries, keys and values do not agree")
    bias = moved(lambda x: np.broadcast_to(x, (batch, heads, rows, keys)), bias)
    if lengths is not None:
        exists = np.arange(keys) < lengths.reshape(batch, 1, 1, 1)
        bias, value = _only(exists, bias, -np.inf), _only(exists.swapaxes(2, 3), value, 0)
    key, value = (moved(lambda x: x.repeat(heads // key_heads, axis=1), each) for each in (key, value))
    scaled = _as_stored(query * (size**-0.5 if scale is None else scale))
    products = matmul(scaled, moved(lambda x: x.swapaxes(2, 3), _as_stored(key)))
    capped = (
        apply(np.tanh, products / softcap, error=LIBRARY, absolute=NEAR_ZERO) * softcap if softcap > 0 else products
    )
    scores = _only(bias.data != -np.inf, capped + bias, -np.inf)
    weights = scores
    if keys:
        terms = exp(scores - shift_for_exp(scores, (3,)))
        weights = _only((scores.data != -np.inf).any(axis=3, keepdims=True), terms / total(terms, (3,)), 0)
    return _Stages(products, capped, scores, weights, matmul(_as_stored(weights), _as_stored(value)))


def _as_stored(x: Tensor) -> Tensor:
    """Tensor cores take their operands in the model's type, so what was computed may have been rounded to that."""
    if x.slack is None or x.dtype not in HALF_TYPES:
        return x
    limits, size = float_limits(numpy_type(x.dtype)), np.where(np.isfinite(x.data), np.abs(x.data), 0)
    return Tensor(
        x.data, x.dtype, x.slack + (size * float(limits.eps) + (size > 0) * float(limits.smallest_subnormal)) / 2
    )


def _only(condition: Array, x: Tensor, otherwise: float) -> Tensor:
    return where(Tensor(condition, TensorProto.BOOL), x, x.like(otherwise))


def _window(query: Tensor, keys: int, start: Array | int, before: int, after: int) -> Tensor:
    """A bias that hides the keys too far from each query's place. A negative distance sets no limit."""
    ahead = np.arange(keys) - np.arange(query.shape[2])[:, None] - np.reshape(start, (-1, 1, 1, 1))
    return _only(((ahead >= -before) | (before < 0)) & ((ahead <= after) | (after < 0)), query.like(0), -np.inf)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    batch, rows, width = x.shape
    return moved(lambda data: data.reshape(batch, rows, heads, width // heads).swapaxes(1, 2), x)


def grouped_heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int) -> list[Tensor]:
    """With no key or value, the query holds all three."""
    if key is not None and value is not None:
        return list(map(_split_heads, (query, key, value), (heads, kv_heads, kv_heads)))
    packed = _split_heads(query, heads + 2 * kv_heads)
    parts = np.split(np.arange(packed.shape[1]), [heads, heads + kv_heads])
    return [moved(lambda x, own=part: x[:, own], packed) for part in parts]


def _merge_heads(x: Tensor) -> Tensor:
    batch, heads, rows, size = x.shape
    return moved(lambda data: data.swapaxes(1, 2).reshape(batch, rows, heads * size), x)


def _appended(past: Tensor | None, recent: Tensor) -> Tensor:
    return recent if past is None else moved(lambda *parts: np.concatenate(parts, axis=2), past, recent)


def _columns(x: Tensor, columns: slice | Array) -> Tensor:
    return moved(lambda data: data[..., columns], x)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    outputs: int,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    softmax_precision: int = 0,  # float64 is precise enough for any
) -> list[Tensor]:
    is_merged = query.rank == 3
    if is_merged:
        query, key, value = map(_split_heads, (query, key, value), (q_num_heads, kv_num_heads, kv_num_heads))
    key, value = _appended(past_key, key), _appended(past_value, value)
    start = lengths.data - query.shape[2] if lengths else past_key.shape[2] if past_key else 0
    bias = _window(query, key.shape[2], start, left_window_size, 0 if is_causal else right_window_size)
    if mask is not None:
        given = _only(mask.data, query.like(0), -np.inf) if mask.dtype == TensorProto.BOOL else mask
        width = given.shape[-1]
        padded = moved(lambda x: np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, key.shape[2] - width)]), given)
        bias = bias + _only(np.arange(key.shape[2]) < width, padded, -np.inf)
    stages = _attend(query, key, value, bias, scale, softcap, lengths.data if lengths else None)
    return [_merge_heads(stages.result) if is_merged else stages.result, key, value, stages[qk_matmul_output_mode]][
        :outputs
    ]


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    biases: Tensor | None = None,
    padding: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000,
) -> list[Tensor]:
    operands = [query, key, value]
    if biases is not None:
        ends = np.cumsum([0, *(each.shape[2] for each in operands)])
        if biases.shape != (ends[-1],):
            raise ValueError("its bias does not suit its inputs")
        operands = [each + _columns(biases, slice(*ends[at : at + 2])) for at, each in enumerate(operands)]
    query, key, value = (each if each.rank == 4 else _split_heads(each, num_heads) for each in operands)
    key, value = _appended(past_key, key), _appended(past_value, value)
    is_causal = unidirectional and query.shape[2] > 1
    bias = _window(query, key.shape[2], past_key.shape[2] if past_key else 0, -1, 0 if is_causal else -1)
    if padding is not None:
        is_token = np.expand_dims(padding.data > 0, (1, 2) if padding.rank == 2 else 1)
        bias = bias + _only(is_token, query.like(0), mask_filter_value)
    if attention_bias is not None:
        bias = bias + attention_bias
    return [_merge_heads(_attend(query, key, value, bias, scale or None, 0, None).result), key, value]


def _group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_places: Tensor,
    total_length: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    *,
    attributes: dict[str, int],
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    causal: int = 1,
    local_window_size: int = -1,
) -> list[Tensor]:
    query, key, value = grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, tokens, _ = query.shape
    lengths = last_places.data.reshape(batch).astype(np.int64) + 1
    capacity = max(total_length.data.item(), past_key.shape[2] if past_key else 0)
    if tokens > total_length.data.item() or ((lengths < 1) | (lengths > capacity)).any():
        raise ValueError("a length does not fit the cache")
    start = np.maximum(lengths - tokens, 0)
    places = start[:, None] + np.arange(tokens)
    if attributes.get("do_rotary"):
        if (
            cosines is None
            or sines is None
            or cosines.shape != sines.shape
            or cosines.shape[0] < total_length.data.item()
        ):
            raise ValueError("the rotary tables do not cover the positions")
        cosine, sine = (moved(lambda x: x[places][:, None], each) for each in (cosines, sines))
        query, key = (rotated(each, cosine, sine, attributes.get("rotary_interleaved", 0)) for each in (query, key))
    key, value = _cached(past_key, key, places, capacity), _cached(past_value, value, places, capacity)
    bias = _window(query, capacity, start, max(local_window_size - 1, -1), 0 if causal else -1)
    return [_merge_heads(_attend(query, key, value, bias, scale or None, softcap, lengths).result), key, value]


def rotated(x: Tensor, cosine: Tensor, sine: Tensor, interleaved: int) -> Tensor:
    pairs = np.arange(2 * cosine.shape[-1])
    firsts, seconds = pairs.reshape(-1, 2).T if interleaved else pairs.reshape(2, -1)
    first, second = _columns(x, firsts), _columns(x, seconds)

    def put(whole: Array, *turned: Array) -> Array:
        whole = whole.copy()
        whole[..., firsts], whole[..., seconds] = turned
        return whole

    return moved(put, x, first * cosine - second * sine, second * cosine + first * sine)


def _cached(past: Tensor | None, recent: Tensor, places: Array, capacity: int) -> Tensor:
    batch, heads, tokens, size = recent.shape
    if places.shape != (batch, tokens):
        raise ValueError("its keys and values do not suit its queries")

    def put(new: Array, old: Array) -> Array:
        present = np.concatenate([old, np.zeros((batch, heads, capacity - old.shape[2], size))], axis=2)
        present[np.arange(batch)[:, None], :, places] = new.swapaxes(1, 2)
        return present

    return moved(put, recent, past or Tensor(np.zeros((batch, heads, 0, size)), recent.dtype))


FORMULAS: dict[str, Formula] = {
    "Attention": _attention,
    "com.microsoft::GroupQueryAttention": _group_query_attention,
    "com.microsoft::MultiHeadAttention": _multi_head_attention,
}
