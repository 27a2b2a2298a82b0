"""The workloads in PyTorch. Parameters are named after the ONNX graphs' inputs and weights.

Each serves as a peer, and on float64 arguments as the reference.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torchvision import ops

from ..harness.problem import Outputs
from .cases import BINS, LEVELS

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


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Outputs:
    low, high = x.chunk(2, -1)
    return (x * cos + torch.cat([-high, low], -1) * sin,)


def nchw_to_nhwc(x: Tensor) -> Outputs:
    return (x.permute(0, 2, 3, 1).contiguous(),)


def resize(x: Tensor) -> Outputs:
    return (functional.interpolate(x, scale_factor=4, mode="bilinear"),)


def reduce_max(x: Tensor) -> Outputs:
    return (x.amax(1),)


def max_pool_3(x: Tensor) -> Outputs:
    return (functional.max_pool2d(x, 3, 2, 1),)


def max_pool_5(x: Tensor) -> Outputs:
    return (functional.max_pool2d(x, 5, 1, 2),)


def average_pool(x: Tensor) -> Outputs:
    return (functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False),)


def max_pool_3_nhwc(x: Tensor) -> Outputs:
    return (max_pool_3(x.permute(0, 3, 1, 2))[0].permute(0, 2, 3, 1),)


def max_pool_5_nhwc(x: Tensor) -> Outputs:
    return (max_pool_5(x.permute(0, 3, 1, 2))[0].permute(0, 2, 3, 1),)


def global_pool_nhwc(x: Tensor) -> Outputs:
    return (x.mean((1, 2), keepdim=True),)


def box_overlaps(a: Tensor, b: Tensor) -> Outputs:
    return ((torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0).prod(-1),)


def differences(a: Tensor, b: Tensor) -> Outputs:
    return (a - b,)


def group_norm_silu(x: Tensor, w: Tensor, b: Tensor) -> Outputs:
    return (functional.silu(functional.group_norm(x, 32, w.flatten(), b.flatten())),)


def group_norm_silu_nhwc(x: Tensor, w: Tensor, b: Tensor) -> Outputs:
    return (group_norm_silu(x.permute(0, 3, 1, 2), w, b)[0].permute(0, 2, 3, 1),)


def cumsum(x: Tensor) -> Outputs:
    return (x.cumsum(1),)


def grid_sample(x: Tensor, g: Tensor) -> Outputs:
    return (functional.grid_sample(x, g, align_corners=False),)


def roi_align(x: Tensor, boxes: Tensor, images: Tensor) -> Outputs:
    return (ops.roi_align(x, torch.cat([images[:, None].to(boxes), boxes], 1), BINS, aligned=True),)


def deformable_attention(value: Tensor, where: Tensor, weight: Tensor) -> Outputs:
    batch, queries, heads = where.shape[:3]
    grids = (where * 2 - 1).transpose(1, 2).flatten(0, 1)
    maps = torch.split(value, [height * width for height, width in LEVELS], 1)
    images = [
        each.permute(0, 2, 3, 1).reshape(batch * heads, -1, *size) for each, size in zip(maps, LEVELS, strict=True)
    ]
    samples = [functional.grid_sample(image, grids[:, :, n], align_corners=False) for n, image in enumerate(images)]
    sums = (torch.cat(samples, 3) * weight.transpose(1, 2).reshape(batch * heads, 1, queries, -1)).sum(-1)
    return (sums.reshape(batch, -1, queries).transpose(1, 2).contiguous(),)


def gather_nd(x: Tensor, i: Tensor) -> Outputs:
    return (x[i.unbind(-1)],)


def scatter_nd_add(x: Tensor, i: Tensor, u: Tensor) -> Outputs:
    return (x.index_put(i.unbind(-1), u, accumulate=True),)


def scatter_nd_add_by_rows(x: Tensor, i: Tensor, u: Tensor) -> Outputs:
    rows = (i[..., 0] * x.shape[1] + i[..., 1]) * x.shape[2] + i[..., 2]
    return (x.flatten(0, 2).index_add(0, rows.flatten(), u.flatten(0, 1)).view_as(x),)


def message_passing(x: Tensor, source: Tensor, target: Tensor, w: Tensor) -> Outputs:
    return (x.index_add(0, target[:, 0], x[source] * w),)


FORMULAS: dict[str, Formula] = {
    "one_hot": one_hot,
    "add": add,
    "softmax": softmax,
    "layer_norm": layer_norm,
    "add_rms_norm": add_rms_norm,
    "bias_gelu": bias_gelu,
    "rope": rope,
    "nchw_to_nhwc": nchw_to_nhwc,
    "resize": resize,
    "reduce_max": reduce_max,
    "max_pool_3": max_pool_3,
    "max_pool_5": max_pool_5,
    "average_pool": average_pool,
    "max_pool_3_nhwc": max_pool_3_nhwc,
    "max_pool_5_nhwc": max_pool_5_nhwc,
    "global_pool_nhwc": global_pool_nhwc,
    "box_overlaps": box_overlaps,
    "differences": differences,
    "group_norm_silu": group_norm_silu,
    "group_norm_silu_nhwc": group_norm_silu_nhwc,
    "cumsum": cumsum,
    "grid_sample": grid_sample,
    "roi_align": roi_align,
    "deformable_attention": deformable_attention,
    "gather_nd": gather_nd,
    "scatter_nd_add": scatter_nd_add,
    "message_passing": message_passing,
}

# Eager mode fuses nothing, so it is given the formula that is fastest unfused.
EAGER_FORMULAS: dict[str, Formula] = {
    **FORMULAS,
    "one_hot": one_hot_by_scatter,
    "scatter_nd_add": scatter_nd_add_by_rows,
}
