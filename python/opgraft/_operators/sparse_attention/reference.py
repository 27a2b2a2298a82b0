"""ONNX Runtime's SparseAttention: causal attention over the blocks that a layout lists, with a cache."""

import math
from itertools import product

import numpy as np

from ..._model.arrays import Array, float_limits, numpy_type
from ..attention.reference import grouped_heads, rotated
from ..tensor import EXPONENTIAL, Formula, Tensor, apply, moved


def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    row_starts: Tensor,
    listed_blocks: Tensor,
    _total_length: Tensor | None,  # the lengths imply it
    lengths: Tensor,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    sparse_block_size: int,
    scale: float = 0,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> list[Tensor]:
    batch, tokens, _ = query.shape
    capacity, head_size = past_key.shape[2:]
    queries, keys, values = parts = grouped_heads(query, key, value, num_heads, kv_num_heads)
    if any(each.shape[:1] + each.shape[2:] != (batch, tokens, head_size) for each in parts):
        raise ValueError(f"its queries, keys and values are not {tokens} tokens with heads of {head_size}")
    if not past_key.shape == past_value.shape == (batch, kv_num_heads, capacity, head_size):
        raise ValueError("the caches do not suit the query")
    if lengths.shape != (batch,):
        raise ValueError("there is not one length for each sequence")
    layout = _Layout(row_starts.data, listed_blocks.data, num_heads, sparse_block_size)

    # Copies, which are filled in place.
    output = Tensor(np.zeros(queries.shape), query.dtype, np.zeros(queries.shape))
    caches = [Tensor(past.data.copy(), past.dtype, past.slack_or_zeros().copy()) for past in (past_key, past_value)]
    for sequence, length in enumerate(lengths.data.tolist()):
        if not 0 <= length <= min(capacity, layout.rows * sparse_block_size):
            raise ValueError(f"the length {length} does not fit the cache or the layout")
        past = max(length - tokens, 0)
        q, k, v = (_part(each, sequence, slice(None), slice(length - past)) for each in (queries, keys, values))
        if do_rotary == 1:
            if cosines is None or sines is None or length > cosines.shape[0] or cosines.shape != sines.shape:
                raise ValueError("the rotary tables do not cover the positions")
            angles = _part(cosines, slice(past, length)), _part(sines, slice(past, length))
            q, k = (_rotated(each, *angles, interleaved=rotary_interleaved == 1) for each in (q, k))
        for cache, new in zip(caches, (k, v), strict=True):
            _put(cache, new, sequence, slice(None), slice(past, length))

        for head, row in product(range(num_heads), range(past // sparse_block_size, -(-length // sparse_block_size))):
            positions = np.arange(max(row * sparse_block_size, past), min((row + 1) * sparse_block_size, length))
            seen = layout.keys_of(head, row, length) if positions.size else positions
            if seen.size:
                k, v = (_part(cache, sequence, head // (num_heads // kv_num_heads), seen) for cache in caches)
                visible = seen <= positions[:, None]
                attended = _attend(_part(q, head, positions - past), k, v, visible, scale or head_size**-0.5)
                _put(output, attended, sequence, head, positions - past)
    return [moved(lambda x: x.swapaxes(1, 2).reshape(batch, tokens, num_heads * head_size), output), *caches]


class _Layout:
    def __init__(self, starts: Array, blocks: Array, heads: int, block_size: int) -> None:
        layouts, self.rows = starts.shape[0], starts.shape[1] - 1
        if layouts == 0 or heads % layouts or blocks.shape[0] != layouts or self.rows < 1:
            raise ValueError("the layouts do not suit the heads or each other")
        self._starts, self._blocks, self._block_size = starts, blocks, block_size

    def keys_of(self, head: int, row: int, length: int) -> Array:
        """The positions in the blocks that the row lists, up to its own."""
        layout = head % len(self._starts)
        begin, end = self._starts[layout, row : row + 2]
        if not 0 <= begin <= end <= self._blocks.shape[1]:
            raise ValueError(f"row {row} of layout {layout} runs from {begin} to {end}")
        blocks = np.unique(self._blocks[layout, begin:end]).astype(np.int64)
        if ((blocks < 0) | (blocks >= self.rows)).any():
            raise ValueError(f"row {row} of layout {layout} lists a block that is out of range")
        positions = (blocks[blocks <= row, None] * self._block_size + np.arange(self._block_size)).ravel()
        return np.asarray(positions[positions < length])


def _part(tensor: Tensor, *index: int | slice | Array) -> Tensor:
    return moved(lambda x: x[index], tensor)


def _put(target: Tensor, part: Tensor, *index: int | slice | Array) -> None:
    target.data[index] = part.data
    target.slack_or_zeros()[index] = part.slack_or_zeros()


def _rotated(x: Tensor, cosines: Tensor, sines: Tensor, *, interleaved: bool) -> Tensor:
    """Rounded to the model's type, in which the cache and the tensor cores hold it."""
    pairs = cosines.shape[1]
    if 2 * pairs > x.shape[-1] or pairs % 8:
        raise ValueError(f"the rotary tables have {pairs} columns")
    result = rotated(x, cosines, sines, interleaved)
    return apply(lambda data: data.astype(numpy_type(x.dtype)).astype(np.float64), result)


def _attend(query: Tensor, keys: Tensor, values: Tensor, visible: Array, scale: float) -> Tensor:
    scores = np.where(visible, query.data @ keys.data.T * scale, -np.inf)
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    result = weights @ values.data

    def sum_error(terms: int) -> float:
        return 4 * math.sqrt(terms) * query.unit

    q, k, v = np.abs(query.data), np.abs(keys.data), np.abs(values.data)
    score_slack = (sum_error(q.shape[1]) * q + query.slack_or_zeros()) @ k.T + q @ keys.slack_or_zeros().T
    # Tensor cores take the weights in the model's type.
    stored = float_limits(numpy_type(query.dtype))
    relative = np.expm1(abs(scale) * score_slack) + EXPONENTIAL * query.unit + sum_error(len(k))
    weight_slack = weights * relative
    rounding = weights * float(stored.eps) / 2 + visible * float(stored.smallest_subnormal) / 2
    slack = (weight_slack + rounding) @ v + weight_slack.sum(axis=1, keepdims=True) * np.abs(result)
    return Tensor(result, query.dtype, slack + weights @ values.slack_or_zeros())


FORMULAS: dict[str, Formula] = {"com.microsoft::SparseAttention": sparse_attention}
