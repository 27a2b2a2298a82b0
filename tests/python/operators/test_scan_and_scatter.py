"""Running totals and scatters."""

import numpy as np
import pytest

import opgraft
from tests.support.generated import graft_all, ints, run, verified


def whole_numbers(*shape, dtype="f4", low=-4, high=5):
    """Sums of these are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(low, high, shape).astype(dtype)


def running_total(x, axis, exclusive, reverse):
    turned = np.flip(x, axis) if reverse else x
    total = np.cumsum(turned, axis, x.dtype) - (turned if exclusive else 0)
    return np.flip(total, axis) if reverse else total


@pytest.mark.parametrize(
    ("kind", "dtype", "exclusive", "reverse"), [("float", "f4", 0, 0), ("int64", "i8", 1, 1), ("int32", "i4", 1, 0)]
)
@pytest.mark.parametrize(
    ("axis", "shapes"),
    [
        (1, [(3, 0), (0, 3), (1, 1), (131, 7), (37, 24), (5, 1031), (600, 132), (2, 20_000), (2, 140_001)]),
        (0, [(3, 0), (0, 3), (1, 1), (7, 131), (301, 36), (5001, 3), (2100, 40)]),
    ],
    ids=["along", "across"],
)
def test_running_totals_at_all_sizes(device, axis, shapes, kind, dtype, exclusive, reverse):
    text = f"({kind}[m, n] x) => ({kind}[m, n] y) {{ y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis) }}"
    model = graft_all(text, device, axis=np.array(axis))
    for shape in shapes:
        x = whole_numbers(*shape, dtype=dtype)
        np.testing.assert_array_equal(run(model, device, x), running_total(x, axis, exclusive, reverse), str(shape))


@pytest.mark.parametrize(("length", "launches"), [(1001, 1), (300_000, 4)])
def test_a_scan_fuses_with_a_softmax_before_it_and_a_comparison_after(device, length, launches):
    text = "(float16[r, c] x) => (bool[r, c] y) { p = Softmax(x)  s = CumSum(p, one)  y = Less(s, top) }"
    model = graft_all(text, device, one=np.array(1), top=np.array(0.9, "f2"))
    (case,) = verified(model, device, shapes={"x": (2, length)})
    assert len(case.steps) == launches


def test_scans_that_fit_no_kernel_go_through_memory(device):
    text = """(float[m, n] x) => (float[m, n] table, float[m] last, float[m, ?] padded) {
        rows = CumSum(x, one)  table = CumSum(rows, zero)
        squares = Mul(x, x)  back = CumSum<reverse=1>(squares, one)  last = Gather<axis=1>(back, zero)
        sizes = Abs(x)  offsets = CumSum(sizes, one)  padded = Pad(offsets, pads) }"""
    model = graft_all(text, device, one=np.array(1), zero=np.array(0), pads=ints(0, 1, 0, 0))
    verified(model, device, shapes={"x": (5, 9)})


def scatter_nd(device, kind, reduction):
    text = f"""({kind}[v, c] x, int64[e, 1] i, {kind}[e, c] u) => ({kind}[v, c] y) {{
        y = ScatterND<reduction="{reduction}">(x, i, u) }}"""
    return graft_all(text, device, 29 if reduction == "mean" else 18)


@pytest.mark.parametrize(
    ("kind", "dtype", "reduction", "combine"),
    [
        ("float", "f4", "add", np.add),
        ("float16", "f2", "add", np.add),
        ("int8", "i1", "mul", np.multiply),
        ("double", "f8", "max", np.maximum),
        ("int64", "i8", "min", np.minimum),
        ("float", "f4", "none", None),
    ],
)
def test_rows_that_meet_at_all_sizes(device, kind, dtype, reduction, combine):
    model = scatter_nd(device, kind, reduction)
    for rows, width, updates in [(3, 4, 0), (3, 0, 2), (0, 4, 0), (1, 1, 1), (5, 7, 41), (37, 132, 1003)]:
        x, u = whole_numbers(rows, width, dtype=dtype), whole_numbers(updates, width, dtype=dtype)
        i = whole_numbers(updates, 1, dtype="i8", low=-rows, high=max(rows, 1))
        expected = x.copy()
        for (row,), update in zip(i, u, strict=True):
            expected[row] = combine(expected[row], update) if combine else update
        np.testing.assert_array_equal(run(model, device, x, i, u), expected, str((rows, width, updates)))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
def test_elements_with_fewer_indices_than_data(device, reduction):
    text = f"""(float[a, b, c] x, int32[d, e, f] i, float[d, e, f] u) => (float[a, b, c] y) {{
        y = ScatterElements<axis=1, reduction="{reduction}">(x, i, u) }}"""
    verified(graft_all(text, device), device, shapes={"x": (3, 4, 9), "i": (2, 7, 5), "u": (2, 7, 5)})


def test_a_mean_of_integers_rounds_down_and_does_not_overflow(device):
    top = 2**63 - 1
    x, u = ints(top, -2, 7)[:, None], ints(top, top - 1, -3, -3)[:, None]
    y = run(scatter_nd(device, "int64", "mean"), device, x, ints(0, 0, 1, 1)[:, None], u)
    assert y.ravel().tolist() == [top - 1, -3, 7]


def test_a_nan_wins_a_scattered_maximum(device):
    x, u = np.float32([[0], [np.nan], [0]]), np.float32([[np.nan], [5], [2], [7]])
    y = run(scatter_nd(device, "float", "max"), device, x, ints(0, 0, 1, -1)[:, None], u)
    np.testing.assert_array_equal(y.ravel(), [np.nan, np.nan, 7])


def test_many_float16_updates_are_added_in_float32(device):
    y = run(
        scatter_nd(device, "float16", "add"),
        device,
        np.zeros((1, 1), "f2"),
        np.zeros((4096, 1), "i8"),
        np.ones((4096, 1), "f2"),
    )
    assert y.item() == 4096


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("index", [3, -4, 2**40])
def test_a_bad_index_is_a_fault(device, reduction, index):
    with pytest.raises(opgraft.Error, match=r"ScatterND.*out of range"):
        run(
            scatter_nd(device, "float", reduction),
            device,
            np.zeros((3, 4), "f4"),
            [[0], [index]],
            np.ones((2, 4), "f4"),
        )


def test_messages_are_gathered_weighted_and_scattered_in_one_launch(device):
    text = """(float[v, 16] x, int64[e] source, int64[e, 1] target, float[e, 1] w) => (float[v, 16] y) {
        g = Gather(x, source)  m = Mul(g, w)  y = ScatterND<reduction="add">(x, target, m) }"""
    (case,) = verified(graft_all(text, device), device, shapes={"v": 9, "e": 301})
    _, step = case.steps
    assert "x 4 elements" in step and "scattered" in step


def test_reductions_feed_a_scatter_and_read_it(device):
    text = """(float[k, c] x, float[n, c] u, float[n, k] votes) => (float[k, c] y) {
        i = ArgMax<axis=1>(votes)  p = Softmax(u)  s = ScatterND<reduction="add">(x, i, p)  y = Softmax(s) }"""
    verified(graft_all(text, device), device, shapes={"k": 5, "c": 12, "n": 33})
