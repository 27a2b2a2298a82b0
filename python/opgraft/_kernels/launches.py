"""Compiles each of a declaration's launches in its own language."""

from collections.abc import Sequence
from dataclasses import replace

from .._core import Condition, Error
from .binding import Bound
from .cuda import launch as cuda_launch
from .declaration import Fill, Launch
from .language import Compiled, Step, Target
from .sizes import Integer, needs_only_shapes, negation
from .tensors import Tensor


def compile_launches(bound: Bound, target: Target) -> list[Step]:
    """The declaration's steps, without those that never run at these types and sizes."""
    steps: list[Step] = []
    for step in bound.kernel.launches:
        if isinstance(step, Fill):
            steps.append(cuda_launch.compile_fill(step, bound, target))
        elif (when := bound.truth(step.when)) != 0:
            steps.append(_only_when(_compile(step, bound, target), when))
    _require_written(bound, steps)
    return steps


def _compile(launch: Launch, bound: Bound, target: Target) -> Compiled:
    if launch.is_cuda:
        return cuda_launch.compile_launch(launch, bound, target)
    from .triton import launch as triton_launch  # it imports Triton

    return triton_launch.compile_launch(launch, bound, target)


def _only_when(launch: Compiled, when: Integer) -> Compiled:
    """What a launch demands of the sizes need not hold where it does not run."""
    idle = negation(when) if needs_only_shapes(when) else 0
    conditions = [Condition(condition.holds + idle, condition.message) for condition in launch.conditions]
    return replace(launch, when=when, conditions=conditions)


def _require_written(bound: Bound, steps: Sequence[Step]) -> None:
    written = {step.tensor for step in steps if isinstance(step, Fill)} - set(bound.kernel.counts)
    read = set()
    for launch in (step for step in steps if isinstance(step, Compiled)):
        given = {each.name for variant in launch.variants for each in variant.arguments if isinstance(each, Tensor)}
        written |= given - launch.read_only
        read |= given
    for output in bound.outputs:
        if output.name in read - written:
            raise Error(f"nothing writes {output}: it is passed only as a pointer to const. Are the arguments swapped?")
        if output.name not in written:
            raise Error(f"nothing writes {output}. Pass it to a launch.")
