"""Matches a declaration's patterns against the types and shapes of one node's inputs."""

import ast
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from .._core import Condition, Error
from .._messages import counted, listed
from .._model.arrays import FLOAT_TYPES, KERNEL_TYPES, numpy_type, shape_text, type_name
from .declaration import Attribute, Declaration, Extent, Fill
from .expressions import Value, element_type_named, evaluate, evaluate_truth, parse
from .language import Extent3
from .patterns import Axis, Pattern, parse_pattern
from .sizes import MULTIPROCESSORS, Integer, Size, equal, less, needs_only_shapes, product
from .tensors import ElementType, Tensor

InputType = tuple[int, Sequence[int | None]]
"""An element type and a shape, with None for a size that varies."""


class Bound:
    """A declaration with a value for each of its names. Given every size, all but addresses is a plain number."""

    def __init__(self, kernel: Declaration, inputs: Sequence[InputType | None], attributes: Mapping[str, Any]) -> None:
        """None stands for an absent input, and `attributes` may leave out those with defaults. Raises Error."""
        self.kernel = kernel
        self.attributes = complete_attributes(kernel, attributes)
        self.names: dict[str, Value] = {"multiprocessors": MULTIPROCESSORS, **self.attributes}
        self.conditions: list[Condition] = []
        self.inputs: list[Tensor] = []
        """Those that are present."""
        self.groups: dict[str, tuple[Integer, ...]] = {}
        self._bind_inputs(inputs)
        for text in kernel.conditions:
            self._require_declared(text)
        counts = {name: parse_pattern(name, "int32[]") for name in kernel.counts}
        self.outputs = self._define("output", kernel.outputs | counts)
        """Those of the node, at their capacities, and then the counts."""
        self.exact_sizes = [self._exact_size(each) for each in self.outputs]
        """For an output with a count, its axis and the count's position among the outputs."""
        self.scratch = self._define("scratch", kernel.scratch)

    def evaluate(self, text: str, extra: Mapping[str, Value] | None = None) -> Value:
        """`extra` adds names, such as a Triton function's constants."""
        return evaluate(text, self.names | dict(extra or {}))

    def integer(self, expression: Any, extra: Mapping[str, Value] | None = None) -> Integer:
        value = expression if isinstance(expression, Size) else self.evaluate(str(expression), extra)
        if not isinstance(value, int | Size):
            raise Error(f"{expression!r} must be an integer, but is {value}. To divide, use // or cdiv.")
        if isinstance(value, int) and value.bit_length() > 63:
            raise Error(f"{expression!r} does not fit in 64 bits.")
        return int(value) if isinstance(value, int) else value

    def truth(self, expression: Any) -> Integer:
        return evaluate_truth(str(expression), self.names)

    def extent(self, given: Extent, extra: Mapping[str, Value] | None = None) -> Extent3:
        """A grid or a block. A function gets a dict of all names, as Triton's grid functions do."""
        sides: Any = given(self.names | dict(extra or {})) if callable(given) else given
        if isinstance(sides, str) and isinstance(tree := parse(sides), ast.Tuple):
            sides = [ast.unparse(item) for item in tree.elts]
        sizes = [self.integer(side, extra) for side in (sides if isinstance(sides, list | tuple) else [sides])]
        if not 1 <= len(sizes) <= 3:
            raise Error(f"a grid or a block has one to three sides, but {given!r} has {len(sizes)}.")
        x, y, z = [*sizes, 1, 1][:3]
        return x, y, z

    def filled(self, fill: Fill) -> tuple[Tensor, bytes]:
        """The tensor, and the bytes of one element."""
        tensor = next(each for each in self.outputs + self.scratch if each.name == fill.tensor)
        with np.errstate(all="ignore"):
            element = np.array(fill.value).astype(numpy_type(tensor.dtype))
        fits = (
            np.isinf(element) == np.isinf(fill.value) if tensor.dtype in FLOAT_TYPES else element.item() == fill.value
        )
        if not fits:
            raise Error(f"a Fill sets {tensor} to {fill.value}, which that type cannot hold.")
        return tensor, element.tobytes()

    def known_shape(self, output: Tensor) -> list[int | None]:
        """With None for a size that varies, or that a count gives."""
        exact = self.exact_sizes[output.index]
        return [None if exact and axis == exact[0] else size for axis, size in enumerate(fixed_sizes(output.shape))]

    def _exact_size(self, output: Tensor) -> tuple[int, int] | None:
        position = 0
        for axis in self.kernel.outputs[output.name].axes if output.name in self.kernel.outputs else ():
            if axis.count:
                capacity = output.shape[position]
                self._require(less(capacity, 2**31), [f"{axis.count} has 32 bits, but may reach ", capacity])
                return position, len(self.kernel.outputs) + self.kernel.counts.index(axis.count)
            position += len(self.sizes(axis))
        return None

    def _bind_inputs(self, given: Sequence[InputType | None]) -> None:
        patterns = self.kernel.inputs
        if len(given) > len(patterns):
            raise Error(f"it has {counted(len(given), 'input')}, but the declaration has only {listed(patterns)}.")
        matched = []
        for (name, pattern), found in zip(patterns.items(), [*given, *[None] * len(patterns)], strict=False):
            if found is None and not pattern.optional:
                raise Error(f"it lacks the input {name!r}. If that is optional, declare it '{pattern.text} | None'.")
            if found is None:
                self.names[name] = None
                continue
            index, (dtype, sizes) = len(self.inputs), found
            shape = tuple(Size("axis", index, axis) if size is None else size for axis, size in enumerate(sizes))
            tensor = self.names[name] = Tensor(name, "input", index, dtype, shape)
            self.inputs.append(tensor)
            self._bind_type(tensor, pattern)
            matched += [(tensor, axis, part) for axis, part in _split(tensor, pattern)]
        for _, axis, part in matched:
            self._bind_axis(axis, part)
        for tensor, axis, part in matched:
            self._require_axis(tensor, axis, part)

    def _bind_type(self, tensor: Tensor, pattern: Pattern) -> None:
        found = f"its input {tensor.name!r} is {type_name(tensor.dtype)}"
        if tensor.dtype not in KERNEL_TYPES:
            raise Error(f"{found}, which a kernel cannot take.")
        if fixed := element_type_named(pattern.element):
            if fixed != tensor.dtype:
                raise Error(f"{found}, but is declared {pattern.text!r}.")
            return
        if tensor.dtype not in (choices := self.kernel.types.get(pattern.element, KERNEL_TYPES)):
            raise Error(f"{found}, but {pattern.element} may be only {listed(map(type_name, choices))}.")
        if (earlier := self.names.setdefault(pattern.element, ElementType(tensor.dtype))) != ElementType(tensor.dtype):
            raise Error(f"{found}, but is declared {pattern.text!r}, and {pattern.element} is already {earlier}.")

    def _bind_axis(self, axis: Axis, part: tuple[Integer, ...]) -> None:
        """A name takes its first size, or a later one that is fixed."""
        if axis.is_group:
            if axis.text in self.names and axis.text not in self.groups:
                raise Error(f"{axis.text!r} names both a group of axes and something else. Rename one.")
            earlier = self.groups.get(axis.text, part)
            if len(earlier) == len(part):
                self.groups[axis.text] = tuple(map(_prefer_fixed, earlier, part))
                self.names[axis.text] = product(self.groups[axis.text])
        elif axis.text.isidentifier() and isinstance(known := self.names.get(axis.text, part[0]), Size | int):
            self.names[axis.text] = known if axis.text in self.groups else _prefer_fixed(known, part[0])

    def _require_axis(self, tensor: Tensor, axis: Axis, part: tuple[Integer, ...]) -> None:
        wanted = self.sizes(axis)
        holds = product(map(equal, part, wanted)) if len(part) == len(wanted) else 0
        declared = f", but is declared {self.kernel.inputs[tensor.name].text!r}"
        where = [f" where {axis.text} is ", *(_listing(wanted) if axis.is_group else wanted)]
        message = [f"input {tensor.name!r} has shape ", *_listing(tensor.shape), declared]
        self._require(holds, message if axis.text.isdigit() else message + where)

    def _require_declared(self, text: str) -> None:
        message: list[str | Integer] = [f"the kernel needs {text}"]
        used = dict.fromkeys(node.id for node in ast.walk(parse(text)) if isinstance(node, ast.Name))
        for name in used:
            if isinstance(value := self.names.get(name), int | Size):
                message += [" and " if len(message) > 1 else ", but ", f"{name} is ", value]
        self._require(self.truth(text), message)

    def _require(self, holds: Integer, message: Sequence[str | Integer]) -> None:
        if holds == 0:
            raise Error("".join("?" if isinstance(part, Size) else str(part) for part in message) + ".")
        if not needs_only_shapes(holds):
            raise Error(f"{message[0]}, but a condition can depend only on shapes. Give the launch a `when` instead.")
        if holds != 1:
            self.conditions.append(Condition(holds, message))

    def sizes(self, axis: Axis) -> tuple[Integer, ...]:
        if not axis.is_group:
            return (self.integer(axis.text),)
        sizes = self.groups[axis.text] if axis.text in self.groups else self.evaluate(axis.text)
        if not isinstance(sizes, tuple):
            raise Error(f"*{axis.text} is not a group of the inputs' axes, a shape or a list attribute.")
        return tuple(map(self.integer, sizes))

    def _define(self, kind: Literal["output", "scratch"], patterns: Mapping[str, Pattern]) -> list[Tensor]:
        tensors = []
        for index, (name, pattern) in enumerate(patterns.items()):
            element = self.evaluate(pattern.element)
            dtype = element.dtype if isinstance(element, ElementType) else element  # an attribute, like Cast's `to`
            if not isinstance(dtype, int) or dtype not in KERNEL_TYPES:
                raise Error(f"the type of {name!r} is {element}, which is not an element type that a kernel can have.")
            shape = tuple(size for axis in pattern.axes for size in self.sizes(axis))
            if name in self.names:
                raise Error(f"{name!r} names both a tensor and a size or a type. Rename one.")
            if any(isinstance(size, int) and size < 0 for size in shape):
                raise Error(f"{name!r}, declared {pattern.text!r}, would have the shape {fixed_shape_text(shape)}.")
            tensor = self.names[name] = Tensor(name, kind, index, dtype, shape)
            tensors.append(tensor)
        return tensors


