"""Coordinates for a sparse graft. Random integers would be mostly padding, or too far apart to have any links."""

import math

import numpy as np
from onnx import FunctionProto, NodeProto

from ..._model.arrays import Array
from ..._model.grafts import Graft
from ..recipe import Arrays, Random, Recipe, Shape, Shapes
from .operators import INVERSE, TO_DENSE, Axes, attributes_of, is_sparse

_CELLS_PER_ROW = 3
_PADDING_SHARE = 0.03
# For each element of the budget, since a row costs about one product for each weight.
_PRODUCTS = 1 << 12
# A strided layer can make eight rows of one.
_GROWTH = 8


class Sparse(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return list(filter(is_sparse, function.node))

    def __init__(self, graft: Graft, function: FunctionProto) -> None:
        super().__init__(graft, function)
        layers = [(node, attributes_of(node)) for node in self.nodes]
        self._batch_size = min((given["batch_size"] for node, given in layers if node.op_type == TO_DENSE), default=2)
        self._capacity = min(given.get("capacity", math.inf) for _, given in layers)
        grids: dict[str, Axes] = {}
        for node, given in reversed(layers):
            grid = tuple(given["spatial_shape"])
            if node.op_type == INVERSE:
                grids[node.input[2]] = grid
                grid = tuple(-(-size // stride) for size, stride in zip(grid, given["strides"], strict=True))
            grids[node.input[1]] = grid
        self._grids = {index: grids[name] for index, name in enumerate(function.input) if name in grids}

    def shapes(self, budget: int) -> list[list[Shape]]:
        def at(rows: int) -> list[Shape]:
            return list(self.program.input_shapes([rows] * len(self.program.size_names)))

        weights = sum(math.prod(shape) for shape in at(1))
        most = int(max(min(budget // 64, budget * _PRODUCTS // weights, self._capacity / _GROWTH), 1))
        cases = [at(rows) for rows in (min(most, 300), 0, 1, min(most, 17), most)]
        return [case for index, case in enumerate(cases) if case not in cases[:index]]

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        return {
            index: _crowds(shape[0], grid, self._batch_size, random)
            for index, grid in self._grids.items()
            if index not in given and (shape := shapes[index])
        }


def _crowds(rows: int, grid: Axes, batch_size: int, random: Random) -> Array:
    """Sites in two opposite corners of the grid, with some duplicates and some padding."""
    box, cells = [0, 0, 0], max(_CELLS_PER_ROW * rows / (2 * batch_size), 1)
    for done, axis in enumerate(np.argsort(grid)):
        box[axis] = min(grid[axis], max(round(cells ** (1 / (3 - done))), 1))
        cells /= box[axis]
    sites = random.integers(0, box, (rows, 3))
    sites = np.where(random.random((rows, 1)) < 0.5, sites, np.array(grid) - 1 - sites)
    coordinates = np.column_stack([random.integers(0, batch_size, rows), sites])
    coordinates[random.random(rows) < _PADDING_SHARE] = -1
    return coordinates
