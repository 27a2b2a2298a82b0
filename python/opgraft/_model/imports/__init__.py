"""Nodes from outside ONNX's standard, each written once as standard nodes, for its kernel, fallback and reference.

The node itself stays in the model until it is grafted. The compiler sees it as the call of a function, so it is chosen,
left and reported as one node, under its own name.
"""

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto, helper

from ..._core import Error
from ..expansion import TensorType
from ..graphs import needed_nodes
from ..pool import DOMAIN
from ..writer import Writer, require_opset
from . import birds_eye, deformable, microsoft, microsoft_attention, microsoft_quantised, sampling
from .signatures import Import, call

IMPORTS: dict[str, Import] = {
    **birds_eye.IMPORTS,
    **deformable.IMPORTS,
    **microsoft.IMPORTS,
    **microsoft_attention.IMPORTS,
    **microsoft_quantised.IMPORTS,
    **sampling.IMPORTS,
}
"""By "domain::op type", or by the op type alone for any domain, which is how TensorRT finds a plugin."""

# Kernels and the reference need not keep to the model's opset.
_FORMULA_OPSET = 20


def find_import(node: NodeProto) -> Import | None:
    return IMPORTS.get(f"{node.domain}::{node.op_type}") or IMPORTS.get(node.op_type)


def imported_function(
    node: NodeProto, opset: int, types: Sequence[TensorType], *, is_for_compiler: bool = False
) -> FunctionProto:
    """What a node with an import stands for, in a model of this opset. Raises Error, with the reason, to refuse it."""
    require_opset(opset, "its fallback")
    write = Writer(_FORMULA_OPSET, "t", model_opset=opset, is_for_compiler=is_for_compiler)
    inputs, results = call(find_import(node), node, types, write)
    outputs = [result.name if result and name else "" for name, result in zip(node.output, results, strict=False)]
    function = FunctionProto(input=inputs, output=outputs, node=needed_nodes(write.nodes, outputs))
    function.opset_import.add(domain="", version=_FORMULA_OPSET)
    return function


def function_for_compiler(node: NodeProto, opset: int, types: Sequence[TensorType]) -> FunctionProto:
    try:
        return imported_function(node, opset, types, is_for_compiler=True)
    except Error as error:
        return FunctionProto(node=[helper.make_node("Refusal", [], [], domain=DOMAIN, reason=str(error))])


def fallback_nodes(node: NodeProto, opset: int, types: Sequence[TensorType], prefix: str) -> list[NodeProto]:
    """Nodes of the model's own opset to put in the node's place. The names of new tensors start with `prefix`."""
    write = Writer(opset, prefix, model_opset=opset)
    return write.ending_in(call(find_import(node), node, types, write, node.input)[1], node.output)
