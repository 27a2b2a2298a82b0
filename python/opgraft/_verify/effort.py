"""What it takes to check a graft at some sizes, which the tensors inside it may decide rather than those round it."""

import math
from collections.abc import Sequence
from contextlib import suppress

from onnx import NodeProto

from .._core import Error
from .._model.attributes import given_attributes
from .._model.convert import function_tensors, likely_shapes
from .._model.grafts import Graft
from .._operators.recurrent.samples import RECURRENT
from .rounding import PRODUCTS

# A function may compute this many tensors of the largest size.
_NODES = 32
# How many terms of a product take as long as one element of another node. On a GPU that is the reference's time.
_TERMS = {"cuda": 256, "emulator": 8}
# The reference takes a Scan's steps one by one, and each costs as much as this many elements.
_STEP_ELEMENTS = 30_000


def inner_elements(graft: Graft, is_weight: Sequence[bool], device: str, shapes: Sequence[Sequence[int]]) -> int:
    """The size of the largest tensor in the graft's function, or the like for all its work if that is more."""
    if (function := graft.function) is None:
        return 0
    known = {name: list(shape) for name, shape in zip(function.input, shapes, strict=False)}
    varying = {name for name, weight in zip(function.input, is_weight, strict=False) if not weight}
    largest = work = 0
    with suppress(Error):  # the reference says what is wrong with it
        known |= likely_shapes(function_tensors(function, graft.program.input_dtypes, shapes))
        for node in function.node:
            if varying.intersection(node.input):
                varying.update(node.output)
                elements = max(math.prod(known.get(name, [])) for name in node.output)
                largest = max(largest, elements)
                work += _scan_steps(node, known) * _STEP_ELEMENTS
                work += elements + elements * _terms(node, known) // _TERMS.get(device, 1)
    return max(largest, work // _NODES)


def _scan_steps(node: NodeProto, shapes: dict[str, list[int]]) -> int:
    if node.op_type != "Scan":
        return 0
    axis = given_attributes(node).get("scan_input_axes", [0])[-1]
    return int(shapes[node.input[-1]][axis]) if shapes.get(node.input[-1]) else 0


def _terms(node: NodeProto, shapes: dict[str, list[int]]) -> int:
    """About how many make one element of its result."""
    if node.op_type in RECURRENT:
        weights = (shapes.get(name, []) for name in node.input[1:3])
        return 4 * sum(math.prod(shape[-1:]) for shape in weights)  # for each gate, a row of W and of R
    if node.op_type not in PRODUCTS:
        return 0
    if node.op_type == "QLinearConv":
        return math.prod(shapes.get(node.input[3], [])[1:])
    if "Conv" in node.op_type:
        return math.prod(shapes.get(node.input[1], [])[1:])
    return math.prod(shapes.get(node.input[0], [])[-1:])
