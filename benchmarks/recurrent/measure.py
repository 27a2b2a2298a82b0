"""Runs the contenders on the layers."""

from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import onnxruntime
import torch

from ..harness.calls import cudnn_version, own_stream
from ..harness.clocks import time_contender
from ..harness.record import Recorder, is_ours
from .cases import LAYERS
from .contenders import build, can_run, make_call
from .problem import LayerProblem


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    recorder.record.machine["cudnn"] = cudnn_version()
    _fill_cache(options.workloads, [who for who in options.contenders if is_ours(who)])
    with own_stream():
        for name in options.workloads:
            problem = LayerProblem(LAYERS[name])
            for who in options.contenders:
                if can_run(who, problem.layer):
                    with recorder.step(f"{name}, {who}"):
                        recorder.add_timing(name, who, time_contender(who, make_call(who, problem), problem.check))


def _fill_cache(names: Sequence[str], contenders: Sequence[str]) -> None:
    """Compiles side by side. A layer that fails here is built again when it is timed, and reports its error then."""
    layers = {replace(LAYERS[name], steps=1, batch=1) for name in names}
    with ThreadPoolExecutor() as pool:
        for layer, contender in product(layers, contenders):
            pool.submit(build, contender, layer)
