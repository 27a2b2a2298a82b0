"""Rewrites the sparse nodes of a graft's function as standard ones, so that a host without our library can run it.

A site is one int64 key, and a layer's map is a binary search among sorted keys. Floats are float32 throughout, since
ONNX Runtime's CPU provider lacks most operators for the half types. The function is flat: hosts disagree about
functions that call others, and layers could not share their maps.
"""

import math
from collections.abc import Sequence
from functools import cache

from onnx import FunctionProto, NodeProto

from ..._core import Graft
from ..._model.attributes import given_attributes
from ..._model.graphs import standard_opset
from ..._model.writer import FLOAT, INT32, INT64, Term, Writer, loop
from ..expansion import expand_to
from .operators import INVERSE, POOL, TO_DENSE, WEIGHT_INPUT, Axes, Geometry, attributes_of, is_sparse

# Keys are below this. Each of a key's four terms is its negative where there is no site, so the sum is negative too.
_KEY_LIMIT = 1 << 61


def expand(function: FunctionProto, graft: Graft, prefix: str) -> None:
    program, write, layers = graft.program, Writer(standard_opset(function), f"{prefix}sparse"), _Layers()
    shapes = dict(zip(function.input, program.input_shapes([1] * len(program.size_names)), strict=True))
    inputs = zip(function.input, program.input_dtypes, strict=True)
    live = {name: Term(write, name, dtype).wide() for name, dtype in inputs}
    for node in function.node:
        if is_sparse(node):
            kernel = shapes[node.input[WEIGHT_INPUT[node.op_type]]][1:4] if node.op_type in WEIGHT_INPUT else None
            results = layers.write(node, [live[name] for name in node.input if name], kernel)
        else:
            write.nodes.append(copy := NodeProto(op_type=node.op_type, name=node.name, attribute=node.attribute))
            copy.input.extend(name and live[name].name for name in node.input)
            copy.output.extend(name and write.new_name() for name in node.output)
            dtype = 0
            if node.op_type == "Constant":
                shapes[node.output[0]], dtype = list(node.attribute[0].t.dims), node.attribute[0].t.data_type
            elif node.op_type == "Cast":
                dtype = given_attributes(node)["to"]
            results = [Term(write, name, dtype).wide() for name in copy.output]
        live.update(zip(node.output, results, strict=False))
    outputs = [live[name].to(dtype) for name, dtype in zip(function.output, program.output_dtypes, strict=True)]
    expand_to(function, write.ending_in(outputs, function.output))


