"""Moves the biases of the host's convolutions and products into Add nodes, for the grafts that follow to take."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import onnx
from onnx import NodeProto

from .. import _core
from .._model.constants import constants, values
from .._model.files import Model
from .._model.graphs import drop, drop_constants, label, names_read, names_within, operators_of, unused_name


@dataclass(frozen=True)
class _Moved:
    node: NodeProto
    bias: str
    shaped: str
    """The bias with the axes that it needs to broadcast."""


class Biases:
    def __init__(self, model: Model) -> None:
        self._model, self._graph = model, model.proto.graph
        self._moved: dict[str, _Moved] = {}  # by the Add's output

    def move(self, outputs: Collection[str]) -> list[NodeProto]:
        """Those of the nodes that write `outputs`. Returns the operators as they then are."""
        graph, fixed, names = self._graph, constants(self._model), names_within(self._graph)
        shaped = dict[tuple[str, int], str]()
        for at, node in reversed(list(enumerate(graph.node))):
            if not node.output or (output := node.output[0]) not in outputs:
                continue
            bias, axes = node.input.pop(), len(fixed[node.input[1]].dims) - 2
            if axes and (bias, axes) not in shaped:
                shaped[bias, axes] = unused_name(f"{bias}_by_channel", names)
                array = values(self._model, fixed[bias]).reshape(*fixed[bias].dims, *[1] * axes)
                graph.initializer.append(onnx.numpy_helper.from_array(array, shaped[bias, axes]))
            self._moved[output] = moved = _Moved(node, bias, shaped.get((bias, axes), bias))
            name = unused_name(f"{label(node)}_bias", names)
            node.output[0] = unused_name(f"{output}_unbiased", names)
            graph.node.insert(at + 1, onnx.helper.make_node("Add", [node.output[0], moved.shaped], [output], name))
        return operators_of(graph)

    def put_back(self, operators: Sequence[NodeProto], grafts: Sequence[_core.Graft]) -> bool:
        """Returns to the host those that no graft has taken, and says whether there were any."""
        if not self._moved:
            return False
        taken = {name for graft in grafts for at in graft.members for name in operators[at].output}
        left = {output: self._moved.pop(output) for output in self._moved.keys() - taken}
        drop(self._graph.node, lambda node: not left.keys().isdisjoint(node.output))
        for output, moved in left.items():
            moved.node.input.append(moved.bias)
            moved.node.output[0] = output
        self._drop_unread({moved.shaped for moved in left.values()})
        return bool(left)

    def settle(self) -> None:
        """Once none will be put back."""
        self._drop_unread({moved.bias for moved in self._moved.values()})

    def _drop_unread(self, names: set[str]) -> None:
        unread = names - names_read(self._graph)
        drop_constants(self._graph, unread)
        for described in (self._graph.input, self._graph.value_info):
            drop(described, lambda each: each.name in unread)
