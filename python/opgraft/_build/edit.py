"""Puts graft nodes in the place of the nodes that they replace, and tidies what those leave behind."""

import os
from collections.abc import Sequence

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from .. import _core
from .._hosts.tensorrt.casts import is_boundary_cast
from .._model.constants import raise_ir_version
from .._model.grafts import End, make_graft_node
from .._model.graphs import (
    all_nodes,
    drop,
    drop_unread_constants,
    given_names,
    import_domains,
    is_constant,
    label,
    nodes_within,
    reads,
    replace_nodes,
    sorted_nodes,
    tensors_in,
    unused_name,
)
from .._model.merging import stamp_grafts
from .._model.pool import DOMAIN, is_graft

_FUNCTIONS_IR_VERSION = 8


def insert_grafts(
    model: ModelProto,
    operators: Sequence[NodeProto],
    grafting: _core.Grafting,
    op_types: Sequence[str],
    payloads: Sequence[bytes],
) -> None:
    graph = model.graph
    grafts, removed = grafting.grafts, set(grafting.removed)
    names = {node.name for node in nodes_within(graph)}
    in_place_of = {}
    for graft, op_type, payload in zip(grafts, op_types, payloads, strict=True):
        members = [operators[index] for index in sorted(graft.members)]
        members = [member for member in members if not is_boundary_cast(member)] or members
        outputs = [output.name for output in graft.outputs]
        replaces = [label(member) for member in members]
        ends = [_end(end, operators[end.node]) for end in graft.ends]
        name = new_graft_name(members, names)
        node = make_graft_node(name, op_type, graft.inputs, outputs, payload, replaces, ends=ends)
        in_place_of[max(graft.members)] = node

    nodes = [
        in_place_of.get(index, node)
        for index, node in enumerate(operators)
        if index in in_place_of or index not in removed
    ]
    freed = {name for index in removed for name in reads(operators[index])}
    allow_functions(model)
    replace_nodes(graph, sorted_nodes([*filter(is_constant, graph.node), *nodes], given_names(graph)))
    drop_unread_constants(graph, freed)
    existing = tensors_in(graph)
    drop(graph.value_info, lambda value: value.name not in existing)
    describe_tensors(graph, [output for graft in grafts for output in graft.outputs])
    stamp_grafts(model)


def _end(end: _core.End, node: NodeProto) -> End:
    reason = end.reason
    if is_graft(node):
        reason = "it is a graft already"
    elif is_boundary_cast(node):
        reason = "TensorRT passes no bool or uint8 tensor to a plugin"
    return End("before" if end.is_before else "after", label(node), node.op_type, reason)


def new_graft_name(members: Sequence[NodeProto], taken: set[str]) -> str:
    """Such as "/layer.0/LayerNorm/graft_ReduceMean_to_Add": the members' common scope, and what they do."""
    common = os.path.commonprefix([member.name for member in members])  # noqa: RUF071 (these are not paths)
    scope = common[: common.rfind("/") + 1]
    kinds = [member.op_type for member in members]
    if len(members) == 1:
        what = label(members[0]).removeprefix(scope)
    else:
        what = "_".join(kinds) if len(kinds) <= 3 else f"{kinds[0]}_to_{kinds[-1]}"
    return unused_name(f"{scope}graft_{what}", taken)


def allow_functions(model: ModelProto) -> None:
    raise_ir_version(model, _FUNCTIONS_IR_VERSION)
    import_domains(model, [DOMAIN])


def drop_uncalled_functions(model: ModelProto, candidates: set[tuple[str, str]]) -> None:
    """`candidates` are domains and names."""
    uncalled = candidates - {(node.domain, node.op_type) for node in all_nodes(model)}
    drop(model.functions, lambda function: (function.domain, function.name) in uncalled)


def describe_tensors(graph: GraphProto, outputs: Sequence[_core.Declared]) -> None:
    """ONNX Runtime learns the types of a graft's outputs only from the model."""
    described = {value.name: value for value in [*graph.value_info, *graph.output]}
    for output in outputs:
        proven = onnx.helper.make_tensor_value_info(output.name, output.dtype, output.shape)
        if output.name not in described:
            graph.value_info.append(proven)
        elif not described[output.name].type.tensor_type.elem_type:
            described[output.name].type.CopyFrom(proven.type)
        elif not described[output.name].type.tensor_type.HasField("shape") and output.shape is not None:
            described[output.name].type.tensor_type.shape.CopyFrom(proven.type.tensor_type.shape)
