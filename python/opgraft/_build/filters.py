"""Stores the filters of convolutions, and of products in TF32, in the order that their kernels read.

A Transpose node gives each filter back. It joins the graft, whose kernels see through it, and a host that runs the
graft's function folds it.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from .._model.attributes import given_attributes
from .._model.constants import Stored, constants, element_type, is_small, values
from .._model.files import Model
from .._model.graphs import STANDARD_DOMAINS, drop_constants, label, names_within, operators_of, reads, unused_name


def store_filters(
    model: Model, operators: Sequence[NodeProto], chosen: Sequence[int], *, tf32: bool
) -> tuple[Sequence[NodeProto], Sequence[int]]:
    """Those of the `chosen` positions in `operators`. Returns both, with the new nodes."""
    graph, fixed = model.proto.graph, constants(model)
    ends = {value.name for value in [*graph.input, *graph.output]}
    taken = set(chosen)
    orders: dict[str, set[tuple[int, ...]]] = defaultdict(set)
    readers = {}
    for index, node in enumerate(operators):
        for position, name in enumerate(reads(node)):
            if name in fixed and name not in ends and not is_small(fixed[name]):
                is_filter = index in taken and position == 1 and _has_filter(node)
                orders[name].add(_order(node, fixed[name], tf32) if is_filter else ())
                readers[name] = node
    # One that anything else reads would be in memory twice.
    moved = {name: order for name, (order, *others) in orders.items() if order and not others}
    if not moved:
        return operators, chosen

    names = names_within(graph)
    for name, order in moved.items():
        stored = unused_name(f"{name}_channels_last", names)
        graph.initializer.append(onnx.numpy_helper.from_array(values(model, fixed[name]).transpose(order), stored))
        node_name = unused_name(f"{label(readers[name])}_filter", names)
        graph.node.insert(0, onnx.helper.make_node("Transpose", [stored], [name], node_name, perm=np.argsort(order)))
    drop_constants(graph, set(moved))
    return operators_of(graph), [*range(len(moved)), *(len(moved) + index for index in chosen)]


def _has_filter(node: NodeProto) -> bool:
    is_known = node.domain in STANDARD_DOMAINS and node.op_type in ("Conv", "ConvTranspose", "DeformConv", "MatMul")
    return is_known and len(node.input) > 1


def _order(node: NodeProto, weight: Stored, tf32: bool) -> tuple[int, ...]:
    """Empty where the filter is best left as it is."""
    shape = weight.dims
    # In TF32, wgmma reads both operands along the sum.
    is_tf32 = tf32 and element_type(weight) == TensorProto.FLOAT
    if node.op_type == "MatMul":
        return (1, 0) if is_tf32 and len(shape) == 2 and math.gcd(*shape) % 8 == 0 else ()
    if math.prod(shape[2:]) == 1:
        return ()
    taps = range(2, len(shape))
    if node.op_type == "Conv" and shape[1] == 1 and given_attributes(node).get("group", 1) != 1:
        return (1, *taps, 0)
    if node.op_type == "ConvTranspose" and is_tf32:
        return (*taps, 1, 0)
    return (0, *taps, 1) if shape[1] % 4 == 0 else ()
