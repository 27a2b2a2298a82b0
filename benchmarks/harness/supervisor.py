"""Runs a group in a process of its own, so that its GPU memory goes with it, and a crash or a hang ends only that."""

import json
import multiprocessing
import os
import signal
import threading
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from .group import Group
from .record import Record, Recorder


def run_apart(group: Group, options: Namespace, machine: dict[str, str], output: Path) -> Record:
    """Leaves the record in `output` too."""
    record = Record(machine)
    record.write(output)
    worker = multiprocessing.get_context("spawn").Process(target=_work, args=(group.package, options, record, output))
    worker.start()
    assert worker.pid is not None
    try:
        worker.join(options.time_limit)
        status = worker.exitcode
    finally:
        worker.kill()
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)  # its helpers must not share the GPU with the next group
        worker.join()

    record = Record.from_dict(json.loads(output.read_text(encoding="utf-8")))
    if status is None:
        record.failures.append(f"the group was stopped after {options.time_limit} seconds; --time-limit gives it more")
    elif status:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        record.failures.append(f"the group's process died: {cause}")
    record.write(output)
    return record


def _work(package: str, options: Namespace, record: Record, output: Path) -> None:
    os.setsid()
    threading.Thread(target=_die_with_supervisor, daemon=True).start()
    # Our few kernels compile sooner than Inductor's pool of workers starts. PyTorch reads this on import.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    recorder = Recorder(record, output)
    with recorder.step(package):
        import_module(f"{package}.measure").measure(options, recorder)


def _die_with_supervisor() -> None:
    supervisor = multiprocessing.parent_process()
    assert supervisor is not None
    supervisor.join()
    os.killpg(0, signal.SIGKILL)
