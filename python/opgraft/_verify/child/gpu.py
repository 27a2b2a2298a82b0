"""The first GPU's memory and a non-blocking stream, straight from the CUDA driver."""

import ctypes
from contextlib import ExitStack
from typing import Any

from ..._core import Error
from ..jobs import Layout
from .memory import FENCE_BYTES, SPARSE_FENCE_BYTES, round_up

_NON_BLOCKING = 1
_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3
# A sparse buffer is this much memory mapped over and over, and as much again for its end.
_SPARSE_CHUNK_BYTES = 1 << 26
_BUSY_MICROSECONDS = 10_000


class Gpu:
    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self._ordinal = self.get("cuDeviceGet", 0)
        self.call("cuCtxSetCurrent", self.get("cuDevicePrimaryCtxRetain", self._ordinal))
        self.stream = self.get("cuStreamCreate", _NON_BLOCKING)
        self._stream_id = self._identify_stream()

    def attempt(self, function: str, *arguments: Any) -> int:
        """CUDA's status, which is not 0 either for a function that this driver lacks. Integers go as 64 bits."""
        if not hasattr(self._driver, function):
            return -1
        passed = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        return int(getattr(self._driver, function)(*passed))

    def call(self, function: str, *arguments: Any) -> None:
        if status := self.attempt(function, *arguments):
            raise Error(f"{function} failed: {self._describe(status)}")

    def get(self, function: str, *arguments: Any) -> int:
        """For functions that write their result through their first parameter."""
        result = ctypes.c_uint64()
        self.call(function, ctypes.byref(result), *arguments)
        return result.value

    def reserve(self, size: int, layout: Layout, owner: ExitStack) -> tuple[int, int]:
        if layout in ("aligned", "misaligned"):
            start = self.get("cuMemAlloc_v2", size)
            owner.callback(self.attempt, "cuMemFree_v2", start)
            return start, start + size

        properties = (ctypes.c_int * 8)(_PINNED, 0, _ON_DEVICE, self._ordinal)
        unit = self.get("cuMemGetAllocationGranularity", properties, 0)
        chunk = round_up(min(size, _SPARSE_CHUNK_BYTES) if layout == "sparse" else size, unit)
        size, fence = round_up(size, chunk), round_up(SPARSE_FENCE_BYTES if layout == "sparse" else FENCE_BYTES, unit)
        base = self.get("cuMemAddressReserve", size + 2 * fence, 0, 0, 0)
        owner.callback(self.attempt, "cuMemAddressFree", base, size + 2 * fence)
        places = range(base + fence, base + fence + size, chunk)
        for group in filter(None, (places[:-1], places[-1:])):
            handle = self.get("cuMemCreate", chunk, properties, 0)
            owner.callback(self.attempt, "cuMemRelease", handle)
            for place in group:
                self.call("cuMemMap", place, chunk, 0, handle, 0)
                owner.callback(self.attempt, "cuMemUnmap", place, chunk)
        self.call("cuMemSetAccess", places[0], size, (ctypes.c_int * 3)(_ON_DEVICE, self._ordinal, _READ_WRITE), 1)
        if layout == "sparse":
            for place in (places[0], places[-1]):
                self.fill(place, 0, chunk)
        return places[0], places[0] + size

    def fill(self, address: int, value: int, size: int) -> None:
        self.fill_later(address, value, size, 0)
        self.call("cuStreamSynchronize", 0)

    def copy(self, target: int, source: int, size: int) -> None:
        self.copy_later(target, source, size, 0)
        self.call("cuStreamSynchronize", 0)

    def finish(self) -> None:
        if status := self.attempt("cuCtxSynchronize"):
            raise Error(self._describe(status))

    def fill_later(self, address: int, value: int, size: int, stream: int) -> None:
        if size:
            self.call("cuMemsetD8Async", address, value, size, stream)

    def copy_later(self, target: int, source: int, size: int, stream: int) -> None:
        if size:
            self.call("cuMemcpyAsync", target, source, size, stream)

    def keep_busy(self) -> None:
        """Holds up the stream for a while. CUDA calls usleep with the word that is meant for a callback's data."""
        self.call("cuLaunchHostFunc", self.stream, ctypes.CDLL(None).usleep, _BUSY_MICROSECONDS)

    def stream_exists(self) -> bool:
        """It may crash the process instead of saying no."""
        return self._identify_stream() == self._stream_id

    def _identify_stream(self) -> tuple[int, int]:
        number = ctypes.c_uint64()
        return self.attempt("cuStreamGetId", self.stream, ctypes.byref(number)), number.value

    def _describe(self, status: int) -> str:
        name, text = ctypes.c_char_p(b"unknown"), ctypes.c_char_p()
        self.attempt("cuGetErrorName", status, ctypes.byref(name))
        self.attempt("cuGetErrorString", status, ctypes.byref(text))
        return f"{(text.value or b'this driver cannot').decode()} ({(name.value or b'').decode() or status})"
