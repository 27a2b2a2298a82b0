"""Writes out calls of a model's own functions, as hosts do, so that the nodes inside can be grafted one by one."""

import hashlib
from collections.abc import Callable, Iterator

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from .._model.constants import constant_value, is_small
from .._model.convert import operator_version
from .._model.expansion import LocalFunctions
from .._model.graphs import (
    STANDARD_DOMAINS,
    drop,
    graphs_within,
    is_constant,
    label,
    names_in,
    names_within,
    nodes_within,
    rename_within,
    replace_nodes,
    standard_opset,
    subgraphs,
    tensors_in,
    unused_name,
)
from .._model.pool import is_graft
from .edit import drop_uncalled_functions

Inlined = list[tuple[NodeProto, list[NodeProto]]]
"""Calls, each with all the nodes that stand for it."""


def inline_calls(model: ModelProto, is_wanted: Callable[[NodeProto, list[NodeProto]], bool]) -> Inlined:
    """`is_wanted` gets a call and all that is inside it. A node "relu" in a call "block" is named "block/relu"."""
    inliner = _Inliner(model, is_wanted)
    if model.functions:
        inliner.edit(model.graph)
    written_out = {(call.domain, call.op_type) for call, _ in inliner.inlined}
    before = None
    while written_out and before != len(model.functions):  # a function that is dropped may have called another
        before = len(model.functions)
        drop_uncalled_functions(model, written_out)
    return inliner.inlined


def _separate_scopes(body: GraphProto) -> None:
    """Branches may share names, and a loop's body may hide an outer one."""
    seen, taken = names_in(body), names_within(body)
    for inner in graphs_within(body.node):
        rename_within(inner, {name: unused_name(name, taken) for name in sorted(names_in(inner) & seen)})
        seen.update(names_in(inner))


class _Inliner:
    def __init__(self, model: ModelProto, is_wanted: Callable[[NodeProto, list[NodeProto]], bool]) -> None:
        self._model, self._is_wanted, self._local = model, is_wanted, LocalFunctions(model)
        self._taken = names_within(model.graph)
        self._weights: dict[bytes, str] = {}
        self.inlined: Inlined = []

    def edit(self, graph: GraphProto) -> None:
        count = len(self.inlined)
        nodes = [each for node in graph.node for each in self._written_out(node, graph)]
        if len(self.inlined) > count:
            replace_nodes(graph, nodes)
        for node in graph.node:
            for subgraph in subgraphs(node):
                self.edit(subgraph)

    def _written_out(self, call: NodeProto, graph: GraphProto) -> Iterator[NodeProto]:
        inside = list(self._inside(call))
        if not inside or not self._is_wanted(call, inside) or (body := self._body(call)) is None:
            yield call
            return
        self.inlined.append(
            (NodeProto(name=call.name, op_type=call.op_type, domain=call.domain, output=call.output), inside)
        )
        names = {formal.name: actual for formal, actual in zip(body.input, call.input, strict=False)}
        _separate_scopes(body)
        returned = {value.name for each in graphs_within(body.node) for value in each.output}
        movable = (node for node in nodes_within(body) if returned.isdisjoint(node.output))
        weights = {node.output[0]: name for node in movable if (name := self._shared_weight(node))}
        names |= weights
        for each in [body, *graphs_within(body.node)]:
            drop(each.node, lambda node: not weights.keys().isdisjoint(node.output))
        results = [(formal.name, actual) for formal, actual in zip(body.output, call.output, strict=False) if actual]
        copies = [(name, actual) for name, actual in results if names.setdefault(name, actual) != actual]
        # A function's value_info need not hold for every call, but only it gives the types of a graft's outputs.
        typed = {name for node in body.node if is_graft(node) for name in node.output} - names.keys()
        drop(body.value_info, lambda value: value.name not in typed)
        own = {name for each in [body, *graphs_within(body.node)] for name in tensors_in(each)} - names.keys()
        names |= {name: unused_name(f"{label(call)}/{name}", self._taken) for name in sorted(own)}
        rename_within(body, names)
        graph.value_info.extend(body.value_info)
        for node in body.node:
            yield from self._written_out(node, graph)
        for name, actual in copies:
            yield onnx.helper.make_node("Identity", [names[name]], [actual])
        imported = {each.domain for each in self._model.opset_import} | set(STANDARD_DOMAINS)
        self._model.opset_import.extend(each for each in self._local.opsets(call) if each.domain not in imported)

    def _inside(self, call: NodeProto) -> Iterator[NodeProto]:
        for node in nodes_within(self._body(call) or GraphProto()):
            yield node
            yield from self._inside(node)

    def _body(self, call: NodeProto) -> GraphProto | None:
        """None too where the nodes would mean something else in the model, or the host has a kernel for the call."""
        if call.domain == "com.microsoft" or (body := self._local.body_of(call)) is None:
            return None
        opset = standard_opset(self._model)
        own = next((each.version for each in self._local.opsets(call) if each.domain in STANDARD_DOMAINS), opset)
        used: set[str] = set()
        for node in nodes_within(body):
            if operator_version(node, own) != operator_version(node, opset):
                return None
            node.name = unused_name(f"{label(call)}/{label(node)}", used)
        return body

    def _shared_weight(self, node: NodeProto) -> str | None:
        """A large constant becomes an initializer, which all calls read."""
        if not is_constant(node) or not isinstance(tensor := constant_value(node), TensorProto) or is_small(tensor):
            return None
        key = hashlib.sha256(tensor.SerializeToString()).digest()
        if key not in self._weights:
            self._model.graph.initializer.append(tensor)
            self._model.graph.initializer[-1].name = self._weights[key] = unused_name(label(node), self._taken)
        return self._weights[key]
