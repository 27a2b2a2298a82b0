"""Convolutions, each as the product of its filters with a copy of its windows."""

import itertools
import math
from functools import reduce
from operator import add, mul

import numpy as np

from ..._model.arrays import Array, float_limits, numpy_type
from ..tensor import BASIC, Formula, Tensor, apply, moved
from .movement import reshaped
from .products import matmul
from .windows import Attributes, Windows


def _layer(windows: Tensor, filters: Tensor, bias: Tensor | None, groups: int) -> Tensor:
    """`windows` is [image, channel, position..., tap], and `filters` is as for Conv."""
    images, channels, *places, taps = windows.shape
    if channels != filters.shape[1] * groups or (bias and bias.shape != filters.shape[:1]):
        raise ValueError("its filter does not suit its input or its bias")
    depth = channels // groups * taps
    columns = moved(lambda data: np.moveaxis(data, -1, 2).reshape(images, groups, depth, math.prod(places)), windows)
    sums = matmul(reshaped(filters, (groups, filters.shape[0] // groups, depth)), columns)
    sums = reshaped(sums, (images, filters.shape[0], *places))
    return sums + reshaped(bias, (-1, *[1] * len(places))) if bias else sums


def _pixels(x: Tensor, cells: list[Array]) -> Tensor:
    """Those outside the image are 0. The cells broadcast to [image, channel, position..., tap]."""
    inside = reduce(
        np.logical_and, ((cell >= 0) & (cell < size) for cell, size in zip(cells, x.shape[2:], strict=True))
    )
    at = (
        *np.indices((*x.shape[:2], *[1] * (x.rank - 1)), sparse=True)[:2],
        *(np.where(inside, cell, -1) for cell in cells),
    )
    return moved(lambda data: np.pad(data, [(0, 0)] * 2 + [(0, 1)] * len(cells))[at], x)


def _windows(x: Tensor, w: Tensor, attributes: Attributes) -> Windows:
    if list(attributes.get("kernel_shape") or w.shape[2:]) != list(w.shape[2:]):
        raise ValueError("its kernel_shape is not its filter's")
    windows = Windows(x.shape[2:], w.shape[2:], attributes)
    if windows.overhangs:
        raise ValueError("its filter is larger than the padded image")
    return windows


def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, *, attributes: Attributes, group: int) -> Tensor:
    return _layer(_pixels(x, _windows(x, w, attributes).positions), w, bias, group)


def _conv_transpose(x: Tensor, w: Tensor, bias: Tensor | None = None, *, attributes: Attributes, group: int) -> Tensor:
    rank, auto_pad = x.rank - 2, attributes.get("auto_pad", "NOTSET")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = np.reshape(attributes.get("pads") or [0] * 2 * rank, (2, rank)) * (auto_pad != "VALID")
    cells = []
    for axis, (size, taps, stride, dilation) in enumerate(
        zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True)
    ):
        whole = (size - 1) * stride + (taps - 1) * dilation + 1 + (attributes.get("output_padding") or [0] * rank)[axis]
        before, count = pads[0, axis], whole - pads[:, axis].sum()
        if (wanted := attributes.get("output_shape")) or auto_pad.startswith("SAME"):
            count = wanted[axis - rank] if wanted else max(min(size * stride, whole), 0)
            before = (max(whole - count, 0) + (auto_pad != "SAME_UPPER")) // 2
        if count < 0:
            raise ValueError("its pads are larger than its output")
        tap = np.indices(w.shape[2:])[axis].reshape(-1)
        cell, between = np.divmod(
            (np.arange(count) + before).reshape(-1, *[1] * (rank - axis)) - tap * dilation, stride
        )
        cells.append(np.where(between == 0, cell, -1))
    by_group = reshaped(w, (group, w.shape[0] // group, *w.shape[1:]))
    filters = moved(lambda data: data.swapaxes(1, 2).reshape(group * w.shape[1], data.shape[1], *w.shape[2:]), by_group)
    return _layer(_pixels(x, cells), filters, bias, group)


def _deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    attributes: Attributes,
    group: int,
    offset_group: int,
) -> Tensor:
    windows, rank = _windows(x, w, attributes), x.rank - 2
    places, taps = [len(each) for each in windows.positions], math.prod(w.shape[2:])
    if x.shape[1] % offset_group:
        raise ValueError("its offset groups do not divide its channels")

    def by_tap(given: Tensor, parts: int, part: int) -> Tensor:
        if given.shape != (x.shape[0], offset_group * taps * parts, *places):
            raise ValueError("its offsets or its mask do not suit its windows")
        own = moved(lambda data: data.reshape(x.shape[0], offset_group, taps, parts, *places)[:, :, :, part], given)
        return moved(lambda data: np.moveaxis(data, 2, -1).repeat(x.shape[1] // offset_group, 1), own)

    def sides(axis: int) -> list[tuple[Array, Tensor]]:
        """An offset with slack may also cross to a neighbour, which has no weight otherwise."""
        offset = by_tap(offsets, rank, axis)
        whole = np.floor(np.nan_to_num(offset.data, nan=-(2.0**31)).clip(-(2.0**31), 2.0**31)).astype(np.int64)
        return [
            (
                windows.positions[axis] + whole + side,
                apply(lambda data, at=whole + side: np.fmax(1 - np.abs(data - at), 0), offset, absolute=BASIC),
            )
            for side in ((0, 1) if offset.slack is None else (-1, 0, 1, 2))
        ]

    corners = (zip(*corner, strict=True) for corner in itertools.product(*map(sides, range(rank))))
    samples = reduce(add, (reduce(mul, weights, _pixels(x, list(cells))) for cells, weights in corners))
    samples = samples * by_tap(mask, 1, 0) if mask else samples
    # A kernel rounds each sample to its type, for the tensor cores.
    limits = float_limits(numpy_type(x.dtype))
    stored = (np.abs(np.nan_to_num(samples.data)) * float(limits.eps) + float(limits.smallest_subnormal)) / 2
    return _layer(Tensor(samples.data, x.dtype, samples.slack_or_zeros() + stored), w, bias, group)


FORMULAS: dict[str, Formula] = {"Conv": conv, "ConvTranspose": _conv_transpose, "DeformConv": _deform_conv}
