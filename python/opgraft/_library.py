"""The library that a host loads to run grafts, and the few C functions that it exports besides."""

import ctypes
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from . import _core
from ._core import Error

_MESSAGE_CAPACITY = 4096
_session_tags = itertools.count(1)


def check_host(host: str) -> None:
    if host == "tensorrt":
        raise Error("The host 'tensorrt' is not supported in this version. Use 'onnxruntime'.")
    if host != "onnxruntime":
        raise Error(f"Unknown host {host!r}. Use 'onnxruntime'.")


def library_path(host: str = "onnxruntime") -> str:
    """The path of the library that runs grafts in `host`, for `SessionOptions.register_custom_ops_library`."""
    check_host(host)
    path = Path(_core.__file__).parent / "lib" / f"libopgraft_{host}.so"
    if not path.is_file():
        raise Error(f"This installation lacks {path}. Install opgraft again.")
    return str(path)


def launch_count() -> int:
    """How many kernels the library has launched in this process. It tells our kernels from the fallback."""
    return int(_exports().opgraft_launch_count())


def new_session_tag() -> int:
    return next(_session_tags)


@contextmanager
def tagging(tag: int) -> Iterator[None]:
    """Kernels that this thread creates inside the block report their faults under `tag`."""
    _exports().opgraft_set_session_tag(tag)
    try:
        yield
    finally:
        _exports().opgraft_set_session_tag(0)


def take_fault(tag: int) -> str | None:
    message = ctypes.create_string_buffer(_MESSAGE_CAPACITY)
    if _exports().opgraft_take_fault(tag, message, _MESSAGE_CAPACITY) == 0:
        return None
    return message.value.decode(errors="replace")


@cache
def _exports() -> ctypes.CDLL:
    library = ctypes.CDLL(library_path())
    library.opgraft_set_session_tag.argtypes = [ctypes.c_uint64]
    library.opgraft_set_session_tag.restype = None
    library.opgraft_take_fault.argtypes = [ctypes.c_uint64, ctypes.c_char_p, ctypes.c_size_t]
    library.opgraft_take_fault.restype = ctypes.c_size_t
    library.opgraft_launch_count.argtypes = []
    library.opgraft_launch_count.restype = ctypes.c_uint64
    return library
