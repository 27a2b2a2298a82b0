"""Each workload's model, its inputs, and the same function in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import torch
from torch import Tensor

import opgraft

from ..harness.problem import DEVICE
from ..harness.record import ONNXRUNTIME
from .group import TORCH


@dataclass(frozen=True)
class Case:
    model: onnx.ModelProto
    inputs: list[Tensor]
    formula: Callable[..., Any]
    """Gives the first output, in the type of its arguments."""
    peers: tuple[str, ...]
    tolerance: float = 1e-5
    peers_tolerance: float = 0
    """Where that is the larger."""


def _model(text: str, opset: int = 20, **weights: Any) -> onnx.ModelProto:
    opsets = f'"": {opset}' + "".join(f', "{each}": 1' for each in ("com.microsoft", "dev.opgraft") if each in text)
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> g {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def _normal(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def _on_cpu(model: onnx.ModelProto, *inputs: Tensor) -> Tensor:
    """Where rounding to integers is part of the model, stock ONNX Runtime's CPU provider is the reference."""
    arrays = (each.float() if each.is_floating_point() else each for each in inputs)
    feeds = {value.name: each.cpu().numpy() for value, each in zip(model.graph.input, arrays, strict=True)}
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return torch.tensor(session.run(None, feeds)[0], device=DEVICE)


def _integer_product() -> Case:
    text = """(float[n, 384] x) => (float[n, 1536] y) { q, scale, zero = DynamicQuantizeLinear(x)
        p = MatMulInteger(q, w, zero)  c = Cast<to=1>(p)  y = Mul(c, scale) }"""
    model = _model(text, w=np.random.default_rng(0).integers(-64, 64, (384, 1536), np.int8))
    return Case(model, [_normal(16384, 384)], partial(_on_cpu, model), (ONNXRUNTIME,), 1e-3)


def _convolution(is_deformable: bool) -> Case:
    """The plain one shows what sampling costs. torchvision is no peer: replayed in a CUDA graph, it is wrong."""
    random = np.random.default_rng(0)
    weights = {"w": random.normal(0, 1 / 48, (256, 256, 3, 3)), "bias": random.normal(0, 0.1, 256)}
    weights = {name: each.astype(np.float16) for name, each in weights.items()}
    w, bias = (torch.tensor(each, device=DEVICE) for each in weights.values())
    x, offsets, mask = (_normal(8, channels, 50, 84, dtype=torch.float16) for channels in (256, 18, 9))

    def formula(x: Tensor, *sampling: Tensor) -> Any:
        filters = w.to(x.dtype), bias.to(x.dtype)
        if not sampling:
            return torch.nn.functional.conv2d(x, *filters, padding=1)
        return import_module("torchvision.ops").deform_conv2d(x, sampling[0], *filters, padding=1, mask=sampling[1])

    further = ", float16[b, 18, 50, 84] offsets, float16[b, 9, 50, 84] mask" * is_deformable
    node = (
        "DeformConv<pads=[1, 1, 1, 1]>(x, w, offsets, bias, mask)"
        if is_deformable
        else "Conv<pads=[1, 1, 1, 1]>(x, w, bias)"
    )
    model = _model(
        f"(float16[b, 256, 50, 84] x{further}) => (float16[b, 256, 50, 84] y) {{ y = {node} }}", 22, **weights
    )
    # The peers hold a sample's place in float16, which is coarse at the far side of an image.
    inputs = [x, 2 * offsets, mask.sigmoid()] if is_deformable else [x]
    return Case(
        model, inputs, formula, (ONNXRUNTIME,) if is_deformable else (ONNXRUNTIME, TORCH), 2e-3, peers_tolerance=0.05
    )


def _stft() -> Case:
    def formula(x: Tensor, window: Tensor) -> Tensor:
        spectra = torch.stft(x[..., 0], 400, 160, window=window, center=False, return_complex=True)
        return torch.view_as_real(spectra.mT)

    model = _model("(float[b, n, 1] x, float[400] w) => (float[b, f, 201, 2] y) { y = STFT(x, step, w) }", step=160)
    return Case(model, [_normal(32, 480_000, 1), torch.hann_window(400, device=DEVICE)], formula, (TORCH,))


