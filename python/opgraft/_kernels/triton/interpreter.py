"""Runs a declaration's launches in Triton's interpreter, with every load and store checked against its tensor."""

import atexit
import functools
import math
import os
import subprocess
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ..._core import Error
from ..._model.arrays import POISON, Array, cut_to_counts, numpy_type
from ..._processes import start
from ..binding import Bound
from ..declaration import Fill, Launch
from ..sizes import Size, value_of
from ..tensors import Tensor
from .calls import Call, TritonLaunch
from .cases import split
from .promises import Promise, arguments_for, specialise
from .source import module_source
from .tuning import by_preference

_lock = threading.Lock()


def interpret(
    bound: Bound,
    inputs: Sequence[Array],
    poison: int = POISON,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    timeout: float | None = None,
) -> tuple[list[Array], list[str]]:
    """The outputs, and the labels of the launches that ran.

    `bound` has the sizes of `inputs`. Messages use the model's names for the tensors, where they are given.
    """
    titles = {tensor: f"{tensor.kind} {tensor.name!r}" for tensor in [*bound.inputs, *bound.outputs, *bound.scratch]}
    for tensor, name in [
        *zip(bound.inputs, input_names, strict=False),
        *zip(bound.outputs, output_names, strict=False),
    ]:
        if name != tensor.name:
            titles[tensor] = f"{tensor.kind} {name!r} (declared as {tensor.name!r})"
    memory = {tensor: np.full(value_of(tensor.nbytes), poison, np.uint8) for tensor in [*bound.outputs, *bound.scratch]}
    for tensor, array in zip(bound.inputs, inputs, strict=True):
        memory[tensor] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)

    steps = []
    for step in bound.kernel.launches:
        if isinstance(step, Fill):
            (tensor,) = (each for each in memory if each.name == step.tensor)
            memory[tensor].view(numpy_type(tensor.dtype))[:] = np.array(step.value).astype(numpy_type(tensor.dtype))
        elif value_of(bound.truth(step.when)) and (label := _launch(step, bound, memory, titles, timeout)):
            steps.append(label)
    shapes = [[value_of(size) for size in tensor.shape] for tensor in bound.outputs]
    outputs = [memory[tensor].view(numpy_type(tensor.dtype)).reshape(shapes[tensor.index]) for tensor in bound.outputs]
    return cut_to_counts(outputs, bound.exact_sizes, [each.name for each in bound.outputs]), steps


def count_programs(bound: Bound) -> list[int]:
    """For each of its Triton launches. `bound` has all its sizes."""
    return [
        math.prod(map(value_of, _choose_call(step, bound)[1].grid)) if value_of(bound.truth(step.when)) else 0
        for step in bound.kernel.launches
        if isinstance(step, Launch) and not step.is_cuda
    ]


def _choose_call(launch: Launch, bound: Bound) -> tuple[TritonLaunch, Call]:
    triton_launch = TritonLaunch(launch, bound)
    case = next(case for case in split(triton_launch.calls) if value_of(case.guard))
    return triton_launch, by_preference([each for each in case.result if isinstance(each, Call)])[0]


def _launch(
    launch: Launch, bound: Bound, memory: dict[Tensor, Array], titles: dict[Tensor, str], timeout: float | None
) -> str | None:
    """Returns a label, or None when the grid is empty."""
    if launch.is_cuda:
        raise Error("it mixes CUDA C++ and Triton launches, which only a GPU can run together.")

    triton_launch, call = _choose_call(launch, bound)
    if 0 in (grid := tuple(map(value_of, call.grid))):
        return None
    specialisation = specialise(triton_launch, call, Promise(narrow=True))
    values = {name: value_of(value) if isinstance(value, Size) else value for name, value in call.values.items()}
    arguments = arguments_for(specialisation, values)
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    answer = _ask(
        module_source(triton_launch.function, specialisation),
        grid,
        [titles[argument] if isinstance(argument, Tensor) else argument for argument in arguments],
        {titles[tensor]: memory[tensor].copy() for tensor in tensors},
        timeout=timeout,
    )
    name = str(triton_launch.function.__name__)
    if isinstance(answer, str):
        raise Error(f"kernel {name!r}: {answer}")
    for tensor in tensors:
        if tensor.kind == "input" and not np.array_equal(memory[tensor], answer[titles[tensor]]):
            raise Error(f"kernel {name!r} writes to {titles[tensor]}. Check the order of its arguments.")
        memory[tensor] = answer[titles[tensor]]
    return name


def _ask(*request: Any, timeout: float | None) -> Any:
    """Raises TimeoutError if the answer takes more than `timeout` seconds."""
    with _lock:
        process, connection = _process(os.getpid())
        try:
            connection.send(request)
            connection.recv()  # it has begun: importing Triton is no part of a launch's time
            if timeout is not None and not connection.poll(min(timeout, 1e6)):
                raise TimeoutError
            return connection.recv()
        except BaseException as error:
            _process.cache_clear()  # after an interrupt too, as its next answer would be to this request
            _stop(process, os.getpid())
            if isinstance(error, EOFError | OSError) and not isinstance(error, TimeoutError):
                raise Error(f"Triton's interpreter ended with status {process.returncode}.") from error
            raise


@functools.cache
def _process(owner: int) -> tuple[subprocess.Popen[bytes], Connection]:
    """One for each process that asks, since a forked one must not share its parent's connection."""
    # In a kernel that never ends, it would not notice that this process has been killed.
    process, ours = start(
        f"{__package__}.interpreter_process", environment={"TRITON_INTERPRET": "1"}, gets_signals=True
    )
    atexit.register(_stop, process, owner)
    return process, Connection(ours.detach())


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
