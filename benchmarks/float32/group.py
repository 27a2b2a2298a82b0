from functools import partial

from ..harness.group import Group
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Table, error, ratio, time
from ..models.cases import CASES, titles
from ..models.group import NO_GRAPH, STOCK_NO_GRAPH, TF32, TF32_NO_GRAPH, add_options

GROUP = Group(
    __package__,
    "Models in float32",
    "Times float32 models after `opgraft build`, with no options and with --tf32, against stock ONNX Runtime. "
    "It needs torch, onnxscript, transformers and timm.",
    {
        "times": Table(
            "Model",
            titles(CASES) | titles(CASES, 1),
            [
                time("opgraft", OURS, digits=0),
                time("With `--tf32`", TF32, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                SPEEDUP,
                ratio("With `--tf32`", TF32, ONNXRUNTIME),
                ratio("Both with no graph", NO_GRAPH, STOCK_NO_GRAPH),
                ratio("With `--tf32`", TF32_NO_GRAPH, STOCK_NO_GRAPH),
                error("Error with `--tf32`", TF32, ".4f"),
                error("Stock's", ONNXRUNTIME, ".4f"),
            ],
        ),
    },
    add_options=partial(add_options, CASES, []),
    neutral_options={"patience"},
)
