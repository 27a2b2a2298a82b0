"""`opgraft.verify` passes right grafts and, above all, fails wrong ones."""

import math

import numpy as np
import pytest

import opgraft
from opgraft import _core
from opgraft._hosts import devices
from opgraft._model.files import load
from opgraft._samples import load_inputs
from opgraft._verify.report import CaseReport
from tests.support.small_models import LOOKUP, graft, layers, normal, parse, with_program_of


def over_vectors(nodes, result="float[m]"):
    constants = "float seven = {7}, float near = {1.0001}, int64[1] zero = {0}, int64[1] far = {5000}, "
    constants += "int64[1] farther = {6000}, int64[2] pairs = {-1, 2}, int64[1] flat = {-1}"
    return graft(parse(f"(float[n] x) => ({result} y) <{constants}> {{ {nodes} }}"))


def verify(model, **options):
    return opgraft.verify(model, "emulator", **options)


def test_each_graft_runs_at_empty_odd_and_large_sizes():
    report = verify(graft(parse("(float[rows, columns] x) => (float[rows, columns] y) { y = Softmax(x) }")))
    assert report.passed, report
    assert str(report).splitlines()[-1].startswith("PASSED: 1 graft in the emulator")
    cases = report.grafts[0].cases
    shapes = [tuple(case.shapes[0]) for case in cases]
    assert {(0, 0), (0, 2), (2, 0), (1, 1), (3, 1), (3, 5), (8, 16)} <= set(shapes)
    assert min(map(max, zip(*shapes, strict=True))) > 60_000
    assert max(map(math.prod, shapes)) <= 1 << 17
    assert sum(case.misaligned for case in cases) == 1
    assert all(case.plan and case.steps and case.launches for case in cases if math.prod(case.shapes[0]))


def test_a_wrong_program_fails_and_the_report_says_where():
    report = verify(with_program_of(over_vectors("[flip] y = Neg(x)"), over_vectors("y = Abs(x)")))
    assert not report.passed
    assert (
        str(report).splitlines()[-1].startswith("FAILED: 1 of 1 graft in the emulator. Node 'graft_flip': output 'y'")
    )
    mismatch = report.grafts[0].cases[0].mismatch
    assert (mismatch.output, len(mismatch.position)) == ("y", 1)
    assert mismatch.got == -mismatch.expected > 0


def test_a_changed_function_fails():
    model = graft(layers())
    model.functions[0].node[0].op_type = "Sub"
    assert [each.passed for each in verify(model).grafts] == [False, True]


@pytest.mark.parametrize(
    ("right", "wrong", "result"),
    [
        ("y = Abs(x)", "a = Abs(x) y = Mul(a, near)", "float[m]"),
        ("y = Acosh(x)", "a = Acosh(x) y = Mul(a, near)", "float[m]"),
        ("y = Equal(x, seven)", "y = IsNaN(x)", "bool[m]"),
        ("y = Greater(x, seven)", "y = GreaterOrEqual(x, seven)", "bool[m]"),
        ("y = IsNaN(x)", "y = IsInf(x)", "bool[m]"),
        ("y = Slice(x, zero, far)", "y = Slice(x, zero, farther)", "float[m]"),
        ("y = ReduceProd(x)", "a = Slice(x, zero, far) y = ReduceProd(a)", "float[1]"),
    ],
    ids=["slightly off", "narrow domain", "rarely true", "ties", "non-finite", "long inputs", "long product"],
)
def test_the_data_brings_out_subtle_faults(right, wrong, result):
    model = over_vectors(right, result)
    assert verify(model).passed
    assert not verify(with_program_of(model, over_vectors(wrong, result))).passed


def test_given_tolerances_replace_the_computed_one():
    model = with_program_of(over_vectors("y = Abs(x)"), over_vectors("a = Abs(x) y = Mul(a, near)"))
    assert verify(model, rtol=2e-4).passed
    assert not verify(model, rtol=5e-5, atol=1e-6).passed
    with pytest.raises(opgraft.Error, match="atol must be"):
        verify(model, atol=-1)


