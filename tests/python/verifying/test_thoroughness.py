"""Faults that hide at certain sizes or behind a reference, and right kernels that made-up inputs could wrong."""

import numpy as np
import onnx
import pytest
from gallery import model_of

import opgraft
from opgraft import Launch
from opgraft._model.arrays import cut_to_counts
from opgraft._verify.jobs import Problem
from tests.support.hosts import parse
from tests.support.paths import BUILD

SOURCE = """
#define EACH const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; if (i < n)
__global__ void twice(const float* x, float* y, int64_t n) { EACH y[i] = 2 * x[i]; }
__global__ void thrice(const float* x, float* y, int64_t n) { EACH y[i] = 3 * x[i]; }
__global__ void shifted(const float* x, float* y, int64_t n) { EACH y[i + 1] = x[i]; }
__global__ void pick(const float* x, const int64_t* at, float* y, int64_t n) { EACH y[i] = x[at[i]]; }
"""


def launch(name, arguments="x, y, n", **options):
    return Launch(name, arguments, grid=f"cdiv({arguments.split()[-1]}, 256)", block=256, **options)


def verify(launches, model=None, op="test::Op", device="emulator", **declaration):
    usual = {"inputs": {"x": "float32[n]"}, "outputs": {"y": "float32[n]"}, "reference": lambda x: 2 * x}
    kernel = opgraft.Kernel(op, source=SOURCE, launches=launches, **usual | declaration)
    arch = [] if device == "emulator" else None
    return opgraft.verify(opgraft.build(model or model_of("test", "Op"), kernels=kernel, arch=arch), device, huge=False)


def test_whole_tiles_are_tried():
    report = verify([launch("thrice", when="n % 128 == 0"), launch("twice", when="n % 128 != 0")])
    assert "output 'y' at" in report.verdict()


def test_a_launch_that_never_ran_is_named():
    report = verify([launch("twice"), launch("thrice", when="n == 777")])
    assert report.passed
    assert report.verdict().endswith("No case of node 'graft_op' ran 'thrice'")


@pytest.mark.parametrize("conditions", ["r % 7 == 0 and d % 96 == 0", "d == 3 * r + 1", "d == 770 and r > 2"])
def test_sizes_are_found_that_meet_the_conditions(conditions):
    report = verify(
        launch("twice", "x, y, x.size"),
        parse("g (float[r, d] x) => (float[r, d] y) { y = test.Op(x) }", "test"),
        inputs={"x": "float32[r, d]"},
        outputs={"y": "float32[r, d]"},
        conditions=conditions,
    )
    assert report.passed, report
    assert sum(bool(case.compared) for case in report.grafts[0].cases) > 2


def test_each_scratch_tensor_is_guarded(device):
    launches = [launch("shifted", "x, s, n"), launch("twice", "x, t, n"), launch("twice")]
    report = verify(launches, device=device, scratch={"s": "float32[n]", "t": "float32[n]"})
    assert not report.passed
    assert "of scratch 's'" in report.verdict()


@pytest.mark.parametrize("stored", [False, True])
def test_indices_keep_to_their_declared_limit(stored):
    model = parse("g (float[n] x, int64[k] at) => (float[k] y) { y = test.Op(x, at) }", "test")
    if stored:
        del model.graph.input[1]
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([0, 100]), "at"))
    report = verify(
        launch("pick", "x, at, y, k"),
        model,
        inputs={"x": "float32[n]", "at": "int64[k] < n"},
        outputs={"y": "float32[k]"},
        reference=lambda x, at: x[at],
    )
    assert report.passed, report
    assert "is declared to stay below 0" in str(report)


def test_a_python_reference_does_not_hide_the_function():
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    assert "but not with its function" in verify(launch("twice"), model, "Neg").verdict()
    model = parse("g (float[n] x) => (float[n] y) { y = test.Op(x) }", "test")
    text = '<domain: "test", opset_import: ["" : 18]> Op (x) => (y) { y = Add(x, x) }'
    model.functions.append(onnx.parser.parse_function(text))
    assert verify(launch("twice"), model).passed


def verify_faulty(mistake):
    model = parse(f'g (float[5] x) => (float[?] y) {{ y = test.Faulty<mistake = "{mistake}">(x) }}', "test")
    return opgraft.verify(model, "cpu", library=BUILD / "tests/cpp/sdk/libtest_operators.so").grafts[0].cases[0]


def test_to_break_the_sdks_contract_is_no_refusal():
    outputs = ["no output", "other shape", "other type", "output twice", "no such output"]
    for mistake in [*outputs, "more scratch", "scratch twice", "full scratch"]:
        assert verify_faulty(mistake).failure, mistake
    assert "it refuses these inputs" in verify_faulty("throws").skipped


@pytest.mark.parametrize("count", [-1, 4])
def test_a_count_outside_the_capacity_is_a_fault(count):
    with pytest.raises(opgraft.Error, match="room for 0 to 3") as raised:
        cut_to_counts([np.zeros(3), np.array(count)], [(0, 1), None], ["y"])
    assert Problem.of(raised.value).kind == "fault"
