"""Converts a file written for Autoware's TensorRT plugins.

There one node makes a layer's map, and another multiplies. Each such pair becomes one SparseConv. The plugins have no
to-dense, so exporters trace a scatter, and that is recognised too: left to the host, it would cost a wait.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from ..._model.arrays import Array
from ..._model.attributes import given_attributes
from ..._model.constants import constants, values
from ..._model.files import Model
from ..._model.graphs import drop, label, names_read, needed_nodes, reads
from .operators import CONV, TO_DENSE, node_error
from .rewriting import Rewriting, check_inputs, required

_DOMAIN = "autoware"
_MAPS = {"GetIndicePairsImplicitGemm": 4, "GetIndicePairs": 3}
"""Each with the position of the count among its outputs."""
_PRODUCTS = {"ImplicitGemm": ["pairs", "masks", "their order"], "IndiceConv": ["pairs", "pairs per tap", "count"]}
"""Each with the inputs that make up its map."""
_BIAS_INPUT = 5
_INT8_INPUTS = 7
_ACTIVATIONS = {1: "Relu", 2: "Sigmoid", 3: "LeakyRelu"}
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 4, 1, 2, 3], [0, 2, 3, 4, 1]
# What PyTorch's exporters write for indexing. None of these treats one row or value otherwise than the next.
_INDEXING = frozenset(
    {"Add", "Cast", "Concat", "Constant", "ConstantOfShape", "Equal", "Expand", "Gather", "Identity", "Mul", "Range"}
    | {"Reshape", "Shape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Where"}
)


def owns(node: NodeProto) -> bool:
    return node.domain == _DOMAIN and node.op_type in (*_MAPS, *_PRODUCTS)


def convert(model: Model) -> None:
    _Converter(model).run()


@dataclass(frozen=True)
class _Layer:
    coordinates: str
    channels: int


class _Converter:
    def __init__(self, model: Model) -> None:
        self._model, self._edit, self._fixed = model, Rewriting(model.proto.graph), constants(model)
        self._writer = {name: node for node in self._edit.old for name in node.output}
        self._layers: dict[str, _Layer] = {}
        """For a tensor of features, the last layer that it comes from."""
        self._written: set[str] = set()

    def run(self) -> None:
        edit = self._edit
        for node in edit.old:
            if owns(node):
                if node.op_type in _PRODUCTS:
                    self._convolution(node)
            elif not (node.op_type in ("ScatterND", "ScatterElements") and self._to_dense(node)):
                edit.new.append(node)
                if layer := next(filter(None, map(self._layers.get, node.input)), None):
                    self._layers |= dict.fromkeys(node.output, layer)
        self._cancel_transposes()
        maps = {
            name: NodeProto(name=node.name, op_type=node.op_type, output=node.output)
            for name, node in self._writer.items()
            if owns(node) and node.op_type in _MAPS
        }
        edit.finish()

        graph = edit.graph
        for name in sorted(names_read(graph).intersection(maps) - self._written):
            raise node_error(maps[name], f"its output {name!r} is read by something other than a convolution")
        # Exporters give the maps' outputs made-up sizes.
        del graph.value_info[:]
        if all(node.domain != _DOMAIN for node in graph.node):
            drop(self._model.proto.opset_import, lambda entry: entry.domain == _DOMAIN)

    def _convolution(self, node: NodeProto) -> None:
        pairs = self._writer.get(node.input[2]) if len(node.input) > 2 else None
        if pairs is None or not owns(pairs) or pairs.op_type not in _MAPS:
            raise node_error(
                node, "its map does not come from a GetIndicePairs node. Export the model with its maps in the graph"
            )
        edit, given, flags = self._edit, given_attributes(node), given_attributes(pairs)
        if given.get("precision", 0) != 0 or given.get("output_scale", 1) != 1 or len(node.input) == _INT8_INPUTS:
            raise node_error(
                node, "it is an int8 layer, whose scales opgraft does not apply. Export the model in float16 or float32"
            )
        check_inputs(pairs, ["coordinates"])
        check_inputs(node, ["features", "filters", *_PRODUCTS[node.op_type]], ["bias"] * (node.op_type != "IndiceConv"))
        if list(node.input[2:_BIAS_INPUT]) != list(pairs.output[1:4]):
            raise node_error(node, f"its map must be {list(pairs.output[1:4])}, as {label(pairs)!r} writes it")
        weight = self._fixed.get(node.input[1])
        if weight is not None and list(weight.dims[1:-1]) != required(pairs, "ksize"):
            raise node_error(node, f"its filters are {list(weight.dims)}, and must be [Cout, *ksize, Cin]")

        attributes: dict[str, Any] = {
            "spatial_shape": required(pairs, "spatial_shape"),
            "dilations": required(pairs, "dilation"),
        }
        if flags.get("subm"):
            attributes["submanifold"] = 1
        else:
            attributes |= {"strides": required(pairs, "stride"), "pads": required(pairs, "padding")}
            if flags.get("transpose"):
                attributes |= {"transposed": 1, "output_padding": required(pairs, "out_padding")}

        # The first layer that uses a map writes its coordinates and its count.
        others = [] if pairs.output[0] in self._written else [pairs.output[0], *self._count(pairs)]
        self._written.update(others)
        inputs = [node.input[0], pairs.input[0], node.input[1], *node.input[_BIAS_INPUT : _BIAS_INPUT + 1]]
        edit.add(CONV, inputs, [node.output[0], *others], node.name, **attributes)
        if weight is not None:
            self._layers[node.output[0]] = _Layer(pairs.output[0], weight.dims[0])

        if activation := given.get("act_type", 0):
            if activation not in _ACTIVATIONS:
                raise node_error(node, f"its act_type is {activation}, and must be from 0 to {len(_ACTIVATIONS)}")
            op_type = _ACTIVATIONS[activation]
            edit.append(op_type, **({"alpha": float(given.get("act_alpha", 0))} if op_type == "LeakyRelu" else {}))

    def _count(self, pairs: NodeProto) -> list[str]:
        """The name of the map's count, if anything that stays reads it."""
        read = {name for node in self._edit.old if not owns(node) for name in reads(node)}
        read |= {value.name for value in self._edit.graph.output}
        return [name for name in pairs.output[_MAPS[pairs.op_type] :] if name in read]

    def _to_dense(self, scatter: NodeProto) -> bool:
        """Exporters spell the indices in many ways, so they are known by what they give for sample rows."""
        features = scatter.input[2]
        while (writer := self._writer.get(features)) and writer.op_type in ("Reshape", "Expand", "Identity"):
            features = writer.input[0]
        given = given_attributes(scatter)
        if (layer := self._layers.get(features)) is None or given.get("reduction", "none") != "none":
            return False
        is_flat = scatter.op_type == "ScatterElements"
        for rows in (6, 9):
            sites = np.vstack([np.eye(4), np.arange((rows - 4) * 4).reshape(-1, 4)]).astype(np.int32)
            numbers = np.arange(rows * layer.channels, dtype=np.float32).reshape(rows, -1)
            found = self._evaluate(list(scatter.input), {layer.coordinates: sites, features: numbers})
            if found is None:
                return False
            zeros, indices, updates = found
            if zeros.any() or not np.array_equal(updates, numbers):
                return False
            if is_flat:
                sizes = _flat_grid(zeros, indices, sites) if given.get("axis", 0) in (0, -2) else ()
            else:
                sizes = zeros.shape[:4] if zeros.ndim == 5 and np.array_equal(indices, sites) else ()
            if not sizes or zeros.shape[-1] != layer.channels:
                return False
        edit, inputs = self._edit, [features, layer.coordinates]
        edit.add(TO_DENSE, inputs, scatter.output, scatter.name, spatial_shape=sizes[1:], batch_size=sizes[0])
        edit.append("Transpose", perm=_CHANNELS_LAST)
        if is_flat:
            edit.append("Reshape", edit.integers(f"{scatter.output[0]}_shape", zeros.shape))
        return True

    def _evaluate(self, wanted: list[str], feeds: Mapping[str, Array]) -> list[Array] | None:
        """None unless the tensors follow from the feeds and constants by indexing alone."""
        from onnx.reference import ReferenceEvaluator  # slow to import

        nodes = needed_nodes([node for node in self._edit.old if feeds.keys().isdisjoint(node.output)], wanted)
        written = {name for node in nodes for name in node.output}
        leaves = {*wanted, *(name for node in nodes for name in reads(node))} - written - feeds.keys()
        if any(node.op_type not in _INDEXING for node in nodes) or not leaves <= self._fixed.keys():
            return None
        arrays = {name: values(self._model, self._fixed[name]) for name in leaves} | dict(feeds)
        described = [[ValueInfoProto(name=name) for name in names] for names in (arrays, wanted)]
        part = helper.make_graph(nodes, "indices", described[0], described[1])
        opsets = {entry.domain: entry.version for entry in self._model.proto.opset_import}
        try:
            return [np.asarray(each) for each in ReferenceEvaluator(part, opsets).run(None, arrays)]
        except (ValueError, TypeError, IndexError, RuntimeError):
            return None

    def _cancel_transposes(self) -> None:
        """spconv scatters with the channels last, and then moves them to where SparseToDense has them."""
        writer = {name: node for node in self._edit.new for name in node.output}

        def transposes(node: NodeProto | None, perm: list[int]) -> bool:
            return node is not None and node.op_type == "Transpose" and given_attributes(node).get("perm") == perm

        for index, second in enumerate(self._edit.new):
            if transposes(second, _CHANNELS_FIRST) and transposes(first := writer.get(second.input[0]), _CHANNELS_LAST):
                assert first is not None
                if (dense := writer.get(first.input[0])) and dense.op_type == TO_DENSE:
                    self._edit.new[index] = copy = NodeProto()
                    copy.CopyFrom(dense)
                    copy.name, copy.output[0] = second.name, second.output[0]


def _flat_grid(zeros: Array, indices: Array, sites: Array) -> tuple[int, ...]:
    """The batch and grid in which each row of `indices` is its site's row-major position, if there is one.

    The first four sites are one step along each axis, so their positions are the strides.
    """
    if zeros.ndim != 2 or indices.shape != (len(sites), zeros.shape[1]):
        return ()
    spans = [len(zeros), *indices[:4, 0].tolist()]
    is_grid = min(spans) > 0 and spans[-1] == 1 and not any(outer % inner for outer, inner in pairwise(spans))
    if not is_grid or (indices != (sites @ spans[1:])[:, None]).any():
        return ()
    return tuple(outer // inner for outer, inner in pairwise(spans))
