"""Suppression and pillars as plain loops.

Values are float64. Whether two upright boxes overlap, and which cell has a point, the operators define in float32.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._model.arrays import Array
from ..tensor import EXPONENTIAL, LIBRARY, Formula, Tensor, rounded
from .rules import EFFICIENT, NO_LIMIT, PILLARS, Rules, pillar_grid, read_rules

_CORNERS = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


def _in_order(corners: Array) -> Array:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([np.where(low > high, high, low), np.where(low > high, low, high)], -1)


def _decoded(boxes: Array, anchors: Array | None, rules: Rules) -> Array:
    if anchors is not None and rules.is_centred:
        sizes = anchors[..., 2:]
        boxes = np.concatenate([boxes[..., :2] * sizes + anchors[..., :2], np.exp(boxes[..., 2:]) * sizes], -1)
    elif anchors is not None:
        boxes = _in_order(boxes) + _in_order(anchors)
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], -1) if rules.is_centred else boxes


def _upright_overlaps(box: Array, others: Array) -> Array:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.where((sides > 0).all(1), sides.prod(1), 0)
    return np.asarray(shared / ((box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared))


def _shared_area(box: Array, other: Array) -> float:
    """Clips one box by each side of the other. Points are complex numbers."""
    turn = complex(math.cos(other[4]), math.sin(other[4]))
    points = [complex(*(other[:2] - box[:2])) + turn * complex(*(other[2:4] / 2 * signs)) for signs in _CORNERS]
    for side in range(4):
        outward = complex(math.cos(box[4]), math.sin(box[4])) * 1j**side
        depths = [box[2 + side % 2] / 2 - (point / outward).real for point in points]
        clipped = []
        for at, (point, depth) in enumerate(zip(points, depths, strict=True)):
            if (depth < 0) != (depths[at - 1] < 0):
                clipped.append(point + (points[at - 1] - point) * depth / (depth - depths[at - 1]))
            clipped += [] if depth < 0 else [point]
        points = clipped
    return abs(sum((points[at - 1].conjugate() * point).imag for at, point in enumerate(points))) / 2


def _rotated_overlaps(box: Array, others: Array) -> Array:
    box, others = box.astype(np.float64), others.astype(np.float64)
    reaches = (np.hypot(*box[2:4]) + np.hypot(*others[:, 2:4].T)) / 2
    are_real = (np.minimum(box[2:4], others[:, 2:4]) > 0).all(1) & np.isfinite(box + others).all(1)
    are_near = are_real & (np.hypot(*(others[:, :2] - box[:2]).T) < reaches)
    shared = np.array([_shared_area(box, other) if near else 0 for other, near in zip(others, are_near, strict=True)])
    return np.asarray(shared / (box[2] * box[3] + others[:, 2] * others[:, 3] - shared))


def _survivors(boxes: Array, scores: Array, rules: Rules, limit: int) -> list[tuple[int, int]]:
    """Each class and box that stays in one image, best first. `boxes` are [classes, boxes, size], in float32."""
    kinds, numbers = np.nonzero((scores >= rules.least_score) & (np.arange(len(scores)) != rules.background)[:, None])
    order = np.argsort(-scores[kinds, numbers], kind="stable")[: rules.most_in_image]
    groups = np.zeros_like(order) if rules.ignores_classes else kinds[order]
    shapes = (_in_order(boxes) if rules.reorders else boxes)[kinds[order], numbers[order]]
    overlaps, kept = _rotated_overlaps if rules.is_rotated else _upright_overlaps, list[int]()
    for group in np.unique(groups):
        waiting, end = np.flatnonzero(groups == group)[: rules.most_in_class], len(kept) + limit
        while waiting.size and len(kept) < end:
            best, waiting = waiting[0], waiting[1:]
            kept.append(int(best))
            waiting = waiting[~(overlaps(shapes[best], shapes[waiting]) > np.float32(rules.overlap))]
    return [(kinds[at], numbers[at]) for at in order[sorted(kept)]]


def _indices(op_type: str, boxes: Tensor, scores: Tensor, *scalars: Tensor | None, attributes: Any) -> Tensor:
    rules, (images, classes, count) = read_rules(op_type, attributes), scores.shape
    limit, overlap, bar = (each.data.item() if each else None for each in [*scalars, None, None, None][:3])
    rules = replace(rules, overlap=rules.overlap if overlap is None else overlap)
    if boxes.shape != (images, count, 4 + rules.is_rotated) or not 0 <= rules.overlap <= 1:
        raise ValueError("its boxes do not fit its scores, or its iou_threshold is not from 0 to 1")
    passing = scores.data if bar is None else np.where(scores.data > bar, scores.data, np.nan)
    rows = []
    for image, shapes in enumerate(_decoded(boxes.data.astype(np.float32), None, rules)):
        each_class = np.broadcast_to(shapes, (classes, *shapes.shape))
        kept = _survivors(each_class, passing[image], rules, NO_LIMIT if rules.is_rotated else limit or 0)
        rows += [(image, *pair) for pair in sorted(kept, key=lambda pair: pair[0])]
    return Tensor.exact(np.array(rows, np.int64).reshape(-1, 3))


def _padded(
    op_type: str, boxes: Tensor, scores: Tensor, anchors: Tensor | None = None, *, attributes: Any
) -> list[Tensor]:
    rules, (images, count, classes) = read_rules(op_type, attributes), scores.shape
    given = boxes.data if boxes.rank == 4 else boxes.data[:, :, None]
    if given.shape[:2] != (images, count) or attributes.get("num_classes", classes) != classes:
        raise ValueError("its boxes or its num_classes do not fit its scores")

    def corners(dtype: type[Any]) -> Array:
        found = _decoded(given.astype(dtype), anchors.data[:, :, None].astype(dtype) if anchors else None, rules)
        return np.broadcast_to(found, (images, count, classes, 4 + rules.is_rotated)).swapaxes(1, 2)

    narrow, wide = corners(np.float32), corners(np.float64)
    rows = np.zeros((images, rules.rows, wide.shape[-1] + 1))
    kinds, indices = np.full((2, images, rules.rows), -1, np.int32)
    for image in range(images):
        kept = _survivors(narrow[image], scores.data[image].T, rules, rules.rows)
        for row, (kind, number) in enumerate(kept[: rules.rows]):
            box, score = wide[image, kind, number], scores.data[image, number, kind]
            rows[image, row] = *(box.clip(0, 1) if rules.clips else box), score
            kinds[image, row], indices[image, row] = kind, number + (given.shape[2] > 1) * kind * count
    if op_type != EFFICIENT:
        return [Tensor(rows, boxes.dtype), Tensor.exact(kinds), Tensor.exact(indices)]
    found = Tensor(rows[..., :4], boxes.dtype)
    if anchors or rules.is_centred:
        scale = np.nan_to_num(np.abs(found.data)).max(-1, keepdims=True)
        scale += np.abs(anchors.data).max(initial=0) if anchors else 0
        found = replace(found, slack=np.broadcast_to(scale * LIBRARY * found.unit, found.shape))
    best = Tensor(rows[..., 4], boxes.dtype)
    if rules.applies_sigmoid:
        best = rounded(Tensor(np.where(kinds < 0, 0, 1 / (1 + np.exp(-best.data))), best.dtype), EXPONENTIAL)
    counts = (kinds >= 0).sum(1, np.int32, keepdims=True)
    return [Tensor.exact(counts), found, best, Tensor.exact(np.maximum(kinds, 0))]


def _pillars(points: Tensor, counts: Tensor, *, attributes: Mapping[str, Any]) -> list[Tensor]:
    low, high, cell, columns, rows = pillar_grid(attributes)
    most, slots, width = (attributes[name] for name in ("max_voxels", "max_num_points_per_voxel", "voxel_feature_num"))
    frames = len(points.data)
    features, coordinates = np.zeros((frames, most, slots, width)), np.zeros((frames, most, 4), np.int32)
    found = np.zeros(frames, np.int32)
    for frame, (cloud, count) in enumerate(zip(points.data, counts.data, strict=True)):
        cloud = cloud[: max(count, 0)]
        cloud = cloud[((cloud[:, :3] >= low) & (cloud[:, :3] < high)).all(1)]
        cells = (cloud[:, :2].astype(np.float32) - np.array(low[:2], np.float32)) / np.array(cell[:2], np.float32)
        members: dict[tuple[int, int], list[Array]] = {}
        for point, (column, row) in zip(cloud, cells.astype(int).tolist(), strict=True):
            if column < columns and row < rows:
                members.setdefault((column, row), []).append(point)
        found[frame] = min(len(members), most)
        for number, ((column, row), own) in enumerate(list(members.items())[:most]):
            kept, centre = np.array(own[:slots]), low + (np.array([column, row, 0]) + 0.5) * cell
            offsets = [kept[:, :3] - kept[:, :3].mean(0), kept[:, :3] - centre]
            features[frame, number, : len(kept)] = np.hstack([kept, *offsets])[:, :width]
            coordinates[frame, number] = frame, 0, row, column
    is_offset = np.arange(width) >= points.shape[2]
    slack = np.broadcast_to(
        is_offset * np.abs([low, high]).max() * (LIBRARY + slots / 32) * points.unit, features.shape
    )
    return [Tensor(features, TensorProto.FLOAT, slack), Tensor.exact(coordinates), Tensor.exact(found)]


FORMULAS: dict[str, Formula] = {
    "NonMaxSuppression": partial(_indices, "NonMaxSuppression"),
    "mmdeploy::NMSRotated": partial(_indices, "NMSRotated"),
    **{f"mmdeploy::{name}": partial(_padded, name) for name in ("TRTBatchedNMS", "TRTBatchedRotatedNMS")},
    **dict.fromkeys([EFFICIENT, f"TRT::{EFFICIENT}"], partial(_padded, EFFICIENT)),
    **dict.fromkeys([PILLARS, f"TRT::{PILLARS}"], _pillars),
}
