"""ONNX's own node tests, for every operator that we generate."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from generated import graft_all, run
from opgraft import _core

TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16}
# The inputs that decide a shape. Real models hold them as constants.
SHAPE_INPUTS = {
    "ConstantOfShape": [0],
    "OneHot": [1],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Slice": [1, 2, 3, 4],
    **{op: [1] for op in ("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze")},
    **{op: [1] for op in _core.supported_operators() if op.startswith("Reduce")},
}


def applies(case):
    graph = case.model.graph
    types = {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}
    return len(graph.node) == 1 and graph.node[0].op_type in _core.supported_operators() and types <= TYPES


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name: case for case in collect_testcases(None) if applies(case)}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def deployable(case):
    """The model with its shape inputs constant, and with symbols for the sizes above 1. Also its other inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, node = model.graph, model.graph.node[0]
    given = {value.name: as_array(array) for value, array in zip(graph.input, case.data_sets[0][0], strict=True)}
    fixed = {node.input[at] for at in SHAPE_INPUTS.get(node.op_type, []) if at < len(node.input)} - {""}
    graph.initializer.extend(onnx.numpy_helper.from_array(given[name], name) for name in sorted(fixed))
    for value in [value for value in graph.input if value.name in fixed]:
        graph.input.remove(value)
    for value in graph.input if node.op_type != "GatherND" else graph.input[:1]:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value != 1:
                dim.dim_param = f"size{dim.dim_value}"
    model.ir_version = max(model.ir_version, 4)
    return model, [given[value.name] for value in graph.input]


def test_every_operator_has_a_node_test():
    assert {case.model.graph.node[0].op_type for case in CASES.values()} == set(_core.supported_operators())


@pytest.mark.parametrize("name", sorted(CASES))
def test_node(name, device):
    case = CASES[name]
    model, inputs = deployable(case)
    outputs = run(graft_all(model, device), device, *inputs)
    for got, wanted in zip(outputs if isinstance(outputs, list) else [outputs], case.data_sets[0][1], strict=True):
        expected = as_array(wanted)
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(got, expected)
        else:
            # The expected values were themselves rounded after each step, in the tensor's own type.
            rtol, atol = {"float16": (2e-3, 1e-3), "bfloat16": (2e-2, 1e-2)}.get(expected.dtype.name, (1e-4, 2e-6))
            np.testing.assert_allclose(got.astype("f8"), expected.astype("f8"), rtol=rtol, atol=atol)
