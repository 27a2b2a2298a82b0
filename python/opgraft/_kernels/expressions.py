"""The expressions of a declaration: a small part of Python, computed as far as the build knows the sizes."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from onnx import TensorProto

from .._arrays import KERNEL_TYPES, type_name
from .._core import Error
from .._messages import listed
from . import sizes
from .sizes import Integer, Size, equal, less, negation, product, truth_of
from .tensors import ElementType, Tensor

Value = int | float | str | Size | Tensor | ElementType | tuple[Any, ...] | None

_ELEMENT_TYPES = {type_name(dtype): dtype for dtype in KERNEL_TYPES}
_ELEMENT_TYPES |= {"float": TensorProto.FLOAT, "double": TensorProto.DOUBLE, "half": TensorProto.FLOAT16}
_MEMBERS = ("shape", "size", "ndim", "stride", "itemsize", "nbytes", "alignment")


def _extreme(name: str, of_constants: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        if not any(isinstance(value, Size) for value in values):
            return of_constants(*values)
        return reduce(lambda a, b: sizes.combine(name, _integer(a), _integer(b)), values)

    return extreme


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: sizes.cdiv(_integer(a), _integer(b)),
    "next_power_of_2": lambda value: sizes.next_power_of_2(_integer(value)),
    "min": _extreme("min", min),
    "max": _extreme("max", max),
    "float": lambda value: float(_constant(value)),
    "sqrt": lambda value: math.sqrt(_constant(value)),
}
_ON_SIZES = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_ON_CONSTANTS = {**_ON_SIZES, ast.Div: operator.truediv, ast.Pow: operator.pow, ast.LShift: operator.lshift}
_COMPARISONS: dict[type, tuple[Callable[[Any, Any], Any], Callable[[Integer, Integer], Integer]]] = {
    ast.Eq: (operator.eq, equal),
    ast.Is: (operator.eq, equal),
    ast.NotEq: (operator.ne, lambda a, b: negation(equal(a, b))),
    ast.IsNot: (operator.ne, lambda a, b: negation(equal(a, b))),
    ast.Lt: (operator.lt, less),
    ast.Gt: (operator.gt, lambda a, b: less(b, a)),
    ast.LtE: (operator.le, lambda a, b: negation(less(b, a))),
    ast.GtE: (operator.ge, lambda a, b: negation(less(a, b))),
}


def element_type_named(name: str) -> int:
    """ONNX's code, or 0 for any other name."""
    return _ELEMENT_TYPES.get(name, 0)


def parse(text: str) -> ast.expr:
    try:
        return ast.parse(str(text).strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise Error(f"{text!r} is not an expression in Python's syntax.") from None


def parse_arguments(text: str) -> tuple[list[str], dict[str, str]]:
    """The positional and the keyword arguments of a call."""
    try:
        call = parse(f"kernel({text})")
    except Error:
        call = None
    if not isinstance(call, ast.Call) or not all(keyword.arg for keyword in call.keywords):
        raise Error(f"A launch's arguments are {text!r}. Write them as in a call, such as 'x, y, out, n'.")
    keywords = {str(keyword.arg): ast.unparse(keyword.value) for keyword in call.keywords}
    return [ast.unparse(argument) for argument in call.args], keywords


def evaluate(text: str, names: Mapping[str, Value]) -> Value:
    tree = parse(text)
    try:
        value: Value = _evaluate(tree, names)
    except (Error, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Error(f"cannot compute {text!r}: {str(error).rstrip('.')}.") from None
    return value


def _evaluate(tree: ast.expr, names: Mapping[str, Value]) -> Any:
    def value(of: ast.expr) -> Any:
        return _evaluate(of, names)

    match tree:
        case ast.Constant(int() | float() | str() | None as constant):
            return constant
        case ast.Name(name):
            return _look_up(name, names)
        case ast.Tuple(items):
            return tuple(map(value, items))
        case ast.Attribute(owner, member) if member in _MEMBERS and hasattr(value(owner), member):
            return getattr(value(owner), member)
        case ast.Subscript(owner, position):
            return value(owner)[value(position)]
        case ast.Slice(start, stop, step):
            return slice(*(part and value(part) for part in (start, stop, step)))
        case ast.Call(ast.Name(name), arguments, []) if name in FUNCTIONS:
            return FUNCTIONS[name](*map(value, arguments))
        case ast.Call(ast.Attribute(_, "stride") as method, [axis], []):
            return value(method)(value(axis))
        case ast.UnaryOp(ast.USub(), operand):
            return _arithmetic(ast.Mult, -1, value(operand))
        case ast.UnaryOp(ast.Not(), operand):
            return negation(_integer(value(operand)))
        case ast.BinOp(left, operation, right) if type(operation) in _ON_CONSTANTS:
            return _arithmetic(type(operation), value(left), value(right))
        case ast.BoolOp(ast.And(), operands):
            return product(truth_of(_integer(value(operand))) for operand in operands)
        case ast.BoolOp(ast.Or(), operands):
            return negation(product(negation(_integer(value(operand))) for operand in operands))
        case ast.Compare(left, operations, rest) if all(type(each) in _COMPARISONS for each in operations):
            values = [value(left), *map(value, rest)]
            return product(map(_compare, operations, values, values[1:]))
        case ast.IfExp(test, chosen, otherwise):
            truth = truth_of(_integer(value(test)))
            if isinstance(truth, int):
                return value(chosen if truth else otherwise)
            return truth * _integer(value(chosen)) + negation(truth) * _integer(value(otherwise))
    raise Error(
        f"{ast.unparse(tree)!r} is not supported. The functions are {listed(FUNCTIONS)}, and a tensor has "
        f"{listed(_MEMBERS)}"
    )


def _look_up(name: str, names: Mapping[str, Value]) -> Value:
    if name in names:
        return names[name]
    if dtype := element_type_named(name):
        return ElementType(dtype)
    if name == "inf":
        return math.inf
    raise Error(f"{name!r} is not declared. The names are {listed(filter(str.isidentifier, names), limit=30)}")


def _arithmetic(operation: type[ast.operator], a: Any, b: Any) -> Any:
    if operation in _ON_SIZES and isinstance(a, int | Size) and isinstance(b, int | Size):
        return _ON_SIZES[operation](a, b)
    return _ON_CONSTANTS[operation](_constant(a), _constant(b))


def _compare(operation: ast.cmpop, a: Any, b: Any) -> Integer:
    of_constants, of_sizes = _COMPARISONS[type(operation)]
    if isinstance(a, Size) or isinstance(b, Size):
        return of_sizes(_integer(a), _integer(b))
    return int(of_constants(a, b))


def _integer(value: Any) -> Integer:
    if not isinstance(value, int | Size):
        raise Error(f"{value} is not an integer")
    return value


def _constant(value: Any) -> int | float:
    if isinstance(value, Size):
        raise Error(
            "a size that varies takes only integer arithmetic. Divide with // or cdiv, or pass the size to the kernel "
            "and compute there"
        )
    if not isinstance(value, int | float):
        raise Error(f"{value} is not a number")
    return value
