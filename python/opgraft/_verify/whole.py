"""Compares the outputs of the whole model, run with its kernels, with those of its functions or of its original."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from .._core import Error
from .._hosts.onnxruntime.stock import CPU, call, onnxruntime, open_session, quiet_options, to_ort_value
from .._interrupts import interruptible
from .._messages import listed, progress
from .._model.arrays import FLOAT_TYPES, Array, float_limits, onnx_type
from .._model.constants import is_small
from .._model.feeds import accepted_inputs, checked_feeds
from .._model.files import Model
from .._operators.recipe import Random
from .._operators.reference import Refused
from .._run import execute
from .compare import Tolerance
from .jobs import Trial
from .report import OutputReport
from .rounding import Spread
from .subjects import Subject


class Original:
    """The model that was grafted, in stock ONNX Runtime on the CPU."""

    def __init__(self, model: Model, grafted: Model) -> None:
        self._model, self.title = model, str(model.path or "the original")
        for role, own, others in (
            ("input", accepted_inputs(grafted), accepted_inputs(model)),
            ("output", *([value.name for value in each.proto.graph.output] for each in (grafted, model))),
        ):
            if set(own) != set(others):
                raise Error(
                    f"The {role}s of {self.title} are {listed(others)}, but those of the grafted model are "
                    f"{listed(own)}. --against takes the model that it was built from."
                )

    def run(self, feeds: Mapping[str, Any], random: Random | None = None) -> dict[str, Array]:
        """With `random`, it rounds differently: its nodes are not fused, and inputs and weights are a digit off."""
        model, options, feeds = self._model, quiet_options(), checked_feeds(self._model, feeds)
        weights = {}
        if random:
            options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
            feeds = {name: _nudged(feed, random) for name, feed in feeds.items()}
            for tensor in model.proto.graph.initializer:
                if tensor.data_type in FLOAT_TYPES - {TensorProto.BFLOAT16} and not is_small(tensor):
                    weights[tensor.name] = to_ort_value(_nudged(model.array(tensor), random))
                    options.add_initializer(tensor.name, weights[tensor.name])
        try:
            return _arrays(
                interruptible(lambda: (call(open_session(model, options, providers=[CPU]), feeds), weights))[0]
            )
        except Error as error:
            raise Error(f"Cannot compare with {self.title}. {error}") from error


def compare_outputs(
    model: Model,
    subjects: Sequence[Subject],
    feeds: Mapping[str, Any],
    by_reference: Mapping[str, Any],
    original: Original | None,
    tolerance: Tolerance,
) -> list[OutputReport]:
    """`by_reference` are the outputs with each node's reference in its place. Raises Error if a node does not run."""
    advance, positions = progress("Running the whole model"), {each: at for at, each in enumerate(subjects)}

    def run_kernel(subject: Subject, inputs: list[Array]) -> list[Array]:
        advance(positions[subject], len(subjects), subject.name)
        if not (problem := subject.objection(inputs)):
            outcome = subject.run(inputs, Trial())
            if outcome.problem is None:
                return subject.in_order_of(
                    subject.expect(inputs) if subject.unordered else None, outcome.outputs, tolerance
                )
            problem = outcome.problem.text
        raise Error(f"Node {subject.name!r} does not run on what the other kernels give it: {problem}")

    def moved(run: int) -> tuple[dict[str, Array], dict[str, Array]]:
        random = np.random.default_rng(run)
        if original and run % 2:
            return original.run(feeds, random), expected

        def run_shaken(subject: Subject, inputs: list[Array]) -> list[Array]:
            advance(positions[subject], len(subjects), subject.name)
            return list(subject.perturbed(inputs, tolerance, random).values())

        try:
            return _arrays(execute(model, subjects, feeds, run_shaken)), _arrays(by_reference)
        except Refused:  # rounding has changed a size
            return {}, {}

    expected = original.run(feeds) if original else _arrays(by_reference)
    outputs = _arrays(execute(model, subjects, feeds, run_kernel))
    absent = {name: np.empty(0, object) for name in expected}
    return Spread(expected, moved, subjects[0].timeout, fewest_runs=2 if original else 1).judge(absent | outputs)


def _arrays(outputs: Mapping[str, Any]) -> dict[str, Array]:
    """With the items of sequences and maps as outputs of their own."""
    found: dict[str, Array] = {}
    for name, value in outputs.items():
        if isinstance(value, list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            found |= _arrays({f"{name}[{key}]": item for key, item in items})
        elif value is not None:
            found[name] = np.asarray(value, np.float32 if type(value) is float else None)
    return found


def _nudged(array: Any, random: Random) -> Any:
    """Whole numbers stay, since they may be masks, sizes or indices."""
    if not isinstance(array, np.ndarray) or onnx_type(array) not in FLOAT_TYPES:
        return array
    values: Array = array.astype(np.float64 if array.itemsize == 8 else np.float32)
    steps = random.integers(-1, 1, array.shape, np.int8, endpoint=True) * (values != np.rint(values))
    return np.asarray(values * (1 + steps * values.dtype.type(float_limits(array.dtype).eps))).astype(array.dtype)
