"""A call for each contender. PyTorch's get the layout that suits them best, and have no cache to update."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from ..harness.calls import SessionCall, TorchCall, poison
from ..harness.problem import DEVICE, Outputs
from .group import DENSE_CUDNN, DENSE_FLASH, FLEX_64, FLEX_128
from .problem import BLOCK, HEAD_SIZE, HEADS, Attention, block_mask, sees

FLEX_BLOCKS = {FLEX_64: 64, FLEX_128: 128}
DENSE_BACKENDS = {DENSE_CUDNN: SDPBackend.CUDNN_ATTENTION, DENSE_FLASH: SDPBackend.FLASH_ATTENTION}


class InPlaceCall(SessionCall):
    """ONNX Runtime, with each present cache bound to the memory of its past."""

    def __init__(self, session: Any, attention: Attention) -> None:
        feeds = attention.feeds()
        output, keys, values = torch.empty_like(feeds["query"]), feeds["past_key"], feeds["past_value"]
        super().__init__(session, feeds, {"output": output, "present_key": keys, "present_value": values})
        self.outputs = (output.view(len(output), -1, HEADS, HEAD_SIZE).transpose(1, 2), keys, values)

    def forget(self) -> None:
        poison(self.outputs[:1])
        for cache in self.outputs[1:]:
            cache[:, :, -self.outputs[0].shape[2] :] = 0


def dense(backend: SDPBackend, attention: Attention) -> TorchCall:
    def attend(query: Tensor, key: Tensor, value: Tensor) -> Outputs:
        with sdpa_kernel(backend):
            return (scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True),)

    return TorchCall(attend, attention.queries, attention.keys, attention.values)


def flex(size: int, attention: Attention) -> TorchCall:
    """Blocks of `size` that are seen whole skip the mask."""
    length, ratio = attention.case.length, size // BLOCK
    parts = block_mask(length, HEADS).reshape(1, HEADS, length // size, ratio, length // size, ratio)
    whole = parts.all(dim=(3, 5)).tril(-1)

    def listed(mask: Tensor) -> tuple[Tensor, Tensor]:
        order = mask.int().argsort(dim=-1, descending=True, stable=True)
        return mask.sum(dim=-1).int().to(DEVICE), order.int().to(DEVICE)

    def is_visible(_batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) if size == BLOCK else (key <= query) & sees(head, query // BLOCK, key // BLOCK)

    partly = parts.any(dim=(3, 5)) & ~whole
    mask = BlockMask.from_kv_blocks(*listed(partly), *listed(whole), BLOCK_SIZE=size, mask_mod=is_visible)
    options: Any = {"BLOCK_M": size, "BLOCK_N": size, "num_warps": 4} if size == BLOCK else None
    compiled: Any = torch.compile(flex_attention, dynamic=False)

    def attend(*tensors: Tensor) -> Outputs:
        return (compiled(*tensors, block_mask=mask, enable_gqa=True, kernel_options=options),)

    return TorchCall(attend, attention.queries, attention.keys, attention.values)
