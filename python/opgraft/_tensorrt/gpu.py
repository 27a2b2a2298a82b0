"""GPU memory and a stream for an engine, straight from the CUDA driver."""

import ctypes
from contextlib import ExitStack
from functools import cache
from typing import Any, Self

import numpy as np

from .._arrays import Array
from .._core import Error

_NON_BLOCKING = 1
_Handle, _Address, _Size = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_size_t


class Gpu:
    """The calling thread's GPU, or else the first. Leaving the `with` block frees all that was allocated."""

    def __init__(self, stream: int | None = None) -> None:
        """Work goes to `stream`, which stays its owner's, or else to a new one."""
        self._owned = ExitStack()
        _call("cuInit", 0)
        if not _result(_Handle, "cuCtxGetCurrent"):
            # TensorRT's own objects live in this context too, so it is never released.
            context = _result(_Handle, "cuDevicePrimaryCtxRetain", _result(ctypes.c_int, "cuDeviceGet", 0))
            _call("cuCtxSetCurrent", _Handle(context))
        if stream is None:
            stream = _result(_Handle, "cuStreamCreate", _NON_BLOCKING)
            self._owned.callback(_driver().cuStreamDestroy_v2, _Handle(stream))
        self.stream = stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._owned.close()

    def allocate(self, size: int) -> int:
        """Aligned to 256 bytes, and never null: TensorRT wants an address even for an empty tensor."""
        address = _result(_Address, "cuMemAlloc_v2", _Size(max(size, 1)))
        self._owned.callback(_driver().cuMemFree_v2, _Address(address))
        return address

    def upload(self, array: Array) -> int:
        array = np.ascontiguousarray(array)
        address = self.allocate(array.nbytes)
        self._copy_and_wait(address, array.ctypes.data, array.nbytes)
        return address

    def download(self, address: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, dtype)
        self._copy_and_wait(array.ctypes.data, address, array.nbytes)
        return array

    def copy(self, target: int, source: int, size: int) -> None:
        """On the stream. The driver tells host addresses from the GPU's."""
        if size:
            _call("cuMemcpyAsync", _Address(target), _Address(source), _Size(size), _Handle(self.stream))

    def wait(self) -> None:
        _call("cuStreamSynchronize", _Handle(self.stream))

    def _copy_and_wait(self, target: int, source: int, size: int) -> None:
        self.copy(target, source, size)
        self.wait()


@cache
def _driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error("TensorRT needs a GPU, but no NVIDIA driver was found.") from error


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, ctypes.pointer(text))
        raise Error(f"{function} failed with CUDA error {status}: {(text.value or b'unknown').decode()}.")


def _result(kind: Any, function: str, *arguments: object) -> int:
    """For functions that write their result through their first parameter."""
    result = kind()
    _call(function, ctypes.pointer(result), *arguments)
    return int(result.value or 0)
