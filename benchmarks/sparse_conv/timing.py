"""Times one network with both engines."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from onnx import ModelProto

from opgraft._arrays import Array

from .. import lidar
from .ours import GraftCall

_SAMPLES = 30
_PEER_SAMPLES = 5
_HEAD_START_CYCLES = 3_000_000

_cuda: Any = torch.cuda  # its events have no types


@dataclass
class Row:
    """Times are microseconds, and errors are those of `lidar.relative_error`."""

    voxels: int
    our_plan: str
    scratch_megabytes: float
    opgraft: float
    opgraft_with_host: float
    spconv_kernels: float | None = None
    spconv_with_host: float | None = None
    speedup: float | None = None
    spconv_own_error: float | None = None
    from_spconv_float32: float | None = None
    from_float64: float | None = None


def measure(model: ModelProto, grafted: ModelProto, feeds: Mapping[str, Array]) -> tuple[Row, Array]:
    """Also returns the result of our last timed call."""
    ours = GraftCall(grafted, feeds)
    with_host = statistics.median(_with_host(ours) for _ in range(_SAMPLES))
    on_gpu = statistics.median(_on_gpu(ours) for _ in range(_SAMPLES))
    output = ours.output.cpu().numpy()
    row = Row(len(feeds["features"]), ours.plan, len(ours.scratch) / 1e6, on_gpu, with_host)
    if importlib.util.find_spec("spconv") is not None:
        from .peer import SpconvCall

        peer = SpconvCall(model, feeds, torch.float16)
        theirs = peer().cpu().numpy()  # this call tunes it
        row.spconv_with_host = statistics.median(_with_host(peer) for _ in range(_PEER_SAMPLES))
        row.spconv_kernels = _in_kernels(peer)
        row.speedup = row.spconv_kernels / row.opgraft
        # In float16 spconv rounds after every operator and may sum in float16, so that is no tight reference.
        precise = SpconvCall(model, feeds, torch.float32)().cpu().numpy().astype(np.float64)
        row.from_spconv_float32 = lidar.relative_error(output.reshape(precise.shape), precise)
        row.spconv_own_error = lidar.relative_error(theirs, precise)
    return row, output


def scratch_megabytes(grafted: ModelProto, feeds: Mapping[str, Array], rows: int) -> float:
    """For inputs that are padded to `rows`."""
    padded = {name: np.pad(each, ((0, rows - len(each)), (0, 0)), constant_values=-1) for name, each in feeds.items()}
    call = GraftCall(grafted, padded)
    _with_host(call)
    return len(call.scratch) / 1e6


def _on_gpu(call: GraftCall) -> float:
    start, end = _cuda.Event(enable_timing=True), _cuda.Event(enable_timing=True)
    call.output.fill_(float("nan"))
    _cuda._sleep(_HEAD_START_CYCLES)  # the host queues the whole call meanwhile
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(1000 * start.elapsed_time(end))


def _with_host(call: Callable[[], object]) -> float:
    _cuda.synchronize()
    start = time.perf_counter()
    call()
    _cuda.synchronize()
    return 1e6 * (time.perf_counter() - start)


def _in_kernels(call: Callable[[], object]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_PEER_SAMPLES):
            _with_host(call)
    events = [event for event in profile.events() or () if event.device_type.name == "CUDA"]
    return float(sum(event.time_range.elapsed_us() for event in events)) / _PEER_SAMPLES
