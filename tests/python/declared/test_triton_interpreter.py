"""Triton grafts without a GPU: `run` and `verify` use the interpreter, and name a kernel's faults."""

import re
import runpy
import shlex

import ml_dtypes
import numpy as np
import pytest

import opgraft
from opgraft._kernels import origin
from opgraft.cli import main
from tests.support.manual import code_blocks
from tests.support.paths import ROOT
from tests.support.triton_samples import (
    BY_DESCRIPTOR,
    CENTRE,
    EXAMPLE_NAMES,
    EXAMPLES,
    assert_like_reference,
    double,
    example_feeds,
    example_shapes,
    matmul,
    model_of,
    normal,
    run_manual_section,
    tl,
    triton,
    unary,
)

TWO = tl.constexpr(2.0)


def built(kernel, *shapes, **options):
    return opgraft.build(model_of(kernel, *shapes, **options), kernels=[kernel], arch=[])


def interpreted(grafted, feeds):
    return list(opgraft.run(grafted, feeds, device="emulator").values())


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (ml_dtypes.bfloat16, 1e-2)])
def test_the_examples_are_right(name, dtype, tolerance):
    kernel = EXAMPLES[name]
    attributes = dict.fromkeys(kernel.attributes, 0.25)
    grafted = built(kernel, *example_shapes(kernel, "rows", "d"), dtype=dtype, **attributes)
    for length in (1, 17, 1001, 4096):
        feeds = example_feeds(kernel, 3, length, dtype)
        assert_like_reference(kernel, feeds, interpreted(grafted, feeds), tolerance, **attributes)


@pytest.mark.parametrize(
    ("kernel", "shapes"),
    [(CENTRE, [(1001,)]), (BY_DESCRIPTOR, [(20, 32)]), (matmul(TILE=16, DEPTH=16), [(5, 33), (33, 17)])],
)
def test_scratch_descriptors_and_products(kernel, shapes):
    feeds = {name: normal(*shape) for name, shape in zip(kernel.inputs, shapes, strict=True)}
    assert_like_reference(kernel, feeds, interpreted(built(kernel, *shapes), feeds))


@triton.jit
def times_two(value):
    return value * TWO


@triton.jit
def apply(x, y, n, FUNCTION: tl.constexpr, KIND: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, FUNCTION(tl.load(x + offsets, offsets < n)).to(KIND), offsets < n)


def test_functions_globals_and_types_reach_the_interpreter():
    kernel = unary(apply, "x, y, n, KIND=T, BLOCK=8", FUNCTION=times_two)
    grafted = opgraft.build(model_of(kernel, [17]), kernels=[kernel], arch=80)
    assert_like_reference(kernel, {"x": normal(17)}, interpreted(grafted, {"x": normal(17)}))


def test_a_size_of_one_stays_a_tensor_for_a_kernel_that_needs_one():
    @triton.jit
    def widens(x, y, n, BLOCK: tl.constexpr):
        double(x, y, n.to(tl.int64), BLOCK)

    kernel = unary(widens, "x, y, n, BLOCK=8")
    grafted = opgraft.build(model_of(kernel, ["n"]), kernels=[kernel], arch=80)
    assert_like_reference(kernel, {"x": normal(1)}, interpreted(grafted, {"x": normal(1)}))


def test_common_functions_of_libdevice_have_stand_ins():
    from triton.language.extra import libdevice

    @triton.jit
    def round_trip(value):
        return libdevice.sqrt(4 * libdevice.pow(libdevice.atanh(libdevice.tanh(value)), 2.0))

    @triton.jit
    def bessel(value):
        return libdevice.j0(value)

    feeds = {"x": np.linspace(0, 1, 17, dtype=np.float32)}
    kernel = unary(apply, "x, y, n, KIND=T, BLOCK=8", FUNCTION=round_trip)
    assert_like_reference(kernel, feeds, interpreted(built(kernel, [17]), feeds))
    with pytest.raises(opgraft.Error, match=r"libdevice\.j0 needs a GPU"):
        interpreted(built(unary(apply, "x, y, n, KIND=T, BLOCK=8", FUNCTION=bessel), [17]), feeds)


@triton.jit
def faulty(x, y, n, FAULT: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    if FAULT == "unmasked load":
        values = tl.load(x + offsets)
    elif FAULT == "load before":
        values = tl.load(x + offsets - 1, inside)
    else:
        values = tl.load(x + offsets, inside)
    if FAULT == "long store":
        tl.store(y + offsets, 2 * values, offsets <= n)
    elif FAULT == "short store":
        tl.store(y + offsets, 2 * values, offsets < n - 1)
    else:
        tl.store(y + offsets, 2 * values, inside)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "x, y, n, 'unmasked load'",
            r"reads past the end of input 'x'.*no mask, in `values = tl.load\(x \+ offsets\)`",
        ),
        ("x, y, n, 'load before'", "reads before the start of input 'x', at element -1"),
        ("x, y, n, 'long store'", "writes past the end of output 'y'"),
        ("x, y, n, 'short store'", "leaves the tail of output 'y' unwritten"),
        ("y, x, n, 'none'", "writes to input 'x'"),
    ],
)
def test_verify_names_the_fault(arguments, message):
    report = opgraft.verify(built(unary(faulty, arguments, BLOCK=512), ["n"]), device="emulator")
    assert re.match(f"FAILED: .*Node 'graft_node': .*{message}", report.verdict())


def test_verify_passes_the_repaired_kernel_and_says_what_is_unchecked():
    report = opgraft.verify(built(unary(faulty, "x, y, n, 'none'", BLOCK=512), ["n"]), device="emulator")
    assert report.passed
    assert "leaves unchecked the compiled code" in " ".join(str(report).split())


def test_a_model_from_elsewhere_needs_its_declaration(monkeypatch):
    grafted = built(unary(double, "x, y, n, BLOCK=8"), ["n"])
    monkeypatch.setattr(origin, "_built_here", {})
    with pytest.raises(opgraft.Error, match=r"needs a GPU.*--kernels"):
        interpreted(grafted, {"x": normal(3)})


def test_the_manual(tmp_path, monkeypatch, capsys):
    run_manual_section("kernels.md", "Triton", tmp_path)

    monkeypatch.chdir(tmp_path)
    folder = ROOT / "examples" / "triton_kernels"
    first, *commands = code_blocks("kernels.md", "sh", "Triton")[0].splitlines()
    runpy.run_path(str(folder / first.split()[1]), run_name="__main__")
    for command in commands:
        assert main([str(folder / word) if word.endswith(".py") else word for word in shlex.split(command)[1:]]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("PASSED")
