"""Writes the pieces of a Program's manifest, which docs/program-format.md describes and the core checks."""

import json
from typing import Any
from urllib.parse import quote_from_bytes

from .._core import Program
from .language import Argument, Condition, IntegerArgument, Module, Variant, Workspace
from .sizes import Integer
from .tensors import Tensor

Json = dict[str, Any]


def text(value: str | bytes) -> str:
    return quote_from_bytes(value if isinstance(value, bytes) else value.encode(errors="replace"))


class Manifest:
    """Collects the expressions and modules that the other pieces refer to by position."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, Integer, Integer], int] = {}
        self._modules: dict[Module, int] = {}

    def expr(self, value: Integer) -> int:
        row: tuple[str, Integer, Integer]
        if isinstance(value, int):
            row = ("constant", int(value), 0)
        elif value.is_leaf:
            row = (value.operation, value.first, value.second)
        else:
            row = (value.operation, self.expr(value.first), self.expr(value.second))
        return self._rows.setdefault(row, len(self._rows))

    def condition(self, condition: Condition) -> Json:
        message = [text(part) if isinstance(part, str) else self.expr(part) for part in condition.message]
        return {"holds": self.expr(condition.holds), "message": message}

    def fill(self, tensor: Tensor, byte: int) -> Json:
        step = {"kind": "fill", "label": text(f"fill {tensor.name}"), "when": self.expr(1)}
        return step | {"target": _buffer(tensor), "bytes": self.expr(tensor.nbytes), "value": byte}

    def launch(self, variant: Variant, when: Integer, scratch: list[Integer]) -> Json:
        """Appends the variant's workspaces to the plan's `scratch`."""
        return {
            "kind": "launch",
            "label": text(variant.label),
            "when": self.expr(when),
            "module": self._modules.setdefault(variant.module, len(self._modules)),
            "entry": text(variant.entry),
            "grid": [self.expr(side) for side in variant.grid],
            "block": [self.expr(side) for side in variant.block],
            "cluster": self.expr(variant.cluster),
            "shared_bytes": self.expr(variant.shared_bytes),
            "cooperative": variant.cooperative,
            "arguments": [self._argument(argument, scratch) for argument in variant.arguments],
        }

    def _argument(self, argument: Argument, scratch: list[Integer]) -> Json:
        match argument:
            case Tensor():
                return _buffer(argument)
            case IntegerArgument(value, width, signed):
                return {"kind": "signed" if signed else "unsigned", "value": self.expr(value), "bytes": width}
            case Workspace(nbytes):
                scratch.append(nbytes)
                return {"kind": "scratch", "index": len(scratch) - 1}
        return {"kind": "literal", "value": text(argument)}

    def program(self, **fields: Any) -> Program:
        blobs, modules = [], []
        for module in self._modules:
            source = module.source.encode()
            blobs += [source, *(image.code for image in module.images)]
            images = [vars(image) | {"bytes": len(image.code)} for image in module.images]
            for image in images:
                del image["code"]
            modules.append({"language": text(module.language), "source": len(source), "images": images})
        manifest = {"expressions": list(self._rows), "modules": modules, "faults": [], **fields}
        return Program.from_manifest(json.dumps(manifest), b"".join(blobs))


def _buffer(tensor: Tensor) -> Json:
    return {"kind": tensor.kind, "index": tensor.index}
