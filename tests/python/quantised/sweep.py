"""Quantised products in every type and version, and MiniLM's results. Too slow for CI: pytest THIS_FILE"""

import ml_dtypes
import numpy as np
import pytest
from onnxruntime.quantization import QuantType
from quantised_models import (
    built,
    bytes_of,
    check_integer_product,
    cnn,
    dynamic,
    minilm,
    mlp,
    packed,
    packed_llama,
    static,
)

import opgraft
from opgraft._build.leftovers import coverage_of_builds
from tests.python.dense.dense_models import assert_close, ran
from tests.support.generated import verified
from tests.support.minilm import feeds as sentences
from tests.support.small_models import normal, parse, stock_run


@pytest.mark.parametrize("types", [(np.int8, np.int8), (np.uint8, np.uint8)])
def test_large_tiles(device, types):
    steps = check_integer_product(device, "mma", types, 80, 144, [(25, 129)])
    assert steps == {"integer product, mma 128 x 128"}


@pytest.mark.parametrize("plan", ["mma", "expected"])
def test_free_sizes(device, plan):
    model = parse("(uint8[m, k] a, int8[k, n] b, uint8 z) => (int32[m, n] y) { y = MatMulInteger(a, b, z) }")
    assert verified(built(model, device, plan), device)


def test_a_long_sum_is_exact_beyond_float32_and_wraps(device):
    model = parse("(uint8[1, k] a, uint8[k, 16] b) => (int32[1, 16] y) { y = MatMulInteger(a, b) }")
    feeds = {"a": np.full((1, 33_040), 255, np.uint8), "b": np.full((33_040, 16), 255, np.uint8)}
    feeds["b"][0] = np.arange(16)
    outputs, _ = ran(built(model, device, "mma"), device, feeds)
    np.testing.assert_array_equal(outputs["y"], (feeds["a"].astype(np.int64) @ feeds["b"]).astype(np.int32))


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [((8, 4, 3), "group=2, pads=[2, 1], dilations=[2]"), ((8, 1, 3), 'group=8, auto_pad="SAME_UPPER", strides=[2]')],
)
def test_grouped_convolutions(device, filters, attributes):
    text = f"(uint8[b, 8, n] x) => (int32[b, 8, ?] y) {{ y = ConvInteger<{attributes}>(x, w, xz, wz) }}"
    model = parse(text, w=bytes_of(np.int8, *filters), xz=np.array(7, np.uint8), wz=bytes_of(np.int8, 8))
    assert verified(built(model, device), device, shapes={"b": 2, "n": 19})


def test_the_other_forms_that_the_quantiser_writes(device, tmp_path):
    image, tokens = {"x": normal(2, 3, 9, 7)}, {"x": normal(2, 35, 48)}
    convolutions = dynamic(cnn(), tmp_path, weight_type=QuantType.QUInt8)
    products = static(mlp(), tmp_path, tokens, per_channel=True, reduce_range=True, op_types_to_quantize=["MatMul"])
    for model, feeds in [(convolutions, image), (products, tokens)]:
        grafted = built(model, device)
        assert_close(ran(grafted, device, feeds)[0]["y"], stock_run(model, feeds)["y"], 1e-5)
        assert verified(grafted, device, inputs=feeds)


@pytest.mark.parametrize(
    ("dtype", "depth", "columns", "options", "rows"),
    [
        (np.float16, 1184, 40, {"bits": 4, "block_size": 128, "is_symmetric": True}, [16, 33, 2]),
        (np.float16, 160, 136, {"bits": 8, "block_size": 16, "is_symmetric": False}, [3, 129, 1]),
        (np.float16, 2080, 24, {"bits": 8, "block_size": 32, "is_symmetric": False}, [2, 16, 17]),
        (np.float16, 2080, 24, {"bits": 2, "block_size": 64, "is_symmetric": False}, [1, 5]),
        (np.float16, 96, 8, {"bits": 2, "block_size": 16, "is_symmetric": False}, [2]),
        (np.float16, 4128, 8, {"bits": 4, "block_size": 16, "is_symmetric": False}, [9]),
        (np.float16, 544, 6408, {"bits": 4, "block_size": 32, "is_symmetric": False}, [1, 3, 9, 17, 65]),
        (np.float32, 288, 19, {"bits": 8, "block_size": 64, "is_symmetric": False}, [6]),
        (np.float32, 37, 3, {"bits": 4, "block_size": 16, "is_symmetric": False}, [1]),
    ],
)
def test_packed_weights(device, dtype, depth, columns, options, rows):
    model = packed(dtype, depth, columns, **options)
    grafted = built(model, device, "mma", op_types="*")
    for count in rows:
        feeds = {"x": normal(count, depth).astype(dtype)}
        outputs, record = ran(grafted, device, feeds)
        assert [step.partition(",")[0] for step in record.steps] == [f"product with {options['bits']}-bit weights"]
        assert_close(outputs["y"], stock_run(model, feeds)["y"], 2e-3 if dtype is np.float16 else 1e-5)
    assert verified(grafted, device, shapes={"n": rows[0]})


