"""`verify` on declared kernels: references, tolerances, crashes, and running a failure again."""

import json
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from gallery import FOLDER, model_of

import opgraft
from opgraft._kernels import origin
from opgraft.cli import main
from tests.support.small_models import graft, parse


def grafted(body, arch=(), element="float", prologue="", before="", **declaration):
    """`body` runs for each i below n, and sees x, y and z, of type T."""
    source = f"""{prologue}
        template <class T> __global__ void k(const T* x, T* y, T* z, int64_t n) {{
          for (int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; i < n; i = n) {{ {body} }}
        }}"""
    kernel = opgraft.Kernel(
        "test::Op",
        source=source,
        inputs={"x": "T[n]"},
        outputs={"y": "T[n]", "z": "T[n]"},
        launches=opgraft.Launch("k<T>", "x, y, z, n", grid="cdiv(n, 256)", block=256),
        **declaration,
    )
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18, "test" : 1]> '
        f"model ({element}[n] x) => ({element}[n] y, {element}[n] z)"
        f"{{ {before} [op] y, z = test.Op({'a' if before else 'x'}) }}"
    )
    return opgraft.build(model, kernels=kernel, arch=arch)


def verify(model, device="emulator", **options):
    return opgraft.verify(model, device, huge=False, **options)


def copies(x):
    return x, x


def test_without_a_reference_the_other_checks_run_and_the_report_says_so():
    report = verify(grafted("y[i] = z[i] = x[i];"))
    assert re.match(r"PASSED.*Values were not compared for 'graft_op'", report.verdict())
    assert "no reference" in report.grafts[0].notes[0]
    assert "leaves all of output 'z' unwritten" in verify(grafted("y[i] = x[i];")).verdict()


def test_poison_is_told_from_a_result_with_the_same_bytes(device, arch):
    assert verify(grafted("y[i] = z[i] = -1;", arch, "int32"), device).passed
    assert (
        "reads an output or scratch before" in verify(grafted("y[i] += 1; z[i] = 0;", arch, "int32"), device).verdict()
    )


def test_state_that_outlasts_a_run(device, arch):
    model = grafted("y[i] = x[i]; z[i] = atomicAdd(&runs, 1) / n;", arch, prologue="__device__ int runs = 1;")
    assert "two runs on the same inputs differ" in verify(model, device).verdict()


def test_one_odd_run_is_not_blamed_on_what_the_outputs_held(device, arch):
    """The second run, which is also the first with other poison."""
    model = grafted("y[i] = x[i]; z[i] = atomicAdd(&runs, 1) / n == 1;", arch, prologue="__device__ int runs = 0;")
    assert "two runs on the same inputs differ" in verify(model, device).verdict()


def test_tolerances_are_fair_by_default_and_can_be_given_for_each_output():
    model = grafted("y[i] = x[i] * 1.00002f; z[i] = x[i] * 1.002f;", reference=copies)
    assert "Node 'graft_op': output 'z'" in verify(model).verdict()
    for rtol in ({"z": 3e-3}, "z:3e-3", ["3e-5", "z:3e-3"], 3e-3):
        assert verify(model, rtol=rtol).passed
    assert "output 'y'" in verify(model, rtol={"": 1e-5, "z": 3e-3}).verdict()
    with pytest.raises(opgraft.Error, match="given for 'w', but the outputs checked are 'y', 'z'"):
        verify(model, atol="w:1")
    with pytest.raises(opgraft.Error, match="rtol must be"):
        verify(model, rtol="z:tight")


def test_large_values_do_not_excuse_errors_in_small_ones():
    model = grafted("y[i] = z[i] = x[i] < 0 ? -1e9f : 2 * x[i];", reference=lambda x: copies(np.where(x < 0, -1e9, x)))
    assert not verify(model, shapes="1000").passed


