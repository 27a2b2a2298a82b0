"""Leads from a graft back to its declaration, and calls a reference that is written in NumPy or PyTorch."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .._arrays import Array, numpy_type, onnx_type, shape_text
from .._core import Error
from .._grafts import Graft
from .._messages import counted
from .binding import Bound, InputType, fixed_sizes
from .declaration import Kernel
from .digest import digest_of
from .fallback import is_onnx_reference

_built_here: dict[tuple[bytes, str], Kernel] = {}


def remember(payload: bytes, digest: str, kernel: Kernel) -> None:
    _built_here[hashlib.sha256(payload).digest(), digest] = kernel


def declaration_of(graft: Graft, kernels: Sequence[Kernel] = ()) -> Kernel | None:
    """The one of `kernels` that the graft was built from, or else the one that this process built it from."""
    if graft.declared is None:
        return None
    domain, _, op_type = graft.declared.op.rpartition("::")
    candidates = [kernel for kernel in kernels if kernel.declares(domain, op_type)]
    if not candidates:
        own = _built_here.get((hashlib.sha256(graft.payload).digest(), graft.declared.digest))
        if own is None or graft.emulable:
            return own
        candidates = [own]  # the globals that a Triton function reads may have changed since
    shapes = [tensor["shape"] for tensor in graft.description["inputs"]]
    inputs = list(zip(graft.program.input_dtypes, shapes, strict=True))
    refusals = []
    for kernel in candidates:
        try:
            if digest_of(_bind(graft, kernel, inputs)) == graft.declared.digest:
                return kernel
        except Error as error:
            refusals.append(error)
    if len(refusals) == len(candidates):
        raise Error(f"Graft {graft.name!r} does not suit the declaration of {op_type}: {refusals[0]} Build it again.")
    raise Error(
        f"Graft {graft.name!r} is out of date: the source, launches or tensors in the declaration of {op_type} differ "
        "from those that it was built with. Build it again from the original model."
    )


def bound_to(graft: Graft, kernel: Kernel, arrays: Sequence[Array]) -> Bound:
    return _bind(graft, kernel, [(onnx_type(array), array.shape) for array in arrays])


def python_reference(graft: Graft, kernel: Kernel) -> Callable[[Sequence[Array]], list[Array]] | None:
    if kernel.reference is None or is_onnx_reference(kernel.reference):
        return None
    return lambda arrays: call_reference(bound_to(graft, kernel, arrays), arrays)


def call_reference(bound: Bound, arrays: Sequence[Array]) -> list[Array]:
    """`arrays` are the inputs that are present. The results have the outputs' types and shapes."""
    kernel = bound.kernel
    present = {tensor.name: array for tensor, array in zip(bound.inputs, arrays, strict=True)}
    attributes = _accepted(kernel.reference, bound.attributes)

    def call(convert: Callable[[Array], Any]) -> Any:
        inputs = [convert(present[name].copy()) if name in present else None for name in kernel.inputs]
        with np.errstate(all="ignore"):
            return kernel.reference(*inputs, **attributes)

    # Nothing tells which library a function is written for, short of calling it.
    failures = []
    for library, convert in (("NumPy arrays", np.asarray), ("PyTorch tensors", _to_torch))[
        : 1 + ("torch" in sys.modules)
    ]:
        try:
            results = call(convert)
        except Exception as error:
            failures.append(f"on {library} with {type(error).__name__}: {str(error).partition(chr(10))[0]}")
        else:
            return _checked(bound, results if isinstance(results, tuple | list) else [results])
    raise Error(f"The reference of {kernel.op!r} failed {', and '.join(failures)}")


def _bind(graft: Graft, kernel: Kernel, present: Sequence[InputType]) -> Bound:
    assert graft.declared is not None
    inputs: list[InputType | None] = list(present)
    for position in graft.declared.absent:
        inputs.insert(position, None)
    return Bound(kernel, inputs, graft.declared.attributes)


def _accepted(function: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes that the function has parameters for. Others may only tune the launch."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters
    except (TypeError, ValueError):
        return attributes
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in attributes.items() if takes_all or name in parameters}


def _checked(bound: Bound, results: Sequence[Any]) -> list[Array]:
    subject = f"The reference of {bound.kernel.op!r}"
    if len(results) != len(bound.outputs):
        raise Error(f"{subject} returns {counted(len(results), 'value')}, for {counted(len(bound.outputs), 'output')}.")
    arrays = []
    for result, output in zip(results, bound.outputs, strict=True):
        array = _from_torch(result) if hasattr(result, "detach") else np.asarray(result)
        if result is None or array.shape != output.shape:
            found = "None" if result is None else f"the shape {shape_text(array.shape)}"
            raise Error(f"{subject} returns {found} for {output}, of shape {shape_text(fixed_sizes(output.shape))}.")
        with np.errstate(all="ignore"):
            arrays.append(array.astype(numpy_type(output.dtype)))
    return arrays


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array)


def _from_torch(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    return np.asarray((tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy())
