"""`verify` in Triton's interpreter, on blocks larger than its usual sizes and on a kernel that never ends."""

import opgraft
from tests.support.triton_samples import double, model_of, tl, triton, unary


@triton.jit
def first_block_only(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)


@triton.jit
def endless(x, y, n, BLOCK: tl.constexpr):
    while n > 0:
        tl.store(y, tl.load(x))


def verify(function, block, **options):
    kernel = unary(function, f"x, y, n, BLOCK={block}")
    return opgraft.verify(opgraft.build(model_of(kernel, ["n"]), kernels=[kernel], arch=[]), "emulator", **options)


def test_a_hang_gets_a_report():
    assert "it hangs: a run took more than 0.5 s" in verify(endless, 64, timeout=0.5).verdict()


def test_large_blocks_get_several_programs():
    assert "leaves the tail of output 'y' unwritten" in verify(first_block_only, 2048).verdict()
    report = verify(double, 8192)
    assert report.passed
    assert not report.grafts[0].never_ran
    assert 2 * 8192 < max(case.shapes[0][0] for case in report.grafts[0].cases) < 3 * 8192
