"""Operators that read between the elements of a tensor.

A position is itself rounded, so each is tried a little to either side, to see how far the result moves.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from onnx import TensorProto

from ..._model.arrays import Array
from ..tensor import (
    BASIC,
    LIBRARY,
    Formula,
    Integers,
    Tensor,
    apply,
    axis_of,
    deviation,
    integers,
    moved,
    rounded,
    unknown_where,
)
from .elementwise import cast, where
from .movement import reshaped
from .reduction import largest, total

# The rounding units that a position, or a weight, may be off by.
_POSITION = 8
_WEIGHT = 16
# As in ONNX Runtime, what float32 has moved this little from a tie between two nearest elements is still a tie.
_TIE = 1e-6


@dataclass(frozen=True)
class _Tap:
    """Elements that take part in a result, and their weights."""

    pick: Callable[[Array], Array]
    weight: Array


def _as_real(x: Tensor) -> Tensor:
    return x if x.is_float else cast(x, to=TensorProto.FLOAT if x.data.itemsize <= 2 else TensorProto.DOUBLE)


def _blend(x: Tensor, taps: Iterable[_Tap]) -> Tensor:
    data, slack = np.zeros(()), np.zeros(())
    for tap in taps:
        elements = tap.pick(x.data)
        data = data + elements * tap.weight
        slack = slack + np.abs(elements) * (_WEIGHT * x.unit)
        if x.slack is not None:
            slack = slack + tap.pick(x.slack_or_zeros()) * np.abs(tap.weight)
    # Whether an infinity with no weight spoils the result is open.
    return Tensor(data, x.dtype, np.where(np.isfinite(data + slack), slack, np.inf))


def _widened(result: Tensor, others: Iterable[Tensor]) -> Tensor:
    """`result`, with the slack to be any of `others`."""
    slack = np.zeros(result.shape)
    for other in others:
        slack = np.maximum(slack, deviation(other.data, result.data) + other.slack_or_zeros())
    return Tensor(result.data, result.dtype, np.maximum(slack, result.slack_or_zeros()))


def _probed(sample: Callable[..., Tensor], positions: Sequence[Array], doubts: Sequence[Array]) -> Tensor:
    """`sample(*positions)`, where each position is known only to within its doubt."""
    corners = itertools.product(*((at - doubt, at + doubt) for at, doubt in zip(positions, doubts, strict=True)))
    return _widened(sample(*positions), (sample(*corner) for corner in corners))


def _kernel(distance: Array, mode: str, a: float) -> Array:
    t = np.abs(distance)
    if mode != "cubic":
        return np.asarray(np.maximum(1 - t, 0))
    beyond = np.where(t < 2, a * (t - 1) * (t - 2) ** 2, 0)
    return np.asarray(np.where(t <= 1, (t - 1) * ((a + 2) * t * t - t - 1), beyond))


@dataclass(frozen=True)
class _Axis:
    """How Resize changes one axis."""

    axis: int
    size: int
    wanted: int
    scale: float
    region: Sequence[float]

    def along(self, values: Array, rank: int) -> Array:
        return values.reshape(-1, *[1] * (rank - 1 - self.axis))

    def positions(self, transform: str, real: type[np.floating]) -> Array:
        i, scale = np.arange(self.wanted).astype(real), real(self.scale)
        last, steps = real(self.size - 1), real(max(self.wanted - 1, 1))
        centred = (i + 0.5) / scale
        shift = real(self.size / 2) * (1 - real(self.wanted) / (scale * real(self.size)))
        start, end = (real(each) for each in self.region)
        cropped = start * last + i * (end - start) * last / steps if self.wanted > 1 else i + (start + end) / 2 * last
        return np.asarray(
            {
                "align_corners": i * last / steps,
                "asymmetric": i / scale,
                "half_pixel": centred - 0.5,
                "half_pixel_symmetric": (shift + (i.astype(np.float64) + 0.5) / scale - 0.5).astype(real),
                "pytorch_half_pixel": (centred - 0.5) * (self.wanted > 1),
                "tf_crop_and_resize": cropped,
                "tf_half_pixel_for_nn": centred,
            }[transform],
            np.float64,
        )


def _resized_axes(
    x: Tensor, axes: Sequence[int], scales: Sequence[float], sizes: Sequence[int], roi: Sequence[float], policy: str
) -> list[_Axis]:
    given = [x.shape[axis] for axis in axes]
    if not sizes:
        sizes = [int(np.float32(size) * np.float32(scale)) for size, scale in zip(given, scales, strict=True)]
        # Past 2^24, float32 does not even hold a size that stays as it is.
        sizes = [
            int(old * by) if by * 1024 % 1 == 0 else new for old, new, by in zip(given, sizes, scales, strict=True)
        ]
    else:
        scales = [new / old if old else 1 for new, old in zip(sizes, given, strict=True)]
        if policy != "stretch":
            k = int(np.argmin(scales) if policy == "not_larger" else np.argmax(scales))
            scales, sizes = (
                [scales[k]] * len(axes),
                [(2 * old * sizes[k] + given[k]) // (2 * given[k]) for old in given],
            )
    if any(new and not old for new, old in zip(sizes, given, strict=True)):
        raise ValueError("it stretches an empty axis")
    regions = np.reshape(roi, (2, len(axes))).T.tolist() if roi else [[0, 1]] * len(axes)
    return [_Axis(*each) for each in zip(axes, given, sizes, scales, regions, strict=True)]


def _nearest(x: Tensor, axis: _Axis, rounding: str, positions: Array) -> Tensor:
    chosen = {
        "ceil": np.ceil(positions),
        "floor": np.floor(positions),
        "round_prefer_ceil": np.floor(positions + 0.5 + _TIE),
        "round_prefer_floor": np.ceil(positions - 0.5 - _TIE),
    }[rounding]
    return moved(lambda data: np.take(data, np.clip(chosen, 0, axis.size - 1).astype(np.intp), axis.axis), x)


def _interpolated(x: Tensor, axis: _Axis, mode: str, a: float, width: float, inside_only: bool, at: Array) -> Tensor:
    radius = math.ceil((2 if mode == "cubic" else 1) * width)
    at = np.clip(np.nan_to_num(at), -1, axis.size)
    cells = np.floor(at).astype(np.intp) + np.arange(1 - radius, radius + 1)[:, None]
    weights = _kernel((cells - at) / width, mode, a)
    if inside_only:
        weights = weights * ((cells >= 0) & (cells < axis.size))
    return _blend(
        x,
        (
            _Tap(partial(np.take, indices=np.clip(cell, 0, axis.size - 1), axis=axis.axis), axis.along(weight, x.rank))
            for cell, weight in zip(cells, weights / weights.sum(0), strict=True)
        ),
    )


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scaling: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    opset: int,
    mode: str,
    scales: Sequence[float] = (),
    antialias: int = 0,
    axes: Integers | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "",
) -> Tensor:
    transform, crops = coordinate_transformation_mode, coordinate_transformation_mode == "tf_crop_and_resize"
    scaling = roi if opset < 11 else scaling
    changes = _resized_axes(
        x,
        range(x.rank) if axes is None else [axis_of(axis, x.rank) for axis in integers(axes)],
        scaling.data.tolist() if scaling else scales,
        integers(sizes or []),
        roi.data.tolist() if roi and crops else [],
        keep_aspect_ratio_policy,
    )
    changes = [each for each in changes if (each.size, each.scale, *each.region) != (each.wanted, 1, 0, 1)]
    y = x if mode == "nearest" else _as_real(x)
    is_outside = Tensor.exact(np.array(False))
    for each in changes:
        exact = each.positions(transform, np.float64)
        unit = 2.0**-24 if mode == "nearest" else y.unit
        doubt = _POSITION * unit * (np.abs(exact) + (each.size if crops or "symmetric" in transform else 1))
        if crops and roi is not None and roi.slack is not None:
            doubt = doubt + 2 * each.size * roi.slack.max()
        if mode != "nearest":
            width = max(1 / each.scale, 1) if antialias and each.scale else 1
            sample = partial(_interpolated, y, each, mode, cubic_coeff_a, width, bool(exclude_outside))
            y = _probed(sample, [exact], [doubt])
        else:
            sample = partial(_nearest, y, each, nearest_mode or ("ceil" if each.scale < 1 else "floor"))
            # Ties are the very point of the rounding modes, so they are settled as float32 settles them.
            is_settled = not crops and each.size * each.wanted < 2**22
            y = sample(each.positions(transform, np.float32)) if is_settled else _probed(sample, [exact], [doubt])
        if crops:
            margin = each.along(np.minimum(exact, each.size - 1 - exact), x.rank)
            doubts = is_outside.slack_or_zeros() + (np.abs(margin) < each.along(doubt, x.rank))
            is_outside = Tensor(is_outside.data | ~(margin >= 0), TensorProto.BOOL, doubts)
    if y.is_float and not x.is_float:
        y = cast(apply(np.rint, y), to=x.dtype)
    return where(is_outside, cast(Tensor.exact(np.array(extrapolation_value, "f4")), to=x.dtype), y) if crops else y


def _padded(cells: Array, size: int, padding: str, align_corners: int) -> Array:
    """Where each of these elements, which may lie outside their axis, is found in it."""
    if padding == "reflection":
        period = max(2 * (size - align_corners), 1)
        cells = cells % period
        cells = np.where(cells < size, cells, period - cells - (1 - align_corners))
    return np.asarray(np.clip(cells, 0, size - 1), np.intp)


def _grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    sizes, mode = x.shape[2:], mode.removeprefix("bi")
    if grid.rank != x.rank or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(sizes)):
        raise ValueError("the grid does not fit the input")
    shape = (*x.shape[:2], *grid.shape[1:-1])
    if not x.data.size:
        if math.prod(shape) and padding_mode != "zeros":
            raise ValueError("it samples an empty input")
        return Tensor(np.zeros(shape, x.data.dtype), x.dtype)
    source = x if mode == "nearest" else _as_real(x)
    batch = np.indices(grid.shape[:-1], sparse=True)[0]

    def pick(cells: Sequence[Array], data: Array) -> Array:
        found = (_padded(cell, size, padding_mode, align_corners) for cell, size in zip(cells, sizes, strict=True))
        elements = np.moveaxis(np.moveaxis(data, 1, -1)[(batch, *found)], -1, 1)
        inside = np.all([(cell >= 0) & (cell < size) for cell, size in zip(cells, sizes, strict=True)], 0)
        return np.asarray(np.where(inside[:, None] | (padding_mode != "zeros"), elements, data.dtype.type(0)))

    def sample(*positions: Array) -> Tensor:
        if mode == "nearest":
            return moved(partial(pick, [np.rint(at) for at in positions]), source)
        taps = []
        for steps in itertools.product(range(-1, 3) if mode == "cubic" else range(2), repeat=len(sizes)):
            cells = [np.floor(at) + step for at, step in zip(positions, steps, strict=True)]
            weights = [_kernel(at % 1 - step, mode, -0.75) for at, step in zip(positions, steps, strict=True)]
            taps.append(_Tap(partial(pick, cells), np.prod(weights, 0)[:, None]))
        return _blend(source, taps)

    spans = np.array(sizes[::-1]) - align_corners
    positions = (grid.data + 1) / 2 * spans - (1 - align_corners) / 2
    doubts = grid.slack_or_zeros() * spans / 2 + _POSITION * grid.unit * (np.abs(positions) + spans)
    is_far_outside = (np.abs(positions) - doubts > 2 * spans + 4) & (padding_mode != "reflection")
    is_known = is_far_outside | (doubts < 0.25)
    by_axis = [list(np.moveaxis(np.where(is_known, each, 0), -1, 0))[::-1] for each in (positions, doubts)]
    y = unknown_where(~is_known.all(-1)[:, None], _probed(sample, *by_axis))
    return y if x.is_float or mode == "nearest" else cast(y, to=x.dtype)


def _affine_grid(theta: Tensor, size: Tensor, *, align_corners: int) -> Tensor:
    batch, _, *sizes = integers(size)
    if theta.shape != (batch, len(sizes), len(sizes) + 1):
        raise ValueError("its theta does not fit the size")
    lines = [np.linspace(-1, 1, n) if align_corners else (2 * np.arange(n) + 1) / n - 1 for n in sizes]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(sizes)], -1)[..., None, :]
    base = Tensor(points, theta.dtype, np.full(points.shape, _POSITION * theta.unit))
    products = reshaped(theta, [batch, *[1] * len(sizes), *theta.shape[1:]]) * base
    return reshaped(total(products, (products.rank - 1,)), products.shape[:-1])


def _cells(at: Array, size: int) -> list[tuple[Array, Array]]:
    """The two elements round each position in a box, with their weights."""
    touches = (at >= -1) & (at <= size)
    cell, fraction = np.divmod(np.clip(at, 0, size - 1), 1)
    low, high = cell.astype(np.intp), np.minimum(cell + 1, size - 1).astype(np.intp)
    return [(low, (1 - fraction) * touches), (high, fraction * touches)]


def _largest_in_bins(image: Tensor, rows: Array, columns: Array) -> Tensor:
    """`rows` and `columns` are [bin, sample]. The result is [channel, bin, bin]."""
    sides = map(_cells, (rows[:, None, :, None], columns[None, :, None, :]), image.shape[1:])

    def pick(row: Array, column: Array, data: Array) -> Array:
        return np.asarray(data[:, row, column])

    terms = (_blend(image, [_Tap(partial(pick, i, j), a * b)]) for (i, a), (j, b) in itertools.product(*sides))
    pooled = largest(moved(lambda *parts: np.concatenate(parts, 4), *terms), (3, 4))
    return reshaped(pooled, pooled.shape[:3])


def _mean_in_bins(image: Tensor, positions: Sequence[Array], doubt: float) -> Tensor:
    """The same for the mean, which is a product with one matrix of weights from each side."""
    weights, upper, window = [], [], [slice(None)]
    for at, size in zip(positions, image.shape[1:], strict=True):
        sides = _cells(np.stack([at, at - doubt, at + doubt]), size)
        start, stop = sides[0][0].min(), sides[1][0].max() + 1
        tried, reached = np.zeros((2, 3, len(at), stop - start))
        for cell, weight in sides:
            place = (*np.indices(cell.shape, sparse=True)[:2], cell - start)
            np.add.at(tried, place, weight / at.shape[1])
            np.add.at(reached, place, 1 / at.shape[1])
        weights.append(tried[0])
        # Neighbouring samples may err to opposite sides, and one at the image's edge may drop out.
        upper.append(tried[0] + np.abs(tried - tried[0]).max(0) + reached.max(0) * (doubt + _WEIGHT * image.unit))
        window.append(slice(start, stop))
    data, slack = (each[tuple(window)] for each in (image.data, image.slack_or_zeros()))
    is_finite = np.isfinite(data + slack)
    sizes, data = np.where(is_finite, np.abs(data), 0), np.where(is_finite, data, 0)
    slack = upper[0] @ (sizes + np.where(is_finite, slack, 0)) @ upper[1].T - weights[0] @ sizes @ weights[1].T
    samples = math.prod(at.shape[1] for at in positions)
    pooled = rounded(Tensor(weights[0] @ data @ weights[1].T, image.dtype, slack), BASIC * math.sqrt(samples))
    return pooled if is_finite.all() else unknown_where(upper[0] @ ~is_finite @ upper[1].T > 0, pooled)


def _roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    if x.rank != 4 or boxes.shape != (*images.shape, 4):
        raise ValueError("its boxes do not fit its batch indices")
    if x.shape[1] and images.data.size and not (x.data.size and (np.abs(images.data + 0.5) < x.shape[0]).all()):
        raise ValueError("a box has no image")
    bins, is_centred = np.array([output_height, output_width]), coordinate_transformation_mode == "half_pixel"
    corners = boxes.data[:, [1, 0, 3, 2]] * spatial_scale - is_centred / 2
    doubts = (boxes.slack_or_zeros() * spatial_scale + LIBRARY * x.unit * (np.abs(corners) + 1)).max(1, initial=0)

    def lengths(real: type[np.floating]) -> Array:
        ends = boxes.data[:, [1, 0, 3, 2]].astype(real) * real(spatial_scale) - real(is_centred / 2)
        return np.asarray(np.maximum(ends[:, 2:] - ends[:, :2], -np.inf if is_centred else 1) / bins.astype(real))

    length = lengths(np.float64)
    # How many samples a bin has turns on how the working type rounds its length.
    counts = np.full(length.shape, sampling_ratio) if sampling_ratio else np.ceil(lengths(x.working_type.dtype.type))
    is_known = (doubts < 0.25) & (np.prod(np.maximum(counts, 0), 1) < 2**20)
    if boxes.slack is not None and not sampling_ratio:
        is_known &= (np.abs(length - np.rint(length)) > 2 * doubts[:, None]).all(1)
    data, slack = np.zeros((2, len(corners), x.shape[1], *bins))
    slack[~is_known] = np.inf
    for box in np.flatnonzero(is_known & (counts > 0).all(1)) if data.size else []:
        image = moved(operator.itemgetter(images.data[box]), x)
        positions = [
            corners[box, k] + length[box, k] * (np.arange(bins[k])[:, None] + (np.arange(count) + 0.5) / count)
            for k, count in enumerate(counts[box])
        ]
        if mode == "avg":
            pooled = _mean_in_bins(image, positions, doubts[box])
        else:
            pooled = _probed(partial(_largest_in_bins, image), positions, [doubts[box]] * 2)
        data[box], slack[box] = pooled.data, pooled.slack_or_zeros()
    return Tensor(data, x.dtype, slack)


FORMULAS: dict[str, Formula] = {
    "AffineGrid": _affine_grid,
    "GridSample": _grid_sample,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Upsample": _resize,
}
