"""Rewrites the Loop in which torchvision's Mask R-CNN pastes each mask into an image, as nodes for all masks at once.

Each trip of that loop reads sizes back from the GPU, and copies all the images so far. It takes most of the model's
time, and grafting its nodes one by one would change neither.
"""

from collections.abc import Callable

from onnx import GraphProto, ModelProto, NodeProto, helper

from .._model.arrays import Array, onnx_type
from .._model.constants import constants, stored_in
from .._model.files import Model
from .._model.graphs import STANDARD_DOMAINS, drop, label, names_read, names_within, standard_opset, subgraphs
from .._model.matching import Matcher, Node, Pattern
from .._model.writer import FLOAT, INT64, LOWEST_OPSET, Term, Writer
from .calls import Inlined

_END = 2**63 - 1


def replace_mask_loops(model: Model, is_wanted: Callable[[NodeProto], bool]) -> Inlined:
    """In the main graph. A loop that differs in any node stays."""
    replaced: Inlined = []
    nodes = model.proto.graph.node
    for at in reversed(range(len(nodes))):
        if nodes[at].op_type == "Loop" and is_wanted(nodes[at]) and (operands := _operands(model, nodes[at])):
            loop = nodes.pop(at)
            written = _written(model.proto, loop, operands)
            for node in reversed(written):
                nodes.insert(at, node)
            replaced.append((loop, written))
    _drop_unread(model.proto.graph, {name for loop, _ in replaced for name in loop.input})
    return replaced


def _drop_unread(graph: GraphProto, names: set[str]) -> None:
    """The nodes that write only these, if nothing reads them, and so on upwards."""
    while names:
        names -= names_read(graph)
        unread = [node for node in graph.node if names.issuperset(node.output)]
        names = {name for node in unread for name in node.input}
        drop(graph.node, unread.__contains__)


def _operands(model: Model, loop: NodeProto) -> dict[str, str | Array] | None:
    """The masks, the boxes, and the images' height and width, if this is such a loop."""
    body = next(subgraphs(loop), None)
    if loop.domain not in STANDARD_DOMAINS or standard_opset(model.proto) < LOWEST_OPSET or body is None:
        return None
    if (len(loop.input), len(loop.output), len(body.input), len(body.output)) != (3, 1, 3, 2):
        return None
    fixed = constants(model) | stored_in(body)
    matcher = Matcher(model, [*model.proto.graph.node, *body.node], fixed)
    matcher.bound |= {"trip": body.input[0].name, "before": body.input[2].name}
    trips, starts, start = loop.input
    empty = Node("ConstantOfShape", _joined([0], _listed("height"), _listed("width")), value=...)
    if not (
        matcher.matches(_joined("before", _listed(_one_image())), body.output[1].name)
        and all(matcher.matches(True, name) for name in (starts, body.output[0].name))
        and matcher.matches(_size("masks", 0), trips)
        and (matcher.matches(None, start) or matcher.matches(empty, start))
    ):
        return None
    # The exporter's only fills are the ones of an Expand's shape, and the zeros round a mask.
    fills = (node.attribute[0].t for node in body.node if node.op_type == "ConstantOfShape" and node.attribute)
    if any(model.array(fill).item() != (fill.data_type == INT64) for fill in fills):
        return None
    operands = {name: matcher.bound[name] for name in ("masks", "boxes", "height", "width")}
    inner = {name for node in body.node for name in node.output} | {value.name for value in body.input}
    return None if any(isinstance(each, str) and each in inner for each in operands.values()) else operands


# What the exporter writes.


def _listed(x: Pattern) -> Node:
    return Node("Unsqueeze", x, axes=[0])


def _joined(*parts: Pattern, axis: int = 0) -> Node:
    return Node("Concat", *parts, axis=axis)


def _item(x: Pattern, index: Pattern) -> Node:
    return Node("Gather", x, index, axis=0)


def _size(x: Pattern, axis: int) -> Node:
    return _item(Node("Shape", x), axis)


def _extreme(how: str, *parts: Pattern) -> Node:
    return Node(f"Reduce{how}", _joined(*parts), keepdims=0)


def _fill(*sizes: Pattern) -> Node:
    return Node("ConstantOfShape", _joined(*map(_listed, sizes)), value=...)


