"""The torch.compile peer. Tuning it takes far longer than timing it, so each workload has a process of its own."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from unittest.mock import patch

import torch

from ..harness.calls import TorchCall
from ..harness.clocks import time_on_gpu
from ..harness.files import locked
from ..harness.forks import forking_after
from ..harness.record import Timing
from .cases import CASES
from .formulas import FORMULAS
from .problem import FormulaProblem

_SECONDS_TO_TUNE = 600
_KEPT_CORES = 2


@dataclass(frozen=True)
class _Cores:
    """Some are kept for the process that is on the GPU. If it is late with a launch, it misjudges a short kernel."""

    every: set[int]
    for_compiling: set[int]
    for_timing: set[int]

    @classmethod
    def divide(cls) -> "_Cores":
        every = os.sched_getaffinity(0)
        kept = set(sorted(every)[: min(len(every) // 4, _KEPT_CORES)])
        return cls(every, every - kept, kept or every)


class Tuners:
    """The processes tune at once. Each then waits until it is asked to time its kernel, on an idle GPU."""

    def __init__(self, names: Iterable[str]) -> None:
        context = forking_after(__name__)
        self._lock = tempfile.TemporaryDirectory()
        self._processes = []
        self._cores = _Cores.divide()
        os.sched_setaffinity(0, self._cores.for_compiling)  # new processes and threads inherit this
        self._pipes: dict[str, Connection] = {}
        for name in names:
            self._pipes[name], theirs = context.Pipe()
            arguments = name, theirs, Path(self._lock.name), self._cores
            self._processes.append(context.Process(target=_serve, args=arguments))
            self._processes[-1].start()
            theirs.close()
        self._deadline = time.monotonic() + _SECONDS_TO_TUNE

    def __enter__(self) -> "Tuners":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            process.kill()
        self._lock.cleanup()

    def wait(self) -> None:
        """Stops those that are late, which would otherwise use the GPU while others are timed."""
        for process, (name, pipe) in zip(self._processes, list(self._pipes.items()), strict=True):
            if not pipe.poll(max(self._deadline - time.monotonic(), 0)):
                process.kill()
                del self._pipes[name]
        os.sched_setaffinity(0, self._cores.every)

    def time(self, name: str) -> Timing:
        if name not in self._pipes:
            raise TimeoutError(f"it was not tuned within {_SECONDS_TO_TUNE} seconds")
        pipe = self._pipes[name]
        reply = pipe.recv()
        if reply is None:
            pipe.send(None)
            reply = pipe.recv()
        if not isinstance(reply, Timing):
            raise RuntimeError(reply)
        return reply


class _Turn:
    """A process's turn to be alone on the GPU."""

    def __init__(self, lock: Path, cores: _Cores) -> None:
        self._lock, self._cores = lock, cores
        self._held: ExitStack | None = None

    @contextmanager
    def holding(self, holds: bool) -> Iterator[None]:
        held = self._held is not None
        self._set(holds)
        try:
            yield
        finally:
            self._set(held)

    def _set(self, holds: bool) -> None:
        if holds and self._held is None:
            self._held = ExitStack()
            self._held.enter_context(locked(self._lock))
            os.sched_setaffinity(0, self._cores.for_timing)
            self._held.callback(os.sched_setaffinity, 0, self._cores.for_compiling)
        elif not holds and self._held is not None:
            with self._held:
                self._held = None
                torch.cuda.synchronize()


@contextmanager
def _taking_turns(turn: _Turn) -> Iterator[None]:
    """Candidates compile at the same time, but only one process at a time runs any.

    Otherwise the processes would disturb each other's timings, and keep a slower kernel than the peer deserves.
    """
    from torch._inductor.output_code import CompiledFxGraph
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    with ExitStack() as patches:
        for owner, method, holds in [
            (CompiledFxGraph, "__call__", True),
            (CachingAutotuner, "bench", True),
            (CachingAutotuner, "_precompile_config", False),
        ]:
            patches.enter_context(patch.object(owner, method, turn.holding(holds)(getattr(owner, method))))
        yield


def _serve(name: str, pipe: Connection, lock: Path, cores: _Cores) -> None:
    """Sends None when it has tuned, and then a Timing when it is asked; or the text of an error."""
    try:
        case = CASES[name]
        formula = torch.compile(
            FORMULAS[case.formula], mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
        )
        with locked(lock, shared=True):  # making a context stalls the GPU, but takes too long to do in turns
            problem = FormulaProblem(case)
            torch.cuda.synchronize()
        call = TorchCall(formula, *problem.arguments.values())
        with _taking_turns(_Turn(lock, cores)):
            call()
        with locked(lock):
            call.forget()
            torch.cuda.empty_cache()
        os.sched_setaffinity(0, cores.every)
        pipe.send(None)
        pipe.recv()
        timing = time_on_gpu(call, problem.check)
        call.forget()
        torch.cuda.empty_cache()
        pipe.send(timing)
    except Exception as error:  # Inductor's exceptions share no other base
        pipe.send(f"{type(error).__name__}: {error}")
    pipe.recv()  # closing a context would stall the GPU while others are timed
