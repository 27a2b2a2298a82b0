"""RNN, GRU and LSTM give the right numbers, on every plan that applies."""

import re
import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from recurrent_layers import GATES, TYPES, Layer, build, on_every_plan, plans_of

import opgraft
from opgraft._core import gpus
from tests.support.generated import ints, verified
from tests.support.paths import ROOT
from tests.support.small_models import assert_same, normal, parse, stock_run, with_program_of

gpu = pytest.mark.gpu
ALL = "b lengths initial_h"
ALL_OF_LSTM = "b lengths initial_h initial_c p"
BOTH_WAYS = {"direction": "bidirectional"}
GATE_FUNCTIONS = ["Sigmoid", "HardSigmoid", "Softsign"]
BOUNDED_FUNCTIONS = ["Tanh", "ScaledTanh", "Softsign", "HardSigmoid"]
OTHER_FUNCTIONS = ["Relu", "Affine", "LeakyRelu", "Elu", "Softplus"]


def random_layer(seed):
    """Every third one keeps to what cuDNN has."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def some(names):
        return " ".join(name for name in names.split() if random.random() < 0.6)

    op_type, is_usual = pick("RNN", "GRU", "GRU", "LSTM", "LSTM"), seed % 3 == 0
    attributes = {"direction": pick("forward", "reverse", "bidirectional"), "layout": pick(0, 0, 1)}
    if op_type == "GRU":
        attributes["linear_before_reset"] = 1 if is_usual else pick(0, 0, 1)
    if not is_usual:
        attributes |= pick({}, {"clip": 0.75}) | (pick({}, {"input_forget": 1}) if op_type == "LSTM" else {})
        slots = [GATE_FUNCTIONS, BOUNDED_FUNCTIONS + OTHER_FUNCTIONS, BOUNDED_FUNCTIONS]
        slots = {"RNN": slots[1:2], "GRU": slots[:2], "LSTM": slots}[op_type]
        names = [pick(*slot) for slot in slots * (2 if attributes["direction"] == "bidirectional" else 1)]
        attributes["activations"] = names
        for name in ("activation_alpha", "activation_beta"):
            attributes[name] = [pick(0.25, 0.375, 0.5) for _ in names]
    is_lstm = op_type == "LSTM"
    return Layer(
        op_type,
        list(TYPES)[seed % 4],
        hidden=pick(1, 7, 13, 20, 33, 48, 67, 100, 137),
        width=pick(1, 3, 8, 17, 40),
        optional=some(ALL if not is_lstm else ALL + " initial_c" if is_usual else ALL_OF_LSTM),
        outputs=some("y y_h y_c" if is_lstm else "y y_h") or "y_h",
        attributes=attributes,
        constant_weights=pick(True, True, False),
    )


def check_every_plan(layer, device, sizes, **options):
    cases = [(feeds := layer.feeds(*size), layer.expected(feeds)) for size in sizes]
    for plan, grafted in on_every_plan(layer.model, device, **options):
        for size, (feeds, expected) in zip(sizes, cases, strict=True):
            layer.check(opgraft.run(grafted, feeds, device=device).values(), expected, f"plan {plan}, sizes {size}")


# Between them, these have every attribute, activation, type, input and output.
COMPLETE = [
    Layer(
        "LSTM",
        hidden=12,
        optional=ALL_OF_LSTM,
        outputs="y y_h y_c",
        attributes=BOTH_WAYS
        | {"layout": 1, "clip": 0.9, "activation_alpha": [0.25, 0.5, 0.75], "activation_beta": [0.375, 1.25]}
        | {"activations": ["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid", "Softplus", "Softsign"]},
    ),
    Layer(
        "LSTM",
        "float64",
        37,
        19,
        "initial_c",
        "y_c",
        {"input_forget": 1, "direction": "reverse"},
        constant_weights=False,
    ),
    Layer("GRU", "bfloat16", 9, 2, ALL, attributes=BOTH_WAYS),
    Layer("GRU", "float16", 10, 8, ALL, attributes={"linear_before_reset": 1, "direction": "reverse", "layout": 1}),
    Layer("RNN", hidden=11, optional=ALL, attributes=BOTH_WAYS | {"activations": ["ThresholdedRelu", "leakyrelu"]}),
    Layer("RNN", "float16", 9, 1, "", "y", BOTH_WAYS | {"activations": ["Relu", "Affine"], "activation_alpha": [0.5]}),
]


@pytest.mark.parametrize("layer", COMPLETE, ids=str)
def test_layers_with_everything(layer, device):
    check_every_plan(layer, device, [(6, 11), (4, 1)], emulated=["plain", "block"][: 1 + (layer in COMPLETE[:3])])


@gpu
@pytest.mark.parametrize("seed", range(36))
def test_sweep(seed):
    check_every_plan(random_layer(seed), "cuda", [(9, 5), (1, 1), (14, 1), (4, 8), (3, 37)])


@gpu
@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", "float16", 256, 64, ALL + " initial_c", "y y_h y_c", BOTH_WAYS),
        Layer("LSTM", "float16", 512, 128, "b initial_h initial_c", "y y_h y_c"),
        Layer("LSTM", "float32", 500, 31, ALL_OF_LSTM, "y y_h y_c"),
        Layer("LSTM", "bfloat16", 1024, 256, "b", "y y_c"),
        Layer("GRU", "float32", 256, 256, ALL),
        Layer("GRU", "float16", 777, 40, ALL, attributes=BOTH_WAYS),
        Layer("GRU", "float32", 1500, 16, ALL, attributes={"linear_before_reset": 1}),
        Layer("RNN", "float16", 2500, 64, "b"),
    ],
    ids=str,
)
def test_large_layers(layer):
    check_every_plan(layer, "cuda", [(12, 1), (5, 16), (3, 150)])


@gpu
@pytest.mark.parametrize("layer", [Layer("LSTM", "float16", 40), Layer("GRU", hidden=24, optional=ALL)], ids=str)
def test_long_sequences_and_large_batches(layer):
    check_every_plan(layer, "cuda", [(700, 2), (2, 3001)])


def test_a_nan_spoils_the_rest_of_its_own_sequence_and_nothing_else(device):
    layer = COMPLETE[3]
    feeds = layer.feeds(6, 11)
    feeds["x"][1, 2, 0] = np.int16(-1).view(np.float16)  # all bits set, which a kernel might take for a mark
    expected = layer.expected(feeds)
    assert np.isnan(expected[0].data).sum() == 3 * layer.hidden
    for plan, grafted in on_every_plan(layer.model, device):
        outputs = opgraft.run(grafted, feeds, device=device).values()
        for got, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(got, wanted.data, atol=5e-3, err_msg=plan)


def test_empty_calls(device):
    layer = COMPLETE[0]
    grafted = build(layer.model, device, **({"plan": "plain"} if device == "emulator" else {}))
    for size in [(0, 3), (3, 0), (0, 0)]:
        feeds = layer.feeds(*size)
        outputs = list(opgraft.run(grafted, feeds, device=device).values())
        layer.check(outputs, layer.expected(feeds), size)
        assert not any(output.any() for output in outputs)


def everywhere_but_one(cases, emulated):
    """Each case compiles kernels of its own, which is slow in the emulator."""
    on_gpu = [pytest.param(case, "cuda", marks=gpu) for case in cases]
    return [*on_gpu, (emulated, "emulator")]


# One LSTM unit, all weights 0.5, on two steps of ones. Other runtimes have been seen to get each of these wrong.
KNOWN = {
    "plain": ("", (2, 1, 1), [0.17427, 0.30906]),
    "clip": (", clip = 0.1", (2, 1, 1), [0.02744, 0.0418]),
    "input_forget": (", input_forget = 1", (2, 1, 1), [0.17427, 0.26693]),
    "batch_first": (", layout = 1", (3, 2, 1), [0.17427, 0.30906] * 3),
    "ragged_reverse": (', direction = "reverse"', (2, 2, 1), [0.30906, 0.17427, 0.17427, 0]),
}


def known_model(name):
    attributes, shape, _ = KNOWN[name]
    lengths = {"n": np.int32([2, 1])} if name == "ragged_reverse" else {}
    node = f"y = LSTM<hidden_size = 1{attributes}>(x, w, w{', , n' * len(lengths)})"
    text = f"(float{list(shape)} x) => (float[a, b, c, 1] y) {{ {node} }}"
    return parse(text, 14, w=np.full((1, 4, 1), 0.5, np.float32), **lengths), {"x": np.ones(shape, np.float32)}


@pytest.mark.parametrize(("name", "device"), everywhere_but_one(KNOWN, "ragged_reverse"))
def test_known_values(name, device):
    model, feeds = known_model(name)
    for plan, grafted in on_every_plan(model, device):
        (y,) = opgraft.run(grafted, feeds, device=device).values()
        np.testing.assert_allclose(y.ravel(), KNOWN[name][2], atol=1e-5, err_msg=plan)


@pytest.mark.parametrize("name", KNOWN)
def test_the_reference_has_the_known_values(name):
    model, feeds = known_model(name)
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in model.graph.node[0].attribute}
    attributes["direction"] = attributes.get("direction", b"forward").decode()
    arrays = (
        feeds | {"w": constants["w"], "r": constants["w"]} | ({"lengths": constants["n"]} if "n" in constants else {})
    )
    (y,) = Layer("LSTM", outputs="y", attributes=attributes, constant_weights=False).expected(arrays)
    np.testing.assert_allclose(y.data.ravel(), KNOWN[name][2], atol=1e-5)


@gpu
@pytest.mark.parametrize("op_type", GATES)
def test_onnx_node_tests(op_type):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            case for case in collect_testcases(None) if [node.op_type for node in case.model.graph.node] == [op_type]
        ]
    assert len(cases) >= 4
    for case in cases:
        inputs, expected = case.data_sets[0]
        feeds = {value.name: array for value, array in zip(case.model.graph.input, inputs, strict=True)}
        for plan, grafted in on_every_plan(case.model, "cuda"):
            for got, wanted in zip(opgraft.run(grafted, feeds, device="cuda").values(), expected, strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, 2e-6, err_msg=f"{case.name} on {plan}", strict=True)


@pytest.mark.parametrize("seed", range(48))
def test_the_function_and_the_reference_agree_in_stock_onnxruntime(seed):
    layer = random_layer(seed)
    layer.dtype, layer.attributes["layout"] = "float32", 0  # it has no others on the CPU
    feeds = layer.feeds(5, 4)
    feeds["x"] = np.nan_to_num(feeds["x"])
    outputs = stock_run(build(layer.model, "emulator"), feeds).values()
    for got, wanted in zip(outputs, layer.expected(feeds), strict=True):
        np.testing.assert_allclose(got, wanted.data, rtol=1e-4, atol=1e-4, err_msg=repr(layer))


def test_two_layers_as_pytorch_exports_them():
    """The initial states are zeros of a computed shape, and one tensor serves as both."""
    text = """(float[n, t, 6] x) => (float[n, t, 4] y, float[2, n, 4] h) {
        size = Shape<end = 1>(x)  shape = Concat<axis = 0>(one, size, four)  zeros = ConstantOfShape(shape)
        by_step = Transpose<perm = [1, 0, 2]>(x)
        y0, h0, c0 = LSTM<hidden_size = 4>(by_step, w0, r, , , zeros, zeros)  between = Squeeze(y0, one)
        y1, h1, c1 = LSTM<hidden_size = 4>(between, r, r, , , zeros, zeros)  last = Squeeze(y1, one)
        y = Transpose<perm = [1, 0, 2]>(last)  h = Concat<axis = 0>(h0, h1) }"""
    model = parse(text, 17, one=ints(1), four=ints(4), w0=normal(1, 16, 6) / 2, r=normal(1, 16, 4, seed=1) / 2)
    grafted = build(model, "emulator", plan="plain", op_types="LSTM")
    assert not any(node.op_type == "LSTM" for node in build(model, "emulator").graph.node)
    feeds = {"x": normal(3, 5, 6)}
    assert_same(opgraft.run(grafted, feeds, device="emulator"), stock_run(model, feeds))
    assert_same(stock_run(grafted, feeds), stock_run(model, feeds))


def test_verify_notices_an_attribute_that_a_kernel_ignores():
    layer = COMPLETE[3]
    clipped = replace(layer, attributes=layer.attributes | {"clip": 2.0})
    wrong = with_program_of(*(build(each.model, "emulator", plan="plain") for each in (clipped, layer)))
    assert not opgraft.verify(wrong, device="emulator", shapes={"steps": 6, "batch": 4}).passed


def test_verify_makes_up_valid_inputs(device):
    report = opgraft.verify(build(COMPLETE[1].model, device), device=device)
    assert report.passed, str(report)
    report = opgraft.verify(build(COMPLETE[2].model, device, plan="plain"), device=device)
    assert report.passed, str(report)
    assert sum(not case.skipped for case in report.grafts[0].cases) > 6


def test_verify_skips_the_calls_that_a_forced_plan_does_not_serve():
    model = Layer("GRU", "float32", 13, optional=ALL).model
    report = opgraft.verify(build(model, "emulator", plan="block"), device="emulator")
    assert report.passed, str(report)
    assert [case.shapes[0][:2] for case in report.grafts[0].cases if case.skipped][:2] == [[3, 0], [0, 3]]
    assert not opgraft.verify(build(model, "emulator", plan="grid"), device="emulator").passed


@gpu
def test_float32_is_rounded_to_tf32_only_if_allowed():
    layer = Layer("LSTM", hidden=128, width=256)
    assert not any("tf32" in plan for plan in plans_of(build(layer.model, "cuda")))
    check_every_plan(layer, "cuda", [(8, 32)])
    for _, grafted in on_every_plan(layer.model, "cuda", tf32=True):
        report = opgraft.verify(grafted, device="cuda", shapes={"steps": 8, "batch": 32})
        assert report.passed, str(report)


@gpu
@pytest.mark.parametrize(("dtype", "hidden", "small"), [("float64", 512, "plain"), ("float16", 1024, "grid")])
def test_cudnn_is_chosen_only_for_long_steps(dtype, hidden, small):
    grafted = build(Layer("LSTM", dtype, hidden, 8).model, "cuda")
    for batch, plan in [(2, small), (1024, "cudnn")]:
        (case,) = verified(grafted, "cuda", shapes={"steps": 2, "batch": batch})
        assert case.plan.startswith(plan)


def test_the_manuals_example():
    page = (ROOT / "docs" / "recurrent.md").read_text()
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code.replace("opgraft.build(model)", "opgraft.build(model, arch=None if gpus() else [])"), {"gpus": gpus})
