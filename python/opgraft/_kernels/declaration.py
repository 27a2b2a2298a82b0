"""What a user writes to declare a kernel. Nothing here looks at a model or compiles anything."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from .._core import Error
from .._messages import bound_within, listed
from .._model.graphs import STANDARD_DOMAINS
from .expressions import FUNCTIONS, element_type_named, parse, parse_arguments
from .patterns import Pattern, parse_pattern

Expression = int | str
Extent = Expression | Sequence[Expression] | Callable[[dict[str, Any]], Any]
Attribute = int | float | str | tuple[int, ...] | tuple[float, ...]

_made: ContextVar["list[Declaration] | None"] = ContextVar("made", default=None)


class Launch:
    """One launch of a kernel. Expressions are strings in Python's syntax, over the declaration's names.

    Args:
        kernel: The name of a `__global__` function, with any template arguments ("add<T>"), or a Triton function.
        arguments: As in a call: "x, y, out, n". A Triton function also takes keywords: "x, out, n, BLOCK=1024".
        grid: The count of blocks, along one to three axes.
        block: The count of threads in a block, along one to three axes. Triton chooses its own.
        shared_bytes: Dynamic shared memory. Triton chooses its own.
        when: The launch is left out unless this holds.
        options: `cluster` or `cooperative` for CUDA C++; for Triton, its own, such as `num_warps`.
    """

    def __init__(
        self,
        kernel: Any,
        arguments: str | Sequence[str | float | None],
        *,
        grid: Extent,
        block: Extent | None = None,
        shared_bytes: Expression = 0,
        when: Expression = 1,
        **options: Any,
    ) -> None:
        self.kernel = kernel
        text = arguments if isinstance(arguments, str) else ", ".join(map(str, arguments))
        self.arguments, self.keywords = parse_arguments(text)
        self.grid, self.block, self.shared_bytes, self.when, self.options = grid, block, shared_bytes, when, options

    @property
    def is_cuda(self) -> bool:
        return isinstance(self.kernel, str)


@dataclass(frozen=True)
class Fill:
    """Sets every element of an output or a scratch tensor to `value`."""

    tensor: str
    value: float = 0


class Declaration:
    """An `opgraft.Kernel`, but for calling it from PyTorch, which needs all the layers above this one."""

    def __init__(
        self,
        op: str,
        *,
        inputs: Mapping[str, str] | None = None,
        outputs: Mapping[str, str] | None = None,
        launches: Launch | Sequence[Launch | Fill] = (),
        source: str | os.PathLike[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
        scratch: Mapping[str, str] | None = None,
        types: Mapping[str, str | Sequence[str]] | None = None,
        conditions: str | Sequence[str] = (),
        reference: Any = None,
        any_order: bool = False,
    ) -> None:
        self.op = op
        domain, separator, self.op_type = str(op).rpartition("::")
        self.domain = domain if separator else None
        self.source, self.reference, self.any_order = source, reference, any_order
        self.declared_in = _calling_file()
        try:
            self.inputs = _patterns("inputs", inputs or {})
            self.outputs = _patterns("outputs", outputs or {})
            self.scratch = _patterns("scratch", scratch or {})
            self.attributes = {name: _default(name, value) for name, value in dict(attributes or {}).items()}
            self.types = {name: _element_types(choices) for name, choices in dict(types or {}).items()}
            self.conditions = [conditions] if isinstance(conditions, str) else list(conditions)
            self.launches: list[Launch | Fill] = list(launches) if isinstance(launches, Sequence) else [launches]
            self._check()
            self.launches[:0] = map(Fill, self.counts)
        except Error as error:
            raise Error(f"The declaration of {op!r} is wrong: {error}") from None
        if (made := _made.get()) is not None:
            made.append(self)

    @property
    def counts(self) -> list[str]:
        """The names of the sizes that the kernel decides. Each is an int32 output, after those that the node has."""
        return list(dict.fromkeys(count for pattern in self.outputs.values() for count in pattern.counts))

    def declares(self, domain: str, op_type: str) -> bool:
        is_standard = domain in STANDARD_DOMAINS and self.domain in STANDARD_DOMAINS
        return op_type == self.op_type and (self.domain in (None, domain) or is_standard)

    def __repr__(self) -> str:
        return f"opgraft.Kernel({self.op!r})"

    def _check(self) -> None:
        if not self.launches:
            raise Error(
                "it has no `launches`. Give it an opgraft.Launch of a CUDA or Triton kernel. To have the kernel "
                "generated instead, declare nothing, and add the operator to the model as an ONNX function."
            )
        if not self.op_type or not self.inputs or not self.outputs:
            raise Error("it needs an op type, `inputs` and `outputs`.")
        for name, pattern in (self.inputs | self.outputs | self.scratch).items():
            if len(pattern.counts) > (name in self.outputs):
                raise Error(f"only one axis of an output can have a count, but {name!r} is {pattern.text!r}.")
        if self.any_order and not self.counts:
            raise Error("`any_order` is for outputs with a count, such as 'float32[count <= n, 4]', and it has none.")
        names = [*self.inputs, *self.outputs, *self.scratch, *self.attributes, *self.counts]
        for name in names:
            if not str(name).isidentifier() or names.count(name) > 1 or name in FUNCTIONS:
                raise Error(f"{name!r} must be an identifier that nothing else has. Choose another name.")
        variables = {pattern.element for pattern in self.inputs.values() if not element_type_named(pattern.element)}
        for name, pattern in (self.outputs | self.scratch).items():
            if pattern.optional or pattern.index_limit:
                raise Error(f"only an input can be optional or have a limit, and {name!r} is not one.")
            if not element_type_named(pattern.element) and pattern.element not in {*variables, *self.attributes}:
                raise Error(f"the type {pattern.element!r} of {name!r} is no element type, nor the type of an input.")
        if unknown := self.types.keys() - variables:
            raise Error(f"`types` names {listed(sorted(unknown))}, but the inputs' variables are {listed(variables)}.")
        for condition in self.conditions:
            parse(condition)
        for step in self.launches:
            self._check_step(step)

    def _check_step(self, step: object) -> None:
        if isinstance(step, Fill):
            if step.tensor not in [*self.outputs, *self.scratch, *self.counts]:
                raise Error(f"a Fill sets {step.tensor!r}, which is neither an output nor scratch.")
            if not isinstance(step.value, Real):
                raise Error(f"a Fill sets {step.tensor!r} to {step.value!r}, which is not a number.")
        elif not isinstance(step, Launch):
            raise Error(f"`launches` holds {step!r}, which is not an opgraft.Launch or an opgraft.Fill.")
        elif step.is_cuda and self.source is None:
            raise Error(f"it launches {step.kernel!r}, but has no CUDA C++. Pass the text or its path as `source`.")
        elif step.is_cuda and step.block is None:
            raise Error(f"the launch of {step.kernel!r} needs its count of threads, such as block=256.")
        elif not step.is_cuda and not hasattr(step.kernel, "fn"):
            raise Error(f"it launches {step.kernel!r}, which is not a CUDA kernel's name or a @triton.jit function.")


def collecting() -> AbstractContextManager[list[Declaration]]:
    """Lists the declarations that are made inside the block."""
    return bound_within(_made, [])


def _patterns(role: str, texts: Mapping[str, str]) -> dict[str, Pattern]:
    if not isinstance(texts, Mapping):
        raise Error(f"`{role}` must be a dict from names to patterns, such as {{'x': 'float32[n]'}}.")
    return {name: parse_pattern(name, text) for name, text in texts.items()}


def _default(name: str, value: Any) -> Attribute | type:
    if isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        return tuple(value)
    if isinstance(value, int | float | str | type) and (
        not isinstance(value, type) or value in (int, float, str, list)
    ):
        return value
    raise Error(f"the attribute {name!r} is {value!r}. Give a default value, or one of int, float, str and list.")


def _element_types(choices: str | Sequence[str]) -> list[int]:
    names = choices.replace(",", " ").split() if isinstance(choices, str) else list(choices)
    if unknown := [name for name in names if not element_type_named(name)]:
        raise Error(f"`types` has {listed(unknown)}. Element types are named as in NumPy, such as 'float32'.")
    return [element_type_named(name) for name in names]


def _calling_file() -> Path | None:
    """The file that is making a declaration."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    path = Path(frame.f_code.co_filename) if frame else None
    return path.absolute() if path and path.is_file() else None
