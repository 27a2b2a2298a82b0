"""`build --fp16` and `--bf16`."""

import re
import warnings

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import TensorProto
from tokenizers import Tokenizer

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft._model.graphs import all_nodes, graphs_within
from opgraft.cli import main
from tests.support import declared_kernels, minilm
from tests.support.small_models import normal, parse, stock_run

HALVES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
TOLERANCES = {"fp16": 2e-3, "bf16": 2e-2}
W = normal(16, 16, seed=1) / 4
X = normal(3, 16)

both = pytest.mark.parametrize("half", HALVES)


def convert(model, half="fp16", output=None, **options):
    """With no grafts, so that what runs is the fallback. Also gives what `build` says."""
    with pytest.warns(UserWarning) as said:
        converted = opgraft.build(model, output, **{"nodes": [], "arch": [], half: True, **options})
    return converted, " ".join(str(each.message) for each in said)


def convert_unwarned(model, **options):
    with warnings.catch_warnings(action="ignore"):
        return opgraft.build(model, nodes=[], arch=[], fp16=True, **options)


def in_half(model, half="fp16"):
    """The original's tensors that nodes other than Casts now write in the half type."""
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    described = [value for graph in [inferred, *graphs_within(inferred.node)] for value in graph.value_info]
    halves = {value.name for value in described if value.type.tensor_type.elem_type == HALVES[half]}
    written = (name for node in all_nodes(model) if node.op_type != "Cast" for name in node.output)
    return {re.sub(r"_b?float16(_\d+)?$", "", name) for name in written if name in halves}


def assert_close(model, original, feeds, half="fp16"):
    got, expected = opgraft.session(model, ["CPUExecutionProvider"]).run(None, feeds), stock_run(original, feeds)
    for one, other in zip(got, expected.values(), strict=True):
        assert one.dtype == other.dtype
        assert np.linalg.norm(one - other) < TOLERANCES[half] * np.linalg.norm(other)


BLOCK = """(float[n, 16] x, float[n, n] keep, int64[n, 1] places) => (float[n, 16] y)
    <float one = {1}, float two = {2}, float epsilon = {1e-12}, float lowest = {-3.4028235e38}, int64[1] last = {-1}> {
    a = MatMul(x, large)
    mean = ReduceMean(a, last)
    centred = Sub(a, mean)
    square = Pow(centred, two)
    variance = ReduceMean(square, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    normed = Div(centred, deviation)
    scaled = Mul(normed, gain)
    counts = Cast<to = 1>(places)
    angles = MatMul(counts, frequencies)
    waves = Sin(angles)
    q = Mul(scaled, waves)
    k = Transpose(scaled)
    scores = MatMul(q, k)
    hidden = Sub(one, keep)
    mask = Mul(hidden, lowest)
    masked = Add(scores, mask)
    weights = Softmax(masked)
    mixed = MatMul(weights, scaled)
    residual = Add(mixed, scaled)
    active = Relu(residual)
    out = MatMul(active, w)
    y = Add(out, gain)
}"""


@both
def test_norms_positions_and_masks_keep_their_range(half):
    """In float16, the squares would overflow, the places would be off by 30, and the last row would be NaN."""
    original = parse(BLOCK, large=300 * W, w=W, gain=normal(16) / 2, frequencies=normal(1, 16))
    feeds = {"x": X, "keep": np.float32([[1, 0, 1], [1, 1, 1], [0, 0, 0]]), "places": np.int64([[1], [4099], [99_999]])}
    converted, said = convert(original, half, inputs=feeds)
    assert in_half(converted, half) == {"a", "scaled", "q", "k", "scores", "mixed", "residual", "active", "out"}
    assert (converted.graph.input, converted.graph.output) == (original.graph.input, original.graph.output)
    assert {each.name for each in converted.graph.initializer}.isdisjoint({"large", "w"})
    assert_close(converted, original, feeds, half)
    reported = float(re.search(r"Converted 4 of 5 products .* On your inputs, .* at most ([\d.]+)%", said)[1]) / 100
    assert TOLERANCES[half] / 20 < reported < TOLERANCES[half]


