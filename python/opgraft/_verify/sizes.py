"""Chooses the sizes at which a graft is run, so that every version of its kernels gets a turn."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import combinations, islice, product

from .._core import Error, Program
from .._model.feeds import required_inputs
from .._model.files import Model
from .._model.graphs import declared_shape
from .._operators.recipe import Recipe

Sizes = tuple[int, ...]

# The most elements in one tensor. The float64 reference, not the GPU, sets the last.
_BUDGETS = {"interpreter": 1 << 11, "emulator": 1 << 17, "cpu": 1 << 17, "cuda": 1 << 21}
# Kernels change with the length of a row and with whether vectors divide it.
_LENGTHS = (0, 1, 72, 257, 1000, 4104)
_POWERS = (256, 4096)
# The first is within the interpreter's budget. The others end in a part of a large block.
_LONG_LENGTHS = (257, 17 << 8, 17 << 10, 17 << 12)
_LARGE_CASES = 64  # all cases of a graft that is large at any size hold this many budgets
_SEARCH_LIMIT = 5000
_PROBED_SIZES = [size for power in range(41) for size in (1 << power, 3 << power, (2 << power) + 1)]


@dataclass(frozen=True)
class Case:
    shapes: tuple[Sizes, ...]
    misaligned: bool = False


def cases_of(recipe: Recipe, device: str, *, brief: bool) -> list[Case]:
    """Those that a built-in lists for itself, if it does."""
    cases = [Case(tuple(map(tuple, shapes))) for shapes in recipe.shapes(_BUDGETS[device]) or []]
    return cases[:2] if brief or not cases else [*cases, Case(cases[0].shapes, misaligned=True)]


def has_only_empty_outputs(program: Program) -> bool:
    """At sizes far beyond those that can be run, too. Each free size grows alone, and all grow together."""
    count, taken = len(program.size_names), False
    for size, grown, others in product(_PROBED_SIZES, [None, *range(count)], (1, 12)):
        sizes = [size if grown in (None, index) else others for index in range(count)]
        with suppress(Error):
            if any(map(all, program.output_shapes(program.input_shapes(sizes)))):
                return False
            taken = True
    return taken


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


class Sizing:
    """`conditions` are the texts of a hand-written kernel's conditions on sizes, and None for a generated one.

    `inner` gives the size of the largest tensor that the node computes on the way, from its inputs' shapes.
    """

    def __init__(
        self,
        program: Program | ModelSizing,
        is_weight: Sequence[bool],
        device: str,
        conditions: Sequence[str] | None,
        inner: Callable[[Sequence[Sizes]], int] = lambda _: 0,
    ) -> None:
        self._inner = cache(inner)
        self._program, self._is_weight, self._large = program, is_weight, _BUDGETS[device]
        self._count, self._hand_written = len(program.size_names), conditions is not None
        numbers = {int(each) for text in conditions or [] for each in re.findall(r"\b\d+\b", text)}
        self._numbers = {each for each in numbers if 0 < each <= _BUDGETS["cuda"]}
        self._divisor, self._long_axes = 1, self._never_short()
        self._divisor = self._best_divisor()
        # A graft that is large at any size still gets one size above 1.
        self._budget = max(self._large, 3 * self._elements((1,) * self._count))
        self._inner_budget = max(self._budget, 3 * self._elements_within((1,) * self._count))

    def cases(self, *, brief: bool) -> list[Case]:
        """`brief` is for a graft whose code has been run at all the sizes already."""
        cases: dict[Case, int] = {}
        for sizes, misaligned in self._chosen(brief):
            with suppress(Error):  # an input's size may be a free size less a constant, and so negative
                cases[Case(self._shapes(sizes), misaligned)] = self._elements(sizes)
            if self._budget > self._large and len(cases) >= 3 and sum(cases.values()) > _LARGE_CASES * self._large:
                break
        return list(cases)

    def _chosen(self, brief: bool) -> Iterator[tuple[Sizes, bool]]:
        odd, eights = tuple(range(3, 3 + 2 * self._count, 2)), tuple(range(8, 8 + 8 * self._count, 8))
        wanted = [(odd, False), (eights, False)]
        if not brief:
            wanted += [(eights, True), *((sizes, False) for sizes in self._varied())]
        elif not self._hand_written and not any(self._takes(self._shrunk(sizes)) for sizes, _ in wanted):
            wanted.append(((12,) * self._count, False))  # its sizes may have to be equal
        for number, (wish, misaligned) in enumerate(wanted):
            yield (sizes := self._shrunk(wish)), misaligned
            # The first two must run, even if the kernel takes nothing small.
            budget = max(self._budget, _BUDGETS["cuda"]) if number < 2 else self._budget
            if self._hand_written and all(sizes) and (taken := self._nearest_taken(sizes, budget)):
                yield taken, misaligned
        # So that a deep graft, which is otherwise kept to a few rows, also meets more than one tile.
        for wish in (self._along(index, _LONG_LENGTHS[0], 1) for index in range(0 if brief else self._count)):
            if self._elements_within(wish) > max(self._elements(wish), self._inner_budget):
                yield self._shrunk(wish, 4 * self._large), False

    def long_cases(self, programs: Callable[[Sequence[Sizes]], list[int]]) -> list[Case]:
        """For Triton's interpreter, whose budget one block may swallow. Its time goes by programs, not elements.

        `programs` counts those of each launch. Each free size grows until every launch that follows it has several.
        """
        chosen = []
        for index in range(self._count):
            wishes = [self._along(index, length, 2) for length in (1, *_LONG_LENGTHS)]
            rungs = [each for wish in wishes if (each := self._nearest_taken(wish, _BUDGETS["cuda"]))]
            for counts in zip(*(programs(self._shapes(each)) for each in rungs), strict=True):
                fewest = min(filter(None, counts), default=0)
                several = [sizes for sizes, count in zip(rungs, counts, strict=True) if count >= 3 * fewest > 0]
                # Where the grid does not grow, a loop may.
                chosen += several[:1] or rungs[2:3]
        return [Case(self._shapes(sizes)) for sizes in dict.fromkeys(chosen) if sizes and max(sizes) > _LONG_LENGTHS[0]]

    def _varied(self) -> Iterator[Sizes]:
        count, large = self._count, self._large
        yield (0,) * count
        yield (1,) * count
        yield (12,) * count  # for functions that need sizes to be equal, or to divide by 2, 3 or 4
        for index in range(count):
            for length in (*_LENGTHS, *(_POWERS if self._hand_written else ()), large - 1, large - 8):
                yield self._along(index, length, 3 if length % 2 else 2)
        yield ({1: 1024, 2: 32}.get(count, 16),) * count  # for the paths that whole tiles take
        yield (large - 1,) * count

    def _along(self, index: int, length: int, others: int) -> Sizes:
        return tuple(length if position == index else others for position in range(self._count))

    def _shapes(self, sizes: Sizes) -> tuple[Sizes, ...]:
        return tuple(
            tuple(
                -(-size // self._divisor) if (at, axis) in self._long_axes else size for axis, size in enumerate(shape)
            )
            for at, shape in enumerate(self._program.input_shapes(sizes))
        )

    def _never_short(self) -> set[tuple[int, int]]:
        """The inputs' axes that vary but stay long at any free size, as after a model has resized its image."""
        seen: dict[tuple[int, int], set[int]] = {}
        for index, length in product(range(self._count), (2, 3)):
            with suppress(Error):
                for at, shape in enumerate(self._program.input_shapes(self._along(index, length, 2))):
                    for axis, size in enumerate(shape):
                        seen.setdefault((at, axis), set()).add(size)
        return {place for place, sizes in seen.items() if len(sizes) > 1 and min(sizes) >= 8}

    def _best_divisor(self) -> int:
        """For those axes: the least that meets the budget, or else the greatest that the graft takes."""
        best, ones = 1, (1,) * self._count
        for divisor in (1, 2, 4, 8, 16, 32) if self._long_axes else ():
            self._divisor = divisor
            if self._takes(ones):
                best = divisor
                if self._elements(ones) <= self._large:
                    break
        return best

    def _elements(self, sizes: Sizes) -> int:
        # Sizes of different inputs may meet in a tensor that exists only inside the function.
        shapes: list[Sequence[int]] = [sizes]
        with suppress(Error):
            inputs = self._shapes(sizes)
            shapes += [shape for shape, weight in zip(inputs, self._is_weight, strict=True) if not weight]
            shapes += self._program.output_shapes(inputs)
        return max(map(math.prod, shapes))

    def _elements_within(self, sizes: Sizes) -> int:
        with suppress(Error):
            return self._inner(self._shapes(sizes))
        return 0

    def _excess(self, sizes: Sizes, budget: int) -> int:
        """0 where all fits the budget, and otherwise at most the factor by which it does not."""
        if self._elements(sizes) > budget:
            return 1
        return max(self._elements_within(sizes) - 1, 0) // max(budget, self._inner_budget)

    def _shrunk(self, sizes: Sizes, budget: int = 0) -> Sizes:
        while max(sizes, default=0) > 1 and (excess := self._excess(sizes, max(budget, self._budget))):
            # Looking inside a graft takes a while, and its tensors grow at most with the square of a size.
            for _ in range(max(excess.bit_length() // 2, 1)):
                index = sizes.index(max(sizes))
                sizes = (*sizes[:index], _halved(sizes[index]), *sizes[index + 1 :])
        return sizes

    def _nearest_taken(self, sizes: Sizes, budget: int) -> Sizes | None:
        """Sizes that meet the conditions, with as few of these changed as will do."""
        for candidate in islice(self._neighbours(sizes), _SEARCH_LIMIT):
            if self._takes(candidate) and not self._excess(candidate, budget):
                return candidate
        return None

    def _takes(self, sizes: Sizes) -> bool:
        try:
            self._program.output_shapes(self._shapes(sizes))
        except Error:
            return False
        return True

    def _neighbours(self, sizes: Sizes) -> Iterator[Sizes]:
        """Conditions mostly compare a size with, or divide it by, their own numbers and the other sizes."""
        steps = {*self._numbers, *sizes, math.lcm(*self._numbers), 16}
        steps |= {one * other for one in self._numbers for other in sizes}

        def near(size: int) -> list[int]:
            bases = {base for step in steps for base in (step, size // step * step, -(-size // step) * step)}
            values = {base + offset for base in bases for offset in (-1, 0, 1)} - {size}
            usable = [value for value in values if 0 < value <= _BUDGETS["cuda"]]
            return sorted(usable, key=lambda value: (abs(math.log(value / size)), value))

        options = list(map(near, sizes))
        for changes in range(len(sizes) + 1):
            for changed in combinations(range(len(sizes)), changes):
                yield from product(*(options[at] if at in changed else [size] for at, size in enumerate(sizes)))


def _halved(size: int) -> int:
    """About half, and still odd or still a multiple of 8 while that is possible."""
    if size % 2:
        return size // 2 | 1
    return size // 16 * 8 if size >= 16 else size // 2
