"""Inputs under which a state fades, as in a trained layer. Ordinary random numbers would make it overflow."""

import math
from collections.abc import Callable

from onnx import FunctionProto, NodeProto

from ..._model.arrays import Array
from ..recipe import Arrays, Random, Recipe, Shape, Shapes

_Maker = Callable[[Random, Shape], Array]


def _between(low: float, high: float) -> _Maker:
    return lambda random, shape: random.uniform(low, high, shape)


# By the inputs' positions in the node: key, decay and beta; and delta, A and delta's bias.
_MAKERS: dict[str, dict[int, _Maker]] = {
    "LinearAttention": {
        1: lambda random, shape: random.uniform(-1, 1, shape) / math.sqrt(shape[-1]),
        4: _between(-0.5, 0),
        5: _between(0, 1),
    },
    "SelectiveScan": {1: _between(0, 0.3), 2: _between(-4, -0.1), 7: _between(0, 0.1)},
}


class Fading(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return [node for node in function.node[-1:] if node.op_type in _MAKERS]

    def values(self, shapes: Shapes, given: Arrays, random: Random) -> Arrays:
        makers = _MAKERS[self.nodes[0].op_type]
        made = {at: makers[role] for role, at in self.positions(self.nodes[0]).items() if role in makers}
        return {at: make(random, shape) for at, make in made.items() if at not in given and (shape := shapes[at])}
