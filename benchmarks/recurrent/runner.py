"""Runs the contenders on the layers. One contender's failure is recorded, and the others go on."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

import opgraft

from ..calls import SessionCall
from ..gpu_time import time_on_gpu
from ..problem import WrongResultError
from ..results import OURS, Timing
from ..runner import machine
from .contenders import build, make_call
from .layers import LAYERS, SIZED
from .problem import LayerProblem
from .results import ONNXRUNTIME, OUR_CUDNN, Results


def run(names: Sequence[str], contenders: Sequence[str], output: Path) -> Results:
    """Rewrites `output` after each layer, so that a run that is cut short leaves what it had."""
    if not torch.cuda.is_available():
        raise opgraft.Error("The benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    results = Results(machine() | {"cudnn": str(torch.backends.cudnn.version())})  # type: ignore[no-untyped-call, unused-ignore]
    _fill_cache(names, [contender for contender in contenders if contender in (OURS, OUR_CUDNN)])
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call, unused-ignore]
        for name in names:
            print(name, file=sys.stderr)
            problem = LayerProblem(LAYERS[name])
            row = results.timings[name] = {}
            for contender in contenders:
                if name not in SIZED and contender not in (OURS, ONNXRUNTIME):
                    continue
                try:
                    row[contender] = _measure(contender, problem)
                except Exception as error:  # the peers' exceptions share no other base
                    results.failures.append(f"{name}, {contender}: {type(error).__name__}: {str(error)[:600]}")
            results.write(output)
    return results


def _fill_cache(names: Sequence[str], contenders: Sequence[str]) -> None:
    """Compiles side by side. A layer that fails here is built again when it is timed, and reports its error then."""
    layers = {replace(LAYERS[name], steps=1, batch=1) for name in names}
    with ThreadPoolExecutor() as pool:
        for layer, contender in product(layers, contenders):
            pool.submit(build, contender, layer)


def _measure(contender: str, problem: LayerProblem) -> Timing:
    call = make_call(contender, problem)
    try:
        timing = time_on_gpu(call, problem)
    finally:
        if isinstance(call, SessionCall):
            call.close()
    # A build that is forced to use cuDNN refuses any call that it would not serve, and needs no kernel of ours.
    if contender != OUR_CUDNN and (timing.opgraft_launches >= 1) != (contender == OURS):
        raise WrongResultError(f"a call launched {timing.opgraft_launches} of our kernels")
    return timing
