"""The workloads in PyTorch. Parameters are named after the ONNX graphs' inputs and weights.

Each serves as a peer, and on float64 arguments as the reference.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Outputs = tuple[Tensor, ...]
Formula = Callable[..., Outputs]

_DEPTH = 32


def one_hot(i: Tensor) -> Outputs:
    return ((i[..., None] == torch.arange(_DEPTH, device=i.device)).float(),)


def one_hot_by_scatter(i: Tensor) -> Outputs:
    return (torch.zeros(*i.shape, _DEPTH, device=i.device).scatter_(-1, i[..., None], 1.0),)


def add(a: Tensor, b: Tensor) -> Outputs:
    return (a + b,)


def softmax(x: Tensor) -> Outputs:
    return (torch.softmax(x, -1),)


def layer_norm(x: Tensor, w: Tensor, b: Tensor) -> Outputs:
    return (functional.layer_norm(x, w.shape, w, b),)


def add_rms_norm(x: Tensor, r: Tensor, w: Tensor) -> Outputs:
    s = x + r
    return s, functional.rms_norm(s, [w.shape[0]], w, eps=1e-6)


def bias_gelu(x: Tensor, b: Tensor) -> Outputs:
    return (functional.gelu(x + b),)


FORMULAS: dict[str, Formula] = {
    "one_hot": one_hot,
    "add": add,
    "softmax": softmax,
    "layer_norm": layer_norm,
    "add_rms_norm": add_rms_norm,
    "bias_gelu": bias_gelu,
}

# Eager mode fuses nothing, so it is given the formula that moves the fewest bytes unfused.
EAGER_FORMULAS: dict[str, Formula] = {**FORMULAS, "one_hot": one_hot_by_scatter}
