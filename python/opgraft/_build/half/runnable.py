"""Makes of a model with foreign nodes one that the CPU provider can run, so that its conversion can be checked."""

import copy
from collections.abc import Collection, Sequence
from contextlib import suppress

import onnx
from onnx import ModelProto, NodeProto, ValueInfoProto

from ..._core import Error
from ..._kernels.declaration import Declaration
from ..._model.convert import known_tensors
from ..._model.files import Model
from ..._model.graphs import (
    STANDARD_DOMAINS,
    drop,
    given_names,
    is_constant,
    operators_of,
    reads,
    replace_nodes,
    sorted_nodes,
    standard_opset,
    with_inner,
)
from ..._model.imports import fallback_nodes, find_import
from ..._model.scopes import scopes
from ..declared import graft_declared
from ..functions import unused_prefix


def runnable(
    model: Model, kernels: Sequence[Declaration], halves: Collection[str] = ()
) -> tuple[Model, list[NodeProto]]:
    """A copy with fallbacks for declared and imported nodes, which ends at those that have none.

    Also returns the nodes that it lacks, in their order. Nodes that write one of `halves` stay as they are.
    """
    model = model.copy()
    graft_declared(model, kernels, [])
    for scope in scopes(model):
        _write_out_imports(scope.model, halves)
    return model, _end_at_unknown_nodes(model.proto)


def _write_out_imports(model: Model, halves: Collection[str]) -> None:
    graph = model.proto.graph
    if not any(map(find_import, graph.node)):
        return
    operators, prefix = operators_of(graph), unused_prefix(model.proto)
    types = {"": (0, 0)} | {name: (x.dtype, len(x.shape or ())) for name, x in known_tensors(model, operators).items()}
    nodes = list(filter(is_constant, graph.node))
    for at, node in enumerate(operators):
        written = [node]
        if find_import(node) and all(name in types for name in node.input) and node.output[0] not in halves:
            with suppress(Error):
                own = [types[name] for name in node.input]
                written = fallback_nodes(node, standard_opset(model.proto), own, f"{prefix}{at}_")
        nodes += written
    replace_nodes(graph, nodes)


def _end_at_unknown_nodes(model: ModelProto) -> list[NodeProto]:
    """What they read becomes outputs."""
    graph, functions = model.graph, {(each.domain, each.name) for each in model.functions}

    def is_unknown(node: NodeProto) -> bool:
        is_hosts = node.domain == "com.microsoft" or (node.domain in STANDARD_DOMAINS and "Norm" in node.op_type)
        return not (is_hosts or (node.domain, node.op_type) in functions or onnx.defs.has(node.op_type, node.domain))

    kept, lacking, lost = list[NodeProto](), list[NodeProto](), set[str]()
    for node in sorted_nodes(graph.node, set(given_names(graph))):
        if any(map(is_unknown, with_inner([node]))) or not lost.isdisjoint(reads(node)):
            lacking.append(copy.deepcopy(node))
            lost.update(filter(None, node.output))
        else:
            kept.append(node)
    written = {name for node in kept if not is_constant(node) for name in node.output}
    ends = written.intersection(name for node in lacking for name in reads(node)) - {each.name for each in graph.output}
    replace_nodes(graph, kept)
    drop(graph.output, lambda value: value.name in lost)
    drop(graph.value_info, lambda value: value.name in lost)
    graph.output.extend(ValueInfoProto(name=name) for name in sorted(ends))
    return lacking
