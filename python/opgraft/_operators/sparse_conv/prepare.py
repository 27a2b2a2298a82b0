"""Brings a model's sparse nodes into the one form that the built-in and the fallback read."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import onnx
from onnx import ModelProto, NodeProto

from ..._messages import listed
from ..._model.constants import constants
from ..._model.files import Model
from ..._model.graphs import (
    STANDARD_DOMAINS,
    all_nodes,
    given_names,
    import_domains,
    is_constant,
    label,
    reads,
    sorted_nodes,
    standard_opset,
)
from ..._model.pool import DOMAIN
from ..._model.writer import LOWEST_OPSET, require_opset
from . import autoware, libspconv
from .operators import (
    CONV,
    DEFAULTS,
    INVERSE,
    POOL,
    TO_DENSE,
    WEIGHT_INPUT,
    attributes_of,
    is_sparse,
    makes_rows,
    node_error,
)
from .rewriting import check_inputs

_MOST = 2**31 - 1
_LEAST = {"pads": 0, "output_padding": 0}
_FLAGS = ("submanifold", "transposed", "from_zero")
_INPUTS = {
    CONV: ["features", "coordinates", "weight"],
    INVERSE: ["features", "coordinates", "targets", "weight"],
    POOL: ["features", "coordinates"],
    TO_DENSE: ["features", "coordinates"],
}


def prepare(model: Model, capacity: int | None, declared: Collection[str] = ()) -> list[NodeProto]:
    """Edits `model`, and returns the nodes that went into sparse ones, which a user may still choose by name.

    `declared` are the op types for which the user has kernels. A file that has those is not converted.
    """
    graph = model.proto.graph
    found = {each: {node.op_type for node in graph.node if each.owns(node)} for each in (libspconv, autoware)}
    conventions = [each for each, op_types in found.items() if op_types and op_types.isdisjoint(declared)]
    if not conventions and not any(map(is_sparse, graph.node)):
        return []
    before = [NodeProto(name=node.name, op_type=node.op_type, output=node.output) for node in graph.node]
    for convention in conventions:
        convention.convert(model)

    # A submanifold layer passes its coordinates on. With one name for them, layers are seen to share a map.
    first_names: dict[str, str] = {}
    for node in sorted_nodes(graph.node, given_names(graph)):
        node.input[:] = [first_names.get(name, name) for name in node.input]
        if is_sparse(node):
            _spell_out(node, capacity)
            if node.op_type == CONV and not makes_rows(node):
                first_names |= {name: node.input[1] for name in node.output[1:2] if name}
    _take_in_biases(model)
    _import_opsets(model.proto)
    after = {(label(node), node.op_type) for node in graph.node}
    return [node for node in before if (label(node), node.op_type) not in after and not is_constant(node)]


def _take_in_biases(model: Model) -> None:
    """Some exporters write a layer's bias as an Add, which would cut the graft in two."""
    graph, fixed = model.proto.graph, constants(model)
    readers = Counter([*(name for node in graph.node for name in reads(node)), *(each.name for each in graph.output)])
    unbiased = {
        node.output[0]: node
        for node in graph.node
        if is_sparse(node) and WEIGHT_INPUT.get(node.op_type) == len(node.input) - 1 and readers[node.output[0]] == 1
    }
    for index, add in reversed(list(enumerate(graph.node))):
        if add.op_type == "Add" and add.domain in STANDARD_DOMAINS and len(add.input) == 2:
            features, bias = sorted(add.input, key=lambda name: name in fixed)
            layer = unbiased.get(features)
            weight = fixed.get(layer.input[-1]) if layer else None
            if layer and weight and bias in fixed and list(fixed[bias].dims) == list(weight.dims[:1]):
                layer.input.append(bias)
                layer.output[0] = add.output[0]
                del graph.node[index]


def _spell_out(node: NodeProto, capacity: int | None) -> None:
    _check_tensors(node)
    attributes = attributes_of(node)
    known = [*DEFAULTS[node.op_type], *(["capacity"] if node.op_type in (CONV, POOL) else [])]
    for name, value in attributes.items():
        if name not in known:
            raise node_error(node, f"it has no attribute {name!r}. Its attributes are {listed(known)}")
        if expected := _expectation(name, value):
            raise node_error(node, f"{name} must be {expected}, and is {'missing' if value is None else value}")
    if attributes.get("submanifold") and attributes["transposed"]:
        raise node_error(node, "it cannot be both submanifold and transposed. Clear one of the two")
    if any(attributes.get("output_padding", ())) and not attributes["transposed"]:
        raise node_error(node, "only a transposed layer has an output_padding. Remove it, or set transposed")

    if not makes_rows(node):
        attributes.pop("capacity", None)
    elif capacity is not None:
        attributes.setdefault("capacity", int(capacity))
    del node.attribute[:]
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in sorted(attributes.items()))


def _check_tensors(node: NodeProto) -> None:
    for names in (node.input, node.output):
        while names and not names[-1]:
            del names[-1]
    required = _INPUTS[node.op_type]
    check_inputs(node, required, ["bias"] if "weight" in required else [])
    most = 3 if node.op_type in (CONV, POOL) else 1
    if not 1 <= len(node.output) <= most:
        raise node_error(node, f"it has {len(node.output)} outputs, and must have {'1 to 3' if most > 1 else 1}")


def _expectation(name: str, value: Any) -> str | None:
    """What the attribute should be, if it is not."""
    if name in _FLAGS:
        return None if _is_within(value, 0, 1) else "0 or 1"
    if name in ("capacity", "batch_size"):
        return None if _is_within(value, 1, _MOST) else f"an integer from 1 to {_MOST}"
    least = _LEAST.get(name, 1)
    if isinstance(value, list) and len(value) == 3 and all(_is_within(each, least, _MOST) for each in value):
        return None
    return f"three integers from {least} to {_MOST}, one for each axis"


def _is_within(value: Any, least: int, most: int) -> bool:
    return hasattr(value, "__index__") and bool(least <= value <= most)


def _import_opsets(model: ModelProto) -> None:
    import_domains(model, [DOMAIN])
    if (opset := standard_opset(model)) < LOWEST_OPSET:
        if any(node.domain in STANDARD_DOMAINS for node in all_nodes(model)):
            require_opset(opset, "A sparse operator")
        if not opset:
            model.opset_import.add(domain="")
    for entry in model.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.domain, entry.version = "", max(entry.version, LOWEST_OPSET)
