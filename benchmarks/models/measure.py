"""Builds one model, and times it beside its peers."""

import copy
import mmap
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from threading import Barrier, Lock

import onnx
import onnxruntime

import opgraft
from opgraft import _core
from opgraft._build.generated import Generator
from opgraft._files import load, load_copy
from opgraft._library import launch_count
from opgraft._timing.clock import median_microseconds
from opgraft._timing.difference import checked_difference
from opgraft._timing.hosts import open_model
from opgraft._toolchain import choose_architectures, find_nvrtc

from . import catalogue

STOCK, OURS, WITH_BIASES, OPTIMISER = "stock", "opgraft", "with biases", "optimiser"
_GRAFTED = (OURS, WITH_BIASES)


@dataclass
class Measurement:
    name: str
    dynamic: bool
    fused_by_optimiser: dict[str, int] = field(default_factory=dict)
    microseconds: dict[str, float] = field(default_factory=dict)
    differences: dict[str, float] = field(default_factory=dict)
    """The relative L2 error against the stock model, in the worst output."""
    launches: int = 0

    def speedup(self, contender: str = OURS) -> float:
        return self.microseconds[STOCK] / self.microseconds[contender]


def measure(name: str, dynamic: bool, cache: Path, all_ready: Barrier, gpu: Lock) -> Measurement:
    """One process does this for each model, because compiling and cuDNN's first run take far longer than the timing."""
    found = Measurement(name, dynamic)
    with ExitStack() as resources:
        try:
            feeds = catalogue.feeds(name)
            opened = {
                who: resources.enter_context(open_model(load(model), feeds, "onnxruntime", with_grafts=who in _GRAFTED))
                for who, model in _contenders(found, cache).items()
            }
            for each in opened.values():
                each.run(1)
        finally:
            all_ready.wait()
        with gpu:
            times = median_microseconds([each.run for each in opened.values()], brevity=2)
            before = launch_count()
            opened[OURS].run(1)
            found.launches = launch_count() - before
            outputs = {who: each.outputs() for who, each in opened.items()}
    if found.launches == 0:
        raise opgraft.Error("none of our kernels ran")
    found.microseconds = dict(zip(opened, times, strict=True))
    expected = outputs.pop(STOCK)
    for who, got in outputs.items():
        found.differences[who] = max(checked_difference(name, got[name], expected[name]) for name in expected)
    return found


def _contenders(found: Measurement, cache: Path) -> dict[str, onnx.ModelProto]:
    model = catalogue.load(found.name, found.dynamic, cache)
    models = {STOCK: model, OURS: opgraft.build(model)}
    if not found.dynamic and found.name != "llama":  # the others have no bias that ONNX Runtime would fuse
        models[WITH_BIASES] = _taking_fused_nodes(model)
    if found.name == "bert":
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        optimised = optimize_by_fusion(copy.deepcopy(model), "bert", num_heads=12, hidden_size=384)
        optimised.topological_sort()
        models[OPTIMISER] = optimised.model
        found.fused_by_optimiser = {
            op: count for op, count in optimised.get_fused_operator_statistics().items() if count
        }
    return models


def _taking_fused_nodes(model: onnx.ModelProto) -> onnx.ModelProto:
    """The second candidate of `build(tune=True)`. Tuning itself would need the GPU while other models are prepared."""
    architectures, edited = choose_architectures(None), load_copy(model)
    options = _core.Options(False, "", None, False)
    generator = Generator(None, options, "onnxruntime", architectures, find_nvrtc(architectures).library)
    generator.graft(edited, takes_fused_nodes=True)
    return edited.proto


def has_flash_attention() -> bool:
    if os.environ.get("ORT_DISABLE_FLASH_ATTENTION") == "1":
        return False
    library = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"flash_fwd_kernel") >= 0