def complete_attributes(kernel: Declaration, given: Mapping[str, Any]) -> dict[str, Attribute]:
    """A value for every declared attribute, of the declared type."""
    if unknown := [name for name in given if name not in kernel.attributes]:
        raise Error(f"it has the attribute {listed(unknown)}, which the kernel would ignore. Add it to `attributes`.")
    values: dict[str, Attribute] = {}
    for name, default in kernel.attributes.items():
        value = given.get(name, default)
        if isinstance(value, type):
            raise Error(f"it lacks the attribute {name!r}, which has no default.")
        kind = default if isinstance(default, type) else {bool: int, tuple: list}.get(type(default), type(default))
        if kind is list and isinstance(value, list | tuple):
            values[name] = tuple(value)
        elif isinstance(value, kind) or (issubclass(kind, float) and isinstance(value, int)):
            values[name] = kind(value)
        else:
            raise Error(f"its attribute {name!r} is {value!r:.60}, but is declared {kind.__name__}.")
    return values


def fixed_sizes(shape: Sequence[Integer]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


def fixed_shape_text(shape: Sequence[Integer]) -> str:
    return shape_text(fixed_sizes(shape))


def _split(tensor: Tensor, pattern: Pattern) -> list[tuple[Axis, tuple[Integer, ...]]]:
    """Each axis or group of the pattern, with the tensor's sizes that it covers."""
    groups = sum(axis.is_group for axis in pattern.axes)
    spare = tensor.ndim - (len(pattern.axes) - groups)
    if groups > 1:
        raise Error(f"its input {tensor.name!r} is declared {pattern.text!r}, but may have only one group of axes.")
    if spare < 0 or (spare > 0 and not groups):
        raise Error(
            f"its input {tensor.name!r} has shape {fixed_shape_text(tensor.shape)}, but is declared {pattern.text!r}. "
            f"For any number of axes, write a group, as in '{pattern.element}[*n]'."
        )
    parts, start = [], 0
    for axis in pattern.axes:
        stop = start + (spare if axis.is_group else 1)
        parts.append((axis, tensor.shape[start:stop]))
        start = stop
    return parts


def _prefer_fixed(earlier: Integer, later: Integer) -> Integer:
    return later if isinstance(earlier, Size) and isinstance(later, int) else earlier


def _listing(sizes: Sequence[Integer]) -> list[str | Integer]:
    separated: list[str | Integer] = [part for size in sizes for part in (", ", size)]
    return ["[", *separated[1:], "]"]
