"""Declared kernels in PyTorch, without a GPU: eager calls on the CPU, and export."""

import copy
import runpy

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.declared_kernels import scale
from tests.support.torch_samples import EXAMPLE_PATH, Block, Calls, block_in_plain_torch, rms_norm, swiglu, torch
from tests.support.triton_samples import EXAMPLES, run_manual_section, tl, triton

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def without_reference(kernel):
    bare = copy.copy(kernel)
    bare.reference = None
    return bare


def shapes_of(values):
    return [[side.dim_param or side.dim_value for side in value.type.tensor_type.shape.dim] for value in values]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("by_reference", [True, False])
def test_two_outputs_from_the_reference_or_the_interpreter(dtype, by_reference):
    kernel = EXAMPLES["residual_rms_norm"] if by_reference else without_reference(EXAMPLES["residual_rms_norm"])
    x, residual, weight = torch.randn(17, 3).to(dtype).T, torch.randn(3, 17).to(dtype), torch.randn(17).to(dtype)
    out, total = kernel(x, residual, weight, epsilon=0.5)
    exact = x.float() + residual.float()
    torch.testing.assert_close(total, exact.to(dtype))
    torch.testing.assert_close(out, torch.rms_norm(exact, [17], weight.float(), 0.5).to(dtype))


def test_cuda_source_runs_in_the_emulator():
    x = torch.randn(3, 5, 14)
    torch.testing.assert_close(without_reference(swiglu)(x), torch.nn.functional.silu(x[..., :7]) * x[..., 7:])


def test_meta_tensors_get_shapes():
    out = swiglu(torch.empty(3, 10, device="meta"))
    assert (out.shape, out.device.type) == ((3, 5), "meta")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: swiglu(np.zeros(4, np.float32)), "argument 0 is a ndarray"),
        (lambda: swiglu(torch.zeros(3)), "needs d % 2 == 0, but d is 3"),
        (lambda: swiglu(torch.zeros(4).half()), "is float16"),
        (lambda: swiglu(torch.zeros(4, dtype=torch.complex64)), "cannot take"),
        (lambda: swiglu(torch.zeros(4), gain=2), "attribute 'gain'"),
        (lambda: rms_norm(torch.zeros(4), torch.zeros(4, device="meta")), "on cpu and meta"),
        (lambda: swiglu(torch.zeros(4, requires_grad=True)).sum().backward(), "no gradient"),
        (lambda: torch.export.export(Calls(swiglu), (torch.zeros(4),), strict=False), "Use opgraft.export"),
        (lambda: opgraft.export(Calls(swiglu), torch.zeros(3), arch=[]), "needs d % 2 == 0"),
    ],
)
def test_mistakes_name_the_kernel(call, message):
    with pytest.raises(opgraft.Error, match=f"com.example::.*{message}"):
        call()


def test_torch_compile_runs_the_kernel():
    x = torch.randn(2, 8)
    torch.testing.assert_close(torch.compile(lambda x: swiglu(x + 1) * 2, backend="eager")(x), swiglu(x + 1) * 2)


def test_an_exported_block_is_right_at_other_sizes(tmp_path):
    block = Block(24).eval()
    dynamic = {"x": {0: "batch", 1: "tokens"}}
    opgraft.export(block, torch.randn(2, 3, 24), tmp_path / "block.onnx", arch=[], dynamic_shapes=dynamic)
    graph = onnx.load(tmp_path / "block.onnx").graph
    assert not [node for node in graph.node if node.domain == "com.example"]
    assert shapes_of(graph.output) == [["batch", "tokens", 24]]
    for shape in [(1, 1, 24), (4, 9, 24)]:
        x = torch.randn(shape)
        (y,) = opgraft.run(tmp_path / "block.onnx", {"x": x.numpy()}, device="emulator").values()
        torch.testing.assert_close(torch.tensor(y), block_in_plain_torch(block, x))


@triton.jit
def every_other(x, shift, kept, count, n, STEP: tl.constexpr):
    index = tl.program_id(0)
    value = tl.load(x + index * STEP)
    if shift is not None:
        value += tl.load(shift)
    tl.store(kept + index, value)
    tl.store(count, n)


