"""A small model for each kind of graft, with inputs and the right outputs. It needs nothing from the checkout."""

from dataclasses import dataclass, field

import numpy as np
import onnx.parser
import onnx.reference

import opgraft

CLAMP = """
#include <cuda_fp16.h>
#include <limits>

__global__ void clamp(const float* x, __half* y, int64_t n) {
  const int64_t i = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (i < n) y[i] = __float2half(fminf(x[i], std::numeric_limits<signed char>::max()));
}
"""


@dataclass
class Sample:
    model: onnx.ModelProto
    feeds: dict
    expected: list
    options: dict = field(default_factory=dict)

    def build(self, **options):
        return opgraft.build(self.model, **self.options, **options)

    def check(self, outputs):
        for got, wanted in zip(outputs, self.expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-6)


def parse(graph, **weights):
    imports = '"" : 17, "com.example" : 1, "dev.opgraft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> sample {graph}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def of_standard_nodes(model, **feeds):
    expected = onnx.reference.ReferenceEvaluator(model).run(None, feeds)
    return Sample(model, feeds, expected, {"op_types": [node.op_type for node in model.graph.node]})


def generated():
    graph = "(float[rows, 4] table, int64[n] ids) => (float[n, 4] y) { x = Gather(table, ids) y = Softmax(x) }"
    return of_standard_nodes(parse(graph), table=normal(7, 4), ids=np.array([6, 0, -2], np.int64))


def declared():
    def reference(x):
        return np.minimum(x, 127).astype(np.float16)

    kernel = opgraft.Kernel(
        "com.example::Clamp",
        inputs={"x": "float32[n]"},
        outputs={"y": "float16[n]"},
        source=CLAMP,
        launches=opgraft.Launch("clamp", "x, y, n", grid="cdiv(n, 64)", block=64),
        reference=reference,
    )
    model, x = parse("(float[n] x) => (float16[n] y) { y = com.example.Clamp(x) }"), 100 * normal(137)
    return Sample(model, {"x": x}, [reference(x)], {"kernels": [kernel]})


def recurrent():
    graph = "(float[steps, batch, 3] x) => (float[steps, 1, batch, 5] y) { y = GRU<hidden_size = 5>(x, w, r) }"
    return of_standard_nodes(parse(graph, w=normal(1, 15, 3), r=normal(1, 15, 5) / 4), x=normal(4, 2, 3))


def sparse_conv():
    """Its outputs have exact sizes: the first and the last site fall into one cell."""
    graph = """(float[n, 4] x, int32[n, 4] sites) => (float[m, 8] y, int32[m, 4] cells) {
        y, cells = dev.opgraft.SparseConv<spatial_shape = [16, 16, 16], strides = [2, 2, 2]>(x, sites, w)
    }"""
    x, w = normal(3, 4), normal(8, 2, 2, 2, 4)
    sites = np.array([[0, 9, 6, 6], [0, 3, 10, 2], [0, 8, 7, 6]], np.int32)
    y = np.stack([w[:, 1, 0, 0] @ x[1], w[:, 1, 0, 0] @ x[0] + w[:, 0, 1, 0] @ x[2]])
    return Sample(parse(graph, w=w), {"x": x, "sites": sites}, [y, np.array([[0, 1, 5, 1], [0, 4, 3, 3]], np.int32)])


SAMPLES = {make.__name__: make for make in (generated, declared, recurrent, sparse_conv)}