def _dft(length: int) -> Case:
    model = _model("(float[b, n, 2] x) => (float[b, n, 2] y) { y = DFT(x) }")
    return Case(
        model, [_normal(64, length, 2)], lambda x: torch.view_as_real(torch.fft.fft(torch.view_as_complex(x))), (TORCH,)
    )


def _cumprod() -> Case:
    model = _model("(float[r, n] x) => (float[r, n] y) { y = CumProd(x, axis) }", 26, axis=1)
    return Case(model, [1 + _normal(4096, 16384) / 1000], lambda x: x.cumprod(1), (TORCH,), 1e-4)


def _causal_conv() -> Case:
    def formula(x: Tensor, w: Tensor) -> Tensor:
        return torch.nn.functional.silu(torch.nn.functional.conv1d(x, w, padding=3, groups=4096)[..., :-3])

    text = """(float16[b, 4096, n] x, float16[4096, 1, 4] w) => (float16[b, 4096, n] y) {
        y, state = com.microsoft.CausalConvWithState<activation="silu">(x, w) }"""
    inputs = [_normal(*shape, dtype=torch.float16) for shape in [(8, 4096, 2048), (4096, 1, 4)]]
    return Case(_model(text), inputs, formula, (ONNXRUNTIME, TORCH), 5e-3)


def _linear_attention(tokens: int) -> Case:
    def formula(q: Tensor, k: Tensor, v: Tensor, state: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        results = []
        for t in range(tokens):
            query, key, value = (each[:, t].view(4, 32, 1, 128) for each in (q, k, v))
            state = state * decay[:, t, :, None, None].exp()
            state = state + key.mT * beta[:, t, :, None, None] * (value - key @ state)
            results.append((query @ state).view(4, 4096) / 128**0.5)
        return torch.stack(results, 1)

    text = """(float16[b, n, 4096] q, float16[b, n, 4096] k, float16[b, n, 4096] v, float16[b, 32, 128, 128] past,
        float16[b, n, 32] decay, float16[b, n, 32] beta) => (float16[b, n, 4096] y, float16[b, 32, 128, 128] present) {
        y, present = com.microsoft.LinearAttention<q_num_heads=32, kv_num_heads=32>(q, k, v, past, decay, beta) }"""
    q, k, v = _normal(3, 4, tokens, 4096)
    gates = _normal(2, 4, tokens, 32).sigmoid()
    inputs = [each.half() for each in (q, k / 12, v, _normal(4, 32, 128, 128), -gates[0] / 8, gates[1])]
    return Case(_model(text), inputs, formula, (ONNXRUNTIME,), 5e-3)


def _selective_scan() -> Case:
    text = """(float[b, d, n] u, float[b, d, n] delta, float[d, 16] A, float[b, 16, n] B, float[b, 16, n] C)
        => (float[b, d, n] y) { y = dev.opgraft.SelectiveScan(u, delta, A, B, C) }"""
    u, delta = _normal(2, 8, 2048, 4096)
    inputs = [u, delta.sigmoid() / 10, -_normal(2048, 16).exp(), *_normal(2, 8, 16, 4096)]
    return Case(_model(text), inputs, opgraft.selective_scan, (), 1e-4)


CASES: dict[str, Callable[[], Case]] = {
    "integer_product": _integer_product,
    "deform_conv": partial(_convolution, is_deformable=True),
    "plain_conv": partial(_convolution, is_deformable=False),
    "stft": _stft,
    **{f"dft_{length}": partial(_dft, length) for length in (10007, 100003, 131072)},
    "cumprod": _cumprod,
    "causal_conv": _causal_conv,
    **{f"linear_attention_{tokens}": partial(_linear_attention, tokens) for tokens in (1, 2048)},
    "selective_scan": _selective_scan,
}
