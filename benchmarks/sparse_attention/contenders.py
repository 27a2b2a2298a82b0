"""A call for each contender. PyTorch's get the layout that suits them best, and have no cache to update."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ..formulas import Outputs
from ..problem import DEVICE
from .cases import BLOCK, HEAD_SIZE, HEADS, Attention, block_mask, sees

FLEX_BLOCKS = {"flex-64": 64, "flex-128": 128}
DENSE_BACKENDS = {"dense-cudnn": SDPBackend.CUDNN_ATTENTION, "dense-flash": SDPBackend.FLASH_ATTENTION}


class InPlaceCall:
    """ONNX Runtime, with each present cache bound to the memory of its past."""

    def __init__(self, session: Any, attention: Attention, *, waits: bool = False) -> None:
        self._session, self._feeds = session, attention.feeds()
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", str(int(not waits)))
        self._binding = session.io_binding()
        output, caches = torch.empty_like(self._feeds["query"]), (self._feeds["past_key"], self._feeds["past_value"])
        self.outputs: Outputs = (output.view(len(output), -1, HEADS, HEAD_SIZE).transpose(1, 2), *caches)
        results = dict(zip(("output", "present_key", "present_value"), (output, *caches), strict=True))
        for bind, tensors in ((self._binding.bind_input, self._feeds), (self._binding.bind_output, results)):
            for name, tensor in tensors.items():
                dtype = onnx.TensorProto.FLOAT16 if tensor.is_floating_point() else onnx.TensorProto.INT32
                bind(name, tensor.device.type, 0, dtype, list(tensor.shape), tensor.data_ptr())

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding, self._options)

    def forget(self) -> None:
        self.outputs[0].fill_(float("nan"))
        for cache in self.outputs[1:]:
            cache[:, :, -self.outputs[0].shape[2] :] = 0


class TorchCall:
    def __init__(self, function: Callable[..., Any], attention: Attention) -> None:
        self._call = partial(function, attention.queries, attention.keys, attention.values, enable_gqa=True)
        self.outputs: Outputs = ()

    def __call__(self) -> None:
        self.outputs = (self._call(),)

    def forget(self) -> None:
        self.outputs = ()


def dense(backend: SDPBackend, attention: Attention) -> TorchCall:
    def attend(*tensors: Tensor, enable_gqa: bool) -> Tensor:
        with sdpa_kernel(backend):
            query, key, value = tensors
            return torch.nn.functional.scaled_dot_product_attention(
                query, key, value, is_causal=True, enable_gqa=enable_gqa
            )

    return TorchCall(attend, attention)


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
    compiled = torch.compile(flex_attention, dynamic=False)
    return TorchCall(partial(compiled, block_mask=mask, kernel_options=options), attention)
