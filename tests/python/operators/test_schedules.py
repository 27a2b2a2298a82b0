"""That each class of sizes gets the kernel that was made for it, in as few launches as fusion promises."""

import numpy as np
import pytest
from launches import noise, steps

from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.generated import graft_all, ints, run, verified

SOFTMAX = "(float16[r, c] x) => (float16[r, c] y) { y = Softmax(x) }"
NEGATED = "(float16[r, c] x) => (float16[r, c] y) { y = Neg(x) }"


@pytest.mark.parametrize(
    "columns", [1, 7, 8, 24, 197, 256, 1024, 1031, 1032, 4096, 16392, 32768, 32775, 131072, 300001]
)
def test_softmax_at_every_row_length(device, columns):
    *partial, step = steps(graft_all(SOFTMAX, device), device, x=(3 if columns > 5000 else 131, columns))
    assert len(partial) == (2 if columns > 300000 else 0)
    assert ("ragged" in step) == (columns % 8 != 0)
    if not 32768 < columns < 300000:  # in between, it depends on whether the GPU has clusters
        assert ("in registers" in step) == (columns <= 32768)


@pytest.mark.parametrize("width", [2, 30, 384, 1001, 4096, 40000])
def test_a_residual_norm_with_two_outputs_is_one_launch(device, width):
    text = f"""(float16[r, {width}] x, float16[r, {width}] skip) => (float16[r, {width}] s, float16[r, {width}] y) {{
        s = Add(x, skip)  y = LayerNormalization(s, w, b) }}"""
    assert len(steps(graft_all(text, device, w=noise(width), b=noise(width)), device, r=5)) == 1


def test_a_norms_statistics_come_from_the_same_launch(device):
    text = """(float16[r, 96] x) => (float16[r, 96] y, float[r, 1] m, float[r, 1] d) {
        y, m, d = LayerNormalization(x, w) }"""
    assert len(steps(graft_all(text, device, w=noise(96)), device, r=9)) == 1


def test_rotary_embedding_is_one_launch(device):
    text = """(float16[b, 4, s, 32] x, float16[s, 32] cos, float16[s, 32] sin) => (float16[b, 4, s, 32] y) {
        low, high = Split<axis=-1, num_outputs=2>(x)  n = Neg(high)  t = Concat<axis=-1>(n, low)
        p = Mul(x, cos)  q = Mul(t, sin)  y = Add(p, q) }"""
    (step,) = steps(graft_all(text, device), device, b=2, s=5)
    assert "x 8 elements" in step and "ragged" not in step


def test_a_middle_axis_is_reduced_across_memory(device):
    model = graft_all("(float[b, n, c] x) => (float[b, n, c] y) { y = Softmax<axis=1>(x) }", device)
    (step,) = steps(model, device, x=(3, 70, 37))
    assert "across memory" in step


def test_reductions_over_different_axes_go_through_scratch(device):
    text = """(float[n, n] x) => (float[n, n] y) {
        down = ReduceMean(x, first)  along = ReduceMean(x, last)  t = Sub(x, down)  y = Sub(t, along) }"""
    assert len(steps(graft_all(text, device, first=ints(0), last=ints(1)), device, n=40)) == 2


def test_a_half_output_is_not_rounded_for_the_kernels_that_read_it(device):
    text = """(float16[n, n] x) => (float16[n, n] centred, float16[n, n] y) {
        along = ReduceMean(x, last)  centred = Sub(x, along)
        down = ReduceMean(centred, first)  y = Sub(centred, down) }"""
    assert len(steps(graft_all(text, device, first=ints(0), last=ints(1)), device, n=40)) == 2


def test_group_norm_at_all_sizes(device):
    text = "(float16[n, 12, h, w] x) => (float16[n, 12, h, w] y) { y = GroupNormalization<num_groups=3>(x, s, b) }"
    verified(graft_all(text, device, 21, s=noise(12), b=noise(12)), device)


def test_a_group_norm_and_its_activation_are_one_launch(device):
    text = """(float16[n, 12, h, w] x) => (float16[n, 12, h, w] y) {
        g = GroupNormalization<num_groups=3>(x, s, b)  gate = Sigmoid(g)  y = Mul(g, gate) }"""
    assert len(steps(graft_all(text, device, 21, s=noise(12), b=noise(12)), device, x=(2, 12, 6, 4))) == 1