EVERY_OTHER = opgraft.Kernel(
    "EveryOther",
    inputs={"x": "float32[n]", "shift": "float32[] | None"},
    outputs={"kept": "float32[min(cdiv(n, step), 6)]", "count": "int64[]"},
    attributes={"step": 2},
    launches=opgraft.Launch(every_other, "x, shift, kept, count, n, step", grid="kept.size"),
)


def test_a_computed_size_on_the_last_axis_an_absent_input_and_no_domain():
    module = Calls(lambda x: (*EVERY_OTHER(x, None, step=3), EVERY_OTHER(x, x[0])[0]))
    grafted = opgraft.export(module, torch.randn(8), arch=[], dynamic_shapes={"x": {0: "n"}})
    for n in (1, 10, 40):
        x = torch.randn(n).numpy()
        thirds, count, shifted = opgraft.run(grafted, {"x": x}, device="emulator").values()
        assert (thirds.tolist(), count, shifted.tolist()) == (x[::3][:6].tolist(), n, (x[::2][:6] + x[0]).tolist())


@triton.jit
def positive_kernel(x, kept, count):
    value = tl.load(x + tl.program_id(0))
    if value > 0:
        tl.store(kept + tl.atomic_add(count, 1), value)


POSITIVE = opgraft.Kernel(
    "com.example::Positive",
    inputs={"x": "float32[n]"},
    outputs={"kept": "float32[count <= n]"},
    launches=opgraft.Launch(positive_kernel, "x, kept, count", grid="n"),
    any_order=True,
)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_counted_output_has_its_own_size(place):
    assert sorted(POSITIVE(torch.tensor([3.0, -1, 2], device=place)).tolist()) == [2, 3]


def test_a_counted_output_is_exported():
    module = Calls(lambda x: ((kept := POSITIVE(x)), kept.sum() / (kept.shape[0] + 1)))
    grafted = opgraft.export(module, torch.randn(8), arch=[], dynamic_shapes={"x": {0: "n"}})
    assert [graft.name for graft in find_grafts(load(grafted)) if graft.declared] == ["graft_Positive_0"]
    kept, share = opgraft.run(grafted, {"x": np.float32([4, -1, 2, 0, -3])}, device="emulator").values()
    assert (kept.tolist(), share) == ([4, 2], 2)


@torch.library.custom_op("example::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


@pytest.mark.parametrize("call", [twice, lambda x: (positive_kernel[(1,)](x, x, x), x)[1]])
def test_an_undeclared_kernel_gets_a_pointer(call):
    with pytest.raises(opgraft.Error, match=r"declare it as an opgraft\.Kernel"):
        opgraft.export(Calls(call), torch.zeros(4), arch=[])


@pytest.mark.parametrize(("default", "given"), [([], {}), ([1], {"axes": []})])
def test_empty_and_mixed_lists_are_exported(default, given):
    kernel = scale(attributes={"factor": 2.0, "axes": default, "weights": [1, 0.5]})
    grafted = opgraft.export(Calls(lambda x: kernel(x, **given)), torch.zeros(4), arch=[])
    (graft,) = find_grafts(load(grafted))
    assert graft.declared.attributes == {"factor": 2.0, "axes": [], "weights": [1.0, 0.5]}


def test_a_module_on_another_device_exports():
    grafted = opgraft.export(Calls(lambda x: swiglu(x) * x[:4]), torch.zeros(8, device="meta"), arch=[])
    x = torch.randn(8)
    (y,) = opgraft.run(grafted, {"x": x.numpy()}, device="emulator").values()
    torch.testing.assert_close(torch.tensor(y), swiglu(x) * x[:4])


def test_two_declarations_of_one_name_are_refused():
    with pytest.raises(opgraft.Error, match="two declarations"):
        opgraft.export(Calls(lambda x: swiglu(without_reference(swiglu)(x))), torch.zeros(8), arch=[])


@pytest.mark.usefixtures("one_architecture")
def test_the_manual_and_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_manual_section("python.md", "PyTorch", tmp_path)
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 1e-2  # PyTorch may use TF32 on a GPU
