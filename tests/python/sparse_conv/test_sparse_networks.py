"""Several layers in one graft: what is fused, what is not, and whole networks."""

from functools import cache

import numpy as np
import pytest
from onnx import helper
from sparse_cases import BFLOAT16, feeds_for, finish, sites, small_backbone, small_unet, spoiled
from sparse_engines import FALLBACK, ON_GPU, PLAIN, assert_right, on

import opgraft
from benchmarks import lidar
from benchmarks.lidar import float64_outputs
from examples.lidar import networks
from tests.support.small_models import graft_nodes

GRID = (12, 20, 20)


def crowd(rows, channels, dtype, grid=GRID, seed=0):
    random = np.random.default_rng(seed)
    return feeds_for(spoiled(sites(rows, grid, random), grid, random), channels, dtype, seed)


@on(FALLBACK, PLAIN, *ON_GPU)
def test_a_backbone(engine):
    model, make_feeds = small_backbone(engine.device == "cuda")
    engine.check(model, make_feeds(0), make_feeds(3000 if engine.device == "cuda" else 60), layers=21)


@on(FALLBACK, PLAIN, *ON_GPU)
def test_a_unet_with_inverse_layers_and_skips(engine):
    model, make_feeds = small_unet(engine.device == "cuda")
    engine.check(model, make_feeds(0), make_feeds(3000 if engine.device == "cuda" else 60), layers=21)


def random_network(seed, dtype, widths):
    """Layers and row-wise nodes in any order, with tensors that are read twice, that end in a dense tensor."""
    random, net = np.random.default_rng(seed), networks.Builder(dtype, seed)
    x = net.input(int(random.choice(widths)), GRID)
    level, finer = [x], []
    for step in [
        "submanifold",
        *random.choice(["submanifold", "down", "up", "pool", "add", "add", "concat", "norm", "act"], 9),
    ]:
        width, other = int(random.choice(widths)), level[random.integers(len(level))]
        if step == "submanifold":
            x = net.submanifold(x, width, int(random.choice([1, 3, 3])), bias=random.random() < 0.5)
        elif step == "down" and len(finer) < 2:
            finer.append(level)
            x, level = net.strided(x, width, 3, 2, 1), []
        elif step == "up" and finer:
            level = finer.pop()
            x = net.inverse(x, level[0], width, 3, 2, 1)
        elif step == "pool" and not finer:
            names = net.node(
                "SparseMaxPool", [x.features, x.coordinates], 2, spatial_shape=x.grid, kernel_shape=[1, 2, 2]
            )
            x, level = networks.Sparse(*names, x.channels, [x.grid[0], x.grid[1] - 1, x.grid[2] - 1]), []
        elif step == "add":
            x = net.rowwise("Add", other, net.submanifold(x, other.channels).features)
        elif step == "concat":
            x = net.concat(x, other)
        else:
            x = net.norm(x) if step == "norm" else net.rowwise(str(random.choice(["Relu", "LeakyRelu", "Sigmoid"])), x)
        level = [*level, x]
    return finish(net, x, dense=2)


def check_random_network(engine, seed, dtype, widths, rows):
    model = random_network(seed, dtype, widths)
    feeds = crowd(rows, model.graph.input[0].type.tensor_type.shape.dim[1].dim_value, dtype, seed=seed)
    assert_right(engine.run(engine.build(model), feeds), float64_outputs(model, feeds), layers=10)


@on(FALLBACK, PLAIN)
@pytest.mark.parametrize("seed", range(2))
def test_random_networks(engine, seed):
    check_random_network(engine, seed, np.float32, (4,), 50)


@on(*ON_GPU)
@pytest.mark.parametrize("seed", range(10, 16))
def test_random_networks_on_a_gpu(engine, seed):
    check_random_network(engine, seed, (np.float16, BFLOAT16)[seed % 3 == 0], (5, 16, 32, 64, 128), 900)


@on(FALLBACK, PLAIN, ON_GPU[0])
@pytest.mark.parametrize("capacity", [None, 400])
def test_a_host_node_between_layers_splits_the_graft(engine, capacity):
    net = networks.Builder(np.float32)
    x = net.strided(net.input(4, GRID), 8, 3, 2, 1)
    x = net.rowwise("MatMul", x, net.constant(np.random.default_rng(0).normal(0, 0.3, (8, 8))))
    model, feeds = finish(net, net.submanifold(x, 4), dense=2), crowd(40, 4, np.float32)
    grafted = engine.build(model, capacity=capacity)
    assert len(graft_nodes(grafted)) == 2
    assert_right(engine.run(grafted, feeds), float64_outputs(model, feeds), layers=3)


def _sum_of_sites_made_in_two_grafts(net, x, on_host):
    shortcut = net.strided(x, 4, 3, 2, 1)
    return net.rowwise("Add", net.strided(on_host(x), 4, 3, 2, 1), shortcut.features)


def _sum_that_no_layer_is_next_to(net, x, on_host):
    y = on_host(x)
    return net.concat(net.rowwise("Relu", net.rowwise("Add", x, y.features)), on_host(net.submanifold(y, 4)))