def test_a_chain_of_stencils_stays_small(device):
    link = "a{0} = Slice(t{0}, one, end)  b{0} = Slice(t{0}, zero, back)  t{1} = Max(a{0}, b{0})"
    text = f"(float[n] t0) => (float[?] t30) {{ {' '.join(link.format(k, k + 1) for k in range(30))} }}"
    model = graft_all(text, device, one=ints(1), zero=ints(0), end=ints(2**63 - 1), back=ints(-1))
    assert 1 < len(steps(model, device, n=100)) <= 8


def test_a_thousand_nodes_in_a_chain(device):
    chain = " ".join(f"t{k + 1} = Sub(b, t{k})" for k in range(1000))
    text = f"(float[n] t0, float[n] b) => (float[n] t1000) {{ {chain} }}"
    assert len(steps(graft_all(text, device), device, n=40)) <= 10


def test_a_concat_of_many_pieces(device):
    inputs = ", ".join(f"float[r, c{k}] x{k}" for k in range(40))
    text = f"({inputs}) => (float[r, ?] y) {{ y = Concat<axis=1>({', '.join(f'x{k}' for k in range(40))}) }}"
    assert len(steps(graft_all(text, device), device, **{f"x{k}": (3, k % 5) for k in range(40)})) == 1


def test_a_cap_that_is_not_reached_keeps_the_fast_plan(device):
    text = "(float[b, s] x) => (float[b, ?] y) { head = Slice(x, zero, cap, last)  y = Softmax(head) }"
    model = graft_all(text, device, zero=ints(0), cap=ints(512), last=ints(1))
    assert all(len(steps(model, device, x=(2, length))) == 1 for length in (40, 600))


def test_misaligned_buffers_take_the_last_plan(device):
    cases = verified(graft_all(SOFTMAX, device), device)
    assert {case.plan for case in cases if case.misaligned} == {"any shapes and addresses"}


@pytest.mark.parametrize(
    ("node", "sizes"),
    [
        (
            "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>",
            {32: "windows, 1 x 4", 12: "windows, 1 x 2", 7: "pointwise, 1 x 2", 9: "1 x 1"},
        ),
        ("AveragePool<kernel_shape=[2,5], pads=[0,2,1,2]>", {16: "windows", 12: "windows"}),
    ],
)
def test_the_taps_of_a_pool_share_vectors(device, node, sizes):
    model = graft_all(f"(float16[n, 3, h, w] x) => (float16[n, 3, ?, ?] y) {{ y = {node}(x) }}", device)
    for width, label in sizes.items():
        (step,) = steps(model, device, x=(3, 3, width, width))
        assert label in step


def test_a_window_reads_nothing_past_a_tensor_that_ends_inside_a_vector(device):
    text = "(float[n] x) => (float[?] y) { a = Slice(x, one, end)  b = Slice(x, zero, back)  y = Sub(a, b) }"
    model = graft_all(text, device, one=ints(1), zero=ints(0), end=ints(2**63 - 1), back=ints(-1))
    assert "windows" in steps(model, device, n=41)[0]


def test_every_box_against_every_other_keeps_one_side_in_registers(device):
    text = """(float[n, 1, 2] a, float[1, m, 2] b) => (float[n, m] y) {
        d = Sub(a, b)  y = ReduceSumSquare<keepdims=0>(d, last) }"""
    model = graft_all(text, device, last=ints(-1))
    for others, label in [(1028, "x 4 x 1"), (257, "share work"), (12, "pointwise")]:
        assert label in steps(model, device, n=9, m=others)[0]


def test_a_tiny_last_axis_keeps_whole_vectors(device):
    model = graft_all("(float[n, 1, 2] a, float[1, m, 2] b) => (float[n, m, 2] y) { y = Sub(a, b) }", device)
    assert ["ragged" in steps(model, device, n=5, m=others)[0] for others in (6, 7)] == [False, True]


