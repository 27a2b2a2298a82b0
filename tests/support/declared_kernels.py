"""A small declared kernel and a model for it, which tests vary."""

import numpy as np
import onnx

import opgraft

SOURCE = """
template <typename T>
__global__ void scale(const T* __restrict__ x, T* y, int n, float factor) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < n) y[i] = static_cast<T>(static_cast<float>(x[i]) * factor);
}
"""
SCALE = "(float[n, 3] a) => (float[n, 3] b) { [first] b = my.Scale<factor = 2.5>(a) }"
X = np.arange(-7, 8, dtype=np.float32).reshape(5, 3)


def launch(kernel="scale<T>", arguments="x, y, n, factor", **changes):
    return opgraft.Launch(kernel, arguments, **{"grid": "cdiv(n, 64)", "block": 64, **changes})


def scale(op="my::Scale", **changes):
    usual = {"inputs": {"x": "T[*n]"}, "outputs": {"y": "T[*n]"}, "attributes": {"factor": 1.0}, "source": SOURCE}
    return opgraft.Kernel(op, **{**usual, "launches": launch(), **changes})


def model(text=SCALE, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]> model {text}')


def build(kernels, text=SCALE, **options):
    """For the emulator."""
    return opgraft.build(model(text) if isinstance(text, str) else text, kernels=kernels, **{"arch": [], **options})


def emulate(grafted, **feeds):
    return opgraft.run(grafted, feeds, device="emulator")
