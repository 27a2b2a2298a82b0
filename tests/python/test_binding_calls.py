"""ONNX Runtime's Java and C# bindings load and unload our library in ways that its Python does not."""

import json
import sys

import numpy as np
import pytest

import opgraft
from tests.support.hosts import run_with_c_api, softmax, softmax_model
from tests.support.paths import ROOT


@pytest.mark.parametrize("language", ["java", "csharp"])
@pytest.mark.parametrize("provider", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_session_outlives_its_options_and_another_follows(language, provider, tmp_path):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if provider == "cpu" else {}
    opgraft.build(softmax_model(), tmp_path / "fast.onnx", op_types="Softmax", arch=[] if hidden else None)
    command = [sys.executable, ROOT / "tests/support/binding_calls.py", language, provider]
    runs = json.loads(run_with_c_api(command, opgraft.library_path(), tmp_path / "fast.onnx", **hidden).stdout)
    assert [run["launches"] for run in runs] == [0 if hidden else 1] * 2
    for run in runs:
        np.testing.assert_allclose(np.reshape(run["y"], (2, 4)), softmax(np.arange(8).reshape(2, 4)), rtol=1e-4)
