"""The layer that is timed, its data, and the check of a result."""

import numpy as np
import onnx
import torch
from torch import Tensor

from ..harness.problem import DEVICE, Outputs
from ..harness.record import WrongResultError
from .cases import Case

HEADS, CACHE_HEADS, HEAD_SIZE, BLOCK = 32, 8, 128, 64
LOCAL_BLOCKS, STRIDE = 16, 8

_CHECKED_TOKENS = 48
_TOLERANCE = 2e-3


def sees(head: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """Whether a block of queries sees a block of keys: the nearest ones, and a few more that differ by head."""
    return (column <= row) & ((row - column < LOCAL_BLOCKS) | ((column + head + 1) % STRIDE == 0))


def block_mask(length: int, heads: int) -> Tensor:
    blocks = torch.arange(length // BLOCK)
    return sees(torch.arange(heads)[:, None, None], blocks[:, None], blocks)


def prefill_operations(case: Case) -> int:
    """Of the two products, on the selected blocks."""
    return case.batch * int(block_mask(case.length, HEADS).sum()) * 4 * BLOCK * BLOCK * HEAD_SIZE


def model() -> onnx.ModelProto:
    query, new = (f"float16[batch, tokens, {heads * HEAD_SIZE}]" for heads in (HEADS, CACHE_HEADS))
    cache = f"float16[batch, {CACHE_HEADS}, capacity, {HEAD_SIZE}]"
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
        layer ({query} query, {new} key, {new} value, {cache} past_key, {cache} past_value,
               int32[layouts, offsets] starts, int32[layouts, entries] blocks, int32 total, int32[batch] lengths)
            => ({query} output, {cache} present_key, {cache} present_value) {{
            output, present_key, present_value = com.microsoft.SparseAttention
                <num_heads = {HEADS}, kv_num_heads = {CACHE_HEADS}, sparse_block_size = {BLOCK}>
                (query, key, value, past_key, past_value, starts, blocks, total, lengths)
        }}""")


class Attention:
    """One case's tensors, with the heads on axis 1."""

    def __init__(self, case: Case, *, is_dense: bool = False) -> None:
        self.case, self._is_dense = case, is_dense
        random = torch.Generator(DEVICE).manual_seed(0)

        def normal(heads: int, length: int) -> Tensor:
            shape = (case.batch, heads, length, HEAD_SIZE)
            return torch.randn(shape, generator=random, dtype=torch.float16, device=DEVICE)

        self.queries = normal(HEADS, case.tokens)
        self.keys, self.values = normal(CACHE_HEADS, case.length), normal(CACHE_HEADS, case.length)

    def feeds(self) -> dict[str, Tensor]:
        """The caches lack the new tokens."""
        case, mask = self.case, block_mask(self.case.length, STRIDE).numpy()
        past = case.length - case.tokens
        new = {"query": self.queries, "key": self.keys[:, :, past:], "value": self.values[:, :, past:]}
        feeds = {name: tensor.transpose(1, 2).flatten(2).contiguous() for name, tensor in new.items()}
        for name, whole in (("past_key", self.keys), ("past_value", self.values)):
            feeds[name] = whole.clone()
            feeds[name][:, :, past:] = 0

        starts = np.pad(mask.sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)])
        blocks = np.full((len(mask), starts.max()), -1)
        for listed, layout in zip(blocks, mask, strict=True):
            listed[: layout.sum()] = np.nonzero(layout)[1]
        integers = {"starts": starts, "blocks": blocks, "lengths": np.full(case.batch, case.length)}
        feeds |= {name: torch.from_numpy(array).int().to(DEVICE) for name, array in integers.items()}
        return feeds | {"total": torch.tensor(case.length, dtype=torch.int32)}

    def check(self, outputs: Outputs) -> float:
        """The largest relative error of a row against float64, over all heads of some tokens. Caches must be exact."""
        output, *caches = outputs
        case, worst = self.case, 0.0
        if not (output.isfinite().all() and all(map(torch.equal, caches, (self.keys, self.values)))):
            raise WrongResultError("the output is not finite, or a cache is wrong")
        tokens = torch.linspace(0, case.tokens - 1, min(_CHECKED_TOKENS, case.tokens)).long().to(DEVICE)
        positions, every = (tokens + case.length - case.tokens)[:, None], torch.arange(case.length, device=DEVICE)
        visible = (every <= positions).expand(HEADS, -1, -1)
        if not self._is_dense:
            heads = torch.arange(HEADS, device=DEVICE)[:, None, None]
            visible = visible & sees(heads, positions // BLOCK, every // BLOCK)
        for got, queries, keys, values in zip(output, self.queries, self.keys, self.values, strict=True):
            scores = queries[:, tokens].double().reshape(CACHE_HEADS, -1, HEAD_SIZE) @ keys.double().mT
            weights = (scores * HEAD_SIZE**-0.5).masked_fill(~visible.reshape(scores.shape), -torch.inf).softmax(-1)
            wanted = (weights @ values.double()).reshape(HEADS, -1, HEAD_SIZE)
            worst = max(worst, float(((got[:, tokens] - wanted).norm(dim=-1) / wanted.norm(dim=-1)).max()))
        if not worst <= _TOLERANCE:
            raise WrongResultError(f"relative error {worst:.2g}")
        return worst
