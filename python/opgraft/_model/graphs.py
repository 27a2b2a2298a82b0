"""Questions about ONNX graphs, and small edits, that need no knowledge of any operator."""

import heapq
import itertools
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from typing import TypeVar

import onnx
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, ValueInfoProto

from .._core import Error
from .._messages import listed

Shape = list[int | str | None]

_Item = TypeVar("_Item")

STANDARD_DOMAINS = ("", "ai.onnx")


def label(node: NodeProto) -> str:
    """What messages and `-n` call the node: its name, or else its first output."""
    return str(node.name or next((name for name in node.output if name), node.op_type))


def op_of(node: NodeProto) -> str:
    """Its op type, after "domain::" outside ONNX's own domain."""
    return str(node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}::{node.op_type}")


def is_constant(node: NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in STANDARD_DOMAINS


def standard_opset(model: ModelProto | FunctionProto) -> int:
    """0 for a model that uses none of ONNX's own operators."""
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=0)


def import_domains(holder: ModelProto | FunctionProto, domains: Iterable[str]) -> None:
    """Those that it lacks, at version 1."""
    for domain in sorted({*domains} - {*STANDARD_DOMAINS, *(entry.domain for entry in holder.opset_import)}):
        holder.opset_import.add(domain=domain, version=1)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """An If's `then_branch` comes first."""
    found = [
        (each.name, graph) for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)
    ]
    return (graph for _, graph in sorted(found, key=lambda pair: pair[0] != "then_branch"))


def graphs_within(nodes: Iterable[NodeProto]) -> Iterator[GraphProto]:
    """The nodes' subgraphs, at any depth."""
    for node in nodes:
        for graph in subgraphs(node):
            yield graph
            yield from graphs_within(graph.node)


