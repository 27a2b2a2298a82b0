"""Standard nodes for the detectors' foreign ones, so that a host without our library can run their grafts.

Suppression is a Loop over all lists at once, each trip of which keeps the best box that is left in every list.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto

from ..._model.attributes import given_attributes
from ..._model.expansion import TensorType
from ..._model.graphs import label
from ..._model.writer import FLOAT, INT32, INT64, Term, Writer, loop, require_opset
from .rules import EFFICIENT, NO_LIMIT, PILLARS, SUPPRESSIONS, Rules, pillar_grid, read_rules

Box = list[Term]
"""A tensor for each of its numbers."""


def is_foreign(node: NodeProto) -> bool:
    return node.op_type in (*SUPPRESSIONS, PILLARS) and node.op_type != "NonMaxSuppression"


def fallback_nodes(node: NodeProto, opset: int, types: Sequence[TensorType], prefix: str) -> list[NodeProto]:
    require_opset(opset, f"Cannot graft {label(node)!r}: its fallback")
    write, attributes = Writer(opset, prefix), given_attributes(node)
    inputs = [Term(write, name, *each) for name, each in zip(node.input, types, strict=True) if name]
    outputs = _pillars(attributes, *inputs) if node.op_type == PILLARS else _suppress(node.op_type, attributes, *inputs)
    return write.ending_in(outputs, node.output)


def _at_least(x: Term, least: float) -> Term:
    return (x > least) | x.equals(least)


def _clamp(x: Term, limit: Term) -> Term:
    return x("Max", limit("Neg"))("Min", limit)


def _in_order(box: Box) -> Box:
    return [box[at % 2]("Min" if at < 2 else "Max", box[at % 2 + 2]) for at in range(4)]


def _decoded(box: Box, anchor: Box | None, rules: Rules) -> Box:
    if anchor and rules.is_centred:
        box = [box[at] * anchor[at + 2] + anchor[at] for at in (0, 1)] + [box[at]("Exp") * anchor[at] for at in (2, 3)]
    elif anchor:
        box = [one + other for one, other in zip(_in_order(box), _in_order(anchor), strict=True)]
    return [box[at] + box[at + 2] * half for half in (-0.5, 0.5) for at in (0, 1)] if rules.is_centred else box


def _upright_overlap(a: Box, b: Box) -> Term:
    width, height = ((a[at + 2]("Min", b[at + 2]) - a[at]("Max", b[at]))("Relu") for at in (0, 1))
    shared = width * height
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _rotated_overlap(a: Box, b: Box) -> Term:
    """By the integral of kernels/detection/boxes.cuh, in the frame of `a`."""
    width, height, other_width, other_height = ((each * 0.5)("Relu") for each in (*a[2:4], *b[2:4]))
    dx, dy, cosine, sine = b[0] - a[0], b[1] - a[1], a[4]("Cos"), a[4]("Sin")
    x, y, c, s = dx * cosine + dy * sine, dy * cosine - dx * sine, (b[4] - a[4])("Cos"), (b[4] - a[4])("Sin")
    halves = [(other_width * u, other_height * v) for u, v in ((1, 1), (1, -1), (-1, -1), (-1, 1))]
    corners = [(x + u * c - v * s, y + u * s + v * c) for u, v in halves]
    total = x.like(0)
    for (px, py), (qx, qy) in zip(corners, [*corners[1:], corners[0]], strict=True):
        x0, x1 = _clamp(px, width), _clamp(qx, width)
        y0, y1 = (py + (each - px) / (qx - px) * (qy - py) for each in (x0, x1))
        low, high = y0("Min", y1), y0("Max", y1)
        bottom, top = _clamp(low, height), _clamp(high, height)
        under, over = (high("Min", height("Neg")) - low)("Relu"), (high - low("Max", height))("Relu")
        span = under + over + (top - bottom)
        mean = (((top - bottom) * (top + bottom) * 0.5 + height * (over - under)) / span).where(span > 0, bottom)
        total = total + ((x1 - x0) * mean).where(~x0.equals(x1), 0)
    area, other_area = width * height * 4, other_width * other_height * 4
    shared = total("Abs")("Min", area, other_area)
    # Round boxes that do not touch, the terms cancel only up to rounding.
    shared = shared.where(shared > area("Min", other_area) * 1e-5, 0)
    return shared / (area + other_area - shared)


def _sweep(box: Box, kinds: Term, passes: Term, trips: Term, rules: Rules) -> Term:
    """1 for each box that stays. All are [images, lists, candidates], best first."""
    places = kinds.count_to(kinds.size(2))
    overlap, box = _rotated_overlap if rules.is_rotated else _upright_overlap, _in_order(box) if rules.reorders else box

    def trip(_number: Term, alive: Term, kept: Term) -> tuple[Term, list[Term]]:
        best = alive("ArgMax", axis=2, dtype=INT64)
        *own, kind = (each("GatherElements", best, axis=2) for each in [*box, kinds])
        yields = overlap(own, box) > rules.overlap
        is_best = places.equals(best)
        goes = is_best | (yields if rules.ignores_classes else yields & kinds.equals(kind))
        alive, kept = alive.where(~goes, 0), kept + alive.where(is_best, 0)
        return alive.count() > 0, [alive, kept]

    return loop(trips.reshape(), [passes, passes * 0], trip)[1]


def _suppress(
    op_type: str, attributes: Mapping[str, Any], boxes: Term, scores: Term, anchors: Term | None = None
) -> list[Term]:
    rules, dtype = read_rules(op_type, attributes), boxes.dtype
    # Everything is first spread to [images, classes, boxes].
    scores = scores.wide().transpose(0, 2, 1) if rules.rows else scores.wide()
    images, classes, count = scores.ranked(3).sizes()

    def numbers_of(x: Term) -> Box:
        planes = (x.wide() if x.rank == 4 else x.wide().unsqueeze(2)).transpose(3, 0, 2, 1)
        return [planes.take(at) for at in range(4 + rules.is_rotated)]

    box = _decoded(numbers_of(boxes), numbers_of(anchors) if anchors else None, rules)
    kinds, numbers = scores.count_to(classes).unsqueeze(1), scores.count_to(count)
    passes = _at_least(scores, rules.least_score) & ~kinds.equals(rules.background)
    keys = scores("Max", scores.like(float(np.finfo(np.float32).min))).where(passes, -math.inf)
    planes = [each.expand(images, classes, count) for each in (scores, kinds, numbers, *box)]

    def best(most: Term) -> None:
        nonlocal keys, planes
        keys, order = keys.several([keys.dtype, INT64], "TopK", most, axis=2)
        planes = [each("GatherElements", order, axis=2) for each in planes]

    if op_type != EFFICIENT:
        best(count.at_most(rules.most_in_class))
    if rules.rows:
        keys, *planes = (each("Flatten", axis=1).unsqueeze(1) for each in (keys, *planes))
        best(keys.size(2).at_most(rules.most_in_image))
    trips = keys.size(2).at_most(rules.rows or NO_LIMIT)
    keys = _sweep(planes[3:], planes[1], (keys > -math.inf).to(FLOAT), trips, rules)
    if not rules.rows:
        places = keys("NonZero", dtype=INT64).transpose(1, 0)
        spread = planes[2].reshape(-1).take(keys.reshape(-1)("NonZero", dtype=INT64)).transpose(1, 0)
        return [places.slice(1, 0, 2).concat(spread, axis=1)]

    keys, *planes = (each.concat(each.like(0).expand(images, 1, rules.rows), axis=2) for each in (keys, *planes))
    best(keys.like([rules.rows], INT64))
    is_kept, score, kind, number, *box = (each("Flatten", axis=1) for each in (keys > 0, *planes))
    box = [each("Min", each.like(1))("Max", each.like(0)) for each in box] if rules.clips else box
    score = score("Sigmoid") if rules.applies_sigmoid else score
    first, *rest = (each.where(is_kept, 0).unsqueeze(2) for each in (box if op_type == EFFICIENT else [*box, score]))
    rows = first.concat(*rest, axis=2).to(dtype)
    if op_type == EFFICIENT:
        found = is_kept.to(FLOAT).reduce("Sum", 1).to(INT32)
        return [found, rows, score.where(is_kept, 0).to(dtype), kind.where(is_kept, 0).to(INT32)]
    number = number + kind * count * (boxes.size(2) > 1).to(INT64) if boxes.rank == 4 else number
    return [rows, kind.where(is_kept, -1).to(INT32), number.where(is_kept, -1).to(INT32)]


def _pillars(attributes: Mapping[str, Any], points: Term, counts: Term) -> list[Term]:
    low, high, cell, columns, rows = pillar_grid(attributes)
    most, slots, width = (attributes[name] for name in ("max_voxels", "max_num_points_per_voxel", "voxel_feature_num"))
    frames, length, channels = points.sizes()
    is_inside = points.count_to(length) < counts.to(INT64).unsqueeze(1)
    for axis in range(3):
        is_inside = is_inside & _at_least(points.take(axis, 2), low[axis]) & (points.take(axis, 2) < high[axis])
    column, row = (((points.take(at, 2) - low[at]) / cell[at]).where(is_inside, 0).to(INT64) for at in (0, 1))
    chosen = (is_inside & (column < columns) & (row < rows)).reshape(-1)("NonZero", dtype=INT64).take(0)
    keys = ((points.count_to(frames).unsqueeze(1) * rows + row) * columns + column).reshape(-1).take(chosen)
    # One more point, in a frame of its own, stands in wherever there is none.
    keys = keys.concat(frames * (rows * columns), axis=0)
    flat = points("Flatten", axis=2).take(chosen).concat(points.like(0).expand(1, channels), axis=0)
    cells, _, pillar_of, sizes = keys.several([INT64] * 4, "Unique", sorted=0)
    order = pillar_of.several([INT64] * 2, "TopK", keys.size(0), largest=0)[1]
    starts = sizes("CumSum", sizes.like(0), exclusive=1)

    is_earlier = cells < (points.count_to(frames + 1) * (rows * columns)).unsqueeze(1)
    before = is_earlier.to(INT32).reduce("Sum", 1).to(INT64)
    found = (before.slice(0, 1) - before.slice(0, 0, -1)).at_most(most)
    is_pillar = points.count_to(most) < found
    pillar = (before.slice(0, 0, -1) + points.count_to(most)).where(is_pillar, 0)
    is_point = points.count_to(slots) < sizes.take(pillar).where(is_pillar, 0).unsqueeze(2)
    own = flat.take(order.take((starts.take(pillar).unsqueeze(2) + points.count_to(slots)).where(is_point, -1)))
    key = cells.take(pillar).where(is_pillar, 0).unsqueeze(2)
    line = key / columns
    frame, column, row = line / rows, key - line * columns, line - line / rows * rows

    xyz, is_point = own.slice(3, 0, 3), is_point.unsqueeze(3)
    mean = xyz.reduce("Sum", 2) / is_point.to(FLOAT).reduce("Sum", 2)
    centre = (column.concat(row, row * 0, axis=2).to(FLOAT) + 0.5) * xyz.like(cell) + xyz.like(low)
    features = own.concat(xyz - mean, xyz - centre.unsqueeze(2), axis=3).slice(3, 0, width).where(is_point, 0)
    return [features, frame.concat(row * 0, row, column, axis=2).to(INT32), found.take(0, 1).to(INT32)]
