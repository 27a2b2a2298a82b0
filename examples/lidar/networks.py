"""Two well-known sparse networks as ONNX models, with random weights. Both take `features` and `coordinates`."""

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


def _three(value: Axes) -> list[int]:
    return [value] * 3 if isinstance(value, int) else list(value)
