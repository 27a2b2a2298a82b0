"""Reads the shapes and sizes that a user gives, in our spelling and in those of other tools."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._core import Error

Shapes = Mapping[str, int | Sequence[int]] | str | Iterable[str]

# One of name=8, name:2x3 (trtexec), name:[2,3] (Polygraphy) or name:2,3 (onnxsim). A name may hold colons.
_SIZES = r"scalar|\[[\d, ]*\]|\d+(?:[x,]\d+)*"
_SHAPE = re.compile(rf"(?P<name>[^,]+?)(?:=(?P<size>\d+)|:(?P<shape>{_SIZES}))(?:,\s*|\s+|$)")


def parse_shapes(shapes: Shapes, inputs: Sequence[str]) -> Mapping[str, int | Sequence[int]]:
    if isinstance(shapes, Mapping):
        return {name: _checked(name, value) for name, value in shapes.items()}
    parsed: dict[str, int | Sequence[int]] = {}
    for text in shapes if isinstance(shapes, Iterable) and not isinstance(shapes, str) else [shapes]:
        if not isinstance(text, str):
            raise Error(f"Cannot read the shape {shapes!r}. Say which input it is for, as in {{'x': (2, 3)}}.")
        if len(inputs) == 1 and re.fullmatch(_SIZES, text):  # onnxsim lets the only input go unnamed
            text = f"{inputs[0]}:{text}"
        position = 0
        while position < len(text):
            match = _SHAPE.match(text, position)
            if not match:
                raise Error(f"Cannot read the shape {text!r}. Write an input as x:2x3, or a named size as batch=2.")
            numbers = [int(number) for number in re.findall(r"\d+", match["shape"] or "")]
            name = re.sub(r"^'(.*)'$", r"\1", match["name"])  # trtexec quotes names that hold a colon
            parsed[name] = int(match["size"]) if match["size"] else numbers
            position = match.end()
    return parsed


def _checked(name: str, value: Any) -> int | list[int]:
    is_shape = isinstance(value, Iterable)
    try:
        sizes = [operator.index(size) for size in (value if is_shape else [value])]
    except TypeError:
        raise Error(
            f"The size of {name!r} is {value!r}. Give a whole number, or for an input a tuple of them."
        ) from None
    if min(sizes, default=0) < 0:
        raise Error(f"The size of {name!r} is negative.")
    return sizes if is_shape else sizes[0]
