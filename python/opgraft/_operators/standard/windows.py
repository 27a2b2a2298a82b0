"""Pools and their inverses."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._model.arrays import Array
from ..tensor import EXPONENTIAL, Formula, Tensor, apply, deviation, integers, moved, unknown_where
from .elementwise import absolute, power, where
from .movement import reshaped
from .reduction import largest, total

Attributes = Mapping[str, Any]


class Windows:
    """Each array here has an axis for each axis of the image, and a last one for the taps of a window."""

    def __init__(self, image: Sequence[int], kernel: Sequence[int], attributes: Attributes) -> None:
        rank = len(image)
        strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
        auto_pad = attributes.get("auto_pad", "NOTSET")
        pads = np.reshape(attributes.get("pads") or [0] * 2 * rank, (2, rank)).T * (auto_pad != "VALID")
        self.positions: list[Array] = []
        self.cells: list[Array] = []
        self.overhangs = False
        inside = padded = np.ones((), bool)
        for axis, (size, taps, stride, dilation, (before, after)) in enumerate(
            zip(image, kernel, strides, dilations, pads.tolist(), strict=True)
        ):
            reach = (taps - 1) * dilation + 1
            room = size + before + after - reach
            if auto_pad.startswith("SAME"):
                count = math.ceil(size / stride)
                both = (count - 1) * stride + reach - size
                before = math.trunc((both + (auto_pad == "SAME_LOWER")) / 2)
                after = max(both - before, 0)
            elif room <= -2 * stride:
                raise ValueError(f"a window of {reach} does not fit an axis of {size}")
            elif room < 0:
                count, self.overhangs = int(room > -stride and size > 0), True
            elif attributes.get("ceil_mode"):
                count = min(math.ceil(room / stride) + 1, math.ceil((size + before) / stride))
            else:
                count = room // stride + 1
            within = np.indices(kernel)[axis].reshape(-1)
            cell = (np.arange(count) * stride - before).reshape(-1, *[1] * (rank - axis)) + within * dilation
            inside, padded = inside & (cell >= 0) & (cell < size), padded & (cell < size + after)
            self.positions.append(cell)
            self.cells.append(np.clip(cell, 0, max(size - 1, 0)))
        self.inside, self.padded = inside, padded

    def taps(self, x: Tensor) -> Tensor:
        """Padding repeats the edge."""
        if not math.prod(x.shape[2:]):
            return Tensor(np.zeros((*x.shape[:2], *self.inside.shape), x.data.dtype), x.dtype)
        return moved(lambda data: data[(slice(None), slice(None), *self.cells)], x)

    def filled(self, taps: Tensor, padding: float) -> Tensor:
        return where(Tensor(self.inside, TensorProto.BOOL), taps, taps.like(padding))

    def sum(self, x: Tensor) -> Tensor:
        return _without_taps(total(self.filled(self.taps(x), 0), (x.rank,)))


def _without_taps(x: Tensor) -> Tensor:
    return reshaped(x, x.shape[:-1])


def _max_pool(x: Tensor, *, attributes: Attributes, outputs: int) -> list[Tensor]:
    windows = Windows(x.shape[2:], attributes["kernel_shape"], attributes)
    taps = windows.filled(windows.taps(x), -math.inf if x.is_float else np.iinfo(x.data.dtype).min)
    top = largest(taps, (x.rank,))
    if outputs < 2:
        return [_without_taps(top)]
    order = [0, 1, *range(x.rank - 1, 1, -1)] if attributes.get("storage_order") else list(range(x.rank))
    numbers = np.arange(x.data.size).reshape([x.shape[axis] for axis in order]).transpose(order)
    distance = np.where(windows.inside, deviation(taps.data, top.data), np.nan)
    first = np.argmax(distance == 0, -1, keepdims=True)
    found = np.take_along_axis(windows.taps(Tensor.exact(numbers)).data, first, -1)[..., 0]
    slack = taps.slack_or_zeros() + top.slack_or_zeros()
    has_rival = ((distance <= slack) & (slack > 0)).sum(-1) > 1
    return [_without_taps(top), unknown_where(has_rival, Tensor.exact(np.where(windows.inside.any(-1), found, -1)))]


def _average_pool(x: Tensor, *, attributes: Attributes) -> Tensor:
    windows = Windows(x.shape[2:], attributes["kernel_shape"], attributes)
    counted = windows.padded if attributes.get("count_include_pad") else windows.inside
    return windows.sum(x) / Tensor(np.asarray(counted.sum(-1, np.float64)), x.dtype)


def _lp_pool(x: Tensor, *, attributes: Attributes, p: int) -> Tensor:
    windows = Windows(x.shape[2:], attributes["kernel_shape"], attributes)
    return _norm(x, p, windows.sum)


def _norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    sums = add_up(power(absolute(x), x.like(p)))
    return apply(lambda data: np.abs(data) ** (1 / p), sums, error=EXPONENTIAL)


def _columns_to_image(x: Tensor, image_shape: Tensor, block_shape: Tensor, *, attributes: Attributes) -> Tensor:
    image, block = integers(image_shape), integers(block_shape)
    windows, taps = Windows(image, block, attributes), math.prod(block)
    if x.shape[1] % taps:
        raise ValueError(f"{x.shape[1]} channels do not make blocks of {block}")
    shape = (x.shape[0], x.shape[1] // taps)
    *cells, tap = (each[windows.inside] for each in np.broadcast_arrays(*windows.cells, np.arange(taps)))

    def spread(data: Array) -> Array:
        """No two windows have the same tap on one pixel."""
        columns = np.moveaxis(data.reshape(*shape, taps, *windows.inside.shape[:-1]), 2, -1)
        layers = np.zeros((*shape, *image, taps), data.dtype)
        places: tuple[slice | Array, ...] = (slice(None), slice(None), *cells, tap)
        layers[places] = columns[:, :, windows.inside]
        return layers

    return _without_taps(total(moved(spread, x), (len(image) + 2,)))


def _max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    spread = (np.array(x.shape[2:]) - 1) * (strides or 1) + kernel_shape - np.reshape(pads or [0, 0], (2, -1)).sum(0)
    shape = integers(output_shape or [*x.shape[:2], *spread])
    if indices.shape != x.shape:
        raise ValueError("its indices and its input differ in shape")

    def place(data: Array) -> Array:
        result = np.zeros(math.prod(shape))
        result[indices.data.reshape(-1)] = data.reshape(-1)  # the last of several wins
        return result.reshape(shape)

    y = moved(place, x)
    if indices.slack is None or not indices.slack.any():
        return y
    # An index that is too close to call may land anywhere in its channel.
    is_doubtful = indices.slack.any(tuple(range(2, x.rank)), keepdims=True)
    return unknown_where(np.asarray(is_doubtful if x.shape[:2] == y.shape[:2] else True), y)


FORMULAS: dict[str, Formula] = {
    "AveragePool": _average_pool,
    "Col2Im": _columns_to_image,
    "GlobalLpPool": lambda x, *, p: _norm(x, p, lambda terms: total(terms, tuple(range(2, x.rank)))),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
