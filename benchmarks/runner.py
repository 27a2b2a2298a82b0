"""Runs the contenders on the workloads. One contender's failure is recorded, and the others go on."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnxruntime
import torch

import opgraft
from opgraft import _core

from .calls import Call, SessionCall, Sessions, TorchCall
from .formulas import EAGER_FORMULAS
from .gpu_time import time_on_gpu
from .host_time import time_on_host
from .problem import Problem, WrongResultError
from .results import OURS, Results, Timing
from .torch_compile import Tuners
from .workloads import WORKLOADS, Workload


def run(names: Sequence[str], peers: Sequence[str], host_time: bool, output: Path) -> Results:
    """Rewrites `output` after each step, so that a run that is cut short leaves what it had."""
    if not torch.cuda.is_available():
        raise opgraft.Error("The benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    results = Results(machine())

    @contextmanager
    def step(label: str) -> Iterator[None]:
        print(label, file=sys.stderr)
        try:
            yield
        except Exception as error:  # the peers' exceptions share no other base
            results.failures.append(f"{label}: {type(error).__name__}: {str(error)[:600]}")
        results.write(output)

    with (
        Tuners(names if "torch-compile" in peers else []) as tuners,
        torch.cuda.stream(torch.cuda.Stream()),  # type: ignore[no-untyped-call, unused-ignore]
    ):
        sessions = Sessions()
        for name in names:
            with step(f"building {name}"):
                sessions.grafted(WORKLOADS[name])
        with step("tuning torch.compile"):
            tuners.wait()
        for name in names:
            row = results.timings[name] = {}
            for contender in (OURS, *peers):
                with step(f"{name}, {contender}"):
                    torch.cuda.empty_cache()  # the others cannot use what PyTorch holds on to
                    is_tuned = contender == "torch-compile"
                    row[contender] = tuners.time(name) if is_tuned else _measure(contender, WORKLOADS[name], sessions)
        if host_time:
            with step("host time"):
                results.host_time = time_on_host(sessions)
    return results


def _measure(contender: str, workload: Workload, sessions: Sessions) -> Timing:
    problem = Problem(workload)
    call = _call(contender, problem, sessions)
    try:
        timing = time_on_gpu(call, problem)
    finally:
        if isinstance(call, SessionCall):
            call.close()
    if (timing.opgraft_launches >= 1) != (contender == OURS):
        raise WrongResultError(f"a call launched {timing.opgraft_launches} of our kernels")
    return timing


def _call(contender: str, problem: Problem, sessions: Sessions) -> Call:
    workload = problem.workload
    if contender == OURS:
        return SessionCall(sessions.grafted(workload), problem)
    if contender == "onnxruntime":
        return SessionCall(sessions.stock(workload), problem)
    return TorchCall(EAGER_FORMULAS[workload.formula], problem)


def machine() -> dict[str, str]:
    driver = _core.driver_version() or 0
    return {
        "gpu": torch.cuda.get_device_name(),
        "driver": f"CUDA {driver // 1000}.{driver % 1000 // 10}",
        "opgraft": opgraft.__version__,
        "onnxruntime": onnxruntime.__version__,
        "torch": str(torch.__version__),
    }
