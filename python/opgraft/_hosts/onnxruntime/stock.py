"""Stock ONNX Runtime: importing it, opening a session, and calling it with arrays of every type."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto

from ..._core import Error
from ..._model.arrays import Array, numpy_type, onnx_type
from ..._model.files import Model, serialise
from ..._model.files.external import locate
from ..._model.widening import widened

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
INSTALL_GPU_BUILD = (
    "Uninstall both onnxruntime and onnxruntime-gpu, then run `pip install 'onnxruntime-gpu[cuda,cudnn]'`."
)

FATAL_ONLY = 4
_ERRORS_ONLY = 3
_OLDEST = (1, 18)
_FIRST_TO_TAKE_BFLOAT16 = (1, 20)
_FIRST_TO_TAKE_A_DATA_FOLDER = (1, 21)


def onnxruntime() -> Any:
    """The module. It is imported late, because building needs none and users choose between its two packages."""
    try:
        import onnxruntime as module
    except ImportError as error:
        raise Error(
            f"ONNX Runtime cannot be imported ({error}). Install onnxruntime-gpu, or onnxruntime where there is no "
            "GPU. Releases before 1.19 need NumPy 1."
        ) from error
    _require_version(module, _OLDEST, "opgraft")
    return module


@cache
def has_cuda_provider() -> bool:
    """Also loads CUDA's libraries from NVIDIA's wheels, where the provider would not look by itself."""
    runtime = onnxruntime()
    if hasattr(runtime, "preload_dlls"):
        with redirect_stdout(sys.stderr):
            runtime.preload_dlls()
    return CUDA in runtime.get_available_providers()


def quiet_options() -> Any:
    options = onnxruntime().SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    return options


def open_session(model: Model, options: Any, *, create: Callable[..., Any] | None = None, **arguments: Any) -> Any:
    """An InferenceSession that raises its errors. By default one would print them and carry on with the CPU."""
    if arguments.get("providers") == [CPU]:
        model = widened(model)
    source = str(model.path) if model.path else _serialise_for(options, model)
    create = create or onnxruntime().InferenceSession
    try:
        session = create(source, sess_options=options, **{**arguments, "enable_fallback": False})
    except Exception as error:  # ONNX Runtime's exceptions share no other base
        raise Error(f"ONNX Runtime cannot load the model: {error}") from error
    session.disable_fallback()
    return session


def to_ort_value(array: Array) -> Any:
    values = onnxruntime().OrtValue
    array = np.asarray(array, order="C")
    if onnx_type(array) == TensorProto.BFLOAT16:
        _require_version(onnxruntime(), _FIRST_TO_TAKE_BFLOAT16, "Passing bfloat16 from Python")
        return values.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), TensorProto.BFLOAT16)
    return values.ortvalue_from_numpy(array)


def call(session: Any, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """All outputs by name. Unlike `session.run`, this takes and gives bfloat16."""
    outputs = session.get_outputs()
    with running():
        if any(value.type == "tensor(bfloat16)" for value in [*session.get_inputs(), *outputs]):
            values = {name: to_ort_value(array) for name, array in feeds.items()}
            results = [to_array(value) for value in session.run_with_ort_values(None, values)]
        else:
            results = session.run(None, dict(feeds))
    return {output.name: result for output, result in zip(outputs, results, strict=True)}


@contextmanager
def running(prefix: str = "ONNX Runtime cannot run the model on these inputs: ") -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"{prefix}{error}") from error


def to_array(value: Any) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    array = np.empty(value.shape(), numpy_type(TensorProto.BFLOAT16))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _version(module: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", module.__version__)))


def _require_version(module: Any, oldest: tuple[int, int], subject: str) -> None:
    if _version(module) < oldest:
        raise Error(
            f"{subject} needs ONNX Runtime {oldest[0]}.{oldest[1]} or newer, but this is {module.__version__}. "
            "Upgrade ONNX Runtime."
        )


def _serialise_for(options: Any, model: Model) -> bytes:
    """ONNX Runtime looks for the external data of a model in memory in the working folder, unless it is told."""
    if not model.external_tensors():
        return serialise(model.proto)
    if _version(onnxruntime()) >= _FIRST_TO_TAKE_A_DATA_FOLDER:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(model.folder))
        return serialise(model.proto)
    whole = model.copy()
    for tensor in whole.external_tensors():
        tensor.raw_data = locate(tensor, model.folder).read()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return serialise(whole.proto)