CONTROL = """(float[n, 16] x, bool flag, int64 trips) => (float[n, 16] y, float[n, 16] sum, float[n, 16] rows) {
    a = MatMul(x, w)
    y = If(flag) <
        then_branch = yes () => (float[n, 16] r) { t = MatMul(a, w) r = Relu(t) },
        else_branch = no () => (float[n, 16] r) { t = MatMul(a, gains) r = Neg(t) }>
    sum = Loop(trips, "", a) <body = trip (int64 i, bool go, float[n, 16] total) => (bool go, float[n, 16] next) {
        term = MatMul(x, steps)
        next = Add(total, term)
    }>
    rows = Scan(sum) <num_scan_inputs = 1, scan_output_axes = [0], body = row (float[16] one) => (float[16] out) {
        out = MatMul(one, w)
    }>
}"""


def control_feeds(flag, trips):
    return {"x": X, "flag": np.array(flag), "trips": np.array(trips)}


@both
def test_subgraphs_are_converted_but_not_what_a_loop_sums(half):
    original = parse(CONTROL, w=W, gains=2 * W, steps=W / 100)
    converted, _ = convert(original, half, inputs=control_feeds(True, 0))
    assert in_half(converted, half) == {"a", "t", "term", "out"}
    assert len(converted.graph.initializer) == 3
    for flag in (True, False):
        assert_close(converted, original, control_feeds(flag, 3000), half)


@pytest.mark.parametrize(
    ("weights", "first"),
    [({"w": 2e3 * W}, "'a'"), ({"gains": 2e3 * W}, "'t'"), ({"steps": 2e3 * W}, "'term'")],
)
def test_an_overflow_is_named_wherever_it_is_and_nothing_is_written(weights, first, tmp_path):
    original, feeds = parse(CONTROL, **{"w": W, "gains": W, "steps": W} | weights), control_feeds(False, 2)
    feeds["x"] = 100 * X
    with pytest.raises(opgraft.Error, match=f"overflows float16 on your inputs. The first tensor to do so is {first}"):
        opgraft.build(original, tmp_path / "out.onnx", fp16=True, inputs=feeds)
    assert not list(tmp_path.iterdir())
    assert_close(convert(original, "bf16", inputs=feeds)[0], original, feeds, "bf16")


def test_the_command_refuses_to_come_near_the_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[n, 3] x) => (float[n, 3] y) { y = MatMul(x, w) }", w=np.eye(3, dtype="f")), "model.onnx")
    for peak, status, words in [(5e3, 2, "within a factor of 16 of overflowing float16"), (4e3, 0, "at 4,000")]:
        np.save("x.npy", np.full((1, 3), peak, np.float32))
        assert main(["build", "model.onnx", "-o", "out.onnx", "--fp16", "--inputs", "x.npy", "--arch", "80"]) == status
        assert words in capsys.readouterr().err


def test_random_nodes_are_no_part_of_the_difference():
    text = "(float[n, 16] x) => (float[n, 16] y) { noise = RandomNormalLike(x) y = MatMul(noise, w) }"
    assert re.search(r"at most 0\.0\d%", convert(parse(text, w=W))[1])


def test_a_number_that_rounds_to_zero_is_an_error_where_it_makes_nan():
    original = parse("(float[n, 16] x) => (float[n, 16] y) { a = MatMul(x, w) y = Div(a, a) }", w=W)
    with pytest.raises(opgraft.Error, match="output 'y' has NaN"):
        opgraft.build(original, fp16=True, inputs={"x": X * 1e-9})


