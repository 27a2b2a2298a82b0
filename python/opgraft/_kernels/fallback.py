"""Turns an ONNX reference into the graph of a graft's function: flat, with its attributes in, at the model's opset."""

from collections.abc import Iterable, Iterator
from typing import Any

import onnx
import onnx.parser
import onnx.version_converter
from onnx import FunctionProto, ModelProto, NodeProto, TensorProto, helper

from .._core import Error
from .._messages import counted
from .._model.constants import constant_value
from .._model.convert import operator_version
from .._model.graphs import STANDARD_DOMAINS, all_nodes, as_function, is_constant, nodes_within, standard_opset
from .._model.writer import counting_nodes
from .binding import Bound, fixed_sizes

_DOMAIN = "dev.opgraft.reference"
_ONNX_FAILURES = (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def is_onnx_reference(reference: Any) -> bool:
    return isinstance(reference, FunctionProto | ModelProto | str) or hasattr(reference, "to_function_proto")


def fallback_model(bound: Bound, node: NodeProto, model: ModelProto) -> ModelProto | None:
    """A model from the present inputs to the outputs. It may raise `model`'s opset, where that changes no node."""
    functions = _functions(bound, node, model)
    if not functions:
        return None
    kernel, main = bound.kernel, functions[0]
    if not len(bound.inputs) <= len(main.input) <= len(kernel.inputs) or len(main.output) != len(kernel.outputs):
        raise Error(
            f"its reference has {counted(len(main.input), 'input')} and {counted(len(main.output), 'output')}, but "
            f"the declaration has {len(kernel.inputs)} and {len(kernel.outputs)}."
        )
    inputs = [name if bound.names[name] else "" for name in kernel.inputs][: len(main.input)]
    call = helper.make_node(main.name, inputs, list(kernel.outputs), domain=main.domain, overload=main.overload or None)
    accepted = {*main.attribute, *(attribute.name for attribute in main.attribute_proto)}
    call.attribute.extend(_attribute(name, value) for name, value in bound.attributes.items() if name in accepted)
    taken = [helper.make_tensor_value_info(each.name, each.dtype, fixed_sizes(each.shape)) for each in bound.inputs]
    given = [helper.make_tensor_value_info(each.name, each.dtype, bound.known_shape(each)) for each in bound.outputs]
    versions = {"": standard_opset(model) or 13, main.domain: 1} | {
        "" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version
        for function in reversed(functions)
        for entry in function.opset_import
    }
    opsets = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    graph = helper.make_graph([call, *_counting(bound)], "reference", taken, given)
    try:
        flat = _inlined(helper.make_model(graph, opset_imports=opsets, functions=functions))
        onnx.checker.check_model(flat, full_check=True)
    except _ONNX_FAILURES as error:
        raise Error(f"its ONNX reference does not suit it: {str(error).strip()}") from None
    return _at_opset_of(flat, model)


def _counting(bound: Bound) -> Iterator[NodeProto]:
    """Reads each count from the shape of an output that has it."""
    sources = {
        exact[1]: (each, exact[0]) for each, exact in zip(bound.outputs, bound.exact_sizes, strict=True) if exact
    }
    for index, (output, axis) in sources.items():
        count = bound.outputs[index].name
        yield from counting_nodes(output.name, axis, count, TensorProto.INT32, f"{count}.")


def _inlined(model: ModelProto) -> ModelProto:
    """With onnx-ir, since onnx.inliner drops the default attributes of the functions that it inlines."""
    import onnx_ir as ir  # slow to import
    from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass

    pruned = RemoveUnusedFunctionsPass()(ir.from_proto(model))  # type: ignore[no-untyped-call, unused-ignore]
    flat: ModelProto = ir.to_proto(InlinePass()(pruned).model)
    return flat


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS if value == () else None)


def _functions(bound: Bound, node: NodeProto, model: ModelProto) -> list[FunctionProto]:
    """The reference, and then what it may call. The model's own meaning of the node serves if there is no other."""
    reference = bound.kernel.reference
    if isinstance(reference, str):
        reference = _parse(reference)
    if isinstance(reference, FunctionProto):
        return [reference]
    if isinstance(reference, ModelProto):
        main = as_function(reference.graph, reference.opset_import)
        main.domain, main.name = _DOMAIN, "Reference"
        return [main, *reference.functions]
    if is_onnx_reference(reference):
        return [reference.to_function_proto(), *_called_by(reference)]
    key = (node.domain, node.op_type, node.overload)
    if own := [each for each in model.functions if (each.domain, each.name, each.overload) == key]:
        return [own[0], *(each for each in model.functions if each is not own[0] and each != own[0])]
    if (
        node.domain in STANDARD_DOMAINS
        and onnx.defs.has(node.op_type)
        and len(node.output) == len(bound.kernel.outputs)
    ):
        inputs = [f"input{index}" for index in range(len(node.input))]
        copy = helper.make_node(node.op_type, inputs, [f"output{index}" for index in range(len(node.output))])
        copy.attribute.extend(node.attribute)
        opsets = [helper.make_opsetid("", standard_opset(model))]
        return [helper.make_function(_DOMAIN, "Reference", inputs, copy.output, [copy], opsets)]
    return []


def _called_by(script: Any) -> list[FunctionProto]:
    called = script.function_ir.get_called_functions().values()
    return [each if isinstance(each, FunctionProto) else each.to_function_proto() for each in called]


def _parse(text: str) -> FunctionProto | ModelProto:
    failures = []
    for parser in (onnx.parser.parse_function, onnx.parser.parse_model):
        try:
            return parser(text)
        except onnx.parser.ParseError as error:
            failures.append(error.args[0].decode() if isinstance(error.args[0], bytes) else str(error))
    raise Error(f"its reference is not a function or a model in ONNX's text syntax: {failures[0]}")


def _at_opset_of(reference: ModelProto, model: ModelProto) -> ModelProto:
    """Hosts read a function's nodes at the model's opset, whatever the function says."""
    own, wanted = standard_opset(reference), standard_opset(model)
    nodes = nodes_within(reference.graph)
    if wanted and _mean_the_same(nodes, own, wanted):
        return reference
    if own > wanted and _mean_the_same(all_nodes(model), wanted, own):
        for holder in [model, *model.functions]:
            others = [entry for entry in holder.opset_import if entry.domain not in STANDARD_DOMAINS]
            del holder.opset_import[:]
            holder.opset_import.extend([helper.make_opsetid("", own), *others])
        return reference
    for node in nodes:
        if is_constant(node) and isinstance(value := constant_value(node), onnx.TensorProto):
            node.attribute[0].CopyFrom(helper.make_attribute("value", value))  # the one form that the converter reads
    try:
        return onnx.version_converter.convert_version(reference, wanted)
    except (*_ONNX_FAILURES, onnx.version_converter.ConvertError) as error:
        raise Error(
            f"its reference is written for opset {own}, and cannot be converted to the model's, {wanted}: "
            f"{str(error).rpartition('failed: ')[2].strip()}. Write it for opset {wanted}."
        ) from None


def _mean_the_same(nodes: Iterable[NodeProto], one: int, other: int) -> bool:
    return all(operator_version(node, one) == operator_version(node, other) for node in nodes)
