"""Tells `verify` and `bench` which sizes of a declared kernel are free, so that they can make up inputs."""

from collections.abc import Mapping

from .binding import Bound
from .manifest import Json, Manifest, text
from .patterns import UNNAMED_AXES
from .sizes import Integer, Size, combine


def describe_usage(manifest: Manifest, bound: Bound, size_names: Mapping[Size, str]) -> Json:
    names: dict[Integer, str] = {value: name for name, value in bound.names.items() if isinstance(value, Size)}
    for group, sizes in bound.groups.items():
        stem = "axis" if group == UNNAMED_AXES else group
        names |= {size: f"{stem}:{axis}" for axis, size in enumerate(sizes) if size not in names}
    free: dict[str, int] = {}

    def over_free_sizes(size: Integer) -> Integer:
        if isinstance(size, int):
            return size
        if size.is_leaf:
            return Size("axis", 0, free.setdefault(size_names.get(size) or names[size], len(free)))
        return combine(size.operation, over_free_sizes(size.first), over_free_sizes(size.second))

    inputs = []
    for tensor in bound.inputs:
        pattern = bound.kernel.inputs[tensor.name]
        wanted = [size for axis in pattern.axes for size in bound.sizes(axis)]
        shape = [
            own if isinstance(own, int) else over_free_sizes(size)
            for own, size in zip(tensor.shape, wanted, strict=True)
        ]
        limit = manifest.expr(bound.integer(pattern.index_limit)) if pattern.index_limit else None
        inputs.append({"shape": list(map(manifest.expr, shape)), "index_limit": limit})
    return {"sizes": list(map(text, free)), "inputs": inputs}
