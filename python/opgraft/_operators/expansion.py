"""A function whose nodes hosts cannot be given. They run standard nodes, and its doc string keeps the originals."""

import base64
import binascii
from collections.abc import Sequence

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import FunctionProto, NodeProto

from .._core import Error
from .._model.files import Model
from .._model.graphs import STANDARD_DOMAINS, drop, replace_nodes

# Stored models have these words.
_MARK = "The sparse operators that this function expands, as a FunctionProto in base64: "


def expand_to(function: FunctionProto, standard_nodes: Sequence[NodeProto]) -> None:
    function.doc_string = _MARK + base64.b64encode(function.SerializeToString(deterministic=True)).decode()
    replace_nodes(function, standard_nodes)
    used = {"", *(node.domain for node in function.node)}
    drop(function.opset_import, lambda entry: entry.domain not in used)


def original(function: FunctionProto) -> FunctionProto:
    """The function as it was before `expand_to`, without a name."""
    if not function.doc_string.startswith(_MARK):
        return function
    try:
        restored: FunctionProto = FunctionProto.FromString(base64.b64decode(function.doc_string.removeprefix(_MARK)))
    except (binascii.Error, DecodeError) as error:
        raise Error(f"The function {function.name} is damaged. Build the model again.") from error
    return restored


def with_onnxruntimes_operators(model: Model) -> Model:
    """The model whose functions call ONNX Runtime's own operators again, which is what a graft is timed against."""
    restored = {
        index: own
        for index, function in enumerate(model.proto.functions)
        if (own := original(function)) is not function and all(map(_runs_in_onnxruntime, own.node))
    }
    if not restored:
        return model
    model = model.copy()
    for index, function in restored.items():
        function.name = model.proto.functions[index].name
        model.proto.functions[index].CopyFrom(function)
    return model


def _runs_in_onnxruntime(node: NodeProto) -> bool:
    is_standard = onnx.defs.has(node.op_type) or node.op_type == "SimplifiedLayerNormalization"
    return node.domain == "com.microsoft" or (node.domain in STANDARD_DOMAINS and is_standard)
