"""What only the persistent plans have: their teams, their input projection, and their ways of passing states."""

import numpy as np
import pytest
from recurrent_layers import Layer, build, plans_of

import opgraft

gpu = pytest.mark.gpu
RAGGED = "b lengths initial_h"
BOTH_WAYS = {"direction": "bidirectional"}


def check(layer, plan, device, sizes, **options):
    grafted = build(layer.model, device, plan=plan, **options)
    for size in sizes:
        feeds = layer.feeds(*size)
        layer.check(opgraft.run(grafted, feeds, device=device).values(), layer.expected(feeds), size)


@pytest.mark.parametrize(
    ("dtype", "hidden", "teams"),
    [
        ("float16", 32, ["block"]),
        ("float16", 128, ["cluster of 8", "block"]),
        ("float16", 256, ["cluster of 16", "cluster of 8", "cluster of 4", "grid of 16", "grid of 8"]),
        ("float16", 300, ["cluster of 10", "grid of 19", "grid of 10"]),
        ("float32", 1024, ["grid of 128"]),
        ("float32", 1100, []),
        ("float64", 32, []),
    ],
)
def test_teams_come_from_the_largest_to_the_smallest(dtype, hidden, teams):
    labels = plans_of(build(Layer("LSTM", dtype, hidden, constant_weights=False).model, "emulator"))
    persistent = [label for label in labels if label.startswith(("block", "cluster", "grid"))]
    assert persistent == [f"{team}, {product}" for team in teams for product in ("cuBLASLt", "own projection")]


# Several squares each way, and more stages than there are buffers. Only the first has aligned rows.
@pytest.mark.parametrize("layer", [Layer("GRU", "float16", 24, 264), Layer("LSTM", "float32", 19, 131)], ids=str)
def test_our_own_projection(layer, device):
    check(layer, "block, own projection", device, [(2, 35)])


def test_float32_products_of_few_rows(device):
    """The gates' product has bands of the usual height, and the candidate's has lower ones."""
    check(Layer("GRU", "float32", 13, optional=RAGGED), "block", device, [(4, 15)])


@gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("product", ["cuBLASLt", "own projection"])
def test_large_projections(dtype, product):
    check(Layer("LSTM", dtype, 64, 1203, attributes=BOTH_WAYS), f"block, {product}", "cuda", [(31, 37)])


@gpu
@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", "float16", 1024, 8, RAGGED, "y y_c"),
        Layer("GRU", "float32", 515, 8, RAGGED, attributes=BOTH_WAYS),
        Layer("RNN", "bfloat16", 2000, 8, RAGGED, attributes=BOTH_WAYS),
    ],
    ids=str,
)
def test_the_grid_with_partial_tiles_several_waves_and_several_jobs(layer):
    check(layer, "grid", "cuda", [(3, batch) for batch in (1, 19, 39, 135)])


@gpu
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_nan_is_not_taken_for_a_state_that_is_unsent(dtype):
    """The grid marks those with all ones, and would wait for ever."""
    layer = Layer("GRU", dtype, 40, optional="initial_h", outputs="y")
    feeds = layer.feeds(3, 2)
    (expected,) = layer.expected(feeds)
    feeds["initial_h"][:, 0].view(np.uint8)[:] = 0xFF
    y = opgraft.run(build(layer.model, "cuda", plan="grid"), feeds, device="cuda")["y"]
    assert np.isnan(y[:, :, 0]).all()
    np.testing.assert_allclose(y[:, :, 1], expected.data[:, :, 1], atol=5e-3)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", "float16", 16, 20, f"{RAGGED} initial_c p", "y y_h y_c", BOTH_WAYS),
        Layer("GRU", "bfloat16", 11, 7, RAGGED, attributes={"linear_before_reset": 1, "layout": 1}),
    ],
    ids=str,
)
def test_bands_of_one_slice(layer, device):
    """The first multiplies by W in its steps. The emulator cannot run slices that wait for each other."""
    check(layer, "mma", device, [(3, 35)])


@gpu
@pytest.mark.parametrize(
    ("layer", "plan"),
    [
        (Layer("LSTM", "float16", 128, 64, f"{RAGGED} initial_c", "y y_h y_c", BOTH_WAYS), "mma"),
        (Layer("LSTM", "bfloat16", 1000, 6, "b p"), "hopper"),
        (Layer("GRU", "float16", 203, 36, RAGGED, attributes={"linear_before_reset": 1, **BOTH_WAYS}), "mma"),
        (Layer("RNN", "float16", 512, 600, RAGGED, attributes={"direction": "reverse"}), "mma"),
    ],
    ids=str,
)
def test_bands_with_partial_slices_and_several_to_a_warp(layer, plan):
    if plan == "hopper" and opgraft._core.gpus()[0].architecture != 90:
        pytest.skip("needs sm_90")
    check(layer, plan, "cuda", [(4, 1), (5, 45), (3, 300_000 // layer.hidden * 2)])
