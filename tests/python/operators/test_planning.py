"""Which nodes end up in which graft, what is refused, and what the shape pass proves."""

import numpy as np
import pytest

import opgraft
from tests.support.generated import ints, verified
from tests.support.small_models import assert_same, graft_nodes, normal, parse, stock_run

ATTENTION = """(float[b, s, 64] x) => (float[b, 4, s, s] y) {
    size = Shape(x)  lead = Slice(size, zero, two)  target = Concat<axis=0>(lead, heads)
    p = MatMul(x, w)  r = Reshape(p, target)  q = Transpose<perm=[0, 2, 1, 3]>(r)  k = Transpose<perm=[0, 2, 3, 1]>(r)
    scores = MatMul(q, k)  y = Softmax(scores) }"""


def attention():
    return parse(ATTENTION, zero=ints(0), two=ints(2), heads=ints(-1, 16), w=normal(64, 64) / 8)


def build(model, **choice):
    return opgraft.build(model, arch=[], **choice)


def op_types(model):
    return [node.op_type for node in model.graph.node if node.domain != "dev.opgraft"]


def assert_runs_alike(model, grafted, **feeds):
    assert_same(opgraft.run(grafted, feeds, device="emulator"), stock_run(model, feeds), 1e-4)
    assert_same(stock_run(grafted, feeds), stock_run(model, feeds))


def test_shape_arithmetic_moves_into_the_graft_that_needs_it():
    grafted = build(attention(), op_types=["Reshape", "Transpose", "Softmax"])
    assert op_types(grafted) == ["MatMul", "MatMul"]
    assert len(graft_nodes(grafted)) == 2
    assert_runs_alike(attention(), grafted, x=normal(2, 5, 64))


def test_sizes_are_followed_through_a_computed_reshape():
    cases = verified(build(attention(), op_types=["Softmax"]), "emulator")
    assert all(shape[1] == 4 and shape[2] == shape[3] for case in cases for shape in case.shapes)


def test_shape_arithmetic_that_others_read_stays_too():
    text = """(float[n, 6] x) => (float[?, ?] y, float[?, ?] z) {
        s = Shape(x)  t = Gather(s, swap)  y = Reshape(x, t)  z = ConstantOfShape(t) }"""
    model = parse(text, swap=ints(1, 0))
    grafted = build(model, op_types=["Reshape"])
    assert op_types(grafted) == ["Shape", "Gather", "ConstantOfShape"]
    assert_runs_alike(model, grafted, x=normal(2, 6))


def test_a_graft_never_surrounds_a_node_that_stays():
    model = parse("(float[n, 8] x) => (float[n, 8] y) { a = Relu(x)  p = MatMul(a, w)  y = Add(a, p) }", w=normal(8, 8))
    grafted = build(model, op_types=["Relu", "Add"])
    assert len(graft_nodes(grafted)) == 2
    assert_runs_alike(model, grafted, x=normal(3, 8))


def test_a_subgraph_still_sees_what_it_reads():
    text = """(float[n] x, bool c) => (float[n] y, float[n] z) { a = Relu(x)  z = Neg(a)
        y = If(c) <then_branch = yes () => (float[n] t) { t = Exp(a) },
                   else_branch = no () => (float[n] e) { e = Sin(a) }> }"""
    model = parse(text)
    assert_runs_alike(model, build(model, op_types=["Relu", "Neg"]), x=normal(4), c=np.array(True))


def test_stale_value_info_costs_speed_only():
    text = "(float[n] x) => (float[?] y) <float[3] u> { u = Unique(x)  y = Exp(u) }"
    grafted = build(parse(text), op_types=["Exp"])
    y = opgraft.run(grafted, {"x": np.float32([0, 1, 2, 3, 3])}, device="emulator")["y"]
    np.testing.assert_allclose(y, np.exp([0, 1, 2, 3]), rtol=1e-6)


