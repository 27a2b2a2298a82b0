"""`bench`'s times for single kernels, from the real CUPTI."""

import json
import re
import time

import numpy as np
import pytest

import opgraft
from opgraft._measure.bench import bench
from opgraft._measure.cupti import cupti
from opgraft._measure.hosts import open_model
from opgraft._model.files import load
from opgraft._processes import apart
from opgraft.cli import main
from opgraft.cli.demo import demo_model
from tests.python.profiling.profiled_models import chain, encoder
from tests.support.small_models import layers, parse

pytestmark = pytest.mark.gpu


def test_each_kernel_has_its_nodes_times_and_rates(tmp_path, capfd):
    opgraft.build(layers(), tmp_path / "fast.onnx", op_types=["Add", "Mul", "Softmax"])
    page = tmp_path / "page.html"
    assert main(["bench", str(tmp_path / "fast.onnx"), "--shapes", "n=32768", "--json", "--html", str(page)]) == 0
    timing = json.loads(capfd.readouterr().out)
    assert (timing["profile_error"], timing["graph_error"]) == (None, None)
    first, *hosts, last = timing["kernels"]
    assert (first["name"], first["nodes"]) == ("opgraft_add_multiply", ["block/add", "block/scale"])
    assert (last["name"], last["graft"]) == ("opgraft_softmax", "head/graft_softmax")
    assert hosts and all((each["graft"], each["nodes"]) == (None, ["product"]) for each in hosts)
    assert any(each["tflop_per_s"] for each in hosts)
    # Other work on the GPU can stretch any time, so those of two runs are not compared. These bytes fit no cache.
    gigabytes = 2 * 32768 * 2048 * 4 / 1e9
    assert first["gb_per_s"] * first["us"] / 1e6 == pytest.approx(gigabytes, rel=0.01)
    assert all(10 < gigabytes / first[field] * 1e6 < 10_000 for field in ("us", "graph_us"))
    assert sum(each["share"] for each in timing["kernels"]) == pytest.approx(1)
    assert "opgraft_softmax" in page.read_text()


def traced_run(model, feeds):
    """For `apart`: what CUPTI sees of one run, and the host's clock before and after that very run."""
    recorder, clock = cupti(), []
    with open_model(model, feeds, "onnxruntime") as session:

        def run(count):
            clock.append(time.time_ns())
            session.run(count)
            clock.append(time.time_ns())

        session.run(1)
        yield *recorder.record(run, 1, with_host=True), *clock


def test_a_profiler_sees_each_kernel_inside_its_run_and_its_launch_inside_our_ranges():
    model = load(opgraft.build(layers(), op_types=["Add", "Mul", "Softmax"]))
    ((trace, start, end),) = apart(traced_run, model, {"x": np.ones((32768, 2048), np.float32)})
    slack = 50_000  # nanoseconds, for CUPTI's conversion of the GPU's clock
    assert all(start - slack < each.start and each.end < end + slack for each in trace.activities)

    ranges = sorted(trace.ranges, key=lambda each: each.start)
    around = {
        kernel.name: [each.name for each in ranges if each.start <= trace.launched[kernel.correlation] <= each.end]
        for kernel in trace.activities
    }
    graft, step = around["opgraft_softmax"]
    assert graft == "head/graft_softmax"
    assert re.fullmatch(r"kernel \d+, head/softmax: .+", step)
    assert [name for name, names in around.items() if names] == ["opgraft_add_multiply", "opgraft_softmax"]


def test_grafts_alone_take_no_more_than_the_model():
    """By the host's clock, each of these took over a third of the whole."""
    model = demo_model()
    grafted = opgraft.build(model, op_types={node.op_type for node in model.graph.node} - {"MatMul"})
    timing = bench(grafted, {"batch": 64, "tokens": 512})
    in_model = sum(each.us for each in timing.kernels if each.graft)
    alone = [each for each in timing.grafts if not each.by_host_clock]
    assert len(alone) >= 3
    assert sum(each.grafted_us for each in alone) < min(1.2 * in_model, timing.grafted_us)


def test_a_graft_that_replays_its_own_graph_still_has_nodes_for_each_kernel():
    timing = bench(encoder(4, arch=None), "batch=8")
    assert timing.launches >= 16
    assert {node for each in timing.kernels for node in each.nodes} >= {"n0", "p1", "g2", "x4"}
    assert all(each.graft and each.nodes and each.graph_us for each in timing.kernels)


def test_a_model_with_a_node_on_the_cpu_is_no_cuda_graph():
    model = parse("(float[n] x) => (float[n] y) { a = Sin(x)  b = Atan(a)  y = Erf(b) }")
    timing = bench(opgraft.build(model, op_types=["Sin", "Erf"]), "n=4096")
    assert timing.graph_error and not timing.profile_error
    assert {"copy from the GPU", "copy to the GPU"} <= {each.name for each in timing.kernels}


@pytest.mark.filterwarnings("error:Tuning compares only whole models")
def test_tuning_times_single_grafts():
    tuned = opgraft.build(chain(2), tune=True, shapes="n=65536")
    assert any(node.domain == "dev.opgraft" for node in tuned.graph.node)
