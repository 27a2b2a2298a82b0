"""Child processes, for work that may crash or hang: hosts, kernels and the profiler."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from ._core import Error
from ._messages import progress, progress_to

_Result = TypeVar("_Result")


class Crashed(Error):
    def __init__(self, status: int) -> None:
        super().__init__(f"The child process crashed or did not start, with exit status {status}.")
        self.status = status


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Blocking ones, which a `Connection` needs, even where the caller has set a default timeout for sockets."""
    pair = socket.socketpair()
    for each in pair:
        each.setblocking(True)
    return pair


def start(
    module: str, *, environment: Mapping[str, str] | None = None, is_quiet: bool = False, gets_signals: bool = False
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """A process that calls the module's `serve` with the descriptor of a socket, and our end of that."""
    ours, theirs = socket_pair()
    # The caller's own search path, so that the same opgraft runs, and nothing from the current folder.
    script = f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from {module} import serve"
    with theirs:
        try:
            return subprocess.Popen(
                [sys.executable, "-c", f"{script}; serve({theirs.fileno()})"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if is_quiet else None,
                env={**os.environ, **(environment or {})},
                pass_fds=[theirs.fileno()],
                start_new_session=not gets_signals,  # Ctrl-C is for the caller
            ), ours
        except OSError as error:
            ours.close()
            raise Error(f"Cannot start {sys.executable}: {error.strerror}.") from error


def apart(
    job: Callable[..., Iterator[_Result]], *arguments: Any, patience: float = 600, is_quiet: bool = False
) -> Iterator[_Result]:
    """What `job` yields in a child, as it comes. Raises Error if it fails, dies, or is silent for `patience` s."""
    child, ours = start(__name__, is_quiet=is_quiet)
    try:
        with Connection(ours.detach()) as connection:
            connection.send((job, arguments))
            while connection.poll(patience):
                kind, content = connection.recv()
                if kind == "result":
                    yield content
                elif kind == "progress":
                    progress(content[0])(*content[1:3])
                elif kind == "error":
                    raise Error(content)
                else:
                    return
        raise Error(f"The child process did not answer in {patience:.0f} s.")
    except (EOFError, OSError) as error:
        child.kill()
        raise Crashed(child.wait()) from error
    finally:
        child.kill()
        child.wait()


def serve(descriptor: int) -> None:
    parent = Connection(descriptor)
    try:
        job, arguments = parent.recv()
        with progress_to(lambda *state: parent.send(("progress", state))):
            for result in job(*arguments):
                parent.send(("result", result))
        parent.send(("end", None))
    except Exception as error:
        parent.send(("error", str(error) if isinstance(error, Error) else repr(error)))
    finally:
        os._exit(0)  # or CUPTI would call back into a Python that is shutting down
