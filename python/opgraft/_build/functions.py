"""Writes each graft's original nodes as a model-local function, which runs wherever our library does not.

Hosts tell functions apart by name alone and the library registers a fixed pool of names, so grafts whose nodes differ
only in their names share one function.
"""

from collections.abc import Mapping, Sequence

import onnx
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto

from .. import _core
from .._constants import Stored, constants, values
from .._core import Error
from .._files import Model
from .._grafts import ATTRIBUTES, DOMAIN, OP_TYPE_PREFIX
from .._graphs import STANDARD_DOMAINS, given_names, graphs_within, inner_nodes, label, standard_opset


def add_functions(model: Model, operators: Sequence[NodeProto], grafts: Sequence[_core.Graft]) -> list[str]:
    """Returns each graft's op type."""
    proto = model.proto
    ours = [function for function in proto.functions if function.domain == DOMAIN]
    op_type_of = {_identity(function): function.name for function in ours}
    taken = {function.name for function in proto.functions}
    taken |= {node.op_type for node in [*proto.graph.node, *inner_nodes(proto)]}
    free = (name for index in range(_core.GRAFT_NAMES) if (name := f"{OP_TYPE_PREFIX}{index}") not in taken)
    prefix, fixed = _unused_prefix(proto), constants(model)

    op_types = []
    for graft in grafts:
        function = _function(model, [operators[index] for index in graft.body], graft, fixed, prefix)
        identity = _identity(function)
        if identity not in op_type_of:
            function.name = op_type_of[identity] = next(free, "")
            if not function.name:
                raise Error(
                    f"Cannot graft {label(operators[graft.members[0]])!r}: a model has room for "
                    f"{_core.GRAFT_NAMES} different grafts, and this one needs more. Choose fewer nodes."
                )
            proto.functions.append(function)
        op_types.append(op_type_of[identity])
    return op_types


def _function(
    model: Model, body: Sequence[NodeProto], graft: _core.Graft, fixed: Mapping[str, Stored], prefix: str
) -> FunctionProto:
    """The function, without a name. Its tensors and nodes are named by position alone."""
    function = FunctionProto(domain=DOMAIN, attribute=ATTRIBUTES)
    function.opset_import.add(domain="", version=standard_opset(model.proto))
    renamed = {name: f"{prefix}input{index}" for index, name in enumerate(graft.inputs)}
    renamed |= {output.name: f"{prefix}output{index}" for index, output in enumerate(graft.outputs)}
    function.input.extend(renamed[name] for name in graft.inputs)
    function.output.extend(renamed[output.name] for output in graft.outputs)

    def rename(name: str) -> str:
        return renamed.setdefault(name, f"{prefix}value{len(renamed)}") if name else ""

    def add(op_type: str, inputs: Sequence[str], outputs: Sequence[str]) -> NodeProto:
        name = f"{op_type}_{len(function.node)}"
        added: NodeProto = function.node.add(op_type=op_type, name=name, input=map(rename, inputs), output=map(rename, outputs))
        return added

    def inline(stored: Stored) -> TensorProto:
        return onnx.numpy_helper.from_array(values(model, stored))

    baked = set(graft.constants)
    for node in body:
        assert node.domain in STANDARD_DOMAINS
        for name in node.input:
            if name in baked and name not in renamed:
                add("Constant", [], [name]).attribute.append(onnx.helper.make_attribute("value", inline(fixed[name])))
        copy = add(node.op_type, node.input, node.output)
        for attribute in sorted(node.attribute, key=lambda attribute: attribute.name):
            is_tensor = attribute.HasField("t")
            copy.attribute.append(onnx.helper.make_attribute(attribute.name, inline(attribute.t)) if is_tensor else attribute)
    return function


def _identity(function: FunctionProto) -> bytes:
    unnamed = FunctionProto(
        input=function.input, output=function.output, node=function.node, opset_import=function.opset_import
    )
    return bytes(unnamed.SerializeToString(deterministic=True))


def _unused_prefix(model: ModelProto) -> str:
    """TensorRT's parser mistakes a function's tensor for an outer one of the same name."""
    names: set[str] = set()
    for graph in [model.graph, *graphs_within(model.graph.node)]:
        names |= given_names(graph) | {name for node in graph.node for name in node.output}
    prefix = "opgraft_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix
