"""Convolutions on every plan, against float64. It takes too long for `make test`: name this file to pytest."""

import ml_dtypes
import numpy as np
import pytest
from convolution_models import (
    Network,
    checked,
    drawn,
    grafted_whole,
    in_float64,
    joining_network,
    labels_in,
    mobile_network,
    normalised_network,
    residual_network,
)
from dense_models import noise
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import opgraft
from opgraft import _core

# Each with the types that it is tried in by turns.
PLANS = {
    "hopper": [np.float16, ml_dtypes.bfloat16],
    "hopper, tf32": [np.float32],
    "mma": [np.float16, np.float16, ml_dtypes.bfloat16],
    "cublaslt, tf32": [np.float32],
    "expected": [np.float16, np.float32],
    "any": [np.float32, np.float16, np.float64],
}


def built(model, device, plan):
    """A graft that has nothing for the plan, as a lone depthwise filter has nothing for Hopper, keeps its others."""
    if plan.startswith("hopper") and (device == "emulator" or _core.gpus()[0].architecture != 90):
        pytest.skip("needs sm_90")
    return grafted_whole(model, device, plan=plan, tf32="tf32" in plan)


@pytest.mark.filterwarnings("ignore:The plan .* has no effect")
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize(
    ("op_type", "seed"),
    [
        (op_type, seed)
        for op_type, count in [("Conv", 30), ("ConvTranspose", 20), ("DeformConv", 6)]
        for seed in range(count)
    ],
)
def test_a_layer(device, op_type, seed, plan):
    dtype = PLANS[plan][seed // 3 % len(PLANS[plan])]
    # Only a GPU has the time for images that reach the larger tiles.
    for scale in (1, 12) if device == "cuda" else (1,):
        model, feeds = drawn(op_type, seed, dtype, scale)
        grafted = built(model, device, plan)
        if device == "emulator" and "tf32" in plan and "product, cuBLASLt" in labels_in(grafted, ""):
            pytest.skip("needs cuBLASLt")
        checked(model, grafted, device, feeds, 2e-3 if "tf32" in plan else None, misalign=plan == "any")


@pytest.mark.parametrize("plan", ["hopper", "mma", "expected", "any"])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (residual_network, (3, 19, 22)),
        (mobile_network, (16, 7, 9)),
        (joining_network, (8, 6, 10)),
        (normalised_network, (8, 5, 6)),
    ],
)
def test_a_network(device, make, shape, plan):
    model = make()
    grafted = built(model, device, plan)
    for batch in (2, 1, 37, 1500) if device == "cuda" else (2,):
        checked(model, grafted, device, {"x0": noise(batch, *shape)}, 6e-3)


@pytest.mark.parametrize(("filters", "rows", "tile"), [(128, 2100, "64 x 64"), (32, 8200, "128 x 32")])
def test_the_larger_tiles(device, filters, rows, tile):
    net = Network()
    model = net.model(net.Conv(net.input("batch", 8, "length"), noise(filters, 8, 5), pads=[2, 2]))
    record = checked(model, built(model, device, "mma"), device, {"x0": noise(1, 8, rows)})
    assert f"convolution, mma {tile}" in record.steps


@pytest.mark.gpu
@pytest.mark.parametrize("plan", ["hopper", "hopper, tf32"])
@pytest.mark.parametrize("seed", range(18))
def test_windows_that_are_fetched_by_lines(seed, plan):
    random, rank = np.random.default_rng(seed), seed % 3 + 1
    group, channels, filters = 1 + (seed % 4 == 3), *random.choice([32, 64, 96], 2).tolist()
    kernel = [*random.integers(1, 4, rank - 1).tolist(), int(random.integers(2, 8 if rank == 1 else 4))]
    image = [*random.integers(7, 30 // rank, rank - 1).tolist(), int(random.integers(60, 3000 // rank**3))]
    attributes = {
        "group": group,
        "strides": [*random.integers(1, 3, rank - 1).tolist(), 1],
        "dilations": random.integers(1, 10 if rank == 1 else 3, rank).tolist(),
        "pads": random.integers(0, 4, 2 * rank).tolist(),
    }
    net = Network(PLANS[plan][-1 if seed % 5 == 0 else 0])
    x = net.input("batch", group * channels, *([f"size{axis}" for axis in range(rank)] if seed % 2 else image))
    weights = net.noise(group * filters, channels, *kernel, scale=(channels * np.prod(kernel)) ** -0.5)
    model = net.model(net.Relu(net.Conv(x, weights, net.noise(group * filters), **attributes)))
    grafted, steps = built(model, "cuda", plan), []
    error = 2e-3 if "tf32" in plan else None
    for batch in (1, 3, 40):
        steps += checked(model, grafted, "cuda", {"x0": net.noise(batch, group * channels, *image)}, error).steps
    assert any("by lines" in step for step in steps)


@pytest.mark.gpu
@pytest.mark.parametrize("plan", ["hopper, tf32", "cublaslt, tf32"])
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 1), (3, 2)])
def test_tf32_is_rounded_and_not_truncated(plan, taps, stride):
    """Truncating one operand would leave sums of positive terms 0.035% short."""
    net = Network(np.float32)
    weights = np.abs(net.noise(64, 64, taps, taps))
    model = net.model(net.Conv(net.input("batch", 64, 40, 40), weights, strides=[stride] * 2))
    feeds = {"x0": np.abs(net.noise(20, 64, 40, 40))}
    (ours,), (expected,) = opgraft.run(built(model, "cuda", plan), feeds).values(), in_float64(model, feeds)
    assert np.abs(ours / expected - 1).max() > 1e-7
    assert abs((ours / expected - 1).mean()) < 3e-5


def test_verify_checks_a_network_kernel_by_kernel(device):
    report = opgraft.verify(grafted_whole(residual_network(), device), device=device, shapes={"x0": [1, 3, 19, 22]})
    assert report.passed
    assert max(case.intermediates for case in report.grafts[0].cases) >= 5


def resnet18():
    """Ross Wightman's timm/resnet18.a1_in1k, with its batch norms as nodes."""
    weights, net = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), Network()

    def tensors(layer, *names):
        return [weights[f"{layer}.{name}"].astype(np.float16) for name in names]

    def normed(x, convolution, norm, stride=1):
        (w,) = tensors(convolution, "weight")
        y = net.Conv(x, w, strides=[stride] * 2, pads=[w.shape[-1] // 2] * 4)
        return net.BatchNormalization(y, *tensors(norm, "weight", "bias", "running_mean", "running_var"))

    x = net.Relu(normed(net.input("batch", 3, "height", "width"), "conv1", "bn1", 2))
    x = net.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = net.Relu(normed(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks))
        y = normed(y, f"{block}.conv2", f"{block}.bn2")
        x = net.Relu(net.Add(y, normed(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x))
    return net.model(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), *tensors("fc", "weight", "bias"), transB=1))


def test_resnet18_with_its_real_weights(device):
    model, feeds = resnet18(), {"x0": noise(1, 3, 40, 36) if device == "emulator" else noise(4, 3, 224, 224)}
    (ours,), (expected,) = opgraft.run(grafted_whole(model, device), feeds, device).values(), in_float64(model, feeds)
    assert np.linalg.norm(ours - expected) < 3e-3 * np.linalg.norm(expected - expected.mean())
    np.testing.assert_array_equal(ours.argmax(1), expected.argmax(1))
