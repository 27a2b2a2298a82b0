"""Each graft is built once, with all sizes free, while Triton specialises and tunes for each size that it meets."""

import runpy
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
import triton

import opgraft

from ..generated.cases import Case
from ..generated.problem import FormulaProblem
from ..harness.calls import Call, open_session, own_stream, poison, session_call
from ..harness.clocks import time_contender
from ..harness.files import ROOT
from ..harness.problem import Outputs
from ..harness.record import OURS, Recorder, Timing
from .cases import KERNELS
from .group import LIMIT, TRITON

_EXAMPLES = runpy.run_path(str(ROOT / "examples" / "triton_kernels" / "kernels.py"))
_ROUNDS = 5


def _add(a: Any, b: Any, y: Any) -> None:
    _EXAMPLES["add_kernel"][(triton.cdiv(len(a), 1024),)](a, b, y, len(a), BLOCK=1024)


def _softmax(x: Any, y: Any) -> None:
    block = triton.next_power_of_2(x.shape[1])
    _EXAMPLES["softmax_kernel"][(len(x),)](x, y, x.shape[1], BLOCK=block, num_warps=min(max(block // 512, 1), 16))


def _layer_norm(x: Any, w: Any, b: Any, y: Any) -> None:
    _EXAMPLES["layer_norm_kernel"][(len(x),)](x, w, b, y, len(w), 1e-5)


def _rms_norm(x: Any, r: Any, w: Any, s: Any, y: Any) -> None:
    _EXAMPLES["rms_norm_kernel"][(len(x),)](x, r, w, y, s, len(w), 1e-6, BLOCK=triton.next_power_of_2(len(w)))


_LAUNCHES: dict[str, Callable[..., None]] = {
    "add": _add,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "residual_rms_norm": _rms_norm,
}


def measure(_: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch, triton)
    sessions: dict[str, Any] = {}  # all stay open, since closing one frees memory and waits
    with own_stream():
        for kernel, cases in KERNELS.items():
            for name, case in cases.items():
                with recorder.step(name):
                    if kernel not in sessions:
                        grafted = opgraft.build(case.workload.model(), kernels=[_EXAMPLES[kernel]])
                        sessions[kernel] = open_session(grafted)
                    ours, theirs = _compare(case, sessions[kernel], _LAUNCHES[kernel])
                    recorder.add_timing(name, OURS, ours)
                    recorder.add_timing(name, TRITON, theirs)
                    if ours.microseconds > LIMIT * theirs.microseconds:
                        recorder.record.failures.append(f"{name}: the graft takes over {LIMIT} times as long")


class _TritonCall:
    """It writes where the graft does, since the time of a small kernel depends on its addresses."""

    def __init__(self, launch: Callable[..., None], problem: FormulaProblem, graft: Call) -> None:
        self._launch, self._inputs = launch, list(problem.inputs.values())
        self.outputs: Outputs = graft.outputs

    def __call__(self) -> None:
        self._launch(*self._inputs, *self.outputs)

    def forget(self) -> None:
        poison(self.outputs)


def _compare(case: Case, session: Any, launch: Callable[..., None]) -> list[Timing]:
    """The graft's timing and Triton's: the middle ones of rounds in which they take turns."""
    problem = FormulaProblem(case)
    ours = session_call(session, problem)
    calls: dict[str, Call] = {OURS: ours, TRITON: _TritonCall(launch, problem, ours)}
    rounds = [[time_contender(who, call, problem.check) for who, call in calls.items()] for _ in range(_ROUNDS)]
    return [sorted(timings, key=lambda each: each.microseconds)[_ROUNDS // 2] for timings in zip(*rounds, strict=True)]
