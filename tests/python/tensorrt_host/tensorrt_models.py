"""Models whose grafts meet TensorRT's limits, each with the nodes to graft and inputs to run it on."""

from dataclasses import dataclass

import numpy as np
import onnx

import opgraft
from tests.support.small_models import normal, parse

X, MASK = normal(5, 6), normal(5, 6, seed=1) > 0
BYTES = np.arange(0, 270, 9).clip(0, 255).astype(np.uint8).reshape(5, 6)


@dataclass(frozen=True)
class Example:
    model: onnx.ModelProto
    op_types: str
    feeds: dict
    grafts: int = 1

    def build(self, output=None, arch=()):
        return opgraft.build(self.model, output, op_types=self.op_types.split(), arch=arch, host="tensorrt")


def one_hot(columns):
    return parse(
        f"(int64[batch, {columns}] ids) => (float[batch, {columns}, 4] y) <int64 depth = {{4}}, float[2] v = {{0, 1}}>"
        "{ [encode] y = OneHot(ids, depth, v) }"
    )


def declared(dtype="float32", reference=None):
    """A model of one node, and a kernel for it."""
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    model = parse(f"({name}[n] x) => ({name}[n] y) {{ [mine] y = com.example.Copy(x) }}")
    model.opset_import.add(domain="com.example", version=1)
    kernel = opgraft.Kernel(
        "com.example::Copy",
        source="template <class T> __global__ void copy(const T* x, T* y) { y[blockIdx.x] = x[blockIdx.x]; }",
        inputs={"x": "T[n]"},
        outputs={"y": "T[n]"},
        types={"T": dtype},
        launches=opgraft.Launch("copy<T>", "x, y", grid="n", block=1),
        reference=reference,
    )
    return model, kernel


EXAMPLES = {
    "no casts": Example(one_hot(3), "OneHot", {"ids": np.int64([[0, 3, 1], [2, 2, -1]])}),
    "bool input": Example(
        parse("(bool[n, 6] m, float[n, 6] x) => (float[n, 6] y) { a = Neg(x) [pick] y = Where(m, x, a) }"),
        "Neg Where",
        {"m": MASK, "x": X},
    ),
    "bool output, also read inside and by the host": Example(
        parse(
            "(float[n, 6] x) => (bool[n, 6] m, float[n, 6] y, bool[n, 6] z)"
            "{ a = Sin(x) m = Less(a, x) y = Where(m, a, x) z = Not(m) }"
        ),
        "Sin Less Where",
        {"x": X},
    ),
    "bool from graft to graft": Example(
        parse(
            "(float[n, 6] x) => (float[n, 6] y) { a = Sin(x) m = Less(a, x) b = MatMul(a, w) y = Where(m, b, x) }",
            w=normal(6, 6),
        ),
        "Sin Less Where",
        {"x": X},
        grafts=2,
    ),
    "bool input of two grafts": Example(
        parse(
            "(bool[n, 6] m, float[n, 6] x) => (float[n, 6] y)"
            "{ a = Where(m, x, k) b = MatMul(a, w) y = Where(m, k, b) }",
            w=normal(6, 6),
            k=normal(6),
        ),
        "Where",
        {"m": MASK, "x": X},
        grafts=2,
    ),
    "bool read for its shape": Example(
        parse("(bool[n, 6] m, float[6] x) => (float[n, 6] y) { s = Shape(m) y = Expand(x, s) }"),
        "Expand",
        {"m": MASK, "x": X[0]},
    ),
    "shape of a bool output": Example(
        parse(
            "(float[n, 6] x, float[6] r) => (bool[n, 6] m, float[n, 6] y, int64[2] s)"
            "{ m = Less(x, r) s = Shape(m) e = Expand(r, s) y = Where(m, e, x) }"
        ),
        "Less Expand Where",
        {"x": X, "r": X[1]},
    ),
    "small bool table": Example(
        parse("(int64[n] i) => (bool[n] y) { y = Gather(table, i) }", table=normal(300) > 0),
        "Gather",
        {"i": np.arange(300)},
    ),
    "arithmetic on a small bool constant": Example(
        parse("(float[n, 6] x) => (float[n, 6] y) { m = Not(keep) a = Neg(x) y = Where(m, x, a) }", keep=MASK[0]),
        "Neg Where",
        {"x": X},
    ),
    "bool read for its type": Example(
        parse("(bool[n, 6] m, bool[6] b) => (bool[6] y) { t = CastLike(k, m) y = Xor(b, t) }", k=MASK[1].astype(int)),
        "Xor",
        {"m": MASK, "b": MASK[0]},
    ),
    "large bool weight": Example(
        parse("(float[n, 2000] x) => (float[n, 2000] y) { a = Neg(x) y = Where(keep, x, a) }", keep=normal(2000) > 0),
        "Neg Where",
        {"x": normal(2, 2000)},
    ),
    "uint8 in and out": Example(
        parse("(uint8[n, 6] x) => (uint8[n, 6] y) { y = BitwiseXor(x, key) }", key=np.uint8(0xA5)),
        "BitwiseXor",
        {"x": BYTES},
    ),
}
