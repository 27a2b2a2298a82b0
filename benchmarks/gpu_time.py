"""Times one call on the GPU, in the same way for every contender, and checks the result of the last timed call."""

import ctypes
import statistics
import time
from typing import Any, Protocol

import torch

from opgraft._library import launch_count

from .calls import Call
from .formulas import Outputs
from .problem import DEVICE
from .results import Timing

_WARM_UPS = 3
_SAMPLES = 50
_FEWEST_SAMPLES = 5
_SECONDS = 0.1  # a slow call gets fewer samples
_FLUSH_BYTES = 256 << 20  # several times any L2 cache
_HEAD_START_CYCLES = 2_000_000  # about a millisecond

_cuda: Any = torch.cuda  # its events have no types


class Checked(Protocol):
    def check(self, outputs: Outputs) -> float:
        """Returns the relative error, and raises if it is too large."""


def _unpin_cache() -> None:
    """Both we and torch.compile ask L2 to keep small inputs, which would otherwise outlast the flush."""
    if status := ctypes.CDLL("libcuda.so.1").cuCtxResetPersistingL2Cache():
        raise RuntimeError(f"cuCtxResetPersistingL2Cache failed with error {status}")


def time_on_gpu(call: Call, problem: Checked) -> Timing:
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device=DEVICE)
    for _ in range(_WARM_UPS):
        call.forget()
        torch.cuda.synchronize()
        began = time.perf_counter()
        call()
        torch.cuda.synchronize()
    count = min(max(int(_SECONDS / (time.perf_counter() - began)), _FEWEST_SAMPLES), _SAMPLES)

    launches_before = launch_count()
    samples = []
    late = 0
    for index in range(count):
        if index == count - 1:
            call.forget()
        start, end = _cuda.Event(enable_timing=True), _cuda.Event(enable_timing=True)
        _unpin_cache()
        # The GPU is kept busy while the host queues the call, so the events enclose no host time.
        _cuda._sleep(_HEAD_START_CYCLES)
        flush.zero_()
        start.record()
        call()
        end.record()
        late += start.query()
        end.synchronize()
        samples.append(1000 * start.elapsed_time(end))

    lower, median, upper = statistics.quantiles(samples, n=4)
    return Timing(
        microseconds=median,
        interquartile_range=upper - lower,
        includes_host_time=late > count / 4,
        relative_error=problem.check(call.outputs),
        opgraft_launches=(launch_count() - launches_before) / count,
    )
