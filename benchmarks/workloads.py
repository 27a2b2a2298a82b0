"""The workloads: plain ONNX models with symbolic sizes, and the sizes to time them at."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import numpy_helper


@dataclass(frozen=True)
class Workload:
    formula: str
    """The same function in PyTorch, by its name in `formulas.FORMULAS`."""
    graph: str
    """In ONNX's text syntax. Workloads with the same graph share one build."""
    sizes: dict[str, int]
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)
    index_limit: int = 0
    """Integer inputs are uniform below this. The others are standard normal."""

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {self.graph}')
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.weights.items())
        return model

    def shape(self, value: onnx.ValueInfoProto) -> list[int]:
        return [self.sizes[d.dim_param] if d.dim_param else d.dim_value for d in value.type.tensor_type.shape.dim]


def _noise(size: int, seed: int) -> NDArray[np.float16]:
    return np.random.default_rng(seed).standard_normal(size).astype(np.float16)


def _half(value: float) -> NDArray[np.float16]:
    return np.array(value, np.float16)


def _one_hot(batch: int) -> Workload:
    return Workload(
        "one_hot",
        "(int64[B,N] i) => (float[B,N,32] y) { y = OneHot(i, depth, values) }",
        {"B": batch, "N": 314721},
        {"depth": np.array(32, np.int64), "values": np.array([0, 1], np.float32)},
        index_limit=32,
    )


def _softmax(rows: int, width: int) -> Workload:
    return Workload("softmax", "(float16[R,W] x) => (float16[R,W] y) { y = Softmax(x) }", {"R": rows, "W": width})


def _layer_norm(rows: int, width: int) -> Workload:
    return Workload(
        "layer_norm",
        f"(float16[R,{width}] x) => (float16[R,{width}] y) {{ y = LayerNormalization(x, w, b) }}",
        {"R": rows},
        {"w": _noise(width, seed=0), "b": _noise(width, seed=1)},
    )


WORKLOADS = {
    **{f"one_hot_b{batch}": _one_hot(batch) for batch in (1, 128, 256)},
    "vector_add": Workload("add", "(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }", {"N": 1 << 26}),
    "softmax_4096": _softmax(16384, 4096),
    "softmax_197": _softmax(151296, 197),
    "softmax_131072": _softmax(512, 131072),
    "layer_norm_4096": _layer_norm(16384, 4096),
    "layer_norm_384": _layer_norm(131072, 384),
    "add_rms_norm": Workload(
        "add_rms_norm",
        """(float16[R,4096] x, float16[R,4096] r) => (float16[R,4096] s, float16[R,4096] y) {
            s = Add(x, r)  f = Cast<to=1>(s)  p = Pow(f, two)  m = ReduceMean(p, last)  e = Add(m, epsilon)
            q = Sqrt(e)  n = Div(f, q)  h = Cast<to=10>(n)  y = Mul(h, w)
        }""",
        {"R": 16384},
        {
            "two": np.array(2, np.float32),
            "last": np.array([-1], np.int64),
            "epsilon": np.array(1e-6, np.float32),
            "w": _noise(4096, seed=0),
        },
    ),
    "bias_gelu": Workload(
        "bias_gelu",
        """(float16[R,3072] x) => (float16[R,3072] y) {
            s = Add(x, b)  d = Div(s, root)  e = Erf(d)  p = Add(e, one)  m = Mul(s, p)  y = Mul(m, half)
        }""",
        {"R": 16384},
        {"b": _noise(3072, seed=0), "root": _half(2**0.5), "one": _half(1), "half": _half(0.5)},
    ),
}
