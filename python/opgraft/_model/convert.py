"""Describes an ONNX model to the compiler, which knows nothing of protobuf."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from .. import _core
from .arrays import KERNEL_TYPES
from .attributes import PLAIN_KINDS, attribute_value
from .constants import Stored, constant_value, constants, element_type, is_small, stored_in, values
from .control_flow import is_control_flow
from .expansion import LocalFunctions, TensorType, has_standard_function, standard_function
from .files import Model
from .graphs import (
    STANDARD_DOMAINS,
    as_function,
    captures,
    declared_shape,
    free_names,
    import_domains,
    is_constant,
    label,
    operators_of,
    standard_opset,
    subgraphs,
)
from .imports import find_import, function_for_compiler
from .inference import FAILURES, Inference, hinted_shape

_Attribute = int | float | str | list[int] | list[float] | _core.Constant | list[str]

# The compiler goes over a loop's body until its shapes settle, which takes exponential time in nested loops.
_MAX_LOOP_DEPTH = 6


def to_core_graph(
    model: Model, operators: Sequence[NodeProto], given: Sequence[ValueInfoProto] = ()
) -> _core.ModelGraph:
    """`operators` are the main graph's nodes, sorted and without its Constant nodes. `given` count as inputs."""
    fixed = constants(model)
    inputs = [value for value in model.proto.graph.input if value.name not in fixed] + list(given)
    inferred = inferred_graph(model, operators, given)
    return _Converter(model, fixed, inputs, 0).graph(inferred, inferred.node, fixed)


def operator_version(node: NodeProto, opset: int) -> int:
    """The last opset up to `opset` that may have changed the node's operator. 0 if that is none of ONNX's."""
    return _operator_version(node.op_type, opset) if node.domain in STANDARD_DOMAINS else 0


@cache
def _operator_version(op_type: str, opset: int) -> int:
    if opset > onnx.defs.onnx_opset_version():
        return opset
    return onnx.defs.get_schema(op_type, opset).since_version if onnx.defs.has(op_type, opset) else 0


def known_tensors(model: Model, operators: Sequence[NodeProto]) -> dict[str, _core.Declared]:
    """Those whose type and rank are known, with the sizes that are expected."""
    return {each.name: each for each in _core.infer_tensors(to_core_graph(model, operators), proven=False)}


def function_tensors(
    function: FunctionProto, dtypes: Sequence[int], shapes: Sequence[Sequence[int | str | None] | None]
) -> dict[str, _core.Declared]:
    """The same for a graft's function, on inputs of these types and shapes."""
    inputs = list(map(onnx.helper.make_tensor_value_info, function.input, dtypes, shapes))
    graph = onnx.helper.make_graph(function.node, "function", inputs, [])
    alone = Model(onnx.helper.make_model(graph, opset_imports=function.opset_import), Path())
    return known_tensors(alone, operators_of(alone.proto.graph))


def likely_shapes(tensors: Mapping[str, _core.Declared]) -> dict[str, list[int]]:
    """A size that is not known counts as 1."""
    return {name: [size if isinstance(size, int) else 1 for size in each.shape or []] for name, each in tensors.items()}


def outline_of(model: Model, operators: Sequence[NodeProto], given: Sequence[ValueInfoProto] = ()) -> ModelProto:
    """A copy for ONNX's own tools, in which large weights are inputs."""
    original, fixed = model.proto, constants(model)
    outline = ModelProto(
        ir_version=max(original.ir_version, 4), opset_import=original.opset_import, functions=original.functions
    )
    import_domains(outline, (node.domain for node in operators))  # old exporters leave some out
    outline.graph.node.extend(operators)
    outline.graph.input.extend([*(value for value in original.graph.input if value.name not in fixed), *given])
    outline.graph.output.extend(original.graph.output)
    outline.graph.value_info.extend(original.graph.value_info)
    for name, stored in fixed.items():
        if is_small(stored) and element_type(stored) in KERNEL_TYPES:
            outline.graph.initializer.append(onnx.numpy_helper.from_array(values(model, stored), name))
        else:
            outline.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type(stored), stored.dims))
    return outline


def inferred_graph(model: Model, operators: Sequence[NodeProto], given: Sequence[ValueInfoProto] = ()) -> GraphProto:
    """After ONNX's own shape inference. That gives only hints, so a model that it rejects can do without."""
    outline = outline_of(model, operators, given)
    with suppress(*FAILURES):
        outline = onnx.shape_inference.infer_shapes(outline)
    return outline.graph


