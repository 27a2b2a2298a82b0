"""Runs a converted model on the CPU as a GPU would run its nodes, and finds how large each half tensor gets.

The CPU provider cannot run the model itself for this: it has few kernels for bfloat16, and it skips the roundings
between float16 nodes. So each half tensor becomes a float32 one that is rounded to the half type and back.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from ..._hosts.onnxruntime.stock import CPU, FATAL_ONLY, call, onnxruntime, open_session
from ..._interrupts import interruptible
from ..._model.files import Model
from ..._model.graphs import drop, label, replace_nodes, standard_opset, subgraphs
from ..._model.random import replayable
from ..._model.writer import FLOAT, Term, Writer
from ..functions import unused_prefix


def open_on_cpu(model: Model) -> Any:
    """With no optimiser, which would drop the roundings, and in the file's order, which frees tensors soonest."""
    options = onnxruntime().SessionOptions()
    options.log_severity_level, options.enable_cpu_mem_arena = FATAL_ONLY, False
    options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = onnxruntime().ExecutionOrder.PRIORITY_BASED
    return interruptible(lambda: open_session(replayable(replace(model, path=None)), options, providers=[CPU]))


def rehearse(
    model: Model, originals: Mapping[str, str], dtype: int, feeds: Mapping[str, Any]
) -> tuple[dict[str, Any], list[tuple[str, float]]]:
    """The outputs, and in the order of the nodes, each half tensor in words with its largest finite size."""
    model = model.copy()
    prober = _Prober(standard_opset(model.proto), unused_prefix(model.proto), originals, dtype)
    prober.instrument(model.proto.graph)
    session = open_on_cpu(model)
    outputs = interruptible(lambda: call(session, feeds))
    peaks = outputs.pop(model.proto.graph.output[-1].name)
    return outputs, [(subject, float(peak)) for subject, peak in zip(prober.subjects, peaks, strict=True) if subject]


class _Prober:
    def __init__(self, opset: int, prefix: str, originals: Mapping[str, str], dtype: int) -> None:
        self._new_writer = partial(Writer, opset, prefix, itertools.count())
        self._originals, self._dtype = originals, dtype
        self.subjects: list[str] = []

    def instrument(self, graph: GraphProto) -> int:
        """Adds an output with the peak of each subject that this adds, and returns their number."""
        write, first = self._new_writer(), len(self.subjects)
        zero, peaks = write.constant([0], FLOAT), list[Term]()
        self.subjects.append("")  # for a zero, so that no graph has none
        for weight in (each for each in graph.initializer if each.name in self._originals):
            name, weight.name = weight.name, write.new_name()
            write.nodes.append(helper.make_node("Cast", [weight.name], [name], to=FLOAT))
        for node in graph.node:
            inner = self._from_subgraphs(node, write)
            rounded = {name: write.new_name() for name in node.output if name in self._originals}
            node.output[:] = [rounded.get(name, name) for name in node.output]
            if rounded and node.op_type == "Cast":
                next(each for each in node.attribute if each.name == "to").i = FLOAT
            write.nodes.append(node)
            if inner:
                found = Term(write, node.output[-1], FLOAT)
                found = found("ConcatFromSequence", axis=0) if node.op_type == "SequenceMap" else found
                rows = found.reshape(-1, inner).concat(found.like([[0] * inner]), axis=0)  # a loop may make no trip
                peaks.append(rows.reduce("Max", 0, keeps=False))
            for name, exact in ((name, Term(write, new, FLOAT)) for name, new in rounded.items()):
                size = exact("Abs")
                finite = size.where(size < math.inf, 0).reshape(-1)
                peaks.append(finite.concat(zero, axis=0)("ReduceMax"))
                write.nodes.append(helper.make_node("Cast", [exact.to(self._dtype).name], [name], to=FLOAT))
                source = "" if node.op_type == "Cast" else f" (from the {node.op_type} node {label(node)!r})"
                self.subjects.append(self._originals[name] and f"{self._originals[name]!r}{source}")
        graph.output.append(_vector(zero.concat(*peaks, axis=0), len(self.subjects) - first))
        replace_nodes(graph, write.nodes)
        drop(graph.value_info, lambda each: each.name in self._originals)
        return len(self.subjects) - first

    def _from_subgraphs(self, node: NodeProto, outer: Writer) -> int:
        """Gives the node one more output, with their peaks: a row for each trip."""
        graphs = list(subgraphs(node))
        counts = list(map(self.instrument, graphs))
        if graphs:
            node.output.append(outer.new_name())
        for at, graph in enumerate(graphs if node.op_type == "If" else ()):  # the other branch's are zeros
            own = Term(self._new_writer(), graph.output[-1].name, FLOAT)
            first, second = (own if other == at else own.like([0] * count) for other, count in enumerate(counts))
            graph.output[-1].CopyFrom(_vector(first.concat(second, axis=0), sum(counts)))
            graph.node.extend(own.write.nodes)
        for each in node.attribute:
            each.ints.extend([0] * (each.name in ("scan_output_axes", "scan_output_directions")))
        return sum(counts)


def _vector(x: Term, size: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(x.name, FLOAT, [size])
