"""Describes an ONNX model to the compiler, which knows nothing of protobuf."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import AttributeProto, ModelProto, NodeProto, ValueInfoProto

from .. import _core
from .._arrays import KERNEL_TYPES
from .._constants import Stored, constants, element_type, is_small, values
from .._files import Model
from .._graphs import STANDARD_DOMAINS, captures, declared_shape, label, standard_opset

_Attribute = int | float | str | list[int] | list[float] | _core.Constant

# What ONNX's inference calls a size that it knows nothing about.
_MADE_UP_SIZE = "unk__"


def to_core_graph(model: Model, operators: Sequence[NodeProto], given: Sequence[ValueInfoProto] = ()) -> _core.Graph:
    """`operators` are the main graph's nodes, sorted and without its Constant nodes. `given` count as inputs."""
    graph = model.proto.graph
    fixed = constants(model)
    inputs = [value for value in graph.input if value.name not in fixed] + list(given)
    written = {name for node in operators for name in node.output}
    known = {
        value.name: value
        for value in [*graph.value_info, *graph.output, *_infer(model, operators, inputs, fixed)]
        if value.name in written and value.type.tensor_type.elem_type
    }
    return _core.Graph(
        standard_opset(model.proto),
        [_core.Declared(value.name, value.type.tensor_type.elem_type, declared_shape(value)) for value in inputs],
        [value.name for value in graph.output],
        {name: _constant(model, stored) for name, stored in fixed.items()},
        [_hint(value) for value in known.values()],
        [_node(model, node) for node in operators],
    )


def _infer(
    model: Model, operators: Sequence[NodeProto], inputs: Sequence[ValueInfoProto], fixed: Mapping[str, Stored]
) -> list[ValueInfoProto]:
    """ONNX's own shape inference, on a copy in which large weights are inputs."""
    original = model.proto
    outline = ModelProto(
        ir_version=max(original.ir_version, 4), opset_import=original.opset_import, functions=original.functions
    )
    # Old exporters use domains that they do not import, at which the inference would give up.
    missing = {node.domain for node in operators} - {entry.domain for entry in original.opset_import}
    outline.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in missing - set(STANDARD_DOMAINS))
    outline.graph.node.extend(operators)
    outline.graph.input.extend(inputs)
    outline.graph.output.extend(original.graph.output)
    outline.graph.value_info.extend(original.graph.value_info)
    for name, stored in fixed.items():
        if is_small(stored) and element_type(stored) in KERNEL_TYPES:
            outline.graph.initializer.append(onnx.numpy_helper.from_array(values(model, stored), name))
        else:
            outline.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type(stored), stored.dims))
    # These are only hints, so a model that the inference rejects can do without them.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        inferred = onnx.shape_inference.infer_shapes(outline).graph
        return [*inferred.value_info, *inferred.output]
    return []


def _hint(value: ValueInfoProto) -> _core.Declared:
    shape = declared_shape(value)
    if shape is not None:
        shape = [None if isinstance(size, str) and size.startswith(_MADE_UP_SIZE) else size for size in shape]
    return _core.Declared(value.name, value.type.tensor_type.elem_type, shape)


def _constant(model: Model, stored: Stored) -> _core.Constant:
    dtype = element_type(stored)
    data = values(model, stored).tobytes() if is_small(stored) and dtype in KERNEL_TYPES else None
    return _core.Constant(dtype, list(stored.dims), data)


def _node(model: Model, node: NodeProto) -> _core.Node:
    attributes = {attribute.name: _attribute(model, attribute) for attribute in node.attribute}
    return _core.Node(
        label(node),
        node.op_type,
        "" if node.domain in STANDARD_DOMAINS else node.domain,
        list(node.input),
        list(node.output),
        captures(node),
        {name: value for name, value in attributes.items() if value is not None},
    )


def _attribute(model: Model, attribute: AttributeProto) -> _Attribute | None:
    """None for kinds, such as graphs, that only operators which stay with the host have."""
    match attribute.type:
        case AttributeProto.INT:
            return int(attribute.i)
        case AttributeProto.FLOAT:
            return float(attribute.f)
        case AttributeProto.STRING:
            return str(attribute.s.decode(errors="replace"))
        case AttributeProto.INTS:
            return list(attribute.ints)
        case AttributeProto.FLOATS:
            return list(attribute.floats)
        case AttributeProto.TENSOR:
            return _constant(model, attribute.t)
    return None
