"""Operators that fill a bird's-eye grid: two kinds of BEV pooling, and pillar scatter."""

from collections.abc import Callable, Sequence
from typing import Literal

from ..._core import Error
from ..writer import INT64, Size, Term, repeated
from .signatures import Count, Import, Pair


def _placed(rows: Term, coordinates: Sequence[Term], grid: Sequence[Size], is_used: Term) -> Term:
    """Zeros of [*grid, channels], with each used row of [n, channels] at its coordinates. The last of a cell stays.

    Unused rows go to a spare cell. A used one outside the grid goes past that, where the scatter reports it.
    """
    cell, cells, is_inside = rows.like(0, INT64), rows.like([1], INT64), is_used
    for coordinate, size in zip(coordinates, grid, strict=True):
        cell, cells = cell * size + coordinate, cells * size
        is_inside &= (coordinate > -1) & (coordinate < size)
    targets = cell.where(is_inside, (cells + 1).where(is_used, cells)).unsqueeze(1)
    filled = rows.like(0).expand(cells + 1, rows.size(1))("ScatterND", targets, rows)
    return filled.slice(0, 0, cells).reshape(*grid, rows.size(1))


def _sums(row: Callable[[Term], Term], features: Term, points: Term, starts: Term, lengths: Term) -> Term:
    """For each interval of the points, the sum of `row(point)` in their order, so that it is the same on every run."""
    counts = lengths.where(lengths > 0, 0).reshape(starts.size(0))
    # A negative start must not count from the end.
    first = starts.where(starts > -1, points).where(counts > 0, 0).unsqueeze(1)
    zeros = features.wide().like(0).expand(starts.size(0), features.size(-1))
    sums = repeated("Add", zeros, counts.unsqueeze(1), points, lambda k: row((first + k).reshape(starts.size(0))))
    return sums.to(features.dtype)


def bev_pool_v2(
    depth: Term,
    features: Term,
    depth_ranks: Term,
    feature_ranks: Term,
    cells: Term,
    starts: Term,
    lengths: Term,
    *,
    out_height: Count = 0,
    out_width: Count = 0,
    output_height: Count = 0,
    output_width: Count = 0,
    output_z: Literal[1] = 1,
) -> Term:
    if bool(out_height) == bool(output_height) or bool(out_width) == bool(output_width):
        raise Error("it must have out_height and out_width, or else output_height and output_width")
    height, width = out_height or output_height, out_width or output_width
    views, rows, columns, channels = features.floats(4).sizes()
    table, depths = features.reshape(views * rows * columns, channels), depth.floats().reshape(-1)
    starts, lengths = starts.integers(1), lengths.integers(1)

    def row(point: Term) -> Term:
        weight = depths.take(depth_ranks.integers(1).take(point)).unsqueeze(1)
        return table.take(feature_ranks.integers(1).take(point)).wide() * weight

    sums = _sums(row, features, cells.size(0), starts, lengths)
    cell = cells.integers(1).take(starts.where(lengths > 0, 0))
    return _placed(sums, [cell], [height * width], lengths > 0).reshape(1, height, width, channels)


def quick_cumsum(
    features: Term,
    coordinates: Term,
    lengths: Term,
    starts: Term,
    *,
    batch_size: Count,
    dimension: Count,
    height: Count,
    width: Count,
) -> Term:
    """An interval's cell is that of its last point, as row, column, layer and image."""
    starts, lengths = starts.integers(1), lengths.integers(1)
    sums = _sums(lambda point: features.floats(2).take(point).wide(), features, features.size(0), starts, lengths)
    last = coordinates.integers(2).reshape(features.size(0), 4).take((starts + lengths - 1).where(lengths > 0, 0))
    place = [last.take(at, axis=1) for at in (3, 2, 0, 1)]
    return _placed(sums, place, [batch_size, dimension, height, width], lengths > 0)


def pillar_scatter(
    features: Term,
    coordinates: Term,
    counts: Term,
    *,
    dense_shape: Pair,
    plugin_version: Literal["1"] = "1",
    plugin_namespace: Literal[""] = "",
) -> Term:
    """Of a pillar's frame, z, y and x, only the last two count: its frame is where it stands."""
    batch, pillars, channels = features.floats(3).sizes()
    rows = batch * pillars
    sites = coordinates.integers(3).reshape(rows, 4)
    frames = features.count_to(batch).unsqueeze(1).expand(batch, pillars).reshape(rows)
    is_used = (features.count_to(pillars) < counts.integers(1).reshape(batch, 1)).reshape(rows)
    place = [frames, sites.take(2, axis=1), sites.take(3, axis=1)]
    return _placed(features.reshape(rows, channels), place, [batch, *dense_shape], is_used).transpose(0, 3, 1, 2)


IMPORTS: dict[str, Import] = {
    "BEVPoolV2TRT": bev_pool_v2,
    "PillarScatterPlugin": pillar_scatter,
    "autoware::QuickCumsumCuda": quick_cumsum,
    "mmdeploy::bev_pool_v2": bev_pool_v2,
}
