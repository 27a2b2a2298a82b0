"""Attention is found by its structure, however an exporter spells it."""

import numpy as np
import pytest
from dense_models import assert_close, built, checked, kernels, noise, ran

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.small_models import parse

SIGNATURE = """(float16[b, 4, s, 16] q, float16[b, 4, t, 16] k, float16[b, 4, t, 24] v{more})
    => (float16[b, 4, s, 24] y)
    <float16 quarter = {{13312}}, float16 half = {{14336}}, float16 four = {{17408}}, float16 zero = {{0}},
     float16 lowest = {{64511}}, float16 never = {{64512}}, int64[1] last = {{-1}}>"""
TRANSPOSE = "kt = Transpose<perm = [0, 1, 3, 2]>(k)"
MASK = "attention's mask"


def attention(nodes, more=""):
    return f"{SIGNATURE.format(more=more)} {{ {nodes} }}"


def operands(b=2, s=70, t=133):
    return {"q": noise(b, 4, s, 16), "k": noise(b, 4, t, 16, seed=1), "v": noise(b, 4, t, 24)}


FORMS = {
    "written out": f"{TRANSPOSE} p = MatMul(q, kt)  x = Div(p, four)  w = Softmax(x)  y = MatMul(w, v)",
    "scaled operands": f"""{TRANSPOSE} a = Mul(q, half)  c = Mul(kt, half)  p = MatMul(a, c)  w = Softmax(p)
        n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v)""",
    "softmax in float32, in pieces": f"""{TRANSPOSE} p = MatMul(q, kt)  x = Mul(quarter, p)  f = Cast<to = 1>(x)
        m = ReduceMax(f, last)  d = Sub(f, m)  e = Exp(d)  z = ReduceSum(e, last)  r = Div(e, z)
        w = Cast<to = 10>(r)  y = MatMul(w, v)""",
    "einsum with a soft cap": """p = Einsum<equation = "bhqd,bhkd->bhqk">(q, k)  x = Mul(p, quarter)  c = Tanh(x)
        u = Mul(c, four)  w = Softmax(u)  y = Einsum<equation = "bhqk,bhkd->bhqd">(w, v)""",
}


@pytest.mark.parametrize("form", FORMS)
def test_each_spelling_is_one_launch_with_no_scratch(device, form):
    model, grafted = built(attention(FORMS[form]), device)
    record = checked(model, grafted, device, **operands())
    assert (kernels(record), record.scratch_bytes) == (["attention"], 0)


def test_repeated_heads_and_merged_projections_are_read_where_they_lie(device):
    model, grafted = built(
        """(float16[b, s, 128] x) => (float16[b, s, 64] y)
            <int64[3] widths = {64, 32, 32}, int64[4] heads = {0, 0, -1, 16}, int64[1] two = {2},
             int64[5] twice = {1, 1, 2, 1, 1}, int64[4] four = {0, 4, -1, 16}, int64[3] flat = {0, 0, 64}> {
            e = Identity(x)  q0, k0, v0 = Split<axis = 2>(e, widths)
            q1 = Reshape(q0, heads)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
            k1 = Reshape(k0, heads)  k2 = Transpose<perm = [0, 2, 1, 3]>(k1)  k3 = Unsqueeze(k2, two)
            k4 = Expand(k3, twice)  k = Reshape(k4, four)  kt = Transpose<perm = [0, 1, 3, 2]>(k)
            v1 = Reshape(v0, heads)  v2 = Transpose<perm = [0, 2, 1, 3]>(v1)  v3 = Unsqueeze(v2, two)
            v4 = Expand(v3, twice)  v = Reshape(v4, four)
            p = MatMul(q, kt)  w = Softmax(p)  o = MatMul(w, v)
            t = Transpose<perm = [0, 2, 1, 3]>(o)  y = Reshape(t, flat)
        }""",
        device,
    )
    record = checked(model, grafted, device, x=noise(2, 37, 128, scale=0.5))
    assert (kernels(record), record.scratch_bytes) == (["attention"], 0)


