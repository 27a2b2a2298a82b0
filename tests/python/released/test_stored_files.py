"""What users have stored keeps working. Releases wrote the files beside this one: never write them again.

Each model was built for sm_90. A built-in's .npz holds its inputs, and its outputs by a float64 reference.
"""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._hosts.library import launch_count
from opgraft._hosts.onnxruntime.stock import CUDA, call
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.hosts import softmax
from tests.support.paths import ROOT
from tests.support.plugin_driver import Call, graft_engine, profile
from tests.support.small_models import graft_nodes, normal, stock_run

FOLDER = Path(__file__).parent
X, OTHER, IDS = normal(7, 4), normal(7, 4, seed=1), np.array([6, 0, -2])
FORMULAS = {
    "format_1/generated": {"table": X, "ids": IDS, "y": softmax(X[IDS])},
    "format_1/cuda": {"x": X, "weight": OTHER[0], "y": X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5) * OTHER[0]},
    "format_1/triton": {"x": X, "other": OTHER, "y": X + OTHER},
    "format_1/scatter": {"x": X, "places": np.arange(7)[::-1, None].copy(), "rows": OTHER, "y": X + OTHER[::-1]},
    # The kernel adds up an argument of each narrow integer type.
    "format_1/integers": {"x": X, "y": X + np.float64(210 + 63_000 + 224 - 7 - 7000)},
}
BUILT_INS = [
    "format_1/recurrent",
    "format_1/cudnn",
    "format_1/sparse_attention",
    "format_1/sparse_conv",
    "format_2/sparse_conv",
]
ALL = [*FORMULAS, *BUILT_INS]
GPU_ONLY = ["format_1/triton", "format_1/cudnn"]
UNRELEASED = {"intermediates", "writes_nans", "rounds_to_tf32", "cublaslt.product", "nodes", "works", "work"}
"""Parts of the format that no release has written. A release stores a file for each, and empties this."""


class Stored:
    def __init__(self, name):
        self.path = FOLDER / f"{name}.onnx"
        self.model = onnx.load(self.path)
        arrays = FORMULAS.get(name) or dict(np.load(FOLDER / f"{name}.npz"))
        self.feeds = {value.name: arrays[value.name] for value in self.model.graph.input}
        self.expected = {value.name: arrays[value.name] for value in self.model.graph.output}

    def check(self, outputs):
        for name, wanted in self.expected.items():
            tolerance = (
                {"rtol": 2e-3, "atol": 2e-3} if outputs[name].dtype == np.float16 else {"rtol": 1e-5, "atol": 1e-6}
            )
            assert outputs[name].shape == wanted.shape, name
            np.testing.assert_allclose(outputs[name].astype(np.float64), wanted, err_msg=name, **tolerance)


@pytest.mark.parametrize("name", ALL)
def test_loads(name):
    (graft,) = find_grafts(load(Stored(name).path))
    assert name.startswith(f"format_{graft.description['format_version']}/")
    assert graft.program.payload()[:16] == graft.payload[:16]
    used = {step["module"] for plan in graft.description["plans"] for step in plan["steps"]} - {None}
    assert used and all(graft.description["modules"][index]["images"] for index in used)


def known_to_the_reader():
    """Each kind of step, argument, image and expression, each library function and each optional field."""

    def found(file, pattern):
        matches = re.findall(pattern, (ROOT / "src" / "program" / file).read_text(), re.DOTALL)
        assert matches, f"{file} no longer has {pattern}"
        return set(re.findall(r'"([\w.]+)"', " ".join(matches)))

    return (
        found("manifest_reader.cpp", r'kind == ("\w+")')
        | found("manifest_reader.cpp", r'(?:\.value\(|\.find\(|optional_list\(json, )("\w+")')
        | found("program.hpp", r"kBufferKinds\{(.*?)\}")
        | found("manifest.hpp", r"kImageKinds\{(.*?)\}")
        | found("expr_table.cpp", r"kOpNames = .*?\{(.*?)\}")
        | found("library_calls.hpp", r"kFunction = (.*?);")
    )


def test_every_part_of_the_format_is_in_a_stored_file():
    stored = set()

    def note(fields):
        stored.update(fields, [fields.get("kind"), fields.get("function")])
        return fields

    for name in ALL:
        (graft,) = find_grafts(load(Stored(name).path))
        stored.update(row[0] for row in json.loads(graft.program.manifest()[0], object_hook=note)["expressions"])
    assert known_to_the_reader() - stored == UNRELEASED
    assert {str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.glob("*/*.onnx")} == set(ALL)


def test_a_refusal_step_refuses():
    stored = Stored("format_1/cudnn")
    with pytest.raises(opgraft._core.NoPlan, match="built with only the plan 'cudnn'"):
        opgraft.run(stored.path, stored.feeds, "emulator")


@pytest.mark.parametrize("name", [name for name in ALL if name not in GPU_ONLY])
def test_runs_in_the_emulator(name):
    stored = Stored(name)
    stored.check(opgraft.run(stored.path, stored.feeds, "emulator"))


# ONNX Runtime's own SparseAttention runs only with its caches bound in place.
@pytest.mark.parametrize(
    "name", ["format_1/generated", "format_1/scatter", *(name for name in BUILT_INS if "attention" not in name)]
)
def test_runs_without_the_library(name):
    stored = Stored(name)
    stored.check(stock_run(str(stored.path), stored.feeds))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ALL)
def test_runs_on_the_gpu_that_it_was_built_for(name):
    if opgraft._core.gpus()[0].architecture != 90:
        pytest.skip("the files are for sm_90")
    stored, before = Stored(name), launch_count()
    stored.check(call(opgraft.session(stored.path, [CUDA]), stored.feeds))
    assert launch_count() > before
    stored.check(opgraft.run(stored.path, stored.feeds, "cuda"))


@pytest.mark.parametrize("name", ["format_1/generated", "format_2/sparse_conv"])
def test_an_engines_plugin_data_runs(tmp_path, name):
    stored = Stored(name)
    (node,) = graft_nodes(stored.model)
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in stored.model.graph.initializer} | stored.feeds
    inputs = [arrays[value] for value in node.input]
    shapes = [array.shape for array in inputs]
    engine = graft_engine(tmp_path, node, "emulator", [array.dtype for array in inputs], profile(shapes, shapes))
    engine.saved = stored.path.with_suffix(".plugin").read_bytes()
    ((result,),) = engine.run([Call(inputs)])
    stored.check(dict(zip(node.output, result.outputs, strict=True)))
