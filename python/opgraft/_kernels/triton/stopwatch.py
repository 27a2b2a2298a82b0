"""Times variants on the GPU with the driver alone, so that autotuning needs no PyTorch."""

import ctypes
import math
import statistics
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from dataclasses import replace
from typing import Any, Self

from ... import _core
from ..._arrays import FLOAT_TYPES
from ..._core import Error
from ..assemble import assemble
from ..binding import Bound
from ..language import Compiled, Variant

_SAMPLES = 11
_FLUSH_BYTES = 256 << 20
_FLOAT_BYTE = 0x3C  # repeated, an ordinary number in every float type

_known_times: dict[tuple[Any, ...], float] = {}


class Stopwatch:
    def __init__(self, bound: Bound, gpu: int) -> None:
        self._bound, self._gpu = bound, gpu
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._device = _core.cuda_device(gpu)  # it retains the primary context for good
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        handle, context = c_int(), c_void_p()
        with ExitStack() as cleanup:
            self._call("cuDeviceGet", byref(handle), self._gpu)
            self._call("cuDevicePrimaryCtxRetain", byref(context), handle)
            cleanup.callback(self._driver.cuDevicePrimaryCtxRelease_v2, handle)
            self._call("cuCtxPushCurrent_v2", context)
            cleanup.callback(self._driver.cuCtxPopCurrent_v2, byref(c_void_p()))
            self._events = [c_void_p(), c_void_p()]
            for event in self._events:
                self._call("cuEventCreate", byref(event), 0)
                cleanup.callback(self._driver.cuEventDestroy_v2, event)
            self._flush = self._allocate(_FLUSH_BYTES, 0, cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def time(self, variants: Sequence[Variant], shapes: Sequence[Sequence[int]]) -> list[float]:
        """Each one's median time from a cold cache. A model's layers, being alike, are timed once."""
        keys = [(each.module, each.grid, tuple(each.arguments), tuple(map(tuple, shapes))) for each in variants]
        if not all(key in _known_times for key in keys):
            _known_times.update(zip(keys, self._measure(variants, shapes), strict=True))
        return [_known_times[key] for key in keys]

    def _measure(self, variants: Sequence[Variant], shapes: Sequence[Sequence[int]]) -> list[float]:
        bound = self._bound
        programs = [assemble(bound, [Compiled([replace(variant, guard=1)])]) for variant in variants]
        with ExitStack() as cleanup:
            # Integers are zero, which is the safest index.
            addresses = [
                self._allocate(
                    tensor.itemsize * math.prod(shape), _FLOAT_BYTE if tensor.dtype in FLOAT_TYPES else 0, cleanup
                )
                for tensor, shape in zip(
                    [*bound.inputs, *bound.outputs], [*shapes, *programs[0].output_shapes(shapes)], strict=True
                )
            ]
            inputs, outputs = addresses[: len(shapes)], addresses[len(shapes) :]
            dtypes = [tensor.dtype for tensor in bound.inputs]
            scratches: dict[int, int] = {}

            def scratch(size: int) -> int:
                if size not in scratches:
                    scratches[size] = self._allocate(size, 0, cleanup)
                return scratches[size]

            runners = [_core.Runner(program, self._device, "autotuning") for program in programs]
            samples: list[list[float]] = [[] for _ in runners]
            start, end = self._events
            elapsed = c_float()
            for _ in range(_SAMPLES):
                for variant, runner, times in zip(variants, runners, samples, strict=True):
                    # Emptying the cache also keeps the GPU busy while the launch is queued.
                    self._call("cuMemsetD8_v2", c_void_p(self._flush), 0, c_size_t(_FLUSH_BYTES))
                    self._call("cuEventRecord", start, None)
                    runner.enqueue(inputs, dtypes, shapes, 0, lambda index, _: outputs[index], scratch)
                    self._call("cuEventRecord", end, None)
                    self._call("cuEventSynchronize", end, doing=f"{variant.label} at input shapes {shapes}")
                    self._call("cuEventElapsedTime", byref(elapsed), start, end)
                    times.append(elapsed.value)
        return [statistics.median(times) for times in samples]

    def _allocate(self, size: int, byte: int, cleanup: ExitStack) -> int:
        address = c_void_p()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        cleanup.callback(self._driver.cuMemFree_v2, address)
        self._call("cuMemsetD8_v2", address, byte, c_size_t(size))
        return address.value or 0

    def _call(self, function: str, *arguments: Any, doing: str = "") -> None:
        if status := getattr(self._driver, function)(*arguments):
            text = c_char_p(b"unknown error")
            self._driver.cuGetErrorString(status, byref(text))
            raise Error(
                f"while its configurations were timed, {doing or function} failed: {(text.value or b'').decode()}. "
                "To build without timing, set CUDA_VISIBLE_DEVICES to nothing and name the architecture."
            )
