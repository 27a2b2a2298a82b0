"""Forks workers, which run trials. The server itself never loads a kernel or starts CUDA, so forking it is safe."""

import ctypes
import os
import resource
import signal
import socket
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from ..._core import Error
from ..jobs import LastWords
from .operators import list_operators
from .rig import Rig


def serve(descriptor: int) -> NoReturn:
    control = socket.socket(fileno=descriptor)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)  # the only threads are NumPy's, which expect it
    with suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 2)[1]:
            if (worker := os.fork()) == 0:
                control.close()
                _work(*descriptors)
            os.setpgid(worker, worker)
            for each in descriptors:
                os.close(each)
            try:
                control.recv(1)  # the word to end it, or the end of the caller
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(worker, signal.SIGKILL)
                status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
            control.sendall(status.to_bytes(4, "little", signed=True))
    os._exit(0)


def _work(descriptor: int, stderr: int) -> NoReturn:
    try:
        os.set_inheritable(descriptor, False)
        os.dup2(stderr, 1)  # kernels may print, and the caller's stdout is for its results
        os.dup2(stderr, 2)
        connection = Connection(descriptor)
        environment, folder = connection.recv()
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        connection.send(True)

        rig = Rig(lambda problem: connection.send(LastWords(problem)))
        libc = ctypes.CDLL(None)
        while True:
            job = connection.recv()
            try:
                answer = list_operators(job) if isinstance(job, str) else rig.run(*job)
            except (Error, MemoryError) as error:
                connection.send(str(error) or "Out of memory. Smaller shapes may fit.")
            else:
                libc.fflush(None)
                connection.send(answer)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
