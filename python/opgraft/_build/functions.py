"""Writes each graft's original nodes as a model-local function, which runs wherever our library does not."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial

import onnx
import onnx.compose
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from .. import _core
from .._core import Error
from .._model.arrays import HALF_TYPES
from .._model.attributes import default_attributes
from .._model.constants import Stored, constant_nodes, constants, values
from .._model.convert import known_tensors
from .._model.expansion import LocalFunctions
from .._model.files import Model
from .._model.grafts import ATTRIBUTES, CHANNELS_LAST
from .._model.graphs import (
    STANDARD_DOMAINS,
    as_function,
    graphs_within,
    label,
    nodes_within,
    op_of,
    standard_opset,
    tensors_in,
)
from .._model.pool import DOMAIN, Pool
from .._model.writer import counting_nodes
from .._operators.imports.fallback import is_foreign, write_out
from .._operators.sparse_attention.fallback import expand as expand_sparse_attention
from .._operators.sparse_conv.fallback import expand as expand_sparse_conv
from .._operators.state_space.fallback import expand as expand_selective_scan

_REWRITES: dict[str, Callable[[FunctionProto, _core.Graft, str], None]] = {
    "selective_scan": expand_selective_scan,
    "sparse_attention": expand_sparse_attention,
    "sparse_conv": expand_sparse_conv,
}
"""For a built-in whose nodes no host can run as they are. Each edits the function, given a prefix for new tensors."""


def add_functions(model: Model, operators: Sequence[NodeProto], grafts: Sequence[_core.Graft]) -> list[str]:
    """Returns each graft's op type."""
    pool, fixed, prefix = Pool(model.proto), constants(model), unused_prefix(model.proto)
    local, tensors = LocalFunctions(model.proto), cache(partial(known_tensors, model, operators))
    op_types = []
    for graft in grafts:
        body = local.inlined((operators[index] for index in graft.body), f"{prefix}call")
        function = _function(model, list(_portable(body, tensors, prefix)), graft, fixed, prefix)
        if any(map(is_foreign, function.node)):
            write_out(function, [tensors()[name] for name in graft.inputs], model, prefix)
        if rewrite := _REWRITES.get(graft.builtin):
            rewrite(function, graft, prefix)
        try:
            op_types.append(pool.of_function(function))
        except Error as error:
            raise Error(f"Cannot graft {label(operators[graft.members[0]])!r}: {error}") from None
    return op_types


def _portable(
    nodes: Iterable[NodeProto], tensors: Callable[[], Mapping[str, _core.Declared]], prefix: str
) -> Iterator[NodeProto]:
    """ONNX defines MeanVarianceNormalization to add a float32 epsilon to any type, which ONNX Runtime then refuses."""
    for node in nodes:
        tensor = tensors().get(node.input[0]) if op_of(node) == "MeanVarianceNormalization" else None
        if not tensor or tensor.dtype not in HALF_TYPES:
            yield node
            continue
        wide_input, wide_output = (f"{prefix}wide_{side}_{node.output[0]}" for side in ("in", "out"))
        yield onnx.helper.make_node("Cast", node.input, [wide_input], to=TensorProto.FLOAT)
        yield NodeProto(op_type=node.op_type, input=[wide_input], output=[wide_output], attribute=node.attribute)
        yield onnx.helper.make_node("Cast", [wide_output], node.output, to=tensor.dtype)


def function_of_model(reference: ModelProto, model: ModelProto, prefix: str) -> FunctionProto:
    """The function, without a name, that does what `reference` does. `model` gains the domains that it uses."""
    function = as_function(onnx.compose.add_prefix_graph(reference.graph, prefix))
    function.domain, function.attribute[:] = DOMAIN, ATTRIBUTES
    function.opset_import.add(domain="", version=standard_opset(model))
    used = {node.domain for node in nodes_within(function)} - set(STANDARD_DOMAINS)
    for entry in (entry for entry in reference.opset_import if entry.domain in used):
        if all(own.domain != entry.domain for own in model.opset_import):
            model.opset_import.append(entry)
        function.opset_import.extend(own for own in model.opset_import if own.domain == entry.domain)
    return function


