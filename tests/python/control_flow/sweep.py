"""The real models with their kernels, and through `verify`: pytest tests/python/control_flow/sweep.py"""

import pytest
from test_real_control_flow import MODELS, check

import opgraft


@pytest.mark.parametrize("choice", [{}, {"op_types": "*"}], ids=["default", "all"])
@pytest.mark.parametrize("name", MODELS)
def test_the_kernels_match_onnx_runtime(name, choice, device):
    check(name, choice, device)


@pytest.mark.parametrize("name", MODELS)
def test_they_verify(name, device):
    path, (feeds, _) = MODELS[name]
    report = opgraft.verify(check(name, {}, device), device, against=path(), inputs=feeds)
    assert report.passed, str(report)
