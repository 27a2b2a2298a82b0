"""The torch.compile peer. Tuning it takes far longer than timing it, so each workload has a process of its own."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import torch

from .calls import TorchCall
from .formulas import FORMULAS
from .gpu_time import time_on_gpu
from .problem import Problem
from .results import Timing
from .workloads import WORKLOADS

_SECONDS_TO_TUNE = 240


class Tuners:
    """The processes tune at once. Each then waits until it is asked to time its kernel, on an idle GPU."""

    def __init__(self, names: Iterable[str]) -> None:
        # Importing Inductor asks whether there is a GPU. Unless NVML answers, a fork can no longer use it.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, "torch._dynamo", "torch._inductor.compile_fx", "triton"])
        self._lock = context.Lock()
        self._processes = []
        self._pipes: dict[str, Connection] = {}
        for name in names:
            self._pipes[name], theirs = context.Pipe()
            self._processes.append(context.Process(target=_serve, args=(name, theirs, self._lock)))
            self._processes[-1].start()
            theirs.close()
        self._deadline = time.monotonic() + _SECONDS_TO_TUNE

    def __enter__(self) -> "Tuners":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()

    def wait(self) -> None:
        for pipe in self._pipes.values():
            pipe.poll(max(self._deadline - time.monotonic(), 0))

    def time(self, name: str) -> Timing:
        pipe = self._pipes[name]
        if not pipe.poll():
            raise TimeoutError(f"it was not tuned within {_SECONDS_TO_TUNE} seconds")
        reply = pipe.recv()
        if reply is None:
            pipe.send(None)
            reply = pipe.recv()
        if not isinstance(reply, Timing):
            raise RuntimeError(reply)
        return reply


def _serve(name: str, pipe: Connection, lock: AbstractContextManager[Any]) -> None:
    """Sends None when it has tuned, and then a Timing when it is asked; or the text of an error."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    @contextmanager
    def alone_on_the_gpu() -> Iterator[None]:
        with lock:
            yield
            torch.cuda.synchronize()

    # Candidates compile at the same time but are timed one at a time. Otherwise the processes would disturb each
    # other's timings, and keep a slower kernel than the peer deserves.
    tuner: Any = CachingAutotuner
    time_candidate: Callable[..., float] = tuner.bench
    tuner.bench = alone_on_the_gpu()(time_candidate)
    try:
        workload = WORKLOADS[name]
        formula = torch.compile(
            FORMULAS[workload.formula], mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
        )
        torch.cuda.synchronize()  # makes the context, which takes too long to do in turns
        with alone_on_the_gpu():
            problem = Problem(workload)
        formula(*problem.arguments.values())
        torch.cuda.empty_cache()
        pipe.send(None)
        pipe.recv()
        timing = time_on_gpu(TorchCall(formula, problem), problem)
        torch.cuda.empty_cache()
        pipe.send(timing)
        pipe.recv()  # closing a context would stall the GPU while others are timed
    except Exception as error:  # Inductor's exceptions share no other base
        pipe.send(f"{type(error).__name__}: {error}")
