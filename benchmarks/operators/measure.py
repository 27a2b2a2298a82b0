"""Runs the contenders on the workloads."""

from argparse import Namespace
from functools import partial

import onnxruntime
import torch
from torch import Tensor

import opgraft

from ..harness.calls import Call, SessionCall, TorchGraphCall, open_session, own_stream
from ..harness.clocks import time_contender
from ..harness.problem import TYPES, Outputs
from ..harness.record import OURS, Recorder, WrongResultError
from .cases import CASES, Case
from .group import TORCH


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    with own_stream():
        for name in options.workloads:
            with recorder.step(name):
                torch.manual_seed(0)
                _measure_case(name, CASES[name](), recorder)


def _measure_case(name: str, case: Case, recorder: Recorder) -> None:
    expected = case.formula(*(each.double() if each.is_floating_point() else each for each in case.inputs))
    for who in (OURS, *case.peers):
        with recorder.step(f"{name}, {who}"):
            call = _call(who, case, expected)
            tolerance = case.tolerance if who == OURS else max(case.tolerance, case.peers_tolerance)
            timing = time_contender(who, call, partial(_check, expected, tolerance))
            recorder.add_timing(name, who, timing)
            if who == OURS:
                moved = sum(each.nbytes for each in (*case.inputs, *call.outputs))
                recorder.add_figures(name, gigabytes_per_second=moved / timing.microseconds / 1000)


def _call(contender: str, case: Case, expected: Tensor) -> Call:
    if contender == TORCH:
        return TorchGraphCall(lambda *inputs: (case.formula(*inputs),), *case.inputs)
    graph = case.model.graph
    inputs = {value.name: each for value, each in zip(graph.input, case.inputs, strict=True)}
    first, *states = graph.output
    outputs = {first.name: expected.new_empty(expected.shape, dtype=TYPES[first.type.tensor_type.elem_type])}
    outputs |= {value.name: torch.empty_like(inputs["past"]) for value in states}
    model = opgraft.build(case.model, op_types="*") if contender == OURS else case.model
    return SessionCall(open_session(model), inputs, outputs)


def _check(expected: Tensor, tolerance: float, outputs: Outputs) -> float:
    """The error is the largest of any entry of the first axis, by Euclidean norm."""
    error = float(((outputs[0] - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max())
    if not error <= tolerance:
        raise WrongResultError(f"relative error {error:.2g}")
    return error