def test_bfloat16_with_real_zero_points_and_a_bias(device):
    text = """(bfloat16[b, n, 64] x) => (bfloat16[b, n, 24] y) {
        y = com.microsoft.MatMulNBits<K=64, N=24, block_size=32>(x, codes, scales, zeros, , bias) }"""
    reals = {"scales": normal(24, 2) / 9, "zeros": normal(48) + 8, "bias": normal(24)}
    reals = {name: array.astype(ml_dtypes.bfloat16) for name, array in reals.items()}
    model = parse(text, 21, 10, codes=bytes_of(np.uint8, 24, 2, 16), **reals)
    model.opset_import.add(domain="com.microsoft", version=1)
    (case,) = verified(built(model, device, "mma", op_types="*"), device, shapes={"b": 2, "n": 3})
    assert case.steps == ["product with 4-bit weights, mma 8 x 32"]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_weight_is_its_exact_value_rounded_once(device, dtype, bits):
    text = f"""({dtype}[n, 64] x) => ({dtype}[n, 24] y) {{
        y = com.microsoft.MatMulNBits<K=64, N=24, bits={bits}, block_size=16>(x, codes, scales, zeros) }}"""
    half = np.float16 if dtype == "float16" else ml_dtypes.bfloat16
    codes, zeros = bytes_of(np.uint8, 24, 4, 2 * bits), bytes_of(np.uint8, 24, bits // 2)
    scales = (normal(24, 4) * [1e-6, 1e-3, 1, 30]).astype(half)
    model = parse(text, 21, 10, codes=codes, scales=scales, zeros=zeros)
    model.opset_import.add(domain="com.microsoft", version=1)
    steps, middles = ((each[..., None] >> np.arange(0, 8, bits)) % 2**bits for each in (codes, zeros))
    weights = (steps.reshape(24, 4, 16) - middles.reshape(24, 4, 1)) * scales[..., None].astype(np.float64)
    outputs, _ = ran(built(model, device, "mma"), device, {"x": np.eye(64, dtype=half)})
    np.testing.assert_array_equal(outputs["y"], weights.reshape(24, 64).T.astype(half))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dtype", "options"), [("float16", {}), ("float32", {"fp16": True})])
def test_a_packed_llama_needs_no_value_info(device, dtype, options):
    model = packed_llama(dtype)
    with coverage_of_builds() as found:
        grafted = built(model, device, **options)
    assert [node.op_type for node in model.graph.node].count("MatMulNBits") == 14
    assert found[0].grafted == found[0].total
    for tokens in (1, 9, 70):
        feeds = {"x": np.arange(2 * tokens).reshape(2, -1) % 64, "attention_mask": np.ones((2, tokens), np.int64)}
        (ours,), (stock,) = opgraft.run(grafted, feeds, device).values(), stock_run(model, feeds).values()
        assert_close(ours, stock, 1e-2)


def test_minilm_matches_stock(device):
    """One activation that rounds the other way moves later ones, so whole tokens are compared.

    Quantising has itself taken some of them to a cosine of 0.95.
    """
    feeds = sentences(2, 7)
    (ours,), (stock,) = (
        opgraft.run(built(minilm(), device), feeds, device).values(),
        stock_run(minilm(), feeds).values(),
    )
    cosines = (ours * stock).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(stock, axis=-1)
    assert cosines.min() > 0.99
