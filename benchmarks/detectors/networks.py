"""torchvision's Mask R-CNN with random weights, exported as its manual says."""

import io
import warnings
from importlib import import_module
from typing import Any

import onnx
import torch
from torch import Tensor, nn

HEIGHT, WIDTH = 800, 1216


def picture(height: int = HEIGHT, width: int = WIDTH) -> Tensor:
    """Noise at several scales, so that every level of the pyramid has something to find."""
    generator = torch.Generator().manual_seed(0)
    layers = [torch.rand(1, 3, height // step, width // step, generator=generator) for step in (4, 16, 64)]
    return torch.cat([nn.functional.interpolate(each, (height, width), mode="bilinear") for each in layers]).mean(0)


def mask_rcnn() -> onnx.ModelProto:
    """It keeps 1,000 proposals and 100 detections."""
    torch.manual_seed(0)
    network: Any = import_module("torchvision.models.detection").maskrcnn_resnet50_fpn(weights_backbone=None)
    _make_lifelike(network, picture(192, 256))
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network,
            ([picture()],),
            file,
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["boxes", "labels", "scores", "masks"],
            dynamic_axes={name: [0] for name in ["boxes", "labels", "scores", "masks"]},
        )
    return onnx.load_from_string(file.getvalue())


def _make_lifelike(network: Any, image: Tensor) -> None:
    """As initialised, features grow with each layer and all scores are alike, so that rounding picks the boxes."""
    for name, layer in network.backbone.named_modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.2 if name.endswith("bn3") else 1)
    with torch.no_grad():
        network.backbone.train()(network.transform.normalize(image)[None])
        network.rpn.head.cls_logits.weight *= 10
        network.roi_heads.box_predictor.cls_score.weight *= 10
    network.eval()
