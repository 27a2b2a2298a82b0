"""Gives the chosen nodes their half type, with a Cast wherever the two types meet.

A name of the original always stays a float32 tensor, so the ends of the model and of its subgraphs need no change.
"""

from collections import ChainMap

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from ..._model.arrays import float_limits, numpy_type, type_name
from ..._model.constants import values
from ..._model.files import Model
from ..._model.graphs import (
    drop,
    drop_unread_constants,
    names_read,
    names_within,
    replace_nodes,
    standard_opset,
    tensors_in,
    unused_name,
)
from ..._model.writer import Term, Writer
from .choice import MASKS, SIZES, operands
from .flow import Body, Step, Value

_SKIP_NORM = "com.microsoft::SkipLayerNormalization"


def rewrite(model: Model, main: Body, chosen: set[Step], dtype: int) -> dict[str, str]:
    """Returns the names of the new tensors of that type, each with that of its original, or "" for a mask."""
    rewriter = _Rewriter(model, chosen, dtype)
    rewriter.rewrite(main, ChainMap())
    return rewriter.originals


class _Rewriter:
    def __init__(self, model: Model, chosen: set[Step], dtype: int) -> None:
        self._model, self._chosen, self._dtype = model, chosen, dtype
        self._names = names_within(model.proto.graph)
        self._weights: dict[Value, str] = {}
        self._masks: dict[Value, Value] = {}
        self._written: set[Value] = set()
        self._converted: set[str] = set()
        self.originals: dict[str, str] = {}

    def rewrite(self, body: Body, halves: ChainMap[Value, str]) -> None:
        graph, nodes, renamed = body.graph, list[NodeProto](), dict[str, str]()
        for step in body.steps:
            for inner in step.bodies:
                self.rewrite(inner, halves.new_child())
            self._choose_inputs(step, halves, nodes)
            nodes.append(step.node)
            for at, value in enumerate(step.outputs if step in self._chosen else ()):
                if value.dtype == TensorProto.FLOAT:
                    self._written.add(value)
                    step.node.output[at] = renamed[value.name] = halves[value] = self._half_name(value)
                    if value.is_result or any(self._reads_float32(reader, value) for reader in value.readers):
                        nodes.append(self._cast(halves[value], value.name, TensorProto.FLOAT))

        for name, kind in {each.name: each.type for each in [*graph.value_info, *graph.output]}.items():
            if name in renamed:
                graph.value_info.add(name=renamed[name], type=kind).type.tensor_type.elem_type = self._dtype
        replace_nodes(graph, nodes)
        drop_unread_constants(graph, self._converted)
        existing = tensors_in(graph) | names_read(graph)
        drop(graph.value_info, lambda each: each.name not in existing)

    def _reads_float32(self, step: Step, value: Value) -> bool:
        return step.op not in SIZES and not (step in self._chosen and value in operands(step))

    def _choose_inputs(self, step: Step, halves: ChainMap[Value, str], nodes: list[NodeProto]) -> None:
        for at, value in enumerate(step.inputs):
            if step.op in SIZES:
                step.node.input[at] = halves[value] if value in self._written else value.name
            elif not self._reads_float32(step, value):
                is_mask = at == MASKS.get(step.op)
                step.node.input[at] = self._mask(value, halves, nodes) if is_mask else self._half(value, halves, nodes)
            elif step.op == _SKIP_NORM and at < 2 and value in halves and value not in self._written:
                # A residual that a product reads too is then stored once, as it is where the sum is a node of its own.
                nodes.append(self._cast(halves[value], self._new_name(f"{value.name}_rounded"), TensorProto.FLOAT))
                step.node.input[at] = nodes[-1].output[0]

    def _half(self, value: Value, halves: ChainMap[Value, str], nodes: list[NodeProto]) -> str:
        if value.stored is None:
            if value not in halves:
                nodes.append(self._cast(value.name, halves.setdefault(value, self._half_name(value)), self._dtype))
            return halves[value]
        if value not in self._weights:
            # In the main graph, whose weights are the ones that go to a data file if the model is too large without.
            array = values(self._model, value.stored).astype(numpy_type(self._dtype))
            self._weights[value] = self._half_name(value)
            self._model.proto.graph.initializer.append(onnx.numpy_helper.from_array(array, self._weights[value]))
            self._converted.add(value.name)
        return self._weights[value]

    def _mask(self, mask: Value, halves: ChainMap[Value, str], nodes: list[NodeProto]) -> str:
        """Float32's lowest number must not round to minus infinity, which would make a fully masked row NaN."""
        bounded = self._masks.setdefault(mask, Value(mask.name))
        if bounded not in halves:
            name = halves[bounded] = self._half_name(mask)
            x = Term(Writer(standard_opset(self._model.proto), f"{name}/"), mask.name, TensorProto.FLOAT)
            raised = x("Max", x.like(float(float_limits(numpy_type(self._dtype)).min)))
            kept = x.where(x < float(np.finfo(np.float32).min), raised)
            nodes += [*x.write.nodes, self._cast(kept.name, name, self._dtype)]
            self.originals[name] = ""
        return halves[bounded]

    def _cast(self, source: str, target: str, dtype: int) -> NodeProto:
        return helper.make_node("Cast", [source], [target], self._new_name(f"{target}_Cast"), to=dtype)

    def _half_name(self, value: Value) -> str:
        name = self._new_name(f"{value.name}_{type_name(self._dtype)}")
        self.originals[name] = value.name
        return name

    def _new_name(self, stem: str) -> str:
        return unused_name(stem, self._names)
