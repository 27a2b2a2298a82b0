"""Runs a declared kernel on PyTorch's tensors: on a GPU in place and on PyTorch's stream, and else on the CPU."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ... import _core
from ..._core import Error
from ..._hosts.devices import open_emulator, run_program
from ..._model.arrays import KERNEL_TYPES, Array, cut_to_counts, type_name
from ..assemble import assemble
from ..binding import Bound, complete_attributes
from ..declaration import Attribute, Declaration, Launch
from ..fallback import is_onnx_reference
from ..language import Target
from ..launches import compile_launches
from ..reference import call_reference, from_torch, to_torch
from ..sizes import Size, value_of

Inputs = Sequence[torch.Tensor | None]
_Types = tuple[tuple[int, tuple[int | None, ...]] | None, ...]
_Attributes = tuple[tuple[str, Attribute], ...]

_TORCH_TYPES: dict[int, torch.dtype] = {dtype: getattr(torch, type_name(dtype)) for dtype in KERNEL_TYPES}
_ONNX_TYPES = {torch_type: dtype for dtype, torch_type in _TORCH_TYPES.items()}


def torch_type(dtype: int) -> torch.dtype:
    return _TORCH_TYPES[dtype]


def onnx_type_of(tensor: torch.Tensor) -> int:
    if tensor.dtype not in _ONNX_TYPES or tensor.layout != torch.strided:
        raise Error(f"a kernel cannot take a tensor of {tensor.dtype} with layout {tensor.layout}.")
    return _ONNX_TYPES[tensor.dtype]


def run_eagerly(kernel: Declaration, inputs: Inputs, attributes: Mapping[str, Any]) -> list[torch.Tensor]:
    tensors = [tensor.detach().resolve_neg().contiguous() for tensor in inputs if tensor is not None]
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1:
        raise Error(f"its inputs are on {' and '.join(sorted(map(str, devices)))}. Move them to one device.")
    types = tuple(None if tensor is None else (onnx_type_of(tensor), tuple(tensor.shape)) for tensor in inputs)
    # An ONNX model holds a float attribute in 32 bits.
    rounded = {name: _as_in_onnx(value) for name, value in complete_attributes(kernel, attributes).items()}
    device = devices.pop() if devices else torch.device("cpu")
    if device.type == "cuda":
        return _on_gpu(kernel, tensors, types, tuple(rounded.items()), device)

    bound = Bound(kernel, types, rounded)
    if device.type == "meta":
        if kernel.counts:
            raise Error(f"the size {kernel.counts[0]!r} depends on the data, which meta tensors do not have.")
        shapes = [list(map(value_of, tensor.shape)) for tensor in bound.outputs]
        return [tensors[0].new_empty(shapes[each.index], dtype=torch_type(each.dtype)) for each in bound.outputs]
    if device.type != "cpu":
        raise Error(f"its inputs are on {device}, but it runs only on CUDA and on the CPU.")
    arrays = list(map(from_torch, tensors))
    if kernel.reference is not None and not is_onnx_reference(kernel.reference):
        outputs = call_reference(bound, arrays)
    elif _triton_launches(kernel):
        from ..triton.interpreter import interpret  # it imports Triton

        outputs = interpret(bound, arrays)[0]
    else:
        outputs = _emulate(bound, arrays)
    return [to_torch(np.array(array, order="C")) for array in outputs[: len(kernel.outputs)]]


def _on_gpu(
    kernel: Declaration, tensors: Sequence[torch.Tensor], types: _Types, attributes: _Attributes, device: torch.device
) -> list[torch.Tensor]:
    runner = _runner(kernel, types, attributes, device.index)
    output_types = runner.output_types
    outputs: dict[int, torch.Tensor] = {}
    scratch: list[torch.Tensor] = []  # PyTorch reuses it only for later work on this stream

    def allocate_output(index: int, shape: list[int]) -> int:
        outputs[index] = torch.empty(shape, dtype=torch_type(output_types[index][0]), device=device)
        return outputs[index].data_ptr()

    def allocate_scratch(size: int) -> int:
        scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
        return scratch[-1].data_ptr()

    runner.enqueue(
        [tensor.data_ptr() for tensor in tensors],
        [_ONNX_TYPES[tensor.dtype] for tensor in tensors],
        [list(tensor.shape) for tensor in tensors],
        torch.cuda.current_stream(device).cuda_stream,
        allocate_output,
        allocate_scratch,
    )
    return cut_to_counts([outputs[at] for at in sorted(outputs)], [exact for _, exact in output_types], kernel.outputs)


@functools.lru_cache(maxsize=1024)
def _runner(kernel: Declaration, types: _Types, attributes: _Attributes, gpu: int) -> _core.Runner:
    """One Program serves all shapes, but for the sizes that a kernel wants as constants."""
    ranks = _with_fixed_axes(types, set())
    try:
        return _load(kernel, _with_fixed_axes(types, _axes_to_fix(kernel, ranks, attributes)), attributes, gpu)
    except Error:  # as when a template argument is a size; any other mistake is raised again
        return _load(kernel, types, attributes, gpu)


@functools.cache
def _axes_to_fix(kernel: Declaration, ranks: _Types, attributes: _Attributes) -> set[Size]:
    if not (launches := _triton_launches(kernel)):
        return set()
    from ..triton.launch import axes_behind_constants  # it imports Triton

    bound = Bound(kernel, ranks, dict(attributes))
    return {axis for launch in launches for axis in axes_behind_constants(launch, bound)}


@functools.cache  # for good, since a CUDA graph may hold the code
def _load(kernel: Declaration, types: _Types, attributes: _Attributes, gpu: int) -> _core.Runner:
    bound = Bound(kernel, types, dict(attributes))
    program = assemble(bound, compile_launches(bound, Target([_core.gpus()[gpu].architecture])))
    return _core.Runner(program, _core.cuda_device(gpu), kernel.op_type)


def _with_fixed_axes(types: _Types, axes: set[Size]) -> _Types:
    kept: list[tuple[int, tuple[int | None, ...]] | None] = []
    for given in types:
        index = sum(each is not None for each in kept)
        kept.append(
            given
            and (given[0], tuple(n if Size("axis", index, axis) in axes else None for axis, n in enumerate(given[1])))
        )
    return tuple(kept)


def _emulate(bound: Bound, arrays: Sequence[Array]) -> list[Array]:
    program = assemble(bound, compile_launches(bound, Target([])))
    return run_program(program, open_emulator(), bound.kernel.op_type, arrays, [each.name for each in bound.outputs])


def _triton_launches(kernel: Declaration) -> list[Launch]:
    return [step for step in kernel.launches if isinstance(step, Launch) and not step.is_cuda]


def _as_in_onnx(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_in_onnx, value))
    return float(np.float32(value)) if isinstance(value, float) else value
