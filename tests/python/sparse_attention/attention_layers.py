"""SparseAttention models and their data, and a float64 masked attention that shares nothing with opgraft."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

import opgraft

BFLOAT16 = ml_dtypes.bfloat16
TOLERANCES = {np.float32: 2e-5, np.float16: 3e-3, BFLOAT16: 2.5e-2}
OUTPUTS = ("output", "present_key", "present_value")


@dataclass(frozen=True)
class Layer:
    heads: int = 4
    cache_heads: int = 2
    head_size: int = 64
    block: int = 16
    dtype: type = np.float16
    packed: bool = False
    rotary_pairs: int = 0
    interleaved: bool = False
    scale: float = 0.0
    layouts: int = 2

    def __str__(self):
        fields = {**vars(self), "dtype": np.dtype(self.dtype).name}
        return "-".join(f"{name}={value}" for name, value in fields.items() if vars(self)[name] != getattr(Layer, name))

    def model(self):
        real, integer = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), TensorProto.INT32
        query_heads = self.heads + 2 * self.cache_heads * self.packed
        new = None if self.packed else (real, ["batch", "tokens", self.cache_heads * self.head_size])
        cache = (real, ["batch", self.cache_heads, "capacity", self.head_size])
        table = (real, ["positions", "pairs"]) if self.rotary_pairs else None
        inputs = {
            "query": (real, ["batch", "tokens", query_heads * self.head_size]),
            "key": new,
            "value": new,
            "past_key": cache,
            "past_value": cache,
            "starts": (integer, ["layouts", "offsets"]),
            "blocks": (integer, ["layouts", "entries"]),
            "total": (integer, []),
            "lengths": (integer, ["batch"]),
            "cosines": table,
            "sines": table,
        }
        outputs = zip(OUTPUTS, [(real, ["batch", "tokens", self.heads * self.head_size]), cache, cache], strict=True)
        node = helper.make_node(
            "SparseAttention",
            [name if form else "" for name, form in inputs.items()],
            OUTPUTS,
            name="attention",
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.cache_heads,
            sparse_block_size=self.block,
            do_rotary=int(self.rotary_pairs > 0),
            rotary_interleaved=int(self.interleaved),
            **({"scale": self.scale} if self.scale else {}),
        )
        graph = helper.make_graph(
            [node],
            "layer",
            [helper.make_tensor_value_info(name, *form) for name, form in inputs.items() if form],
            [helper.make_tensor_value_info(name, *form) for name, form in outputs],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)

    def graft(self, device, plan=None, **options):
        return opgraft.build(self.model(), plan=plan, arch=[] if device == "emulator" else None, **options)

    def random_mask(self, capacity, random, density=0.5):
        """For each layout, the blocks that each row sees. They include its own."""
        rows = -(-capacity // self.block)
        return np.tril(random.random((self.layouts, rows, rows)) < density) | np.eye(rows, dtype=bool)

    def feeds(self, tokens, lengths, capacity, mask=None, seed=0):
        """The caches hold NaN after each sequence's past, as memory that was never written may."""
        random, batch = np.random.default_rng(seed), len(lengths)
        feeds = self.new_tokens(tokens, lengths, random)
        is_past = np.arange(capacity)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - tokens
        for name in ("past_key", "past_value"):
            values = random.standard_normal((batch, self.cache_heads, capacity, self.head_size), np.float32)
            feeds[name] = np.where(is_past, values, np.nan).astype(self.dtype)
        feeds["starts"], feeds["blocks"] = layouts_of(self.random_mask(capacity, random) if mask is None else mask)
        if self.rotary_pairs:
            angles = random.uniform(-np.pi, np.pi, (capacity, self.rotary_pairs))
            feeds["cosines"], feeds["sines"] = np.cos(angles).astype(self.dtype), np.sin(angles).astype(self.dtype)
        return feeds

    def new_tokens(self, tokens, lengths, random):
        widths = {"query": self.heads, "key": self.cache_heads, "value": self.cache_heads}
        widths = {"query": sum(widths.values())} if self.packed else widths
        feeds = {
            name: random.standard_normal((len(lengths), tokens, heads * self.head_size), np.float32).astype(self.dtype)
            for name, heads in widths.items()
        }
        return feeds | {"lengths": np.array(lengths, np.int32), "total": np.array(max([tokens, *lengths]), np.int32)}

    def expected(self, feeds):
        batch, tokens, _ = feeds["query"].shape
        joined = np.concatenate([feeds[name] for name in ("query", "key", "value") if name in feeds], axis=2)
        by_head = joined.astype(np.float64).reshape(batch, tokens, -1, self.head_size).swapaxes(1, 2)
        queries, keys, values = np.split(by_head, [self.heads, self.heads + self.cache_heads], axis=1)
        key_cache, value_cache = feeds["past_key"].astype(np.float64), feeds["past_value"].astype(np.float64)
        mask, output = mask_of(feeds["starts"], feeds["blocks"]), np.zeros(queries.shape)
        for sequence, length in enumerate(feeds["lengths"]):
            new, every = np.arange(max(length - tokens, 0), length), np.arange(length)
            for head in range(self.cache_heads):
                key_cache[sequence, head, new] = self._rotated(keys[sequence, head, : len(new)], new, feeds)
                value_cache[sequence, head, new] = values[sequence, head, : len(new)]
            for head in range(self.heads):
                cached = sequence, head // (self.heads // self.cache_heads), slice(length)
                scores = self._rotated(queries[sequence, head, : len(new)], new, feeds) @ key_cache[cached].T
                sees = mask[head % len(mask)][np.ix_(new // self.block, every // self.block)] & (every <= new[:, None])
                scores = np.where(sees, scores * (self.scale or self.head_size**-0.5), -1e300)
                weights = sees * np.exp(scores - scores.max(axis=1, keepdims=True, initial=-1e300))
                totals = np.maximum(weights.sum(axis=1, keepdims=True), 1)
                output[sequence, head, : len(new)] = weights / totals @ value_cache[cached]
        return dict(
            zip(OUTPUTS, [output.swapaxes(1, 2).reshape(batch, tokens, -1), key_cache, value_cache], strict=True)
        )

    def check(self, outputs, feeds):
        tolerance = TOLERANCES[self.dtype]
        for name, wanted in self.expected(feeds).items():
            assert outputs[name].dtype == self.dtype
            got = outputs[name].astype(np.float64)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=name)
            # An average of many values is small, and could hide inside the absolute tolerance.
            assert np.linalg.norm(np.nan_to_num(got - wanted)) <= tolerance / 3 * np.linalg.norm(np.nan_to_num(wanted))

    def _rotated(self, rows, positions, feeds):
        if not (pairs := self.rotary_pairs):
            return rows
        first = np.arange(pairs) * (2 if self.interleaved else 1)
        second = first + (1 if self.interleaved else pairs)
        turns = feeds["cosines"][positions].astype(np.float64) + 1j * feeds["sines"][positions].astype(np.float64)
        turned, result = (rows[:, first] + 1j * rows[:, second]) * turns, rows.copy()
        result[:, first], result[:, second] = turned.real, turned.imag
        return result.astype(self.dtype).astype(np.float64)


# The one form that ONNX Runtime's CUDA kernel takes.
STOCK = Layer(heads=8, cache_heads=2, head_size=128, block=64, rotary_pairs=64, layouts=4)


def layouts_of(mask):
    starts = np.pad(mask.sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)]).astype(np.int32)
    blocks = np.full((len(mask), starts.max()), -1, np.int32)
    for listed, layout in zip(blocks, mask, strict=True):
        listed[: layout.sum()] = np.nonzero(layout)[1]
    return starts, blocks


def mask_of(starts, blocks):
    rows = starts.shape[1] - 1
    mask = np.zeros((len(starts), rows, rows), bool)
    for layout, offsets, listed in zip(mask, starts, blocks, strict=True):
        layout[np.repeat(np.arange(rows), np.diff(offsets)), listed[offsets[0] : offsets[-1]]] = True
    return mask
