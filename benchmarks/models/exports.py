"""Exports the four models from PyTorch: float16, random weights, attention written out."""

from importlib import import_module
from typing import Any

import onnx
import torch

_TEXT = {"num_hidden_layers": 6, "intermediate_size": 1536, "attn_implementation": "eager"}
_IMAGE_MODELS = {"swin": "swin_tiny_patch4_window7_224", "convnext": "convnext_tiny"}


def export(name: str, shapes: dict[str, tuple[int, ...]], dynamic: bool) -> onnx.ModelProto:
    torch.manual_seed(0)
    module = _module(name)
    for parameter in module.parameters():
        if parameter.ndim == 1:  # as initialised, biases and scales would hide a kernel that ignores them
            parameter.data += 0.05 * torch.randn_like(parameter)

    is_text = name not in _IMAGE_MODELS
    example = {key: torch.ones(shape, dtype=torch.int64 if is_text else torch.float16) for key, shape in shapes.items()}
    axes = {0: "batch", 1: "sequence"} if is_text else {0: "batch"}
    program: Any = torch.onnx.export(
        module.half().eval(),
        kwargs=example,
        dynamo=True,
        dynamic_shapes=dict.fromkeys(example, axes) if dynamic else None,
        verbose=False,
    )
    model: onnx.ModelProto = program.model_proto
    for item in [*model.graph.node, *model.graph.value_info, *model.graph.initializer, model.graph]:
        del item.metadata_props[:]  # stack traces, many times the size of the graph
    return model


def _module(name: str) -> Any:
    if name in _IMAGE_MODELS:
        return import_module("timm").create_model(_IMAGE_MODELS[name])

    transformers = import_module("transformers")
    if name == "bert":
        return transformers.BertModel(transformers.BertConfig(hidden_size=384, num_attention_heads=12, **_TEXT))
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return transformers.LlamaModel(transformers.LlamaConfig(hidden_size=576, use_cache=False, **heads, **_TEXT))
