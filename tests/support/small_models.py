"""Small models in ONNX's text form, and the few things that tests of the tools do with them."""

import numpy as np
import onnx
import onnxruntime

import opgraft

# Two grafts around a MatMul. The first reads a weight that is too large to compile in.
LAYERS = """(float[n, 2048] x) => (float[n, 4] y) <float two = {2}> {
    ["block/add"] a = Add(x, bias)
    ["block/scale"] b = Mul(a, two)
    ["product"] c = MatMul(b, matrix)
    ["head/softmax"] y = Softmax(c)
}"""
LOOKUP = "(float[rows, 4] table, int64[n] ids) => (float[n, 4] y) { [lookup] y = Gather(table, ids) }"


def parse(text, opset=18, ir_version=8, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}]> model {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def layers():
    return parse(LAYERS, bias=normal(2048, seed=1), matrix=normal(2048, 4, seed=2) / 64)


def graft(model, output=None, **choice):
    """For the emulator. By default every node but the matrix products is chosen."""
    if not choice:
        proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model, load_external_data=False)
        choice = {"op_types": {node.op_type for node in proto.graph.node} - {"MatMul", "Constant"}}
    return opgraft.build(model, output, **{"arch": [], **choice})


def graft_nodes(model):
    return [node for node in model.graph.node if node.domain == "dev.opgraft"]


def program_of(node):
    return next(attribute.t for attribute in node.attribute if attribute.name == "program")


def with_program_of(model, donor):
    """The model, with another's Program in its only graft."""
    (node,), (other,) = graft_nodes(model), graft_nodes(donor)
    program_of(node).CopyFrom(program_of(other))
    return model


def damaged(model):
    tensor = program_of(graft_nodes(model)[0])
    payload = bytearray(tensor.raw_data)
    payload[len(payload) // 2] ^= 1
    tensor.raw_data = bytes(payload)
    return model


def stock_run(model, feeds):
    """ONNX Runtime on the CPU, without our library."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_same(got, expected, tolerance=1e-5):
    assert list(got) == list(expected)
    for name in expected:
        np.testing.assert_allclose(got[name], expected[name], rtol=tolerance, atol=tolerance, err_msg=name, strict=True)
