"""Restates the few nodes that would not serve, as they are, in a graft's function."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from onnx import NodeProto, TensorProto, helper

from .. import _core
from .._model.arrays import HALF_TYPES
from .._model.convert import known_tensors
from .._model.expansion import LocalFunctions
from .._model.files import Model
from .._model.graphs import op_of


class Portable:
    def __init__(self, model: Model, operators: Sequence[NodeProto], prefix: str) -> None:
        """No tensor of the model has a name that starts with `prefix`."""
        self._model, self._operators, self._prefix = model, operators, prefix
        self._local = LocalFunctions(model.proto)

    def nodes(self, body: Sequence[int]) -> Iterator[NodeProto]:
        """The operators at these positions. Calls of the model's own functions are written out."""
        for node in self._local.inlined((self._operators[index] for index in body), f"{self._prefix}call"):
            tensor = self.tensors.get(node.input[0]) if op_of(node) == "MeanVarianceNormalization" else None
            if not tensor or tensor.dtype not in HALF_TYPES:
                yield node
                continue
            # ONNX's definition of it adds a float32 epsilon to any type, which ONNX Runtime then refuses.
            wide_input, wide_output = (f"{self._prefix}wide_{side}_{node.output[0]}" for side in ("in", "out"))
            yield helper.make_node("Cast", node.input, [wide_input], to=TensorProto.FLOAT)
            yield NodeProto(op_type=node.op_type, input=[wide_input], output=[wide_output], attribute=node.attribute)
            yield helper.make_node("Cast", [wide_output], node.output, to=tensor.dtype)

    @cached_property
    def tensors(self) -> dict[str, _core.Declared]:
        return known_tensors(self._model, self._operators)
