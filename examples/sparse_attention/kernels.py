"""SparseAttention's prefill in Triton, declared for the same node that the built-in serves.

It takes prompts with separate Q, K and V, grouped heads, a layout for each head, ragged batches and both rotary forms.
"""

import numpy as np
import triton
import triton.language as tl

import opgraft


@triton.jit
def load_heads(heads, positions, valid, cosines, sines, pairs, INTERLEAVED: tl.constexpr, D: tl.constexpr):
    """A row for each of the addresses in `heads`, rotated if there are tables."""
    columns = tl.arange(0, D)[None, :]
    rows = tl.load(heads[:, None] + columns, valid[:, None], other=0)
    if cosines is not None:
        if INTERLEAVED:
            is_second, pair, partner = columns % 2 == 1, columns // 2, columns ^ 1
        else:
            is_second = columns >= pairs
            pair = tl.where(is_second, columns - pairs, columns)
            partner = tl.where(is_second, pair, columns + pairs)
        turns = valid[:, None] & (columns < 2 * pairs)
        cosine = tl.load(cosines + positions[:, None] * pairs + pair, turns, other=1).to(tl.float32)
        sine = tl.load(sines + positions[:, None] * pairs + pair, turns, other=0).to(tl.float32)
        partners = tl.load(heads[:, None] + partner, turns, other=0).to(tl.float32)
        rows = (rows.to(tl.float32) * cosine + partners * tl.where(is_second, sine, -sine)).to(rows.dtype)
    return rows


