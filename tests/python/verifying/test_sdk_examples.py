"""The SDK's examples are right, so `verify` must pass them: nodes in a row, CUB, and sizes that depend on data."""

import shutil

import pytest

import opgraft
from tests.support.custom_op import custom_op_model
from tests.support.sdk import EXAMPLES, build_project, select_model

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")]


@pytest.mark.parametrize(
    ("example", "models"),
    [
        ("custom_op", [custom_op_model(), custom_op_model("N, M")]),
        ("select", [select_model("Select"), select_model("SelectPadded")]),
    ],
)
def test_an_example_passes(example, models, tmp_path):
    library = build_project(EXAMPLES / example, tmp_path, cuda=True)
    for model in models:
        report = opgraft.verify(model, library=library, host="onnxruntime")
        print(report.verdict(), *(node.notes for node in report.grafts))
        assert report.passed, report
        assert len(report.grafts) == len(model.graph.node)
        assert all(node.cases[0].compared and node.cases[0].host_launches for node in report.grafts)
        assert not any(node.warnings for node in report.grafts)
