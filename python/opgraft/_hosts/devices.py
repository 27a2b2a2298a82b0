"""Chooses and opens a GPU or the emulator, and runs a Program on arrays there."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from .. import _core
from .._core import Error
from .._model.arrays import Array, cut_to_counts, numpy_type, onnx_type
from .._model.grafts import Graft, payload_hash
from .._toolchain import cache_folder, find_cxx

# What a Program's call of each library opens. cuDNN itself opens cuBLASLt.
_LIBRARIES = {"cublaslt": ["cublasLt"], "cudnn": ["cublasLt", "cudnn"]}

_built_here: set[str] = set()


def trust(payloads: Iterable[bytes]) -> None:
    """Marks Programs that this process has generated, so that the emulator may run them unasked."""
    _built_here.update(map(payload_hash, payloads))


def open_device(kind: str, grafts: Sequence[Graft]) -> _core.Device:
    """`kind` is what `choose_device` gives."""
    return open_emulator() if kind == "emulator" else open_gpu(graft.program for graft in grafts)


def open_gpu(programs: Iterable[_core.Program]) -> _core.Device:
    """Also loads the libraries that the Programs call, which the system's loader does not find in NVIDIA's wheels."""
    from cuda import pathfinder  # which takes time, and building needs none

    plans = (plan for program in programs for plan in json.loads(program.manifest()[0])["plans"])
    called = {step["function"].partition(".")[0] for plan in plans for step in plan["steps"] if "function" in step}
    for library in dict.fromkeys(library for name in called for library in _LIBRARIES.get(name, [])):
        with suppress(RuntimeError, OSError):  # the plan is then passed over
            pathfinder.load_nvidia_dynamic_lib(library)
    return _core.cuda_device(0)


def open_emulator(*, find_races: bool = False) -> _core.Device:
    return _core.emulator_device(find_cxx(), str(cache_folder()), find_races)


def choose_device(kind: str | None, grafts: Sequence[Graft]) -> tuple[str, str]:
    """The kind and title of the device named, else of the GPU, else of the emulator where that is safe."""
    if kind is None:
        kind = "cuda" if _core.gpus() else "emulator"
        # Triton's interpreter runs the user's own declaration, and nothing that the model carries.
        native = (graft for graft in grafts if graft.emulable)
        if kind == "emulator" and any(graft.sha256 not in _built_here for graft in native):
            raise Error(
                "There is no GPU here. The emulator can run the kernels on the CPU, but it runs the source that the "
                "model carries as native code, so it starts only when asked. If you trust the model, pass "
                '--device emulator (in Python, device="emulator").'
            )
    if kind == "emulator":
        return kind, "the emulator"
    if kind != "cuda":
        raise Error(f"Unknown device {kind!r}. The choices for grafts are 'cuda' and 'emulator'.")
    gpu = require_gpu("The device 'cuda'", "The device 'emulator' runs kernels on the CPU.")
    require_served(grafts)
    return kind, gpu.name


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


def run_program(
    program: _core.Program, device: _core.Device, node: str, inputs: Sequence[Array], outputs: Sequence[str]
) -> list[Array]:
    """The names of the node and its outputs serve only messages."""
    result = _core.Runner(program, device, node).run(
        [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in inputs],
        [onnx_type(array) for array in inputs],
        [array.shape for array in inputs],
    )
    described = zip(result.outputs, program.output_dtypes, result.shapes, strict=True)
    arrays = [data.view(numpy_type(dtype)).reshape(shape) for data, dtype, shape in described]
    return cut_to_counts(arrays, program.exact_sizes, outputs)
