"""Describes what a Triton launch runs as plain data, which is the same in any folder, process and Triton release."""

import ast
import inspect
import json
from collections.abc import Mapping
from enum import Enum
from numbers import Real
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable

from ..binding import Bound
from ..declaration import Launch
from ..sizes import Size
from ..tensors import ElementType, Tensor
from .calls import Call, TooLarge, TritonLaunch
from .cases import split


def describe_launch(launch: Launch, bound: Bound) -> tuple[list[Any], list[str]]:
    """Also the names of what it reads, but an edit to which would not show.

    Grid functions and heuristics count by what they compute, since they may have no source. Stored grafts hold a digest
    of the description, so its form must stay.
    """
    triton_launch = TritonLaunch(launch, bound)
    describer = _Describer()
    cases = [[list(case.ranges.items()), case.result] for case in split(triton_launch.calls)]
    description = [describer.describe([triton_launch.function, triton_launch.keys, cases]), describer.definitions]
    return description, describer.untracked


def describe_code(function: Any, constants: Mapping[str, Any]) -> str | None:
    """The function, and all that it calls and reads. None if some edit would not show."""
    describer = _Describer()
    description = [describer.describe([function, constants]), describer.definitions, describer.homes]
    return None if describer.untracked else json.dumps(description)


class _Describer:
    def __init__(self) -> None:
        self.definitions: list[Any] = []
        self.untracked: list[str] = []
        self.homes: list[str] = []
        """The modules behind Triton's names, which tell tl.exp from libdevice's, but change between releases."""
        self._positions: dict[int, int] = {}

    def describe(self, value: Any) -> Any:
        match value:
            case Call():  # without its options, whose defaults are Triton's
                return self.describe([value.values, value.constants, value.grid])
            case TooLarge():
                return value.name
            case Size():
                return self.describe([value.operation, value.first, value.second])
            case Tensor() | ElementType() | tl.dtype():
                return str(value)
            case tl.constexpr() | Enum():
                return self.describe(value.value)
            case dict():
                return {str(name): self.describe(item) for name, item in value.items()}
            case list() | tuple():
                if hasattr(value, "_fields"):
                    self.untracked.append(type(value).__name__)
                return [self.describe(item) for item in value]
            case None | int() | float() | str():
                return value
            case Real():  # NumPy's
                return float(value)
            case JITCallable() if not _is_tritons(value.__module__):
                return {"function": self._define(value)}
        home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or ""
        if (callable(value) or inspect.ismodule(value)) and (_is_tritons(home) or home == "math"):
            self.homes.append(home)
        else:
            self.untracked.append(getattr(value, "__name__", type(value).__name__))
        return _name(value)

    def _define(self, function: Any) -> int:
        """Its position among the definitions, each of which is a syntax tree and the globals that it reads."""
        if id(function) not in self._positions:
            position = self._positions[id(function)] = len(self.definitions)
            self.definitions.append(None)
            tree = ast.parse(function.src)
            code = function.fn.__code__
            scope = function.fn.__globals__ | inspect.getclosurevars(function.fn).nonlocals
            scope = {name: each for name, each in scope.items() if name not in code.co_varnames + code.co_cellvars}
            found = {node: value for node in ast.walk(tree) if (value := _global(node, scope)) is not None}
            owners = {node.value for node in found if isinstance(node, ast.Attribute)}
            used = {ast.unparse(node): value for node, value in found.items()}
            whole = {ast.unparse(node) for node in found if node not in owners}
            # Of a module or class that only lends its members, those members say all.
            described = {name: self.describe(each) if name in whole else _name(each) for name, each in used.items()}
            self.definitions[position] = [_syntax(tree), [described, self.describe(function.fn.__defaults__)]]
        return self._positions[id(function)]


def _name(value: Any) -> str | None:
    return value.__name__ if callable(value) and hasattr(value, "__name__") else None


def _global(node: ast.AST, scope: dict[str, Any]) -> Any:
    """What a name, or a member of one of the user's modules, stands for."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and (owner := _global(node.value, scope)) is not None:
        is_users = inspect.isclass(owner) or (inspect.ismodule(owner) and not _is_tritons(owner.__name__))
        return getattr(owner, node.attr, None) if is_users else None
    return None


def _is_tritons(module: str) -> bool:
    return module.partition(".")[0] == "triton"


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump`, it leaves out the empty fields that Python's releases add."""
    if isinstance(node, ast.AST):
        fields = {name: _syntax(value) for name, value in ast.iter_fields(node) if value is not None and value != []}
        return [type(node).__name__, fields]
    return [_syntax(item) for item in node] if isinstance(node, list) else repr(node)
