"""Reads the shapes and sizes that a user gives, in our spelling and in those of other tools."""

import re
from collections.abc import Iterable, Mapping, Sequence

from .._core import Error

Shapes = Mapping[str, int | Sequence[int]] | str | Iterable[str]

# One of name=8, name:2x3 (trtexec), name:[2,3] (Polygraphy) or name:2,3 (onnxsim). A name may hold colons.
_SIZES = r"scalar|\[[\d, ]*\]|\d+(?:[x,]\d+)*"
_SHAPE = re.compile(rf"(?P<name>[^,]+?)(?:=(?P<size>\d+)|:(?P<shape>{_SIZES}))(?:,\s*|\s+|$)")


def parse_shapes(shapes: Shapes, inputs: Sequence[str]) -> Mapping[str, int | Sequence[int]]:
    if isinstance(shapes, Mapping):
        return shapes
    parsed: dict[str, int | Sequence[int]] = {}
    for text in [shapes] if isinstance(shapes, str) else shapes:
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
