"""Well-known lidar networks as ONNX models, with random weights. The sparse ones take `features` and `coordinates`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper

DOMAIN = "dev.opgraft"
Axes = int | Sequence[int]


@dataclass(frozen=True)
class Sparse:
    """The names of a sparse tensor's two parts, and its sizes."""

    features: str
    coordinates: str
    channels: int
    grid: list[int]


class Builder:
    """Writes layers as ONNX nodes."""

    def __init__(self, dtype: DTypeLike = np.float16, seed: int = 0, index_type: DTypeLike = np.int32) -> None:
        self.nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._dtype, self._random = np.dtype(dtype), np.random.default_rng(seed)
        self.element_type = helper.np_dtype_to_tensor_dtype(self._dtype)
        self.index_type = helper.np_dtype_to_tensor_dtype(np.dtype(index_type))

    def input(self, channels: int, grid: Sequence[int]) -> Sparse:
        self._inputs += [
            helper.make_tensor_value_info("features", self.element_type, ["voxels", channels]),
            helper.make_tensor_value_info("coordinates", self.index_type, ["voxels", 4]),
        ]
        return Sparse("features", "coordinates", channels, list(grid))

    def constant(self, array: NDArray[Any]) -> str:
        name = f"weight{len(self._weights)}"
        self._weights.append(
            onnx.numpy_helper.from_array(array.astype(self._dtype) if array.dtype.kind == "f" else array, name)
        )
        return name

    def node(self, op_type: str, inputs: Sequence[str], outputs: int = 1, **attributes: Any) -> list[str]:
        name = f"{op_type}{len(self.nodes)}"
        names = [f"{name}_{part}" for part in ("features", "coordinates", "count")[:outputs]]
        domain = DOMAIN if op_type.startswith("Sparse") else ""
        self.nodes.append(helper.make_node(op_type, inputs, names, name, domain=domain, **attributes))
        return names

    def rowwise(self, op_type: str, x: Sparse, *others: str, **attributes: Any) -> Sparse:
        return replace(x, features=self.node(op_type, [x.features, *others], **attributes)[0])

    def submanifold(self, x: Sparse, channels: int, kernel: Axes = 3, *, bias: bool = False) -> Sparse:
        inputs = [x.features, x.coordinates, *self.parameters(x, channels, kernel, bias)]
        features, coordinates = self.node("SparseConv", inputs, 2, spatial_shape=x.grid, submanifold=1)
        return Sparse(features, coordinates, channels, x.grid)

    def strided(self, x: Sparse, channels: int, kernel: Axes, stride: Axes, pad: Axes = 0) -> Sparse:
        inputs = [x.features, x.coordinates, *self.parameters(x, channels, kernel, False)]
        strides, pads = _three(stride), _three(pad)
        features, coordinates = self.node("SparseConv", inputs, 2, spatial_shape=x.grid, strides=strides, pads=pads)
        axes = zip(x.grid, _three(kernel), strides, pads, strict=True)
        return Sparse(features, coordinates, channels, [(size + 2 * p - k) // s + 1 for size, k, s, p in axes])

    def inverse(self, x: Sparse, to: Sparse, channels: int, kernel: Axes, stride: Axes, pad: Axes = 0) -> Sparse:
        """Undoes the strided layer that read `to`."""
        inputs = [x.features, x.coordinates, to.coordinates, *self.parameters(x, channels, kernel, False)]
        [features] = self.node(
            "SparseInverseConv", inputs, spatial_shape=to.grid, strides=_three(stride), pads=_three(pad)
        )
        return replace(to, features=features, channels=channels)

    def parameters(self, x: Sparse, channels: int, kernel: Axes, bias: bool) -> list[str]:
        """A weight, and perhaps a bias, that keep the features' size when about a third of the taps have a link."""
        taps = max(math.prod(_three(kernel)) / 3, 1)
        weight = self._random.normal(0, (taps * x.channels) ** -0.5, (channels, *_three(kernel), x.channels))
        return [self.constant(weight), *([self.constant(self._random.normal(0, 0.1, channels))] if bias else [])]

    def norm(self, x: Sparse) -> Sparse:
        scale, variance = self._random.uniform(0.7, 1.3, (2, x.channels))
        shift, mean = self._random.normal(0, 0.1, (2, x.channels))
        return self.rowwise("BatchNormalization", x, *map(self.constant, (scale, shift, mean, variance)), epsilon=1e-3)

    def norm_relu(self, x: Sparse) -> Sparse:
        return self.rowwise("Relu", self.norm(x))

    def residual_block(self, x: Sparse, channels: int, *, bias: bool = False) -> Sparse:
        y = self.norm_relu(self.submanifold(x, channels, bias=bias))
        y = self.norm(self.submanifold(y, channels, bias=bias))
        shortcut = x if x.channels == channels else self.norm(self.submanifold(x, channels, 1))
        return self.rowwise("Relu", self.rowwise("Add", y, shortcut.features))

    def concat(self, x: Sparse, y: Sparse) -> Sparse:
        return replace(self.rowwise("Concat", x, y.features, axis=1), channels=x.channels + y.channels)

    def model(self, outputs: Sequence[onnx.ValueInfoProto], opset: int = 17) -> ModelProto:
        graph = helper.make_graph(self.nodes, "sparse", self._inputs, outputs, self._weights)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def last_output(self, name: str, shape: Sequence[int | str]) -> onnx.ValueInfoProto:
        self.nodes[-1].output[0] = name
        return helper.make_tensor_value_info(name, self.element_type, shape)


def voxel_res_backbone(
    grid: Sequence[int],
    channels: int,
    dtype: DTypeLike = np.float16,
    widths: Sequence[int] = (16, 32, 64, 128),
    batch_size: int = 1,
) -> ModelProto:
    """CenterPoint's VoxelResBackBone8x. Its output `bev` is a bird's-eye map, with the height folded into channels."""
    net = Builder(dtype)
    x = net.input(channels, grid)
    for width, pad in zip(widths, (None, 1, 1, (0, 1, 1)), strict=True):
        x = net.norm_relu(net.submanifold(x, width) if pad is None else net.strided(x, width, 3, 2, pad))
        for _ in range(2):
            x = net.residual_block(x, width, bias=True)
    x = net.norm_relu(net.strided(x, widths[-1], (3, 1, 1), (2, 1, 1)))
    [dense] = net.node("SparseToDense", [x.features, x.coordinates], spatial_shape=x.grid, batch_size=batch_size)
    shape = [batch_size, x.channels * x.grid[0], *x.grid[1:]]
    net.node("Reshape", [dense, net.constant(np.array(shape, np.int64))])
    return net.model([net.last_output("bev", shape)])


def mink_unet(
    grid: Sequence[int],
    channels: int,
    dtype: DTypeLike = np.float16,
    encoder: Sequence[int] = (32, 64, 128, 256),
    decoder: Sequence[int] = (256, 128, 96, 96),
    classes: int = 19,
) -> ModelProto:
    """MinkUNet18. Its output `scores` has a row for each voxel."""
    net = Builder(dtype)
    x = net.input(channels, grid)
    for _ in range(2):
        x = net.norm_relu(net.submanifold(x, encoder[0]))
    skips = []
    for width in encoder:
        skips.append(x)
        x = net.norm_relu(net.strided(x, x.channels, 2, 2))
        x = net.residual_block(net.residual_block(x, width), width)
    for width, skip in zip(decoder, reversed(skips), strict=True):
        x = net.concat(net.norm_relu(net.inverse(x, skip, width, 2, 2)), skip)
        x = net.residual_block(net.residual_block(x, width), width)
    net.submanifold(x, classes, 1, bias=True)
    return net.model([net.last_output("scores", ["voxels", classes])])


def point_pillars(most_points: int, cells: int = 432, width: int = 64, depths: Sequence[int] = (4, 6, 6)) -> ModelProto:
    """PointPillars in float16, with one box for each cell of its map, and the plugins that exporters write.

    It takes padded `points` and their `count`. It gives 100 rows of `boxes`, as x, y, length, width, angle and score,
    and their `classes`, which are -1 for padding.
    """
    net, random, reach = Builder(), np.random.default_rng(0), 34.56

    def node(op_type: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        return net.node(op_type, [x if isinstance(x, str) else net.constant(x) for x in inputs], **attributes)[0]

    def normal(inputs: int, *shape: int) -> NDArray[Any]:
        return random.normal(0, (2 / inputs) ** 0.5, shape)

    def plugin(
        op_type: str, inputs: Sequence[str], outputs: Sequence[str], domain: str = "", **attributes: Any
    ) -> None:
        net.nodes.append(helper.make_node(op_type, inputs, outputs, op_type, domain=domain, **attributes))

    def float32(array: Any) -> str:
        return node("Constant", value=onnx.numpy_helper.from_array(np.array(array, np.float32)))

    plugin(
        "VoxelGeneratorPlugin",
        ["points", "count"],
        ["pillars", "sites", "found"],
        point_cloud_range=[-reach, -reach, -3.0, reach, reach, 1.0],
        voxel_size=[2 * reach / cells, 2 * reach / cells, 4.0],
        max_voxels=min(most_points, 40_000),
        max_num_points_per_voxel=32,
        voxel_feature_num=10,
    )
    scales = np.array([reach, reach, 3, 1, 1, 1, 1, 1, 1, 3])[:, None]
    x = node("MatMul", node("Cast", "pillars", to=TensorProto.FLOAT16), normal(10, 10, width) / scales)
    x = node("ReduceMax", node("Relu", x), axes=[2], keepdims=0)
    plugin("PillarScatterPlugin", [x, "sites", "found"], [x := "canvas"], dense_shape=[cells, cells])

    levels, channels = [], width
    for level, depth in enumerate(depths):
        for layer in range(depth):
            weight = normal(9 * channels, width << level, channels, 3, 3)
            x, channels = (
                node("Relu", node("Conv", x, weight, pads=[1] * 4, strides=[1 if layer else 2] * 2)),
                len(weight),
            )
        step = [1 << level] * 2
        levels.append(
            node("Relu", node("ConvTranspose", x, normal(channels, channels, 2 * width, *step), strides=step))
        )
    channels = 2 * width * len(levels)
    x = node("Conv", node("Concat", *levels, axis=1), normal(channels, 8, channels, 1, 1))

    # Each cell has offsets from its centre, the logarithms of two sizes, an angle, and three classes' scores.
    rows = node("Transpose", node("Reshape", x, np.array([1, 8, -1])), perm=[0, 2, 1])
    rows = node("Cast", rows, to=TensorProto.FLOAT)
    offsets, sizes, angle, logits = (
        node("Slice", rows, *np.array([[start], [end], [2]])) for start, end in [(0, 2), (2, 4), (4, 5), (5, 8)]
    )
    ticks = (np.arange(cells // 2) + 0.5) * 4 * reach / cells - reach
    centres = node("Add", offsets, float32(np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)))
    sizes = node("Mul", node("Exp", node("Tanh", sizes)), float32([3.9, 1.6]))
    boxes = node("Unsqueeze", node("Concat", centres, sizes, angle, axis=2), np.array([2]))
    plugin(
        "TRTBatchedRotatedNMS",
        [boxes, node("Sigmoid", logits)],
        ["boxes", "classes"],
        "mmdeploy",
        num_classes=3,
        background_label_id=-1,
        score_threshold=0.55,
        iou_threshold=0.1,
        topk=1000,
        keep_topk=100,
        clip_boxes=0,
    )
    describe = helper.make_tensor_value_info
    model = net.model(
        [describe("boxes", TensorProto.FLOAT, [1, 100, 6]), describe("classes", TensorProto.INT32, [1, 100])]
    )
    model.graph.input.append(describe("points", TensorProto.FLOAT, [1, most_points, 4]))
    model.graph.input.append(describe("count", TensorProto.INT32, [1]))
    model.opset_import.append(helper.make_opsetid("mmdeploy", 1))
    return model


def _three(value: Axes) -> list[int]:
    return [value] * 3 if isinstance(value, int) else list(value)
