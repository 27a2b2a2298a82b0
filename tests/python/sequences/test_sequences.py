"""Fourier transforms, running products and state-space layers. sweep.py, beside this, has ONNX's node tests."""

import numpy as np
import pytest
from sequence_models import check_dft, complex_dft, linear_attention, selective_scan, stft

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.generated import graft_all, run, verified
from tests.support.manual import code_blocks
from tests.support.small_models import assert_same, graft_nodes, normal, parse, stock_run


def test_one_dft_takes_every_length(device):
    grafted = complex_dft(device)
    launches = {1: 1, 2: 1, 210: 1, 2048: 1, 11: 2, 4096: 2, 1031: 4}
    for length, count in launches.items():
        assert len(check_dft(grafted, device, (2, length, 3 if length < 1000 else 1)).steps) == count
    assert run(grafted, device, np.zeros((0, 11, 2, 2), np.float32)).shape == (0, 11, 2, 2)
    with pytest.raises(opgraft.Error, match="'transform' needs a length from 1"):
        run(grafted, device, np.zeros((1, 0, 1, 2), np.float32))


def test_an_stft_is_grafted_by_default_and_matches_stock(device):
    model, feeds = stft(400, 160), {"x": normal(2, 1500, 1), "window": np.hanning(400).astype(np.float32)}
    grafted = opgraft.build(model, arch=[] if device == "emulator" else None)
    assert len(graft_nodes(grafted)) == 1
    assert_same(opgraft.run(grafted, feeds, device), stock_run(model, feeds), 1e-3)
    (case,) = verified(grafted, device, inputs=feeds)
    assert case.steps == ["Fourier transform"]
    with pytest.raises(opgraft.Error, match="'frames' has frames of 400, but only 399 samples"):
        opgraft.run(grafted, feeds | {"x": normal(1, 399, 1)}, device)


def test_a_running_product_survives_stretches_that_overflow(device):
    model = graft_all("(float[r, n] x) => (float[r, n] y) { y = CumProd(x, axis) }", device, 26, axis=np.array(1))
    x = np.ones((3, 64), np.float32)
    x[0], x[0, 0] = 1e30, 0
    x[1, 3:6] = 1e-30, 1e30, 1e30
    x[2, 9], x[2, 20] = np.inf, 0
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(run(model, device, x), np.cumprod(x, 1), rtol=1e-6)


def test_linear_attention(device):
    grafted = graft_all(linear_attention(22, 70), device)
    for shapes in ({"b": 2, "n": 35}, {"b": 2, "n": 1}, {"b": 1, "n": 0}):
        (case,) = verified(grafted, device, shapes=shapes)
        assert case.steps == ["linear attention" + ", one token" * (shapes["n"] == 1)]


@pytest.mark.filterwarnings("ignore")
def test_a_selective_scan_from_pytorch_runs_with_our_kernel_and_without(device):
    import torch

    class Mixer(torch.nn.Module):
        def forward(self, u, delta, a, b, c, d, z):
            return opgraft.selective_scan(u, delta, a, b, c, d, z, delta_softplus=True, return_last_state=True)

    def inputs(steps):
        shapes = [(2, 37, steps)] * 2 + [(37, 6), (2, 6, steps), (2, 6, steps), (37,), (2, 37, steps)]
        tensors = [torch.from_numpy(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
        tensors[2] = -tensors[2].exp()
        return tuple(tensors)

    free = [{2: "steps"} if each.dim() == 3 else None for each in inputs(3)]
    arch = [] if device == "emulator" else None
    grafted = opgraft.export(Mixer().eval(), inputs(3), arch=arch, dynamic_shapes=free, output_names=["y", "last"])
    for steps in (71, 1, 0):
        feeds = {value.name: each.numpy() for value, each in zip(grafted.graph.input, inputs(steps), strict=True)}
        expected = {name: each.numpy() for name, each in zip(["y", "last"], Mixer()(*inputs(steps)), strict=True)}
        assert_same(opgraft.run(grafted, feeds, device), expected, 1e-4)
        assert_same(stock_run(grafted, feeds), expected, 1e-4)
    (case,) = verified(grafted, device, shapes={"steps": 40})
    assert case.steps == ["selective scan"]


@pytest.mark.filterwarnings("ignore")
def test_the_manuals_example():
    (code,) = code_blocks("sequences.md", "python")
    names = {}
    exec(code, names)
    assert graft_nodes(names["grafted"])


def test_a_selective_scan_needs_no_scratch():
    (graft,) = find_grafts(load(graft_all(selective_scan(16), "emulator")))
    assert [plan["scratch"] for plan in graft.description["plans"]] == [[]]


@pytest.mark.parametrize(
    ("inputs", "node", "reason"),
    [
        ("float[2, 8, 3] x", "DFT(x)", "a last axis of 1 or 2"),
        ("float[2, 8, 2] x", "DFT<onesided=1>(x)", "a real input for a one-sided result"),
        ("float[2, 8, 2] x, int64 n", "DFT(x, n)", "'n' decides a shape"),
        ("float[2, 8, 1] x, float[9] w", "STFT(x, two, w)", "frames of 9"),
        ("float[1, 4, 5] x, float[3, 1, 2] w", "CausalConvWithState(x, w)", "needs a weight of"),
        ("float[1, 4, 8] x", "LinearAttention<q_num_heads=2, kv_num_heads=2>(x, x, x)", "its rule is 'gated_delta'"),
        (
            "float[1, 4, 8] x, float[1, 5, 8] v",
            'LinearAttention<q_num_heads=2, kv_num_heads=2, update_rule="linear">(x, x, v)',
            "axis 1 of its input 'v' to be 4, not 5",
        ),
        ("float[1, 4, 8] x, float[4, 3] a", "dev.opgraft.SelectiveScan(x, x, a, x, x)", "'x' to be 3, not 4"),
    ],
)
def test_an_error_names_the_node_and_the_cause(inputs, node, reason):
    model = parse(f"({inputs}) => (y) {{ [culprit] y = {node} }}", 27, 10, two=np.array(2))
    with pytest.raises(opgraft.Error, match=f"culprit.*{reason}"):
        opgraft.build(model, nodes="culprit", arch=[])
