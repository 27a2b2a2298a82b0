"""Contenders are made in processes of their own, all at once, and then timed one at a time while the others sleep."""

import gc
import mmap
import os
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import onnxruntime
import torch

from ..harness.forks import forking_after
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing, WrongResultError
from .cases import CASES
from .contenders import Contender, Prepared, in_onnxruntime, in_torch
from .group import COMPILED, TUNED

_ROUNDS = 2
# The sessions of more would overfill the card.
_MODELS_AT_ONCE = 7
# A card that was idle keeps its boost clock for a moment, which flatters whoever is timed first.
_SECONDS_TO_POWER_LIMIT = 0.3
_SECONDS_A_TURN = 0.15
# Calls so short that this many end sooner leave the card far from that limit.
_MOST_CALLS = 400
_LARGEST_ERROR = 0.1
_MEMORY_FIGURES = {OURS: "megabytes", ONNXRUNTIME: "stock_megabytes"}


def measure(options: Namespace, recorder: Recorder, dtype: torch.dtype = torch.float16) -> None:
    recorder.note_versions(onnxruntime, torch)
    recorder.record.machine["flash_attention"] = "present" if _has_flash_attention() else "absent"
    for first in range(0, len(options.models), _MODELS_AT_ONCE):
        _measure_together(options.models[first : first + _MODELS_AT_ONCE], dtype, options, recorder)


def _measure_together(models: list[str], dtype: torch.dtype, options: Namespace, recorder: Recorder) -> None:
    jobs: dict[str, Callable[[], Prepared]] = {}
    for model in models:
        jobs[model] = partial(in_onnxruntime, model, options.peers, dtype)
        for batch in CASES[model].batches:
            for peer in {COMPILED, TUNED}.intersection(options.peers):
                jobs[f"{model} at batch {batch}, {peer}"] = partial(in_torch, model, batch, peer, dtype)
    deadline = time.monotonic() + options.patience
    workers = {label: _Worker(job) for label, job in jobs.items()}
    ready = {}
    for label, worker in workers.items():
        with recorder.step(label):
            recorder.record.missing += worker.answer(deadline - time.monotonic())
            ready[label] = worker

    samples: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for label, worker in [*ready.items()] * _ROUNDS:
        with recorder.step(f"timing {label}"):
            for (case, name), sample in worker.ask(_time_all).items():
                samples.setdefault((case, name), []).append(sample)
                microseconds, errors = zip(*samples[case, name], strict=True)
                recorder.add_timing(case, name, Timing(statistics.median(microseconds), relative_error=max(errors)))
    for label in models:
        with recorder.step(f"closing {label}"):
            for case, figures in ready[label].ask(_close).items():
                recorder.add_figures(case, **figures)
    for worker in workers.values():
        worker.stop()


class _Worker:
    def __init__(self, job: Callable[[], Prepared]) -> None:
        context = forking_after(__name__, "timm", "transformers.modeling_utils", "onnxscript")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(job, theirs))
        self._process.start()
        theirs.close()

    def ask(self, question: Callable[[Prepared], Any]) -> Any:
        self._pipe.send(question)
        return self.answer()

    def answer(self, seconds: float | None = None) -> Any:
        if not self._pipe.poll(None if seconds is None else max(seconds, 0)):
            self.stop()
            raise TimeoutError("it was not ready in time; --patience gives it more")
        if isinstance(answer := self._pipe.recv(), Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()


def _serve(job: Callable[[], Prepared], pipe: Connection) -> None:
    torch.set_num_threads(1)
    try:
        prepared = job()
        pipe.send(prepared.failures)
        while True:
            pipe.send(pipe.recv()(prepared))
    except Exception as error:  # the peers' exceptions share no other base, and some cannot be pickled
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))


def _time_all(prepared: Prepared) -> dict[tuple[str, str], tuple[float, float]]:
    return {(each.case, each.name): _time(each) for each in prepared.contenders}


def _time(contender: Contender) -> tuple[float, float]:
    """The median of one call and its wait, and the relative L2 error of the last call's result."""
    _time_calls(contender, _SECONDS_TO_POWER_LIMIT)
    contender.output.fill_(float("nan"))
    torch.cuda.synchronize()
    seconds = _time_calls(contender, _SECONDS_A_TURN)
    error = float((contender.output.float() - contender.expected).norm() / contender.expected.norm())
    if not error < _LARGEST_ERROR:
        raise WrongResultError(f"{contender.name} is off by {error:.3g} on {contender.case}")
    return 1e6 * statistics.median(seconds), error


def _time_calls(contender: Contender, in_all: float) -> list[float]:
    seconds: list[float] = []
    deadline = (start := time.perf_counter()) + in_all
    while start < deadline and len(seconds) < _MOST_CALLS:
        contender.run()
        seconds.append((end := time.perf_counter()) - start)
        start = end
    return seconds


def _close(prepared: Prepared) -> dict[str, dict[str, float]]:
    """A session never gives memory back while it is open, so what closing it frees is its peak."""
    for name, figure in _MEMORY_FIGURES.items():
        if not (case := next((each.case for each in prepared.contenders if each.name == name), None)):
            continue
        gc.collect()
        before, _ = torch.cuda.mem_get_info()
        prepared.contenders[:] = [each for each in prepared.contenders if each.name != name]
        gc.collect()
        prepared.figures[case][figure] = (torch.cuda.mem_get_info()[0] - before) / 1e6
    return prepared.figures


def _has_flash_attention() -> bool:
    if os.environ.get("ORT_DISABLE_FLASH_ATTENTION") == "1":
        return False
    library = Path(onnxruntime.__file__).parent / "capi" / "libonnxruntime_providers_cuda.so"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"flash_fwd_kernel") >= 0
