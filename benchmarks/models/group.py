from argparse import ArgumentParser
from pathlib import Path

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Mean, Table, error, figure, ratio, time
from .cases import case_name

WITH_BIASES, OPTIMISER = "opgraft-biases", "onnxruntime-optimiser"

_MODELS = {"bert": "BERT", "llama": "Llama", "swin": "Swin-T", "convnext": "ConvNeXt-T"}


def _add_options(parser: ArgumentParser) -> None:
    add_cases(parser, "models", _MODELS)
    parser.add_argument("--exports", type=Path, default=Path("build/models"), help="kept here; default: %(default)s")


def _titles(dynamic: bool) -> dict[str, str]:
    sizes = "dynamic" if dynamic else "fixed"
    return {case_name(model, dynamic): f"{title}, {sizes} sizes" for model, title in _MODELS.items()}


_TITLES = _titles(False) | _titles(True)

GROUP = Group(
    __package__,
    "Whole models",
    "Times whole models in ONNX Runtime's CUDA provider, stock and after `opgraft build` with no options. "
    "The first run exports them, for which it needs torch, onnxscript, transformers and timm.",
    {
        "times": Table(
            "Model",
            _TITLES,
            [
                time("opgraft", OURS, digits=0),
                time("Stock ONNX Runtime", ONNXRUNTIME, digits=0),
                time("Its transformer optimiser", OPTIMISER, digits=0),
                SPEEDUP,
                ratio("Over stock", OURS, ONNXRUNTIME),
                ratio("Over stock, biases grafted", WITH_BIASES, ONNXRUNTIME),
            ],
        ),
        "details": Table(
            "Model",
            _TITLES,
            [
                error("Difference from stock", OURS, ".4f"),
                figure("Our launches", "launches", ".0f"),
                figure("Build, CPU-seconds", "build_cpu_seconds", ".0f"),
                figure("Attentions that the optimiser fuses", "fused_attentions", ".0f"),
            ],
        ),
    },
    [
        Mean("Whole models", _TITLES, "ONNX Runtime, and for BERT its transformer optimiser"),
        Mean("With fixed sizes", _titles(False)),
        Mean("With dynamic sizes", _titles(True)),
    ],
    _add_options,
    neutral_options={"exports"},
)
