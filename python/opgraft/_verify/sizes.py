"""Chooses the sizes at which a graft is run, so that every version of its kernels gets a turn."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from .._core import Error, Program
from .._feeds import required_inputs
from .._files import Model
from .._graphs import declared_shape

Sizes = tuple[int, ...]

# The most elements in one tensor. The float64 reference, not the GPU, sets the last.
_BUDGETS = {"interpreter": 1 << 11, "emulator": 1 << 17, "cpu": 1 << 17, "cuda": 1 << 21}
# Kernels change with the length of a row and with whether vectors divide it.
_LENGTHS = (0, 1, 72, 257, 1000, 4104)


@dataclass(frozen=True)
class Case:
    shapes: tuple[Sizes, ...]
    misaligned: bool = False


class ModelSizing:
    """The free sizes of a whole model's inputs, told as a Program tells its own."""

    def __init__(self, model: Model) -> None:
        self._shapes: dict[str, list[int | str]] = {}
        for name, value in required_inputs(model).items():
            if (shape := declared_shape(value)) is None:
                raise Error(f"The model does not say what rank {name!r} has. Give its shape, as {name}:2x3.")
            # Inputs whose sizes have no names most often need them to be equal.
            self._shapes[name] = [f"axis {axis}" if size is None else size for axis, size in enumerate(shape)]
        self.input_names = list(self._shapes)
        sizes = (size for shape in self._shapes.values() for size in shape)
        self.size_names = list(dict.fromkeys(size for size in sizes if isinstance(size, str)))

    def input_shapes(self, sizes: Sequence[int]) -> list[list[int]]:
        named = dict(zip(self.size_names, sizes, strict=True))
        return [[named[size] if isinstance(size, str) else size for size in shape] for shape in self._shapes.values()]

    def output_shapes(self, shapes: Sequence[Sequence[int]]) -> list[list[int]]:
        return []  # not known until it runs


def choose_cases(program: Program | ModelSizing, is_weight: Sequence[bool], device: str, *, brief: bool) -> list[Case]:
    """`brief` is for a graft whose code has been run at all the sizes already."""
    count = len(program.size_names)

    def elements(sizes: Sizes) -> int:
        # Sizes of different inputs may meet in a tensor that exists only inside the function.
        shapes: list[Sequence[int]] = [sizes]
        with suppress(Error):
            inputs = program.input_shapes(sizes)
            shapes += [shape for shape, weight in zip(inputs, is_weight, strict=True) if not weight]
            shapes += program.output_shapes(inputs)
        return max(map(math.prod, shapes))

    # A graft that is large at any size still gets one size above 1.
    budget = max(_BUDGETS[device], 3 * elements((1,) * count))

    odd, eights = tuple(range(3, 3 + 2 * count, 2)), tuple(range(8, 8 + 8 * count, 8))
    wanted = [(odd, False), (eights, False)]
    if not brief:
        wanted += [(eights, True), *((sizes, False) for sizes in _varied(count, _BUDGETS[device]))]
    cases = []
    for sizes, misaligned in wanted:
        while max(sizes, default=0) > 1 and elements(sizes) > budget:
            index = sizes.index(max(sizes))
            sizes = (*sizes[:index], _halved(sizes[index]), *sizes[index + 1 :])
        with suppress(Error):  # an input's size may be a free size less a constant, and so negative
            cases.append(Case(tuple(map(tuple, program.input_shapes(sizes))), misaligned))
    return list(dict.fromkeys(cases))


def _varied(count: int, large: int) -> Iterator[Sizes]:
    yield (0,) * count
    yield (1,) * count
    yield (12,) * count  # for functions that need sizes to be equal, or to divide by 2, 3 or 4
    for index in range(count):
        for length in (*_LENGTHS, large - 1, large - 8):
            others = 3 if length % 2 else 2
            yield tuple(length if position == index else others for position in range(count))
    yield (large - 1,) * count


def _halved(size: int) -> int:
    """About half, and still odd or still a multiple of 8 while that is possible."""
    if size % 2:
        return size // 2 | 1
    return size // 16 * 8 if size >= 16 else size // 2
