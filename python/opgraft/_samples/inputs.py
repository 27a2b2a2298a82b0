"""Reads the arrays that a user gives, from NumPy's files."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from .._arrays import Array, numpy_type
from .._core import Error
from .._feeds import accepted_inputs
from .._files import FilePath, Model
from .._messages import listed

Inputs = Mapping[str, Any] | FilePath | Iterable[FilePath]


# What marks a file as the inputs of one node, saved by verify: the node's name, and their element types.
NODE_KEY, TYPES_KEY = "opgraft.node", "opgraft.types"


def load_inputs(model: Model, inputs: Inputs) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    declared = accepted_inputs(model)
    feeds: dict[str, Any] = {}
    for item in map(str, [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
        name, path = item.split("=", 1) if "=" in item and not Path(item).exists() else ("", item)
        loaded = _read_arrays(path)
        if isinstance(loaded, dict):
            if name:
                raise Error(f"{path} names its own arrays, so give it without '{name}='.")
            feeds |= loaded
        elif name or len(declared) == 1:
            feeds[name or next(iter(declared))] = loaded
        else:
            raise Error(f"Say which input {path} is for, as NAME={path}. The inputs are {listed(declared)}.")
    for name, array in feeds.items():
        # NumPy's files keep bfloat16 only as pairs of bytes.
        if (
            array.dtype == "V2"
            and name in declared
            and declared[name].type.tensor_type.elem_type == TensorProto.BFLOAT16
        ):
            feeds[name] = array.view(numpy_type(TensorProto.BFLOAT16))
    return feeds


def _read_arrays(path: str) -> Array | dict[str, Array]:
    try:
        with Path(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise Error(f"{path} is not a .npy or .npz file of plain arrays.") from error