def test_sizes_are_skipped_only_if_the_function_refuses_them_too():
    even_only = over_vectors("a = Reshape(x, pairs) b = Neg(a) y = Reshape(b, flat)")
    report = verify(even_only)
    assert report.passed, report
    assert [case.shapes for case in report.grafts[0].cases if case.skipped][:2] == [[[3]], [[1]]]
    assert "skipped" in report.verdict()
    assert (
        "refuses sizes that its function accepts"
        in verify(with_program_of(over_vectors("y = Neg(x)"), even_only)).verdict()
    )


def test_a_graft_that_never_ran_does_not_pass():
    report = verify(over_vectors("y = Neg(x)"), shapes={"n": 0})
    assert not report.passed
    assert "no kernel was launched" in report.verdict()


@pytest.mark.parametrize("ends", ["far, far", "farther, far"])
def test_a_graft_that_is_always_empty_passes_on_its_shapes(ends):
    empty = over_vectors(f"y = Slice(x, {ends})")
    for report in (verify(empty), verify(empty, shapes="n=3")):
        assert report.passed, report
        assert "always empty" in report.grafts[0].notes[0]
    assert "is float32 [0], expected" in verify(with_program_of(over_vectors("y = Neg(x)"), empty)).verdict()


def test_a_graft_that_is_empty_only_at_the_sizes_tried_does_not_pass():
    text = "(float[n] x) => (float[m] y) <int64[1] a = {9000000}, int64[1] b = {9000009}> { y = Slice(x, a, b) }"
    assert "give shapes at which its outputs have elements" in verify(graft(parse(text))).verdict()


def test_indices_are_valid_and_include_negative_ones():
    text = LOOKUP.replace("[lookup] y = Gather(table, ids)", "t = Identity(table) i = Abs(ids) y = Gather(t, i)")
    model = graft(parse(LOOKUP))
    report = verify(model)
    assert report.passed, report
    assert all(case.shapes[0][0] == 0 for case in report.grafts[0].cases if case.skipped)
    model.functions[0].CopyFrom(graft(parse(text)).functions[0])
    model.functions[0].ClearField("doc_string")  # or it would be refused as another graft's
    assert not verify(model).passed


def test_grafts_with_the_same_code_are_run_briefly_but_with_their_own_weights():
    text = (
        "(float[n, 2048] p, float[n, 2048] q) => (float[n, 2048] a, float[n, 2048] b) { a = Add(p, v) b = Add(q, w) }"
    )
    first, second = verify(graft(parse(text, v=normal(2048), w=normal(2048) * 1e6))).grafts
    assert second.passed
    assert second.same_as == first.node
    assert len(second.cases) == 3 < len(first.cases)  # two alone, and one in the model
    assert second.cases[0].worst_error > 1000 * first.cases[0].worst_error


@pytest.mark.parametrize(
    "shapes",
    [{"x": (5, 2048)}, {"n": 5}, "x:5x2048", "x:[5,2048]", ["x:5,2048"], "5,2048", "'x':5x2048", "n=5,x:5x2048"],
)
def test_with_shapes_the_whole_model_runs(shapes):
    report = verify(graft(layers()), shapes=shapes)
    assert report.passed, report
    assert [[case.shapes for case in each.cases] for each in report.grafts] == [[[[5, 2048], [2048]]], [[[5, 4]]]]


def test_inputs_come_from_arrays_or_files(tmp_path):
    model = with_program_of(over_vectors("y = Neg(x)"), over_vectors("y = Abs(x)"))
    for x, passes in ((np.float32([-1, -2]), True), (np.float32([-1, 2]), False)):
        np.savez(tmp_path / "all.npz", x=x)
        np.save(tmp_path / "x.npy", x)
        for inputs in ({"x": x}, tmp_path / "all.npz", [f"x={tmp_path / 'x.npy'}"]):
            assert verify(model, inputs=inputs).passed == passes


