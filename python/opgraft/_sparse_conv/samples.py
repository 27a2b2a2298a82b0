"""Made-up coordinates. Random integers would be mostly padding, or too far apart to have any links."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto

from .._arrays import Array
from .operators import INVERSE, TO_DENSE, Axes, attributes_of, is_sparse

_CELLS_PER_ROW = 3
_PADDING_SHARE = 0.03


@dataclass(frozen=True)
class Sites:
    grid: Axes
    batch_size: int

    def make_up(self, rows: int, random: np.random.Generator) -> Array:
        """Two crowds in opposite corners of the grid, with some duplicates and some padding."""
        box, cells = [0, 0, 0], max(_CELLS_PER_ROW * rows / (2 * self.batch_size), 1)
        for done, axis in enumerate(np.argsort(self.grid)):
            box[axis] = min(self.grid[axis], max(round(cells ** (1 / (3 - done))), 1))
            cells /= box[axis]
        sites = random.integers(0, box, (rows, 3))
        sites = np.where(random.random((rows, 1)) < 0.5, sites, np.array(self.grid) - 1 - sites)
        coordinates = np.column_stack([random.integers(0, self.batch_size, rows), sites])
        coordinates[random.random(rows) < _PADDING_SHARE] = -1
        return coordinates


def coordinate_tensors(nodes: Iterable[NodeProto]) -> dict[str, Sites]:
    """What the nodes expect of each tensor that they read as coordinates."""
    sparse = [(node, attributes_of(node)) for node in nodes if is_sparse(node)]
    batch_size = min((given["batch_size"] for node, given in sparse if node.op_type == TO_DENSE), default=2)
    found = {}
    for node, given in reversed(sparse):
        grid = tuple(given["spatial_shape"])
        if node.op_type == INVERSE:
            found[node.input[2]] = Sites(grid, batch_size)
            grid = tuple(-(-size // stride) for size, stride in zip(grid, given["strides"], strict=True))
        found[node.input[1]] = Sites(grid, batch_size)
    return found
