"""Quantised products. sweep.py, beside this, has the other types and sizes, and MiniLM's results."""

import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from quantised_models import built, check_integer_product, cnn, dynamic, minilm, mlp, packed, packed_layers, static

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.python.dense.dense_models import assert_close, ran
from tests.support.generated import verified
from tests.support.small_models import graft_nodes, normal, parse, stock_run


def left(model):
    return [node.op_type for node in model.graph.node if node.domain != "dev.opgraft" and node.op_type != "Constant"]


@pytest.mark.parametrize(
    ("types", "depth", "columns", "version"),
    [((np.uint8, np.int8), 400, 80, "mma 64 x 64"), ((np.int8, np.uint8), 37, 67, "mma 64 x 64, ragged")],
)
def test_the_tensor_cores_give_exact_sums(device, types, depth, columns, version):
    steps = check_integer_product(device, "mma", types, depth, columns, [(2, 1), (1, 70), (0, 3), (2, 0)])
    assert steps == {f"integer product, {version}"}


def test_a_dynamically_quantised_model_is_one_graft_with_its_scaling_in_the_epilogues(device, tmp_path):
    model, feeds = dynamic(mlp(), tmp_path, per_channel=True, reduce_range=True), {"x": normal(2, 35, 48)}
    grafted = built(model, device)
    assert left(grafted) == []
    outputs, record = ran(grafted, device, feeds)
    assert_close(outputs["y"], stock_run(model, feeds)["y"], 1e-5)
    assert record.steps[-1].startswith("integer product")
    verified(grafted, device, shapes={"b": 2, "n": 35})


def test_a_statically_quantised_network_gives_onnx_runtimes_very_numbers(device, tmp_path):
    feeds = {"x": normal(2, 3, 9, 7)}
    model = static(cnn(), tmp_path, feeds, per_channel=True, reduce_range=True)
    grafted = built(model, device, "mma")
    assert left(model).count("QLinearConv") == 2
    assert left(grafted) == []
    outputs, record = ran(grafted, device, feeds)
    np.testing.assert_array_equal(outputs["y"], stock_run(model, feeds)["y"])
    assert sum(step.startswith("integer product, mma") for step in record.steps) == 2


def test_nine_tenths_of_minilms_arithmetic_are_grafted():
    model = onnx.load(minilm())
    moves = {"Concat", "Gather", "Reshape", "Shape", "Slice", "Transpose", "Unsqueeze"}
    before, after = (Counter(each for each in left(m) if each not in moves) for m in (model, built(model, "emulator")))
    assert before["MatMulInteger"] == 36
    assert not after.keys() & {"DynamicQuantizeLinear", "MatMulInteger"}
    assert after.total() <= before.total() / 10


@pytest.mark.parametrize(
    ("dtype", "plan", "versions"),
    [
        (np.float16, "mma", {1: "mma 8 x 32", 35: "mma 32 x 32"}),
        (np.float32, "expected", {5: "few rows, plain", 17: "plain"}),
    ],
)
def test_packed_weights_are_unpacked_inside_the_product(device, dtype, plan, versions):
    model = packed(dtype, 160, 40, block_size=32, is_symmetric=False)
    grafted = built(model, device, plan, op_types="*")
    for rows, version in versions.items():
        feeds = {"x": normal(rows, 160).astype(dtype)}
        outputs, record = ran(grafted, device, feeds)
        assert record.steps == [f"product with 4-bit weights, {version}"]
        assert_close(outputs["y"], stock_run(model, feeds)["y"], 2e-3 if dtype is np.float16 else 1e-5)
    assert ran(grafted, device, {"x": np.zeros((0, 160), dtype)})[0]["y"].shape == (0, 40)


@pytest.mark.parametrize(
    ("dtype", "depth", "kept"),
    [(np.float16, 64, []), (np.float16, 48, ["MatMulNBits"]), (np.float32, 64, ["MatMulNBits"])],
)
def test_packed_weights_stay_with_onnx_runtime_unless_they_suit_the_tensor_cores(dtype, depth, kept):
    model = packed(dtype, depth, 16, block_size=16)
    model.graph.node.append(onnx.helper.make_node("Softmax", ["y"], ["z"]))
    model.graph.output[0].name = "z"
    del model.graph.value_info[:]
    assert left(opgraft.build(model, arch=[])) == kept
    for_tensorrt = opgraft.build(model, arch=[], host="tensorrt")
    assert graft_nodes(for_tensorrt)
    assert "MatMulNBits" not in left(for_tensorrt)