@pytest.mark.parametrize(("axis", "shape"), [(1, (1, 300003)), (0, (4500, 4))])
def test_a_long_rows_variance_shares_a_pass_with_its_mean(device, axis, shape):
    """A mean far from 0, and an outlier where a thread starts, would each spoil a sum of squares."""
    text = f"(float[r, c] x) => (float[r, c] y) {{ y = MeanVarianceNormalization<axes=[{axis}]>(x) }}"
    x = noise(*shape, dtype="f4") + 300
    x[0, 0] = 500
    (case,) = verified(graft_all(text, device), device, inputs={"x": x})
    assert sum("partial" in step for step in case.steps) == 1


@pytest.mark.parametrize(
    ("channels", "side", "copies"), [(32, 92, True), (20, 116, True), (8, 9, False), (3, 9, False)]
)
def test_a_boxs_channels_share_its_adaptive_samples(device, channels, side, copies):
    text = """(float[1, c, h, w] x, float[n, 4] boxes, int64[n] images) => (float[n, c, 12, 12] y) {
        y = RoiAlign<output_height=12, output_width=12, sampling_ratio=0>(x, boxes, images) }"""
    count = 24 if copies else 2
    corners = np.random.default_rng(0).uniform(-3, side - 5, (count, 2))
    boxes = np.hstack([corners, corners + np.array([9, 17])]).astype("f4")
    inputs = {"x": noise(1, channels, side, side, dtype="f4"), "boxes": boxes, "images": np.zeros(count, "i8")}
    (case,) = verified(graft_all(text, device), device, inputs=inputs)
    assert len(case.steps) == 1 + copies
    assert ("x 4 x 1" in case.steps[-1]) == (channels % 4 == 0)


def with_channels_last(node, channels, dtype="float16"):
    return f"""({dtype}[n, h, w, {channels}] x) => ({dtype}[n, ?, ?, {channels}] y) {{
        t = Transpose<perm=[0,3,1,2]>(x)  p = {node}  y = Transpose<perm=[0,2,3,1]>(p) }}"""


def test_a_max_pool_with_channels_last_compares_halves_in_pairs(device):
    model = graft_all(with_channels_last("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(t)", 16), device)
    assert any("og::packed_maximum(" in source for source in find_grafts(load(model))[0].program.sources)
    x = -np.abs(noise(2, 5, 4, 16))
    x[0, 0, 0, 3] = np.nan
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)).max((4, 5))
    np.testing.assert_array_equal(run(model, device, x), expected)


def test_a_global_pool_with_channels_last_in_deep_blocks(device):
    model = graft_all(with_channels_last("GlobalAveragePool(t)", 40), device)
    assert [len(steps(model, device, x=(2, side, side, 40))) for side in (13, 47)] == [1, 2]


@pytest.mark.parametrize(("groups", "launches"), [(4, 2), (6, 1)])
def test_small_groups_with_channels_last_are_taken_across_memory(device, groups, launches):
    text = with_channels_last(f"GroupNormalization<num_groups={groups}>(t, s, b)", 24)
    ran = steps(graft_all(text, device, 21, s=noise(24), b=noise(24)), device, x=(2, 9, 7, 24))
    assert len(ran) == launches and "across memory" in ran[0]


def test_groups_of_ten_channels_share_their_statistics_over_pixels(device):
    text = with_channels_last("GroupNormalization<num_groups=4>(t, s, b)", 40)
    ran = steps(graft_all(text, device, 21, s=noise(40), b=noise(40)), device, x=(2, 9, 7, 40))
    assert "share work" in ran[-1]


def test_a_gather_by_a_range_of_its_own_axis_keeps_whole_vectors(device):
    text = """(float16[b, n] x) => (float16[b, ?] y) {
        dims = Shape<start=1>(x)  end = Squeeze(dims)  at = Range(zero, end, one)  y = Gather<axis=1>(x, at) }"""
    model = graft_all(text, device, zero=np.array(0), one=np.array(1))
    assert steps(model, device, x=(3, 24)) == steps(graft_all(NEGATED, device), device, x=(3, 24))


def test_a_global_pool_of_a_few_hundred_pixels_makes_one_trip(device):
    text = """(float16[n, 14, 14, 128] x) => (float16[n, 128, 1, 1] y) {
        t = Transpose<perm=[0, 3, 1, 2]>(x)  y = GlobalAveragePool(t) }"""
    (step,) = steps(graft_all(text, device), device, n=3)
    assert "13 x 4 x 1" in step
