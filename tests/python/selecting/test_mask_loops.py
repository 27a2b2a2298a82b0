"""torchvision's loop that pastes masks into images becomes kernels for all masks at once."""

import io
from functools import cache

import numpy as np
import onnx
import pytest
from selecting_models import assert_equal, outputs, stock

import opgraft

pytestmark = pytest.mark.filterwarnings("ignore")


@cache
def exported(opset, is_free):
    torch, heads = pytest.importorskip("torch"), pytest.importorskip("torchvision.models.detection.roi_heads")

    class Paste(torch.nn.Module):
        def forward(self, masks, boxes, image):
            return heads.paste_masks_in_image(masks, boxes, image.shape[-2:])

    example = torch.rand(2, 1, 6, 6), torch.tensor([[1.0, 1, 5, 6], [2, 2, 8, 9]]), torch.zeros(11, 13)
    free = {"masks": [0], "boxes": [0], "image": [0, 1] if is_free else []}
    torch.onnx.export(
        Paste(),
        example,
        file := io.BytesIO(),
        dynamo=False,
        opset_version=opset,
        input_names=[*free],
        dynamic_axes=free,
    )
    return file.getvalue()


def loops(model):
    return [node for node in model.graph.node if node.op_type == "Loop"]


@pytest.mark.parametrize(("opset", "is_free"), [(11, True), (17, False)])
def test_the_images_are_those_of_the_loop(opset, is_free, device):
    model = onnx.load_from_string(exported(opset, is_free))
    grafted = opgraft.build(model, arch=[] if device == "emulator" else None)
    assert not loops(grafted)
    # Boxes of every kind: inverted, smaller and larger than a mask, and partly or wholly outside.
    random = np.random.default_rng(0)
    masks, boxes = random.random((30, 1, 6, 6), "f"), random.uniform(-8, 20, (30, 4)).astype("f")
    boxes[5:, 2:] = boxes[5:, :2] + random.uniform(0, 20, (25, 2))
    for count in (30, 0):
        inputs = [masks[:count], boxes[:count], np.zeros((17, 20), "f")][: len(model.graph.input)]
        expected = stock(model, *inputs)
        assert expected[0].any() == (count > 0)
        assert_equal(outputs(grafted, device, *inputs), expected, 1e-6)
        assert_equal(stock(grafted, *inputs), expected, 1e-6)


@pytest.mark.parametrize("op_type", ["Resize", "ReduceMin", "ConstantOfShape"])
def test_a_loop_that_differs_stays(op_type):
    model = onnx.load_from_string(exported(17, False))
    node = next(node for node in reversed(loops(model)[0].attribute[0].g.node) if node.op_type == op_type)
    if op_type == "Resize":
        next(each for each in node.attribute if each.name == "mode").s = b"nearest"
    elif op_type == "ReduceMin":
        node.op_type = "ReduceMax"
    else:
        node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.ones(1, "f")))
    assert loops(opgraft.build(model, arch=[]))


def test_a_loop_that_is_not_chosen_stays():
    assert loops(opgraft.build(onnx.load_from_string(exported(17, False)), op_types="Pad", arch=[]))
