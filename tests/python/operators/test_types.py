"""Every element type through every kind of operator, at all of `verify`'s sizes."""

import pytest

from generated import graft_all, ints, verified
from opgraft._verify import sizes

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


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_casts(device, dtype):
    names = ["float", "uint8", "int8", "uint16", "int16", "int32", "int64", "bool", "float16", "double", "uint32"]
    body = "i = Identity(a) " + " ".join(f"y{at} = Cast<to={code}>(i)" for at, code in enumerate(CODES))
    check(device, dtype, body, [*names, "uint64", "bfloat16"])
