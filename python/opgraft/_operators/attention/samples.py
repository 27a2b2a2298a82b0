"""The caches that a graft with GroupQueryAttention in it can update in place."""

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto

from ..._model.graphs import op_of
from ..recipe import Recipe

_PASTS, _PRESENTS = slice(3, 5), slice(1, 3)


class Cached(Recipe):
    @staticmethod
    def nodes_in(function: FunctionProto) -> list[NodeProto]:
        return [node for node in function.node if _caches(function, node)]

    def caches(self) -> Sequence[tuple[int, int]]:
        return [pair for node in self.nodes for pair in _caches(self.function, node)]


def _caches(function: FunctionProto, node: NodeProto) -> list[tuple[int, int]]:
    if op_of(node) != "com.microsoft::GroupQueryAttention":
        return []
    inputs, outputs = list(function.input), list(function.output)
    pairs = zip(node.input[_PASTS], node.output[_PRESENTS], strict=False)
    return [(inputs.index(past), outputs.index(now)) for past, now in pairs if past in inputs and now in outputs]
