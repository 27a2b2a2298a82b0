"""Declared kernels in whole models: finding their nodes, references, and mixing with generated grafts."""

import runpy
import shlex

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._hosts import devices
from opgraft._kernels import origin
from opgraft._kernels.origin import declaration_of
from opgraft._kernels.reference import python_reference
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft.cli import main
from tests.support.custom_op import MODELS, custom_op_case
from tests.support.declared_kernels import (
    SCALE,
    SOURCE,
    X,
    build,
    emulate,
    launch,
    model,
    scale,
)
from tests.support.manual import code_blocks
from tests.support.paths import ROOT
from tests.support.small_models import graft_nodes, stock_run

FUNCTION = """<domain: "my", opset_import: ["": 18]>
    Scale<factor>(x) => (y) { f = Constant<value_float: float = @factor>() y = Mul(x, f) }"""
CHAIN = """(float[n, 3] a) => (float[n, 3] d) {
    b = my.Scale<factor = 2.0>(a) c = my.Scale<factor = 3.0>(b) d = my.Scale<factor = 2.0>(c) }"""


@pytest.mark.parametrize("original", MODELS)
def test_the_custom_op_example(original):
    grafted = opgraft.build(original, kernels=ROOT / "examples/custom_op/kernels.py", arch=[])
    onnx.checker.check_model(grafted, full_check=True)
    assert len(graft_nodes(grafted)) == len(grafted.graph.node) == 2
    feeds, expected = custom_op_case()
    np.testing.assert_array_equal(emulate(grafted, **feeds)["output"], expected, strict=True)
    np.testing.assert_array_equal(stock_run(grafted, feeds)["output"], expected, strict=True)


def test_the_cuda_kernel_example():
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "examples/cuda_kernel/main.py"))


@pytest.mark.usefixtures("one_architecture")
def test_the_manuals_examples(tmp_path, monkeypatch, capsys):
    declaration, first_use, histogram, positive, _triton = code_blocks("kernels.md", "python")
    names = {}
    exec(declaration + first_use, names)
    monkeypatch.chdir(tmp_path)
    onnx.save(names["model"], "model.onnx")
    (tmp_path / "kernels.py").write_text(declaration)
    for line in code_blocks("kernels.md", "sh")[0].splitlines():
        for module, nothing in ((origin, {}), (devices, set())):  # as in a new process
            monkeypatch.setattr(module, "_built_here", nothing)
        assert main(shlex.split(line, comments=True)[1:]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("PASSED")
    exec(histogram + positive, names)
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "com.example": 1]>
        model (float[n] x) => (float[m] y) { y = com.example.Positive(x) }""")
    assert opgraft.verify(opgraft.build(model, kernels=[names["positive"]])).passed


def test_a_function_takes_each_nodes_attributes():
    grafted = build(scale(reference=FUNCTION), CHAIN)
    onnx.checker.check_model(grafted, full_check=True)
    assert [node.op_type for node in grafted.graph.node] == ["Graft0", "Graft1", "Graft0"]
    np.testing.assert_array_equal(stock_run(grafted, {"a": X})["d"], X * 12)
    np.testing.assert_array_equal(emulate(grafted, a=X)["d"], X * 12)


def test_the_models_own_function_is_the_reference():
    original = model()
    original.functions.append(onnx.parser.parse_function(FUNCTION))
    grafted = build(scale(), original)
    assert [function.name for function in grafted.functions] == ["Graft0"]
    np.testing.assert_array_equal(stock_run(grafted, {"a": X})["b"], X * 2.5)


def test_onnxs_own_operator_is_its_own_reference():
    kernel = scale("Neg", launches=launch(arguments="x, y, n, -1.0"))
    grafted = build(kernel, "(float[n, 3] a) => (float[n, 3] b) { b = Neg(a) }")
    np.testing.assert_array_equal(stock_run(grafted, {"a": X})["b"], emulate(grafted, a=X)["b"])


def test_an_onnxscript_reference_may_call_another():
    onnxscript = pytest.importorskip("onnxscript")
    op = onnxscript.opset18

    @onnxscript.script()
    def negated(x):
        return op.Neg(x)

    @onnxscript.script()
    def reference(x, factor: float):
        return op.Mul(negated(negated(x)), factor)

    np.testing.assert_array_equal(stock_run(build(scale(reference=reference)), {"a": X})["b"], X * 2.5)


@pytest.mark.parametrize(("own", "models", "final"), [(11, 18, 18), (18, 13, 13), (18, 14, 18)])
def test_a_reference_of_another_opset_keeps_its_meaning(own, models, final):
    """ReduceMax's axes became an input in opset 18, and Relu changed in 14."""
    reduce = "m = ReduceMax<axes = [1]>(x)" if own < 18 else "k = Constant<value_ints = [1]>() m = ReduceMax(x, k)"
    text = (
        f'<ir_version: 8, opset_import: ["": {own}]> r (float[n, 3] x) => (float[n, 3] y) {{ {reduce} y = Sub(x, m) }}'
    )
    original = model("(float[n, 3] a) => (float[n, 3] c) { b = my.Scale(a) c = Relu(b) }", models)
    original.graph.output.append(onnx.helper.make_tensor_value_info("b", 1, ["n", 3]))
    grafted = build(scale(reference=text), original, nodes=[])
    assert {entry.domain: entry.version for entry in grafted.opset_import}[""] == final
    np.testing.assert_array_equal(stock_run(grafted, {"a": X})["b"], X - X.max(1, keepdims=True))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (FUNCTION.replace("(x)", "(x, w)"), "has 2 inputs"),
        (FUNCTION.replace("Mul", "Less"), "does not suit it"),
        ("x * 2", "text syntax"),
    ],
)
def test_a_wrong_onnx_reference_is_refused(reference, message):
    with pytest.raises(opgraft.Error, match=message):
        build(scale(reference=reference))


