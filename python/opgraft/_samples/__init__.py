"""Inputs for a whole model, from the shapes and files that the user names. What is not given is made up."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from .._core import Error
from .._messages import listed
from .._model.arrays import FLOAT_TYPES, KERNEL_TYPES, Array, numpy_type
from .._model.constants import nodes_with_constants, stored_values, values
from .._model.feeds import accepted_inputs, check_shape, checked_feeds, required_inputs
from .._model.files import Model
from .._model.grafts import Graft
from .._model.graphs import declared_shape
from .._operators.recipe import Recipe, Shape
from .._operators.recipes import find_recipe
from .inputs import NODE_KEY, TYPES_KEY, Inputs, load_inputs
from .shapes import Shapes, parse_shapes

__all__ = ["NODE_KEY", "TYPES_KEY", "Inputs", "Shapes", "as_mask", "load_inputs", "make_feeds"]

DEFAULT_SIZE = 32
_RECIPE_BUDGET = 1 << 21


def make_feeds(
    model: Model, grafts: Sequence[Graft], shapes: Shapes | None, inputs: Inputs | None, usual_size: int = DEFAULT_SIZE
) -> dict[str, Any]:
    declared = accepted_inputs(model)
    feeds = {name: feed for name, feed in load_inputs(model, inputs or {}).items() if name not in (NODE_KEY, TYPES_KEY)}
    symbols = {size for value in declared.values() for size in declared_shape(value) or [] if isinstance(size, str)}
    sizes: dict[str, int] = {}
    whole: dict[str, Shape] = {name: np.shape(feed) for name, feed in feeds.items() if name in declared}
    for name, value in parse_shapes(shapes or {}, list(required_inputs(model))).items():
        if isinstance(value, Iterable):
            if name not in declared:
                raise Error(f"The model has no input {name!r}. Its inputs are {listed(declared)}.")
            if whole.setdefault(name, tuple(value)) != tuple(value):
                raise Error(f"Input {name!r} is given both a shape and data of another shape.")
        elif name in symbols:
            sizes[name] = value
        else:
            raise Error(f"No input has a size named {name!r}. The named sizes are {listed(sorted(symbols))}.")
    for name, shape in whole.items():
        check_shape(declared[name], shape)
        for symbol, size in zip(declared_shape(declared[name]) or [], shape, strict=False):
            if isinstance(symbol, str):
                sizes.setdefault(symbol, size)

    random = np.random.default_rng(0)
    recipes = {graft: find_recipe(graft) for graft in grafts}
    for graft, recipe in recipes.items():
        for name, shape in zip(graft.node.input, (recipe.shapes(_RECIPE_BUDGET) or [[]])[0], strict=False):
            if name in required_inputs(model) and name not in whole:
                whole[name] = _shape_like(declared[name], shape, sizes)
    for name, wanted in required_inputs(model).items():
        whole[name] = whole[name] if name in whole else _shape_from(wanted, sizes, usual_size)
    open_shapes = {name: shape for name, shape in whole.items() if name not in feeds}
    for graft, recipe in recipes.items():
        if recipe.nodes:
            feeds |= _by_recipe(model, graft, recipe, feeds, open_shapes, random)
    limits = _index_limits(model, grafts, whole)
    for name, wanted in declared.items():
        if name in open_shapes and name not in feeds:
            feeds[name] = _made_up(wanted, open_shapes[name], limits.get(name), random)
    return checked_feeds(model, feeds)


def _by_recipe(
    model: Model,
    graft: Graft,
    recipe: Recipe,
    feeds: Mapping[str, Any],
    open_shapes: Mapping[str, Shape],
    random: np.random.Generator,
) -> dict[str, Array]:
    names, stored = graft.node.input, stored_values(model)
    stored |= next((fixed for node, fixed in nodes_with_constants(model) if node == graft.node), {})
    given = {
        index: np.asarray(feeds[name]) if name in feeds else values(model, stored[name])
        for index, name in enumerate(names)
        if name in feeds or (name in stored and name not in open_shapes)
    }
    shapes = [given[index].shape if index in given else open_shapes.get(name) for index, name in enumerate(names)]
    if None not in shapes:
        graft.program.output_shapes([shape or () for shape in shapes])  # says what is wrong with the user's sizes
    return {
        names[index]: np.asarray(array).astype(numpy_type(graft.program.input_dtypes[index]))
        for index, array in recipe.values(shapes, given, random).items()
        if index not in given and names[index] in open_shapes
    }


def _shape_like(value: ValueInfoProto, example: Shape, sizes: dict[str, int]) -> tuple[int, ...]:
    """Takes from `example` what neither the model nor the user has settled, and notes the named sizes."""
    return tuple(
        size if isinstance(size, int) else sizes.setdefault(size, usual) if size else usual
        for size, usual in zip(declared_shape(value) or [None] * len(example), example, strict=False)
    )


def _shape_from(value: ValueInfoProto, sizes: Mapping[str, int], usual: int) -> tuple[int, ...]:
    shape = declared_shape(value)
    if shape is None:
        raise Error(f"The model does not say what rank {value.name!r} has. Give its shape, as {value.name}:2x3.")

    def named(name: str) -> int:
        """Exporters name a decoder's mask "past_sequence_length + 1"."""
        terms = [name] if name in sizes else name.split(" + ")
        return sum(int(term) if term.isdecimal() and len(terms) > 1 else sizes.get(term, usual) for term in terms)

    return tuple(size if isinstance(size, int) else named(size or "") for size in shape)


def _index_limits(model: Model, grafts: Sequence[Graft], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """For tensors that are used directly as positions along an axis of known size, the smallest such size."""
    found: list[tuple[str, int]] = []
    known = {name: list(shape) for name, shape in shapes.items()}
    for node, fixed in nodes_with_constants(model):
        known |= {name: list(fixed[name].dims) for name in node.input if name in fixed}
        if node.op_type == "Gather" and len(node.input) == 2 and node.input[0] in fixed:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            found.append((node.input[1], fixed[node.input[0]].dims[axis]))
    for graft in grafts:
        program = graft.program
        with suppress(Error):  # the graft may not take these sizes
            if all(name in known for name in graft.node.input):
                probes = [[known[name] for name in graft.node.input]] * 2
            else:
                probes = [program.input_shapes([size] * len(program.size_names)) for size in (24, 48)]
            limits = zip(graft.node.input, *map(program.index_limits, probes), strict=True)
            found += [(name, limit) for name, limit, other in limits if limit and limit == other]
    return dict(sorted(found, key=lambda item: -item[1]))


def _made_up(value: ValueInfoProto, shape: Shape, limit: int | None, random: np.random.Generator) -> Array:
    dtype = value.type.tensor_type.elem_type
    if dtype not in KERNEL_TYPES:
        raise Error(f"Only numeric tensors can be made up, and input {value.name!r} is not one. Give its data.")
    if dtype in FLOAT_TYPES and limit is None:
        return random.standard_normal(shape, np.float32).astype(numpy_type(dtype))
    # Without a known limit, 0 and 1 are the values most likely to be valid, for masks and positions alike.
    data = np.asarray(random.integers(0, limit or 2, tuple(shape)))
    return (data if limit else as_mask(data)).astype(numpy_type(dtype))


def as_mask(bits: Array) -> Array:
    """No row is left all zeros: attention to nothing has no meaningful result."""
    if bits.ndim > 1:
        bits[..., :1] = 1
    return bits
