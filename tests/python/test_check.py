"""`opgraft check`: what it finds, and that the command that it gives puts it right."""

import json
import re
import shlex
import sys
import warnings
from functools import partial
from unittest import mock

import numpy as np
import onnx
import pytest

import opgraft
from opgraft import _core
from opgraft._hosts import asking
from opgraft._hosts.onnxruntime.support import loader
from opgraft._hosts.questions import questions_about
from opgraft._model.convert import to_core_graph
from opgraft._model.files import load
from opgraft.cli import main
from tests.support.small_models import parse

ON_CPU = partial(loader, "CPUExecutionProvider")
TROUBLED = """(float[V, 4] x, int64[E, 1] i, float[E, 4] u, float[T, B, 4] s, float[3, 3] m)
    => (float[V, 4] y, float[T, 1, B, 2] h, float[T, 1, B, 2] g, float d) {
    [plain] a = ScatterND(x, i, u)
    ["sum [0]"] b = ScatterND<reduction="add">(a, i, u)
    [odd] y = Acosh(b)
    [default] h = GRU<hidden_size=2>(s, w, r)
    [linear] g = GRU<hidden_size=2, linear_before_reset=1>(s, w, r)
    [det] d = Det(m)
}"""


def saved(tmp_path, model):
    path = tmp_path / "my model.onnx"
    onnx.save(model, path)
    return path


def troubled(tmp_path):
    return saved(tmp_path, parse(TROUBLED, w=np.ones((1, 6, 4), np.float32), r=np.ones((1, 6, 2), np.float32)))


def check(capsys, path, *options):
    capsys.readouterr()
    assert main(["check", str(path), "--json", *options]) == 0
    return {report["host"]: report for report in json.loads(capsys.readouterr().out)["hosts"]}


def outcomes(report):
    return {node: problem["outcome"] for problem in report["problems"] for node in problem["nodes"]}


@pytest.mark.parametrize("has_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_finds_what_each_host_does(tmp_path, capsys, monkeypatch, has_gpu):
    if not has_gpu:
        monkeypatch.setattr(_core, "gpus", list)
    reports = check(capsys, troubled(tmp_path))
    assert reports["onnxruntime"]["source"].endswith("and its CUDA provider") == has_gpu
    assert outcomes(reports["onnxruntime"]) == {"odd": "cpu", "default": "cpu", "det": "cpu"}
    assert outcomes(reports["tensorrt"]) == {"sum [0]": "refused", "det": "refused"}
    for report in reports.values():
        assert [problem["op_type"] for problem in report["problems"] if problem["obstacle"]] == ["Det"]


@pytest.mark.parametrize("host", ["onnxruntime", "tensorrt"])
def test_the_command_leaves_only_what_it_says_it_leaves(tmp_path, capsys, monkeypatch, host):
    monkeypatch.setattr("opgraft._build.choose_architectures", lambda _: [])
    command = shlex.split(check(capsys, troubled(tmp_path), "--host", host)[host]["command"])
    assert main(command[1:]) == 0
    after = check(capsys, command[command.index("-o") + 1], "--host", host)[host]
    assert list(outcomes(after)) == ["det"]
    assert after["command"] is None


def test_tells_refusals_from_shape_arithmetic_and_looks_into_subgraphs(tmp_path, capsys):
    model = parse("""(float[N] x, bool c, int16[N] k) => (float[N] y, float[N] z, int16[N] p) {
        s = Shape(x)  f = Cast<to=1>(s)  [sizes] a = Acosh(f)  t = Mul(x, a)
        [mine] y = my.Thing(t)
        [narrow] p = Where(c, k, k)
        [branch] z = If(c) <then_branch = a () => (float[N] r) { r = Acosh(x) },
                            else_branch = b () => (float[N] q) { q = Relu(x) }>
    }""")
    report = check(capsys, saved(tmp_path, model), "--host", "onnxruntime")["onnxruntime"]
    assert outcomes(report) == {"mine": "refused", "narrow": "refused", "r": "cpu"}
    assert report["command"].endswith("-t Where -n r")
    obstacles = {problem["op_type"]: problem["obstacle"] for problem in report["problems"]}
    assert "--kernels" in obstacles["Thing"]
    assert obstacles["Acosh"] is None


def test_nodes_of_one_kind_are_told_apart(tmp_path, capsys):
    text = """(float[N] x, int64[K] k, float[T, B, 4] s) => (float[N] y, float[N] z, float[A, B, C, 2] h) {
        [data] a = Acosh(x)
        size = Shape(x)  f = Cast<to=1>(size)  [sizes] b = Acosh(f)  y = Mul(a, b)
        any = Reshape(x, k)  [rankless] z = Acosh(any)
        [lowercase] u = LSTM<hidden_size=2, activations=["sigmoid", "tanh", "tanh"]>(s, w, r)
        [batch_first] v = LSTM<hidden_size=2, layout=1>(s, w, r)  h = Identity(v)
    }"""
    model = parse(text, w=np.ones((1, 8, 4), np.float32), r=np.ones((1, 8, 2), np.float32))
    report = check(capsys, saved(tmp_path, model), "--host", "onnxruntime")["onnxruntime"]
    assert outcomes(report) == {"data": "cpu", "rankless": "cpu", "batch_first": "refused"}
    assert report["command"].endswith("-n data batch_first")
    assert report["problems"][-1]["reason"].startswith("Batchwise recurrent operations (layout == 1) are not supported")


def test_tensorrt_has_its_own_plugins_and_a_limit_on_topk(tmp_path, capsys):
    text = """(float[1, n, 4] b, float[1, n, 9] s, float[9000] x) => (int32[1, 1] c, float[k] y, float[l] z) {
        [nms] c, boxes, scores, classes = TRT.EfficientNMS_TRT(b, s)
        [most] y, i = TopK(x, most)  [more] z, j = TopK(x, more)
    }"""
    model = parse(text, most=np.int64([3840]), more=np.int64([3841]))
    report = check(capsys, saved(tmp_path, model), "--host", "tensorrt")["tensorrt"]
    assert outcomes(report) == {"more": "refused"}
    assert report["problems"][0]["reason"] == "its TopK finds at most 3,840 elements"


LEFT_OVER = """(float[N] x, bool c, int16[N] k, int32[N] i) => (float[N] y, int16[N] p, int32[N] q, float[N] z) {
    [soft] t = Softmax(x)  [slow] u = Acosh(t)  [mine] y = my.Thing(u)  [narrow] p = Where(c, k, k)
    [branch] q = If(c) <then_branch = a () => (int32[N] r) { [bits] r = BitwiseNot(i) },
                        else_branch = b () => (int32[N] s) { s = Identity(i) }>
    [also] z = my.Thing(x)
}"""


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("onnxruntime", ["Thing node 'mine' and 1 other .*cannot be grafted", "Where node 'narrow'.* -t Where"]),
        (
            "tensorrt",
            ["Thing node 'mine' and 1 other", "Where node 'narrow'", "BitwiseNot node 'bits'.* -t BitwiseNot"],
        ),
    ],
)
def test_build_names_the_nodes_left_that_the_host_cannot_load(host, expected):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        opgraft.build(parse(LEFT_OVER), nodes="soft", arch=90, host=host)
    assert len(caught) == len(expected)
    for warning, pattern in zip(caught, expected, strict=True):
        assert re.search(f"refuses the {pattern}", str(warning.message))