@both
def test_functions_external_data_and_old_opsets(half, tmp_path):
    original = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 11, "own" : 1]>
        g (float[n, 64] x) => (float[n, 1, 64] y) {
            a = own.Layer(x, w) b = own.Layer(a, w) y = Unsqueeze<axes = [1]>(b)
        }
        <domain: "own", opset_import: ["" : 11]> Layer (x, w) => (y) { p = MatMul(x, w) y = Tanh(p) }""")
    original.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64) / 8, "w"))
    onnx.save(original, path := tmp_path / "model.onnx", save_as_external_data=True)
    _, said = convert(path, half, output := tmp_path / "out.onnx")
    assert "Converted 2 of 2 products" in said
    assert output.stat().st_size < 0.7 * 64 * 64 * 4
    onnx.checker.check_model(output, full_check=True)
    assert_close(output, path, {"x": normal(2, 64)}, half)


@both
def test_onnxruntimes_own_operators(half):
    original = parse(
        """(float[1, 3, 16] x, float[1, 1, 3, 3] mask) => (float[1, 3, 16] y) {
            q = MatMul(x, w)
            seen = com.microsoft.MultiHeadAttention<num_heads = 2>(q, q, q, "", "", mask)
            normed = com.microsoft.SkipLayerNormalization(seen, x, gain, gain)
            again = SimplifiedLayerNormalization(normed, gain)
            product = com.microsoft.FusedMatMul<alpha = 0.5>(again, w)
            active = com.microsoft.BiasGelu(product, gain)
            y = MatMul(active, w)
        }""",
        w=W,
        gain=normal(16),
    )
    original.opset_import.add(domain="com.microsoft", version=1)
    lowest = np.finfo(np.float32).min
    feeds = {"x": X[None], "mask": np.float32([[[[0, -np.inf, 0], [0, 0, lowest], [lowest] * 3]]])}
    converted, said = convert(original, half, inputs=feeds)
    assert "Converted 4 of 4 products" in said
    halves = {node.op_type for node in converted.graph.node if node.output[0].endswith("float16")}
    assert halves == {"BiasGelu", "Cast", "FusedMatMul", "MatMul", "MultiHeadAttention"}
    (got,), expected = opgraft.session(converted).run(None, feeds), stock_run(original, feeds)["y"]
    assert np.isfinite(got).all()
    assert np.linalg.norm((got - expected)[:, :2]) < TOLERANCES[half] * np.linalg.norm(expected)


def test_a_convolution_takes_the_types_that_its_opset_has():
    original = parse(
        """(float[1, 4, 6, 6] x) => (float[1, 4, 1, 1] y) <float[4] scales = {1, 1, 2, 2}> {
            a = Conv(x, w) b = Relu(a) c = Resize(b, "", scales) d = Conv(c, w) y = GlobalAveragePool(d)
        }""",
        w=normal(4, 4, 3, 3),
    )
    converted, _ = convert(original)
    assert in_half(converted) == set("abcd")
    assert_close(converted, original, {"x": normal(1, 4, 6, 6)})
    converted, said = convert(original, "bf16")
    assert "At opset 18, ONNX Runtime has no bfloat16 form of 'Conv'" in said
    assert converted.graph.node == original.graph.node


def foreign(nodes, shape="n, 16"):
    model = parse(f"(float[{shape}] x) => (float[{shape}] y) {{ {nodes} }}", w=W, b=W[0])
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in ("own", "com.microsoft"))
    return model


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w)  q = MatMul(p, w)  y = own.Thing(q)",
        "a = com.microsoft.BiasAdd(x, b, x)  y = MatMul(a, w)",
    ],
    ids=["ends in a custom node", "imported"],
)
def test_a_model_that_the_cpu_provider_refuses_is_checked_too(nodes):
    model = foreign(nodes, "1, n, 16")
    said = convert(model, inputs={"x": X[None]})[1]
    assert "outputs differ" in said
    assert "could not check" not in said
    with pytest.raises(opgraft.Error, match="overflows float16"):
        convert_unwarned(model, inputs={"x": X[None] * 1e6})


def test_a_declared_kernels_reference_stands_in_for_it():
    text = "(float[n, 16] x) => (float[n, 16] y) { a = my.Scale<factor = 2.0>(x)  y = MatMul(a, w) }"
    model = declared_kernels.model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    doubling = declared_kernels.model("(float[n, 16] x) => (float[n, 16] y) { y = Add(x, x) }")
    assert "outputs differ" in convert(model, kernels=declared_kernels.scale(reference=doubling), inputs={"x": X})[1]


def test_what_precedes_a_custom_node_is_checked():
    model = foreign("e = Exp(x)  f = Exp(e)  g = Mul(f, f)  p = MatMul(g, w)  a = own.Thing(p)  y = MatMul(a, w)")
    with pytest.raises(opgraft.Error, match="overflow"):
        convert_unwarned(model, shapes={"n": 4096})


def test_what_cannot_be_checked_or_asked_for():
    custom = foreign("a = own.Thing(x)  y = MatMul(a, w)")
    assert "could not check that nothing overflows" in convert(custom)[1]
    with pytest.raises(opgraft.Error, match="cannot be checked on the inputs"):
        opgraft.build(custom, fp16=True, inputs={"x": X})
    with pytest.raises(opgraft.Error, match="either --fp16 or --bf16"):
        opgraft.build(custom, fp16=True, bf16=True)


@pytest.fixture(scope="module")
def sentences():
    minilm.path()  # which skips if the hub is out of reach
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.enable_padding()
    batch = tokenizer.encode_batch(["A graft keeps the nodes that it replaces.", "Short one.", "Où est la gare ?"])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.int64([getattr(each, field) for each in batch]) for name, field in fields.items()}


def assert_same_sentences(got, feeds):
    (expected,), mask = stock_run(minilm.path(), feeds).values(), feeds["attention_mask"][..., None]
    one, other = ((each * mask).sum(axis=1) for each in (got, expected))
    cosines = (one * other).sum(axis=1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)
    assert got.dtype == np.float32
    assert cosines.min() >= 0.999


def assert_on_tensor_cores(model):
    (graft,) = find_grafts(load(model))
    assert {node.op_type for node in model.graph.node} <= {graft.node.op_type, "Constant"}
    steps = [step["label"] for step in graft.description["plans"][0]["steps"]]
    assert graft.description["plans"][0]["label"] == "hopper"
    assert steps.count("attention, wgmma, one warpgroup") == 6
    assert {label.partition(", wgmma")[0] for label in steps if "product" in label} == {"product", "3 products"}


@pytest.mark.filterwarnings("ignore:Converted")
def test_minilm_in_float16_is_one_graft_that_keeps_each_sentence(sentences, device):
    grafted = opgraft.build(minilm.path(), arch=[] if device == "emulator" else None, fp16=True, inputs=sentences)
    assert_on_tensor_cores(grafted)
    assert grafted.ByteSize() < 0.6 * minilm.path().stat().st_size or device == "cuda"
    assert_same_sentences(*opgraft.run(grafted, sentences, device).values(), sentences)


@pytest.mark.filterwarnings("ignore:Converted")
def test_minilm_in_bfloat16_is_one_graft_and_opens_in_the_host(sentences):
    grafted = opgraft.build(minilm.path(), arch=[], bf16=True)
    assert_on_tensor_cores(grafted)
    assert_same_sentences(*opgraft.session(grafted, ["CPUExecutionProvider"]).run(None, sentences), sentences)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("nodes", [None, []], ids=["kernels", "fallback"])
@both
def test_minilm_in_the_cuda_provider(sentences, half, nodes):
    session = opgraft.session(opgraft.build(minilm.path(), nodes=nodes, **{half: True}), ["CUDAExecutionProvider"])
    assert_same_sentences(*session.run(None, sentences), sentences)
