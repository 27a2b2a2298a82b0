"""What a node that calls a function stands for. The function is ONNX's own, or one of the model's.

Neither library's inliner serves: onnx.inliner drops default attributes, and both refuse a function of another opset.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, ValueInfoProto

from .attributes import default_attributes
from .graphs import STANDARD_DOMAINS, names_within, nodes_within, rename_within
from .pool import DOMAIN

TensorType = tuple[int, int]
"""An element type and a rank. The type of an absent input is 0."""

_MAX_NESTING = 32


def has_standard_function(node: NodeProto, opset: int) -> bool:
    return node.domain in STANDARD_DOMAINS and _function_version(node.op_type, opset) is not None


def standard_function(node: NodeProto, opset: int, inputs: Sequence[TensorType]) -> FunctionProto | None:
    """ONNX's definition of the operator, with the node's attributes filled in. Some depend on the inputs' types."""
    version = _function_version(node.op_type, opset) if node.domain in STANDARD_DOMAINS else None
    if version is None:
        return None
    schema = onnx.defs.get_schema(node.op_type, opset)
    if any(attribute.name not in schema.attributes for attribute in node.attribute):
        return None
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [
            onnx.helper.make_tensor_type_proto(dtype, [None] * rank) if dtype else onnx.TypeProto()
            for dtype, rank in inputs
        ]
        try:
            text = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), [each.SerializeToString() for each in types]
            )
        except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError):
            return None
    function = FunctionProto.FromString(text)
    return _bound(function, node, default_attributes(schema).values()) if function.node else None


class LocalFunctions:
    """A model's own functions, but for those of its grafts, and those whose calls of each other never end."""

    def __init__(self, model: ModelProto) -> None:
        self._functions = {
            (function.domain, function.name, function.overload): function
            for function in model.functions
            if function.domain not in (DOMAIN, *STANDARD_DOMAINS)
        }

    def body_of(self, node: NodeProto) -> GraphProto | None:
        """A copy, with the node's attributes filled in."""
        if _callee(node) not in self._functions or _callee(node) not in self._ending:
            return None
        function = self._functions[_callee(node)]
        bound = _bound(function, node, function.attribute_proto)
        inputs, outputs = ([ValueInfoProto(name=name) for name in names] for names in (bound.input, bound.output))
        return GraphProto(node=bound.node, input=inputs, output=outputs, value_info=function.value_info)

    def opsets(self, call: NodeProto) -> Sequence[OperatorSetIdProto]:
        return list(self._functions[_callee(call)].opset_import)

    def inlined(self, nodes: Iterable[NodeProto], prefix: str) -> Iterator[NodeProto]:
        """The nodes, with each call replaced by what it stands for. New tensors' names start with `prefix`."""
        for index, node in enumerate(nodes):
            if (body := self.body_of(node)) is None:
                yield node
                continue
            names = {name: f"{prefix}{index}/{name}" for name in names_within(body)}
            names |= {formal.name: actual for formal, actual in zip(body.input, node.input, strict=False)}
            rename_within(body, names)
            yield from self.inlined(body.node, f"{prefix}{index}.")
            for formal, actual in zip(body.output, node.output, strict=False):
                if actual:
                    yield onnx.helper.make_node("Identity", [formal.name], [actual])

    @cached_property
    def _ending(self) -> set[tuple[str, str, str]]:
        calls = {
            key: self._functions.keys() & map(_callee, nodes_within(each)) for key, each in self._functions.items()
        }
        ending: set[tuple[str, str, str]] = set()
        for _ in range(_MAX_NESTING):
            ending = {key for key, callees in calls.items() if callees <= ending}
        return ending


def _callee(node: NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


@cache
def _function_version(op_type: str, opset: int) -> int | None:
    # The installed definition may be out of date in an opset that is newer than it.
    if opset > onnx.defs.onnx_opset_version() or not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
    return max((int(version) for version in versions if version <= opset), default=None)


def _bound(function: FunctionProto, node: NodeProto, defaults: Iterable[AttributeProto]) -> FunctionProto:
    """A copy that refers to no attribute of its caller, nor to an input that the caller leaves out."""
    given = {attribute.name: attribute for attribute in [*defaults, *node.attribute]}
    absent = set(function.input) - {name for name, actual in zip(function.input, node.input, strict=False) if actual}
    body = GraphProto(node=function.node)
    for inner in nodes_within(body):
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for index, attribute in reversed(list(enumerate(inner.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del inner.attribute[index]
    inputs = function.input[: len(node.input)]
    return FunctionProto(input=inputs, output=function.output, opset_import=function.opset_import, node=body.node)
