"""The models that are timed, with their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

SCORE_THRESHOLD, IOU_THRESHOLD, MOST_IN_CLASS = 0.25, 0.45, 100


@dataclass(frozen=True)
class Case:
    title: str
    graph: str
    feeds: Callable[[np.random.Generator], Feeds]
    k: int = 0

    def model(self) -> onnx.ModelProto:
        return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> model {self.graph}')


def _top_k(rows: int, length: int, k: int) -> Case:
    graph = f"""(float[{rows}, {length}] x) => (float[{rows}, {k}] y, int64[{rows}, {k}] at) <int64[1] k = {{{k}}}> {{
        y, at = TopK(x, k) }}"""

    def feeds(random: np.random.Generator) -> Feeds:
        """No two are equal, since the peers break ties as they like."""
        values = np.sort(random.standard_normal(length)) + np.linspace(-1, 1, length)
        return {"x": random.permuted(np.tile(values.astype(np.float32), (rows, 1)), axis=1)}

    title = f"Sort of {length:,}" if k == length else f"TopK: {rows:,} x {length:,}, k = {k:,}"
    return Case(title, graph, feeds, k)


def _unique(length: int) -> Case:
    graph = f"""(int64[{length}] x) => (int64[u] y, int64[{length}] inverse, int64[u] counts) {{
        y, first, inverse, counts = Unique(x) }}"""
    return Case(f"Unique of {length:,} int64", graph, lambda random: {"x": random.integers(0, length // 2, length)})


def _suppression(boxes: int) -> Case:
    """One box in eight is a candidate, of the class of the object that it lies near."""
    images, classes, objects = 8, 80, 40
    graph = f"""(float[{images}, {boxes}, 4] boxes, float[{images}, {classes}, {boxes}] scores) => (int64[n, 3] y)
        <int64[1] most = {{{MOST_IN_CLASS}}}, float[1] iou = {{{IOU_THRESHOLD}}}, float[1] bar = {{{SCORE_THRESHOLD}}}>
        {{ y = NonMaxSuppression(boxes, scores, most, iou, bar) }}"""

    def feeds(random: np.random.Generator) -> Feeds:
        near = random.integers(0, objects, (images, boxes))
        corners = random.uniform([0, 0, 40, 40], [500, 500, 140, 140], (objects, 4))[near]
        corners += random.normal(0, 8, corners.shape)
        corners[..., 2:] += corners[..., :2]
        scores = random.random((images, classes, boxes), np.float32) * (SCORE_THRESHOLD / 2)
        image, box = np.nonzero(random.random((images, boxes)) < 1 / 8)
        kinds = random.integers(0, classes, objects)[near[image, box]]
        scores[image, kinds, box] = random.permutation(np.linspace(SCORE_THRESHOLD + 0.01, 1, len(box)))
        return {"boxes": corners.astype(np.float32), "scores": scores}

    return Case(f"NMS: {images} images, {boxes:,} boxes, {classes} classes", graph, feeds)


USUAL = {
    "nms": _suppression(8400),
    "top_50": _top_k(8, 151_936, 50),
    "top_4000": _top_k(64, 100_000, 4000),
    "top_8": _top_k(16_384, 256, 8),
    "sort": _top_k(1, 1 << 20, 1 << 20),
    "unique": _unique(1 << 20),
}
# Ten times the work, to show how our time and memory grow. No peer is timed on these.
TENFOLD = {
    "nms_10x": _suppression(84_000),
    "top_50_10x": _top_k(8, 1_519_360, 50),
    "unique_10x": _unique(10 << 20),
}
CASES = USUAL | TENFOLD