def _one_image() -> Node:
    mask, box = _item(_item("masks", "trip"), 0), _item("boxes", "trip")
    shape = Node("Reshape", _joined([1], [1], _listed(_size(mask, 0)), _listed(_size(mask, 1))), [-1])
    ones = Node("ConstantOfShape", Node("Shape", shape), value=...)
    image = Node("Expand", mask, Node("Where", Node("Equal", shape, Node("Mul", ones, -1)), ones, shape))

    axes = [(_item(box, 1), _item(box, 3), "height"), (_item(box, 0), _item(box, 2), "width")]
    extents = (_listed(_extreme("Max", Node("Add", Node("Sub", high, low), [1]), [1])) for low, high, _ in axes)
    sizes = _joined(Node("Slice", Node("Shape", image), [0], [2], [0]), Node("Cast", _joined(*extents), to=INT64))
    how = {"mode": "linear", "coordinate_transformation_mode": "half_pixel", "nearest_mode": ..., "cubic_coeff_a": ...}
    part = _item(_item(Node("Resize", image, None, None, sizes, **how), 0), 0)

    spans = []
    for axis, (low, high, size) in enumerate(axes):
        first, end = _extreme("Max", _listed(low), [0]), _extreme("Min", Node("Add", _listed(high), [1]), _listed(size))
        part = Node("Slice", part, _listed(Node("Sub", first, low)), _listed(Node("Sub", end, low)), [axis], [1])
        spans.append((first, Node("Sub", size, end)))
    above, below = (_fill(rows, _size(part, 1)) for rows in spans[0])
    column = _joined(above, Node("Cast", part, to=FLOAT), below)
    column = Node("Slice", Node("Slice", column, [0], _listed("height"), [0], [1]), [0], [_END], [1], [1])
    left, right = (_fill(_size(column, 0), columns) for columns in spans[1])
    whole = Node("Slice", _joined(left, column, right, axis=1), [0], [_END], [0], [1])
    return Node("Slice", whole, [0], _listed("width"), [1], [1])


# What takes its place.


def _written(model: ModelProto, loop: NodeProto, operands: dict[str, str | Array]) -> list[NodeProto]:
    prefix, taken, opset = f"{label(loop)}/", names_within(model.graph), standard_opset(model)
    while any(prefix in name for name in taken):
        prefix += "_"
    write = Writer(opset, prefix)
    masks, boxes, height, width = (
        Term(write, each, INT64) if isinstance(each, str) else write.constant(each, onnx_type(each))
        for each in operands.values()
    )
    images = _pasted(masks.to(FLOAT).take(0, axis=1), boxes, height, width)
    return [*write.nodes, helper.make_node("Identity", [images.name], loop.output, loop.name)]


def _pasted(masks: Term, boxes: Term, height: Term, width: Term) -> Term:
    """Resizes along the rows first, which leaves a small tensor, and then blends whole rows of that."""
    count, rows, columns = (masks.size(axis) for axis in range(3))
    boxes = boxes.slice(0, 0, count)

    left, right, share, is_inside = (each.unsqueeze(1) for each in _samples(boxes, 0, width, columns))
    near, far = (masks("GatherElements", at.expand(count, rows, width.reshape(1)), axis=2) for at in (left, right))
    lines = (near + (far - near) * share).where(is_inside, 0)("Flatten", axis=2)

    upper, lower, share, is_inside = _samples(boxes, 1, height, rows)
    first = (boxes.count_to(count) * rows).unsqueeze(1)
    near, far = lines.take(first + upper), lines.take(first + lower)
    return (near + (far - near) * share.unsqueeze(2)).where(is_inside.unsqueeze(2), 0)


def _samples(boxes: Term, axis: int, pixels: Term, cells: Term) -> tuple[Term, Term, Term, Term]:
    """For each box and pixel: the mask's two nearest cells, the second one's share, and whether the box has the pixel.

    Places are whole multiples of 1 / (2 x extent), so that they are exact in a model of any float type.
    """
    low = boxes.slice(1, axis, axis + 1)
    offset, extent = boxes.count_to(pixels.reshape(1)) - low, boxes.slice(1, axis + 2, axis + 3) - low + 1
    is_inside = (offset > -1) & (offset < extent)
    unit = extent.where(extent > 0, 1) * 2
    place = (offset * 2 + 1) * cells - extent
    place = place.where(is_inside & (place > 0), 0)
    cell = place / unit
    following = (cell + 1).where(cell + 1 < cells, cell)
    return cell, following, (place - cell * unit).to(FLOAT) / unit.to(FLOAT), is_inside