@triton.jit
def fill_cache(
    new, past, present, lengths, cosines, sines, tokens, capacity, pairs,
    CACHE_HEADS: tl.constexpr, INTERLEAVED: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A row is read and written by one program, so `past` and `present` may be one buffer."""
    positions = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    head, sequence = tl.program_id(1), tl.program_id(2).to(tl.int64)
    is_new = positions < tl.minimum(tl.load(lengths + sequence), tokens)
    heads = new + ((sequence * tokens + positions) * CACHE_HEADS + head) * D
    rows = load_heads(heads, positions, is_new, cosines, sines, pairs, INTERLEAVED, D)
    offsets = ((sequence * CACHE_HEADS + head) * capacity + positions)[:, None] * D + tl.arange(0, D)[None, :]
    exists = (positions < capacity)[:, None]
    old = tl.load(past + offsets, exists & ~is_new[:, None])
    tl.store(present + offsets, tl.where(is_new[:, None], rows, old), exists)


@triton.jit
def attend(
    query, keys, values, output, starts, blocks, lengths, cosines, sines,
    tokens, capacity, layouts, offsets, entries, pairs, scale,
    HEADS: tl.constexpr, CACHE_HEADS: tl.constexpr, INTERLEAVED: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """A program has one row of blocks of one head. The longest rows go first."""
    head, sequence = tl.program_id(0), tl.program_id(2).to(tl.int64)
    row = tl.num_programs(1) - 1 - tl.program_id(1)
    length = tl.minimum(tl.load(lengths + sequence), tokens)
    positions, columns = row * BLOCK + tl.arange(0, BLOCK), tl.arange(0, D)[None, :]
    heads = ((sequence * tokens + positions) * HEADS + head) * D
    queries = load_heads(query + heads, positions, positions < length, cosines, sines, pairs, INTERLEAVED, D)
    cache = (sequence * CACHE_HEADS + head // (HEADS // CACHE_HEADS)) * capacity * D

    peak = tl.full([BLOCK], -1e30, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    sums = tl.zeros([BLOCK, D], tl.float32)
    layout = head % layouts
    begin = tl.maximum(tl.load(starts + layout * offsets + row), 0)
    end = tl.minimum(tl.load(starts + layout * offsets + row + 1), entries)
    for entry in range(begin, end):
        seen = tl.load(blocks + layout * entries + entry) * BLOCK + tl.arange(0, BLOCK)
        exists = (seen >= 0) & (seen < length)
        where = cache + seen[:, None] * D + columns
        scores = tl.dot(queries, tl.trans(tl.load(keys + where, exists[:, None], other=0)))
        visible = exists[None, :] & (seen[None, :] <= positions[:, None])
        scores = tl.where(visible, scores * (scale * 1.44269504), -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        value_rows = tl.load(values + where, exists[:, None], other=0)
        sums = tl.dot(weights.to(value_rows.dtype), value_rows, sums * fade[:, None])
        total, peak = total * fade + tl.sum(weights, 1), new_peak

    factor = tl.where((total > 0) & (positions < length), 1 / tl.maximum(total, 1), 0)
    tl.store(output + heads[:, None] + columns, sums * factor[:, None], (positions < tokens)[:, None])


def reference(
    query, key, value, past_key, past_value, starts, blocks, _total, lengths, cosines=None, sines=None,
    *, num_heads, sparse_block_size, scale, rotary_interleaved,
):  # fmt: skip
    batch, cache_heads, _, d = past_key.shape
    tokens, keys, values = query.shape[1], past_key.copy(), past_value.copy()

    def split(x, heads, *, rotates):
        x = x.astype(np.float64).reshape(batch, tokens, heads, d).swapaxes(1, 2)
        if rotates and cosines is not None:
            first = np.arange(cosines.shape[1]) * (2 if rotary_interleaved else 1)
            second = first + (1 if rotary_interleaved else cosines.shape[1])
            a, b, cosine, sine = x[..., first], x[..., second], cosines[:tokens], sines[:tokens]
            x[..., first], x[..., second] = a * cosine - b * sine, b * cosine + a * sine
        return x.astype(query.dtype).astype(np.float64)

    q = split(query, num_heads, rotates=True)
    k, v = split(key, cache_heads, rotates=True), split(value, cache_heads, rotates=False)
    output = np.zeros_like(q)
    for sequence, length in enumerate(lengths):
        keys[sequence, :, :length], values[sequence, :, :length] = k[sequence, :, :length], v[sequence, :, :length]
        for head, position in np.ndindex(num_heads, length):
            layout, row, shared = head % len(starts), position // sparse_block_size, head * cache_heads // num_heads
            listed = blocks[layout, starts[layout, row] : starts[layout, row + 1]]
            seen = (listed[:, None] * sparse_block_size + np.arange(sparse_block_size)).ravel()
            if (seen := seen[seen <= position]).size:
                scores = k[sequence, shared, seen] @ q[sequence, head, position] * (scale or d**-0.5)
                weights = np.exp(scores - scores.max())
                output[sequence, head, position] = weights / weights.sum() @ v[sequence, shared, seen]
    return output.swapaxes(1, 2).reshape(query.shape), keys, values


CACHE = "T[batch, kv_num_heads, capacity, d]"
PAIRS = "0 if cosines is None else cosines.shape[1]"
CONSTANTS = "CACHE_HEADS=kv_num_heads, INTERLEAVED=rotary_interleaved, D=d, BLOCK=sparse_block_size"
CACHE_GRID = ("cdiv(capacity, BLOCK)", "kv_num_heads", "batch")

sparse_attention = opgraft.Kernel(
    "com.microsoft::SparseAttention",
    inputs={
        "query": "T[batch, tokens, num_heads * d]",
        "key": "T[batch, tokens, kv_num_heads * d]",
        "value": "T[batch, tokens, kv_num_heads * d]",
        "past_key": CACHE,
        "past_value": CACHE,
        "starts": "int32[layouts, offsets] < entries + 1",
        "blocks": "int32[layouts, entries] < offsets - 1",
        "total": "int32[]",
        "lengths": "int32[batch] < tokens + 1",
        "cosines": "T[positions, pairs] | None",
        "sines": "T[positions, pairs] | None",
    },
    outputs={"output": "T[batch, tokens, num_heads * d]", "present_key": CACHE, "present_value": CACHE},
    attributes={
        "num_heads": int,
        "kv_num_heads": int,
        "sparse_block_size": int,
        "scale": 0.0,
        "do_rotary": 0,
        "rotary_interleaved": 0,
    },
    types={"T": "float16 bfloat16"},
    conditions=[
        "d == next_power_of_2(d) and layouts > 0",
        "tokens <= capacity and tokens <= (offsets - 1) * sparse_block_size",
        "do_rotary == (cosines is not None)",
        "cosines is None or (tokens <= cosines.shape[0] and 2 * cosines.shape[1] <= d)",
    ],
    launches=[
        opgraft.Launch(
            fill_cache,
            f"key, past_key, present_key, lengths, cosines, sines, tokens, capacity, {PAIRS}, {CONSTANTS}",
            grid=CACHE_GRID,
        ),
        opgraft.Launch(
            fill_cache,
            f"value, past_value, present_value, lengths, None, None, tokens, capacity, 0, {CONSTANTS}",
            grid=CACHE_GRID,
        ),
        opgraft.Launch(
            attend,
            "query, present_key, present_value, output, starts, blocks, lengths, cosines, sines, tokens, capacity, "
            f"layouts, offsets, entries, {PAIRS}, scale or 1 / sqrt(d), HEADS=num_heads, {CONSTANTS}",
            grid=("num_heads", "cdiv(tokens, BLOCK)", "batch"),
            num_warps="8 if BLOCK > 64 else 4",
            num_stages=2,
        ),
    ],
    reference=reference,
)
