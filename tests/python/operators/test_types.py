"""Every element type through every kind of operator, at all of `verify`'s sizes."""

import ml_dtypes
import numpy as np
import pytest

from opgraft._verify import sizes
from tests.support.generated import graft_all, ints, verified

FLOATS = ["float16", "bfloat16", "float", "double"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
CODES = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16]


@pytest.fixture(autouse=True)
def _modest_sizes(monkeypatch):
    """At a GPU's usual sizes, the float64 reference for these many outputs takes minutes."""
    monkeypatch.setitem(sizes._BUDGETS, "cuda", sizes._BUDGETS["emulator"])


def check(device, dtype, body, outputs, **weights):
    """`outputs` are the types of y0, y1 and so on."""
    results = ", ".join(f"{kind}[?, ?] y{at}" for at, kind in enumerate(outputs))
    verified(
        graft_all(f"({dtype}[r, c] a, {dtype}[r, c] b) => ({results}) {{ {body} }}", device, 21, **weights), device
    )


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_arithmetic(device, dtype):
    body = """s = Add(a, b)  y0 = Mul(s, b)  d = Sub(a, b)  m = Abs(d)  y1 = Max(m, a)  y2 = Div(a, b)
        y3 = Less(a, b)  y4 = Where(y3, d, s)"""
    check(device, dtype, body, [dtype, dtype, dtype, "bool", dtype])


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_movement(device, dtype):
    body = "j = Concat<axis=1>(a, b)  y0 = Transpose(j)  y1 = Pad(j, pads)"
    check(device, dtype, body, [dtype, dtype], pads=ints(1, 0, 0, 16))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "uint8", "int32", "uint32", "int64", "uint64", "bool"])
def test_extremes(device, dtype):
    body = "e = Equal(a, b)  w = Where(e, a, b)  y0 = ReduceMax(w, last)  y1 = ReduceMin(w, first)"
    check(device, dtype, body, [dtype, dtype], last=ints(1), first=ints(0))


@pytest.mark.parametrize("dtype", [*FLOATS, "int32", "uint32", "int64", "uint64"])
def test_sums(device, dtype):
    body = "p = Mul(a, b)  y0 = ReduceSum(p, last)  y1 = ReduceMean(p, last)"
    check(device, dtype, body, [dtype, dtype], last=ints(1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_and_gelu(device, dtype):
    check(device, dtype, "g = Gelu(a)  s = Add(g, b)  y0 = Softmax(s)", [dtype])


@pytest.mark.parametrize(("dtype", "p"), [("float16", 2), ("double", 3)])
def test_a_global_norm(device, dtype, p):
    text = f"({dtype}[n, 3, h, w] x) => ({dtype}[n, 3, 1, 1] y) {{ y = GlobalLpPool<p={p}>(x) }}"
    verified(graft_all(text, device, 21), device)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_casts(device, dtype):
    names = ["float", "uint8", "int8", "uint16", "int16", "int32", "int64", "bool", "float16", "double", "uint32"]
    body = "i = Identity(a) " + " ".join(f"y{at} = Cast<to={code}>(i)" for at, code in enumerate(CODES))
    check(device, dtype, body, [*names, "uint64", "bfloat16"])


@pytest.mark.parametrize(
    ("inputs", "outputs", "body"),
    [
        (
            "float16[n, 2, h, w] x, float16[n, p, 3, 2] grid",
            "float16[?, ?, ?, ?] y, int64[?, ?, ?, ?] at",
            """r = Resize<mode="linear">(x, , by)  g = GridSample(r, grid)
            y, at = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 1, 0]>(g)""",
        ),
        (
            "double[n, 2, h, w] x, double[k, 4] boxes, int64[k] images",
            "double[?, ?, ?, ?] y",
            """r = RoiAlign<output_height=2, output_width=3>(x, boxes, images)
            y = AveragePool<kernel_shape=[2, 2], auto_pad="SAME_UPPER">(r)""",
        ),
        (
            "uint8[n, 2, h, w] x, int64[n] lengths",
            "bfloat16[?, ?, ?, ?] y",
            """r = Resize<mode="cubic", antialias=1>(x, , by)
            s = ReverseSequence<batch_axis=0, time_axis=1>(r, lengths)  y = DequantizeLinear(s, step)""",
        ),
        (
            "float[n, 7, w] x, int64[n, w] labels",
            "float y, float[?, ?, ?] back",
            """y = SoftmaxCrossEntropyLoss<ignore_index=3>(x, labels)
            top, at = MaxPool<kernel_shape=[2], strides=[2]>(x)
            to = Shape(x)  back = MaxUnpool<kernel_shape=[2], strides=[2]>(top, at, to)""",
        ),
    ],
    ids=["sampling", "boxes", "integers", "loss"],
)
def test_verify_knows_the_operators_with_windows_and_functions(device, inputs, outputs, body):
    weights = {"by": np.float32([1, 1, 2, 0.7]), "step": np.array(0.5, ml_dtypes.bfloat16)}
    used = {name: array for name, array in weights.items() if f" {name})" in body}
    assert len(verified(graft_all(f"({inputs}) => ({outputs}) {{ {body} }}", device, 21, **used), device)) > 3