def _constant(model: Model, stored: Stored) -> _core.Constant:
    dtype = element_type(stored)
    data = values(model, stored).tobytes() if is_small(stored) and dtype in KERNEL_TYPES else None
    return _core.Constant(dtype, list(stored.dims), data)


class _Converter:
    """For one graph. `visible` are the constants that its nodes can read."""

    def __init__(
        self, model: Model, visible: Mapping[str, Stored], inputs: Sequence[ValueInfoProto], loops: int
    ) -> None:
        self._model, self._visible, self._inputs, self._loops = model, visible, inputs, loops
        self._local = LocalFunctions(model.proto)

    def graph(self, graph: GraphProto, operators: Sequence[NodeProto], fixed: Mapping[str, Stored]) -> _core.ModelGraph:
        opset = standard_opset(self._model.proto)
        outputs = [value.name for value in graph.output]
        wanted = {*outputs, *(name for node in operators for name in node.output)}
        known = {each.name: each for each in [*graph.value_info, *graph.output] if each.type.tensor_type.elem_type}
        plain = _core.Graph(
            opset,
            [_core.Declared(each.name, each.type.tensor_type.elem_type, declared_shape(each)) for each in self._inputs],
            outputs,
            {name: _constant(self._model, stored) for name, stored in fixed.items()},
            [
                _core.Declared(name, each.type.tensor_type.elem_type, hinted_shape(each))
                for name, each in known.items()
                if name in wanted
            ],
            [self.convert(node, label(node), opset, self._scan_body(node)) for node in operators],
        )
        inner = {
            at: [self._subgraph(each, loops) for each in subgraphs(node)]
            for at, node in enumerate(operators)
            if is_control_flow(node) and (loops := self._loops + (node.op_type != "If")) <= _MAX_LOOP_DEPTH
        }
        inference = Inference(self._model, self._visible, self._inputs)
        return _core.ModelGraph(plain, inner, lambda at, *rest: inference.outputs(operators[at], *rest))

    def _subgraph(self, graph: GraphProto, loops: int) -> _core.ModelGraph:
        fixed, free = stored_in(graph), free_names(graph)
        visible = {name: self._visible[name] for name in free if name in self._visible} | fixed
        inputs = [value for value in graph.input if value.name not in fixed]
        return _Converter(self._model, visible, inputs, loops).graph(graph, operators_of(graph, free), fixed)

    def _scan_body(self, node: NodeProto) -> _core.Graph | None:
        """For the built-in, which takes no body with control flow in it."""
        body = next(subgraphs(node), None) if is_control_flow(node) and node.op_type == "Scan" else None
        return None if body is None or any(map(is_control_flow, body.node)) else self._subgraph(body, self._loops)

    def convert(self, node: NodeProto, name: str, opset: int, scan_body: _core.Graph | None = None) -> _core.Node:
        attributes = {attribute.name: _attribute(self._model, attribute) for attribute in node.attribute}
        local = self._local.body_of(node)
        define = function_for_compiler if find_import(node) else standard_function
        is_call = local is not None or find_import(node) or has_standard_function(node, opset)

        @cache
        def body(*inputs: TensorType) -> _core.Graph | None:
            function = define(node, opset, inputs) if local is None else as_function(local)
            return None if function is None else self._body(function, name, opset)

        return _core.Node(
            name,
            node.op_type,
            "" if node.domain in STANDARD_DOMAINS else node.domain,
            list(node.input),
            list(node.output),
            captures(node),
            {key: value for key, value in attributes.items() if value is not None},
            (lambda inputs: body(*inputs)) if is_call else (lambda _: scan_body) if scan_body else None,
            operator_version(node, opset),
        )

    def _body(self, function: FunctionProto, caller: str, opset: int) -> _core.Graph:
        opset = standard_opset(function) or opset
        fixed = [node for node in function.node if is_constant(node) and node.output and node.attribute]
        return _core.Graph(
            opset,
            [_core.Declared(name, 0, None) for name in function.input],
            list(function.output),
            {node.output[0]: _constant(self._model, constant_value(node)) for node in fixed},
            [],
            [self.convert(node, f"{caller}/{label(node)}", opset) for node in function.node if not is_constant(node)],
        )


def _attribute(model: Model, attribute: AttributeProto) -> _Attribute | None:
    """None for kinds, such as graphs, that only operators which stay with the host have."""
    if attribute.type == AttributeProto.TENSOR:
        return _constant(model, attribute.t)
    return attribute_value(attribute) if attribute.type in (*PLAIN_KINDS, AttributeProto.STRINGS) else None
