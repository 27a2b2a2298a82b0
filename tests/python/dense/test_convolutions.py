"""Convolutions: a few layers in each kernel, and the kernels of whole networks. convolution_sweep.py runs more."""

import itertools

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
    residual_network,
    sources_in,
)
from dense_models import kernels, noise

import opgraft
from tests.support.small_models import stock_run


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose", "DeformConv"])
def test_the_reference_agrees_with_onnx_runtime(op_type):
    for seed in range(40):
        model, feeds = drawn(op_type, seed, np.float32)
        (ours,), (stock,) = in_float64(model, feeds), stock_run(model, feeds).values()
        np.testing.assert_allclose(stock, ours, atol=1e-4, err_msg=f"seed {seed}")


def test_a_residual_network_has_one_kernel_for_each_layer(device):
    model = residual_network()
    record = checked(model, grafted_whole(model, device, plan="mma"), device, {"x0": noise(2, 3, 19, 22)}, 4e-3)
    # The picture and the first filter are padded to four channels. The shortcut ends the block.
    stem, block = (
        ["pointwise", "pointwise", "convolution", "pointwise"],
        ["product", "convolution", "convolution", "product"],
    )
    assert kernels(record)[:-1] == [*stem, *block]


def test_a_depthwise_filter_takes_its_activation(device):
    net = Network()
    model = net.model(net.Relu(net.layer(net.input("batch", 24, "height", "width"), 24, 24, 7, group=24)))
    record = checked(model, grafted_whole(model, device), device, {"x0": noise(2, 24, 5, 11)})
    assert kernels(record) == ["transpose in registers", "depthwise convolution", "transpose in registers"]


def test_producers_write_straight_into_a_concat(device):
    model = joining_network()
    record = checked(model, grafted_whole(model, device), device, {"x0": noise(1, 8, 6, 10)}, 4e-3)
    # The ends change the layout, and the last filter is padded. Of the Concat, only the resized image is left to copy.
    layers = ["product", "convolution", "convolution", "product", "pointwise", "pointwise", "product"]
    assert kernels(record)[1:-1] == layers


@pytest.mark.filterwarnings("ignore:1 of the chosen nodes got no kernel")
@pytest.mark.parametrize(
    ("channels", "groups", "image", "norm"),
    [
        (32, 4, ("height", "width"), ["rows across memory"]),
        (40, 4, (9, 7), ["rows across memory", "rows that share work"]),
        (16, 1, ("height", "width"), ["rows in registers"]),
    ],
)
def test_channels_stay_innermost_through_a_group_norm_as_pytorch_exports_it(device, channels, groups, image, norm):
    net = Network()
    x = net.exported_group_norm(net.layer(net.input("batch", 8, *image), 8, channels, 3), channels, groups)
    model = net.model(net.layer(net.Relu(x), channels, 8, 3))
    record = checked(model, grafted_whole(model, device), device, {"x0": noise(2, 8, 9, 7)}, 4e-3)
    assert kernels(record)[1:-1] == ["convolution", *norm, "convolution"]


@pytest.mark.filterwarnings("ignore:1 of the chosen nodes got no kernel")
def test_a_group_norm_stores_the_tokens_that_a_product_reads(device):
    net = Network()
    x = net.exported_group_norm(net.layer(net.input("batch", 8, 6, 5), 8, 32, 3), 32, 4)
    tokens = net.Transpose(net.Reshape(x, np.array([0, 32, -1])), perm=[0, 2, 1])
    model = net.model(net.MatMul(tokens, net.noise(32, 32, scale=0.2)))
    record = checked(model, grafted_whole(model, device), device, {"x0": noise(2, 8, 6, 5)}, 4e-3)
    assert kernels(record)[1:] == ["convolution", "rows across memory", "product"]


def test_a_residual_is_stored_beside_its_activation():
    net = Network()
    x = net.layer(net.input(1, 16, 8, 8), 16, 16, 3)
    for _ in range(2):
        x = net.Add(x, net.layer(net.Elu(x), 16, 16, 3))
    steps = labels_in(grafted_whole(net.model(x)), "expected")
    assert steps[steps.index("convolution, plain") :][:3] == ["convolution, plain"] * 3


def test_a_pool_of_a_pool_is_not_worked_out_for_each_tap():
    net = Network()
    levels = [net.layer(net.input(1, 8, 9, 9), 8, 8)]
    for _ in range(3):
        levels.append(net.MaxPool(levels[-1], kernel_shape=[5, 5], pads=[2] * 4))
    grafted = grafted_whole(net.model(net.layer(net.Concat(*levels, axis=1), 32, 8)))
    assert max(source.count("og::maximum(") for source in sources_in(grafted, "hopper") if "wgmma" not in source) < 50


@pytest.mark.parametrize(("channels", "stride", "has_lines"), [(64, 1, True), (64, 2, False), (24, 1, False)])
def test_hopper_fetches_a_line_once_for_all_its_taps(channels, stride, has_lines):
    net = Network()
    model = net.model(net.layer(net.input(32, channels, 56, 56), channels, 64, 3, stride))
    (label,) = (each for each in labels_in(grafted_whole(model), "hopper") if each.startswith("convolution"))
    assert "wgmma" in label
    assert ("by lines" in label) == has_lines