def test_packed_weights_stay_with_onnx_runtime_before_sm_80():
    with warnings.catch_warnings(action="ignore"):
        assert left(opgraft.build(packed_layers(2), arch="sm_75")) == ["MatMulNBits"] * 2


def test_a_layer_is_unpacked_only_when_the_one_before_it_is_done():
    grafted = built(packed_layers(3), "emulator", "cublaslt, unpacked")
    (graft,) = find_grafts(load(grafted))
    kinds = [step["label"].split(",")[0] for step in graft.description["plans"][0]["steps"]]
    assert kinds[:6] == ["pointwise", "product"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_many_rows_unpack_their_weights_once(dtype):
    model, feeds = packed(dtype, 160, 40, block_size=32, is_symmetric=False), {"x": normal(300, 160).astype(dtype)}
    outputs, record = ran(built(model, "cuda", op_types="*"), "cuda", feeds)
    assert record.plan.endswith("unpacked weights")
    assert_close(outputs["y"], stock_run(model, feeds)["y"], 2e-3 if dtype is np.float16 else 1e-5)


@pytest.mark.parametrize(("zero_points", "kept"), [("", ["MatMulInteger"]), ("16", [])])
def test_signed_products_stay_with_onnx_runtime_where_its_gpu_kernel_takes_them(zero_points, kept):
    text = (
        f"(int8[n, 16] a, int8[16, 16] b, int8[{zero_points}] z) => (int32[n, 16] y) {{ y = MatMulInteger(a, b, , z) }}"
    )
    with warnings.catch_warnings(action="ignore"):
        assert left(opgraft.build(parse(text.replace("[]", "")), arch=[])) == kept


@pytest.mark.parametrize(
    ("inputs", "node", "reason"),
    [
        ("int16[2, 4] a, int8[4, 3] b", "MatMulInteger(a, b)", "'a' is int16, but must be int8 or uint8"),
        ("uint8[2, 4] a, int8[5, 3] b", "MatMulInteger(a, b)", "sums over 4 elements of the one and 5"),
        ("uint8[2, 4] a, int8[4, 3] b, int8 z", "MatMulInteger(a, b, z)", "zero point 'z' must be uint8"),
        ("uint8[2, 4] a, int8[4, 3] b, uint8[2, 4] z", "MatMulInteger(a, b, z)", "cannot broadcast"),
        ("uint8[1, 2, 5] a, uint8[3, 2, 2] b, uint8[2] z", "ConvInteger(a, b, z)", "a single number as 'z'"),
        (
            "float[2, 32] a, uint8[4, 1, 8] b, float[4] s",
            "com.microsoft.MatMulNBits<K=32, N=4, block_size=32>(a, b, s)",
            "needs 16 elements of 'b' for each of its 4 columns",
        ),
        (
            "float[2, 32] a, uint8[4, 1, 16] b, float[4] s",
            "com.microsoft.MatMulNBits<K=32, N=4, block_size=32, weight_prepacked=1>(a, b, s)",
            "the host's own layout",
        ),
    ],
)
def test_an_error_names_the_node_and_the_cause(inputs, node, reason):
    with pytest.raises(opgraft.Error, match=f"culprit.*{reason}"):
        opgraft.build(parse(f"({inputs}) => (y) {{ [culprit] y = {node} }}"), nodes="culprit", arch=[])


def test_a_vector_of_input_scales_runs_along_the_columns():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>
        g (uint8[n, 2] x) => (float[n, 2] y) <int8[2, 2] w = {1, 0, 0, 1}, float[2] a = {2, 3}, float s = {1}> {
            y = com.microsoft.MatMulIntegerToFloat(x, w, a, s) }""")
    grafted, x = opgraft.build(model, arch=[], op_types="*"), np.uint8([[1, 2], [3, 4]])
    for each in (model, grafted):
        session = onnxruntime.InferenceSession(each.SerializeToString(), providers=["CPUExecutionProvider"])
        assert session.run(None, {"x": x})[0].tolist() == [[2, 6], [6, 12]]
    assert opgraft.run(grafted, {"x": x}, "emulator")["y"].tolist() == [[2, 6], [6, 12]]