@pytest.mark.parametrize(
    ("node", "weights", "shape"),
    [
        ("Conv<strides=[2], pads=[1, 1], dilations=[2]>(x, w)", {"w": normal(5, 4, 3)}, [3, 5, 5]),
        ('Conv<strides=[3], auto_pad="SAME_UPPER">(x, w)', {"w": normal(5, 4, 3)}, [3, 5, 4]),
        ("ConvTranspose<strides=[2], pads=[1, 0], output_padding=[1]>(x, w)", {"w": normal(4, 2, 3)}, [3, 2, 23]),
        ("MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)", {}, [3, 4, 6]),
        ("RNN<hidden_size=2>(x, w, r)", {"w": normal(1, 2, 11), "r": normal(1, 2, 2)}, [3, 1, 4, 2]),
        ("MatMul(x, w)", {"w": normal(11)}, [3, 4]),
        ("Resize(x, , by)", {"by": np.float32([1, 1, 2])}, [3, 4, 22]),
    ],
)
def test_sizes_are_followed_through_the_hosts_operators(node, weights, shape):
    unknown = ", ".join("?" * len(shape))
    model = parse(f"(float[b, 4, t] x) => (float[{unknown}] y) {{ h = {node}  y = Sin(h) }}", **weights)
    assert list(stock_run(model, {"x": normal(3, 4, 11)})["y"].shape) == shape
    (case,) = verified(build(model, op_types=["Sin"]), "emulator", shapes={"x": (3, 4, 11)})
    assert (case.shapes, case.plan) == ([shape], "expected shapes, 32-bit indices")


def test_the_first_token_verifies_at_every_size():
    model = parse("(float[n, m, 8] x) => (float[n, 8] y) { y = Gather<axis=1>(x, first) }", first=np.array(0))
    assert len(verified(build(model, op_types=["Gather"]), "emulator")) > 10


def test_a_host_may_disagree_with_our_shape_rules():
    text = """(float[1, 1, 4] x) => (float[1, 1, ?] y) {
        h = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(x, w)  y = Tanh(h) }"""
    model = parse(text, w=normal(1, 1, 1))
    assert_runs_alike(model, build(model, op_types=["Tanh"]), x=normal(1, 1, 4))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (13, "y = MeanVarianceNormalization(x)"),
        (14, "y = LayerNormalization(x, w)"),
        (8, "r = Reshape(x, same)  y = Relu(r)"),
    ],
)
def test_the_function_loads_wherever_the_nodes_did(opset, body):
    model = parse(
        f"(float[n, 2, 3, 4] x) => (float[n, 2, 3, 4] y) {{ {body} }}", opset, w=normal(4), same=ints(0, 0, 3, -1)
    )
    assert_runs_alike(model, build(model, op_types=["*"]), x=normal(5, 2, 3, 4))


def test_what_hosts_read_differently_is_refused():
    model = parse(
        "(float[n] x) => (float[?] y) { y = Slice(x, back, end, , back) }", back=ints(-1), end=ints(2**63 - 1)
    )
    with pytest.raises(opgraft.Error, match="steps back to the largest integer"):
        build(model, op_types=["Slice"])
    with pytest.raises(opgraft.Error, match="opset 6 broadcasts by other rules"):
        build(parse("(float[n] x) => (float[n] y) { y = PRelu(x, x) }", 6), op_types=["PRelu"])


def test_a_size_that_data_decides_does_not_stop_later_grafts():
    text = """(float[n] x, int64[n] lengths) => (float[?] y) {
        most = ReduceMax<keepdims=0>(lengths)  steps = Range(zero, most, one)  f = Cast<to=1>(steps)  y = Sin(f) }"""
    model = parse(text, zero=np.array(0), one=np.array(1))
    grafted = build(model)
    assert op_types(grafted) == ["Range"]
    assert_runs_alike(model, grafted, x=normal(2), lengths=ints(3, 7))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[n, n] x) => (float y) { [bad] y = Det(x) }", "no generator for Det"),
        ("(float[n] x, int64[2] s) => (float[?, ?] y) { [bad] y = Reshape(x, s) }", "'s' decides a shape"),
        ("(string[n] x) => (string[n] y) { [bad] y = Identity(x) }", "element type 8"),
        ("(float[n] x) => (float[n] y) { [bad] y = Relu<slope=1>(x) }", "does not know its attribute 'slope'"),
        ("(float[n] x) => (float[n] y) { [bad] y = Softmax<axis=3>(x) }", "axis 3 does not exist"),
        ("(float[2] a, float[3] b) => (float[3] y) { [bad] y = Add(a, b) }", r"cannot broadcast \[2\] with \[3\]"),
        ("(float[n] a, int32[n] b) => (float[n] y) { [bad] y = Add(a, b) }", "mixes float32 with int32"),
        ("(float[n] x) => (float[n] y) { [bad] y = BitwiseNot(x) }", "float32"),
        ("(float[n, 1] x) => (float[n] y) { [bad] y = Squeeze(x) }", "give it the axes"),
        ("(float[] x) => (float[] y) { [bad] y = Relu(x) }", "rank of its input 'x' is unknown"),
        ("(float[n] x) => (float[?] y) { [bad] s = Shape(x)  y = Reshape(x, s) }", "only works on shapes"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(text, reason):
    with pytest.raises(opgraft.Error, match=f"'bad'.*{reason}"):
        build(parse(text), nodes=["bad"])
