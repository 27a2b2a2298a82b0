"""Small sparse models, and inputs for them."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import helper

from examples.lidar.networks import Builder, Sparse, mink_unet, voxel_res_backbone

BFLOAT16 = ml_dtypes.bfloat16
KINDS = ("submanifold", "regular", "transposed", "inverse", "pool")


def sites(rows, grid, random, batch_size=2, dtype=np.int32):
    """Distinct sites in no order, crowded into the grid's first and last corners. A small grid gives fewer."""
    box = np.minimum(grid, math.ceil((2 * rows / batch_size) ** (1 / 3)) + 1)
    places = random.integers(0, box, (3 * rows, 3))
    places = np.where(random.random((3 * rows, 1)) < 0.5, places, np.array(grid) - 1 - places)
    drawn = np.column_stack([random.integers(0, batch_size, 3 * rows), places])
    return random.permutation(np.unique(drawn, axis=0))[:rows].astype(dtype)


def spoiled(coordinates, grid, random):
    """With duplicates, and with every kind of padding."""
    result, limits = coordinates.copy(), np.iinfo(coordinates.dtype)
    for row in np.flatnonzero(random.random(len(result)) < 0.25):
        column = random.integers(0, 4)
        outside = [-1, limits.min] + ([grid[column - 1], limits.max] if column else [])
        if column and limits.bits == 64:
            outside.append(2**32 + int(result[row, column]))  # in range, if only its low half is read
        if random.random() < 0.5:
            result[row] = random.choice(coordinates)
        else:
            result[row, column] = random.choice(outside)
    return result


def feeds_for(coordinates, channels, dtype, seed=0):
    features = np.random.default_rng(seed).standard_normal((len(coordinates), channels)).astype(dtype)
    return {"features": features, "coordinates": coordinates}


def finish(net, x, *, count=None, dense=None, opset=17):
    """The model whose outputs are those of `x`, or else the dense tensor for a batch of `dense`."""
    if dense:
        net.node("SparseToDense", [x.features, x.coordinates], spatial_shape=x.grid, batch_size=dense)
        return net.model([net.last_output("dense", [dense, x.channels, *x.grid])], opset)
    outputs = [helper.make_tensor_value_info(x.features, net.element_type, [None, x.channels])]
    if x.coordinates not in ("coordinates", "targets"):
        outputs.append(helper.make_tensor_value_info(x.coordinates, net.index_type, [None, 4]))
    if count:
        outputs.append(helper.make_tensor_value_info(count, helper.TensorProto.INT32, []))
    return net.model(outputs, opset)


def small_backbone(full_width):
    """VoxelResBackBone8x on a small grid, and a maker of its inputs. The emulator has time only for narrow layers."""
    grid, widths = (41, 48, 40), (16, 32, 64, 128) if full_width else (4, 4, 4, 4)

    def make_feeds(rows, seed=0):
        random = np.random.default_rng(seed)
        return feeds_for(spoiled(sites(rows, grid, random), grid, random), 4, np.float16, seed)

    return voxel_res_backbone(grid, 4, np.float16, widths, batch_size=2), make_feeds


def small_unet(full_width):
    """The same for MinkUNet18, on a grid of more than 2^32 cells."""
    grid, narrow = (801, 4000, 4003), {"encoder": (4, 4), "decoder": (4, 4), "classes": 4}

    def make_feeds(rows, seed=0):
        return feeds_for(sites(rows, grid, np.random.default_rng(seed)), 4, np.float16, seed)

    return mink_unet(grid, 4, np.float16, **({} if full_width else narrow)), make_feeds


@dataclass(frozen=True)
class Layer:
    """One node, with every output that it can have."""

    kind: str
    grid: tuple = (9, 10, 11)
    kernel: tuple = (3, 3, 3)
    strides: tuple = (2, 2, 2)
    pads: tuple = (1, 1, 1)
    dilations: tuple = (1, 1, 1)
    output_padding: tuple = (0, 0, 0)
    channels: tuple = (4, 8)
    dtype: type = np.float32
    index_type: type = np.int32
    bias: bool = True
    from_zero: int = 1

    @staticmethod
    def random(seed, dtypes=(np.float32, np.float16, BFLOAT16), widths=(1, 3, 4, 5, 8, 16)):
        random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]

        def axes(*choices):
            return tuple(random.choice(choices, 3).tolist())

        kernel, dilations = axes(1, 2, 3, 3, 3, 4, 5), axes(1, 1, 1, 2, 3)
        reach = (np.array(kernel) - 1) * dilations
        grid = reach + axes(3, 4, 7, 16, 33) + (np.array(axes(0, 3000, 70_000)) if random.random() < 0.3 else 0)
        return Layer(
            kind,
            tuple(grid.tolist()),
            kernel,
            axes(1, 2, 2, 2, 3),
            tuple(random.integers(0, np.array(kernel) // 2 + 1).tolist()),
            dilations,
            axes(0, 0, 1) if kind == "transposed" else (0, 0, 0),
            tuple(random.choice(widths, 2).tolist()),
            dtypes[random.integers(len(dtypes))],
            (np.int32, np.int64)[random.integers(2)],
            bool(random.integers(2)),
            int(random.integers(2)),
        )

    @property
    def op_type(self):
        return {"inverse": "SparseInverseConv", "pool": "SparseMaxPool"}.get(self.kind, "SparseConv")

    @property
    def attributes(self):
        own = {
            "submanifold": {"submanifold": 1},
            "transposed": {"transposed": 1, "output_padding": self.output_padding},
            "pool": {"kernel_shape": self.kernel, "from_zero": self.from_zero},
        }
        window = {"spatial_shape": self.grid, "strides": self.strides, "pads": self.pads, "dilations": self.dilations}
        return window | own.get(self.kind, {})

    @property
    def coarse_grid(self):
        axes = zip(self.grid, self.kernel, self.strides, self.pads, self.dilations, strict=True)
        return tuple((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes)

    def model(self, opset=17, **attributes):
        net = Builder(self.dtype, index_type=self.index_type)
        x = net.input(self.channels[0], self.grid)
        inputs = [x.features, x.coordinates, *(["targets"] if self.kind == "inverse" else [])]
        if self.kind != "pool":
            inputs += net.parameters(x, self.channels[1], self.kernel, self.bias)
        outputs = net.node(self.op_type, inputs, 1 if self.kind == "inverse" else 3, **self.attributes | attributes)
        features, coordinates, count = [*outputs, "targets", None][:3]
        y = Sparse(features, coordinates, self.channels[self.kind != "pool"], [])
        model = finish(net, y, count=count, opset=opset)
        if self.kind == "inverse":
            model.graph.input.append(helper.make_tensor_value_info("targets", net.index_type, ["target_rows", 4]))
        return model

    def feeds(self, rows, seed=0, *, spoil=False):
        random = np.random.default_rng(seed)

        def drawn(rows, grid):
            coordinates = sites(rows, grid, random, dtype=self.index_type)
            return spoiled(coordinates, grid, random) if spoil else coordinates

        if self.kind != "inverse":
            return feeds_for(drawn(rows, self.grid), self.channels[0], self.dtype, seed)
        coarse = feeds_for(drawn(rows, self.coarse_grid), self.channels[0], self.dtype, seed)
        return coarse | {"targets": drawn(2 * rows, self.grid)}
