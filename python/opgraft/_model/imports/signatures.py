"""An import is a function. Its signature says which inputs and attributes the node may have, and any other is refused.

Inputs are its positional parameters, optional where they default to None. Attributes are its keyword parameters, each
annotated with one of the kinds here or with a `Literal`. It returns its outputs, with None for one that it lacks.
"""

from collections.abc import Callable, Sequence
from inspect import Parameter, signature
from typing import Annotated, Any, Literal, get_args, get_origin

from onnx import NodeProto

from ..._core import Error
from ..._messages import listed
from ..attributes import given_attributes
from ..expansion import TensorType
from ..writer import Term, Writer

Import = Callable[..., Term | Sequence[Term | None]]


def _whole(least: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int) and least <= value < 2**31


def _list(holds: Callable[[Any], bool], *lengths: int) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and len(values) in lengths and all(map(holds, values))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


Flag = Literal[0, 1]
Integer = Annotated[int, "an integer", _whole(-(2**31))]
Natural = Annotated[int, "an integer from 0", _whole(0)]
Count = Annotated[int, "a positive integer", _whole(1)]
Real = Annotated[float, "a number", _is_number]
Pair = Annotated[Sequence[int], "two positive integers", _list(_whole(1), 2)]
Triple = Annotated[Sequence[int], "three positive integers", _list(_whole(1), 3)]
Padding = Annotated[Sequence[int], "two or four integers from 0", _list(_whole(0), 2, 4)]
Scales = Annotated[
    Sequence[float], "1 to 10 positive numbers", _list(lambda each: _is_number(each) and each > 0, *range(1, 11))
]


def call(
    entry: Import | None, node: NodeProto, types: Sequence[TensorType], write: Writer, names: Sequence[str] = ()
) -> tuple[Sequence[str], Sequence[Term | None]]:
    """Writes the node's formula. Returns the names of its inputs, by default the parameters', and its outputs.

    Raises:
        Error: With the reason for which the node is refused.
    """
    assert entry
    parameters = signature(entry).parameters.values()
    roles = [each for each in parameters if each.kind == Parameter.POSITIONAL_OR_KEYWORD]
    rest = next((each.name for each in parameters if each.kind == Parameter.VAR_POSITIONAL), "")
    names = names or [roles[at].name if at < len(roles) else f"{rest}{at}" for at in range(len(types))]
    inputs = [Term(write, name, *each) if each[0] else None for name, each in zip(names, types, strict=True)]
    while inputs and inputs[-1] is None:
        inputs.pop()
    if len(inputs) > len(roles) and not (rest and all(inputs)):
        raise Error(f"it has {len(inputs)} inputs, and opgraft knows only {listed(each.name for each in roles)}")
    for at, role in enumerate(roles):
        if role.default is not None and not any(inputs[at : at + 1]):
            raise Error(f"its input {role.name} is missing")

    attributes = given_attributes(node)
    known = {each.name: each for each in parameters if each.kind == Parameter.KEYWORD_ONLY}
    if unknown := sorted(attributes.keys() - known.keys()):
        raise Error(f"opgraft does not know its attribute {unknown[0]!r}")
    for name, parameter in known.items():
        if name in attributes:
            _check(name, attributes[name], parameter.annotation)
        elif parameter.default is Parameter.empty:
            raise Error(f"its attribute {name!r} is missing")

    results = entry(*inputs, **attributes)
    outputs = [results] if isinstance(results, Term) else list(results)
    for at, name in enumerate(node.output):
        if name and not any(outputs[at : at + 1]):
            raise Error(f"opgraft does not generate its output {name!r}")
    return names, outputs


def _check(name: str, value: Any, kind: Any) -> None:
    if get_origin(kind) is Literal:
        wanted, holds = " or ".join(map(repr, get_args(kind))), value in get_args(kind)
    else:
        _, wanted, test = get_args(kind)
        holds = test(value)
    if not holds:
        shown = repr(value) if isinstance(value, int | float | str | list) else "of another type"
        raise Error(f"its attribute {name!r} is {shown}, and opgraft takes only {wanted}")
