"""Times the contenders, and states the ratios. One contender's failure is recorded, and the others go on."""

import statistics
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnxruntime
import torch

import opgraft

from ..calls import Call
from ..gpu_time import time_on_gpu
from ..problem import WrongResultError
from ..results import OURS, Comparison
from . import contenders
from .cases import CASES, Attention, model

ONNXRUNTIME = "onnxruntime"
PEERS = (ONNXRUNTIME, *contenders.DENSE_BACKENDS, *contenders.FLEX_BLOCKS)
"""Those that need no compiling come first."""

_STEPS = 200


@dataclass
class Report(Comparison):
    step_microseconds: dict[str, dict[str, float]] = field(default_factory=dict)
    """A decode step by the host's clock, from the call until its result is there. L2 is not flushed."""

    def teraflops(self) -> dict[str, float]:
        return {
            name: CASES[name].operations / row[OURS].microseconds / 1e6
            for name, row in self.timings.items()
            if OURS in row and CASES[name].is_prefill
        }

    def derived(self) -> dict[str, Any]:
        return {"teraflops": self.teraflops()}

    def __str__(self) -> str:
        speedups, lines = self.speedups(), []
        if prefills := [speedup for name, speedup in speedups.items() if CASES[name].is_prefill]:
            lines.append(f"Prefill: {statistics.geometric_mean(prefills):.2f}x in geometric mean")
        for name, steps in self.step_microseconds.items():
            ratio = f": {steps[ONNXRUNTIME] / steps[OURS]:.2f}x" if len(steps) == 2 else ""
            times = [f"{who} {microseconds:.1f}" for who, microseconds in steps.items()]
            lines.append(f"{name} by the host's clock: {', '.join(times)}{ratio}")
        teraflops = {name: f"{rate:.0f}" for name, rate in self.teraflops().items()}
        return self.table_of((OURS, *PEERS), {"TFLOP/s": teraflops}, lines)


class Runner:
    """Works on PyTorch's current stream."""

    def __init__(self) -> None:
        providers = [("CUDAExecutionProvider", {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream)})]
        self._sessions = {
            OURS: opgraft.session(opgraft.build(model()), providers),
            ONNXRUNTIME: opgraft.session(model(), providers),
        }
        versions = {"opgraft": opgraft.__version__, "onnxruntime": onnxruntime.__version__, "torch": torch.__version__}
        self.report = Report({"gpu": torch.cuda.get_device_name(), **{k: str(v) for k, v in versions.items()}})

    def measure(self, name: str, contender: str) -> None:
        case = CASES[name]
        if not (case.is_prefill or contender in self._sessions):
            return
        try:
            attention = Attention(case, is_dense=contender in contenders.DENSE_BACKENDS)
            timing = time_on_gpu(self._call(contender, attention), attention)
            if (timing.opgraft_launches >= 1) != (contender == OURS):
                raise WrongResultError(f"a call launched {timing.opgraft_launches} of our kernels")
            self.report.timings.setdefault(name, {})[contender] = timing
            print(f"{name}, {contender}: {timing.microseconds:.1f} us", file=sys.stderr)
            if not case.is_prefill:
                steps = self.report.step_microseconds.setdefault(name, {})
                steps[contender] = _time_steps(self._sessions[contender], attention)
        except Exception as error:  # the peers' exceptions share no other base
            self.report.failures.append(f"{name}, {contender}: {type(error).__name__}: {str(error)[:600]}")
            print(f"FAILED {self.report.failures[-1]}", file=sys.stderr)

    def _call(self, contender: str, attention: Attention) -> Call:
        if contender in self._sessions:
            return contenders.InPlaceCall(self._sessions[contender], attention)
        if contender in contenders.FLEX_BLOCKS:
            return contenders.flex(contenders.FLEX_BLOCKS[contender], attention)
        return contenders.dense(contenders.DENSE_BACKENDS[contender], attention)


def run(names: Sequence[str], peers: Sequence[str], output: Path) -> Report:
    """Rewrites `output` after each step, so that a run that is cut short leaves what it had."""
    if not torch.cuda.is_available():
        raise opgraft.Error("The benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call, unused-ignore]
        runner = Runner()
        for contender in (OURS, *peers):
            for name in names:
                runner.measure(name, contender)
                runner.report.write(output)
    return runner.report


def _time_steps(session: Any, attention: Attention) -> float:
    call = contenders.InPlaceCall(session, attention, waits=True)
    call.forget()
    samples = []
    for _ in range(_STEPS):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    attention.check(call.outputs)
    return 1e6 * statistics.median(samples)
