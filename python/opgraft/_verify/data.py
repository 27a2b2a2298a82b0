"""Makes up inputs on which a wrong kernel would show.

Log of ordinary random numbers is half NaN, their long product is 0, and two of them are never equal, so wrong kernels
would pass. The data therefore comes from the first of several distributions that gives telling results.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import FunctionProto, TensorProto

from .._model.arrays import FLOAT_TYPES, Array, numpy_type
from .._operators.expansion import original
from .._operators.recipe import Random
from .._operators.reference import Refused, Tensor
from .._samples import as_mask
from .rounding import QUANTISED_PRODUCTS
from .subjects import BrokenReference, Expected, GraftSubject

_TELLING_ENOUGH = 0.8


@dataclass(frozen=True)
class Distribution:
    floats: Callable[[Random, Sequence[int]], Array]
    integers: tuple[int, int]
    """The lowest and the highest."""
    extras: bool = False
    """Whether to mix in ties and very large integers, where the function calls for them."""


def _near_one(random: Random, shape: Sequence[int]) -> Array:
    """Of either sign, and such that the product of all of them is an ordinary number."""
    sizes = np.exp(random.normal(0, 1 / math.sqrt(max(math.prod(shape), 4)), shape))
    return np.asarray(sizes * random.choice([-1, 1], shape))


_BITS = (0, 1)
_NORMAL = Distribution(lambda random, shape: random.normal(0.25, 1.5, shape), (-9, 9), extras=True)
_FACTORS = Distribution(_near_one, (-3, 3))
_OTHERS = [
    Distribution(_NORMAL.floats, (1, 9)),
    Distribution(lambda random, shape: random.uniform(0.05, 4, shape), (1, 9)),
    Distribution(lambda random, shape: random.uniform(-0.95, 0.95, shape), (-1, 1)),
    Distribution(lambda random, shape: random.uniform(0.05, 0.95, shape), (0, 1)),
    Distribution(lambda random, shape: random.uniform(1.05, 4, shape), (1, 2)),
    Distribution(lambda random, shape: random.uniform(-4, -0.05, shape), (0, 0)),
]

_SENSITIVE_TO_TIES = frozenset(
    {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax", "ArgMin", "Hardmax"}
    | {"Cast", "CastLike", "Ceil", "Floor", "Round", "Sign", "IsInf", "IsNaN"}
)
_COUNT_FROM_ZERO = frozenset(
    {
        "MaxUnpool",
        "NegativeLogLikelihoodLoss",
        "ReverseSequence",
        "RoiAlign",
        "RotaryEmbedding",
        "SoftmaxCrossEntropyLoss",
    }
)


def make_inputs(
    subject: GraftSubject, shapes: Sequence[Sequence[int]], weights: Mapping[str, Array], seed: int
) -> tuple[list[Array], Expected]:
    """Inputs of these shapes, apart from the model's own `weights`, and the right outputs for them."""
    program, names = subject.graft.program, subject.node.input
    maker, taken = _DataMaker(subject), subject.takes(shapes)
    limits = program.index_limits(shapes) if taken else [None] * len(shapes)
    best: tuple[float, list[Array], Expected] | None = None
    for distribution in maker.distributions:
        random, arrays = np.random.default_rng(seed), dict(weights)
        given = {index: weights[name] for index, name in enumerate(names) if name in weights}
        for index, array in subject.recipe.values(shapes, given, random).items() if taken else ():
            arrays.setdefault(names[index], np.asarray(array).astype(numpy_type(program.input_dtypes[index])))
        for name, dtype, shape, limit in zip(names, program.input_dtypes, shapes, limits, strict=True):
            if name not in arrays:
                arrays[name] = maker.make(distribution, dtype, shape, limit, random)
        inputs = [arrays[name] for name in names]
        expected = subject.expect(inputs)
        if isinstance(expected, BrokenReference):
            return inputs, expected
        share = -1 if isinstance(expected, Refused) else _telling_share(expected or [], subject.has_products)
        if best is None or share > best[0]:
            best = share, inputs, expected
        if share >= _TELLING_ENOUGH or (share < 0 and not taken):
            break
    assert best is not None
    return best[1:]


