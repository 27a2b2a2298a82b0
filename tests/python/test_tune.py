"""`build(tune=True)` and the per-graft times of `bench`, with ONNX Runtime's CPU provider and a made-up clock."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import opgraft
from opgraft import _build, _core
from opgraft._build import tune
from opgraft._measure import grafts
from opgraft._measure.cupti import Activity, Trace
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft.cli.inspection import inspect
from tests.support.small_models import graft_nodes, normal, parse, stock_run

LAYERS = """(float[n, 8] x) => (float[n, 8] y) {
    [sine] s = Sin(x)  p = MatMul(s, w)  [biased] b = Add(p, bias)  [erf] e = Erf(b)
    q = MatMul(e, w)  y = Softmax(q) }"""


def layers():
    return parse(LAYERS, w=normal(8, 8), bias=normal(8))


@pytest.fixture
def prices(monkeypatch):
    """A node takes the GPU 10, and a graft what `prices` says for the operators that it replaces, or else 5.

    The host's clock adds `prices["host"]` to a model with no grafts, and `prices["activity"]` is what the GPU does.
    """
    table = {}

    def price(model, with_grafts):
        total = 10 * (len(model.proto.graph.node) - len(find_grafts(model)))
        for graft in find_grafts(model):
            op_types = [node.op_type for node in graft.function.node if node.op_type != "Constant"]
            total += table.get(" ".join(op_types), 5) if with_grafts else 10 * len(op_types)
        return total, 0 if with_grafts and find_grafts(model) else table.get("host", 0)

    @contextmanager
    def open_model(model, feeds, host, with_grafts=True):
        model = load(model.proto)  # as `session` does
        yield SimpleNamespace(outputs=lambda: stock_run(model.proto, feeds), run=lambda _: price(model, with_grafts))

    def record(run, count):
        return [Trace([Activity(table.get("activity", "kernel"), 0, 1000 * run(1)[0], 1)])] * count

    for module in (tune, grafts):
        monkeypatch.setattr(module, "open_model", open_model)
        monkeypatch.setattr(module, "median_microseconds", lambda runs, **_: [sum(run(1)) for run in runs])
    monkeypatch.setattr(grafts, "cupti", lambda: SimpleNamespace(record=record))
    monkeypatch.setattr(tune, "apart", lambda job, *arguments: job(*arguments))
    monkeypatch.setattr(_build, "require_gpu", lambda *_: None)
    monkeypatch.setattr(tune, "require_served", lambda _: None)
    return table


def replaced(model=None, **options):
    grafted = opgraft.build(model or layers(), arch=[], tune=True, **options)
    return [graft.replaces for graft in find_grafts(load(grafted))]


def test_a_fusion_of_the_hosts_is_taken_only_if_that_wins(prices):
    text = "(float[n, 8] x) => (float[n, 8] y) { s = Sin(x)  p = MatMul(s, w)  y = Add(p, bias) }"
    model = parse(text, w=normal(8, 8), bias=normal(8))
    assert replaced(model) == [["s"], ["y"]]
    prices["Add"] = 10
    assert replaced(model) == [["s"]]


def test_a_graft_that_loses_is_left_out(prices):
    prices["Sin"] = 11
    assert replaced(shapes="n=3") == [["biased", "erf"], ["y"]]
    assert replaced(op_types=["Sin", "Erf"]) == [["erf"]]


def test_a_graft_is_judged_by_the_gpus_time_unless_its_nodes_use_the_cpu(prices):
    prices.update({"Sin": 11, "host": 60})
    assert replaced(op_types=["Sin", "Erf"]) == [["erf"]]
    prices["activity"] = "copy to the GPU"
    assert replaced(op_types=["Sin", "Erf"]) == [["sine"], ["erf"]]


def test_without_a_profiler_whole_models_are_still_compared(prices, monkeypatch):
    def fail():
        raise opgraft.Error("CUPTI was not found.")

    monkeypatch.setattr(grafts, "cupti", fail)
    with pytest.warns(UserWarning, match="only whole models.*CUPTI was not found"):
        assert replaced(op_types=["Sin", "Erf"]) == [["sine"], ["erf"]]


def test_the_original_stays_if_nothing_wins(prices):
    prices["Sin"] = 10
    with pytest.warns(UserWarning, match="Tuning found no graft|Nothing was grafted") as warned:
        assert replaced(op_types="Sin") == []
    assert "Tuning" in str(warned[0].message)


@pytest.mark.usefixtures("prices")
def test_a_new_graft_may_share_the_function_of_an_earlier_one():
    model = parse("(float[n, 8] x) => (float[n, 8] y) { a = Erf(x)  p = MatMul(a, w)  y = Erf(p) }", w=normal(8, 8))
    grafted = opgraft.build(opgraft.build(model, nodes="a", arch=[]), nodes="y", arch=[], tune=True)
    assert [node.op_type for node in graft_nodes(grafted)] == ["Graft0", "Graft0"]


def test_inspect_names_tuning_as_a_reason(prices):
    model = parse("(float[n, 8] x) => (float[n, 8] y) { s = Sin(x)  p = MatMul(s, w)  y = Max(s, p) }", w=normal(8, 8))
    prices["Max"] = 20
    assert "at Max 'y': tuning found" in str(inspect(opgraft.build(model, arch=[], tune=True)))


@pytest.mark.usefixtures("prices")
def test_grafts_are_timed_once_for_each_function_and_shape():
    text = """(float[n, 8] x) => (float[n, 4] y) {
        a = Erf(x)  p = MatMul(a, w)  b = Erf(p)  q = MatMul(b, narrow)  y = Erf(q) }"""
    grafted = opgraft.build(parse(text, w=normal(8, 8), narrow=normal(8, 4)), arch=[])
    timings = grafts.time_grafts(load(grafted), {"x": np.ones((3, 8), np.float32)}, "onnxruntime")
    names = [node.name for node in graft_nodes(grafted)]
    assert [(each.nodes, each.shapes) for each in timings] == [(names[:2], [[3, 8]]), (names[2:], [[3, 4]])]
    assert (timings[0].grafted_us, timings[0].original_us) == (5, 10)


def test_tuning_needs_a_gpu_and_shapes_need_tuning(monkeypatch):
    monkeypatch.setattr(_core, "gpus", list)
    with pytest.raises(opgraft.Error, match="Tuning needs a GPU"):
        opgraft.build(layers(), tune=True)
    with pytest.raises(opgraft.Error, match="only for tuning"):
        opgraft.build(layers(), shapes="n=3")