def with_inner(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """These, and then those of their subgraphs."""
    return [*nodes, *(node for graph in graphs_within(nodes) for node in graph.node)]


def nodes_within(graph: GraphProto | FunctionProto) -> list[NodeProto]:
    return with_inner(graph.node)


def all_nodes(model: ModelProto) -> list[NodeProto]:
    """The main graph's come first."""
    return with_inner([*model.graph.node, *(node for function in model.functions for node in function.node)])


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the model stores, wherever it is."""
    nodes = all_nodes(model)
    for graph in [model.graph, *(graph for node in nodes for graph in subgraphs(node))]:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    defaults = [attribute for function in model.functions for attribute in function.attribute_proto]
    for attribute in [*defaults, *(attribute for node in nodes for attribute in node.attribute)]:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        if attribute.HasField("sparse_tensor"):
            yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)


def initializer_names(graph: GraphProto) -> set[str]:
    return {tensor.name for tensor in graph.initializer} | {sparse.values.name for sparse in graph.sparse_initializer}


def given_names(graph: GraphProto) -> set[str]:
    """The tensors that exist before any node runs."""
    return initializer_names(graph) | {value.name for value in graph.input}


def free_names(graph: GraphProto) -> list[str]:
    """The outer tensors that a subgraph reads."""
    own = tensors_in(graph)
    read = [name for inner in graph.node for name in reads(inner)] + [value.name for value in graph.output]
    return [name for name in dict.fromkeys(read) if name not in own]


def captures(node: NodeProto) -> list[str]:
    return list(dict.fromkeys(name for graph in subgraphs(node) for name in free_names(graph)))


def reads(node: NodeProto) -> list[str]:
    return [name for name in node.input if name] + captures(node)


def names_read(graph: GraphProto) -> set[str]:
    """By its nodes, or as its outputs."""
    return {name for node in graph.node for name in reads(node)} | {value.name for value in graph.output}


def sorted_nodes(nodes: Sequence[NodeProto], given: set[str]) -> list[NodeProto]:
    """The nodes in an order in which they can run. A sorted list stays as it is."""
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producer or name in given:
                raise Error(f"The model is not valid ONNX: node {label(node)!r} writes {name!r}, which already exists.")
            producer[name] = index

    waits = [0] * len(nodes)
    readers: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(nodes):
        for name in reads(node):
            if name in producer:
                waits[index] += 1
                readers[producer[name]].append(index)
            elif name not in given:
                raise Error(f"The model is not valid ONNX: node {label(node)!r} reads {name!r}, which nothing writes.")

    ready = [index for index, count in enumerate(waits) if count == 0]
    order = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for reader in readers[index]:
            waits[reader] -= 1
            if waits[reader] == 0:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        stuck = listed((label(node) for node, count in zip(nodes, waits, strict=True) if count), limit=5)
        raise Error(f"The model is not valid ONNX: it has a cycle, which holds up {stuck}.")
    return order


def needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """Of sorted nodes, those that the outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(filter(None, node.output)):
            wanted.update(reads(node))
            kept.append(node)
    return kept[::-1]


def operators_of(graph: GraphProto, outer: Iterable[str] = ()) -> list[NodeProto]:
    """The graph's nodes, sorted and without its Constant nodes. `outer` are the tensors that it captures."""
    return [node for node in sorted_nodes(graph.node, {*given_names(graph), *outer}) if not is_constant(node)]


def declared_shape(value: ValueInfoProto) -> Shape | None:
    """None when even the rank is unknown. Some exporters write an unknown size as -1."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]


def tensors_in(graph: GraphProto) -> set[str]:
    return given_names(graph) | {name for node in graph.node for name in node.output if name}


def names_in(graph: GraphProto) -> set[str]:
    """Those of its own tensors and nodes."""
    return tensors_in(graph) | {node.name for node in graph.node if node.name}


def names_within(graph: GraphProto) -> set[str]:
    """In its subgraphs too."""
    return {name for each in [graph, *graphs_within(graph.node)] for name in names_in(each)}


def rename_within(graph: GraphProto, names: Mapping[str, str], *, with_nodes: bool = False) -> None:
    """Every mention of these tensors, in its subgraphs too."""
    for each in [graph, *graphs_within(graph.node)]:
        sparse = (tensor.values for tensor in each.sparse_initializer)
        for item in [*each.input, *each.output, *each.value_info, *each.initializer, *sparse]:
            item.name = names.get(item.name, item.name)
        for node in each.node:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(name, name) for name in tensors]
            if with_nodes and node.name:
                node.name = names.get(node.name, node.name)


def unused_name(stem: str, taken: set[str]) -> str:
    """Adds it to `taken`."""

    def numbered(number: int) -> str:
        return f"{stem}_{number}" if number else stem

    # The numbers in use mostly run from 0 with no gap, and a model may have thousands.
    first_gap = bisect_left(range(len(taken)), True, key=lambda number: numbered(number) not in taken)
    name = next(name for name in map(numbered, itertools.count(first_gap)) if name not in taken)
    taken.add(name)
    return name


def drop(items: MutableSequence[_Item], unwanted: Callable[[_Item], bool]) -> None:
    """In place, because putting weights back into a protobuf field would copy them."""
    for index in reversed(range(len(items))):
        if unwanted(items[index]):
            del items[index]


def drop_constants(graph: GraphProto, names: set[str]) -> None:
    drop(graph.initializer, lambda tensor: tensor.name in names)
    drop(graph.sparse_initializer, lambda sparse: sparse.values.name in names)
    drop(graph.node, lambda node: is_constant(node) and names.issuperset(node.output))


def drop_unread_constants(graph: GraphProto, candidates: Iterable[str]) -> None:
    """An input's default stays."""
    drop_constants(graph, set(candidates) - names_read(graph) - {value.name for value in graph.input})


def replace_nodes(holder: GraphProto | FunctionProto, nodes: Iterable[NodeProto]) -> None:
    """Some of them may be its own."""
    copies = GraphProto(node=nodes)
    del holder.node[:]
    holder.node.extend(copies.node)


def flat_nodes(graph: GraphProto) -> list[NodeProto]:
    """The graph's nodes, after a Constant for each initializer, which a function cannot have."""
    return [
        *(onnx.helper.make_node("Constant", [], [each.name], value=each) for each in graph.initializer),
        *graph.node,
    ]


def as_function(graph: GraphProto, opsets: Iterable[OperatorSetIdProto] = ()) -> FunctionProto:
    """Without a name."""
    stored = initializer_names(graph)
    inputs, outputs = [each.name for each in graph.input if each.name not in stored], [x.name for x in graph.output]
    return FunctionProto(input=inputs, output=outputs, node=flat_nodes(graph), opset_import=opsets)
