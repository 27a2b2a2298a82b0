"""A program that follows the manual keeps working: runs the examples that speak of the user's own model.

An example that brings its own model, or needs a kernel, a library or TensorRT, runs with the tests of that subject.
"""

import inspect
import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.compose
import onnxruntime
import pytest

import opgraft
from opgraft import _core
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft.cli import main
from tests.support.paths import ROOT
from tests.support.small_models import assert_same, graft, normal, parse, stock_run, with_program_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
BLOCKS = re.findall(r"^```(\w*)\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)
SIGNATURE = re.compile(r"opgraft\.(\w+)\((\w+, [^()]*=None[^()]*)\)")
# It has the op types, node names and sizes that the examples use.
MODEL = """(int64[batch, tokens] ids, float[sequence] extra) => (float[batch, tokens, 4] y, float[sequence] z)
    <int64 depth = {4}, float[2] off_on = {0, 1}> {
    hot = OneHot(ids, depth, off_on)
    ["layer/LayerNorm/scale"] scaled = Add(hot, hot)
    y = Softmax(scaled)
    z = Atan(extra)
}"""
FEEDS = {"ids": np.int64([[0, 3, 1]]), "extra": normal(2)}
CUDA = "CUDAExecutionProvider"


def commands():
    lines = (line for language, code in BLOCKS if language in ("sh", "") for line in code.splitlines())
    ours = (shlex.split(line.split(" | ")[0], comments=True) for line in lines if line.startswith("opgraft "))
    others = {"--kernels", "--library", "tensorrt", "MODEL", "demo", "cmake-dir"}
    return sorted({shlex.join(words[1:]) for words in ours if others.isdisjoint(words)})


def programs():
    speaks_of_a_model = re.compile(r"""\((?:"model.onnx"|"fast.onnx"|encoder)""")
    others = re.compile("parse_model|onnx2plugin|np\\.ones")
    return [
        code for kind, code in BLOCKS if kind == "python" and speaks_of_a_model.search(code) and not others.search(code)
    ]


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.gpu)], ids=["no GPU", "GPU"])
def has_gpu(request, tmp_path, monkeypatch):
    """Also makes the user's files."""
    monkeypatch.chdir(tmp_path)
    if not request.param:
        monkeypatch.setattr(_core, "gpus", list)
    onnx.save(parse(MODEL), "model.onnx")
    np.savez("batch.npz", **FEEDS)
    opgraft.build("model.onnx", "fast.onnx", op_types="OneHot")
    return request.param


def test_the_examples_are_found():
    assert {line.split()[0] for line in commands()} >= {"check", "build", "verify", "bench", "inspect", "doctor"}
    assert all(any(call in code for code in programs()) for call in ("build(", "session(", "verify(", "merge_models("))


@pytest.mark.parametrize("line", commands())
def test_commands(line, has_gpu, capfd):
    words = shlex.split(line)
    if "-o" in words:
        Path(output := words[words.index("-o") + 1]).unlink()
    status, printed = main(words), capfd.readouterr()
    if not has_gpu and (words[0] == "bench" or "--tune" in words or (words[0] == "verify" and "--host" in words)):
        assert (status, "needs a GPU" in printed.err) == (2, True), printed.err
        return
    assert status == 0, printed.err
    if "--json" in words:
        assert json.loads(printed.out)
    if words[0] == "verify":
        assert "PASSED" in printed.out
    if "-o" in words:
        assert find_grafts(load(output)) or "--tune" in words
        assert_same(stock_run(output, FEEDS), stock_run("model.onnx", FEEDS))


@pytest.mark.parametrize("code", programs(), ids=lambda code: code.splitlines()[-1][:40])
def test_programs(code, has_gpu):
    if not has_gpu:
        if "tune=True" in code or "register_custom_ops_library" in code:
            pytest.skip("needs an NVIDIA GPU")
        code = code.replace(CUDA, "CPUExecutionProvider")
    names = {"opgraft": opgraft, "onnx": onnx, "onnxruntime": onnxruntime, "feeds": FEEDS}
    names["encoder"] = graft(parse("(float[n] x) => (float[n] hidden) { hidden = Abs(x) }"))
    names["decoder"] = graft(parse("(float[n] state) => (float[n] y) { y = Neg(state) }"))
    exec(code, names)
    if "merged" in names:
        assert opgraft.run("merged.onnx", {"encoder/x": np.float32([-2])}, "emulator")["decoder/y"] == [-2]
    else:
        outputs = (names.get("session") or opgraft.session("fast.onnx")).run(None, FEEDS)
        assert_same(dict(zip("yz", outputs, strict=True)), stock_run("model.onnx", FEEDS))


def test_functions_have_the_parameters_that_the_manual_shows():
    shown = dict(match.groups() for _, code in BLOCKS if (match := SIGNATURE.match(code)))
    assert shown.keys() >= {"build", "export", "run", "session", "verify"}
    for name, parameters in shown.items():
        real = inspect.signature(getattr(opgraft, name)).parameters.values()
        documented = inspect.signature(eval(f"(lambda {parameters}: None)")).parameters.values()
        assert [each.replace(annotation=each.empty) for each in real] == list(documented), name


def test_the_public_names_are_those_that_the_manual_lists():
    sentence = re.search(r"public names are (.*?)\.\s", MANUAL, re.DOTALL)[1]
    assert set(re.findall(r"`(\w+)`", sentence)) == set(opgraft.__all__)
    assert all(getattr(opgraft, name) for name in opgraft.__all__)


def test_a_report_has_the_members_that_the_manual_lists(tmp_path):
    models = (graft(parse(f"(float[n] x) => (float[n] y) {{ y = {op}(x) }}")) for op in ("Abs", "Neg"))
    report = opgraft.verify(with_program_of(*models), "emulator", save_inputs=tmp_path / "case.npz")
    case = report.grafts[0].failed_case
    holders = {"grafts": report.grafts[0], "grafts[i].cases": case, "grafts[i].cases[j].mismatch": case.mismatch}
    table = MANUAL.split("the returned `Report`:")[1].strip().split("\n\n")[0]
    rows = dict(re.findall(r"^\| `(.*?)` \|(.*)", table, re.MULTILINE))
    listed = [(report, name) for first in rows for name in first.split("`, `") if name.isidentifier()]
    listed += [(holder, name) for first, holder in holders.items() for name in re.findall(r"`(\w+)`", rows[first])]
    assert [name for holder, name in listed if not hasattr(holder, name)] == []
