from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from functools import partial

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Column, Mean, Table, error, figure, time
from .cases import TRANSFORMERS, titles

NO_GRAPH, FREE_LENGTH = "opgraft-no-graph", "opgraft-free-length"
TF32, TF32_NO_GRAPH = "opgraft-tf32", "opgraft-tf32-no-graph"
OPSET_23, OPTIMISER = "onnxruntime-opset-23", "onnxruntime-optimiser"
COMPILED, TUNED = "torch-compile", "torch-compile-tuned"
NHWC, STOCK_NO_GRAPH = "onnxruntime-nhwc", "onnxruntime-no-graph"
_PEERS = [OPSET_23, OPTIMISER, COMPILED, TUNED]

COSTS: list[Column] = [
    error("Error", OURS, ".4f"),
    error("Stock's", ONNXRUNTIME, ".4f"),
    figure("GPU memory, MB", "megabytes", ",.0f"),
    figure("Stock's", "stock_megabytes", ",.0f"),
    figure("Launches", "launches", ".0f"),
    figure("File growth, MB", "growth_megabytes", ".1f"),
    figure("Build, CPU-seconds", "build_cpu_seconds", ".0f"),
]


def add_options(models: Collection[str], peers: Sequence[str], parser: ArgumentParser) -> None:
    add_cases(parser, "models", models)
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="beside stock; all by default")
    parser.add_argument(
        "--patience", type=int, default=1800, metavar="SECONDS", help="for all to be compiled; default: %(default)s"
    )


_BATCHED, _SINGLE = titles(TRANSFORMERS), titles(TRANSFORMERS, 1)

GROUP = Group(
    __package__,
    "Transformers",
    "Times transformers after `opgraft build` with no options, against ONNX Runtime and torch.compile. "
    "It needs torch, onnxscript, transformers and timm.",
    {
        "times": Table(
            "Model",
            _BATCHED | _SINGLE,
            [
                time("opgraft", OURS, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                time("At opset 23", OPSET_23, digits=0),
                time("`optimize_for_ort`", OPTIMISER, digits=0),
                time("`torch.compile`", COMPILED, digits=0),
                time("Tuned", TUNED, digits=0),
                SPEEDUP,
            ],
        ),
        "details": Table(
            "Model",
            _BATCHED | _SINGLE,
            [
                time("No CUDA graph", NO_GRAPH, digits=0),
                time("Stock's", STOCK_NO_GRAPH, digits=0),
                time("Free length", FREE_LENGTH, digits=0),
                *COSTS,
            ],
        ),
    },
    [
        Mean("Transformers", _BATCHED, "`torch.compile`, plain and tuned; ONNX Runtime in three forms"),
        Mean("Transformers at batch 1", _SINGLE, "The same"),
    ],
    partial(add_options, TRANSFORMERS, _PEERS),
    neutral_options={"patience"},
)
