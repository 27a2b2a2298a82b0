"""`bench`'s profile with no GPU: real ONNX Runtime runs our kernels in the emulator, and a mock CUPTI listens."""

import ctypes
import json
import os
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import nvidia
import onnx
import pytest
from cuda import pathfinder
from profiled_models import chain

import opgraft
from opgraft._hosts import find_host
from opgraft._hosts.interface import Setting
from opgraft._hosts.onnxruntime.host import OnnxRuntimeSession
from opgraft._measure import bench, kernels
from opgraft._measure.cupti import Activity, Cupti, Span, Trace
from opgraft._model.files import load
from opgraft._processes import apart
from opgraft.cli import main
from tests.support.paths import BUILD
from tests.support.small_models import graft, normal, parse

WHOLE = bench.Timing("H100", "onnxruntime", "1.32", {}, 2, 10.0, 25.0, 0.0)


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    library = tmp_path_factory.mktemp("cupti") / "libmock_cupti.so"
    includes = [f"-I{folder}/cu13/include" for folder in nvidia.__path__]
    source = Path(__file__).with_name("mock_cupti.cpp")
    subprocess.run(["g++", "-std=c++20", "-shared", "-fPIC", *includes, source, "-o", library], check=True)
    return str(library)


@pytest.fixture
def no_gpu_needed(monkeypatch, tmp_path):
    monkeypatch.setattr(bench, "require_gpu", lambda *_: SimpleNamespace(name="H100"))
    monkeypatch.setattr(bench, "require_served", lambda _: None)
    monkeypatch.setattr(bench, "_time_whole", lambda *_: WHOLE)
    monkeypatch.chdir(tmp_path)


def emulated_profile(model, feeds, host):
    """It runs in the profiler's process."""
    library = str(BUILD / "tests" / "cpp" / "onnxruntime" / "libonnxruntime_emulated.so")
    real = OnnxRuntimeSession.__init__
    OnnxRuntimeSession.__init__ = lambda self, model, setting: real(
        self, model, replace(setting, on_gpu=False, library=library)
    )
    pathfinder.load_nvidia_dynamic_lib = lambda _: SimpleNamespace(abs_path=os.environ["MOCK_CUPTI"])
    yield from kernels.profile(model, feeds, host)


@pytest.mark.usefixtures("no_gpu_needed")
def test_each_of_our_kernels_gets_its_time_nodes_and_rate(mock, monkeypatch, capfd):
    text = """(float[n, 8] x) => (float[8] y) <int64[1] rows = {0}> {
        [soft] s = Softmax(x)  [total] t = ReduceSum<keepdims = 0>(s, rows)  [product] p = MatMul(t, w)  y = Erf(p) }"""
    graft(parse(text, w=normal(8, 8)), "fast.onnx")
    monkeypatch.setenv("MOCK_CUPTI", mock)
    monkeypatch.setattr(bench, "profile", emulated_profile)
    assert main(["bench", "fast.onnx", "--shapes", "n=5", "--json", "--html", "page.html"]) == 0
    timing = json.loads(capfd.readouterr().out)
    assert (timing["profile_error"], timing["graph_error"], timing["grafted_us"]) == (None, None, 10)
    assert timing["graph_us"] > 0
    found = [[each[key] for key in ("name", "graft", "nodes", "us", "graph_us")] for each in timing["kernels"]]
    assert found == [
        ["ours(float*)", "graft_Softmax_ReduceSum", ["soft"], 3, 3],
        ["ours(float*)", "graft_Softmax_ReduceSum", ["soft", "total"], 2, 2],  # less the microsecond of waiting
        ["ours(float*)", "graft_y", ["y"], 2, 2],
    ]
    assert [each["share"] for each in timing["kernels"]] == pytest.approx([3 / 7, 2 / 7, 2 / 7])
    # The first kernel stores each row's maximum and sum, with which the second does the softmax again.
    assert [each["gb_per_s"] for each in timing["kernels"]] == pytest.approx([200 / 3e3, 232 / 2e3, 64 / 2e3])
    assert [(each["nodes"], each["grafted_us"]) for each in timing["grafts"]] == [
        (["graft_Softmax_ReduceSum"], 5),
        (["graft_y"], 3),
    ]
    assert '"gb_per_s":0.116' in Path("page.html").read_text()


def test_copies_and_fills_are_read_from_their_records(mock, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "")  # so that it is put back
    before = time.time_ns()
    (trace,) = Cupti(mock).record(lambda _: ctypes.CDLL(mock).mock_copy_and_fill(), 1, with_host=True)
    assert [(each.name, us) for each, us in trace.shares()] == [("copy from the GPU", 3), ("copy", 2), ("fill", 2)]
    slack = 50_000_000  # the two clocks are read one after the other
    assert all(before - slack < trace.launched[each.correlation] < time.time_ns() + slack for each in trace.activities)


