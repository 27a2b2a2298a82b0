"""Opens a model."""

import copy
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import ModelProto, TensorProto

from ..._core import Error
from ..graphs import drop
from ..merging import is_tangled
from .external import absence, data_paths, follow_links, is_utf_8, linked_folder, real
from .model import FOLDER_KEY, STATE_PREFIX, Model, ModelLike, Snapshot, snapshot
from .pointers import POINTER_BYTES, pointer_problem

_NOT_NAMES = frozenset({"doc_string", "metadata_props", "producer_name", "producer_version", "denotation"})
_OPSETS_IR_VERSION = 3


def load(source: ModelLike) -> Model:
    """Opens a model without reading its external data. A ModelProto may be shared with the caller."""
    model = _load(source, to_edit=False)
    if is_tangled(model.proto):
        raise Error(
            f"{model.title} has grafts whose op types were changed or mixed up by a merge, so hosts would run them "
            "wrongly or not at all. Run `opgraft build` on it, and use the result."
        )
    return model


def load_copy(source: ModelLike) -> Model:
    """Opens a model to edit it."""
    model = _load(source, to_edit=True)
    drop(model.proto.metadata_props, lambda entry: str(entry.key).startswith((FOLDER_KEY, STATE_PREFIX)))
    return model


def _load(source: ModelLike, *, to_edit: bool) -> Model:
    model_file = snapshot([Path(source)] if isinstance(source, str | os.PathLike) else [])
    given = _open(source)
    proto, folder = given.proto, given.folder
    path = given.path if given.path and is_utf_8(given.path) else None  # ONNX Runtime opens no other
    data_files = data_paths(proto, real(folder))
    data = snapshot(map(real, data_files))
    if data_files:
        model_file.require_unchanged()  # or that data may be the next model's
        given.data_as_loaded.require_unchanged()
    linked = linked_folder(data_files)
    if linked and not to_edit and not (given.path and linked.is_relative_to(real(given.path).parent)):
        linked = None  # the data is not beside the real model, and whether to read it there is the host's choice
    if proto is source and (to_edit or linked):
        proto = copy.deepcopy(proto)
    if linked:
        follow_links(proto, folder, linked)
        folder = linked
    return Model(proto, folder, path, data)


def _open(source: ModelLike) -> Model:
    if isinstance(source, ModelProto):
        noted = {str(entry.key): entry.value for entry in source.metadata_props}
        folder = Path(os.fsdecode(noted.get(FOLDER_KEY, "."))).absolute()
        states = {key.removeprefix(STATE_PREFIX): noted[key] for key in noted if key.startswith(STATE_PREFIX)}
        model = Model(source, folder, None, Snapshot(states))
        if not _is_model(source):
            raise Error("The model is not an ONNX model: it has no graph or no IR version.")
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        model = Model(parse(path), path.absolute().parent, path)
    else:
        raise Error(f"A model is a path or an onnx.ModelProto, not {type(source).__name__}.")
    # The opsets follow the graph in a file, so what is left of one may still parse.
    if model.proto.ir_version >= _OPSETS_IR_VERSION and not model.proto.opset_import:
        raise Error(f"{model.title} is cut short, or is not valid ONNX: it imports no opset.")
    if name := next(_invalid_names(model.proto), None):
        raise Error(f"{model.title} is not valid ONNX: the name {name!r} is not UTF-8. Export it with names that are.")
    return model


def parse(path: Path) -> ModelProto:
    try:
        if path.is_dir():
            raise Error(f"{path} is a folder. Name the .onnx file in it.")
        size = path.stat().st_size
        is_too_large = size > onnx.checker.MAXIMUM_PROTOBUF
        with path.open("rb") as file:
            content = file.read(POINTER_BYTES if is_too_large else -1)
    except FileNotFoundError:
        raise Error(f"No such file: {absence(path) if path.is_symlink() else path}") from None
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise Error(f"Cannot read {str(path)!r}: {error}.") from error
    if not is_too_large:
        with suppress(DecodeError):
            proto: ModelProto = ModelProto.FromString(content)
            if _is_model(proto):
                return proto
    if is_named_as_text(path) and not pointer_problem(content):
        raise Error(
            f"{path} is not a binary ONNX model. If it is one of ONNX's text forms, convert it: "
            f"onnx.save(onnx.load({str(path)!r}), {str(path.with_suffix('.onnx'))!r})."
        )
    limit = " An ONNX file holds at most 2 GB, so a larger model needs external data." if is_too_large else ""
    raise Error(f"{path} {pointer_problem(content) or 'is not an ONNX model, or is cut short.'}{limit}")


def is_named_as_text(path: Path) -> bool:
    """`onnx.load` chooses a parser by the extension alone, such as .json or .txtpb."""
    return onnx.serialization.registry.get_format_from_file_extension(path.suffix) not in (None, "protobuf")


def _is_model(proto: ModelProto) -> bool:
    return bool(proto.HasField("graph") and proto.ir_version > 0)


def _invalid_names(message: Any) -> Iterator[bytes]:
    """Protobuf gives a string that is not UTF-8 as bytes, and takes none back."""
    if isinstance(message, TensorProto) and isinstance(message.name, str):
        return  # listing its fields would copy its data
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING and field.name not in _NOT_NAMES:
            yield from (each for each in ([value] if isinstance(value, str | bytes) else value) if type(each) is bytes)
        elif field.type == field.TYPE_MESSAGE and field.name not in _NOT_NAMES:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _invalid_names(inner)
