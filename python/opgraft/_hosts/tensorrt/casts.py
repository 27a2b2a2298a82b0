"""Splits each bool or uint8 tensor at a graft's boundary into a pair of Casts, of which the graft takes the inner one.

    mask -> Where     becomes     mask -> Cast(int32) -> [ Cast(bool) -> Where ]

The model computes what it did before in any host, and the inner Cast costs nothing once it is fused.
"""

from collections import defaultdict
from collections.abc import Sequence

import onnx
from onnx import NodeProto

from ... import _core
from ..._model.arrays import numpy_type, type_name
from ..._model.constants import constants, is_small, values
from ..._model.files import Model
from ..._model.graphs import drop_unread_constants, label, names_read, names_within, reads, unused_name
from .limits import CARRIERS, Port, planned_ports

_READS_ONLY_SIZES = ("Shape", "Size")
_NOTE = "Added by opgraft, because TensorRT passes no bool or uint8 tensor to a plugin."


def is_boundary_cast(node: NodeProto) -> bool:
    """Whether the node is one of ours rather than the user's."""
    return bool(node.doc_string == _NOTE)


def split_at_boundaries(
    model: Model, operators: Sequence[NodeProto], chosen: Sequence[int], grafts: Sequence[_core.Graft]
) -> tuple[list[NodeProto], list[int]]:
    """Edits the model, and returns its operators and the positions of those to graft, inner Casts included."""
    splitter = _Splitter(model, operators)
    # Outputs come first, so that a tensor which goes from one graft to another stays in its carrier type.
    for is_input, split in ((False, splitter.split_output), (True, splitter.split_input)):
        for graft in grafts:
            for port in planned_ports(graft):
                if port.is_input == is_input and port.dtype in CARRIERS:
                    split(port, graft)
    return splitter.finish(set(chosen))


def _stop_reading_type(node: NodeProto, port: Port) -> None:
    if node.op_type == "CastLike" and node.input[1] == port.tensor:
        node.op_type = "Cast"
        del node.input[1]
        node.attribute.append(onnx.helper.make_attribute("to", port.dtype))


class _Splitter:
    def __init__(self, model: Model, operators: Sequence[NodeProto]) -> None:
        self._model, self._graph, self._operators = model, model.proto.graph, operators
        self._constants = constants(model)
        self._names = names_within(self._graph)
        self._added: dict[int, list[tuple[NodeProto, bool]]] = defaultdict(list)
        """The nodes that go before each position, and whether a graft is to take them."""
        self._carriers: dict[str, str] = {}
        self._written: dict[str, tuple[int, int]] = {}
        """For each tensor that a graft wrote: its type, and the position after its writer."""

    def split_output(self, port: Port, graft: _core.Graft) -> None:
        writer = next(index for index in graft.members if port.tensor in self._operators[index].output)
        inner = self._new_name(port.tensor, port.dtype)
        for index in graft.members:
            self._rename(self._operators[index], port.tensor, inner)
        self._carriers[port.tensor] = self._cast(inner, port.tensor, CARRIERS[port.dtype], writer + 1, grafted=True)
        self._written[port.tensor] = port.dtype, writer + 1

    def split_input(self, port: Port, graft: _core.Graft) -> None:
        carrier_type = CARRIERS[port.dtype]
        stored = self._constants.get(port.tensor)
        is_small_constant = stored is not None and is_small(stored)
        if port.tensor not in self._carriers:
            if stored is not None and is_small_constant:  # the compiler would fold an outer Cast into the graft
                name = self._carriers[port.tensor] = self._new_name(port.tensor, carrier_type)
                widened = values(self._model, stored).astype(numpy_type(carrier_type))
                self._graph.node.append(
                    onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(widened))
                )
            else:
                first = next(index for index, node in enumerate(self._operators) if port.tensor in reads(node))
                self._carriers[port.tensor] = self._cast(port.tensor, port.tensor, carrier_type, first, grafted=False)

        # Beside its members, a graft holds a copy of the arithmetic on shapes and small constants that they need.
        inside = graft.body if is_small_constant else graft.members
        readers = [index for index in sorted(inside) if port.tensor in self._operators[index].input]
        for index in set(graft.body) - set(inside):
            _stop_reading_type(self._operators[index], port)
        if not readers:  # the graft reads only its sizes or its type
            return
        source = self._carriers[port.tensor]
        if port.tensor in self._written:
            # Grafted nodes that touch are fused, which would move the inner Cast into the graft that wrote the tensor.
            kept_apart = self._new_name(port.tensor, carrier_type)
            self._add("Identity", source, kept_apart, readers[0], grafted=False)
            source = kept_apart
        inner = self._cast(source, port.tensor, port.dtype, readers[0], grafted=not is_small_constant)
        for index in readers:
            self._rename(self._operators[index], port.tensor, inner)

    def finish(self, chosen: set[int]) -> tuple[list[NodeProto], list[int]]:
        for node in self._operators:
            if node.op_type in _READS_ONLY_SIZES and not node.domain and node.input[0] in self._carriers:
                node.input[0] = self._carriers[node.input[0]]

        read = names_read(self._graph)
        for tensor, (dtype, position) in self._written.items():
            if tensor in read:
                self._add("Cast", self._carriers[tensor], tensor, position, grafted=False, to=dtype)
        drop_unread_constants(self._graph, self._carriers)

        ordered: list[tuple[NodeProto, bool]] = []
        for index, node in enumerate(self._operators):
            ordered += [*self._added[index], (node, index in chosen)]
        ordered += self._added[len(self._operators)]
        return [node for node, _ in ordered], [index for index, (_, grafted) in enumerate(ordered) if grafted]

    def _cast(self, source: str, tensor: str, dtype: int, position: int, *, grafted: bool) -> str:
        """Returns the result, which is named after `tensor`."""
        result = self._new_name(tensor, dtype)
        self._add("Cast", source, result, position, grafted=grafted, to=dtype)
        return result

    def _add(self, op_type: str, source: str, result: str, position: int, *, grafted: bool, **attributes: int) -> None:
        node = self._graph.node.add(op_type=op_type, input=[source], output=[result], doc_string=_NOTE)
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in attributes.items())
        self._added[position].append((node, grafted))

    def _new_name(self, tensor: str, dtype: int) -> str:
        return unused_name(f"{tensor}_as_{type_name(dtype)}", self._names)

    @staticmethod
    def _rename(node: NodeProto, old: str, new: str) -> None:
        if old in node.output:
            node.name = label(node)  # an unnamed node goes by its output
        for names in (node.input, node.output):
            names[:] = [new if name == old else name for name in names]
