"""`opgraft.export`: PyTorch's own ONNX export, and then a graft for each declared kernel that the model called."""

import importlib.util
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from onnx import ModelProto

from .._build import build
from .._core import Error
from .._files import FilePath, check_writable, scratch_folder
from .._kernels.declaration import Declaration
from .._library import check_host
from .._toolchain import Architectures, choose_architectures

DEFAULT_DOMAIN = "custom"
"""For the nodes of a declaration that names no domain, since ONNX's own has no room for them."""

_EMPTY_LIST = "opgraft: an empty list"

_used: ContextVar[dict[str, Declaration] | None] = ContextVar("used", default=None)


def record_use(kernel: Declaration) -> None:
    if (used := _used.get()) is not None and used.setdefault(kernel.op, kernel) is not kernel:
        raise Error("the model calls two declarations of that name. Declare it once, or give each a name of its own.")


def empty_list(name: str) -> str:
    """A stand-in for the attribute, which PyTorch can record and `export` then replaces."""
    if _used.get() is None:
        raise Error(f"its attribute {name!r} is an empty list, which PyTorch cannot record. Use opgraft.export.")
    return _EMPTY_LIST


def _restore_empty_lists(exported: Any) -> None:
    from onnxscript import ir

    for node in ir.traversal.RecursiveGraphIterator(exported.model.graph):
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.STRING and attribute.value == _EMPTY_LIST:
                node.attributes[name] = ir.AttrInt64s(name, [])


def export(
    module: Any,
    args: Any,
    output: FilePath | None = None,
    *,
    arch: Architectures = None,
    host: str = "onnxruntime",
    capacity: int | None = None,
    **options: Any,
) -> ModelProto:
    """Exports a PyTorch module to ONNX, with a graft for each call of an `opgraft.Kernel` and for spconv's layers.

    Args:
        module: A `torch.nn.Module`.
        args: Example inputs, on any device: a tensor or a tuple.
        output: Where to write the result as well. A model over 2 GB needs it.
        arch: As for `build`.
        host: As for `build`.
        capacity: As for `build`.
        options: Those of `torch.onnx.export`, such as `dynamic_shapes`, `input_names` and `opset_version`.

    Raises:
        Error: PyTorch cannot export the module, or a kernel does not suit its inputs or does not compile.
    """
    if missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
        raise Error(f"Exporting needs {' and '.join(missing)}. Install with `pip install 'opgraft[torch]'`.")
    import torch

    from .spconv import recording_spconv, with_plain_inputs

    if not isinstance(module, torch.nn.Module):
        raise Error(f"opgraft.export takes a torch.nn.Module, and was given a {type(module).__name__}.")
    if not options.pop("dynamo", True):
        raise Error("opgraft.export works with PyTorch's current exporter only. Leave out dynamo=False.")
    check_host(host)
    architectures = choose_architectures(arch)
    if output is not None:
        check_writable(output)

    used: dict[str, Declaration] = {}
    token = _used.set(used)
    try:
        examples = tuple(args) if isinstance(args, tuple | list) else (args,)
        module, examples, options = with_plain_inputs(module, examples, options)
        with recording_spconv(module):
            exported = torch.onnx.export(module, examples, dynamo=True, **{"verbose": False, **options})
    except torch.onnx.errors.OnnxExporterError as error:
        cause = error.__cause__ or error
        raise Error(str(cause) if isinstance(cause, Error) else f"PyTorch cannot export the model: {cause}") from error
    finally:
        _used.reset(token)
    assert exported is not None
    _restore_empty_lists(exported)

    kernels = list(used.values())
    if output is None:
        return build(exported.model_proto, kernels=kernels, arch=architectures, host=host, capacity=capacity)
    with scratch_folder() as folder:
        exported.save(path := folder / Path(output).name)  # it keeps the weights apart only when it must
        return build(path, output, kernels=kernels, arch=architectures, host=host, capacity=capacity)
