"""Groups a model's nodes into those that a host treats alike, and puts one of each group in a model of its own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

from .. import _core
from .._interrupts import interruptible
from .._model.arrays import Array
from .._model.attributes import given_attributes
from .._model.constants import Stored, constants, element_type, is_small, values
from .._model.convert import to_core_graph
from .._model.excerpts import excerpt
from .._model.files import Model
from .._model.graphs import STANDARD_DOMAINS, Shape, declared_shape, import_domains, op_of, operators_of, subgraphs
from .._model.pool import is_graft
from .._model.scopes import scopes

_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
# A larger weight becomes an input, which spares copying it and keeps the question within ONNX's 2 GB.
_MOST_STORED_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Operand:
    dtype: int
    shape: Shape | None
    stored: Stored | None = None


@dataclass
class Question:
    """Nodes of one op type whose attributes, types and ranks are the same."""

    model: Model
    node: NodeProto
    operands: Mapping[str, Operand]
    """Of the node's inputs and outputs, where the type is known."""
    positions: list[int] = field(default_factory=list)
    """Among the operators that were asked about."""

    @property
    def domain(self) -> str:
        return "" if self.node.domain in STANDARD_DOMAINS else str(self.node.domain)

    @property
    def op(self) -> str:
        return op_of(self.node)

    @property
    def opset(self) -> int:
        domains = (self.domain,) if self.domain else STANDARD_DOMAINS
        return max((each.version for each in self.model.proto.opset_import if each.domain in domains), default=1)

    @property
    def calls_function(self) -> bool:
        functions = self.model.proto.functions
        return any((each.domain, each.name) == (self.node.domain, self.node.op_type) for each in functions)

    def attribute(self, name: str, default: Any = None) -> Any:
        return given_attributes(self.node).get(name, default)

    def has_input(self, index: int) -> bool:
        return any(self.node.input[index : index + 1])

    def input(self, index: int) -> Operand | None:
        return self.operands.get(self.node.input[index]) if self.has_input(index) else None

    def constant(self, index: int) -> Array | None:
        operand = self.input(index)
        return values(self.model, operand.stored) if operand and operand.stored else None

    def alone(self) -> ModelProto | None:
        """A model of this node and nothing else. None when it has subgraphs, or its inputs are not known."""
        inputs = {name: self.operands.get(name) for name in self.node.input if name}
        if any(subgraphs(self.node)) or any(each is None or each.shape is None for each in inputs.values()):
            return None
        describe = onnx.helper.make_tensor_value_info
        known = {name: self.operands[name] for name in inputs}
        stored = {
            name: onnx.numpy_helper.from_array(values(self.model, each.stored))
            for name, each in known.items()
            if each.stored and math.prod(each.stored.dims) <= _MOST_STORED_ELEMENTS
        }
        takes = [describe(name, each.dtype, each.shape) for name, each in known.items() if name not in stored]
        gives = [
            describe(name, self.operands[name].dtype, None) if name in self.operands else ValueInfoProto(name=name)
            for name in filter(None, self.node.output)
        ]
        alone = excerpt(self.model, [self.node], takes, gives, stored).proto
        import_domains(alone, [self.domain])
        return alone

    def without_nodes(self) -> ModelProto:
        """A model that a host can refuse only for its versions."""
        only = [onnx.helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])]
        return excerpt(self.model, [], only, only, {}).proto


class Obstacle(NamedTuple):
    reason: str
    is_shape_arithmetic: bool
    is_in_graph: bool
    """It lies in the node's place, not in the node."""


@dataclass
class Survey:
    """The operators of all of a model's graphs, each with what keeps it from a graft."""

    operators: list[NodeProto] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)


def survey(model: Model) -> Survey:
    found, alike = Survey(), dict[object, Question]()
    for scope in scopes(model):
        operators = operators_of(scope.model.proto.graph)
        graph = to_core_graph(scope.model, operators)
        for question in questions_about(scope.model, operators, graph):
            positions, question.positions = [len(found.operators) + at for at in question.positions], []
            alike.setdefault(_identity(question), question).positions += positions
        found.operators += operators
        obstacle = scope.obstacle or ("it is in a branch that never runs" if scope.never_runs else "")
        doubts = interruptible(partial(_core.obstacles, graph))
        found.obstacles += [
            Obstacle(obstacle or each.reason, each.is_shape_arithmetic, bool(obstacle)) for each in doubts
        ]
    found.questions += alike.values()
    return found


def questions_about(model: Model, operators: Sequence[NodeProto], graph: _core.ModelGraph) -> list[Question]:
    """`graph` is the compiler's view of `operators`. Grafts are left out."""
    operands = _operands(model, graph)
    found: dict[object, Question] = {}
    for position, node in enumerate(operators):
        if not is_graft(node):
            own = {name: operands[name] for name in [*node.input, *node.output] if name in operands}
            question = Question(model, node, own)
            found.setdefault(_identity(question), question).positions.append(position)
    return list(found.values())


def _operands(model: Model, graph: _core.ModelGraph) -> dict[str, Operand]:
    main = model.proto.graph
    operands = {
        value.name: Operand(value.type.tensor_type.elem_type, declared_shape(value))
        for value in [*main.input, *main.value_info, *main.output]
        if value.type.tensor_type.elem_type
    }
    operands |= {each.name: Operand(each.dtype, each.shape) for each in _core.infer_tensors(graph, proven=False)}
    return operands | {
        name: Operand(element_type(each), list(each.dims), each) for name, each in constants(model).items()
    }


def _identity(question: Question) -> object:
    def of_tensor(name: str) -> object:
        operand = question.operands.get(name)
        if operand is None:
            return bool(name)
        fixed = None if operand.shape is None else tuple(isinstance(size, int) for size in operand.shape)
        if operand.stored and operand.dtype in _INDEX_TYPES and is_small(operand.stored):
            return operand.dtype, fixed, values(question.model, operand.stored).tobytes()
        return operand.dtype, fixed, operand.stored is not None

    node = question.node
    attributes = tuple(each.SerializeToString(deterministic=True) for each in node.attribute if not each.HasField("g"))
    tensors = tuple(map(of_tensor, node.input)), tuple(map(of_tensor, node.output))
    return question.op, attributes, tensors
