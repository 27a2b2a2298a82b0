"""Builds one model, and times it beside its peers."""

import mmap
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import onnx
import onnxruntime

import opgraft
from opgraft._files import load
from opgraft._library import launch_count
from opgraft._timing.clock import median_microseconds
from opgraft._timing.difference import checked_difference
from opgraft._timing.hosts import open_model

from . import catalogue

STOCK, OURS, OPTIMISER = "stock", "opgraft", "optimiser"


@dataclass
class Measurement:
    name: str
    dynamic: bool
    files: dict[str, str]
    """The model, by contender."""
    fused_by_optimiser: dict[str, int] = field(default_factory=dict)
    microseconds: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    """The relative L2 error against the stock model, in the worst output."""
    launches: int = 0

    def speedup(self, contender: str = OURS) -> float:
        return self.microseconds[STOCK] / self.microseconds[contender]


def prepare(name: str, dynamic: bool, cache: Path, folder: Path) -> Measurement:
    model = catalogue.load(name, dynamic, cache)
    contenders = [STOCK, OURS, *([OPTIMISER] if name == "bert" else [])]
    found = Measurement(name, dynamic, {who: str(folder / f"{name}_{dynamic}_{who}.onnx") for who in contenders})
    onnx.save(model, found.files[STOCK])
    opgraft.build(model, found.files[OURS])
    if OPTIMISER in contenders:
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        optimised = optimize_by_fusion(model, "bert", num_heads=12, hidden_size=384)
        optimised.save_model_to_file(found.files[OPTIMISER])
        found.fused_by_optimiser = {
            op: count for op, count in optimised.get_fused_operator_statistics().items() if count
        }
    return found


def measure(found: Measurement) -> None:
    feeds = catalogue.feeds(found.name)
    with ExitStack() as resources:
        opened = {
            who: resources.enter_context(open_model(load(path), feeds, "onnxruntime", with_grafts=who == OURS))
            for who, path in found.files.items()
        }
        times = median_microseconds([each.run for each in opened.values()])
        found.microseconds = dict(zip(opened, times, strict=True))
        before = launch_count()
        outputs = {who: each.outputs() for who, each in opened.items()}
        found.launches = launch_count() - before
    if found.launches == 0:
        raise opgraft.Error("none of our kernels ran")
    expected = outputs.pop(STOCK)
    for who, got in outputs.items():
        found.differences[who] = max(checked_difference(name, got[name], expected[name]) for name in expected)


def has_flash_attention() -> bool:
    library = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"flash_fwd_kernel") >= 0
