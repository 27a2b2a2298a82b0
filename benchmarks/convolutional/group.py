from functools import partial

from ..harness.group import Group
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Mean, Table, time
from ..models.cases import CONVOLUTIONAL, titles
from ..models.group import COMPILED, COSTS, NHWC, NO_GRAPH, OPSET_23, OPTIMISER, STOCK_NO_GRAPH, TUNED, add_options

_BATCHED, _SINGLE = titles(CONVOLUTIONAL), titles(CONVOLUTIONAL, 1)

GROUP = Group(
    __package__,
    "Convolutional networks",
    "Times convolutional networks after `opgraft build` with no options, against ONNX Runtime and torch.compile. "
    "It needs torch, onnxscript, transformers and timm.",
    {
        "times": Table(
            "Model",
            _BATCHED | _SINGLE,
            [
                time("opgraft", OURS, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                time("Its best other form", NHWC, OPSET_23, OPTIMISER, digits=0),
                time("`torch.compile`", COMPILED, digits=0),
                time("Tuned", TUNED, digits=0),
                SPEEDUP,
            ],
        ),
        "details": Table(
            "Model",
            _BATCHED | _SINGLE,
            [time("No CUDA graph", NO_GRAPH, digits=0), time("Stock's", STOCK_NO_GRAPH, digits=0), *COSTS],
        ),
    },
    [
        Mean("Convolutional networks", _BATCHED, "The same, and ONNX Runtime with `prefer_nhwc`"),
        Mean("Convolutional networks at batch 1", _SINGLE, "The same"),
    ],
    partial(add_options, CONVOLUTIONAL, [NHWC, OPSET_23, OPTIMISER, COMPILED, TUNED]),
    neutral_options={"patience"},
)
