"""Inputs for the imported nodes that random numbers do not suit: tables of levels, boxes, intervals and pillars."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto

from ..._model.arrays import Array
from ..._model.attributes import given_attributes
from ..._model.imports import birds_eye, deformable, find_import, sampling
from ..recipe import Arrays, Random, Recipe, Shape, Shapes

Sampler = Callable[[Shapes, Mapping[str, Any], Random], Mapping[int, Array]]
"""From the shapes of a node's inputs, where they are known, and its attributes, gives data for some of the inputs."""

# The reference takes a trip through a Loop for each point of the longest.
_LONGEST_INTERVAL = 70


def _levels(shapes: Shapes, _: Mapping[str, Any], random: Random) -> dict[int, Array]:
    """Each level takes most of the rows that are left."""
    value, table, _starts, places, *_rest = shapes
    found = {3: random.uniform(-0.1, 1.1, places)} if places and len(places) == 6 else {}
    if value and table:
        sizes, left = [], value[1]
        for _level in range(table[0]):
            height = math.isqrt(left // 2) or min(left, 1)
            sizes.append((height, max(left * 3 // 4 // max(height, 1), 1)))
            left -= math.prod(sizes[-1])
        found[1] = np.reshape(sizes, (-1, 2))
        areas = found[1].prod(1)
        is_bevformers = not places or len(places) != 6
        found |= {} if is_bevformers else {2: np.minimum(areas.cumsum() - areas, value[1] - 1)}
    return found


def _boxes(boxes: Shape | None, image: Shape | None, stride: float, random: Random) -> tuple[Array, Array, Array]:
    """Image numbers, centres and sizes, with some boxes over the edge."""
    count, (batch, _, height, width) = (boxes or [0])[0], image or (1, 1, 16, 16)
    extent = np.array([width, height]) * stride
    sizes = random.uniform(0.1, 1, (count, 1)) ** 2 * random.uniform(0.7, 1.3, (count, 2)) * extent
    return random.integers(0, max(batch, 1), count), random.random((count, 2)) * extent, sizes


def _upright_boxes(shapes: Shapes, attributes: Mapping[str, Any], random: Random) -> dict[int, Array]:
    images, centres, sizes = _boxes(shapes[0], shapes[1], attributes["featmap_strides"][0], random)
    return {0: np.column_stack([images, centres - sizes / 2, centres + sizes / 2])}


def _rotated_boxes(shapes: Shapes, attributes: Mapping[str, Any], random: Random) -> dict[int, Array]:
    images, centres, sizes = _boxes(shapes[1], shapes[0], 1 / (attributes["spatial_scale"] or 1), random)
    return {1: np.column_stack([images, centres, sizes, random.uniform(-3, 3, len(images))])}


def _intervals(points: Shape | None, intervals: Shape | None, random: Random) -> tuple[Array, Array]:
    """Starts and lengths that share out the points."""
    count = (intervals or [0])[0]
    lengths = random.multinomial((points or [0])[0], np.ones(count) / count) if count else np.zeros(0, int)
    return (lengths.cumsum() - lengths) * (lengths > 0), np.minimum(lengths, _LONGEST_INTERVAL)


def _sites(rows: Shape, grid: Sequence[int], random: Random) -> Array:
    return random.integers(0, grid, (*rows, len(grid)))


def _ranks(shapes: Shapes, attributes: Mapping[str, Any], random: Random) -> dict[int, Array]:
    depth, features, points, *_ = shapes
    cells = math.prod(attributes.get(f"out_{side}") or attributes[f"output_{side}"] for side in ("height", "width"))
    limits = [max(math.prod(depth or []), 1), max(math.prod((features or [])[:3]), 1), cells]
    ranks = _sites(points or [0], limits, random).T
    return dict(enumerate([*ranks, *_intervals(points, shapes[5], random)], 2))


def _points(shapes: Shapes, attributes: Mapping[str, Any], random: Random) -> dict[int, Array]:
    starts, lengths = _intervals(shapes[1], shapes[2], random)
    grid = [attributes[name] for name in ("height", "width", "dimension", "batch_size")]
    return {1: _sites((shapes[1] or [0])[:1], grid, random), 2: lengths, 3: starts}


def _pillars(shapes: Shapes, attributes: Mapping[str, Any], random: Random) -> dict[int, Array]:
    batch, pillars, _ = shapes[1] or (0, 0, 4)
    sites = _sites((batch, pillars), [1, 1, *attributes["dense_shape"]], random)
    return {1: sites, 2: random.integers(pillars // 2, pillars + 1, shapes[2] or [0])}


_SAMPLERS: dict[object, Sampler] = {
    birds_eye.bev_pool_v2: _ranks,
    birds_eye.pillar_scatter: _pillars,
    birds_eye.quick_cumsum: _points,
    deformable.bevformer_attention: _levels,
    deformable.mmdeploy_attention: _levels,
    deformable.nvidia_attention: _levels,
    sampling.multi_level_roi_align: _upright_boxes,
    sampling.rotated_roi_align: _rotated_boxes,
}


class Imported(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return [node for node in function.node if find_import(node) in _SAMPLERS]

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        found: dict[int, Array] = {}
        for node in self.nodes:
            at = self.positions(node)
            own = [shapes[at[role]] if role in at else None for role in range(len(node.input))]
            for role, array in _SAMPLERS[find_import(node)](own, given_attributes(node), random).items():
                if own[role] is not None and array.shape == tuple(own[role] or ()):
                    found.setdefault(at[role], array)
        return found
