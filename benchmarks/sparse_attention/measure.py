"""Runs the contenders on the cases."""

from argparse import Namespace
from typing import Any

import onnxruntime
import torch
import triton

import opgraft

from ..harness.calls import Call, cudnn_version, open_session, own_stream
from ..harness.clocks import microseconds_on_host, time_contender
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing
from .cases import CASES
from .contenders import DENSE_BACKENDS, FLEX_BLOCKS, InPlaceCall, dense, flex
from .group import whole_step
from .problem import Attention, model, prefill_operations

_STEPS = 200


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch, triton)
    recorder.record.machine["cudnn"] = cudnn_version()
    with own_stream():
        sessions = {OURS: open_session(opgraft.build(model())), ONNXRUNTIME: open_session(model())}
        for who in (OURS, *options.peers):
            for name in options.cases:
                if CASES[name].is_prefill or who in sessions:
                    with recorder.step(f"{name}, {who}"):
                        _measure_case(name, who, sessions.get(who), recorder)


def _measure_case(name: str, contender: str, session: Any, recorder: Recorder) -> None:
    case = CASES[name]
    attention = Attention(case, is_dense=contender in DENSE_BACKENDS)
    timing = time_contender(contender, _call(contender, session, attention), attention.check)
    recorder.add_timing(name, contender, timing)
    if not case.is_prefill:
        recorder.add_timing(whole_step(name), contender, _time_whole_step(session, attention))
    elif contender == OURS:
        recorder.add_figures(name, teraflops=prefill_operations(case) / timing.microseconds / 1e6)


def _call(contender: str, session: Any, attention: Attention) -> Call:
    if contender in FLEX_BLOCKS:
        return flex(FLEX_BLOCKS[contender], attention)
    if contender in DENSE_BACKENDS:
        return dense(DENSE_BACKENDS[contender], attention)
    return InPlaceCall(session, attention)


def _time_whole_step(session: Any, attention: Attention) -> Timing:
    call = InPlaceCall(session, attention)
    call.forget()
    microseconds = microseconds_on_host(call.run_and_wait, _STEPS, call_waits=True)
    return Timing(microseconds, relative_error=attention.check(call.outputs))
