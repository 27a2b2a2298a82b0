"""ONNX's node tests for these built-ins, and their other types and sizes. Too slow for CI: pytest THIS_FILE"""

import numpy as np
import pytest
from sequence_models import check_dft, complex_dft, linear_attention, selective_scan, stft

import opgraft
from tests.python.operators.operator_support import as_array, feeds_of, typed_cases, with_constants
from tests.support.generated import graft_all, verified
from tests.support.small_models import assert_same, normal, parse, stock_run


def node_tests(*op_types):
    """ONNX's own, by name."""
    alone = (case for case in typed_cases() if len(case.model.graph.node) == 1)
    return {case.name: case for case in alone if case.model.graph.node[0].op_type in op_types}


def check_node_test(case, device):
    """Its integers decide shapes, and become constants."""
    feeds = feeds_of(case)
    fixed = {name for name, array in feeds.items() if array.dtype.kind == "i"}
    grafted = graft_all(with_constants(case, fixed), device)
    outputs = opgraft.run(grafted, {name: feeds[name] for name in feeds.keys() - fixed}, device)
    for got, wanted in zip(outputs.values(), map(as_array, case.data_sets[0][1]), strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        error = {"float16": 2e-3, "bfloat16": 2e-2}.get(wanted.dtype.name, 1e-5)
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        np.testing.assert_allclose(got, wanted, rtol=error, atol=error * np.abs(wanted).max(initial=0))


NODE_TESTS = node_tests("DFT", "LinearAttention", "STFT")


@pytest.mark.parametrize("name", NODE_TESTS)
def test_node(name, device):
    check_node_test(NODE_TESTS[name], device)


def test_long_transforms_take_a_few_stages_and_linear_scratch(device):
    grafted = complex_dft(device)
    for length, launches in {8192: 2, 32_768: 2, 65_536: 2, 131_072: 2, 2**19: 3, 8209: 4}.items():
        assert len(check_dft(grafted, device, (1, length, 1)).steps) == launches


def test_the_inverse_in_float64(device):
    grafted = complex_dft(device, "double", inverse=1)
    for length in (35, 13, 2048, 523):
        check_dft(grafted, device, (2, length, 2), np.fft.ifft, np.float64)


@pytest.mark.parametrize(
    "text",
    [
        "(float16[a, n, 1] x) => (float16[a, ?, 2] y) { y = DFT<onesided=1>(x) }",
        "(float[a, n, 2] x) => (float[a, ?, 1] y) { y = DFT<onesided=1, inverse=1>(x) }",
        "(float[a, n, 1] x) => (float[a, ?, 2] y) { y = DFT<inverse=1>(x, twelve) }",
        "(float[a, n, 2] x, float[w] window) => (float[a, ?, ?, 2] y) { y = STFT<onesided=0>(x, twelve, window) }",
    ],
)
def test_verify_at_its_own_sizes(device, text):
    assert len(verified(graft_all(text, device, 20, twelve=np.array(12)), device)) > 3


def test_an_stft_of_a_prime_length(device):
    assert verified(graft_all(stft(101, 7), device), device, shapes={"b": 2, "n": 150})


@pytest.mark.parametrize(
    ("states", "dtype", "groups"), [(16, "float16", ""), (130, "float", "2, "), (40, "bfloat16", "")]
)
def test_selective_scan(device, states, dtype, groups):
    assert verified(graft_all(selective_scan(states, dtype, groups), device), device, shapes={"b": 2, "d": 10, "n": 39})


@pytest.mark.parametrize("opset", [11, 18])
def test_the_fallback_of_a_scan_with_groups(device, opset):
    model = selective_scan(3, groups="2, ", opset=opset)
    grafted, sizes = graft_all(model, device), {"b": 2, "d": 6, "n": 5}
    shapes = {
        x.name: [sizes.get(d.dim_param, d.dim_value) for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    feeds = {name: normal(*shape, seed=seed) / 2 for seed, (name, shape) in enumerate(shapes.items())}
    assert_same(opgraft.run(grafted, feeds, device), stock_run(grafted, feeds), 1e-4)


def test_linear_attention_at_a_usual_size(device):
    assert verified(graft_all(linear_attention(128, 128, "float16"), device), device, shapes={"b": 1, "n": 23})


def test_onnx_runtimes_namesakes(device):
    text = """(float[b, n, 8] x, float[b, 2, 8] past, float[b, n, 2] gate)
        => (float[b, n, 8] y, float[b, 2, 8] present) {
        c, present = com.microsoft.CausalConvWithState<channels_last=1, activation="silu">(x, w, bias, past)
        y, state = com.microsoft.LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="gated">(c, c, x, , gate)
    }"""
    model = parse(text, w=normal(8, 1, 3), bias=normal(8))
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = {"x": normal(2, 5, 8), "past": normal(2, 2, 8), "gate": -np.abs(normal(2, 5, 2))}
    grafted = graft_all(model, device)
    assert_same(opgraft.run(grafted, feeds, device), stock_run(model, feeds), 1e-4)
    assert verified(grafted, device, shapes={"b": 2, "n": 1})