CAUSAL = """{TRANSPOSE} p = MatMul(q, kt)  x = Mul(p, quarter)
    n = Shape<start = 2, end = 3>(q)  m = Shape<start = 2, end = 3>(k)  both = Concat<axis = 0>(n, m)
    ones = ConstantOfShape<value = bool[1] {{1}}>(both)  below = Trilu<upper = 0>(ones)  sees = And(below, keep)
    bias = Where(sees, zero, {fill})  masked = Add(x, bias)  w = Softmax(masked)
    nan = IsNaN(w)  g = Where(nan, zero, w)  y = MatMul(g, v)"""


def causal(device, fill):
    return built(attention(CAUSAL.format(TRANSPOSE=TRANSPOSE, fill=fill), ", bool[b, 1, 1, t] keep"), device)


def test_a_causal_mask_from_positions_never_reaches_memory(device):
    model, grafted = causal(device, "never")
    keep = np.ones((2, 1, 1, 300), bool)
    keep[0, ..., :70] = keep[1, ..., 130:] = False  # the first 70 queries of one sequence see no key, and give zeros
    record = checked(model, grafted, device, **operands(2, 300, 300), keep=keep)
    assert kernels(record) == [MASK, "attention"]
    assert record.scratch_bytes < 300


def test_a_row_that_is_masked_with_the_lowest_float16_has_equal_weights_as_in_the_model(device):
    _, grafted = causal(device, "lowest")
    feeds = operands(1, 3, 200) | {"keep": np.zeros((1, 1, 1, 200), bool)}
    mean = feeds["v"].astype(np.float64).mean(axis=2, keepdims=True)
    assert_close(ran(grafted, device, feeds)[0]["y"], np.repeat(mean, 3, axis=2))


def test_a_gathered_bias_is_computed_once_for_all_layers_and_batches(device):
    def layer(q, y):
        return f"p{y} = MatMul({q}, kt)  x{y} = Add(p{y}, bias)  w{y} = Softmax(x{y})  {y} = MatMul(w{y}, k)"

    model, grafted = built(
        f"""(float16[b, 4, s, 16] q, float16[b, 4, s, 16] k, int64[s, s] buckets) => (float16[b, 4, s, 16] y) {{
            {TRANSPOSE} rows = Gather(table, buckets)  bias = Transpose<perm = [2, 0, 1]>(rows)
            {layer("q", "h")} {layer("h", "y")}
        }}""",
        device,
        table=noise(32, 4),
    )
    feeds = {"q": noise(3, 4, 21, 16, scale=0.4), "k": noise(3, 4, 21, 16, seed=1, scale=0.4)}
    record = checked(model, grafted, device, **feeds, buckets=np.arange(21 * 21).reshape(21, 21) % 32)
    assert kernels(record)[1:] == ["attention", "attention"]


def test_weights_that_the_model_also_puts_out_are_still_right(device):
    text = attention(FORMS["written out"]).replace("24] y)", "24] y, float16[b, 4, s, t] w)")
    model, grafted = built(text, device)
    assert "attention" in kernels(checked(model, grafted, device, **operands(1, 9, 24)))


def test_a_softmax_over_the_queries_is_no_attention(device):
    model = parse(attention(FORMS["written out"].replace("Softmax", "Softmax<axis = 2>")), 20, 10)
    grafted = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None)
    assert "attention" not in kernels(checked(model, grafted, device, **operands(1, 9, 24)))


@pytest.mark.parametrize("head", [64, 192], ids=["one kernel in TF32", "two products in TF32"])
def test_a_graft_in_tf32_and_float16_has_one_unfused_plan_for_sm_75(head):
    text = f"""(float[2, 32, {head}] q, float[2, {head}, 32] k, float[2, 32, {head}] v, float16[{head}, 8] w)
        => (float16[2, 32, 8] y) {{
        p = MatMul(q, k)  s = Softmax(p)  a = MatMul(s, v)  h = Cast<to = 10>(a)  y = MatMul(h, w) }}"""
    (graft,) = find_grafts(load(opgraft.build(parse(text, 20, 10), op_types=["*"], arch=75, tf32=True)))
    assert sum(plan["label"].startswith("unfused") for plan in graft.description["plans"]) == 1
