"""Kernels whose threads are laid out by what they read: transposes, reductions over outer axes, and long rows."""

import numpy as np
import pytest
from launches import noise, steps

import opgraft
from tests.support.generated import graft_all, ints, run, verified
from tests.support.small_models import parse


@pytest.mark.parametrize(("kind", "dtype"), [("float16", "f2"), ("double", "f8"), ("uint8", "u1")])
def test_a_transpose_at_all_sizes(device, kind, dtype):
    model = graft_all(f"({kind}[b, m, n] x) => ({kind}[b, n, m] y) {{ y = Transpose<perm=[0,2,1]>(x) }}", device)
    for shape in [(2, 0, 8), (0, 8, 8), (2, 8, 0), (1, 1, 1), (3, 1, 40), (3, 37, 53), (2, 24, 49), (3, 200, 328)]:
        x = (np.abs(noise(*shape)) * 50).astype(dtype)
        np.testing.assert_array_equal(run(model, device, x), x.transpose(0, 2, 1), err_msg=str(shape))


@pytest.mark.parametrize(("side", "patch"), [(8, "1 x 8 x 8"), (7, "1 x 8")])
def test_a_transpose_fuses_with_what_surrounds_it(device, side, patch):
    text = """(float16[b, 24, h, w] x, float16[b, h, w, 24] skip) => (float16[b, h, w, 24] y) {
        r = Relu(x)  t = Transpose<perm=[0,2,3,1]>(r)  m = Mul(t, scale)  y = Add(m, skip) }"""
    (step,) = steps(graft_all(text, device, scale=noise(24)), device, b=3, h=side, w=side)
    assert step.startswith("transpose") and f", {patch} elements" in step


@pytest.mark.parametrize(("channels", "side"), [(96, 6), (768, 7)])
def test_a_norm_between_layouts_is_one_launch(device, channels, side):
    planes, pixels = f"float16[b, {channels}, {side}, {side}]", f"float16[b, {side}, {side}, {channels}]"
    for text in [
        f"({planes} x) => ({pixels} y) {{ t = Transpose<perm=[0,2,3,1]>(x)  y = LayerNormalization(t, w) }}",
        f"({pixels} x) => ({planes} y) {{ t = LayerNormalization(x, w)  y = Transpose<perm=[0,3,1,2]>(t) }}",
    ]:
        (step,) = steps(graft_all(text, device, w=noise(channels)), device, b=2)
        assert step.startswith("rows across memory, in registers")


def test_a_middle_axis_at_all_sizes(device):
    text = """(int32[b, n, c] x) => (int32[b, c] sum, int32[b, c] top) {
        sum = ReduceSum<keepdims=0>(x, one)  top = ReduceMax<keepdims=0>(x, one) }"""
    model = graft_all(text, device, one=ints(1))
    for shape in [(2, 0, 4), (0, 3, 4), (2, 3, 0), (1, 1, 1), (3, 82, 128), (5, 37, 7), (1, 9001, 3), (2, 2500, 132)]:
        x = (noise(*shape, dtype="f4") * 1e6).astype("i4")
        total, top = run(model, device, x)
        np.testing.assert_array_equal(total, x.sum(1, dtype="i4"), err_msg=str(shape))
        np.testing.assert_array_equal(top, x.max(1, initial=-(2**31)), err_msg=str(shape))


@pytest.mark.parametrize("shape", [(1, 5001, 8), (2, 9001, 3)])
def test_few_long_columns_are_split_among_blocks(device, shape):
    model = graft_all("(float[b, n, c] x) => (float[b, n, c] y) { y = Softmax<axis=1>(x) }", device)
    assert ["partial" in step for step in steps(model, device, x=shape)] == [True, True, False]


@pytest.mark.parametrize("length", [400_000, 400_003])
def test_a_split_sum_is_the_same_on_every_run(device, length):
    model = graft_all("(float[n] x) => (float y) { y = ReduceSum<keepdims=0>(x) }", device)
    assert len(steps(model, device, n=length)) == 2
    x = noise(length, dtype="f4")
    assert len({run(model, device, x).tobytes() for _ in range(2 if device == "emulator" else 20)}) == 1


def test_a_short_reduction_is_written_out(device):
    text = "(float[b, 5, c] x) => (int64[b, 1, c] y) { y = ArgMax<axis=1>(x) }"
    (step,) = steps(graft_all(text, device), device, b=3, c=36)
    assert step.startswith("pointwise")


@pytest.mark.parametrize("size", [1, 7, 12])
def test_channels_share_the_work_of_sampling(device, size):
    text = "(float[b, c, h, w] x, float[b, p, q, 2] g) => (float[b, c, p, q] y) { y = GridSample(x, g) }"
    (step,) = steps(graft_all(text, device), device, x=(2, 19, 5, 6), g=(2, size, size, 2))
    assert step.startswith("rows that share work")


def test_a_large_image_is_sampled_from_a_copy_with_its_channels_innermost(device):
    text = "(float[b, c, h, w] x, float[b, p, q, 2] g) => (float[b, c, p, q] y) { y = GridSample(x, g) }"
    model = graft_all(text, device)
    launches = steps(model, device, x=(1, 20, 116, 114), g=(1, 58, 60, 2))
    assert [step.split(",")[0] for step in launches] == ["transpose in registers"] * 2
    assert len(steps(model, device, x=(1, 20, 116, 114), g=(1, 3, 4, 2))) == 1


