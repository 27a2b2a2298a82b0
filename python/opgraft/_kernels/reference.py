"""Calls a declaration's reference that is written in NumPy or PyTorch."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .._core import Error
from .._messages import counted
from .._model.arrays import Array, numpy_type, shape_text
from .._model.grafts import Graft
from .binding import Bound
from .declaration import Declaration
from .fallback import is_onnx_reference
from .origin import bound_to


def python_reference(graft: Graft, kernel: Declaration) -> Callable[[Sequence[Array]], list[Array]] | None:
    if kernel.reference is None or is_onnx_reference(kernel.reference):
        return None
    return lambda arrays: call_reference(bound_to(graft, kernel, arrays), arrays)


def call_reference(bound: Bound, arrays: Sequence[Array]) -> list[Array]:
    """`arrays` are the inputs that are present. The results have the outputs' types and shapes; counts follow."""
    kernel = bound.kernel
    present = {tensor.name: array for tensor, array in zip(bound.inputs, arrays, strict=True)}
    attributes = _accepted(kernel.reference, bound.attributes)

    def call(convert: Callable[[Array], Any]) -> Any:
        inputs = [convert(present[name].copy()) if name in present else None for name in kernel.inputs]
        with np.errstate(all="ignore"):
            return kernel.reference(*inputs, **attributes)

    # Nothing tells which library a function is written for, short of calling it.
    failures = []
    for library, convert in (("NumPy arrays", np.asarray), ("PyTorch tensors", to_torch))[
        : 1 + ("torch" in sys.modules)
    ]:
        try:
            results = call(convert)
        except Exception as error:
            failures.append(f"on {library} with {type(error).__name__}: {str(error).partition(chr(10))[0]}")
        else:
            return _checked(bound, results if isinstance(results, tuple | list) else [results])
    raise Error(f"The reference of {kernel.op!r} failed {', and '.join(failures)}")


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
    if len(results) != (wanted := len(bound.kernel.outputs)):
        raise Error(f"{subject} returns {counted(len(results), 'value')}, for {counted(wanted, 'output')}.")
    arrays, counts = [], dict[int, int]()
    for result, output, exact in zip(results, bound.outputs, bound.exact_sizes, strict=False):
        array = from_torch(result) if hasattr(result, "detach") else np.asarray(result)
        shape = bound.known_shape(output)
        if exact and array.ndim == output.ndim:
            shape[exact[0]] = counts.setdefault(exact[1], array.shape[exact[0]])
        if result is None or list(array.shape) != shape:
            found = "None" if result is None else f"the shape {shape_text(array.shape)}"
            raise Error(f"{subject} returns {found} for {output}, of shape {shape_text(shape)}.")
        with np.errstate(all="ignore"):
            arrays.append(array.astype(numpy_type(output.dtype)))
    return [*arrays, *(np.array(counts[index], np.int32) for index in sorted(counts))]


def to_torch(array: Array) -> Any:
    """It shares the array's memory."""
    torch = sys.modules["torch"]
    is_bfloat16 = array.dtype == ml_dtypes.bfloat16
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)


def from_torch(tensor: Any) -> Array:
    torch, tensor = sys.modules["torch"], tensor.detach().cpu()
    is_bfloat16 = tensor.dtype == torch.bfloat16
    return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_bfloat16 else tensor.numpy())
