"""Runs the contenders on the workloads."""

from argparse import Namespace
from typing import Any

import onnx
import onnxruntime
import torch
import torchvision
import triton

import opgraft

from ..harness.calls import Call, TorchCall, open_session, own_stream, session_call
from ..harness.clocks import time_contender
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing
from .cases import CASES, Case
from .formulas import EAGER_FORMULAS
from .group import COMPILED, HOST_TIME
from .host_time import time_on_host
from .problem import FormulaProblem
from .torch_compile import Tuners


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch, torchvision, triton)
    contenders = _Contenders()
    with own_stream(), Tuners(options.workloads if COMPILED in options.peers else []) as tuners:
        for name in options.workloads:
            with recorder.step(f"building {name}"):
                contenders.build(CASES[name])
        with recorder.step("tuning torch.compile"):
            tuners.wait()
        for name in options.workloads:
            for who in (OURS, *options.peers):
                with recorder.step(f"{name}, {who}"):
                    torch.cuda.empty_cache()  # the others cannot use what PyTorch holds on to
                    timing = tuners.time(name) if who == COMPILED else contenders.time(who, CASES[name])
                    recorder.add_timing(name, who, timing)
        if options.host_time:
            with recorder.step("host time"):
                for who, timing in time_on_host().items():
                    recorder.add_timing(HOST_TIME, who, timing)


class _Contenders:
    """One session for each model, whatever the sizes. All stay open, since closing one frees memory and waits."""

    def __init__(self) -> None:
        self._grafted: dict[str, onnx.ModelProto] = {}
        self._sessions: dict[tuple[str, str], Any] = {}

    def build(self, case: Case) -> onnx.ModelProto:
        """Leaves the GPU alone."""
        graph = case.workload.graph
        if graph not in self._grafted:
            self._grafted[graph] = opgraft.build(case.workload.model(), op_types="*")
        return self._grafted[graph]

    def time(self, contender: str, case: Case) -> Timing:
        problem = FormulaProblem(case)
        return time_contender(contender, self._call(contender, problem), problem.check)

    def _call(self, contender: str, problem: FormulaProblem) -> Call:
        case = problem.case
        if contender not in (OURS, ONNXRUNTIME):
            return TorchCall(EAGER_FORMULAS[case.formula], *problem.arguments.values())
        key = contender, case.workload.graph
        if key not in self._sessions:
            self._sessions[key] = open_session(self.build(case) if contender == OURS else case.workload.model())
        return session_call(self._sessions[key], problem)
