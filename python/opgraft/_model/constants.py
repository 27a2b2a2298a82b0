"""A model's constant tensors, in whichever of ONNX's forms they are stored."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from .._core import Error
from .arrays import FLOAT_TYPES, Array
from .files import Model
from .graphs import drop, free_names, graphs_within, initializer_names, is_constant, label, subgraphs
from .writer import Writer

Stored = TensorProto | SparseTensorProto

# The compiler is given the values of tensors up to this size. The others reach kernels as inputs.
SMALL_ELEMENTS = 1024
# Before this IR version every initializer had to be a graph input too. Since then, one that is can be overridden.
OVERRIDES_IR_VERSION = 4

_INTEGER_CONSTANTS_OPSET = 9
# Each part of an int64 is exact as a float32. Doubles would not do, since TensorRT reads them as float32.
_PARTS = (2**22 - 1, 2**44 - 2**22, -(2**44))
_PLAIN_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


def stored_values(model: Model) -> dict[str, Stored]:
    return stored_in(model.proto.graph)


def initializers(graph: GraphProto) -> dict[str, Stored]:
    found: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    return found | {sparse.values.name: sparse for sparse in graph.sparse_initializer}


def stored_in(graph: GraphProto) -> dict[str, Stored]:
    """Its own initializers and Constant nodes."""
    nodes = (node for node in graph.node if is_constant(node) and node.output)
    return initializers(graph) | {node.output[0]: constant_value(node) for node in nodes}


def constants(model: Model) -> dict[str, Stored]:
    """The stored values that a caller cannot override."""
    can_override = model.proto.ir_version >= OVERRIDES_IR_VERSION
    inputs = {value.name for value in model.proto.graph.input} if can_override else set()
    return {name: stored for name, stored in stored_values(model).items() if name not in inputs}


def nodes_with_constants(model: Model) -> Iterator[tuple[NodeProto, Mapping[str, Stored]]]:
    """The nodes of all graphs, each with the constants that it can read."""

    def walk(graph: GraphProto, fixed: dict[str, Stored]) -> Iterator[tuple[NodeProto, Mapping[str, Stored]]]:
        for node in graph.node:
            yield node, fixed
            for inner in subgraphs(node):
                outer = {name: fixed[name] for name in free_names(inner) if name in fixed}
                yield from walk(inner, outer | stored_in(inner))

    return walk(model.proto.graph, constants(model))


def raise_ir_version(model: ModelProto, version: int) -> None:
    if model.ir_version < OVERRIDES_IR_VERSION <= version:
        # Left among the inputs, these constants would turn into defaults that a caller may override.
        for graph in [model.graph, *graphs_within(model.graph.node)]:
            _drop_initializers_from_inputs(graph)
    model.ir_version = max(model.ir_version, version)


def _drop_initializers_from_inputs(graph: GraphProto) -> None:
    initializers = initializer_names(graph)
    drop(graph.input, lambda value: value.name in initializers)


def constant_value(node: NodeProto) -> Stored:
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, Stored):
            return value
        if plain_type := _PLAIN_TYPES.get(attribute.name.removesuffix("s")):
            return onnx.numpy_helper.from_array(np.array(value, dtype=plain_type))
    raise Error(f"The model is not valid ONNX: the Constant node {label(node)!r} has no value.")


def element_type(stored: Stored) -> int:
    return int(stored.values.data_type if isinstance(stored, SparseTensorProto) else stored.data_type)


def is_small(stored: Stored) -> bool:
    return bool(math.prod(stored.dims) <= SMALL_ELEMENTS)


def values(model: Model, stored: Stored) -> Array:
    if isinstance(stored, TensorProto):
        return model.array(stored)
    present, positions = model.array(stored.values), model.array(stored.indices)
    dense = np.zeros(tuple(stored.dims), present.dtype)
    if positions.ndim == 1:
        dense.reshape(-1)[positions] = present
    else:
        dense[tuple(positions.T)] = present
    return dense


def constant_nodes(tensor: TensorProto, name: str, opset: int, prefix: str) -> list[NodeProto]:
    """Nodes that write the tensor exactly, to `name`. The names of their other tensors start with `prefix`.

    Before opset 9 a Constant node holds only floats, so integers are cast from those, and large ones summed from parts.
    """
    if opset >= _INTEGER_CONSTANTS_OPSET or tensor.data_type in FLOAT_TYPES:
        return [onnx.helper.make_node("Constant", [], [name], value=tensor)]
    write, array = Writer(opset, prefix), onnx.numpy_helper.to_array(tensor)
    if (np.abs(array.astype(np.float64)) <= 2**24).all():
        whole = write.constant(array, TensorProto.FLOAT)
    else:
        parts = (write.constant(array.astype(np.int64) & mask, TensorProto.FLOAT) for mask in _PARTS)
        low, middle, high = (part.to(TensorProto.INT64) for part in parts)
        whole = low + middle + high
    return [*write.nodes, onnx.helper.make_node("Cast", [whole.name], [name], to=tensor.data_type)]