@pytest.mark.parametrize(("element", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_half_types_round_as_on_a_gpu(element, dtype, device, arch):
    model = grafted(
        "const T three = 3.0f; y[i] = __hmul(x[i], three); z[i] = x[i] / three;",
        arch,
        element,
        "".join(f"#include <{name}>\n" for name in ("cuda_fp16.h", "cuda_bf16.h", "algorithm", "cmath", "cstdint")),
        reference=lambda x: (x.astype(np.float32) * 3, x.astype(np.float32) / 3),
    )
    every_value = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    report = verify(model, device, inputs={"x": every_value}, atol=0)
    assert report.passed, report


EVERYDAY_CUDA = """
#include <cuda_runtime.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>
#include <cfloat>
#include <cmath>
#include <limits>
#include <type_traits>

template <typename T> __device__ __forceinline__ T warp_sum(T value) {
#pragma unroll
  for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
  return value;
}

// Each thread ends with 2 * x, by way of much that kernels use.
template <typename T, int kWidth> __global__ void __launch_bounds__(64)
k(const T* __restrict__ x, T* __restrict__ y, int64_t n) {
  static_assert(std::is_same<int64_t, long long>::value && std::numeric_limits<float>::max() == FLT_MAX);
  extern __shared__ __align__(16) unsigned char room[];
  __shared__ int arrived;
  T* tile = reinterpret_cast<T*>(room);
  const dim3 block = blockDim;
  const int64_t i = int64_t(blockIdx.x) * block.x + threadIdx.x;
  if (threadIdx.x == 0) arrived = 0;
  tile[threadIdx.x ^ 1] = i < n ? __ldg(x + i) : T(0);
  __syncwarp();
  const T own = tile[threadIdx.x ^ 1];
  __syncthreads();
  atomicAdd(&arrived, 1);
  __syncthreads();
  const half2 pair = __hfma2(__half2half2(own), __float2half2_rn(1), make_half2(own, own));
  const float2 wide = __half22float2(pair + __floats2half2_rn(0, 0));
  const uchar4 bytes = make_uchar4(1, 2, 3, kWidth);
  const float one = __bfloat162float(__float2bfloat16(arrived / 64.0f)) * __half2float(warp_sum(T(1))) / 32;
  const T larger = own > T(0) ? own : -own;
  const float zero = std::fabs(float(own)) - static_cast<float>(larger) + fmaxf(-INFINITY, bytes.w - 4);
  if (i < n) y[i] = static_cast<T>(wide.y * one + zero);
}
"""


def test_the_emulator_runs_everyday_cuda():
    kernel = opgraft.Kernel(
        "test::Op",
        source=EVERYDAY_CUDA,
        inputs={"x": "T[n]"},
        outputs={"y": "T[n]"},
        launches=opgraft.Launch("k<T, 4>", "x, y, n", grid="cdiv(n, 64)", block=64, shared_bytes=128),
        reference=lambda x: 2 * x,
    )
    model = model_of("test", "Op")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    report = verify(opgraft.build(model, kernels=kernel, arch=[]), shapes="1001", atol=0)
    assert report.passed, report


def test_what_the_emulator_cannot_run_is_an_error_and_no_verdict():
    model = grafted('float v; asm("mov.f32 %0, %1;" : "=f"(v) : "f"(x[i])); y[i] = z[i] = v;')
    with pytest.raises(opgraft.Error, match="cannot run 'graft_op', so verify it on a GPU"):
        verify(model)


def test_a_kernel_that_hangs_gets_a_report():
    model = grafted("while (x[i] > 5 && *(const volatile T*)x != 12345) {} y[i] = z[i] = 0;")
    assert verify(model, inputs={"x": np.float32([1])}).passed  # which also compiles it
    assert "it hangs: a run took more than 0.5 s" in verify(model, inputs={"x": np.float32([6])}, timeout=0.5).verdict()


def test_the_inputs_of_a_failure_run_it_again_even_inside_a_model(tmp_path, capsys):
    model = grafted("y[i] = z[i] = i == 300 ? 0 : x[i];", before="a = Abs(x)", reference=copies)
    report = verify(model, save_inputs=tmp_path / "bad.npz")
    assert f"--inputs {tmp_path / 'bad.npz'}" in str(report)
    assert np.load(report.saved_inputs)["a"].shape == (1000,)
    onnx.save(model, path := tmp_path / "model.onnx")
    assert main(["verify", str(path), "--device", "emulator", "--inputs", report.saved_inputs, "--json"]) == 1
    (case,) = json.loads(capsys.readouterr().out)["grafts"][0]["cases"]
    assert case["failure"]
    assert report.verdict().endswith(case["failure"])


def test_a_saved_model_gets_its_reference_from_the_kernels_option(tmp_path, capsys, monkeypatch):
    kernels, path = tmp_path / "kernels.py", str(tmp_path / "model.onnx")
    declaration = f"""import opgraft
opgraft.Kernel("repaired::Twice", source={str(FOLDER / "kernels.cu")!r}, inputs={{"x": "float32[n]"}},
    outputs={{"y": "float32[n]"}}, launches=opgraft.Launch("twice", "x, y, n", grid="cdiv(n, 256)", block=256),
    reference=lambda x: 2.1 * x)"""
    kernels.write_text(declaration)
    opgraft.build(model_of("repaired", "Twice"), path, kernels=kernels, arch=[])
    monkeypatch.setattr(origin, "_built_here", {})
    command = ["verify", path, "--device", "emulator", "--input-shapes", "'x':[5]"]
    assert main(command) == 0
    assert "not compared" in capsys.readouterr().out
    assert main([*command, "--kernels", str(kernels)]) == 1
    assert main([*command, "--kernels", str(kernels), "--rtol", "0", "y:0.05"]) == 0
    assert main([*command, "--host", "onnxruntime"]) == 2
    assert "only on a GPU" in capsys.readouterr().err


def test_a_graft_that_the_given_inputs_leave_idle_is_checked_alone():
    model = graft(parse("(float[n] p, float[m] q) => (float[n] a, float[m] b) { a = Neg(p) b = Abs(q) }"))
    report = verify(model, shapes={"n": 4, "m": 0})
    assert report.passed, report
    assert sorted(len(each.cases) > 1 for each in report.grafts) == [False, True]


@pytest.mark.gpu
def test_generated_grafts_run_in_onnx_runtime_too():
    model = graft(parse("(float[n, d] x) => (float[n, d] y) { y = Softmax(x) }"), op_types=["*"], arch=None)
    report = opgraft.verify(model, host="onnxruntime", huge=True)
    print(report)
    assert report.passed
    assert all(case.host_launches >= case.launches for case in report.grafts[0].cases)