def test_without_an_onnx_reference_the_cpu_says_so():
    grafted = build(scale(reference=lambda x, factor: x * factor))
    assert not grafted.functions
    with pytest.raises(opgraft.Error, match=r"'graft_first' runs only on a GPU.*no ONNX reference"):
        opgraft.session(grafted, ["CPUExecutionProvider"])


@pytest.mark.parametrize(
    "edit", [{"source": scale().source.replace("i < n", "i <= n")}, {"scratch": {"s": "T[n]"}}, {"conditions": "n > 1"}]
)
def test_an_edited_declaration_is_refused(edit):
    grafted = build(scale())
    with pytest.raises(opgraft.Error, match=r"'graft_first' is out of date.*Build it again"):
        opgraft.verify(grafted, kernels=[scale(**edit)], device="emulator")


def test_a_declaration_is_judged_by_what_it_compiles_to(tmp_path):
    def declared(source, *options):
        source = "#include <gain.h>\nnamespace {" + source.replace("* factor", "* factor * GAIN") + "}"
        return scale(source=source, launches=launch(nvrtc_options=[f"-I{tmp_path}", *options]))

    (tmp_path / "gain.h").write_text("#ifndef GAIN\n#define GAIN 1\n#endif\n")
    (graft,) = find_grafts(load(build(declared(SOURCE), arch=80)))
    assert declaration_of(graft, [declared(f"// A comment\n{SOURCE}")])
    with pytest.raises(opgraft.Error, match="out of date"):
        declaration_of(graft, [declared(SOURCE, "-DGAIN=2")])
    (tmp_path / "gain.h").write_text("#define GAIN 3\n")
    for given in ([declared(SOURCE)], []):  # or the one that this process built it from
        with pytest.raises(opgraft.Error, match="out of date"):
            declaration_of(graft, given)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_python_reference_is_found_from_the_graft(library):
    multiply = pytest.importorskip(library).multiply
    (graft,) = find_grafts(load(build(scale())))
    kernels = [scale("my::Other"), scale(reference=lambda x, factor: multiply(x, factor))]
    (result,) = python_reference(graft, declaration_of(graft, kernels))([X])
    np.testing.assert_array_equal(result, X * 2.5, strict=True)
    with pytest.raises(opgraft.Error, match=r"returns the shape \[3\] for the float32 output 'y'"):
        python_reference(graft, scale(reference=lambda x: x[0]))([X])


def test_declared_and_generated_grafts_mix_with_no_value_info():
    text = """(float[n, 6] a) => (float[m, 3] e) <int64[2] shape = {-1, 3}> {
        r = Reshape(a, shape) b = my.Scale<factor = 2.0>(r) c = Relu(b) d = my.Scale<factor = 3.0>(c) e = Neg(d) }"""
    grafted = build(scale(), text, op_types=["Relu", "Neg", "Scale"])
    assert [bool(graft.declared) for graft in find_grafts(load(grafted))] == [True, False, True, False]
    np.testing.assert_array_equal(emulate(grafted, a=X[:4].reshape(2, 6))["e"], np.maximum(X[:4], 0) * -6)


def test_each_node_takes_the_first_declaration_that_suits_it():
    kernels = [scale(types={"T": "float16"}), scale(launches=launch(arguments="x, y, n, -factor")), scale()]
    np.testing.assert_array_equal(emulate(build(kernels), a=X)["b"], X * -2.5)


def test_a_node_may_leave_out_an_output():
    steps = [launch(arguments="x, extra, n, 2.0"), launch(arguments="extra, y, n, factor")]
    grafted = build(scale(outputs={"y": "T[*n]", "extra": "T[n]"}, launches=steps))
    np.testing.assert_array_equal(emulate(grafted, a=X)["b"], X * 5)


@pytest.mark.parametrize(
    ("kernel", "text", "message"),
    [
        (scale("your::Scale"), SCALE, "'your::Scale' matches no node. The model has 'my::Scale'"),
        (scale(), SCALE.replace("(float[n, 3] b)", "(int32[n, 3] b)"), r"makes 'b' float32\[\?, 3\].*says int32"),
        (scale(), SCALE.replace("[n, 3] b", "[n, 4] b"), r"says float32\[n, 4\]"),
        (scale(), "(float[3] a) => (float[3] c) { b = my.Unknown(a) c = my.Scale(b) }", "'b' has an unknown rank"),
    ],
)
def test_a_model_that_does_not_suit_is_refused(kernel, text, message):
    with pytest.raises(opgraft.Error, match=message):
        build(kernel, text)


@pytest.mark.parametrize("call", ["my.Times(x)", "my.Outer(x)"])
def test_a_function_that_the_reference_calls_keeps_its_default_attributes(call):
    functions = """
        <domain: "my", opset_import: ["": 18]>
        Times <alpha: float = 2.5> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
        <domain: "my", opset_import: ["my": 1]>
        Outer <alpha> (x) => (y) { y = my.Times<alpha: float = @alpha>(x) }"""
    reference = model(f"(float[n, 3] x) => (float[n, 3] y) {{ y = {call} }} {functions}")
    negative = -abs(X)
    np.testing.assert_array_equal(stock_run(build(scale(reference=reference)), {"a": negative})["b"], 2.5 * negative)
