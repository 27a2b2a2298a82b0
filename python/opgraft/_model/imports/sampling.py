"""OpenMMLab's operators that read an image at places from data: grid_sampler, and two kinds of RoiAlign."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal

from ..._core import Error
from ..writer import INT32, INT64, Term, repeated
from .signatures import Count, Flag, Import, Natural, Real, Scales

Read = Callable[[Term], Term]
"""Gives the elements at int32 positions, each a row times the width plus a column."""

_FIRST_GRID_SAMPLE, _FIRST_OF_ANY_RANK = 16, 20
# Along each axis of a bin. One thread takes all of a bin's samples, so a box of garbage must not ask for any number.
_MOST_SAMPLES = 1 << 12


def bilinear(read: Read, y: Term, x: Term, height: Term, width: Term) -> Term:
    """Samples at real places, with zeros outside the image. Sizes are int32. NaN lies outside."""
    is_near = (y > -1) & (y < height) & (x > -1) & (x < width)

    def taps(place: Term, size: Term) -> list[tuple[Term, Term, Term]]:
        place = place.where(is_near, 0)
        whole = place("Floor")
        cell, fraction = whole.to(INT32), place - whole
        return [(cell, cell > -1, fraction.like(1) - fraction), (cell + 1, cell + 1 < size, fraction)]

    shares = []
    columns = taps(x, width)
    for row, has_row, down in taps(y, height):
        for column, has_column, across in columns:
            exists = is_near & has_row & has_column
            shares.append(read((row * width + column).where(exists, 0)).to(y.dtype).where(exists, 0) * (down * across))
    return reduce(Term.__add__, shares)


def _clamped_bilinear(read: Read, y: Term, x: Term, height: Term, width: Term) -> Term:
    """As RoiAlign samples: a place within one element of the image moves to its edge, and any other gives 0."""
    is_near = (y > -math.inf) & (x > -math.inf) & ~(y < -1) & ~(y > height) & ~(x < -1) & ~(x > width)

    def taps(place: Term, size: Term) -> list[tuple[Term, Term]]:
        place = place.where(is_near & (place > 0), 0)
        whole = place("Floor")
        cell, fraction, last = whole.to(INT32), place - whole, size - 1
        return [
            (each.at_most(last), share) for each, share in ((cell, fraction.like(1) - fraction), (cell + 1, fraction))
        ]

    columns = taps(x, width)
    shares = [
        read(row * width + column).to(y.dtype) * (down * across)
        for row, down in taps(y, height)
        for column, across in columns
    ]
    return reduce(Term.__add__, shares).where(is_near, 0)


def _grid_sampler(
    x: Term,
    grid: Term,
    *,
    interpolation_mode: Literal[0, 1, 2] = 0,
    padding_mode: Literal[0, 1, 2] = 0,
    align_corners: Flag = 0,
) -> Term:
    opset = x.write.opset
    if x.floats(4, 5).rank == 5 and x.write.model_opset < _FIRST_OF_ANY_RANK:
        raise Error(f"on volumes its fallback needs opset {_FIRST_OF_ANY_RANK}; export the model at that or later")
    modes = ("linear", "nearest", "cubic") if opset >= _FIRST_OF_ANY_RANK else ("bilinear", "nearest", "bicubic")
    return x.wide()(
        "GridSample",
        grid.floats(x.rank).to(x.wide().dtype),
        domain="" if opset >= _FIRST_GRID_SAMPLE else "com.microsoft",  # TensorRT's parser ignores the domain
        mode=modes[interpolation_mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    ).to(x.dtype)


def _columns(boxes: Term, count: int) -> list[Term]:
    """Each as [boxes, 1, 1, 1], to broadcast to [boxes, height, width, channels]."""
    table = boxes.floats(2).wide().reshape(boxes.size(0), 1, 1, 1, count)
    return [table.take(at, axis=4) for at in range(count)]


def _reader(maps: Sequence[Term], image: Term, start: Term) -> Read:
    """Reads all channels of the maps, which count as laid end to end, from `start` on in each box's image."""
    batch, channels = maps[0].size(0), maps[0].size(1)
    first, *rest = (each.floats(4).reshape(batch, channels, each.size(2) * each.size(3)) for each in maps)
    rows = (first.concat(*rest, axis=2) if rest else first).transpose(0, 2, 1)

    def read(position: Term) -> Term:
        place = start + position
        return rows("GatherND", image.to(INT64)("Expand", place.shape()).concat(place, axis=3))

    return read


