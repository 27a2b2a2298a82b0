"""What users have stored keeps working. The first release wrote the files in format_1: never write them again."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._files import load
from opgraft._grafts import find_grafts
from tests.support.hosts import softmax
from tests.support.plugin_driver import Call, graft_engine, profile
from tests.support.small_models import graft_nodes, normal, stock_run

FOLDER = Path(__file__).with_name("format_1")
X, OTHER, IDS = normal(7, 4), normal(7, 4, seed=1), np.array([6, 0, -2])
CASES = {
    "generated": ({"table": X, "ids": IDS}, softmax(X[IDS])),
    "cuda": ({"x": X, "weight": OTHER[0]}, X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5) * OTHER[0]),
    "triton": ({"x": X, "other": OTHER}, X + OTHER),
}


@pytest.mark.parametrize("kind", CASES)
def test_loads(kind):
    (graft,) = find_grafts(load(FOLDER / f"{kind}.onnx"))
    assert graft.description["format_version"] == 1
    assert graft.program.payload()[:16] == graft.payload[:16]
    assert all(module["images"] for module in graft.description["modules"])


@pytest.mark.parametrize("kind", ["generated", "cuda"])
def test_runs_in_the_emulator(kind):
    feeds, expected = CASES[kind]
    np.testing.assert_allclose(opgraft.run(FOLDER / f"{kind}.onnx", feeds, "emulator")["y"], expected, rtol=1e-5)


def test_runs_without_the_library():
    feeds, expected = CASES["generated"]
    np.testing.assert_allclose(stock_run(str(FOLDER / "generated.onnx"), feeds)["y"], expected, rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", CASES)
def test_runs_on_the_gpu_that_it_was_built_for(kind):
    if opgraft._core.gpus()[0].architecture != 90:
        pytest.skip("the files are for sm_90")
    feeds, expected = CASES[kind]
    np.testing.assert_allclose(opgraft.run(FOLDER / f"{kind}.onnx", feeds, "cuda")["y"], expected, rtol=1e-5)


def test_an_engines_plugin_data_runs(tmp_path):
    (node,) = graft_nodes(onnx.load(FOLDER / "generated.onnx"))
    sizes = profile([[1, 4], [1]], [[50, 4], [50]])
    engine = graft_engine(tmp_path, node, "emulator", [np.float32, np.int64], sizes)
    engine.saved = (FOLDER / "generated.plugin").read_bytes()
    ((result,),) = engine.run([Call([X, IDS])])
    np.testing.assert_allclose(result.outputs[0], CASES["generated"][1], rtol=1e-5)
