"""Inputs on which selecting shows its faults: ties, zeros, boxes that overlap, and points that share a pillar."""

import math
from contextlib import suppress

import numpy as np
from onnx import FunctionProto, NodeProto

from ..._core import Error
from ..._model.arrays import FLOAT_TYPES, Array
from ..._model.attributes import given_attributes
from ..._model.graphs import is_constant
from ..detection.rules import PILLARS, SUPPRESSIONS, read_rules
from ..recipe import Arrays, Random, Recipe, Shape, Shapes
from .reference import FORMULAS

# The last two are merged from several tiles, and sorted by digits.
_LENGTHS = (0, 70, 700, 10_000, 40_000)
_MOST_BOXES = 1_000  # the reference's time goes by the square


def _selects(node: NodeProto) -> bool:
    return node.op_type in (*FORMULAS, *SUPPRESSIONS, PILLARS)


def handed_over(function: FunctionProto) -> set[str]:
    """The tensors that pass between a node that selects and another node."""
    nodes = [node for node in function.node if not is_constant(node)]
    inner = {name for node in nodes for name in node.output} & {name for node in nodes for name in node.input}
    return inner & {name for node in filter(_selects, nodes) for name in [*node.input, *node.output] if name}


class Selecting(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        """Also each Range that reads an input of the graft, as only one from data does."""
        ranges = (node for node in function.node if node.op_type == "Range" and {*function.input} & {*node.input})
        return [*filter(_selects, function.node), *ranges]

    def shapes(self, budget: int) -> list[list[Shape]]:
        count, suppresses = len(self.program.size_names), any(node.op_type in SUPPRESSIONS for node in self.nodes)
        lengths = [length for length in _LENGTHS if length <= _MOST_BOXES or not suppresses]
        wishes = [[size] * count for size in (12, 2, 1, 0)]
        wishes += [[length if at == long else 2 for at in range(count)] for long in range(count) for length in lengths]
        cases: list[tuple[list[Shape], int]] = []
        for sizes in wishes:
            with suppress(Error):
                shapes: list[Shape] = list(self.program.input_shapes(sizes))
                case = shapes, max(map(math.prod, [*shapes, *self.program.output_shapes(shapes)]))
                cases += [case] if case not in cases else []
        budget = max(budget, 2 * min((elements for _, elements in cases if elements > 1), default=0))
        return [shapes for shapes, elements in cases if elements <= budget]

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        made = {}
        for node in self.nodes:
            for position, index in self.positions(node).items():
                if index in given or (shape := shapes[index]) is None:
                    continue
                if node.op_type == PILLARS:
                    made[index] = _of_pillars(node, position, shape, random)
                elif node.op_type in SUPPRESSIONS:
                    made[index] = _of_suppression(node, position, shape, random)
                elif node.op_type == "Range":
                    made[index] = np.full(shape, (1, 8, 2)[position])
                elif node.op_type == "TopK" and position == 1:
                    made[index] = np.full(shape, self._fitting_k(node, shapes))
                elif self.program.input_dtypes[index] in FLOAT_TYPES:
                    made[index] = _with_ties(random.normal(0, 2, shape), 1, random)
        return made

    def _fitting_k(self, node: NodeProto, shapes: Shapes) -> int:
        if 0 in (at := self.positions(node)) and (shape := shapes[at[0]]):
            return int(shape[given_attributes(node).get("axis", -1)] + 1) // 2
        return int(all(math.prod(shape) for shape in shapes if shape))


def _with_ties(values: Array, step: float, random: Random) -> Array:
    return np.where(random.random(np.shape(values)) < 0.5, np.rint(values / step) * step, values)


def _of_suppression(node: NodeProto, position: int, shape: Shape, random: Random) -> Array:
    rules = read_rules(node.op_type, given_attributes(node))
    if position == 1:
        return _with_ties(random.uniform(-4 if rules.applies_sigmoid else 0, 1, shape), 1 / 8, random)
    if position > 1 and node.op_type == "NonMaxSuppression":
        return np.full(shape, (20, 0.4, 0.25)[position - 2])
    # Centres, sizes and angles, most of them near those of a few objects.
    objects = random.uniform([0, 0, 0.1, 0.1, -3], [1, 1, 0.4, 0.4, 3], (8, 5))
    boxes = objects[random.integers(0, len(objects), shape[:-1])] + random.uniform(-0.05, 0.05, (*shape[:-1], 5))
    if not rules.is_centred and not rules.is_rotated:
        boxes[..., 2:4] += boxes[..., :2]
    return np.asarray(boxes[..., : shape[-1]])


def _of_pillars(node: NodeProto, position: int, shape: Shape, random: Random) -> Array:
    if position == 1:
        return random.choice([9, 50, 2**20], shape)
    attributes = given_attributes(node)
    low, high = np.reshape(attributes["point_cloud_range"], (2, 3))
    spots, points = random.uniform(low, high, (1 + shape[1] // 40, 3)), random.random(shape)
    near = spots[random.integers(0, len(spots), shape[:2])]
    points[..., :3] = near + random.normal(0, 0.5, near.shape) * attributes["voxel_size"]
    return points