def _pooled(
    sample: Callable[[Term, Term], Term],
    height: Term,
    width: Term,
    shape: tuple[Term, int, int, Term],
    sampling_ratio: int,
    *,
    averages: bool = True,
) -> Term:
    """Pools the bins of boxes of these sizes. `sample` takes places from a box's corner. `shape` has channels last."""
    if sampling_ratio > _MOST_SAMPLES:
        raise Error(f"its sampling_ratio is {sampling_ratio}, and opgraft takes at most {_MOST_SAMPLES}")
    _, rows, columns, _ = shape
    tall, wide = height / rows, width / columns
    down, across = (step.like(sampling_ratio) if sampling_ratio else _samples_in(step) for step in (tall, wide))
    tops = tall * tall.count_to(rows).reshape(rows, 1, 1)
    lefts = wide * wide.count_to(columns).reshape(columns, 1)
    per_row = across.to(INT32)
    per_row = per_row.where(per_row > 0, 1)

    def sample_at(number: Term) -> Term:
        row = number.to(INT32) / per_row
        column = number.to(INT32) - row * per_row
        return sample(
            tops + (tall.like(row) + 0.5) * (tall / down), lefts + (wide.like(column) + 0.5) * (wide / across)
        )

    counts = down.to(INT64) * across.to(INT64)
    start = tall.like(0 if averages else -math.inf).expand(*shape)
    total = repeated("Add" if averages else "Max", start, counts, _MOST_SAMPLES**2, sample_at)
    return (total / counts if averages else total).where(counts > 0, 0).transpose(0, 3, 1, 2)


def _samples_in(step: Term) -> Term:
    """About one for each element. A box that is not finite, or absurdly large, gets none."""
    return step.where((step > 0) & (step < _MOST_SAMPLES), 0)("Ceil")


def multi_level_roi_align(
    boxes: Term,
    finest: Term,
    *coarser: Term,
    featmap_strides: Scales,
    output_height: Count = 7,
    output_width: Count = 7,
    pool_mode: Flag = 0,
    sampling_ratio: Natural = 2,
    roi_scale_factor: Real = -1,
    finest_scale: Count = 56,
    aligned: Flag = 0,
) -> Term:
    maps = [finest, *coarser]
    if len(featmap_strides) < len(maps):
        raise Error(f"it has {len(maps)} maps, but only {len(featmap_strides)} featmap_strides")
    image, left, top, right, bottom = _columns(boxes, 5)
    ratio = ((right - left) * (bottom - top))("Sqrt") / finest_scale + 1e-6
    is_from = [(ratio > 0) & ~(ratio < 2**level) for level in range(1, len(maps))]

    def by_level(choices: Sequence[Term]) -> Term:
        chosen = choices[0].expand(boxes.size(0), 1, 1, 1)
        for choice, applies in zip(choices[1:], is_from, strict=False):
            chosen = choice.where(applies, chosen)
        return chosen

    height, width = (by_level([each.size(axis).to(INT32) for each in maps]) for axis in (2, 3))
    starts = [boxes.like([0], INT64)]
    for each in maps[:-1]:
        starts.append(starts[-1] + each.size(2) * each.size(3))
    scale = by_level([left.like(1 / stride) for stride in featmap_strides])

    def extent(low: Term, high: Term) -> tuple[Term, Term]:
        if roi_scale_factor > 0:
            centre, half = (low + high) * 0.5, (high - low + 1) * (roi_scale_factor / 2) - 0.5
            low, high = centre - half, centre + half
        length, least = (high - low) * scale, 0 if aligned else 1
        return low * scale - aligned / 2, length.where(length > least, least)

    (top, tall), (left, wide) = extent(top, bottom), extent(left, right)
    read = _reader(maps, image, by_level(starts))

    def sample(y: Term, x: Term) -> Term:
        return _clamped_bilinear(read, top + y, left + x, height, width)

    shape = boxes.size(0), output_height, output_width, finest.size(1)
    return _pooled(sample, tall, wide, shape, sampling_ratio, averages=bool(pool_mode)).to(finest.dtype)


def rotated_roi_align(
    image: Term,
    boxes: Term,
    *,
    output_height: Count,
    output_width: Count,
    spatial_scale: Real,
    sampling_ratio: Natural,
    aligned: Flag,
    clockwise: Flag,
) -> Term:
    index, *lengths, angle = _columns(boxes, 6)
    centre_x, centre_y, wide, tall = (each * spatial_scale for each in lengths)
    if not aligned:
        wide, tall = (each.where(each > 1, 1) for each in (wide, tall))
    cosine, sine = angle("Cos"), (angle("Neg") if clockwise else angle)("Sin")
    read = _reader([image], index, boxes.like(0, INT64))

    def sample(y: Term, x: Term) -> Term:
        y, x = y - tall * 0.5, x - wide * 0.5
        row, column = y * cosine - x * sine + (centre_y - aligned / 2), y * sine + x * cosine + (centre_x - aligned / 2)
        return _clamped_bilinear(read, row, column, image.size(2).to(INT32), image.size(3).to(INT32))

    shape = boxes.size(0), output_height, output_width, image.size(1)
    return _pooled(sample, tall, wide, shape, sampling_ratio).to(image.dtype)


IMPORTS: dict[str, Import] = {
    "mmcv::grid_sampler": _grid_sampler,
    "mmcv::MMCVRoIAlignRotated": rotated_roi_align,
    "mmdeploy::grid_sampler": _grid_sampler,
    "mmdeploy::MMCVMultiLevelRoiAlign": multi_level_roi_align,
    "mmdeploy::MMCVRoIAlignRotated": rotated_roi_align,
}