def test_a_large_weight_is_not_copied_for_the_host(tmp_path):
    model = parse("(float[4096, 1] x) => (float[4096, 4097] y) { [odd] a = Acosh(w)  y = Add(a, x) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[4096, 4097], data_location="EXTERNAL")
    weight.external_data.add(key="location", value="weights")
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(4096 * 4097 * 4)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    loaded = load(tmp_path / "model.onnx")
    operators = list(loaded.proto.graph.node)
    acosh, _ = questions_about(loaded, operators, to_core_graph(loaded, operators))
    graph = acosh.alone().graph
    assert ([value.name for value in graph.input], len(graph.initializer)) == (["w"], 0)


def test_a_version_that_the_host_lacks_is_not_blamed_on_the_nodes(tmp_path, capsys):
    model = parse("(float[N] x) => (float[N] y) { y = Relu(x) }")
    model.ir_version = 99
    report = check(capsys, saved(tmp_path, model), "--host", "onnxruntime")["onnxruntime"]
    assert report["refusal"].startswith("Unsupported model IR version: 99")
    assert (report["problems"], report["command"]) == ([], None)


def test_a_host_that_crashes_on_one_node_is_still_asked_about_the_rest(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("""
import os
from unittest.mock import MagicMock
__version__ = "1.18.0"
SessionOptions = GraphOptimizationLevel = set_default_logger_severity = capi = MagicMock()
def InferenceSession(model, *_, **__):
    print("Some noise.")
    if b"Neg" in model:
        os._exit(70)
""")
    monkeypatch.syspath_prepend(tmp_path)
    relu, neg = (parse(f"(float[N] x) => (float[N] y) {{ y = {op}(x) }}") for op in ("Relu", "Neg"))
    first, absent, crashed, last = asking.ask(ON_CPU, [relu, None, neg, relu])
    assert (first.error, absent, last.error) == ("", None, "")
    assert "exit status 70" in crashed.error


def test_a_host_that_does_not_start_is_an_error():
    with mock.patch.object(sys, "executable", "false"), pytest.raises(opgraft.Error, match="could not be asked"):
        asking.ask(ON_CPU, [parse("(float[N] x) => (float[N] y) { y = Relu(x) }")])
