from argparse import ArgumentParser

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Table, figure, time

TITLES = {"mask_rcnn": "Mask R-CNN, ResNet-50 with FPN", "faster_rcnn": "The same without its masks"}


def _add_options(parser: ArgumentParser) -> None:
    add_cases(parser, "cases", TITLES)


GROUP = Group(
    __package__,
    "Detectors",
    "Times torchvision's Mask R-CNN against stock ONNX Runtime, with TF32 allowed to both, and checks the detections.",
    {
        "times": Table(
            "Model",
            TITLES,
            [
                time("opgraft", OURS, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                SPEEDUP,
                figure("Detections", "detections", ".0f"),
                figure("Found by opgraft", OURS, ".0%"),
                figure("Found by ONNX Runtime", ONNXRUNTIME, ".0%"),
            ],
        )
    },
    add_options=_add_options,
)
