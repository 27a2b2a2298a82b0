"""Writes standard ONNX nodes, for imports, fallbacks and rewrites. Arithmetic on a `Term` adds to its `Writer`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper

from .._core import Error
from .arrays import FLOAT_TYPES, HALF_TYPES, INTEGER_TYPES, numpy_type, type_name
from .graphs import needed_nodes
from .pool import DOMAIN

BOOL, FLOAT, INT32, INT64 = TensorProto.BOOL, TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64
LOWEST_OPSET = 11
"""For some of a `Term`'s methods, such as `slice`, `pad` and `count_to`."""

_END = 2**63 - 1


def require_opset(opset: int, subject: str) -> None:
    if opset < LOWEST_OPSET:
        raise Error(
            f"{subject} needs opset {LOWEST_OPSET} or later, and the model has opset {opset}; export it again, or "
            "convert it with onnx.version_converter"
        )


@dataclass(eq=False)
class Writer:
    opset: int
    prefix: str
    """Of the names of new tensors."""
    numbers: Iterator[int] = field(default_factory=count)
    model_opset: int = 0
    """Where an import is written at another opset than its fallback would be, that one."""
    is_for_compiler: bool = False
    nodes: list[NodeProto] = field(default_factory=list)
    _constants: dict[object, Term] = field(default_factory=dict)

    def add(self, dtypes: Sequence[int], op_type: str, inputs: Sequence[str] = (), **attributes: Any) -> list[Term]:
        """A node with an output of each of these types."""
        outputs = [Term(self, self.new_name(), dtype) for dtype in dtypes]
        attributes.setdefault("name", f"{op_type}_{outputs[0].name}")
        self.nodes.append(helper.make_node(op_type, inputs, [each.name for each in outputs], **attributes))
        return outputs

    def constant(self, value: ArrayLike, dtype: int) -> Term:
        array = np.array(value, numpy_type(dtype))
        if (key := (dtype, array.shape, array.tobytes())) not in self._constants:
            [self._constants[key]] = self.add([dtype], "Constant", value=onnx.numpy_helper.from_array(array))
        return self._constants[key]

    def new_name(self) -> str:
        return f"{self.prefix}{next(self.numbers)}"

    def subgraph(self, takes: Sequence[tuple[int, int]], body: Callable[..., Sequence[Term]]) -> onnx.GraphProto:
        """What `body` writes. It gets a term of each type and rank in `takes`, and returns the outputs."""
        outer = self.nodes, self._constants
        self.nodes, self._constants = [], {}
        inputs = [Term(self, self.new_name(), *each) for each in takes]
        outputs = body(*inputs)
        described = (
            [helper.make_tensor_value_info(x.name, x.dtype, [] if x.rank == 0 else None) for x in side]
            for side in (inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "step", next(described), next(described))
        self.nodes, self._constants = outer
        return graph

    def ending_in(self, results: Sequence[Term | None], names: Sequence[str]) -> list[NodeProto]:
        """The nodes that give these results these names. One with no name is left out."""
        pairs = zip(results, names, strict=False)
        ends = [helper.make_node("Identity", [result.name], [name]) for result, name in pairs if result and name]
        return needed_nodes([*self.nodes, *ends], names)


@dataclass(frozen=True)
class Term:
    """A tensor. An operator's right operand takes the type of its left. A size is an int64 vector of one element."""

    write: Writer
    name: str
    dtype: int = field(compare=False)
    rank: int = field(default=-1, compare=False)
    """Known only for a node's inputs, and through a Cast."""

    def __call__(self, op_type: str, *others: Term | None, dtype: int = 0, **attributes: Any) -> Term:
        """A node with this as its first input, and by default with its type."""
        return self.several([dtype or self.dtype], op_type, *others, **attributes)[0]

    def several(self, dtypes: Sequence[int], op_type: str, *others: Term | None, **attributes: Any) -> list[Term]:
        """The same with an output of each of these types."""
        return self.write.add(dtypes, op_type, [each.name if each else "" for each in (self, *others)], **attributes)

    def __add__(self, other: Term | float) -> Term:
        return self("Add", self.like(other))

    def __sub__(self, other: Term | float) -> Term:
        return self("Sub", self.like(other))

    def __mul__(self, other: Term | float) -> Term:
        return self("Mul", self.like(other))

    def __truediv__(self, other: Term | float) -> Term:
        return self("Div", self.like(other))

    def __mod__(self, other: Term | float) -> Term:
        return self("Mod", self.like(other))

    def __lt__(self, other: Term | float) -> Term:
        return self("Less", self.like(other), dtype=BOOL)

    def __gt__(self, other: Term | float) -> Term:
        return self("Greater", self.like(other), dtype=BOOL)

    def __and__(self, other: Term) -> Term:
        return self("And", other)

    def __or__(self, other: Term) -> Term:
        return self("Or", other)

    def equals(self, other: Term | float) -> Term:
        return self("Equal", self.like(other), dtype=BOOL)

    def __invert__(self) -> Term:
        return self("Not")

    def floats(self, *ranks: int) -> Term:
        """This input, which must hold floats, and have one of the ranks if any are given."""
        return self._required(FLOAT_TYPES, "floats", ranks)

    def integers(self, *ranks: int) -> Term:
        """The same for integers, as int64."""
        return self._required(INTEGER_TYPES, "integers", ranks).to(INT64)

    def ranked(self, rank: int) -> Term:
        return replace(self, rank=rank)

    def to(self, dtype: int) -> Term:
        return self if dtype == self.dtype else self("Cast", dtype=dtype, to=dtype).ranked(self.rank)

    def wide(self) -> Term:
        """A half type as float32, so that the fallback has the range and precision of the kernel."""
        return self.to(FLOAT) if self.dtype in HALF_TYPES else self

    def like(self, value: Term | float | Sequence[Any], dtype: int = 0) -> Term:
        """In this tensor's type, unless another is given."""
        dtype = dtype or self.dtype
        return value.to(dtype) if isinstance(value, Term) else self.write.constant(value, dtype)

    def where(self, truth: Term, otherwise: Term | float) -> Term:
        return truth("Where", self, self.like(otherwise), dtype=self.dtype)

    def at_most(self, most: Term | int) -> Term:
        """For integers, which Min takes only from opset 12."""
        return self.where(self < most, most)

    def count(self) -> Term:
        """How many elements are not zero."""
        return self("NonZero", dtype=INT64)("Size")

    def checked(self, excess: Term, problem: str) -> Term:
        """This int64, if `excess` is 0. ONNX has no assertion, but a Reshape that fails names its node."""
        return self + self.like([0])("Reshape", excess + self.like([1]), name=f"{problem} ({self.write.new_name()})")

    def shape(self) -> Term:
        return self("Shape", dtype=INT64)

    def size(self, axis: int) -> Term:
        return self.shape()("Gather", self._vector([axis]))

    def sizes(self) -> list[Term]:
        return [self.size(axis) for axis in range(self.rank)]

    def count_to(self, size: Size) -> Term:
        """0, 1 and so on, as int64."""
        return self.like(0, INT64)("Range", self._vector([size]).reshape(), self.like(1, INT64))

    def reshape(self, *sizes: Size) -> Term:
        keeps_zeros = self.write.opset >= 14 and -1 not in sizes
        return self("Reshape", self._vector(sizes), allowzero=1 if keeps_zeros else None)

    def expand(self, *sizes: Size) -> Term:
        return self("Expand", self._vector(sizes))

    def pad(self, *amounts: int) -> Term:
        return self("Pad", self._vector(amounts))

    def transpose(self, *order: int) -> Term:
        return self("Transpose", perm=order)

    def unsqueeze(self, *axes: int) -> Term:
        return self("Unsqueeze", self._vector(axes)) if self.write.opset >= 13 else self("Unsqueeze", axes=axes)

    def slice(self, axis: int, start: Size, end: Size = _END) -> Term:
        return self("Slice", self._vector([start]), self._vector([end]), self._vector([axis]))

    def take(self, indices: Term | int, axis: int = 0) -> Term:
        return self("Gather", self.like(indices, INT64), axis=axis)

    def concat(self, *others: Term, axis: int) -> Term:
        return self("Concat", *map(self.like, others), axis=axis)

    def reduce(self, how: Literal["Max", "Mean", "Sum"], *axes: int, keeps: bool = True) -> Term:
        if self.write.opset >= (13 if how == "Sum" else 18):
            return self(f"Reduce{how}", self._vector(axes), keepdims=int(keeps))
        return self(f"Reduce{how}", axes=axes, keepdims=int(keeps))

    def _vector(self, sizes: Sequence[Size]) -> Term:
        if not any(isinstance(size, Term) for size in sizes):
            return self.like([size for size in sizes if isinstance(size, int)], INT64)
        first, *rest = (size if isinstance(size, Term) else self.like([size], INT64) for size in sizes)
        return first.concat(*rest, axis=0) if rest else first

    def _required(self, dtypes: frozenset[Any], kind: str, ranks: Sequence[int]) -> Term:
        if self.dtype not in dtypes or (ranks and self.rank not in ranks):
            wanted = f"{kind} of rank {' or '.join(map(str, ranks))}" if ranks else kind
            raise Error(f"its input {self.name} must be {wanted}, and is {type_name(self.dtype)} of rank {self.rank}")
        return self


Size = Term | int


def loop(trips: Term, state: Sequence[Term], step: Callable[..., tuple[Term | None, Sequence[Term]]]) -> list[Term]:
    """`step` takes the trip's number and the state. It returns whether to go on, or None to, and the next state."""

    def body(trip: Term, going: Term, *current: Term) -> list[Term]:
        go_on, following = step(trip, *current)
        return [(go_on or going("Identity")).ranked(0), *following]

    dtypes = [each.dtype for each in state]
    graph = trips.write.subgraph([(INT64, 0), (BOOL, 0), *((dtype, -1) for dtype in dtypes)], body)
    return trips.several(dtypes, "Loop", trips.like(True, BOOL), *state, body=graph)


def repeated(how: Literal["Add", "Max"], start: Term, counts: Term, most: Size, term: Callable[[Term], Term]) -> Term:
    """Combines `start` with `term(k)` for k from 0 to a count from data, which is at least 0 and at most `most`.

    `counts` are int64, and broadcast to `start`, which has the result's shape. `term` is elementwise work and gathers.
    The compiler makes a loop in each thread, from two nodes that exist only here. Anyone else gets a Loop to the
    largest count, where `term` may also be asked for k = 0 where the count is 0.
    """
    write, limit = start.write, counts._vector([most])
    if write.is_for_compiler:
        [step] = write.add([INT64], "Step", domain=DOMAIN)
        return start(how, term(step)("Repeated", step, counts, limit, domain=DOMAIN, how=how))

    def trip(step: Term, total: Term) -> tuple[None, list[Term]]:
        is_on = step < counts
        return None, [total(how, term(step.where(is_on, 0))).where(is_on, total)]

    trips = counts.reshape(-1).concat(counts.like([0]), axis=0).to(FLOAT).reduce("Max", 0).to(INT64)
    return loop(trips.at_most(limit).reshape(), [start], trip)[0]


def counting_nodes(tensor: str, axis: int, name: str, dtype: int, prefix: str) -> list[NodeProto]:
    """They write the size of an axis to `name`, as a function must where its graft has a count."""
    write = Writer(LOWEST_OPSET, prefix)
    return write.ending_in([Term(write, tensor, 0).shape().take(axis).to(dtype)], [name])
