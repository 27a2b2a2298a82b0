"""TopK, NonZero, Compress and Unique, against NumPy's stable sort and stock ONNX Runtime."""

import numpy as np
import pytest
from selecting_models import all_agree, assert_equal, outputs, reference

import opgraft
from tests.support.generated import graft_all, ints, run, verified
from tests.support.small_models import graft_nodes, normal, parse

# k is the length of another input, so that one graft serves every k.
TOP_K = """(T[a, n, b] x, bool[k] like) => (T[a, k, b] y, int64[a, k, b] at) {
    k = Shape(like)  [top] y, at = TopK<axis=1, largest=LARGEST>(x, k) }"""
UNIQUE = """(TYPE x) => (TYPE y, int64[u] first, int64[m] inverse, int64[u] counts) {
    y, first, inverse, counts = Unique<ATTRIBUTES>(x) }"""


def top_k(device, dtype="float", largest=1):
    return graft_all(TOP_K.replace("T[", f"{dtype}[").replace("LARGEST", str(largest)), device)


def unique(tensor, attributes):
    return parse(UNIQUE.replace("TYPE", tensor).replace("ATTRIBUTES", attributes), 18)


def test_top_k_on_every_path_gives_ties_to_the_lower_index(device):
    grafted = top_k(device)
    for shape, k in [
        ((3, 5, 2), 5),  # sorted whole
        ((2, 256, 1), 8),  # selected by one warp
        ((1, 9000, 1), 50),  # in parts
        ((1, 5000, 1), 4608),  # all that a block holds
        ((1, 4700, 2), 4700),  # one merge
        ((1, 14000, 1), 4609),  # two merges, of runs that are cut short
        ((1, 37000, 1), 36000),  # by digits
        ((2, 3, 2), 0),
        ((0, 3, 2), 2),
        ((2, 0, 2), 0),
    ]:
        x = np.round(normal(*shape) * 20)
        order = np.argsort(-x, 1, kind="stable")[:, :k]
        assert_equal(run(grafted, device, x, np.zeros(k, bool)), [np.take_along_axis(x, order, 1), order])
    assert run(grafted, device, np.ones((1, 700, 1), "f"), np.zeros(3, bool))[1].ravel().tolist() == [0, 1, 2]


def test_top_k_puts_nans_above_all_and_holds_the_zeros_equal(device):
    x = np.array([0.0, -np.nan, -np.inf, -0.0, np.inf, np.nan, 0.0], "f").reshape(1, -1, 1)
    for largest, order in [(1, [1, 5, 4, 0, 3, 6, 2]), (0, [2, 0, 3, 6, 4, 1, 5])]:
        grafted = top_k(device, largest=largest)
        y, at = run(grafted, device, x, np.zeros(7, bool))
        assert at.ravel().tolist() == order == reference(grafted, x, np.zeros(7, bool))[1].ravel().tolist()
        assert y.tobytes() == x[:, order].tobytes()


@pytest.mark.parametrize(("name", "dtype"), [("float16", "f2"), ("int64", "i8")])
def test_top_k_of_other_widths(name, dtype, device):
    x = (normal(2, 300, 1) * 3).astype(dtype) * (1 if dtype == "f2" else 2**40 + 1)
    order = np.argsort(x, 1, kind="stable")[:, :9]
    got = run(top_k(device, name, largest=0), device, x, np.zeros(9, bool))
    assert_equal(got, [np.take_along_axis(x, order, 1), order])


def test_a_k_past_the_axis_is_refused(device):
    with pytest.raises(opgraft.Error, match="'top' has a k of 4, which must be from 0 to the length of its axis, 3"):
        run(top_k(device), device, normal(1, 3, 1), np.zeros(4, bool))


