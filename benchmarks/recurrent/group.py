from argparse import ArgumentParser

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Mean, Table, time
from .cases import LARGE_BATCHES, LAYERS, SIZED, UNUSUAL

OUR_CUDNN, TORCH, TORCH_GRAPH = "opgraft-cudnn", "torch", "torch-graph"
_CONTENDERS = [OURS, OUR_CUDNN, ONNXRUNTIME, TORCH, TORCH_GRAPH]


def _add_options(parser: ArgumentParser) -> None:
    add_cases(parser, "workloads", LAYERS)
    parser.add_argument("--contenders", nargs="+", choices=_CONTENDERS, default=_CONTENDERS, help="all by default")


def _sized_without(precision: str) -> list[str]:
    return [name for name, layer in SIZED.items() if layer.precision != precision]


GROUP = Group(
    __package__,
    "RNN, GRU and LSTM",
    "Times recurrent grafts inside ONNX Runtime against its own operators and cuDNN, and checks every result.",
    {
        "times": Table(
            "Layer: steps, batch, hidden",
            {name: layer.title for name, layer in LAYERS.items()},
            [
                time("opgraft", OURS, digits=0),
                time("opgraft, `--plan cudnn`", OUR_CUDNN, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                time("PyTorch", TORCH, TORCH_GRAPH, digits=0),
                SPEEDUP,
            ],
        )
    },
    [
        Mean("LSTM and GRU", SIZED | LARGE_BATCHES, "ONNX Runtime, cuDNN"),
        Mean("Up to batch 64, without the TF32 rows", _sized_without("tf32")),
        Mean("Up to batch 64, without the float32 rows", _sized_without("float32")),
        Mean("Other recurrent layers", UNUSUAL, "ONNX Runtime, and cuDNN where it has the layer"),
    ],
    _add_options,
)
