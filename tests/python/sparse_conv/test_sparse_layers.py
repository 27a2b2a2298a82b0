"""Single sparse layers, through each plan and through the fallback."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from sparse_cases import BFLOAT16, Layer, feeds_for, finish, sites
from sparse_engines import FALLBACK, MMA, ON_GPU, PLAIN, on

import opgraft
from benchmarks.lidar import float64_outputs, relative_error
from examples.lidar.networks import Builder

HALVES = (np.float16, BFLOAT16)
WIDTHS = (1, 3, 4, 5, 8, 16, 16, 24, 32, 32, 33, 64, 64, 96, 128, 128, 192, 256)


def check_at_many_sizes(engine, layer, seed, sizes, **options):
    cases = [layer.feeds(rows, seed, spoil=spoil) for rows, spoil in [(0, False), (1, False), *sizes]]
    engine.check(layer.model(), *cases, **options)


@on(FALLBACK)
@pytest.mark.parametrize("seed", range(10))
def test_the_fallback_at_each_opset(engine, seed):
    layer = Layer.random(seed, (np.float32, np.float16, BFLOAT16) if seed % 5 > 1 else (np.float32, np.float16))
    model = layer.model(opset=(11, 12, 13, 18, 23)[seed % 5])
    onnx.checker.check_model(engine.build(model), full_check=True)
    engine.check(model, *(layer.feeds(rows, seed, spoil=True) for rows in (0, 1, 60)))


@on(PLAIN)
@pytest.mark.parametrize("seed", range(5))
def test_random_layers_in_the_emulator(engine, seed):
    check_at_many_sizes(engine, Layer.random(seed), seed, [(70, True)])


@on(MMA)
@pytest.mark.parametrize(("kind", "channels"), [("submanifold", (5, 16)), ("regular", (32, 24))])
def test_tensor_core_layers_in_the_emulator(engine, kind, channels):
    check_at_many_sizes(engine, Layer(kind, channels=channels, dtype=np.float16), 0, [(70, True)])


@on(*ON_GPU)
@pytest.mark.parametrize("seed", range(100, 120))
def test_random_layers_on_a_gpu(engine, seed):
    layer = Layer.random(seed, HALVES if engine.plan == "hopper" else (np.float32, *HALVES), WIDTHS)
    if layer.kind == "pool" and engine.plan != "plain":
        layer = replace(layer, kind="submanifold")
    check_at_many_sizes(engine, layer, seed, [(129, False), (700, True)])


@on(*ON_GPU)
@pytest.mark.parametrize(
    "channels", [(5, 16), (16, 16), (32, 32), (32, 64), (64, 64), (128, 128), (384, 256), (96, 19)], ids=str
)
def test_the_usual_widths_on_a_gpu(engine, channels):
    layer = Layer("submanifold", (41, 1440, 1440), channels=channels, dtype=np.float16)
    check_at_many_sizes(engine, layer, 0, [(64, False), (257, False), (4_000_000 // max(channels) // 8, True)])


@on(FALLBACK, PLAIN, ON_GPU[0])
def test_a_grid_of_more_than_2_to_the_32_cells(engine):
    """Sites 2^32 cells apart would meet in a 32-bit key."""
    layer = Layer("regular", (2**14, 2**16, 2**16), index_type=np.int64)
    coordinates = np.array(
        [[0, 5, 7, 9], [0, 6, 7, 9], [0, 9, 7, 9], [3, 5, 7, 9], [1, 2**14 - 1, 2**16 - 1, 2**16 - 1]]
    )
    engine.check(layer.model(), feeds_for(coordinates, 4, np.float32), layer.feeds(50))


def test_the_largest_grid_runs_and_its_fallback_loads_but_refuses():
    last = 2**21 - 1
    model = Layer("regular", (last + 1,) * 3, strides=(1, 1, 1), index_type=np.int64).model()
    feeds = feeds_for(np.array([[0, last, last, last], [0, 0, 0, 0]]), 4, np.float32)
    grafted = PLAIN.build(model)
    _, coordinates, count = PLAIN.run(grafted, feeds).values()
    assert (count, coordinates[[0, 8, 15]].tolist()) == (16, [[0] * 4, [0, *[last - 1] * 3], [0, *[last] * 3]])
    with pytest.raises(opgraft.Error, match="61 bits"):
        FALLBACK.run(grafted, feeds)


@on(FALLBACK, PLAIN, *ON_GPU)
def test_unusual_rows(engine):
    """One model, whose strided layer has nowhere to put the grid's last plane."""
    dtype = np.float32 if engine.plan in (None, "plain") else np.float16
    layer = Layer("regular", (8, 200, 200), pads=(0, 1, 1), channels=(16, 16), dtype=dtype)
    model = layer.model()
    grafted = engine.build(model)

    def run(*coordinates):
        feeds = feeds_for(np.array(coordinates, np.int32).reshape(-1, 4), 16, dtype)
        feeds["features"][1:] = np.nan  # only the first row may be read
        return list(engine.run(grafted, feeds).values())

    for nothing in ([], [(0, 7, 153, 142)], [(-1, 2, 2, 2), (0, -1, 2, 2), (0, 2, 200, 2), (0, 2, 2, 2**31 - 1)]):
        features, coordinates, count = run(*nothing)
        assert (features.shape, coordinates.shape, count) == ((0, 16), (0, 4), 0)
    alone = run((0, 1, 2, 2))
    assert alone[1].tolist() == [[0, 0, 1, 1]]
    assert np.isfinite(alone[0]).all()
    for others in ([(0, 1, 2, 2)] * 300, [(0, 1, 1, 202), (-1, 1, 2, 2), (0, 1, 2, -1)]):
        for got, expected in zip(run((0, 1, 2, 2), *others), alone, strict=True):
            np.testing.assert_array_equal(got, expected)