def _function(
    model: Model, body: Sequence[NodeProto], graft: _core.Graft, fixed: Mapping[str, Stored], prefix: str
) -> FunctionProto:
    """The function, without a name. Its tensors and nodes are named by position alone, which the Program is told."""
    opset, baked, nodes = standard_opset(model.proto), set(graft.constants), list[NodeProto]()
    for node in body:
        for name in (name for name in node.input if name in baked):
            baked.remove(name)
            tensor = onnx.numpy_helper.from_array(values(model, fixed[name]))
            nodes += constant_nodes(tensor, name, opset, f"{prefix}part{len(nodes)}_")
        nodes.append(node)
    nodes += _missing_counts(graft, body, prefix)

    renamed = {name: f"{prefix}input{index}" for index, name in enumerate(graft.inputs)}
    renamed |= {output.name: f"{prefix}output{index}" for index, output in enumerate(graft.outputs)}
    for name in filter(None, (name for node in nodes for name in [*node.input, *node.output])):
        renamed.setdefault(name, f"{prefix}value{len(renamed)}")
    function = FunctionProto(
        domain=DOMAIN,
        attribute=ATTRIBUTES,
        input=[renamed[name] for name in graft.inputs],
        output=[renamed[output.name] for output in graft.outputs],
        node=_by_position(model, nodes, renamed, prefix),
        opset_import=[onnx.helper.make_opsetid("", opset)],
    )
    used = {node.domain for node in nodes} - set(STANDARD_DOMAINS)
    function.opset_import.extend(each for each in model.proto.opset_import if each.domain in used)
    graft.program.name_intermediates(renamed | {name + CHANNELS_LAST: value for name, value in renamed.items()})
    return function


def _by_position(
    model: Model, nodes: Sequence[NodeProto], names: Mapping[str, str], prefix: str
) -> Iterator[NodeProto]:
    """Copies that hold nothing of the model's own: no name, and no external data."""
    for index, node in enumerate(nodes):
        inputs, outputs = ([name and names[name] for name in side] for side in (node.input, node.output))
        domain = None if node.domain in STANDARD_DOMAINS else node.domain
        copy = onnx.helper.make_node(node.op_type, inputs, outputs, f"{node.op_type}_{index}", domain=domain)
        for attribute in _spelled_out(node, standard_opset(model.proto)):
            if attribute.HasField("g"):
                attribute = onnx.helper.make_attribute(attribute.name, _body(model, attribute.g, names, prefix))
            elif attribute.HasField("t"):
                tensor = onnx.numpy_helper.from_array(model.array(attribute.t))
                attribute = onnx.helper.make_attribute(attribute.name, tensor)
            copy.attribute.append(attribute)
        yield copy


def _body(model: Model, graph: GraphProto, outer: Mapping[str, str], prefix: str) -> GraphProto:
    """A Scan's."""
    flat = as_function(graph)
    own = [*flat.input, *(name for node in flat.node for name in node.output if name)]
    names = {**outer, **{name: f"{prefix}step{index}" for index, name in enumerate(own)}}
    takes, gives = (
        [ValueInfoProto(name=names[value.name], type=value.type) for value in side]
        for side in ((value for value in graph.input if value.name in flat.input), graph.output)
    )
    return onnx.helper.make_graph(list(_by_position(model, flat.node, names, prefix)), "body", takes, gives)


def _missing_counts(graft: _core.Graft, body: Sequence[NodeProto], prefix: str) -> Iterator[NodeProto]:
    """For the outputs that hold an exact size, and that no node writes."""
    written = {name for node in body for name in node.output}
    for output, exact in zip(graft.outputs, graft.program.exact_sizes, strict=True):
        if exact and (count := graft.outputs[exact[1]]).name not in written:
            written.add(count.name)
            yield from counting_nodes(output.name, exact[0], count.name, count.dtype, f"{prefix}count{exact[1]}_")


def _spelled_out(node: NodeProto, opset: int) -> list[AttributeProto]:
    """The node's attributes, with the defaults of an operator that ONNX defines as a function.

    Inside another function, ONNX Runtime expands such a node without its defaults, and fails to load or crashes.
    """
    attributes = {}
    # ONNX Runtime has LayerNormalization at opsets before ONNX's own.
    versions = range(opset, onnx.defs.onnx_opset_version() + 1) if node.domain in STANDARD_DOMAINS else ()
    if version := next((version for version in versions if onnx.defs.has(node.op_type, version)), None):
        schema = onnx.defs.get_schema(node.op_type, version)
        if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
            attributes = default_attributes(schema)
    attributes |= {attribute.name: attribute for attribute in node.attribute}
    return [attributes[name] for name in sorted(attributes)]


def unused_prefix(model: ModelProto) -> str:
    """For the names of a function's tensors: TensorRT's parser mistakes one for an outer tensor of the same name."""
    names = {name for graph in [model.graph, *graphs_within(model.graph.node)] for name in tensors_in(graph)}
    prefix = "opgraft_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    return prefix
