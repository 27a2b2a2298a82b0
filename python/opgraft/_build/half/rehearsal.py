"""Runs a converted model on the CPU as a GPU would run its nodes, and finds how large each half tensor gets.

The CPU provider cannot run the model itself for this: it has few kernels for bfloat16, and it skips the roundings
between float16 nodes. So each half tensor becomes a float32 one that is rounded to the half type and back.
"""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from ..._hosts.onnxruntime.stock import CPU, FATAL_ONLY, call, onnxruntime, open_session
from ..._interrupts import interruptible
from ..._model.files import Model
from ..._model.graphs import drop, label, replace_nodes, standard_opset, subgraphs
from ..._model.random import replayable
from ..._model.writer import Writer
from ..functions import unused_prefix

_AXES_AS_INPUT = 18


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
        self._opset, self._prefix, self._originals, self._dtype = opset, prefix, originals, dtype
        self._numbers = itertools.count()
        self.subjects: list[str] = []

    def instrument(self, graph: GraphProto) -> int:
        """Adds an output with the peak of each subject that this adds, and returns their number."""
        write, first = Writer(self._opset, self._prefix, self._numbers), len(self.subjects)
        peaks = [write("Identity", [0.0])]  # so that no graph has none
        self.subjects.append("")
        for weight in (each for each in graph.initializer if each.name in self._originals):
            name, weight.name = weight.name, self._new_name()
            write.nodes.append(helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT))
        for node in graph.node:
            inner = self._from_subgraphs(node)
            rounded = {name: self._new_name() for name in node.output if name in self._originals}
            node.output[:] = [rounded.get(name, name) for name in node.output]
            if rounded and node.op_type == "Cast":
                next(each for each in node.attribute if each.name == "to").i = TensorProto.FLOAT
            write.nodes.append(node)
            if inner:
                peaks.append(node.output[-1] if node.op_type == "If" else self._over_trips(write, node, inner))
            for name, exact in rounded.items():
                size = write("Abs", exact)
                finite = write("Reshape", write("Where", write("Less", size, np.inf), size, 0.0), [-1])
                peaks.append(write("ReduceMax", write("Concat", finite, [0.0], axis=0)))
                write.nodes.append(
                    helper.make_node("Cast", [write("Cast", exact, to=self._dtype)], [name], to=TensorProto.FLOAT)
                )
                source = "" if node.op_type == "Cast" else f" (from the {node.op_type} node {label(node)!r})"
                self.subjects.append(self._originals[name] and f"{self._originals[name]!r}{source}")
        graph.output.append(self._vector(write("Concat", *peaks, axis=0), len(self.subjects) - first))
        replace_nodes(graph, write.nodes)
        drop(graph.value_info, lambda each: each.name in self._originals)
        return len(self.subjects) - first

    def _from_subgraphs(self, node: NodeProto) -> int:
        """Gives the node one more output, with their peaks."""
        graphs = list(subgraphs(node))
        counts = list(map(self.instrument, graphs))
        if graphs:
            node.output.append(self._new_name())
        for at, graph in enumerate(graphs if node.op_type == "If" else ()):  # the other branch's are zeros
            write = Writer(self._opset, self._prefix, self._numbers)
            parts = [graph.output[-1].name if other == at else [0.0] * count for other, count in enumerate(counts)]
            graph.output[-1].CopyFrom(self._vector(write("Concat", *parts, axis=0), sum(counts)))
            graph.node.extend(write.nodes)
        for each in node.attribute:
            each.ints.extend([0] * (each.name in ("scan_output_axes", "scan_output_directions")))
        return sum(counts)

    def _over_trips(self, write: Writer, node: NodeProto, count: int) -> str:
        stacked = node.output[-1]
        if node.op_type == "SequenceMap":
            stacked = write("ConcatFromSequence", stacked, axis=0)
        rows = write("Concat", write("Reshape", stacked, [-1, count]), [[0.0] * count], axis=0)
        if self._opset >= _AXES_AS_INPUT:
            return write("ReduceMax", rows, [0], keepdims=0)
        return write("ReduceMax", rows, axes=[0], keepdims=0)

    def _new_name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    @staticmethod
    def _vector(name: str, size: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [size])
