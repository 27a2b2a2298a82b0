"""The torch.compile peer. Tuning it takes far longer than timing it, so processes first fill Inductor's cache."""

import fcntl
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .formulas import FORMULAS, Formula
from .problem import Problem
from .workloads import WORKLOADS, Workload

_SECONDS_TO_TUNE = 240


def compiled(workload: Workload) -> Formula:
    formula: Formula = torch.compile(
        FORMULAS[workload.formula], mode="max-autotune-no-cudagraphs", dynamic=False, fullgraph=True
    )
    return formula


def fill_cache(names: Iterable[str]) -> None:
    """A workload that fails here is compiled when it is timed, and reports its error then."""

    def tune(name: str) -> None:
        try:
            command = [sys.executable, "-m", __name__, name, lock.name]
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=_SECONDS_TO_TUNE)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
            print(f"{name} was not tuned in advance: {str(error.stderr)[-500:]}", file=sys.stderr)

    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(tune, names))


@contextmanager
def _alone_on_the_gpu(lock: Path) -> Iterator[None]:
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
        torch.cuda.synchronize()


def _tune(workload: Workload, lock: Path) -> None:
    # Candidates compile at the same time but are timed one at a time. Otherwise the processes would disturb each
    # other's timings, and the cache would keep a slower kernel than the peer deserves.
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    tuner: Any = CachingAutotuner
    time_candidate: Callable[..., float] = tuner.bench
    tuner.bench = _alone_on_the_gpu(lock)(time_candidate)

    with _alone_on_the_gpu(lock):
        problem = Problem(workload)
    compiled(workload)(*problem.arguments.values())
    torch.cuda.synchronize()


if __name__ == "__main__":
    _tune(WORKLOADS[sys.argv[1]], Path(sys.argv[2]))
