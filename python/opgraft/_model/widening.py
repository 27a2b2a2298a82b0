"""Restates bfloat16 in float32 for ONNX Runtime's CPU provider, which does that by itself only for float16."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, shape_inference

from .excerpts import without_grafts
from .files import Model
from .graphs import STANDARD_DOMAINS, all_nodes, names_within, replace_nodes, stored_tensors, subgraphs, unused_name

_NARROW, _WIDE = TensorProto.BFLOAT16, TensorProto.FLOAT


def widened(model: Model) -> Model:
    """Its inputs and outputs keep their types, and a Cast to bfloat16 still rounds. Most models need no copy."""
    proto, nodes = model.proto, all_nodes(model.proto)
    types = {each.type.tensor_type.elem_type for each in proto.graph.input}
    types |= {each.data_type for each in stored_tensors(proto)}
    if _NARROW not in types and not any(map(_makes_bfloat16, nodes)):
        return model
    # The types of other operators are not ours to change.
    known = {*STANDARD_DOMAINS, "com.microsoft"}
    functions = {(each.domain, each.name) for each in proto.functions}
    if any(n.op_type == "BitCast" or not (n.domain in known or (n.domain, n.op_type) in functions) for n in nodes):
        return model
    proto = copy.deepcopy(proto) if (plain := without_grafts(model)) is model else plain.proto
    if any(_makes_bfloat16(node) for function in proto.functions for node in function.node):
        return model
    if not all(each.type.WhichOneof("value") for each in proto.graph.output):  # as those of an excerpt
        proto = shape_inference.infer_shapes(proto)
        if not all(each.type.WhichOneof("value") for each in proto.graph.output):
            return model
    _widen(proto.graph, {}, names_within(proto.graph), is_main=True)
    return replace(model, proto=proto, path=None)


def _widen(graph: GraphProto, outer: Mapping[str, str], taken: set[str], *, is_main: bool) -> None:
    wide, edited = dict(outer), list[NodeProto]()

    def add_cast(source: str, target: str, dtype: int) -> None:
        edited.append(helper.make_node("Cast", [source], [target], to=dtype))

    def add_source(name: str) -> None:
        add_cast(name, wide.setdefault(name, unused_name(f"{name}_float32", taken)), _WIDE)

    inputs = [each.name for each in graph.input if is_main and each.type.tensor_type.elem_type == _NARROW]
    results = {each.name for each in graph.output if is_main and each.type.tensor_type.elem_type == _NARROW}
    for name in dict.fromkeys([*inputs, *(each.name for each in graph.initializer if each.data_type == _NARROW)]):
        add_source(name)
    for node in graph.node:
        node.input[:] = [wide.get(name, name) for name in node.input]
        for inner in subgraphs(node):
            _widen(inner, wide, taken, is_main=False)
        narrowed = [] if _makes_bfloat16(node) else [name for name in node.output if name in results]
        wide |= {name: unused_name(f"{name}_float32", taken) for name in narrowed}
        node.output[:] = [wide.get(name, name) for name in node.output]
        edited.append(node)
        for name in narrowed:
            add_cast(wide[name], name, _NARROW)
        if _makes_bfloat16(node):
            add_source(node.output[0])
    for value in [*graph.value_info, *([] if is_main else [*graph.input, *graph.output])]:
        value.name = wide.get(value.name, value.name)
        if value.type.tensor_type.elem_type == _NARROW:
            value.type.tensor_type.elem_type = _WIDE
    replace_nodes(graph, edited)


def _makes_bfloat16(node: NodeProto) -> bool:
    return any(map(_names_bfloat16, node.attribute))


def _names_bfloat16(attribute: AttributeProto) -> bool:
    return (attribute.i if attribute.name in ("to", "dtype", "output_dtype") else attribute.t.data_type) == _NARROW
