"""The process in which kernels run, so that one which crashes, hangs or kills its CUDA context still gets a report.

Starting Python takes a second, and forking the caller is unsafe once it has threads or CUDA. So one server is started
for each calling process, and it forks a fresh worker whenever one is wanted (see `child.server`).
"""

import atexit
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

from .._core import Error
from .._model.arrays import Array
from .._processes import socket_pair, start
from .jobs import Form, LastWords, Outcome, Problem, Sides, Target, Trial

_SECONDS_TO_START = 300


class _Server:
    """Has at most one worker at a time. It ends when its socket closes, and so never outlives this process."""

    def __init__(self) -> None:
        self.setting = _setting()
        self._process, self._socket = start(f"{__package__}.child.server")

    @property
    def usable(self) -> bool:
        return self.setting == _setting() and self._process.poll() is None

    def start_worker(self) -> Connection:
        ours, theirs = socket_pair()
        with theirs:
            socket.send_fds(self._socket, [b"s"], [theirs.fileno(), 2])
        return Connection(ours.detach())

    def end_worker(self) -> int:
        """Returns its exit status, or minus the signal that ended it."""
        with suppress(OSError):
            self._socket.sendall(b"e")
            return int.from_bytes(self._socket.recv(4), "little", signed=True)
        return 0

    def close(self) -> None:
        self._socket.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


_idle_servers: list[_Server] = []


def _setting() -> tuple[int, str | None]:
    """What a server cannot take on after its start. A fork of this process needs its own."""
    return os.getpid(), os.environ.get("LD_LIBRARY_PATH")


@atexit.register
def _close_servers() -> None:
    while _idle_servers:
        _idle_servers.pop().close()


def _take_server() -> _Server:
    with suppress(IndexError):
        while not (server := _idle_servers.pop()).usable:
            server.close()
        return server
    return _Server()


class Worker:
    """A context manager. The process is replaced after anything that may have damaged it."""

    def __init__(self, timeout: float) -> None:
        if not timeout > 0:
            raise Error(f"The timeout must be more than 0 seconds, not {timeout}.")
        self.timeout = timeout
        self._server = _take_server()
        self._connection: Connection | None = None

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, interruption: object, *_: object) -> None:
        if interruption is KeyboardInterrupt:
            self._server.close()
        else:
            self.retire()
            _idle_servers.append(self._server)

    def run(
        self, target: Target, inputs: Sequence[Array | Form], trial: Trial, timeout: float | None = None
    ) -> Outcome:
        """Raises Error where the trial could not be set up, which says nothing about the kernel."""
        outcome = self._ask((target, inputs, trial), min(timeout or self.timeout, self.timeout))
        assert isinstance(outcome, Outcome)
        if outcome.problem and outcome.problem.kind != "error":
            self.retire()
        return outcome

    def list_operators(self, library: str) -> Sides:
        sides = self._ask(library, self.timeout)
        if isinstance(sides, Outcome):
            raise Error(f"Cannot load {library}: {sides.problem and sides.problem.text}.")
        return sides

    def _ask(self, job: object, timeout: float) -> Outcome | Sides:
        connection = self._connection or self._connect()
        last_words = None
        try:
            connection.send(job)
            while connection.poll(min(timeout, 1e6)):
                answer: Outcome | Sides | LastWords | str = connection.recv()
                if isinstance(answer, str):
                    raise Error(answer)
                if not isinstance(answer, LastWords):
                    return answer
                last_words = answer.problem
        except (EOFError, ConnectionError):
            ending = _ending(self.retire())
            return Outcome(last_words or Problem("crash", f"it ends the process with {ending}"))
        self.retire()
        return hung(timeout)

    def retire(self) -> int:
        if self._connection is None:
            return 0
        status = self._server.end_worker()
        self._connection.close()
        self._connection = None
        return status

    def _connect(self) -> Connection:
        with suppress(EOFError, OSError):
            self._connection = self._server.start_worker()
            self._connection.send((dict(os.environ), os.getcwd()))  # noqa: PTH109
            if self._connection.poll(_SECONDS_TO_START) and self._connection.recv():
                return self._connection
        raise Error(f"verify runs kernels in a child process, but {sys.executable} did not start one.")


def hung(timeout: float) -> Outcome:
    text = f"it hangs: a run took more than {timeout:g} s. Look for a loop that never ends, or raise --timeout"
    return Outcome(Problem("hang", text))


def _ending(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"the signal {signal.Signals(-status).name}"
