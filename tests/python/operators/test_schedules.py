"""That each class of sizes gets the kernel that was made for it, in as few launches as fusion promises."""

import pytest
from launches import noise, steps

from tests.support.generated import graft_all, ints, verified

SOFTMAX = "(float16[r, c] x) => (float16[r, c] y) { y = Softmax(x) }"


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
