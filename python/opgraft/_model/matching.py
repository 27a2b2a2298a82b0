"""Tells whether a tensor is computed by a stated expression of standard nodes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import NodeProto

from .arrays import Array
from .attributes import given_attributes
from .constants import Stored, is_small, values
from .files import Model
from .graphs import STANDARD_DOMAINS

# Opsets and exporters differ in whether they write these.
_DEFAULTS = {"allowzero": 0, "noop_with_empty_axes": 0, "antialias": 0, "exclude_outside": 0}


class Node:
    """A pattern for a node's first output, with all its inputs and attributes. Each input is one of these:

    | Pattern | Matches |
    |---|---|
    | A `Node` | Its result |
    | A number, or a list of them | A constant of that rank and value |
    | `None` | An input that is left out, or an empty constant |
    | A name | Any tensor, but the same one wherever the name occurs. Equal small constants count as the same |

    Unsqueeze has its axes as an attribute in every opset. An attribute that is `...` may have any value, or none.
    """

    def __init__(self, op_type: str, *inputs: "Pattern", **attributes: Any) -> None:
        self.op_type, self.inputs, self.attributes = op_type, inputs, attributes


Pattern = Node | int | list[int] | str | None


class Matcher:
    def __init__(self, model: Model, nodes: Iterable[NodeProto], constants: Mapping[str, Stored]) -> None:
        self._model, self._constants = model, constants
        self._writers = {node.output[0]: node for node in nodes if node.output and node.domain in STANDARD_DOMAINS}
        self.bound: dict[str, str | Array] = {}
        """By a pattern's name, the tensor's, or its value."""

    def matches(self, pattern: Pattern, name: str) -> bool:
        value = self.constant(name)
        if pattern is None:
            return not name or (value is not None and value.size == 0)
        if isinstance(pattern, str):
            found = name if value is None else value
            return bool(np.array_equal(self.bound.setdefault(pattern, found), found))
        if not isinstance(pattern, Node):
            return value is not None and np.array_equal(value, pattern)
        if pattern.op_type == "Unsqueeze" and value is not None and value.shape == (1,):  # an exporter folded it
            inner = pattern.inputs[0]
            return isinstance(inner, str) and np.array_equal(self.bound.setdefault(inner, value[0]), value[0])
        if (node := self._writers.get(name)) is None or node.op_type != pattern.op_type:
            return False
        inputs, given = self._operands(node)
        stated = {key: each for key, each in given.items() if _DEFAULTS.get(key) != each}
        return (
            all(pattern.attributes.get(key) in (..., stated.get(key)) for key in {*stated, *pattern.attributes})
            and len(inputs) == len(pattern.inputs)
            and all(map(self.matches, pattern.inputs, inputs))
        )

    def constant(self, name: str) -> Array | None:
        """Also through an Identity or an Unsqueeze."""
        if name in self._constants:
            return values(self._model, self._constants[name]) if is_small(self._constants[name]) else None
        if (node := self._writers.get(name)) is None or node.op_type not in ("Identity", "Unsqueeze"):
            return None
        inputs, given = self._operands(node)
        value = self.constant(inputs[0]) if len(inputs) == 1 else None
        return None if value is None else np.expand_dims(value, tuple(given.get("axes", ())))

    def _operands(self, node: NodeProto) -> tuple[list[str], dict[str, Any]]:
        inputs, given = list(node.input), given_attributes(node)
        if node.op_type == "Unsqueeze" and len(inputs) == 2 and (axes := self.constant(inputs[1])) is not None:
            return inputs[:1], {"axes": axes.reshape(-1).tolist()}
        return inputs, given