@pytest.mark.parametrize(("width", "stride"), [(3, 1), (4, 2)])
def test_a_line_of_one_window_is_gathered_tap_by_tap(device, width, stride):
    net = Network()
    model = net.model(net.Conv(net.input("b", 32, 4, width), noise(8, 32, 3, 3, scale=0.06), strides=[stride] * 2))
    grafted = grafted_whole(model, device)
    assert not any("by lines" in label for label in labels_in(grafted, "hopper"))
    checked(model, grafted, device, {"x0": noise(2, 32, 4, width)})


@pytest.mark.filterwarnings("ignore:Nothing was grafted")
def test_the_filter_of_a_refused_convolution_stays_as_it_is():
    net = Network()
    model = net.model(net.Conv(net.input(1, 16, 4, 4), noise(16, 16, 3, 3)))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    built = opgraft.build(model, arch=[])
    assert (built.graph.node, built.graph.initializer) == (model.graph.node, model.graph.initializer)


def test_the_widest_deformable_tile_compiles():
    net = Network()
    x, offsets = net.input(8, 64, 50, 84), net.input(8, 18, 50, 84)
    model = net.model(net.DeformConv(x, net.noise(256, 64, 3, 3), offsets, pads=[1] * 4))
    assert "convolution, wgmma 64 x 256" in labels_in(opgraft.build(model, arch=[90], plan="hopper"), "hopper")


def test_layers_of_different_sizes_share_their_code():
    def sources(*widths):
        net = Network()
        x = net.input(64, widths[0], 40, 40)
        for channels, filters in itertools.pairwise(widths):
            x = net.Relu(net.layer(x, channels, filters, 3, 2))
        return {each for each in sources_in(grafted_whole(net.model(x)), "expected") if "windows<" in each}

    assert len(sources(24, 40, 56, 48)) == len(sources(24, 40))


def test_filters_are_stored_once_and_the_file_still_runs_without_us():
    model, feeds = mobile_network(np.float32, 7), {"x0": noise(1, 16, 6, 5, dtype=np.float32)}
    grafted = grafted_whole(model)
    shapes = [tuple(each.dims) for each in grafted.graph.initializer]
    assert (1, 7, 7, 48) in shapes
    assert (48, 1, 7, 7) not in shapes
    np.testing.assert_allclose(*stock_run(grafted, feeds).values(), *stock_run(model, feeds).values(), atol=1e-5)


def test_a_filter_that_another_node_reads_stays_as_it_is():
    net = Network()
    convolved = net.layer(net.input(1, 16, 4, 4), 16, 16, 3)
    grafted = opgraft.build(net.model(convolved, net.Mul(net.input(1), "w0")), op_types=["*"], arch=[])
    assert [tuple(each.dims) for each in grafted.graph.initializer if len(each.dims) == 4] == [(16, 16, 3, 3)]


@pytest.mark.parametrize(
    ("dtype", "tf32", "is_taken"), [(np.float16, False, True), (np.float32, True, True), (np.float32, False, False)]
)
def test_convolutions_are_grafted_by_default_where_they_may_use_the_tensor_cores(dtype, tf32, is_taken):
    model = mobile_network(dtype)
    grafted = opgraft.build(model, arch=[], tf32=tf32)
    before, after = (
        [node.input[:2] for node in each.graph.node if "Conv" in node.op_type] for each in (model, grafted)
    )
    assert after == ([] if is_taken else before)
    assert any(each.name.endswith("_channels_last") for each in grafted.graph.initializer) == is_taken


def test_a_build_for_tensorrt_leaves_the_filters_alone():
    model = mobile_network()
    assert opgraft.build(model, arch=[], host="tensorrt").graph.initializer == model.graph.initializer


@pytest.mark.parametrize(
    ("op_type", "shape", "attributes", "cause"),
    [
        ("Conv", (8, 5, 3, 3), {}, r"filter of \[8, 5, 3, 3\] in 1 group to \[1, 6, 4, 4\]: that takes 5 channels"),
        ("Conv", (7, 3, 3, 3), {"group": 2}, "the groups do not divide"),
        ("Conv", (8, 6, 3), {}, "their ranks differ"),
        ("Conv", (8, 6, 3, 3), {"kernel_shape": [3, 2]}, r"its kernel_shape is \[3, 2\]"),
        ("Conv", (8, 6, 3, 3), {"dilations": [2, 2]}, "the padded image is too small"),
        ("ConvTranspose", (8, 6, 3, 3), {}, "that takes 8 channels"),
        ("ConvTranspose", (6, 2, 1, 1), {"pads": [3, 0, 3, 0]}, "its pads are larger than the output"),
    ],
)
def test_a_filter_that_does_not_suit_its_input(op_type, shape, attributes, cause):
    net = Network()
    model = net.model(getattr(net, op_type)(net.input(1, 6, 4, 4), noise(*shape), **attributes))
    with pytest.raises(opgraft.Error, match=f"{op_type} node '{op_type}0'.*{cause}"):
        grafted_whole(model)


def test_a_call_whose_image_does_not_suit_the_filter(device):
    net = Network()
    grafted = grafted_whole(net.model(net.Conv(net.input(1, "channels", "length"), noise(8, 8, 3))), device)
    for shape, cause in [((1, 7, 9), "takes 8 channels"), ((1, 8, 2), "too small")]:
        with pytest.raises(opgraft.Error, match=f"Conv node 'Conv0' cannot apply a filter.*{cause}"):
            opgraft.run(grafted, {"x0": noise(*shape)}, device)
