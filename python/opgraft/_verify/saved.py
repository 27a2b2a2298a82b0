"""The inputs on which a node failed, in a file that `--inputs` takes."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._arrays import Array, numpy_type, onnx_type
from .._core import Error
from .._files import FilePath
from .._samples import NODE_KEY, TYPES_KEY
from .._toolchain import cache_folder
from .subjects import Subject


def save_inputs(subject: Subject, inputs: Sequence[Array], path: FilePath | None) -> str:
    """By default in the cache, under a name that the same failure gets again. Raises Error if it cannot write."""
    arrays = dict(zip(subject.node.input, inputs, strict=True))
    arrays |= {NODE_KEY: np.array(subject.name), TYPES_KEY: np.array([onnx_type(each) for each in inputs], np.int64)}
    content = io.BytesIO()
    # numpy.savez would take a tensor named "file" for its own parameter.
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    digest = hashlib.sha256(content.getbuffer()).hexdigest()[:12]
    target = Path(path) if path else Path(cache_folder()) / "failures" / f"{digest}.npz"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.getbuffer())
    except OSError as error:
        raise Error(f"Cannot write {target}: {error.strerror}.") from error
    return str(target)


def saved_case(arrays: dict[str, Array], subjects: Sequence[Subject]) -> tuple[Subject, list[Array]]:
    """The node that a file of `save_inputs` is for, and its inputs."""
    name, types = str(arrays[NODE_KEY]), arrays.get(TYPES_KEY, ())
    for subject in subjects:
        wanted = subject.node.input
        if subject.name == name and len(types) == len(wanted) and all(each in arrays for each in wanted):
            return subject, [
                arrays[each].view(numpy_type(int(dtype))) for each, dtype in zip(wanted, types, strict=True)
            ]
    raise Error(f"These inputs were saved for a node {name!r}, which this model lacks or has with other inputs.")
