"""What the calls of declared kernels tell `opgraft.export` while PyTorch records a model."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from itertools import count
from typing import Any

from ..._core import Error
from ..._messages import bound_within
from ..declaration import Declaration

DEFAULT_DOMAIN = "custom"
"""For the nodes of a declaration that names no domain, since ONNX's own has no room for them."""

_EMPTY_LIST = "opgraft: an empty list"
_COUNTED_VIEW = "opgraft_counted_view"

_used: ContextVar[dict[str, Declaration] | None] = ContextVar("used", default=None)


def recording_kernels() -> AbstractContextManager[dict[str, Declaration]]:
    """Collects the declarations that are called, by operator."""
    return bound_within(_used, {})


def record_use(kernel: Declaration) -> None:
    if (used := _used.get()) is not None and used.setdefault(kernel.op, kernel) is not kernel:
        raise Error("the model calls two declarations of that name. Declare it once, or give each a name of its own.")


def empty_list(name: str) -> str:
    """A stand-in for the attribute, which PyTorch can record and `export` then replaces."""
    if _used.get() is None:
        raise Error(f"its attribute {name!r} is an empty list, which PyTorch cannot record. Use opgraft.export.")
    return _EMPTY_LIST


def counted_view() -> str:
    """An operator that gives an output the size in its count, which PyTorch must see read before it has that size."""
    if _used.get() is None:
        raise Error("the size of an output depends on the data, which PyTorch cannot record. Use opgraft.export.")
    return f"{DEFAULT_DOMAIN}::{_COUNTED_VIEW}"


def finish_nodes(exported: Any, kernels: Collection[Declaration]) -> None:
    """Takes out the stand-ins, and names the kernels' nodes after their operators."""
    from onnxscript import ir

    numbers = count()
    for node in list(ir.traversal.RecursiveGraphIterator(exported.model.graph)):
        if node.op_type == _COUNTED_VIEW:
            (room,), (view,) = node.inputs, node.outputs
            assert room is not None
            assert node.graph is not None
            ir.convenience.replace_all_uses_with(view, room, replace_graph_outputs=True)
            node.graph.remove(node, safe=True)
            room.name, room.shape = view.name, view.shape
        elif any(kernel.declares(node.domain, node.op_type) for kernel in kernels):
            node.name = f"{node.op_type}_{next(numbers)}"
        for name, attribute in list(node.attributes.items()):
            if attribute.type == ir.AttributeType.STRING and attribute.value == _EMPTY_LIST:
                node.attributes[name] = ir.AttrInt64s(name, [])
