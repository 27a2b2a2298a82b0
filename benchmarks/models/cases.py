"""The models' inputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Case:
    title: str
    batch: int
    shape: tuple[int, ...]
    """Of one sample. With one axis, it is token ids."""
    is_padded: bool = False

    @property
    def batches(self) -> list[int]:
        return sorted({self.batch, 1}, reverse=True)

    @property
    def is_text(self) -> bool:
        return len(self.shape) == 1

    def feeds(self, batch: int) -> Feeds:
        random = np.random.default_rng(0)
        if not self.is_text:
            return {"x": random.standard_normal((batch, *self.shape), np.float32).astype(np.float16)}
        made = {"x": random.integers(1000, 30_000, (batch, *self.shape))}
        if self.is_padded:
            (length,) = self.shape
            used = random.integers(length // 2, length, (batch, 1))
            made["attention_mask"] = (np.arange(length) < used).astype(np.int64)
        return made


TRANSFORMERS = {
    "bert": Case("BERT-base", 32, (256,), is_padded=True),
    "vit": Case("ViT-B/16", 32, (3, 224, 224)),
    "whisper": Case("Whisper's encoder", 8, (80, 3000)),
    "llama": Case("Llama", 1, (2048,)),
    "t5": Case("T5's encoder", 32, (256,), is_padded=True),
    "swin": Case("Swin-T", 32, (3, 224, 224)),
}
CONVOLUTIONAL = {
    "resnet": Case("ResNet-50", 32, (3, 224, 224)),
    "efficientnet": Case("EfficientNet-B0", 32, (3, 224, 224)),
    "convnext": Case("ConvNeXt-T", 32, (3, 224, 224)),
    "segformer": Case("SegFormer", 8, (3, 512, 512)),
    "detector": Case("YOLO-style detector", 16, (3, 640, 640)),
    "unet": Case("U-Net", 8, (3, 256, 256)),
    "audio": Case("Audio encoder and decoder", 16, (1, 65536)),
}
CASES = TRANSFORMERS | CONVOLUTIONAL


def case_name(model: str, batch: int) -> str:
    return f"{model}_b{batch}"


def titles(models: Mapping[str, Case], batch: int | None = None) -> dict[str, str]:
    """By case, at each model's own batch size unless one is given."""
    sizes = {name: batch or case.batch for name, case in models.items()}
    return {case_name(name, size): f"{models[name].title}, batch {size}" for name, size in sizes.items()}
