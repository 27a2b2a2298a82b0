"""Every plan as a TensorRT plugin, in our stand-in for TensorRT."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from recurrent_layers import PLANS, TYPES, Layer

from opgraft._core import gpus
from tests.support.plugin_driver import Call, graft, graft_engine, profile

RAGGED_GRU = Layer("GRU", "float16", 10, 8, "b lengths initial_h", attributes={"linear_before_reset": 1})
USUAL_LSTM = Layer("LSTM", "float16", 128, 128, "b initial_h initial_c", "y y_h y_c")


@pytest.fixture(autouse=True)
def libraries_from_wheels(monkeypatch):
    folders = [str(folder) for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"))]
    monkeypatch.setenv("LD_LIBRARY_PATH", os.pathsep.join([*folders, os.environ.get("LD_LIBRARY_PATH", "")]))


def make_engine(folder, layer, device, plan, *largest_sizes):
    """With no device, the engine is only sized."""

    def shapes(size):
        return [layer.shapes(*size)[name] for name in layer.inputs]

    dtypes = [np.int32 if name == "lengths" else TYPES[layer.dtype] for name in layer.inputs]
    profiles = [profile(shapes((1, 1)), shapes(size)) for size in largest_sizes]
    return graft_engine(folder, graft(layer.model, device or "emulator", plan=plan), device, dtypes, *profiles)


def call_with(layer, feeds, **options):
    return Call([(layer.constants | feeds)[name] for name in layer.inputs], **options)


@pytest.mark.parametrize(
    ("layer", "device", "plan"),
    [
        (RAGGED_GRU, "emulator", "plain"),
        *(
            pytest.param(layer, "cuda", plan, marks=pytest.mark.gpu)
            for layer in (RAGGED_GRU, USUAL_LSTM)
            for plan in PLANS
        ),
    ],
    ids=str,
)
def test_two_contexts_run_and_capture_at_once(tmp_path, layer, device, plan):
    """The engine is timed on nonsense first. One context captures its very first call."""
    engine = make_engine(tmp_path, layer, device, plan, (12, 40))
    cases = [layer.feeds(*size) for size in [(7, 8), (12, 40), (1, 1), (5, 16), (7, 8)]]
    orders = [cases, cases[::-1]]
    contexts = [
        [call_with(layer, feeds, capture=(index + offset) % 2 == 0) for index, feeds in enumerate(order)]
        for offset, order in enumerate(orders)
    ]
    for order, results in zip(orders, engine.run(*contexts), strict=True):
        for feeds, result in zip(order, results, strict=True):
            assert result.errors == []
            layer.check(result.outputs, layer.expected(feeds), feeds["x"].shape)
    assert engine.launches >= 2 * len(cases)


def test_a_length_past_the_end_is_reported(tmp_path, device):
    engine = make_engine(tmp_path, RAGGED_GRU, device, "plain", (5, 3))
    feeds = RAGGED_GRU.feeds(5, 3) | {"lengths": np.int32([5, 6, 0])}
    ((result,),) = engine.run([call_with(RAGGED_GRU, feeds, take_fault=True)])
    assert "is negative or past the end of the sequence" in result.fault


@pytest.mark.gpu
@pytest.mark.parametrize("plan", ["block", "plain"])
def test_more_than_two_billion_elements(tmp_path, plan):
    if gpus()[0].memory < 60 << 30:
        pytest.skip("needs 60 GB on the GPU")
    layer, batch = Layer("RNN", "float16", 8, 8, outputs="y"), 7 * 40_000_000
    shapes = [layer.shapes(1, batch)[name] for name in layer.inputs]
    feeds = layer.feeds(1, 7)
    engine = make_engine(tmp_path, layer, "cuda", plan, (1, batch))
    period = np.tile(feeds["x"], (1, 200_000, 1))
    ((result,),) = engine.run([call_with(layer, {"x": period}, shapes=shapes, period=period.nbytes)])
    repeats = result.outputs[0].reshape(-1, 1, 1, 7, 8)
    assert (repeats == repeats[0]).all()
    layer.check(repeats[:1], layer.expected(feeds))


@pytest.mark.parametrize("plan", [None, *PLANS])
def test_memory_grows_linearly_with_steps_and_batch(tmp_path, plan):
    """The workspace covers every plan of the Program and every size of the profile."""
    sizes = [(100, 64), (10_000, 64), (100, 6400), (1000, 640)]
    smallest, *others = make_engine(tmp_path, USUAL_LSTM, None, plan, *sizes).workspaces
    sums = 100 * 64 * 4 * USUAL_LSTM.hidden * 4  # the bytes of X W in float32
    fixed = 64 << 20
    assert sums <= smallest <= 4 * sums + fixed
    assert all(100 * sums <= workspace <= 400 * sums + fixed for workspace in others)
