"""The model of ONNX Runtime's own example of custom operators."""

import os

import numpy as np
import onnx
import pytest

UPSTREAM = os.environ.get("OPGRAFT_TEST_CUSTOM_OP")
"""The path of its custom_op_test.onnx, which no package carries."""


def custom_op_model(shape="3, 5"):
    """Like that file it is old, and neither imports the domain nor types the tensor in the middle."""
    return onnx.parser.parse_model(f"""
        <ir_version: 3, opset_import: ["" : 7]>
        g (float[{shape}] input_1, float[{shape}] input_2) => (int32[{shape}] output) {{
            middle = test.customop.CustomOpOne(input_1, input_2)
            output = test.customop.CustomOpTwo(middle)
        }}""")


MODELS = [
    pytest.param(custom_op_model(), id="ours"),
    pytest.param(UPSTREAM, id="upstream", marks=pytest.mark.skipif(not UPSTREAM, reason="set OPGRAFT_TEST_CUSTOM_OP")),
]


def custom_op_case():
    """Feeds whose sums include halves of both signs, and the right output."""
    x = np.arange(-7, 8, dtype=np.float32).reshape(3, 5)
    feeds = {"input_1": x * 0.75, "input_2": x * -0.25}
    return feeds, np.array([-4, -3, -3, -2, -2, -1, -1, 0, 1, 1, 2, 2, 3, 3, 4], np.int32).reshape(3, 5)
