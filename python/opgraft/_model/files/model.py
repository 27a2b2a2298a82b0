"""A model, and where it came from."""

import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import EncodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto

from ..._core import Error
from ..arrays import Array, numpy_type
from .external import as_text, data_paths, external_tensors, is_external, locate, plain_size

FilePath = str | os.PathLike[str]
ModelLike = FilePath | ModelProto

# A ModelProto does not know where it came from, so one that we return says where its external data is, and in what
# state: the input's files may be exported again, with other weights.
FOLDER_KEY, STATE_PREFIX = "opgraft.external_data_folder", "opgraft.external_data_state:"


@dataclass(frozen=True)
class Snapshot:
    """Notices that a file was rewritten while in use, as when a model is exported again during its build."""

    states: dict[str, str] = field(default_factory=dict)
    """By path."""

    def require_unchanged(self) -> None:
        for path, state in self.states.items():
            if _state_of(Path(path)) != state:
                raise Error(f"{path} changed while it was in use. Wait for whatever writes it, and build again.")


def snapshot(paths: Iterable[Path]) -> Snapshot:
    return Snapshot({str(path): _state_of(path) for path in paths})


def _state_of(path: Path) -> str:
    """Without the inode, whose number some network file systems do not keep."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    folder: Path
    """What the locations of external data are relative to."""
    path: Path | None = None
    """A file that a host may read in the place of `proto`."""
    data_as_loaded: Snapshot = field(default_factory=Snapshot)
    """The offsets in `proto` hold only for the data files as they were then."""

    @property
    def title(self) -> str:
        return str(self.path) if self.path else "The model"

    def copy(self) -> "Model":
        """One to edit. It shares the external data."""
        return replace(self, proto=copy.deepcopy(self.proto), path=None)

    def external_tensors(self) -> list[TensorProto]:
        return external_tensors(self.proto)

    def data_files(self) -> set[Path]:
        return data_paths(self.proto, self.folder)

    def array(self, tensor: TensorProto) -> Array:
        """The tensor's values, wherever they are stored."""
        if is_external(tensor):
            data = locate(tensor, self.folder).read()
            if len(data) == plain_size(tensor):
                return np.frombuffer(data, numpy_type(tensor.data_type)).reshape(tensor.dims)  # with no second copy
            tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise Error(f"The data of tensor {tensor.name!r} does not fit its type and shape: {error}") from error


def hand_over(model: Model) -> ModelProto:
    """The edited model as a ModelProto whose external data `load` finds again."""
    if model.external_tensors():
        model.proto.metadata_props.add(key=FOLDER_KEY, value=as_text(model.folder))
        for path, state in model.data_as_loaded.states.items():
            model.proto.metadata_props.add(key=STATE_PREFIX + as_text(Path(path)), value=state)
    return model.proto


def in_one_piece(proto: ModelProto) -> bytes | None:
    """None for a model over protobuf's limit."""
    try:
        data: bytes = proto.SerializeToString()
    except (ValueError, EncodeError):
        return None
    return data if len(data) <= onnx.checker.MAXIMUM_PROTOBUF else None


def serialise(proto: ModelProto) -> bytes:
    if (data := in_one_piece(proto)) is None:
        raise Error(
            "The model is over 2 GB, which ONNX cannot hold in one piece. Save it with external data, as "
            "`opgraft.build(model, output)` does, and pass its path."
        )
    return data
