"""Records what the GPU does, through CUPTI's activity interface, which Nsight Systems uses too.

ONNX Runtime's own profiler would not do: its released builds leave out the GPU's side.

Use it only `apart`: it must attach before the first session, slows every later launch, and can crash or hang with a
driver that it does not suit.
"""

import ctypes
import os
import struct
import time
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from .._core import Error
from .clock import Run

# From cupti_activity.h. Each later version of a record adds fields only at its end.
_MEMCPY, _MEMSET, _DRIVER, _RUNTIME, _KERNEL, _MARKER = 1, 2, 4, 5, 10, 12
_COPY = struct.Struct("=4xB11xQQ12xI")  # copyKind, start, end, correlationId
_CALL = struct.Struct("=8xQQ8xI")  # start, end, correlationId
_LAYOUTS = {
    _MEMCPY: _COPY,
    _MEMSET: _COPY,
    _DRIVER: _CALL,
    _RUNTIME: _CALL,
    _KERNEL: struct.Struct("=16xQQ60xI8xQ"),  # start, end, correlationId, name
    _MARKER: struct.Struct("=4xIQI20xQ"),  # flags, timestamp, id, name
}
_MARKER_STARTS, _MARKER_ENDS = 2, 4
_FORCED = 1
_BUFFER_BYTES = 4 << 20

TRANSFERS = {1: "copy to the GPU", 2: "copy from the GPU"}
"""By copyKind."""


@dataclass(frozen=True)
class Span:
    """Times are nanoseconds, as `time.time_ns` counts them."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class Activity(Span):
    """A kernel, a copy or a fill."""

    correlation: int


@dataclass(frozen=True)
class Trace:
    """Of one run."""

    activities: list[Activity] = field(default_factory=list)
    launched: dict[int, int] = field(default_factory=dict)
    """By correlation, when the host asked for it."""
    ranges: list[Span] = field(default_factory=list)
    """NVTX's."""

    def shares(self) -> Iterator[tuple[Activity, float]]:
        """In the order of their ends, each with its microseconds, which add up to the time that the GPU was busy.

        A kernel that starts early only waits for the one ahead of it, so time that they share counts for that one.
        """
        busy_until = 0
        for activity in sorted(self.activities, key=lambda each: each.end):
            yield activity, (activity.end - max(activity.start, busy_until)) / 1000
            busy_until = activity.end


class Cupti:
    """There can be one in a process, and it must be made before any session."""

    def __init__(self, path: str) -> None:
        os.environ["NVTX_INJECTION64_PATH"] = path  # so that our ranges, and TensorRT's, come to it
        self._library = ctypes.CDLL(path)
        self._lent: dict[int, Any] = {}
        self._records: list[tuple[Any, ...]] = []
        self._callbacks = (
            CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))(self._lend),
            CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)(self._take_back),
        )
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        self.record(lambda _: None, 0, with_host=True)  # it sees into only those graphs that are made after it attaches

    def record(self, run: Run, count: int, *, with_host: bool = False) -> list[Trace]:
        """`with_host` adds the launches and the ranges."""
        kinds = list(_LAYOUTS) if with_host else [_MEMCPY, _MEMSET, _KERNEL]
        traces = []
        try:
            for kind in kinds:
                self._call("cuptiActivityEnable", kind)
            for _ in range(count):
                run(1)
                self._call("cuptiActivityFlushAll", _FORCED)
                traces.append(self._trace())
        finally:
            for kind in kinds:
                self._library.cuptiActivityDisable(kind)
        return traces

    def _call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            name = c_char_p(b"an unknown error")
            self._library.cuptiGetResultString(status, byref(name))
            raise Error(f"{function} failed with {os.fsdecode(name.value or b'')}.")

    def _lend(self, address: Any, size: Any, most_records: Any) -> None:
        buffer = (c_uint64 * (_BUFFER_BYTES // 8))()
        self._lent[ctypes.addressof(buffer)] = buffer
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0

    def _take_back(self, _context: int, _stream: int, address: int, _size: int, valid: int) -> None:
        record = c_void_p()
        while not self._library.cuptiActivityGetNextRecord(c_void_p(address), c_size_t(valid), byref(record)):
            kind = c_uint32.from_address(record.value or 0).value
            if layout := _LAYOUTS.get(kind):
                fields: list[Any] = list(layout.unpack(ctypes.string_at(record, layout.size)))
                if kind in (_KERNEL, _MARKER):
                    fields[-1] = (c_char_p(fields[-1]).value or b"").decode(errors="replace")
                self._records.append((kind, *fields))
        del self._lent[address]

    def _trace(self) -> Trace:
        now = c_uint64()
        self._call("cuptiGetTimestamp", byref(now))
        offset = time.time_ns() - now.value
        records, self._records = self._records, []
        trace = Trace()
        ends = {each[3]: each[2] for each in records if each[0] == _MARKER and each[1] & _MARKER_ENDS}
        for kind, *fields in records:
            if kind == _MARKER:
                flags, start, number, name = fields
                if flags & _MARKER_STARTS and number in ends:
                    trace.ranges.append(Span(name, start + offset, ends[number] + offset))
            elif kind in (_DRIVER, _RUNTIME):
                start, end, correlation = fields
                trace.launched[correlation] = (start + end) // 2 + offset
            else:
                start, end, correlation = fields[:3] if kind == _KERNEL else fields[1:]
                if not 0 < start <= end:
                    raise Error("CUPTI lost a kernel's times, as it does when the GPU's memory is full.")
                name = fields[3] if kind == _KERNEL else "fill" if kind == _MEMSET else TRANSFERS.get(fields[0], "copy")
                trace.activities.append(Activity(name, start + offset, end + offset, correlation))
        return trace


@cache
def cupti() -> Cupti:
    from cuda import pathfinder  # which takes time, and building needs none

    try:
        return Cupti(str(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path))
    except (RuntimeError, OSError) as error:
        raise Error("CUPTI was not found. `pip install 'opgraft[cuda]'`, or `[cuda12]`, installs it.") from error