@on(FALLBACK, PLAIN)
@pytest.mark.parametrize("branches", [_sum_of_sites_made_in_two_grafts, _sum_that_no_layer_is_next_to])
def test_a_sum_that_no_graft_can_do_is_left_to_the_host(engine, branches):
    net, matrix = networks.Builder(np.float32), np.random.default_rng(0).normal(0, 0.5, (4, 4))
    y = branches(net, net.submanifold(net.input(4, GRID), 4), lambda x: net.rowwise("MatMul", x, net.constant(matrix)))
    model, feeds = finish(net, y, dense=2), crowd(40, 4, np.float32)
    assert_right(engine.run(engine.build(model), feeds), float64_outputs(model, feeds), layers=3)


@on(FALLBACK, PLAIN, ON_GPU[2])
@pytest.mark.parametrize("full", [0, 1])
def test_a_full_level_inside_a_graft_is_an_error(engine, full):
    """No output has the full level's rows, and the inverse layers look up the sites that it dropped."""
    dtype = np.float16 if engine.device == "cuda" else np.float32
    net = networks.Builder(dtype)
    x = net.input(4, GRID)
    middle = net.strided(x, 4, 3, 2, 1)
    model = finish(net, net.inverse(net.inverse(net.strided(middle, 4, 3, 2, 1), middle, 4, 3, 2, 1), x, 4, 3, 2, 1))
    model.graph.node[full].attribute.append(helper.make_attribute("capacity", 8))
    grafted, feeds = engine.build(model), feeds_for(np.array([[0, 1, 1, 1]], np.int32), 4, dtype)
    assert_right(engine.run(grafted, feeds), float64_outputs(model, feeds), layers=4)  # eight rows at both levels
    with pytest.raises(opgraft.Error, match="capacity"):
        engine.run(grafted, crowd(40, 4, dtype))


@on(FALLBACK, PLAIN, ON_GPU[2])
def test_each_duplicate_keeps_its_own_residual(engine):
    dtype, width = (np.float16, 64) if engine.device == "cuda" else (np.float32, 4)
    net = networks.Builder(dtype)
    model = finish(net, net.residual_block(net.input(width, GRID), width))
    coordinates = np.tile(sites(30, GRID, np.random.default_rng(0)), (2, 1))
    engine.check(model, feeds_for(coordinates, width, dtype), layers=2)


@on(FALLBACK, PLAIN)
def test_weights_may_be_inputs_and_inner_tensors_outputs(engine):
    net = networks.Builder(np.float32)
    first = net.submanifold(net.input(4, GRID), 4, bias=True)
    model = finish(net, net.strided(net.norm_relu(first), 8, 3, 2, 1))
    model.graph.output.append(helper.make_tensor_value_info(first.features, net.element_type, [None, 4]))
    weight = model.graph.initializer.pop(0)
    model.graph.input.append(helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    fresh = np.random.default_rng(1).normal(0, 0.2, weight.dims).astype(np.float32)
    engine.check(model, crowd(40, 4, np.float32) | {weight.name: fresh}, layers=2)


@on(FALLBACK, PLAIN)
def test_branches_that_make_the_same_sites_stay_in_one_graft(engine):
    net = networks.Builder(np.float32)
    x = net.input(4, GRID)
    main, shortcut = net.submanifold(net.strided(x, 4, 3, 2, 1), 4), net.strided(x, 4, 3, 2, 1)
    engine.check(finish(net, net.rowwise("Add", main, shortcut.features)), crowd(40, 4, np.float32), layers=2)


def test_a_bias_written_as_an_add_stays_in_the_graft():
    net = networks.Builder(np.float32)
    x = net.rowwise("Add", net.strided(net.input(4, GRID), 4, 3, 2, 1), net.constant(np.arange(4.0)))
    FALLBACK.check(finish(net, net.submanifold(x, 4), dense=2), crowd(40, 4, np.float32), layers=2)


@on(PLAIN, ON_GPU[2])
def test_verify_needs_no_options_and_catches_a_wrong_graft(engine):
    model, _ = small_backbone(engine.device == "cuda")
    grafted = engine.build(model)
    report = opgraft.verify(grafted, device=engine.device)
    assert report.passed, report

    # The same function, with the kernels of a network that lacks one residual.
    last_sum = [node for node in model.graph.node if node.op_type == "Add"][-1]
    last_sum.input[1] = last_sum.input[0]
    wrong = engine.build(model)
    wrong.functions[0].CopyFrom(grafted.functions[0])
    assert not opgraft.verify(wrong, device=engine.device).passed


@cache
def on_a_real_scan(network, scan):
    if lidar.scan_path(scan) is None:
        pytest.skip("needs the lidar scans")
    model, feeds = getattr(lidar, network)(scan)
    return model, feeds, float64_outputs(model, feeds)


@on(*ON_GPU)
@pytest.mark.parametrize(("network", "scan"), [("backbone", "kitti"), ("backbone", "nuscenes"), ("unet", "kitti")])
def test_real_scans(engine, network, scan):
    model, feeds, expected = on_a_real_scan(network, scan)
    grafted = engine.build(model)
    got = engine.run(grafted, feeds)
    assert_right(got, expected, layers=21)
    [in_host] = opgraft.session(grafted, ["CUDAExecutionProvider"]).run(None, feeds)
    np.testing.assert_array_equal(in_host, *got.values())
