"""Runs one graft's Program on arrays, on a GPU or in the emulator."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from . import _core
from ._arrays import Array, numpy_type, onnx_type
from ._core import Error
from ._grafts import Graft
from ._toolchain import cache_folder, find_cxx

_built_here: set[bytes] = set()


def trust(payloads: Iterable[bytes]) -> None:
    """Marks Programs that this process has generated, so that the emulator may run them unasked."""
    _built_here.update(hashlib.sha256(payload).digest() for payload in payloads)


@dataclass(frozen=True)
class Device:
    kind: str
    title: str
    core: _core.Device


def open_device(kind: str | None, grafts: Sequence[Graft]) -> Device:
    """The device for these grafts: the one named, else the GPU, else the emulator where that is safe."""
    if kind is None:
        kind = "cuda" if _core.gpus() else "emulator"
        if kind == "emulator" and any(hashlib.sha256(graft.payload).digest() not in _built_here for graft in grafts):
            raise Error(
                "There is no GPU here. The emulator can run the kernels on the CPU, but it runs the source that the "
                "model carries as native code, so it starts only when asked. If you trust the model, pass "
                '--device emulator (in Python, device="emulator").'
            )
    if kind == "emulator":
        return Device(kind, "the emulator", _core.emulator_device(find_cxx(), str(cache_folder())))
    if kind != "cuda":
        raise Error(f"Unknown device {kind!r}. The choices are 'cuda' and 'emulator'.")
    gpu = require_gpu("The device 'cuda'", "The device 'emulator' runs kernels on the CPU.")
    require_served(grafts)
    return Device(kind, gpu.name, _core.cuda_device(0))


def require_served(grafts: Sequence[Graft]) -> None:
    for graft in grafts:
        if reason := _core.why_not_served(graft.program, 0):
            raise Error(f"Graft {graft.name!r} cannot run on this GPU: {reason}")


def require_gpu(subject: str, advice: str, ordinal: int = 0) -> _core.Gpu:
    gpus = _core.gpus()
    if not gpus:
        cause = "no NVIDIA driver was found" if _core.driver_version() is None else "the driver finds none"
        raise Error(f"{subject} needs a GPU, but {cause}. {advice}")
    if not 0 <= ordinal < len(gpus):
        raise Error(f"{subject} is to use GPU {ordinal}, but the last one here is GPU {len(gpus) - 1}.")
    return gpus[ordinal]


class GraftRunner:
    def __init__(self, graft: Graft, device: Device) -> None:
        self._output_types = graft.program.output_dtypes
        self._runner = _core.Runner(graft.program, device.core, graft.name)

    def run(self, inputs: Sequence[Array], *, misalign: bool = False) -> tuple[list[Array], _core.RunResult]:
        result = self._runner.run(
            [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in inputs],
            [onnx_type(array) for array in inputs],
            [array.shape for array in inputs],
            misalign,
        )
        described = zip(result.outputs, self._output_types, result.shapes, strict=True)
        return [data.view(numpy_type(dtype)).reshape(shape) for data, dtype, shape in described], result
