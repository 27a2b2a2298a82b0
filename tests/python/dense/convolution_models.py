"""Seeded convolutions, and small networks of them."""

import json
import math

import numpy as np
import onnx
from dense_models import assert_close, noise, ran
from onnx import helper, numpy_helper

import opgraft
from opgraft import _core
from opgraft._operators.reference import evaluate
from tests.support.small_models import graft_nodes, program_of


class Network:
    """Collects nodes. Each operator is a method that returns its result's name, and takes arrays as weights."""

    def __init__(self, dtype=np.float16):
        self.dtype, self.nodes, self.weights, self.inputs = dtype, [], [], []

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, self._type, shape))
        return name

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            name = f"{op_type}{len(self.nodes)}"
            results = [f"{name}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op_type, list(map(self._named, inputs)), results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def noise(self, *shape, scale=1.0):
        return noise(*shape, seed=len(self.nodes), scale=scale, dtype=self.dtype)

    def layer(self, x, channels, filters, taps=1, stride=1, group=1):
        """A square convolution with a bias, which keeps the image's size unless it strides."""
        w = self.noise(filters, channels // group, taps, taps, scale=(channels // group * taps * taps) ** -0.5)
        return self.Conv(x, w, self.noise(filters), strides=[stride] * 2, pads=[taps // 2] * 4, group=group)

    def exported_group_norm(self, x, channels, groups):
        """As PyTorch writes one before opset 21."""
        ones, zeros = np.ones(groups, self.dtype), np.zeros(groups, self.dtype)
        normal = self.InstanceNormalization(self.Reshape(x, np.array([0, groups, -1])), ones, zeros)
        scaled = self.Mul(self.Reshape(normal, self.Shape(x)), self.noise(channels, 1, 1))
        return self.Add(scaled, self.noise(channels, 1, 1))

    def model(self, *outputs):
        results = [helper.make_tensor_value_info(name, self._type, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "network", self.inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)

    @property
    def _type(self):
        return helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

    def _named(self, value):
        if isinstance(value, str):
            return value
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name


def drawn(op_type, seed, dtype=np.float16, scale=1):
    """One node with odd sizes and any attributes, and its inputs. `scale` enlarges the images."""
    random = np.random.default_rng([seed, len(op_type)])
    rank = 2 if op_type == "DeformConv" else seed % 3 + 1

    def each(low, high, count=rank):
        return random.integers(low, high + 1, count).tolist()

    group = int(random.choice([1, 1, 1, 2, 3, 16 if op_type != "DeformConv" else 1]))
    channels, filters = (1, seed % 2 + 1) if group == 16 else random.choice([1, 3, 8, 12, 16, 40], 2).tolist()
    kernel = each(1, 5 - rank + (group == 16) * 2)
    attributes = {"group": group, "strides": each(1, 3), "dilations": each(1, 1 + seed % 2)}
    reaches = [(taps - 1) * gap + 1 for taps, gap in zip(kernel, attributes["dilations"], strict=True)]
    image = [reach + more * scale for reach, more in zip(reaches, each(2, 24 // rank**2 + 1), strict=True)]
    # ONNX Runtime has no automatic padding for a dilated Conv.
    if op_type != "DeformConv" and seed % 4 == 0:
        attributes["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        attributes["pads"] = each(0, 1 if op_type == "ConvTranspose" else 2, 2 * rank)
    if seed % 2:
        attributes["kernel_shape"] = kernel

    network = Network(dtype)
    sizes = [f"size{axis}" for axis in range(rank)] if seed % 5 < 3 else image
    inputs = [network.input("batch", group * channels, *sizes)]
    arrays = [network.noise(seed % 3 + 1, group * channels, *image)]
    shape = (group * channels, filters) if op_type == "ConvTranspose" else (group * filters, channels)
    inputs.append(network.noise(*shape, *kernel, scale=(channels * math.prod(kernel)) ** -0.5))
    bias = network.noise(group * filters) if seed % 7 else ""
    if op_type == "ConvTranspose":
        attributes["output_padding"] = [int(random.integers(stride)) for stride in attributes["strides"]]
        if seed % 5 == 2:
            attributes["output_shape"] = [size * step for size, step in zip(image, attributes["strides"], strict=True)]
            attributes.pop("pads", None)
    if op_type == "DeformConv":
        attributes["offset_group"] = offset_groups = 2 if group * channels % 2 == 0 and seed % 3 else 1
        padded = np.add(image, np.reshape(attributes["pads"], (2, -1)).sum(0))
        places = ((padded - reaches) // attributes["strides"] + 1).tolist()
        for parts in (rank, 1)[: 1 + seed % 2]:
            arrays.append(network.noise(len(arrays[0]), offset_groups * math.prod(kernel) * parts, *places, scale=2))
            inputs.append(network.input("batch", arrays[-1].shape[1], "height", "width"))
        inputs.insert(3, bias)
    else:
        inputs.append(bias)
    model = network.model(getattr(network, op_type)(*inputs, **attributes))
    return model, {f"x{index}": array for index, array in enumerate(arrays)}


def residual_network(dtype=np.float16, sizes=("batch", 3, "height", "width")):
    """A picture's first layer with a batch norm, a pool, and a block with a strided shortcut."""
    net = Network(dtype)
    norm = [net.noise(16), net.noise(16, scale=0.5), net.noise(16, scale=0.25), np.abs(net.noise(16)) + dtype(0.5)]
    stem = net.Relu(net.BatchNormalization(net.layer(net.input(*sizes), 3, 16, 7, 2), *norm))
    x = net.MaxPool(stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    branch = net.layer(net.Relu(net.layer(net.Relu(net.layer(x, 16, 8)), 8, 16, 3, 2)), 16, 32)
    return net.model(net.Relu(net.Add(branch, net.layer(x, 16, 32, 1, 2))))


def mobile_network(dtype=np.float16, taps=5, sizes=("batch", 16, "height", "width")):
    """An inverted residual block with squeeze-and-excite, and a classifier."""
    net = Network(dtype)

    def swish(x):
        return net.Mul(x, net.Sigmoid(x))

    x = net.layer(net.input(*sizes), 16, 16)
    wide = swish(net.layer(swish(net.layer(x, 16, 48)), 48, 48, taps, group=48))
    gates = net.Sigmoid(net.layer(swish(net.layer(net.GlobalAveragePool(wide), 48, 6)), 6, 48))
    y = net.Add(x, net.layer(net.Mul(wide, gates), 48, 16))
    return net.model(net.Gemm(net.Flatten(net.GlobalAveragePool(y)), net.noise(16, 8)))


def joining_network(dtype=np.float16, sizes=("batch", 8, 6, 10)):
    """What detectors and U-Nets concatenate: the halves of a Split, a residual, and two ways of growing an image."""
    net = Network(dtype)
    first = net.Relu(net.layer(net.input(*sizes), 8, 32))
    halves = net.Split(first, axis=1, num_outputs=2, outputs=2)
    link = net.Add(halves[1], net.Relu(net.layer(halves[1], 16, 16, 3)))
    coarse = net.Relu(net.layer(link, 16, 16, 3, 2))
    resized = net.Resize(coarse, "", np.array([1, 1, 2, 2], np.float32))
    grown = net.ConvTranspose(coarse, net.noise(16, 24, 2, 2, scale=0.25), net.noise(24), strides=[2, 2])
    return net.model(net.layer(net.Concat(*halves, link, resized, grown, axis=1), 88, 3))


def normalised_network(dtype=np.float16, sizes=("batch", 8, "height", "width")):
    net = Network(dtype)
    x = net.GroupNormalization(net.layer(net.input(*sizes), 8, 32, 3), net.noise(32), net.noise(32), num_groups=4)
    x = net.InstanceNormalization(net.layer(net.Relu(x), 32, 32, 3, group=2), net.noise(32), net.noise(32))
    x = net.layer(net.Resize(x, "", np.array([1, 1, 2, 2], np.float32), mode="linear"), 32, 32)
    x = net.Add(x, net.layer(net.Elu(x), 32, 32))
    return net.model(net.Softmax(net.layer(net.AveragePool(x, kernel_shape=[2, 2]), 32, 16), axis=1))


def in_float64(model, feeds):
    """By the reference of `verify`, since ONNX's own is wrong for a ConvTranspose in groups."""
    given = feeds | {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    outputs = [each.name for each in model.graph.output]
    function = helper.make_function("test", "network", list(given), outputs, model.graph.node, model.opset_import)
    return [each.data for each in evaluate(function, list(given.values()))]


def grafted_whole(model, device="emulator", **options):
    grafted = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None, **options)
    assert len(graft_nodes(grafted)) == len(grafted.graph.node) == 1
    return grafted


def labels_in(grafted, plan):
    """Of all the versions of all the kernels, in the first plan whose label starts so."""
    plans = json.loads(_core.Program(program_of(grafted.graph.node[0]).raw_data).manifest()[0])["plans"]
    return next([step["label"] for step in each["steps"]] for each in plans if each["label"].startswith(plan))


def sources_in(grafted, plan):
    """The same for their modules' sources."""
    program = _core.Program(program_of(grafted.graph.node[0]).raw_data)
    steps = next(each["steps"] for each in json.loads(program.describe())["plans"] if each["label"].startswith(plan))
    return [program.sources[module] for module in {step["module"] for step in steps}]


def checked(model, grafted, device, feeds, error=None, misalign=False):
    """Compares the outputs with float64, and returns the record of the run."""
    outputs, record = ran(grafted, device, feeds, misalign)
    dtype = onnx.helper.np_dtype_to_tensor_dtype(next(iter(feeds.values())).dtype)
    usual = {onnx.TensorProto.FLOAT16: 2e-3, onnx.TensorProto.BFLOAT16: 1.6e-2}.get(dtype, 1e-5)
    for output, expected in zip(model.graph.output, in_float64(model, feeds), strict=True):
        assert_close(outputs[output.name], expected, error or usual)
    return record
