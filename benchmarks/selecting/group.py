from argparse import ArgumentParser

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Mean, Table, figure, time
from .cases import CASES, USUAL

TORCH = "torch"


def _add_options(parser: ArgumentParser) -> None:
    add_cases(parser, "cases", CASES)


GROUP = Group(
    __package__,
    "Selecting and sorting",
    "Times NMS, TopK and Unique inside ONNX Runtime against its own operators and PyTorch, and checks every result.",
    {
        "times": Table(
            "Case",
            {name: case.title for name, case in CASES.items()},
            [
                time("opgraft", OURS),
                time("ONNX Runtime", ONNXRUNTIME),
                time("PyTorch", TORCH),
                SPEEDUP,
                figure("Scratch, MB", "scratch_megabytes", ",.2f"),
            ],
        )
    },
    [Mean("NMS, TopK and Unique", USUAL, "ONNX Runtime, PyTorch, torchvision")],
    _add_options,
)