def test_files_of_arrays_as_other_programs_write_them(tmp_path):
    model = load(parse("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }"))
    x = normal(2, 3)
    np.savez_compressed(tmp_path / "all.npz", **{"x.npy": -x, "x": np.asfortranarray(x.astype(">f4"))})
    arrays = load_inputs(model, tmp_path / "all.npz")
    np.testing.assert_array_equal(arrays["x"], x, strict=True)
    np.testing.assert_array_equal(arrays["x.npy"], -x, strict=True)


def test_a_damaged_file_of_arrays_is_named(tmp_path):
    model, path = load(layers()), tmp_path / "damaged.npz"
    np.savez_compressed(path, x=np.arange(999))
    np.save(tmp_path / "x.npy", np.arange(999))
    packed, plain = path.read_bytes(), (tmp_path / "x.npy").read_bytes()
    for content in (b"", packed[:-30], packed[:55] + b"\xff" * 9 + packed[64:], plain[:-1], plain.replace(b"}", b"(")):
        path.write_bytes(content)
        with pytest.raises(opgraft.Error, match=r"damaged\.npz is not .* or is damaged"):
            load_inputs(model, path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    with pytest.raises(opgraft.Error, match=r"damaged\.npz is a Git LFS pointer"):
        load_inputs(model, path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": "x:2by3"}, "Cannot read the shape 'x:2by3'"),
        ({"shapes": "input:0:2x3"}, "no input 'input:0'"),
        ({"shapes": "batch=2"}, "size named 'batch'. The named sizes are 'n'"),
        ({"shapes": "x:2x3"}, "axis 1 must have size 2048"),
        ({"shapes": {"n": -1}}, "negative"),
        ({"shapes": {"n": 2.5}}, "'n' is 2.5. Give a whole number"),
        ({"shapes": {"x": "2x2048"}}, "'x' is '2x2048'. Give a whole number"),
        ({"shapes": (2, 2048)}, "Say which input it is for"),
        ({"atol": ["1e-3", "tight"]}, "atol must be .* not tight"),
        ({"inputs": "missing.npz"}, "Cannot read missing.npz"),
        ({"inputs": __file__}, "not a .npy or .npz file"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(opgraft.Error, match=message):
        verify(graft(layers()), **options)


def test_what_cannot_be_checked_is_an_error():
    with pytest.raises(opgraft.Error, match="has no grafts"):
        verify(layers())
    model = graft(layers())
    del model.functions[:]
    with pytest.raises(opgraft.Error, match="lost its function"):
        verify(model)


def test_the_emulator_starts_unasked_only_for_what_this_process_built(monkeypatch):
    monkeypatch.setattr(_core, "gpus", list)
    model = over_vectors("y = Neg(x)")
    assert opgraft.verify(model).device == "emulator"
    monkeypatch.setattr(devices, "_built_here", set())
    with pytest.raises(opgraft.Error, match=r"native code.*--device emulator"):
        opgraft.verify(model)
    with pytest.raises(opgraft.Error, match="native code"):
        opgraft.run(model, {"x": normal(1)})


@pytest.mark.parametrize("name", [None, "cuda"])
def test_without_a_gpu_the_advice_is_to_leave_out_the_host(monkeypatch, name):
    model = over_vectors("y = Neg(x)")
    monkeypatch.setattr(_core, "gpus", list)
    monkeypatch.setattr(devices, "_built_here", set())
    with pytest.raises(opgraft.Error, match=r"host 'onnxruntime' needs a GPU.*Leave it out"):
        opgraft.verify(model, name, host="onnxruntime")


def test_a_case_with_many_inputs_and_steps_lists_the_first():
    case = CaseReport([[size] for size in range(100)], steps=[f"step {at}" for at in range(13)])
    assert "[10] [11] and 88 more (step 0; " in str(case)
    assert "step 11; and 1 more)" in str(case)