class _Layers:
    """Those with the same sites share their maps. Coordinates are int64 from the first layer that makes its own."""

    def __init__(self) -> None:
        self._parts, self._index, self._map = cache(_split), cache(self._sort), cache(self._search)

    def write(self, node: NodeProto, inputs: Sequence[Term], kernel: Sequence[int] | None) -> list[Term]:
        attributes, (features, coordinates, *others) = attributes_of(node), inputs
        surplus = (features.size(0) - coordinates.size(0))("Abs")
        rows = features.size(0).checked(surplus, "the features and the coordinates differ in their number of rows")
        features = features.to(FLOAT).slice(0, 0, rows)  # sliced only so that the check is not left out as unused
        if node.op_type == TO_DENSE:
            return [self._to_dense(features, coordinates, tuple(attributes["spatial_shape"]), attributes["batch_size"])]

        geometry = Geometry.of(node.op_type, attributes, kernel or attributes["kernel_shape"])
        targets = others.pop(0) if node.op_type == INVERSE else coordinates
        if geometry.kind in ("regular", "transposed"):
            targets = self._new_sites(geometry, coordinates, attributes.get("capacity"))
        table, taps = self._map(geometry, coordinates, targets), math.prod(geometry.kernel)
        if node.op_type == POOL:
            result = _pool(features, table, taps, 0 if attributes["from_zero"] else -math.inf)
        else:
            result = _convolve(features, table, taps, *others)
        active, _ = self._parts(targets, geometry.output_grid)
        return [result.where(active.unsqueeze(1), 0), targets, active.count().to(INT32)]

    def _to_dense(self, features: Term, coordinates: Term, grid: Axes, batch_size: int) -> Term:
        cells = batch_size * math.prod(grid)
        keys, rows = (each.slice(0, 0, -1) for each in self._index(coordinates, grid))
        keys = keys.checked((keys > cells - 1).count(), f"a batch index is not below batch_size, which is {batch_size}")
        dense = features.like(0).expand(cells, features.size(1))("ScatterND", keys.unsqueeze(1), features.take(rows))
        return dense.reshape(batch_size, *grid, -1).transpose(0, 4, 1, 2, 3)

    def _new_sites(self, geometry: Geometry, coordinates: Term, capacity: int | None) -> Term:
        grid = geometry.output_grid
        reached = self._neighbours(geometry, coordinates, geometry.input_grid, grid, geometry.refines).reshape(-1)
        keys = _ended(reached("Compress", reached > -1, axis=0))("Unique").slice(0, 0, -1)
        batch, *quotients = (keys.unsqueeze(1) / _cells(grid[axis:]) for axis in range(4))
        sites = batch.concat(*(each % size for each, size in zip(quotients, grid, strict=True)), axis=1)
        if capacity is None:
            return sites
        excess = (keys.slice(0, capacity) > -1).count()
        sites = sites.checked(excess, f"a sparse layer makes more rows than its capacity, which is {capacity}")
        return sites.concat(sites.like(-1).expand(capacity, 4), axis=0).slice(0, 0, capacity)

    def _search(self, geometry: Geometry, coordinates: Term, targets: Term) -> Term:
        """[taps, output rows]: the input row of each link, or else the number of input rows."""
        keys, rows = self._index(coordinates, geometry.input_grid)
        wanted = self._neighbours(geometry, targets, geometry.output_grid, geometry.input_grid, not geometry.refines)

        def halve(_: Term, place: Term, length: Term) -> tuple[Term, list[Term]]:
            half = length / 2
            probe, rest = place + half, length - half
            return rest > 1, [place.where(keys.take(probe) > wanted, probe), rest]

        place, _ = loop(keys.like(64), [keys.like(0).expand(wanted.shape()), keys("Size")], halve)
        return rows.take(place).where(keys.take(place).equals(wanted), coordinates.size(0))

    def _sort(self, coordinates: Term, grid: Axes) -> list[Term]:
        """The keys of the sites in order, and the first row at each. One last key, which no site has, ends them."""
        active, (key, *site) = self._parts(coordinates, grid)
        for position, size in zip(site, grid, strict=True):
            key = key * size + position
        return _ended(key.where(active, _KEY_LIMIT)).several([INT64, INT64], "Unique")

    def _neighbours(self, geometry: Geometry, coordinates: Term, grid: Axes, other: Axes, other_is_fine: bool) -> Term:
        """[taps, rows]: the key of the linked site in the other grid, or a negative number."""
        active, (batch, *site) = self._parts(coordinates, grid)
        keys = (_bounded(active, batch, other) * _cells(other)).where(active, -_KEY_LIMIT)
        for axis, position in enumerate(site):
            offsets, stride = keys.like([[each] for each in geometry.offsets(axis)]), geometry.strides[axis]
            if other_is_fine:
                place = position * stride + offsets
            else:
                scaled = position - offsets
                place = (scaled / stride).where((scaled % stride).equals(0), -1)
            term = (place * math.prod(other[axis + 1 :])).where(_within(place, other[axis]), -_KEY_LIMIT)
            keys = keys.unsqueeze(axis) + term
        return keys("Flatten", axis=3)


def _convolve(features: Term, table: Term, taps: int, weight: Term, bias: Term | None = None) -> Term:
    rows, matrices = _with_last_row(features, 0), weight.reshape(0, taps, -1).transpose(1, 2, 0)
    zeros = features.like(0).expand(table.size(1), weight.size(0))
    [total] = loop(
        table.like(taps),
        [zeros],
        lambda tap, total: (None, [total + rows.take(table.take(tap))("MatMul", matrices.take(tap))]),
    )
    return total + bias if bias else total


def _pool(features: Term, table: Term, taps: int, start: float) -> Term:
    rows, first = _with_last_row(features, start), features.like(start).expand(table.size(1), features.size(1))
    return loop(table.like(taps), [first], lambda tap, best: (None, [best("Max", rows.take(table.take(tap)))]))[0]


def _with_last_row(features: Term, value: float) -> Term:
    """The row that a map names where there is no link."""
    return features.concat(features.like(value).expand(1, features.size(1)), axis=0)


def _split(coordinates: Term, grid: Axes) -> tuple[Term, list[Term]]:
    """Which rows are not padding, and the four columns."""
    wide = coordinates.to(INT64)
    batch, *site = (wide.take(column, axis=1) for column in range(4))
    active = batch > -1
    for position, size in zip(site, grid, strict=True):
        active &= _within(position, size)
    return active, [_bounded(active, batch, grid), *site]


def _bounded(active: Term, batch: Term, grid: Axes) -> Term:
    too_large = active & (batch > _KEY_LIMIT // math.prod(grid) - 1)
    return batch.checked(too_large.count(), "the grid and the batch index need more than 61 bits")


def _within(position: Term, size: int) -> Term:
    return (position > -1) & (position < size)


def _ended(keys: Term) -> Term:
    return keys.concat(keys.like([_KEY_LIMIT]), axis=0)


def _cells(grid: Axes) -> int:
    """The largest grid's do not fit int64. The function then refuses any site, but the model must still load."""
    return min(math.prod(grid), _KEY_LIMIT)