def test_sampled_levels_and_their_weighted_sum_are_one_launch(device):
    """Deformable attention, with sizes of its own."""
    levels = "".join(
        f"""t{n} = Transpose<perm=[0,2,3,1]>(v{n})  image{n} = Reshape(t{n}, dims{n})  g{n} = Gather<axis=3>(at, n{n})
        u{n} = Transpose<perm=[0,2,1,3,4]>(g{n})  grid{n} = Reshape(u{n}, points)  s{n} = GridSample(image{n}, grid{n})
        """
        for n in range(2)
    )
    text = f"""(float[b, 26, 2, 32] value, float[b, 5, 2, 2, 3, 2] at, float[b, 5, 2, 6] weight)
        => (float[b, 5, 64] y) {{
        v0, v1 = Split<axis=1>(value, cuts)  {levels}  s = Concat<axis=3>(s0, s1)
        wt = Transpose<perm=[0,2,1,3]>(weight)
        w = Reshape(wt, taps)  p = Mul(s, w)  sum = ReduceSum(p, last)  o = Reshape(sum, out)
        y = Transpose<perm=[0,2,1]>(o) }}"""
    shapes = {"dims0": (-1, 32, 4, 5), "dims1": (-1, 32, 2, 3), "points": (-1, 5, 3, 2), "taps": (-1, 1, 5, 6)}
    shapes |= {"out": (-1, 64, 5), "cuts": (20, 6), "last": (-1,)}
    weights = {name: ints(*sizes) for name, sizes in shapes.items()}
    (step,) = steps(graft_all(text, device, n0=np.array(0), n1=np.array(1), **weights), device, b=2)
    assert step.startswith("pointwise, 1 x 4")


def test_a_rolled_norm_is_computed_once(device):
    text = """(float16[b, h, w, 32] x) => (float16[b, h, w, 32] y) {
        n = LayerNormalization(x, scale)
        a = Slice(n, shift, end, one)  b = Slice(n, zero, shift, one)  down = Concat<axis=1>(a, b)
        c = Slice(down, shift, end, two)  d = Slice(down, zero, shift, two)  y = Concat<axis=2>(c, d) }"""
    numbers = {"shift": ints(3), "end": ints(2**63 - 1), "zero": ints(0), "one": ints(1), "two": ints(2)}
    model = graft_all(text, device, scale=noise(32), **numbers)
    (step,) = steps(model, device, b=2, h=7, w=5)
    assert step.startswith("rows in registers")
    verified(model, device, shapes={"x": (2, 2, 3, 32)})


@pytest.mark.parametrize("batch", [1, 3])
def test_a_residual_and_its_norm_in_shifted_windows_are_one_launch(device, batch):
    text = """(float16[b, 6, 4, 32] x, float16[b, 6, 4, 32] skip) => (float16[b, 6, 4, 32] s, float16[?, 6, 32] y) {
        s = Add(x, skip)  n = LayerNormalization(s, scale)
        p = Slice(n, two, end, one)  q = Slice(n, zero, two, one)  rolled = Concat<axis=1>(p, q)
        cut = Reshape(rolled, grid)  t = Transpose<perm=[0,1,3,2,4,5]>(cut)  y = Reshape(t, windows) }"""
    numbers = {"end": ints(6), "zero": ints(0), "one": ints(1), "two": ints(2), "grid": ints(-1, 2, 3, 2, 2, 32)}
    model = graft_all(text, device, scale=noise(32), windows=ints(-1, 6, 32), **numbers)
    assert len(steps(model, device, b=batch)) == 1


def test_the_pieces_of_a_split_are_one_launch(device):
    text = """(float16[r, 48] x) => (float16[r, 16] q, float16[r, 16] k, float16[r, 16] v) {
        q, k, v = Split<axis=1, num_outputs=3>(x) }"""
    assert len(steps(graft_all(text, device), device, r=5)) == 1


def test_a_gather_along_an_axis_of_one_is_no_permutation(device):
    text = """(float[r, 1] x, int64[r, 1] i) => (float[r, 1] s, float[r, 1] y) {
        s = Relu(x)  y = GatherElements<axis=1>(s, i) }"""
    s, y = run(graft_all(text, device), device, np.float32([[-1], [2]]), ints(0, -1)[:, None])
    assert s.tolist() == y.tolist() == [[0], [2]]


@pytest.mark.parametrize("plan", ["expected shapes, 32", "expected shapes, 64"])
def test_a_reduction_that_reads_nothing_in_a_run(device, plan):
    text = "(int32[r, c] x) => (int32[r, 1] y) { s = Slice(x, zero, end, one, two)  y = ReduceSum(s, one) }"
    model = parse(text, zero=ints(0), end=ints(2**63 - 1), one=ints(1), two=ints(2))
    model = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None, plan=plan)
    x = np.arange(3 * 20001, dtype="i4").reshape(3, -1)
    np.testing.assert_array_equal(run(model, device, x), x[:, ::2].sum(1, keepdims=True))
