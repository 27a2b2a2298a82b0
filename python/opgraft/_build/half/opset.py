"""Raises a model's opset to one whose operators have the half type."""

import onnx.version_converter

from ..._core import Error
from ..._model.constants import stored_in
from ..._model.convert import outline_of
from ..._model.files import Model
from ..._model.graphs import STANDARD_DOMAINS, is_constant, operators_of, replace_nodes, standard_opset


def raise_opset(model: Model, opset: int, purpose: str) -> None:
    """ONNX's converter gets only an outline, since it drops some forms of weights."""
    proto, graph = model.proto, model.proto.graph
    problem = f"{purpose} needs opset {opset}, and the model's, {standard_opset(proto)}, cannot be converted to that"
    if proto.functions:
        raise Error(f"{problem} while it has grafts or functions. Build from the original model.")
    outline = outline_of(model, operators_of(graph))
    try:
        converted = onnx.version_converter.convert_version(outline, opset).graph
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"{problem}: {str(error).strip().rstrip('.')}. Export it for a newer opset.") from error
    known = stored_in(graph).keys()
    replace_nodes(graph, [*filter(is_constant, graph.node), *converted.node])
    graph.initializer.extend(each for each in converted.initializer if each.name not in known)
    for entry in proto.opset_import:
        entry.version = opset if entry.domain in STANDARD_DOMAINS else entry.version