@on(FALLBACK, PLAIN, ON_GPU[0])
def test_a_capacity_is_padded_or_filled_but_never_exceeded(engine):
    layer = Layer("pool", (2, 2, 64), (2, 2, 2), pads=(0, 0, 0))

    def making(rows):
        return feeds_for(np.array([[0, 1, 0, 2 * row] for row in range(rows)], np.int32).reshape(-1, 4), 4, np.float32)

    features, coordinates, count = engine.check(layer.model(), *map(making, (0, 20, 7)), capacity=20).values()
    assert (count, features.shape) == (7, (20, 4))
    assert (coordinates[7:] == -1).all()
    assert not features[7:].any()
    with pytest.raises(opgraft.Error, match="capacity"):
        engine.run(engine.build(layer.model(), capacity=20), making(21))


@on(FALLBACK, PLAIN, ON_GPU[0])
def test_to_dense_takes_the_first_duplicate_and_refuses_a_batch_beyond_its_own(engine):
    net = Builder(np.float32)
    model = finish(net, net.input(3, (2, 3, 5)), dense=2)
    coordinates = np.array([[1, 1, 2, 4], [0, 0, 1, 0], [1, 1, 2, 4], [5, 2, 0, 0], [-1, 0, 0, 0]], np.int32)
    feeds = feeds_for(coordinates, 3, np.float32)
    dense = engine.check(model, feeds_for(coordinates[:0], 3, np.float32), feeds)["dense"]
    np.testing.assert_array_equal(dense[1, :, 1, 2, 4], feeds["features"][0])
    assert np.count_nonzero(dense) == 6
    coordinates[1, 0] = 2
    with pytest.raises(opgraft.Error, match="batch"):
        engine.run(engine.build(model), feeds)


@on(FALLBACK, PLAIN)
def test_features_and_coordinates_must_have_the_same_rows(engine):
    layer = Layer("regular")
    with pytest.raises(opgraft.Error, match="rows"):
        engine.run(engine.build(layer.model()), layer.feeds(5) | {"features": np.zeros((9, 4), np.float32)})


@on(MMA, ON_GPU[1])
def test_tf32_is_close_and_used_only_on_request(engine):
    layer = Layer("regular", channels=(16, 32))
    model, feeds = layer.model(), layer.feeds(100)
    got, expected = engine.run(engine.build(model, tf32=True), feeds), float64_outputs(model, feeds)
    assert 2e-5 < relative_error(*(next(iter(each.values())) for each in (got, expected))) < 4e-3
    engine.check(model, feeds)


@on(MMA, ON_GPU[1])
def test_an_infinite_float32_feature_stays_infinite(engine):
    layer = Layer("regular", channels=(16, 32))
    model, feeds = layer.model(), layer.feeds(100)
    feeds["features"][7, 3] = np.inf
    (got, *_), (expected, *_) = engine.run(engine.build(model), feeds).values(), float64_outputs(model, feeds).values()
    assert np.isinf(expected).any()
    np.testing.assert_allclose(got, expected, atol=1e-5)


@on(*ON_GPU)
def test_bits_and_row_order_are_the_same_on_every_run(engine):
    net = Builder(np.float16)
    model = finish(net, net.strided(net.submanifold(net.input(16, (41, 400, 400)), 64), 64, 3, 2, 1))
    coordinates = sites(10_000, (41, 400, 400), np.random.default_rng(0))
    coordinates[5000:5100] = coordinates[17]
    feeds, grafted = feeds_for(coordinates, 16, np.float16), engine.build(model)
    results = {tuple(each.tobytes() for each in engine.run(grafted, feeds).values()) for _ in range(20)}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"strides": [2, 2]}, "strides must be three integers from 1"),
        ({"pads": [1, 1, 1, 1, 1, 1]}, "pads must be three integers from 0"),
        ({"dilations": [1, 0, 1]}, "dilations must be three integers from 1"),
        ({"spatial_shape": None}, "spatial_shape must be .* and is missing"),
        ({"stride": [2, 2, 2]}, "no attribute 'stride'. Its attributes are .*strides"),
        ({"submanifold": 1, "transposed": 1}, "both submanifold and transposed"),
        ({"output_padding": [1, 0, 0]}, "only a transposed layer"),
        ({"capacity": 0}, "capacity must be an integer from 1"),
        ({"spatial_shape": [1, 9, 9], "pads": [0, 0, 0]}, ""),
        ({"spatial_shape": [2**30] * 3}, ""),
    ],
)
def test_a_bad_attribute_is_named(attributes, message):
    with pytest.raises(opgraft.Error, match=f"SparseConv0.*{message}"):
        opgraft.build(Layer("regular").model(**attributes), arch=[])


def test_tensors_that_do_not_fit_are_refused():
    no_weight, other_channels, float_sites, three_columns = (Layer("submanifold").model() for _ in range(4))
    del no_weight.graph.node[0].input[2:]
    other_channels.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 5
    float_sites.graph.input[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    three_columns.graph.input[1].type.tensor_type.shape.dim[1].dim_value = 3
    for model in (no_weight, other_channels, float_sites, three_columns):
        with pytest.raises(opgraft.Error, match="SparseConv0"):
            opgraft.build(model, arch=[])
