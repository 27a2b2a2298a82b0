"""Inputs for RNN, GRU and LSTM: lengths within the sequence, and weights small enough that errors fade."""

import math
from collections.abc import Mapping

import numpy as np
from onnx import FunctionProto, NodeProto

from ..._model.arrays import Array
from ..._model.attributes import given_attributes
from ..._model.convert import function_tensors, likely_shapes
from ..._model.graphs import is_constant
from ..recipe import Arrays, Random, Recipe, Shape, Shapes

RECURRENT = frozenset({"RNN", "GRU", "LSTM"})

_X, _W, _R, _B, _LENGTHS, _P = 0, 1, 2, 3, 4, 7
_OTHER_SIZES = 5
# Plans change with the batch, and cut it into slices of 8 or so. The steps are those wanted if time allows.
_BATCHES_AND_STEPS = ((5, 11), (1, 40), (16, 8), (3, 1), (0, 3), (3, 0), (37, 5), (131, 3), (1100, 2))
_PRODUCTS_PER_ELEMENT = 64


class Recurrent(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return [node for node in function.node if node.op_type in RECURRENT]

    def shapes(self, budget: int) -> list[list[Shape]] | None:
        """Where a layer shares its graft, the sizes vary as a generated graft's do."""
        if sum(not is_constant(node) for node in self.function.node) > 1:
            return None
        ordinary, at = self._shapes_at(*_BATCHES_AND_STEPS[0]), self.positions(self.nodes[0])
        weights = sum(math.prod(ordinary[at[role]]) for role in (_W, _R))
        rows = budget * _PRODUCTS_PER_ELEMENT // weights
        cases: list[list[Shape]] = []
        for batch, steps in _BATCHES_AND_STEPS:
            case = self._shapes_at(batch, min(steps, max(rows // max(batch, 1), 2)))
            if batch <= max(rows, _BATCHES_AND_STEPS[0][0]) and case not in cases:
                cases.append(case)
        return cases

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        inferred = likely_shapes(function_tensors(self.function, self.program.input_dtypes, shapes))
        made: dict[int, Array] = {}
        for layer in self.nodes:
            at = self.positions(layer)
            known = {role: shape for role in at if at[role] not in given and (shape := shapes[at[role]]) is not None}
            if layer.input[_X] in inferred:
                known[_X] = inferred[layer.input[_X]]
            for role, array in _made_up(known, _steps_axis(layer), random).items():
                earlier = made.get(at[role], array)
                made[at[role]] = np.minimum(earlier, array) if role == _LENGTHS else array
        return made

    def _shapes_at(self, batch: int, steps: int) -> list[Shape]:
        """The model may have fixed either."""
        count, steps_axis = len(self.program.size_names), _steps_axis(self.nodes[0])

        def x_with(raised: int) -> Shape:
            sizes = [_OTHER_SIZES + (index == raised) for index in range(count)]
            return self.program.input_shapes(sizes)[self.positions(self.nodes[0])[_X]]

        def size(index: int) -> int:
            moves = [before != after for before, after in zip(x_with(-1), x_with(index), strict=True)]
            return batch if moves[1 - steps_axis] else steps if moves[steps_axis] else _OTHER_SIZES

        return list(self.program.input_shapes([size(index) for index in range(count)]))


def _steps_axis(layer: NodeProto) -> int:
    return int(given_attributes(layer).get("layout", 0))


def _made_up(shapes: Mapping[int, Shape], steps_axis: int, random: Random) -> dict[int, Array]:
    """Both go by the inputs' positions in the layer's node."""
    made: dict[int, Array] = {
        role: random.normal(0, 0.3 if role in (_B, _P) else 0.7 / math.sqrt(max(shape[-1], 1)), shape)
        for role, shape in shapes.items()
        if role in (_W, _R, _B, _P)
    }
    if _LENGTHS in shapes and _X in shapes:
        steps = shapes[_X][steps_axis]
        lengths = random.integers(0, steps, shapes[_LENGTHS], endpoint=True)
        lengths[:1], lengths[2:3] = steps, 0
        made[_LENGTHS] = lengths
    return made
