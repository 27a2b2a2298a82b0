"""What the tests of products and attention share."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator

import opgraft
from opgraft import _core
from opgraft._hosts.devices import open_emulator, open_gpu
from tests.support.small_models import graft_nodes, parse, program_of


def noise(*shape, seed=0, scale=1.0, dtype=np.float16):
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def weight(*shape, seed=0):
    """Keeps a product's result near the size of its input."""
    return noise(*shape, seed=seed, scale=shape[0] ** -0.5)


def built(text, device, opset=20, plan=None, **weights):
    """The model, and the one graft that `build` makes of it by default."""
    model = parse(text, opset, 10, **weights) if isinstance(text, str) else text
    grafted = opgraft.build(model, arch=[] if device == "emulator" else None, plan=plan, tf32="tf32" in (plan or ""))
    assert len(graft_nodes(grafted)) == 1 == sum(node.op_type != "Constant" for node in grafted.graph.node)
    return model, grafted


def in_float64(model, feeds):
    """The model's outputs from ONNX's own reference, with every float widened."""
    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    attributes = [each for node in wide.graph.node for each in node.attribute]
    for tensor in [*wide.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]:
        if tensor.data_type in halves:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in halves:
            attribute.i = TensorProto.DOUBLE
    feeds = {name: each if each.dtype.kind in "biu" else each.astype(np.float64) for name, each in feeds.items()}
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(wide).run(None, feeds)


def assert_close(got, expected, error=2e-3):
    assert got.shape == expected.shape
    np.testing.assert_allclose(
        got.astype(np.float64), expected, rtol=error, atol=error * np.abs(expected).max(initial=0)
    )


def ran(grafted, device, feeds, misalign=False):
    """Runs a model's one graft. Returns its outputs by name, and the record of its plan, steps and scratch."""
    (node,) = graft_nodes(grafted)
    program = _core.Program(program_of(node).raw_data)
    known = {each.name: numpy_helper.to_array(each) for each in grafted.graph.initializer} | feeds
    inputs = [known[name] for name in node.input]
    result = _core.Runner(program, (open_emulator() if device == "emulator" else open_gpu([program])), "graft").run(
        [np.ascontiguousarray(each).reshape(-1).view(np.uint8) for each in inputs],
        [onnx.helper.np_dtype_to_tensor_dtype(each.dtype) for each in inputs],
        [each.shape for each in inputs],
        misalign,
    )
    described = zip(node.output, result.outputs, program.output_dtypes, result.shapes, strict=True)
    types = onnx.helper.tensor_dtype_to_np_dtype
    return {name: data.view(types(dtype)).reshape(shape) for name, data, dtype, shape in described}, result


def checked(model, grafted, device, error=2e-3, misalign=False, **feeds):
    """Compares the outputs with float64, and returns the record of the run."""
    outputs, record = ran(grafted, device, feeds, misalign)
    for output, expected in zip(model.graph.output, in_float64(model, feeds), strict=True):
        assert_close(outputs[output.name], expected, error)
    return record


def kernels(record):
    """What each launch did, without the version of its kernel."""
    return [step.partition(",")[0] for step in record.steps]
