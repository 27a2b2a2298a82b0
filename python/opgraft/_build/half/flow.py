"""A model's nodes, those of its subgraphs too, linked by the tensors that pass between them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from ..._core import Error
from ..._model.constants import Stored, constant_value, element_type, initializers
from ..._model.graphs import STANDARD_DOMAINS, given_names, is_constant, label, op_of, sorted_nodes, subgraphs

# ONNX's inference stops at ONNX Runtime's operators. These are their inputs that have the type of their results.
_FLOAT_INPUTS = {
    "Attention": (0, 1, 2, 4, 5),
    "EmbedLayerNormalization": (2, 3, 4, 5, 6),
    "GroupQueryAttention": (0, 1, 2, 3, 4, 7, 8, 10, 11, 14, 15),
    "MatMulNBits": (0, 2, 5),
    "MultiHeadAttention": (0, 1, 2, 3, 5, 6, 7),
    "RotaryEmbedding": (0, 2, 3),
    **dict.fromkeys(["BiasGelu", "FastGelu", "FusedMatMul", "Gelu", "QuickGelu"], (0, 1)),
    **dict.fromkeys(["LayerNormalization", "SimplifiedLayerNormalization"], (0,)),
    **dict.fromkeys(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], (0, 1)),
}


@dataclass(eq=False)
class Value:
    name: str
    dtype: int = 0
    """0 where it is not known."""
    stored: Stored | None = None
    readers: list[Step] = field(default_factory=list)
    is_result: bool = False
    """Of the model or of a subgraph."""


@dataclass(eq=False)
class Step:
    node: NodeProto
    inputs: list[Value]
    outputs: list[Value]
    bodies: list[Body]

    @property
    def op(self) -> str:
        return op_of(self.node)

    @property
    def floats(self) -> list[Value]:
        """Its float32 inputs, and results of its subgraphs."""
        values = [*self.inputs, *(value for body in self.bodies for value in body.outputs)]
        return [value for value in values if value.dtype == TensorProto.FLOAT]


@dataclass(eq=False)
class Body:
    graph: GraphProto
    inputs: list[Value]
    outputs: list[Value]
    steps: list[Step]

    def all_steps(self) -> Iterator[Step]:
        """A node comes after those of its subgraphs."""
        for step in self.steps:
            for body in step.bodies:
                yield from body.all_steps()
            yield step


def trace(graph: GraphProto, opset: int, outer: ChainMap[str, Value] | None = None) -> Body:
    """Branches may use the same names, so a tensor is known by its `Value` alone."""
    scope = ChainMap[str, Value]() if outer is None else outer.new_child()
    declared = {each.name: each.type.tensor_type.elem_type for each in [*graph.value_info, *graph.output]}
    stored = initializers(graph)
    scope.update({name: Value(name, element_type(tensor), tensor) for name, tensor in stored.items()})
    scope.update({each.name: Value(each.name, each.type.tensor_type.elem_type) for each in graph.input})
    steps = []
    for node in sorted_nodes(graph.node, given_names(graph) | (set(outer or ()) - _written(graph))):
        inputs = [scope[name] if name else Value("") for name in node.input]
        outputs = [Value(name, declared.get(name, 0)) for name in node.output]
        steps.append(step := Step(node, inputs, outputs, [trace(each, opset, scope) for each in subgraphs(node)]))
        for value in inputs:
            value.readers.append(step)
        _infer_types(step, opset)
        scope.update({value.name: value for value in outputs})
    results = [scope.get(each.name, Value("")) for each in graph.output]
    for value in results:
        value.is_result = True
    return Body(graph, [scope[each.name] for each in graph.input], results, steps)


def _written(graph: GraphProto) -> set[str]:
    return {name for node in graph.node for name in node.output}


def _infer_types(step: Step, opset: int) -> None:
    node, attributes = step.node, {each.name: each for each in step.node.attribute}
    groups: list[list[Value]] = []
    is_standard = node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type, opset)
    schema = onnx.defs.get_schema(node.op_type, opset) if is_standard else None
    if schema and not (
        len(node.input) >= schema.min_input and schema.min_output <= len(node.output) <= schema.max_output
    ):
        raise Error(f"The model is not valid ONNX: node {label(node)!r} has the wrong number of inputs or outputs.")
    if is_constant(node):
        step.outputs[0].stored = constant_value(node)
        step.outputs[0].dtype = element_type(step.outputs[0].stored)
    elif step.op == "Cast" and "to" in attributes:
        step.outputs[0].dtype = attributes["to"].i
    elif step.op == "ConstantOfShape":
        step.outputs[0].dtype = attributes["value"].t.data_type if "value" in attributes else TensorProto.FLOAT
    elif step.bodies:
        first = step.op == "Loop"  # whose body returns its condition first
        groups = [[*pair] for body in step.bodies for pair in zip(step.outputs, body.outputs[first:], strict=False)]
    elif schema:
        by_type: dict[str, list[Value]] = {}
        for formals, values in ((schema.inputs, step.inputs), (schema.outputs, step.outputs)):
            for at, value in enumerate(values if formals else ()):
                by_type.setdefault(formals[min(at, len(formals) - 1)].type_str, []).append(value)
        groups = list(by_type.values())
        for each in schema.type_constraints:
            if each.allowed_type_strs == ["tensor(bool)"]:
                by_type.get(each.type_param_str, []).append(Value("", TensorProto.BOOL))
    elif node.domain in (*STANDARD_DOMAINS, "com.microsoft"):
        alike = [value for at, value in enumerate(step.inputs) if at in _FLOAT_INPUTS.get(node.op_type, ())]
        groups = [alike + step.outputs[: 1 if node.op_type.endswith("LayerNormalization") else None]] if alike else []
    for group in groups:
        dtype = next((value.dtype for value in group if value.dtype), 0)
        for value in group:
            value.dtype = value.dtype or (dtype if value.name else 0)
