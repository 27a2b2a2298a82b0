"""Compiles one specialisation of a Triton function for one architecture. This needs no GPU and no PyTorch."""

import hashlib
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler import ASTSource
from triton.runtime.errors import PTXASError

from ..._core import Error
from ..._model.arrays import round_up
from ..._toolchain import most_shared_bytes
from ..language import MachineError
from .cache import guarded_cache, require_whole

WARP_THREADS = 32
POINTER_BYTES = 8
DIVISIBILITY = 16
"""The only promise that Triton's own launcher makes: of an address in bytes, and of an integer."""

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "allow_tf32")

_KILLED = (-signal.SIGINT, -signal.SIGTERM, -signal.SIGKILL)

# Before Python 3.11.8, `ast.parse` fails at random when two threads are in it. Only Triton's front end parses, and it
# holds the GIL anyway.
_FRONT_END = threading.Lock()


@dataclass(frozen=True)
class Specialisation:
    """Everything that decides a function's machine code, but for the architecture."""

    types: tuple[tuple[str, str], ...]
    """The parameters that are passed at run time, with Triton's names for their types."""
    constants: tuple[tuple[str, Any], ...]
    divisible: frozenset[str]
    options: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Binary:
    architecture: int
    entry: str
    cubin: bytes
    ptx: str
    specific: bool
    """Whether it suits that architecture alone, as sm_90a does."""
    assembler: tuple[int, int]
    threads: int
    cluster: int
    shared_bytes: int
    scratch_bytes: int
    """Global memory for each block, which the first hidden parameter points to."""
    hidden_pointers: int


class _Keyed(Exception):
    pass


class _Source(ASTSource):  # type: ignore[misc, unused-ignore]
    """Its key in the cache is what the front end makes of it, since Triton's own key misses some edits.

    So its first compilation only finds that key, and ends with _Keyed.
    """

    _key = ""

    def __init__(self, function: Any, specialisation: Specialisation) -> None:
        types = dict(specialisation.types)
        super().__init__(
            function,
            signature={name: types.get(name, "constexpr") for name in function.arg_names},
            constexprs=dict(specialisation.constants),
            attrs={
                (index,): [["tt.divisibility", DIVISIBILITY]]
                for index, name in enumerate(function.arg_names)
                if name in specialisation.divisible
            },
        )

    def hash(self) -> str:
        return self._key

    def make_ir(self, *arguments: Any, **named: Any) -> Any:
        with _FRONT_END:
            module = super().make_ir(*arguments, **named)
        if not self._key:
            self._key = hashlib.sha256(str(module).encode()).hexdigest()
            raise _Keyed
        return module


def type_bytes(name: str) -> int:
    return POINTER_BYTES if name.startswith("*") else max(1, int(name.lstrip("fpbiu")) // 8)


@contextmanager
def settings() -> Iterator[None]:
    """For all compilation: line tables would triple a model's code, and put the builder's paths in it."""
    with triton.knobs.compilation.scope(), guarded_cache():
        triton.knobs.compilation.disable_line_info = True
        yield


def compile_binary(function: Any, specialisation: Specialisation, architecture: int) -> Binary:
    source, options = _Source(function, specialisation), _compiler_options(dict(specialisation.options))
    target = GPUTarget("cuda", architecture, WARP_THREADS)
    try:
        with suppress(_Keyed):
            triton.compile(source, target, options)
        compiled = triton.compile(source, target, options)
        require_whole(compiled.asm["cubin"])  # the cache manager may be the user's
    except Exception as error:  # Triton's front end, MLIR and ptxas share no other base
        if fault := _fault_of_machine(error):
            raise MachineError(
                f"compiling for sm_{architecture} was cut short ({type(fault).__name__}: {fault}). Check the machine's "
                "memory and the room in TMPDIR, and build again"
            ) from error
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        raise Error(f"Triton cannot compile it for sm_{architecture}: {error}{cause}") from error

    metadata, ptx = compiled.metadata, compiled.asm["ptx"]
    if metadata.shared > most_shared_bytes(architecture):
        raise Error(
            f"it needs {metadata.shared:,} bytes of shared memory, and sm_{architecture} has "
            f"{most_shared_bytes(architecture):,}. Use smaller blocks or fewer stages, or leave that architecture out"
        )
    if getattr(metadata, "profile_scratch_size", 0):
        raise Error("it is instrumented for Triton's profiler. Unset TRITON_INSTRUMENTATION_MODE")
    major, minor = get_ptxas(architecture).version.split(".")
    return Binary(
        architecture=architecture,
        entry=metadata.name,
        cubin=compiled.asm["cubin"],
        ptx=ptx,
        specific=re.search(r"^\.target sm_\d+[af]", ptx, re.MULTILINE) is not None,
        assembler=(int(major), int(minor)),
        threads=metadata.num_warps * WARP_THREADS,  # warp specialisation raises it above what was asked for
        cluster=metadata.num_ctas,
        shared_bytes=metadata.shared,
        scratch_bytes=round_up(metadata.global_scratch_size, metadata.global_scratch_align or 1),
        hidden_pointers=_count_hidden_pointers(ptx, [type_bytes(name) for _, name in specialisation.types]),
    )


def _fault_of_machine(error: BaseException | None) -> BaseException | None:
    """Triton wraps whatever goes wrong in errors of its own, which blame the kernel."""
    while error is not None:
        is_killed = isinstance(error, subprocess.CalledProcessError) and error.returncode in _KILLED
        # ptxas has one exit status for every failure, so only its text tells.
        is_starved = isinstance(error, PTXASError) and "Memory allocation failure" in str(error)
        if is_killed or is_starved or isinstance(error, OSError | MemoryError | SystemError):
            return error
        error = error.__cause__ or error.__context__
    return None


def _compiler_options(chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Fusion is spelled out, because its default changes between Triton's releases."""
    options = {"enable_fp_fusion": True, **chosen}
    if not options.pop("allow_tf32", True):
        options |= {"default_dot_input_precision": "ieee", "allowed_dot_input_precisions": ("ieee", "tf32x3")}
    return options


def _count_hidden_pointers(ptx: str, expected: list[int]) -> int:
    """Checks the entry's parameters against those that we will pass. How many follow them depends on the release."""
    entry = re.search(r"\.entry \w+\((.*?)\)", ptx, re.DOTALL)
    parameters = re.findall(r"\.param\b.*?\.[subf](\d+)\b[^,\[]*(?:\[(\d+)\])?", entry[1] if entry else "")
    found = [int(bits) // 8 * int(count or 1) for bits, count in parameters]
    hidden = len(found) - len(expected)
    if hidden < 0 or found != expected + [POINTER_BYTES] * hidden:
        raise Error(
            f"Triton {triton.__version__} gave it parameters of {found} bytes, where {expected} and then pointers were "
            "expected. This release of Triton is not supported"
        )
    return hidden
