"""Integers that are known only when a graft is called. Whatever can be computed earlier stays a plain `int`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

_FOLD: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "min": min,
    "max": max,
    "equal": operator.eq,
    "less": operator.lt,
    "floor_div": operator.floordiv,
    "ceil_div": lambda a, b: -(-a // b),
}


@dataclass(frozen=True)
class Size:
    """One of the Program's expressions. `==` compares structure; `equal` and `less` make run-time comparisons."""

    operation: str
    first: Integer = 0
    second: Integer = 0

    @property
    def is_leaf(self) -> bool:
        return self.operation not in _FOLD

    def __add__(self, other: Integer) -> Integer:
        return combine("add", self, other)

    def __radd__(self, other: int) -> Integer:
        return combine("add", other, self)

    def __sub__(self, other: Integer) -> Integer:
        return combine("subtract", self, other)

    def __rsub__(self, other: int) -> Integer:
        return combine("subtract", other, self)

    def __mul__(self, other: Integer) -> Integer:
        return combine("multiply", self, other)

    def __rmul__(self, other: int) -> Integer:
        return combine("multiply", other, self)

    def __floordiv__(self, other: Integer) -> Integer:
        return combine("floor_div", self, other)

    def __rfloordiv__(self, other: int) -> Integer:
        return combine("floor_div", other, self)

    def __mod__(self, other: Integer) -> Integer:
        return _remainder(self, other)

    def __rmod__(self, other: int) -> Integer:
        return _remainder(other, self)

    def __bool__(self) -> bool:
        raise TypeError("a size that is known only at run time has no truth value")


Integer: TypeAlias = int | Size

MULTIPROCESSORS = Size("multiprocessors")


def combine(operation: str, a: Integer, b: Integer) -> Integer:
    if isinstance(a, int) and isinstance(b, int):
        return int(_FOLD[operation](a, b))
    match operation, a, b:
        case ("multiply", 0, _) | ("multiply", _, 0):
            return 0
        case ("multiply", 1, _) | ("add", 0, _):
            return b
        case ("multiply" | "floor_div" | "ceil_div", _, 1) | ("add" | "subtract", _, 0):
            return a
        case ("equal", _, _) if a == b:
            return 1
    return Size(operation, a, b)


def _remainder(a: Integer, b: Integer) -> Integer:
    quotient = a // b
    if isinstance(b, int) and b != 0:
        return a - quotient * b
    return a - quotient - quotient * (b - 1)  # a product with b alone would hide a division by zero


def equal(a: Integer, b: Integer) -> Integer:
    return combine("equal", a, b)


def less(a: Integer, b: Integer) -> Integer:
    return combine("less", a, b)


def cdiv(a: Integer, b: Integer) -> Integer:
    return combine("ceil_div", a, b)


def product(factors: Iterable[Integer]) -> Integer:
    """Of truths, this is "all"."""
    one: Integer = 1
    return reduce(operator.mul, factors, one)


def negation(truth: Integer) -> Integer:
    return equal(truth, 0)


def truth_of(value: Integer) -> Integer:
    is_truth = isinstance(value, Size) and value.operation in ("equal", "less")
    return value if is_truth else negation(negation(value))


def next_power_of_2(value: Integer) -> Integer:
    """At least 1. Beyond 2**40, which no block or tile reaches, a run-time result stays 2**40."""
    if isinstance(value, int):
        return 1 << max(value - 1, 0).bit_length()
    one: Integer = 1
    return sum((less(1 << bit, value) * (1 << bit) for bit in range(40)), one)


def needs_only_shapes(value: Integer) -> bool:
    """Whether it is known before there is a device or an address, as conditions and output shapes must be."""
    if isinstance(value, int):
        return True
    if value.is_leaf:
        return value.operation == "axis"
    return needs_only_shapes(value.first) and needs_only_shapes(value.second)
