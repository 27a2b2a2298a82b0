"""Reading and writing model files. External data stays external, so models of any size work."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto

from ._arrays import Array
from ._core import Error
from ._graphs import drop, stored_tensors

FilePath = str | os.PathLike[str]
ModelLike = FilePath | ModelProto

# A ModelProto does not know where it came from, so one that we return says where its external data is.
_FOLDER_KEY = "opgraft.external_data_folder"
_LFS_POINTER = b"version https://git-lfs"
_PAGE = 4096  # hosts map external tensors that start on a page
_CHUNK = 1 << 24


@dataclass(frozen=True)
class Model:
    proto: ModelProto
    folder: Path
    """What the locations of external data are relative to."""
    path: Path | None = None

    @property
    def title(self) -> str:
        return str(self.path) if self.path else "The model"

    def external_tensors(self) -> list[TensorProto]:
        return [tensor for tensor in stored_tensors(self.proto) if tensor.data_location == TensorProto.EXTERNAL]

    def array(self, tensor: TensorProto) -> Array:
        """The tensor's values, wherever they are stored."""
        if tensor.data_location == TensorProto.EXTERNAL:
            path, offset, length = _extent(tensor, self.folder)
            with path.open("rb") as file:
                file.seek(offset)
                data = file.read(length)
            tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data)
        try:
            return onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, KeyError) as error:
            raise Error(f"The data of tensor {tensor.name!r} does not fit its type and shape: {error}") from error


def load(source: ModelLike) -> Model:
    """Opens a model without reading its external data. A ModelProto is shared with the caller, not copied."""
    if isinstance(source, ModelProto):
        folder = next((entry.value for entry in source.metadata_props if entry.key == _FOLDER_KEY), ".")
        model = Model(source, Path(folder).absolute())
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        model = Model(_parse(path), path.absolute().parent, path)
    else:
        raise Error(f"A model is a path or an onnx.ModelProto, not {type(source).__name__}.")
    if not model.proto.HasField("graph") or model.proto.ir_version <= 0:
        raise Error(f"{model.title} is not an ONNX model: it has no graph or no IR version.")
    for tensor in model.external_tensors():
        _extent(tensor, model.folder)
    return model


def load_copy(source: ModelLike) -> Model:
    """Opens a model to edit it."""
    model = load(source)
    if model.path is None:
        model = Model(ModelProto(), model.folder)
        assert isinstance(source, ModelProto)
        model.proto.CopyFrom(source)
    drop(model.proto.metadata_props, lambda entry: entry.key == _FOLDER_KEY)
    return model


def hand_over(model: Model) -> ModelProto:
    """The edited model as a ModelProto whose external data `load` finds again."""
    if model.external_tensors():
        model.proto.metadata_props.add(key=_FOLDER_KEY, value=str(model.folder))
    return model.proto


def serialise(proto: ModelProto) -> bytes:
    try:
        data: bytes = proto.SerializeToString()
        if len(data) <= onnx.checker.MAXIMUM_PROTOBUF:
            return data
    except (ValueError, EncodeError):
        pass
    raise Error("The model is over 2 GB, which ONNX cannot hold in one piece. Save it with external data first.")


def check_writable(output: FilePath) -> None:
    """Fails now rather than after the compiling."""
    path = Path(output)
    if path.is_dir():
        raise Error(f"Cannot write {path}: it is a folder. Name a file.")
    if path.exists() and not path.is_file():
        raise Error(f"Cannot write {path}: it is not a regular file.")
    if not path.absolute().parent.is_dir():
        raise Error(f"Cannot write {path}: the folder {path.parent} does not exist.")
    try:
        tempfile.TemporaryFile(dir=path.absolute().parent).close()
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from error


def save(model: Model, output: FilePath) -> Model:
    """Writes the model whole or not at all, and returns it as it now is."""
    path = Path(output)
    folder = path.absolute().parent
    tensors = model.external_tensors()
    sources = {_extent(tensor, model.folder)[0].resolve() for tensor in tensors}
    if path.resolve() in sources:
        raise Error(f"Cannot write {path}: it holds the model's external data.")
    try:
        with _replacing(path) as file:
            if tensors and not folder.samefile(model.folder):
                # Hosts refuse external data outside the model's folder, and links to it, so it has to be copied.
                data_path = folder / f"{path.name}.data"
                while data_path.resolve() in sources:
                    data_path = folder / f"{data_path.name}_"
                with _replacing(data_path) as data_file:
                    for tensor in tensors:
                        _move_data(tensor, model.folder, data_file, data_path.name)
            file.write(serialise(model.proto))
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}.") from error
    return Model(model.proto, folder, path)


def _parse(path: Path) -> ModelProto:
    if path.is_dir():
        raise Error(f"{path} is a folder. Name the .onnx file in it.")
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        raise Error(f"No such file: {path}") from None
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    if not data:
        raise Error(f"{path} is empty.")
    if data.startswith(_LFS_POINTER):
        raise Error(f"{path} is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`.")
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        raise Error(f"{path} is not an ONNX model, or is cut short.") from None
    return proto


def _extent(tensor: TensorProto, folder: Path) -> tuple[Path, int, int]:
    """The file, offset and length of an external tensor's data, which are checked to exist."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePath(fields.get("location", ""))
    subject = f"The external data of tensor {tensor.name!r}"
    if location.is_absolute() or ".." in location.parts:
        raise Error(f"{subject} is at {str(location)!r}, outside the model's folder, which ONNX forbids.")
    path = folder / location
    if not path.is_file():
        raise Error(
            f"{subject} is missing: there is no file {path}. Keep it beside the model, and pass the model's path."
        )
    if not all(fields.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise Error(f"{subject} has an offset or a length that is not a whole number.")
    size = path.stat().st_size
    if size < 1024 and os.access(path, os.R_OK) and path.read_bytes().startswith(_LFS_POINTER):
        raise Error(f"{subject} is missing: {path} is a Git LFS pointer. Fetch the data with `git lfs pull`.")
    offset = int(fields.get("offset", 0))
    length = int(fields.get("length", max(size - offset, 0)))
    if offset + length > size:
        raise Error(f"{subject} is cut short: it ends at byte {offset + length:,}, but {path} has {size:,}.")
    return path, offset, length


def _move_data(tensor: TensorProto, folder: Path, target: BinaryIO, location: str) -> None:
    path, offset, length = _extent(tensor, folder)
    target.write(bytes(-target.tell() % _PAGE))
    del tensor.external_data[:]
    for key, value in (("location", location), ("offset", target.tell()), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    with path.open("rb") as source:
        source.seek(offset)
        for done in range(0, length, _CHUNK):
            target.write(source.read(min(_CHUNK, length - done)))


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has succeeded."""
    draft = path.with_name(f".opgraft-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.is_file():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
