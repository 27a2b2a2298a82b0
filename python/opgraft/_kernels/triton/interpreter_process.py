"""The program that runs launches in Triton's interpreter.

It is a process of its own, because the interpreter must be chosen before Triton is imported, and then patches the
language so that nothing can be compiled. It imports no more of opgraft, so that it starts quickly.
"""

import contextlib
import functools
import linecache
import math
import os
import sys
import traceback
import types
from collections.abc import Iterable, Sequence
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter

_FILE_PREFIX = "<graft "
_GAP_BYTES = 1 << 40
_NAMED_ALIKE = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc rint fmod abs"
_LIBDEVICE: dict[str, Any] = {
    **{name: getattr(np, name) for name in _NAMED_ALIKE.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


class OutOfRangeError(Exception):
    pass


class BranchError(Exception):
    """A combining function has an `if` on its operands, so it takes only one element at a time."""


class Memory:
    """The launch's buffers, at made-up addresses so far apart that a stray pointer shows which one it came from."""

    def __init__(self) -> None:
        self.buffers: dict[str, NDArray[np.uint8]] = {}

    def address_of(self, name: str) -> int:
        return (list(self.buffers).index(name) + 1) * _GAP_BYTES

    def resolve(self, pointers: Any, mask: Any, verb: str) -> Any:
        """Real addresses for those that the mask selects."""
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        addresses = np.array(pointers.data).astype(np.int64)
        active = np.broadcast_to(True if mask is None else np.asarray(mask.data, bool), addresses.shape)
        owners = (addresses + _GAP_BYTES // 2) // _GAP_BYTES - 1
        named = list(self.buffers.items())
        for owner in np.unique(owners[active]):
            if not 0 <= owner < len(named):
                raise OutOfRangeError(f"{verb} through a pointer that belongs to none of its tensors")
            name, data = named[owner]
            chosen = active & (owners == owner)
            offsets = addresses[chosen] - self.address_of(name)
            if offsets.min() < 0:
                raise OutOfRangeError(f"{verb} before the start of {name}, at element {offsets.min() // width:,}")
            if (beyond := offsets[offsets + width > data.size]).size:
                raise OutOfRangeError(
                    f"{verb} past the end of {name}: element {beyond.min() // width:,} of {data.size // width:,}"
                    + (", with no mask" if active.all() else "")
                )
            addresses[chosen] = offsets + data.ctypes.data
        return interpreter.TensorHandle(addresses.astype(np.uint64), pointers.dtype)


MEMORY = Memory()


def check_accesses(builder: Any) -> None:
    def guard(method: str, verb: str, pointer_at: int, mask_at: int | None) -> None:
        original = getattr(builder, method)

        def guarded(*arguments: Any, **keywords: Any) -> Any:
            resolved = list(arguments)
            mask = None if mask_at is None else arguments[mask_at]
            resolved[pointer_at] = MEMORY.resolve(arguments[pointer_at], mask, verb)
            return original(*resolved, **keywords)

        setattr(builder, method, guarded)

    guard("create_masked_load", "reads", 0, 1)
    guard("create_masked_store", "writes", 0, 2)
    guard("create_atomic_rmw", "writes", 1, 3)
    guard("create_atomic_cas", "writes", 0, None)


def compute_in_bfloat16(builder: Any) -> None:
    """The interpreter holds bfloat16 as 16-bit integers, and would add and multiply them as such."""
    numpy_type, convert = interpreter._get_np_dtype, builder.create_fp_to_fp

    def cast(value: Any, to: Any) -> Any:
        return interpreter.TensorHandle(value.data.astype(interpreter._get_np_dtype(to)), to.scalar)

    def load(pointers: Any, mask: Any, other: Any, dtype: np.dtype[Any]) -> Any:
        bits = np.dtype(f"u{dtype.itemsize}")
        return native.load(pointers, mask, np.asarray(other, dtype).view(bits), bits).view(dtype)

    def store(pointers: Any, values: Any, mask: Any) -> Any:
        return native.store(pointers, np.asarray(values).view(f"u{values.itemsize}"), mask)

    native = interpreter._interpreter  # it knows only NumPy's own types
    interpreter._interpreter = types.SimpleNamespace(**vars(native) | {"load": load, "store": store})
    interpreter._get_np_dtype = lambda of: np.dtype(ml_dtypes.bfloat16) if of.scalar == tl.bfloat16 else numpy_type(of)
    builder.cast_impl = cast
    builder.create_fp_to_fp = lambda value, to, rounding: (
        cast(value, to) if tl.bfloat16 in (value.dtype.scalar, to.scalar) else convert(value, to, rounding)
    )
    builder.get_bf16 = lambda value: interpreter.TensorHandle(np.array([value], ml_dtypes.bfloat16), tl.bfloat16)


def loop_over_scalars() -> None:
    """Triton 3.6 turns a loop's bound into an integer in a way that NumPy 2.4 forbids."""
    patch = interpreter._patch_lang_tensor

    def patch_index_too(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too


def combine_whole_blocks() -> None:
    """The interpreter calls the function of a scan or a reduction once for each element, where log n calls will do."""

    def refuse(_: Any) -> bool:
        raise BranchError

    def scanned(operation: Any, tensors: Sequence[Any], axis: int) -> list[Any]:
        """The Hillis-Steele scan. Blocks keep their shapes, which must be powers of two."""
        blocks = [each.handle.data for each in tensors]

        def typed(arrays: Iterable[Any]) -> list[Any]:
            return [operation.to_tensor(array, each.dtype) for array, each in zip(arrays, tensors, strict=True)]

        positions = np.indices(blocks[0].shape, sparse=True)[axis]
        for step in (1 << bit for bit in range((positions.size - 1).bit_length())):
            earlier = [np.take(block, np.maximum(positions.ravel() - step, 0), axis) for block in blocks]
            with mock.patch.object(tl.tensor, "__bool__", refuse):
                results = operation.combine_fn.fn(*typed(earlier), *typed(blocks))
            results = results if isinstance(results, tuple) else (results,)
            values = [each.handle.data if isinstance(each, tl.tensor) else each for each in results]
            blocks = [np.where(positions < step, *pair) for pair in zip(blocks, values, strict=True)]
        return typed(blocks)

    def scan(self: Any, tensors: Sequence[Any]) -> Any:
        with contextlib.suppress(BranchError):
            return scanned(self, tensors, self.axis)
        return scan_elements(self, tensors)

    def reduce(self: Any, tensors: Sequence[Any]) -> Any:
        with contextlib.suppress(BranchError):
            flat, axis = self.unravel(tensors, self.axis)
            # NumPy's own reductions give the shape, with and without an axis and keep_dims.
            shape = np.shape(np.any(tensors[0].handle.data, self.axis, keepdims=self.keep_dims))
            last = [np.take(each.handle.data, -1, axis).reshape(shape) for each in scanned(self, flat, axis)]
            return [self.to_tensor(array, each.dtype) for array, each in zip(last, tensors, strict=True)]
        return reduce_elements(self, tensors)

    scan_elements, reduce_elements = interpreter.ScanOps.generic_scan, interpreter.ReduceOps.generic_reduce
    interpreter.ScanOps.generic_scan, interpreter.ReduceOps.generic_reduce = scan, reduce


def provide_libdevice() -> None:
    """The interpreter has none of it. NumPy stands in for the functions of floats, and the rest say that they lack."""

    def stand_in(name: str) -> Any:
        def function(*arguments: Any) -> Any:
            if name not in _LIBDEVICE:
                raise NotImplementedError(f"libdevice.{name} needs a GPU")
            tensors = [each for each in arguments if isinstance(each, tl.tensor)]
            widest = max(tensors, key=lambda each: (each.dtype.is_floating(), each.handle.data.size))
            values = [each.handle.data if isinstance(each, tl.tensor) else each for each in arguments]
            result = _LIBDEVICE[name](*(np.asarray(value, np.float64) for value in values))
            handle = interpreter.TensorHandle(result.astype(widest.handle.data.dtype), widest.dtype)
            return tl.tensor(handle, widest.type)

        return function

    for module in (libdevice, cuda_libdevice):
        for name, value in list(vars(module).items()):
            if isinstance(value, types.FunctionType) and not name.startswith("_"):
                setattr(module, name, stand_in(name))


@functools.cache
def load_module(source: str) -> types.ModuleType:
    name = f"{_FILE_PREFIX}{len(sys.modules)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)  # Triton reads the text back
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile(source, name, "exec"), module.__dict__)
    return module


def as_tensor(type_name: str, argument: str | bytes) -> Any:
    dtype = tl.str_to_ty(type_name, None)
    if isinstance(argument, str):
        data = np.array([MEMORY.address_of(argument)], np.uint64)
    else:
        data = np.frombuffer(argument, interpreter._get_np_dtype(dtype)).copy()
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def launch(source: str, grid: tuple[int, ...], arguments: list[str | bytes]) -> None:
    """An argument is a buffer's name or a scalar's bytes. Those past the function's own are the hidden ones."""
    module = load_module(source)
    passed = zip(module.PARAMETERS.items(), arguments, strict=False)
    module.KERNEL[grid](**{name: as_tensor(kind, value) for (name, kind), value in passed}, **module.CONSTANTS)


def describe(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(_FILE_PREFIX)]
    place = f", in `{frames[-1].line}`" if frames and frames[-1].name != "<module>" else ""
    if isinstance(error, OutOfRangeError):
        return f"program {list(interpreter.interpreter_builder.grid_idx)} {error}{place}"
    return f"Triton's interpreter cannot run the kernel: {type(error).__name__}: {error}{place}"


def serve(descriptor: int) -> None:
    os.dup2(2, 1)  # kernels may print
    np.seterr(all="ignore")
    check_accesses(interpreter.interpreter_builder)
    compute_in_bfloat16(interpreter.interpreter_builder)
    loop_over_scalars()
    combine_whole_blocks()
    provide_libdevice()
    with Connection(descriptor) as parent, contextlib.suppress(EOFError, ConnectionError):
        while True:
            source, grid, arguments, MEMORY.buffers = parent.recv()
            parent.send(None)
            try:
                launch(source, grid, arguments)
                parent.send(MEMORY.buffers)
            except Exception as error:  # anything that the kernel raises is its verdict
                parent.send(describe(error))
