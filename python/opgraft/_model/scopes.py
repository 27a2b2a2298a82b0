"""Shows each subgraph of a model as a model of its own, so that whatever works on a main graph works on all.

The tensors that a subgraph captures become inputs, with the types and sizes that the compiler proves from outside. The
constants that it captures are lent to it as initializers, and stay where they are stored.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from .. import _core
from .constants import constants, raise_ir_version, values
from .control_flow import is_control_flow
from .convert import inferred_graph, to_core_graph
from .files import Model
from .graphs import (
    all_nodes,
    declared_shape,
    drop,
    drop_unread_constants,
    free_names,
    initializer_names,
    names_in,
    names_within,
    operators_of,
    rename_within,
    subgraphs,
    unused_name,
)
from .inference import hinted_shape
from .pool import is_graft


@dataclass(frozen=True)
class Scope:
    model: Model
    obstacle: str = ""
    """Why no node in it can be grafted."""
    never_runs: bool = False


def scopes(model: Model) -> Iterator[Scope]:
    """The model, and then its subgraphs, outer ones first. An edit reaches the model when the iteration goes on."""
    if not any(any(subgraphs(node)) for node in model.proto.graph.node):
        yield Scope(model)
        return
    inferred = inferred_graph(model, operators_of(model.proto.graph))
    yield from _walk(Scope(model), inferred, names_within(model.proto.graph))


def _walk(scope: Scope, inferred: GraphProto, taken: set[str], lent: Sequence[TensorProto] = ()) -> Iterator[Scope]:
    """`inferred` is the graph as ONNX's inference, and so a host, sees it within the whole model."""
    model, graph = scope.model, scope.model.proto.graph
    operators = operators_of(graph)
    outer: dict[tuple[str, ...], list[_core.Subgraph]] = {}
    if any(map(is_control_flow, operators)):  # before an edit hides what is known
        found = _core.infer_subgraphs(to_core_graph(model, operators))
        outer = {tuple(operators[at].output): each for at, each in found.items()}
    holders = {tuple(node.output): node for node in inferred.node if any(subgraphs(node))}
    before = names_in(graph)
    yield scope

    # A new name, or a lent one that has new values, must not be that of a tensor in another graph.
    own = {tensor.name: tensor for tensor in graph.initializer}
    changed = {tensor.name for tensor in lent if own.get(tensor.name, tensor) != tensor}
    renamed = {name: unused_name(name, taken) for name in sorted(names_in(graph) - before | changed)}
    if any(old != new for old, new in renamed.items()):
        rename_within(graph, renamed, with_nodes=True)

    captured: set[str] = set()
    for node in (node for node in graph.node if tuple(node.output) in holders and not is_graft(node)):
        facts, views = outer.get(key := tuple(node.output), []), list(subgraphs(holders[key]))
        for index, (subgraph, view) in enumerate(zip(subgraphs(node), views, strict=True)):
            captured.update(free_names(subgraph))
            inner, borrowed = _lifted(model, subgraph, facts[index].inputs if facts else [])
            obstacle = scope.obstacle or ("" if facts else f"it is inside a {node.op_type} node")
            never_runs = scope.never_runs or bool(facts and facts[index].never_runs)
            yield from _walk(Scope(inner, obstacle, never_runs), view, taken, borrowed)
            _put_back(inner.proto, borrowed, model.proto, node, subgraph, view)
    drop_unread_constants(graph, captured)


def _lifted(model: Model, graph: GraphProto, inputs: Sequence[_core.Declared]) -> tuple[Model, list[TensorProto]]:
    """Also returns the constants that are lent to it."""
    whole, fixed, free = model.proto, constants(model), free_names(graph)
    proto = ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions)
    # Only their names count: they keep the op types of grafts in other graphs from being handed out again.
    elsewhere = {node.op_type for node in all_nodes(whole) if is_graft(node)} - {each.name for each in whole.functions}
    proto.functions.extend(FunctionProto(name=name, domain="reserved") for name in sorted(elsewhere))
    proto.graph.CopyFrom(graph)
    known = {each.name: each for each in inputs if each.dtype}
    drop(proto.graph.input, lambda value: value.name in initializer_names(graph))
    proto.graph.input.extend(ValueInfoProto(name=name) for name in free if name not in fixed)
    for value in proto.graph.input:
        if each := known.get(value.name):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(each.dtype, each.shape))
    lent = []
    for name, stored in ((name, fixed[name]) for name in free if name in fixed):
        is_dense = isinstance(stored, TensorProto)
        proto.graph.initializer.append(stored if is_dense else onnx.numpy_helper.from_array(values(model, stored)))
        proto.graph.initializer[-1].name = name
        lent.append(stored if is_dense and stored.name == name else copy.deepcopy(proto.graph.initializer[-1]))
    return replace(model, proto=proto, path=None), lent


def _put_back(
    inner: ModelProto,
    lent: Sequence[TensorProto],
    outer: ModelProto,
    holder: NodeProto,
    graph: GraphProto,
    view: GraphProto,
) -> None:
    edited, borrowed = inner.graph, {tensor.name for tensor in lent}
    if edited.node == graph.node:
        return
    raise_ir_version(outer, inner.ir_version)
    domains, functions = {each.domain for each in outer.opset_import}, {(f.domain, f.name) for f in outer.functions}
    outer.opset_import.extend(each for each in inner.opset_import if each.domain not in domains)
    outer.functions.extend(each for each in inner.functions if each.node and (each.domain, each.name) not in functions)

    # A host refuses a model if a branch that never runs cannot take the sizes that it knows. So it learns no new ones.
    seen = {value.name: hinted_shape(value) for value in [*view.value_info, *view.output]}
    stated = {value.name for value in graph.value_info}
    for value in (value for value in edited.value_info if value.name not in stated):
        ours, theirs = declared_shape(value), seen.get(value.name)
        agree = ours is not None and theirs is not None and len(ours) == len(theirs)
        _set_shape(
            value, [a if a == b else None for a, b in zip(ours or [], theirs or [], strict=True)] if agree else None
        )
    # Nor does it lose what it knew of the outputs: Scan needs their shapes, and so does a Loop that makes no trip.
    for value, old, known in zip(edited.output, graph.output, view.output, strict=True):
        if not value.type.WhichOneof("value"):
            value.type.CopyFrom(known.type)
        if declared_shape(old) is None and (seen[known.name] is not None or holder.op_type == "If"):
            _set_shape(value, seen[known.name])

    old = {tensor.name: tensor for tensor in graph.initializer}
    same = {tensor.name for tensor in edited.initializer if old.get(tensor.name) == tensor}
    drop(graph.initializer, lambda tensor: tensor.name not in same)
    graph.initializer.extend(tensor for tensor in edited.initializer if tensor.name not in same | borrowed)
    for field in ("node", "sparse_initializer", "value_info", "output"):
        graph.ClearField(field)
        getattr(graph, field).extend(getattr(edited, field))


def _set_shape(value: ValueInfoProto, shape: Sequence[int | str | None] | None) -> None:
    if value.type.HasField("tensor_type"):
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