def test_unique_across_tiles(device):
    keys = np.random.default_rng(0).integers(-1500, 1500, 5000) * (2**33 + 1)
    for attributes in ("sorted=1", "sorted=0"):
        all_agree(unique("int64[?]", attributes), device, [keys], [ints(7, 7, 7)])
    assert [each.shape for each in run(graft_all(unique("int64[?]", "sorted=1"), device), device, ints())] == [(0,)] * 4


def test_unique_has_one_nan_and_one_zero(device):
    grafted, x = graft_all(unique("float[?]", "sorted=1"), device), np.array([np.nan, -0.0, 1, -np.nan, 0], "f")
    expected = [x[[1, 2, 0]], ints(1, 2, 0), ints(2, 0, 1, 2, 0), ints(2, 1, 2)]
    assert_equal(run(grafted, device, x), expected)
    assert_equal(reference(grafted, x), expected)


def test_unique_slices(device):
    x = np.random.default_rng(0).integers(0, 2, (2, 40, 2)).astype("f")
    for attributes in ("axis=1, sorted=1", "axis=-2, sorted=0"):
        all_agree(unique("float[?, ?, ?]", attributes), device, [x])
    y, *numbers = run(graft_all(unique("float[?, ?, ?]", "axis=1"), device), device, x[:0])
    assert (y.shape, numbers[2].tolist()) == ((0, 1, 2), [40])


def test_non_zero_and_compress(device):
    x = np.maximum(normal(3, 1500), 0)
    x[0, :3] = -0.0, np.nan, 1e-45
    all_agree(parse("(float[a, b] x) => (int64[2, n] y) { y = NonZero(x) }"), device, [x], [x * 0 * x[:, :1]], [x[:0]])
    grafted = graft_all(
        "(float[a, b, c] x, bool[m] keep) => (float[a, n, c] y) { y = Compress<axis=1>(x, keep) }", device
    )
    x, keep = normal(2, 5, 3), np.array([1, 0, 1, 1, 0, 1, 1], bool)
    for length in (0, 3, 5, 7):
        assert_equal(outputs(grafted, device, x, keep[:length]), [np.compress(keep[: min(length, 5)], x, 1)])


@pytest.mark.parametrize(
    ("inputs", "node", "hosts"),
    [
        ("float[b, 151936] x", "y, at = TopK(x, few)", {"onnxruntime"}),
        ("float[b, 256] x", "y, at = TopK(x, few)", {"onnxruntime"}),
        ("float[b, n] x, int64[1] k", "y, at = TopK(x, k)", set()),
        ("float[b, 100000] x", "y, at = TopK(x, many)", {"onnxruntime", "tensorrt"}),
        ("float[b, n] x", "y = Unique<axis=0>(x)", {"onnxruntime", "tensorrt"}),
        ("float[b, n] x, bool[n] c", "y = Compress<axis=0>(x, c)", {"tensorrt"}),
        ("float[b, n] x, bool[n] c", "z = Compress<axis=0>(x, c)  y = Neg(z)", {"onnxruntime", "tensorrt"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(Nothing was grafted|TensorRT has every operator)")
def test_the_default_takes_what_a_host_lacks_or_runs_slowly(inputs, node, hosts):
    constants = {name: ints(k) for name, k in [("few", 50), ("many", 5000)] if name in node}
    model = parse(f"({inputs}) => (float[?, ?] y) {{ {node} }}", **constants)
    assert {
        host for host in ("onnxruntime", "tensorrt") if graft_nodes(opgraft.build(model, arch=[], host=host))
    } == hosts


def test_verify_follows_what_rounding_made_of_the_keys(device):
    """In float16 many of the sigmoids are equal, which in float64 they are not."""
    text = "(float16[2, 300] x) => (float16[2, 40] y, int64[2, 40] at) { s = Sigmoid(x)  y, at = TopK(s, k) }"
    grafted = graft_all(text, device, k=ints(40))
    assert len(graft_nodes(grafted)) == 1
    assert all(case.compared == 160 for case in verified(grafted, device))
