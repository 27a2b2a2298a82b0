"""Writes out the foreign nodes of a graft's function, so that either host runs it without our library."""

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto

from ... import _core
from ..._model.convert import function_tensors
from ..._model.files import Model
from ..._model.graphs import import_domains, standard_opset
from ..._model.imports import fallback_nodes, find_import
from ..detection import fallback as detection
from ..expansion import expand_to


def is_foreign(node: NodeProto) -> bool:
    return bool(find_import(node)) or detection.is_foreign(node)


def write_out(function: FunctionProto, inputs: Sequence[_core.Declared], model: Model, prefix: str) -> None:
    """`inputs` are those of the graft. `model` gains any domain that the new nodes use."""
    tensors = function_tensors(function, [each.dtype for each in inputs], [each.shape for each in inputs])
    types = {name: (each.dtype, len(each.shape or ())) for name, each in tensors.items()} | {"": (0, 0)}

    opset, nodes = standard_opset(model.proto), list[NodeProto]()
    for index, node in enumerate(function.node):
        if is_foreign(node):
            write = fallback_nodes if find_import(node) else detection.fallback_nodes
            nodes += write(node, opset, [types[name] for name in node.input], f"{prefix}import{index}_")
        else:
            nodes.append(node)
    for holder in (function, model.proto):
        import_domains(holder, (node.domain for node in nodes))
    expand_to(function, nodes)