def trace_of(*kernels):
    """Each is a name, microseconds, and when it was launched."""
    activities = [Activity(name, 10**6 * at, 10**6 * at + 1000 * us, at) for at, (name, us, _) in enumerate(kernels, 1)]
    return Trace(activities, {at: launched for at, (_, _, launched) in enumerate(kernels, 1)})


def test_the_hosts_kernels_get_their_nodes_from_its_profile(tmp_path):
    text = """(float[n, 8] x, int64[2] ids, float[8, 4] w, float[8, 6] v) => (float[2, 4] y, float[4, 6] z) {
        [product] p = MatMul(x, w)  [pick] y = Gather(p, ids)  [transposed] z = Gemm<transA = 1>(w, v) }"""
    session = find_host("onnxruntime").open(load(parse(text)), Setting(on_gpu=False, profile=tmp_path))
    session.feed({"x": normal(100, 8), "ids": normal(2).astype("i8") * 0, "w": normal(8, 4), "v": normal(8, 6)}, {})
    before = time.time_ns()
    session.run(1)
    calls = {call.name: call for call in session.node_calls()}
    assert all(before - 2000 < call.start <= call.end < time.time_ns() for call in calls.values())

    def during(name):
        return (calls[name].start + calls[name].end) // 2

    survey = trace_of(
        ("_Z4gemmIfEvv", 6, during("product")),
        ("reduce", 2, during("product")),
        ("gather", 1, during("pick")),
        ("_Z4gemmIfEvv", 4, during("transposed")),
        ("copy", 3, before - 10**6),
    )
    works = kernels.works_in(survey, list(calls.values()), [], {})
    in_graph = trace_of(("gather", 1, 0), ("_Z4gemmIfEvv", 5, 0), ("_Z4gemmIfEvv", 3, 0))
    timings = kernels.kernel_timings(works, kernels.median_times([survey]), kernels.median_times([in_graph]))
    assert [(each.nodes, each.graph_us, each.gb_per_s, each.tflop_per_s) for each in timings] == [
        (["product"], 5, pytest.approx(4 * (800 + 32 + 400) / 8e3), pytest.approx(2 * 100 * 8 * 4 / 8e6)),
        (["product"], None, None, None),
        (["pick"], 1, pytest.approx(2 * 32 / 1e3), None),
        (["transposed"], 3, pytest.approx(4 * (32 + 48 + 24) / 4e3), pytest.approx(2 * 4 * 8 * 6 / 4e6)),
        ([], None, None, None),
    ]
    lines = [" ".join(line.split()) for line in str(replace(WHOLE, kernels=timings, graph_us=9.0)).splitlines()]
    assert lines[1] == "gemm host 1 6.0 37.5% 5.0 0.6 0.0 product"
    assert {"GPU busy 16.0 us, 0% of it in grafts", "As graph 9.0 us, replayed as one CUDA graph"} <= set(lines)


def test_tensorrts_kernels_get_their_layers_from_its_ranges():
    survey = trace_of(("first", 1, 15), ("second", 1, 35))
    survey.ranges.extend([Span("enqueue", 0, 50), Span("conv + relu", 10, 20), Span("pool", 30, 40)])
    assert [work.nodes for work in kernels.works_in(survey, [], [], {}).values()] == [["conv + relu"], ["pool"]]


def test_a_kernel_that_few_runs_have_is_left_out():
    usual, odd = trace_of(("a", 2, 0)), trace_of(("tuning", 9, 0), ("a", 7, 0))
    assert kernels.median_times([odd, usual, usual]) == {("a", 0): 2}


def crashes(*_):
    yield {"graph_us": 7.0}
    os.kill(os.getpid(), signal.SIGKILL)


def raises(*_):
    yield {"graph_us": 7.0}
    raise KeyError("unforeseen")


def hangs(*_):
    yield time.sleep(60)


@pytest.mark.usefixtures("no_gpu_needed")
@pytest.mark.parametrize(("job", "cause"), [(crashes, "crashed"), (raises, "unforeseen")])
def test_a_profiler_that_fails_leaves_the_whole_models_times(job, cause, monkeypatch, capfd):
    onnx.save(graft(chain(1)), "fast.onnx")
    monkeypatch.setattr(bench, "profile", job)
    assert main(["bench", "fast.onnx"]) == 0
    out, err = capfd.readouterr()
    assert "Speed-up  2.50x" in out
    assert cause in out.partition("Profile   is incomplete")[2]
    assert "As graph  7.0 us" in out
    assert "warning: The times of single kernels or grafts are missing" in err


def test_a_profiler_that_hangs_is_ended():
    with pytest.raises(opgraft.Error, match="did not answer"):
        list(apart(hangs, patience=0.1))


def test_a_default_timeout_for_sockets_does_not_reach_a_child():
    socket.setdefaulttimeout(10)
    try:
        assert list(apart(map, len, [bytes(1 << 22)])) == [1 << 22]
    finally:
        socket.setdefaulttimeout(None)
