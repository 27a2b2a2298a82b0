"""Writes a Triton function and all that it uses as one Python module, for the interpreter's process."""

import ast
import inspect
import math
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable, JITFunction

from .aot import Specialisation


def module_source(function: Any, specialisation: Specialisation) -> str:
    """The module ends with KERNEL, PARAMETERS (names and types, in the order of a launch's arguments) and CONSTANTS."""
    module = _Module()
    kernel = module.literal(function)
    constants = ", ".join(f"{name!r}: {module.literal(value)}" for name, value in specialisation.constants)
    ending = f"KERNEL = {kernel}\nPARAMETERS = {dict(specialisation.types)!r}\nCONSTANTS = {{{constants}}}\n"
    return "\n".join([*module.statements, "", ending])


class _Module:
    def __init__(self) -> None:
        self.statements = ["import triton", "import triton.language as tl"]
        self._bound: dict[str, object] = {}

    def literal(self, value: Any) -> str:
        if isinstance(value, JITCallable):
            self._bind(value.__name__, value)
            return str(value.__name__)
        if isinstance(value, tl.constexpr):
            return f"tl.constexpr({self.literal(value.value)})"
        if isinstance(value, tl.dtype):
            return f"tl.dtype({value.name!r})"
        if isinstance(value, tuple):
            return f"({''.join(self.literal(item) + ', ' for item in value)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        return self._unwritable(f"it uses a {type(value).__name__}, which cannot be passed to the interpreter")

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                self._unwritable(f"the name {name!r} means two things in the functions that it calls")
            return
        self._bound[name] = value
        if inspect.ismodule(value):
            statement = f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else "")
        elif _is_importable(value):
            statement = f"from {value.__module__} import {value.__name__} as {name}"
        elif isinstance(value, JITCallable) and name == value.__name__:
            statement = self._definition(value)
        else:
            statement = f"{name} = {self.literal(value)}"
        if statement not in self.statements:
            self.statements.append(statement)

    def _definition(self, function: Any) -> str:
        scope = function.__globals__ | inspect.getclosurevars(function.fn).nonlocals
        code = function.fn.__code__
        for node in ast.walk(ast.parse(function.src)):
            if isinstance(node, ast.Name) and node.id in scope and node.id not in code.co_varnames + code.co_cellvars:
                self._bind(node.id, scope[node.id])
        decorator = "jit" if isinstance(function, JITFunction) else "constexpr_function"
        return f"\n\n@triton.{decorator}\n{function.src}"

    def _unwritable(self, reason: str) -> str:
        """The compiled kernel is none the worse, so only the interpreter is stopped."""
        self.statements.append(f"raise NotImplementedError({reason!r})")
        return "None"


def _is_importable(value: Any) -> bool:
    return callable(value) and hasattr(value, "__name__") and value.__module__.split(".")[0] in ("triton", "math")
