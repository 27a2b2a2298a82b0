"""What the converters of other tools' files share: a new list of nodes, which then replaces the graph's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper

from ..._model.attributes import given_attributes
from ..._model.graphs import (
    drop_unread_constants,
    given_names,
    initializer_names,
    names_within,
    needed_nodes,
    replace_nodes,
    sorted_nodes,
    unused_name,
)
from ..._model.pool import DOMAIN
from .operators import DEFAULTS, node_error


class Rewriting:
    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph
        self.old = sorted_nodes(graph.node, given_names(graph))
        self.new: list[NodeProto] = []
        self._names = names_within(graph)

    def unused_name(self, stem: str) -> str:
        return unused_name(stem, self._names)

    def add(self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], name: str, **attributes: Any) -> None:
        domain = DOMAIN if op_type in DEFAULTS else ""
        self.new.append(helper.make_node(op_type, inputs, outputs, name, domain=domain, **attributes))

    def append(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Puts a node between the last one and the readers of its first output."""
        last = self.new[-1]
        result, last.output[0] = last.output[0], self.unused_name(f"{last.output[0]}_before_{op_type}")
        self.add(op_type, [last.output[0], *inputs], [result], self.unused_name(f"{last.name}_{op_type}"), **attributes)

    def integers(self, name: str, values: Sequence[int]) -> str:
        name = self.unused_name(name)
        value = onnx.numpy_helper.from_array(np.array(values, np.int64))
        self.new.insert(0, helper.make_node("Constant", [], [name], value=value))
        return name

    def finish(self) -> None:
        graph = self.graph
        replace_nodes(graph, needed_nodes(self.new, [value.name for value in graph.output]))
        drop_unread_constants(graph, initializer_names(graph))


def check_inputs(node: NodeProto, roles: Sequence[str], optional: Sequence[str] = ()) -> None:
    """A later version of the other tool may add an input that changes the result, so an unknown one is an error."""
    most = len(roles) + len(optional)
    if len(node.input) < len(roles) or not all(node.input[: len(roles)]) or any(node.input[most:]):
        takes = ", ".join([*roles, *(f"optionally {name}" for name in optional)])
        raise node_error(node, f"its inputs must be {takes}, and are {list(node.input)}")


def required(node: NodeProto, name: str) -> Any:
    if (value := given_attributes(node).get(name)) is None:
        raise node_error(node, f"it lacks the attribute {name!r}. Export the model again")
    return value
