"""A node, ready to be called: in our own driver, or in a host."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import onnx
from onnx import NodeProto

from ... import _core
from ..._core import BadData
from ..._hosts import find_host
from ..._hosts.interface import Session, Setting
from ..._hosts.library import launch_count, take_fault
from ..._model.arrays import cut_to_counts
from ..._model.attributes import PLAIN_KINDS, attribute_value
from ..._model.files import Model
from ..inside import Observed
from ..jobs import Form, Outcome, Sides, Target
from .buffers import Buffer, Buffers


class Call(Protocol):
    """A node and the buffers of one trial."""

    captures_itself: bool

    def enqueue(self) -> None: ...
    def collect(self) -> Outcome:
        """Once the work has finished. Raises Error if a kernel has complained about its data."""


class DriverCall:
    captures_itself = False

    def __init__(
        self, runner: _core.Runner, node: NodeProto, buffers: Buffers, stream: int, observed: Observed | None
    ) -> None:
        self._observed = observed
        self._runner, self._node, self._buffers, self._stream = runner, node, buffers, stream
        self._types = runner.output_types
        self._outputs: dict[int, Buffer] = {}

    def enqueue(self) -> None:
        inputs = [self._buffers.inputs[name] for name in self._node.input]
        self._result = self._runner.enqueue(
            [each.address for each in inputs],
            [each.dtype for each in inputs],
            [each.shape for each in inputs],
            self._stream,
            self._lend_output,
            lambda size: self._buffers.scratch(size).address,
            lambda index, name, size: self._buffers.scratch_piece(index, name, size).address,
        )

    def collect(self) -> Outcome:
        if fault := self._runner.take_fault():
            raise BadData(fault)
        arrays = [self._buffers.read(self._outputs[index]) for index in range(len(self._types))]
        exact = [size for _, size in self._types]
        outputs = cut_to_counts(arrays, exact if self._buffers.whole else [None] * len(exact), self._node.output)
        result = self._result
        outcome = Outcome(None, outputs, result.plan, result.steps, result.launches, sizes_depend_on_data=any(exact))
        if self._observed:
            outcome.intermediates = self._observed.intermediates(result.steps, arrays)
        return outcome

    def _lend_output(self, index: int, shape: list[int]) -> int:
        name = self._node.output[index] if index < len(self._node.output) else f"count {index}"
        self._outputs[index] = self._buffers.output(name, Form(self._types[index][0], tuple(shape)))
        return self._outputs[index].address


class HostCall:
    def __init__(self, host: Session, library: str, outputs: Sequence[Buffer], buffers: Buffers) -> None:
        self.captures_itself = host.captures_itself
        self._host, self._library, self._outputs, self._buffers = host, library, outputs, buffers
        self._launches_before = launch_count(library)

    def enqueue(self) -> None:
        self._host.run_on(list(self._buffers.inputs.values()), self._outputs)

    def collect(self) -> Outcome:
        if fault := take_fault(0, self._library):
            raise BadData(fault)
        launches = launch_count(self._library) - self._launches_before
        return Outcome(None, [self._buffers.read(each) for each in self._outputs], launches=launches)


def open_host(
    kind: str, target: Target, inputs: Sequence[Buffer], outputs: Sequence[Buffer], stream: int | None, *, graph: bool
) -> Session:
    """The node alone, for tensors of these types and ranks. Without a stream, it runs on the CPU."""
    takes, gives = (
        [onnx.helper.make_tensor_value_info(each.name, each.dtype, [None] * len(each.shape)) for each in buffers]
        for buffers in (inputs, outputs)
    )
    model = onnx.helper.make_model(
        onnx.helper.make_graph([target.node], "alone", takes, gives),
        ir_version=8,
        opset_imports=target.opsets,
        functions=[target.function] if target.function else [],
    )
    return find_host(kind).open(Model(model, Path.cwd()), Setting(stream is not None, target.library, stream, graph))


def list_operators(library: str) -> Sides:
    return {(each.domain, each.name): (each.runs_on(False), each.runs_on(True)) for each in _core.load_library(library)}


def library_runner(target: Target, inputs: Sequence[Buffer]) -> _core.Runner:
    assert target.library
    node = target.node
    kind = next(
        each for each in _core.load_library(target.library) if (each.domain, each.name) == (node.domain, node.op_type)
    )
    attributes = {each.name: attribute_value(each) for each in node.attribute if each.type in PLAIN_KINDS}
    dtypes, ranks = [each.dtype for each in inputs], [len(each.shape) for each in inputs]
    return kind.runner(target.name, target.device == "cuda", dtypes, ranks, attributes)
