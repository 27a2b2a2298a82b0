"""ONNX's element types and their NumPy counterparts, and the shapes and sizes of arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto

from .._core import BrokenContract
from .._messages import printable

Array = NDArray[Any]
_Room = TypeVar("_Room", bound=Any)  # an array, or a PyTorch tensor

HALF_TYPES = frozenset({TensorProto.FLOAT16, TensorProto.BFLOAT16})
FLOAT_TYPES = HALF_TYPES | {TensorProto.FLOAT, TensorProto.DOUBLE}
INTEGER_TYPES = frozenset(
    TensorProto.DataType.Value(f"{sign}INT{bits}") for sign in ("", "U") for bits in (8, 16, 32, 64)
)
KERNEL_TYPES = FLOAT_TYPES | INTEGER_TYPES | {TensorProto.BOOL}

POISON = 0xFF  # for memory that nothing has written: repeated, a NaN in every floating-point type


def numpy_type(dtype: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(dtype))


def onnx_type(array: Array) -> int:
    """The array's ONNX element type, or 0 when it has none."""
    if array.dtype.kind in "OSU":
        return TensorProto.STRING
    try:
        return int(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    except (KeyError, ValueError):
        return TensorProto.UNDEFINED


def float_limits(dtype: np.dtype[Any]) -> np.finfo[Any]:
    """`numpy.finfo`, for bfloat16 too."""
    limits: Callable[[Any], np.finfo[Any]] = ml_dtypes.finfo
    return limits(dtype)


def type_name(dtype: int) -> str:
    return "string" if dtype == TensorProto.STRING else numpy_type(dtype).name


def shape_text(shape: Iterable[int | str | None]) -> str:
    return "[" + ", ".join("?" if size is None else printable(str(size)) for size in shape) + "]"


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def cut_to_counts(
    outputs: Sequence[_Room], exact_sizes: Sequence[tuple[int, int] | None], names: Iterable[str]
) -> list[_Room]:
    """The named outputs at their exact sizes. An operator writes such an output to the start of its room.

    Each of `exact_sizes` is an axis, and the position of the output that holds its size.
    """
    cut = []
    for name, room, exact in zip(names, outputs, exact_sizes, strict=False):
        if exact:
            axis, count = exact[0], int(outputs[exact[1]].item())
            if not 0 <= count <= room.shape[axis]:
                raise BrokenContract(
                    f"it gives {count} as the size of output {name!r}, which has room for 0 to {room.shape[axis]}"
                )
            shape = (*room.shape[:axis], count, *room.shape[axis + 1 :])
            room = room.reshape(-1)[: math.prod(shape)].reshape(shape)
        cut.append(room)
    return cut
