"""Small inputs on which GPU operators have gone wrong elsewhere, and the choices that ONNX leaves to us."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import opgraft
from tests.support.generated import graft_all, ints, run

NAN, INF = math.nan, math.inf


def f4(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(("opset", "minus_one"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_wraps_negative_indices_from_opset_11(device, opset, minus_one):
    text = "(int64[n] i) => (float[n, 3] y) { y = OneHot(i, depth, values) }"
    model = graft_all(text, device, opset, depth=np.array(3), values=f4(0, 1))
    assert_array_equal(run(model, device, ints(0, -1, 3, -4)), [[1, 0, 0], minus_one, [0, 0, 0], [0, 0, 0]])


def test_one_hot_with_mixed_types_on_a_middle_axis(device):
    text = "(int32[a, b] i) => (float[a, 10, b] y) { y = OneHot<axis=1>(i, depth, values) }"
    expected = np.ones((2, 10, 2))
    expected[[0, 0, 1, 1], [1, 9, 2, 4], [0, 1, 0, 1]] = 3
    model = graft_all(text, device, 11, depth=f4(10), values=f4(1, 3))
    assert_array_equal(run(model, device, np.int32([[1, 9], [2, 4]])), expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_is_exact_and_never_traps(device, dtype):
    text = f"""({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] q, {dtype}[n] r, {dtype}[n] t) {{
        q = Div(a, b)  r = Mod(a, b)  t = Mod<fmod=1>(a, b) }}"""
    lowest = np.iinfo(dtype).min
    a, b = np.array([[18542495, 2147483647, -7, 7, 5, lowest], [32, 32, 2, -2, 0, -1]], dtype)
    quotient, floored, truncated = run(graft_all(text, device), device, a, b)
    assert_array_equal(quotient, [579452, 67108863, -3, -3, 0, lowest])
    assert_array_equal(floored, [31, 31, 1, -1, 0, 0])
    assert_array_equal(truncated, [31, 31, -1, 1, 0, 0])


def test_nan_wins_wherever_it_stands(device):
    text = """(float[r, c] x) => (float[r] top, float[r] low, int64[r] at) {
        top = ReduceMax<keepdims=0>(x, last)  low = ReduceMin<keepdims=0>(x, last)
        at = ArgMax<axis=1, keepdims=0>(x) }"""
    x = np.where(np.eye(70), NAN, 42).astype("f4")
    top, low, at = run(graft_all(text, device, last=ints(1)), device, x)
    assert np.isnan(top).all() and np.isnan(low).all()
    assert_array_equal(at, range(70))


def test_arg_max_of_minus_infinity_is_the_first(device):
    model = graft_all("(float[r, c] x) => (int64[r, 1] y) { y = ArgMax<axis=-1>(x) }", device)
    assert_array_equal(run(model, device, np.full((4, 12), -INF, "f4")), np.zeros((4, 1)))


def test_variance_does_not_cancel(device):
    model = graft_all("(float[r, 4] x) => (float[r, 4] y) { y = LayerNormalization(x, w) }", device, w=np.ones(4, "f4"))
    y = run(model, device, f4([40000, 40001, 40002, 40003]))
    assert_allclose(y, [[-1.34164, -0.44721, 0.44721, 1.34164]], atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "y = RMSNormalization(x, w)",
        "p = Pow(x, two)  m = ReduceMean(p, last)  s = Sqrt(m)  n = Div(x, s)  y = Mul(n, w)",
        # Two kernels, so the mean passes through memory.
        "p = Mul(x, x)  m = ReduceMean(p, last)  s = Sqrt(m)  t = Concat<axis=1>(x, x)  y = Div(t, s)",
    ],
)
def test_half_squares_do_not_overflow(device, body):
    text = f"(float16[r, 64] x) => (float16[r, ?] y) {{ {body} }}"
    model = graft_all(text, device, 23, w=np.ones(64, "f2"), two=np.float16(2), last=ints(-1))
    assert_array_equal(np.unique(run(model, device, np.full((2, 64), 8000, "f2"))), [1])


def test_half_sums_accumulate_in_fp32(device):
    model = graft_all("(float16[n] x) => (float16[1] y) { y = ReduceSum(x) }", device)
    assert run(model, device, np.ones(40000, "f2")) == 40000


def test_empty_reductions_give_their_identity(device):
    text = """(float[r, c] x) => (float[c] s, float[c] p, float[c] m, float[c] e) {
        s = ReduceSum<keepdims=0>(x, a)  p = ReduceProd<keepdims=0>(x, a)
        m = ReduceMax<keepdims=0>(x, a)  e = ReduceLogSumExp<keepdims=0>(x, a) }"""
    outputs = run(graft_all(text, device, a=ints(0)), device, np.zeros((0, 3), "f4"))
    assert_array_equal(outputs, np.repeat([[0], [1], [-INF], [-INF]], 3, axis=1))


def test_no_axes_still_squares(device):
    model = graft_all("(float[n] x) => (float[n] y) { y = ReduceSumSquare<noop_with_empty_axes=1>(x) }", device)
    assert_array_equal(run(model, device, f4(2, -3)), [4, 9])


def test_softmax_with_masked_elements(device):
    model = graft_all("(float[r, c] x) => (float[r, c] y) { y = Softmax(x) }", device)
    y = run(model, device, f4([-INF, 1e30, 1e30], [-INF, -INF, -INF], [-1e30, -INF, -INF]))
    assert_array_equal(y, [[0, 0.5, 0.5], [NAN] * 3, [1, 0, 0]])


def test_a_product_is_the_same_number_in_every_pass(device):
    text = "(float[r, c] x) => (float[r, c] y) { p = Mul(x, s)  y = Softmax(p) }"
    model = graft_all(text, device, s=np.float32(0.17677669))
    assert_array_equal(run(model, device, f4([-1e30, -1e30], [3e25, 1e25])), [[0.5, 0.5], [1, 0]])


def test_softmax_before_opset_13_takes_all_later_axes(device):
    model = graft_all("(float[a, b, c] x) => (float[a, b, c] y) { y = Softmax(x) }", device, 11)
    assert_array_equal(run(model, device, np.zeros((3, 2, 4), "f4")), np.full((3, 2, 4), 0.125))


def test_floats_saturate_as_integers(device):
    text = """(float[n] x) => (int8[n] a, uint8[n] b, int64[n] c) {
        a = Cast<to=3>(x)  b = Cast<to=2>(x)  c = Cast<to=7>(x) }"""
    a, b, c = run(graft_all(text, device), device, f4(-1.9, 300, NAN, INF, -INF))
    assert_array_equal(a, [-1, 127, 0, 127, -128])
    assert_array_equal(b, [0, 255, 0, 255, 0])
    assert_array_equal(c, [-1, 300, 0, 2**63 - 1, -(2**63)])


@pytest.mark.parametrize(("code", "name"), [(10, "float16"), (16, "bfloat16")])
def test_casts_to_half_round_to_nearest_even_even_inside_a_graft(device, code, name):
    half = np.dtype(ml_dtypes.bfloat16 if code == 16 else name)
    text = f"(float[n] x) => (float[n] y) {{ h = Cast<to={code}>(x)  y = Cast<to=1>(h) }}"
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype="u2").view(half).astype("f4")
        ties = every[:-1] / 2 + every[1:] / 2
        x = np.concatenate([every, ties, np.nextafter(ties, INF), np.nextafter(ties, -INF), f4(65519, 65520, 3.4e38)])
        assert_array_equal(run(graft_all(text, device), device, x), x.astype(half).astype("f4"))


def test_a_double_is_rounded_once(device):
    model = graft_all("(double[n] x) => (float16[n] y) { y = Cast<to=10>(x) }", device)
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, -1e300, 1e-300, NAN])
    assert_array_equal(run(model, device, x), [1 + 2**-10, 1 + 2**-10, -INF, 0, NAN])


@pytest.mark.parametrize("divisor", [3, 255, 2**0.5, -0.1])
def test_division_by_a_constant_is_rounded_as_a_division(device, divisor):
    model = graft_all("(float[n] x) => (float[n] y) { y = Div(x, d) }", device, d=np.float32(divisor))
    x = np.concatenate([np.random.default_rng(0).standard_normal(50000), np.arange(50000), [-0.0, INF, 3e38, 3e37]])
    with np.errstate(over="ignore"):
        assert_array_equal(run(model, device, x.astype("f4")).view("u4"), (x.astype("f4") / f4(divisor)).view("u4"))


def test_one_plus_erf_keeps_fp32_accuracy(device):
    model = graft_all("(float[n] x) => (float[n] y) { e = Erf(x)  y = Add(e, one) }", device, one=np.float32(1))
    x = np.concatenate([np.linspace(-12, 12, 50001), [-1e4, 1e30, -INF, INF, NAN]]).astype("f4")
    assert_allclose(run(model, device, x), [math.erfc(-value) for value in x.tolist()], rtol=0, atol=3e-7)


def test_one_name_may_be_two_sizes(device):
    model = graft_all("(float[n, m] a, float[n, m] b) => (float[n, m] y) { y = Add(a, b) }", device)
    for left, right in [((3, 1), (1, 4)), ((1, 1), (2, 8)), ((0, 4), (1, 4))]:
        a, b = (np.random.default_rng(0).standard_normal(shape, "f4") for shape in (left, right))
        assert_array_equal(run(model, device, a, b), a + b, strict=True)
    with pytest.raises(opgraft.Error, match=r"Add node .* cannot broadcast \[3, 2\] with \[2, 2\]"):
        run(model, device, np.zeros((3, 2), "f4"), np.zeros((2, 2), "f4"))


@pytest.mark.parametrize("index", [5, -6, 2**40, -(2**63)])
def test_a_bad_index_names_its_node(device, index):
    model = graft_all("(float[r, 8] x, int64[n] i) => (float[n, 8] y) { [pick] y = Gather(x, i) }", device)
    x = np.arange(40, dtype="f4").reshape(5, 8)
    with pytest.raises(opgraft.Error, match="Gather node 'pick' met an index that is out of range"):
        run(model, device, x, ints(0, index))
    assert_array_equal(run(model, device, x, ints(4, -5)), x[[4, 0]])


def test_indices_behind_a_concat_are_checked_only_where_they_are_used(device):
    text = """(float[r] x, int64[n] i, float[m] rest) => (float[?] y) {
        shifted = Sub(i, ten)  g = Gather(x, shifted)  y = Concat<axis=0>(g, rest) }"""
    model = graft_all(text, device, ten=np.array(10))
    assert_array_equal(run(model, device, f4(1, 2), ints(11, 10), f4(7, 8, 9)), [2, 1, 7, 8, 9])
    assert_array_equal(run(model, device, f4(), ints(), f4(7)), [7])
    with pytest.raises(opgraft.Error, match="indexes into an empty axis"):
        run(model, device, f4(), ints(10), f4(7))


def test_an_index_that_a_reduction_finds(device):
    text = "(float[r, c] x) => (float[r, 1] y) { i = ArgMax<axis=1>(x)  y = GatherElements<axis=1>(x, i) }"
    x = np.random.default_rng(0).standard_normal((3, 5), "f4")
    assert_array_equal(run(graft_all(text, device), device, x), x.max(axis=1, keepdims=True))


def test_nothing_is_read_for_an_empty_reduction(device):
    text = """(float[n, m] x, int64[n, 1] i, float[n, k] like) => (float[n, 1] y) {
        s = Shape(like)  e = Expand(i, s)  g = GatherElements<axis=1>(x, e)  y = ReduceSum(g, last) }"""
    model = graft_all(text, device, last=ints(1))
    for m, k, expected in [(0, 0, 0), (3, 0, 0), (9, 4, 4)]:
        y = run(model, device, np.ones((2, m), "f4"), np.full((2, 1), -9), np.ones((2, k), "f4"))
        assert_array_equal(y, np.full((2, 1), expected))


def test_a_large_integer_exponent_keeps_its_parity(device):
    model = graft_all("(float[n] x, int32[n] p) => (float[n] y) { y = Pow(x, p) }", device)
    assert_array_equal(run(model, device, f4(-1, -1), np.int32([16777217, 16777218])), [-1, 1])


def test_a_size_of_zero_in_a_reshape_copies(device):
    text = """(float[a, b] x, float[n] like) => (float[?, ?] y) {
        s = Shape(like)  t = Concat<axis=0>(s, rest)  y = Reshape(x, t) }"""
    model = graft_all(text, device, rest=ints(-1))
    x = np.arange(12, dtype="f4").reshape(3, 4)
    assert_array_equal(run(model, device, x, np.zeros(2, "f4")), x.reshape(2, 6), strict=True)
    assert_array_equal(run(model, device, x, np.zeros(0, "f4")), x, strict=True)
    with pytest.raises(opgraft.Error, match=r"cannot reshape \[3, 4\] to \[5, -1\]"):
        run(model, device, x, np.zeros(5, "f4"))


def test_sizes_that_pass_through_floats(device):
    text = """(float[n] x) => (float[?] y) {
        s = Shape(x)  f = Cast<to=1>(s)  third = Div(f, three)  up = Ceil(third)  end = Cast<to=7>(up)
        head = Slice(x, zero, end)  root = Sqrt(f)  y = Div(head, root) }"""
    model = graft_all(text, device, three=np.float32(3), zero=ints(0))
    for n in (0, 1, 3, 4, 100):
        x = np.arange(n, dtype="f4")
        assert_allclose(run(model, device, x), x[: math.ceil(n / 3)] / math.sqrt(n), rtol=1e-6)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pads_longer_than_the_axis(device, mode):
    model = graft_all(f'(float[n] x) => (float[?] y) {{ y = Pad<mode="{mode}">(x, p) }}', device, 19, p=ints(7, 5))
    for n in (1, 2, 3, 20):
        x = np.arange(n, dtype="f4")
        assert_array_equal(run(model, device, x), np.pad(x, (7, 5), mode))


def test_scatter_adds_more_updates_than_there_are_rows(device):
    text = """(float[r, c] x, int64[n, c] i, float[n, c] u) => (float[r, c] y) {
        y = ScatterElements<reduction="add">(x, i, u) }"""
    y = run(graft_all(text, device, 16), device, f4([0, 0]), np.zeros((3, 2), "i8"), f4([1, 2], [3, 4], [5, 6]))
    assert_array_equal(y, [[9, 12]])


@pytest.mark.parametrize(("reduction", "second"), [("max", 5), ("none", 2)])
def test_scatter_to_one_place_gives_the_same_on_every_run(device, reduction, second):
    text = f"""(float[n] x, int64[m, 1] i, float[m] u) => (float[n] y) {{
        y = ScatterND<reduction="{reduction}">(x, i, u) }}"""
    model = graft_all(text, device)
    for _ in range(5):
        assert_array_equal(run(model, device, f4(0, 0, 0), ints([1], [1], [-1]), f4(5, 2, 7)), [0, second, 7])


@pytest.mark.parametrize(("a", "expected"), [(-0.5, [0.38281, 6.26172, 20.42578, 42.27344]), (-0.75, [0.20703])])
def test_antialiased_cubic_uses_its_coefficient(device, a, expected):
    text = f"""(float[1, w] x) => (float[1, 4] y) {{
        y = Resize<mode="cubic", antialias=1, cubic_coeff_a={a}>(x, , , to) }}"""
    y = run(graft_all(text, device, to=ints(1, 4)), device, f4(np.arange(8) ** 2))
    assert_allclose(y[0, : len(expected)], expected, atol=2e-5)


def test_a_resized_size_is_rounded_as_float32_rounds_it(device):
    model = graft_all("(uint8[n] x) => (uint8[?] y) { y = Resize(x, , by) }", device, by=f4(0.7))
    for n in (0, 1, 9, 10, 20, 90, 170, 1000, 10930, 46810):
        assert run(model, device, np.zeros(n, "u1")).shape == (int(np.float32(n) * np.float32(0.7)),)


def test_an_infinity_stays_in_its_own_channel_when_resized(device):
    text = '(float[c, w] x) => (float[2, 4] y) { y = Resize<mode="linear">(x, , , to) }'
    y = run(graft_all(text, device, to=ints(2, 4)), device, f4([0, 4], [INF, INF]))
    assert_array_equal(y, [[0, 1, 3, 4], [INF] * 4])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "expected"), [("reflection", 7), ("border", 7), ("zeros", 0)])
def test_no_grid_point_makes_a_read_stray(device, mode, padding, expected):
    text = f"""(float[1, 1, h, w] x, float[1, 1, n, 2] grid) => (float[1, 1, 1, n] y) {{
        y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid) }}"""
    points = f4([1e10, -1e10], [NAN, 0], [0, NAN], [INF, -INF], [-3e38, 3e38], [2**31, 0], [0, -(2**32)])
    y = run(graft_all(text, device, 20), device, np.full((1, 1, 3, 5), 7, "f4"), points[None, None])
    assert_allclose(y.ravel(), [expected] * len(points), rtol=1e-6)


def test_grid_sample_of_a_volume(device):
    text = """(float[1, 1, d, h, w] x, float[1, 1, 1, n, 3] grid) => (float[1, 1, 1, 1, n] y) {
        y = GridSample<align_corners=1>(x, grid) }"""
    x = np.arange(8, dtype="f4").reshape(1, 1, 2, 2, 2)
    assert_array_equal(run(graft_all(text, device, 20), device, x, f4([[[[0, 0, 0], [1, -1, -1]]]])).ravel(), [3.5, 1])


def test_a_huge_box_takes_no_longer_than_its_image(device):
    text = (
        "(float[b, 1, h, w] x, float[n, 4] boxes, int64[n] at) => (float[n, 1, 1, 1] y) { y = RoiAlign(x, boxes, at) }"
    )
    model, x = graft_all(text, device, 16), np.ones((1, 1, 4, 4), "f4")
    boxes = f4([-1000, -1000, 1000, 1000], [0, 0, 1e30, 1e30], [0, 0, INF, 4], [NAN] * 4, [3, 3, 1, 1])
    # The samples of the first lie at whole numbers, of which -1 to 4 touch the image.
    assert_allclose(run(model, device, x, boxes, np.zeros(5, "i8")).ravel(), [36 / 2000**2, 0, 0, 0, 0], rtol=1e-6)
    with pytest.raises(opgraft.Error, match="index that is out of range"):
        run(model, device, x, f4([0, 0, 2, 2]), ints(1))


def test_max_pool_never_picks_its_padding(device):
    text = """(float[1, 1, n] x) => (float[1, 1, ?] y, int64[1, 1, ?] at) {
        y, at = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1]>(x) }"""
    y, at = run(graft_all(text, device), device, f4([[-INF, 1, NAN, 2, 2, -INF]]))
    assert_array_equal(y.ravel(), [-INF, NAN, 2, -INF])
    assert_array_equal(at.ravel(), [0, 2, 3, 5])


@pytest.mark.parametrize("length", [-1, 3])
def test_a_bad_length_names_its_node(device, length):
    model = graft_all("(float[t, b] x, int64[b] n) => (float[t, b] y) { [back] y = ReverseSequence(x, n) }", device)
    with pytest.raises(opgraft.Error, match="'back' met a length that is out of range"):
        run(model, device, f4([1, 2], [3, 4]), ints(0, length))
    assert_array_equal(run(model, device, f4([1, 2], [3, 4]), ints(0, 2)), [[1, 4], [3, 2]])


def test_quantising_rounds_to_even_and_saturates(device):
    text = "(float[n] x) => (int8[n] y) { y = QuantizeLinear(x, scale, zero) }"
    model = graft_all(text, device, scale=np.float32(2), zero=np.int8(3))
    assert_array_equal(run(model, device, f4(1, 3, 5, -1, 1e10, -INF)), [3, 5, 5, 3, 127, -128])


def test_a_concat_of_more_pieces_than_one_launch_can_pass(device):
    names = [f"x{at}" for at in range(120)]
    inputs = ", ".join(f"float[r, {name}_width] {name}" for name in names)
    model = graft_all(f"({inputs}) => (float[r, ?] y) {{ y = Concat<axis=1>({', '.join(names)}) }}", device)
    pieces = [np.random.default_rng(at).standard_normal((3, at % 5), "f4") for at in range(len(names))]
    assert_array_equal(run(model, device, *pieces), np.concatenate(pieces, 1))
