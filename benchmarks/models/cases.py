"""The models and their inputs. An export takes a minute, so its graph is kept, and its weights come from a seed."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

SHAPES: dict[str, dict[str, tuple[int, ...]]] = {
    "bert": {"input_ids": (64, 256), "attention_mask": (64, 256)},
    "llama": {"input_ids": (16, 512)},
    "swin": {"x": (32, 3, 224, 224)},
    "convnext": {"x": (32, 3, 224, 224)},
}

_SMALL = 2048
# Masks and rotary tables are large too, but their elements are far greater.
_WIDEST_WEIGHTS = 0.2


def case_name(model: str, dynamic: bool) -> str:
    return f"{model}_{'dynamic' if dynamic else 'fixed'}"


def load(name: str, dynamic: bool, cache: Path) -> onnx.ModelProto:
    path = cache / f"{case_name(name, dynamic)}.onnx"
    if not path.exists():
        from .exports import export

        cache.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".draft.onnx")  # a run that is stopped must not leave half an export
        onnx.save(_without_weights(export(name, SHAPES[name], dynamic)), draft)
        draft.replace(path)
    return _with_weights(onnx.load(path))


def feeds(name: str) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(0)
    if "x" in SHAPES[name]:
        return {"x": random.standard_normal(SHAPES[name]["x"], np.float32).astype(np.float16)}
    batch, length = SHAPES[name]["input_ids"]
    made = {
        "input_ids": random.integers(1000, 30_000, (batch, length)),
        "attention_mask": (np.arange(length) < random.integers(1, length, (batch, 1))).astype(np.int64),
    }
    return {key: made[key] for key in SHAPES[name]}


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype == np.float16 and values.size > _SMALL:
            deviation = float(np.sqrt(np.mean(np.square(values, dtype=np.float32))))
            if 0 < deviation < _WIDEST_WEIGHTS:
                tensor.doc_string = json.dumps({"deviation": deviation})
                tensor.ClearField("raw_data")
    return model


def _with_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    for tensor in model.graph.initializer:
        if tensor.doc_string:
            deviation = json.loads(tensor.doc_string)["deviation"]
            values = random.standard_normal(tuple(tensor.dims), np.float32) * np.float32(deviation)
            tensor.raw_data = values.astype(np.float16).tobytes()
            tensor.ClearField("doc_string")
    return model