class _DataMaker:
    def __init__(self, subject: GraftSubject) -> None:
        function = subject.graft.function and original(subject.graft.function)
        hand_written = subject.target.hand_written
        op_types = {node.op_type for node in function.node} if function else set()
        # A hand-written kernel's integers may be counts or positions, which are not negative.
        usual = replace(_NORMAL, integers=(0, 9)) if hand_written else _NORMAL
        if subject.has_products and not hand_written:  # whole layers, whose integers are masks
            usual = Distribution(_NORMAL.floats, _BITS)
        self.distributions = [*([_FACTORS] if op_types & {"CumProd", "ReduceProd"} else []), usual, *_OTHERS]
        self._ties = _landmarks(function, op_types) if function and op_types & _SENSITIVE_TO_TIES else None
        self._whole_bytes = not op_types.isdisjoint(QUANTISED_PRODUCTS)
        self._negative_indices = not (hand_written or op_types & _COUNT_FROM_ZERO)
        # ONNX does not say in which width a reduction or a power of integers overflows.
        self._large_integers = not (
            hand_written or any(name == "Pow" or name.startswith("Reduce") for name in op_types)
        )

    def make(
        self, distribution: Distribution, dtype: int, shape: Sequence[int], index_limit: int | None, random: Random
    ) -> Array:
        target = numpy_type(dtype)
        if dtype == TensorProto.BOOL:
            return np.asarray(random.random(shape) < 0.5)
        if dtype in FLOAT_TYPES and index_limit is None:
            data = np.asarray(distribution.floats(random, shape))
            if distribution.extras and self._ties is not None:
                data = _mixed(data, random.choice(self._ties, shape), 0.4, random)
            with np.errstate(over="ignore"):
                return data.astype(target)

        limits = np.iinfo(np.int32 if dtype in FLOAT_TYPES else target)
        if self._whole_bytes and limits.bits == 8:
            return np.asarray(random.integers(limits.min, limits.max, shape, target, endpoint=True))
        low, high = (
            distribution.integers
            if index_limit is None
            else (-index_limit * self._negative_indices, max(index_limit - 1, 0))
        )
        data = np.asarray(random.integers(max(low, limits.min), min(high, limits.max), shape, endpoint=True))
        data = (as_mask(data) if index_limit is None and (low, high) == _BITS else data).astype(target)
        if distribution.extras and index_limit is None:
            if self._large_integers:
                data = _mixed(data, random.integers(limits.min, limits.max, shape, target, endpoint=True), 0.15, random)
            if self._ties is not None:
                ties = self._ties[(self._ties >= limits.min) & (self._ties < limits.max)]
                data = _mixed(data, random.choice(ties, shape).astype(target), 0.4, random)
        return data


def _telling_share(outputs: Sequence[Tensor], has_products: bool) -> float:
    """The share of elements, in the output that has the fewest, which are numbers that rounding leaves well defined.

    No data keeps the bounds of many products finite.
    """
    shares = [1.0]
    for output in outputs:
        if output.data.size:
            telling = np.isfinite(output.slack_or_zeros()) | has_products
            shares.append(float(np.mean(telling & np.isfinite(output.data) if output.is_float else telling)))
    return min(shares)


def _mixed(data: Array, others: Array, share: float, random: Random) -> Array:
    return np.where(random.random(data.shape) < share, others, data)


def _landmarks(function: FunctionProto, op_types: set[str]) -> Array:
    """Values at which the function may jump: its own scalar constants, and a few round numbers."""
    values = [0, 1, -1, 0.5, 2.5] + ([np.nan, np.inf, -np.inf] if op_types & {"IsInf", "IsNaN"} else [])
    compared = {name for node in function.node if node.op_type in _SENSITIVE_TO_TIES for name in node.input}
    for node in function.node:
        if node.op_type == "Constant" and compared.intersection(node.output) and node.attribute[0].HasField("t"):
            values += onnx.numpy_helper.to_array(node.attribute[0].t).astype(np.float64).reshape(-1)[:4].tolist()
    return np.array(values, np.float64)
