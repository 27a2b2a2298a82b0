"""One workload's tensors on the GPU, and the check of a result against float64."""

import inspect
import math

import torch
from onnx import TensorProto, ValueInfoProto
from torch import Tensor

from .formulas import FORMULAS, Outputs
from .workloads import Workload

DEVICE = "cuda"

_TYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT64: torch.int64,
}
_FLOAT16_TOLERANCE = 5e-3
_CHUNK_ELEMENTS = 1 << 27


class WrongResultError(Exception):
    pass


class Problem:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.graph = workload.model().graph
        torch.manual_seed(0)
        self.inputs = {value.name: self._random(value) for value in self.graph.input}
        self.arguments = {
            name: self.inputs[name] if name in self.inputs else torch.tensor(workload.weights[name], device=DEVICE)
            for name in inspect.signature(FORMULAS[workload.formula]).parameters
        }

    def empty(self, value: ValueInfoProto) -> Tensor:
        return torch.empty(self.workload.shape(value), dtype=_TYPES[value.type.tensor_type.elem_type], device=DEVICE)

    def check(self, outputs: Outputs) -> float:
        """Returns the largest |output - reference| / |reference| of any row, by Euclidean norm.

        Raises:
            WrongResultError: That is more than rounding explains, or is not a number.
        """
        for output, value in zip(outputs, self.graph.output, strict=True):
            declared = self.workload.shape(value), _TYPES[value.type.tensor_type.elem_type]
            if (list(output.shape), output.dtype) != declared:
                raise WrongResultError(f"{value.name} is {output.dtype} {list(output.shape)}, not {declared}")

        # The largest workloads treat the entries of their first axis apart, and would not fit in memory as float64.
        step = max(1, _CHUNK_ELEMENTS // math.prod(outputs[0].shape[1:]))
        worst = 0.0
        for start in range(0, len(outputs[0]), step):
            part = slice(start, start + step)
            for output, reference in zip(
                outputs, self._reference(part if step < len(outputs[0]) else None), strict=True
            ):
                error = float(((output[part] - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
                if not error <= (
                    _FLOAT16_TOLERANCE if output.dtype == torch.float16 else self.workload.float32_tolerance
                ):
                    raise WrongResultError(f"relative error {error:.2g} in the {step} entries from {start}")
                worst = max(worst, error)
        return worst

    def _reference(self, part: slice | None) -> Outputs:
        arguments = [
            tensor[part] if name in self.inputs and part else tensor for name, tensor in self.arguments.items()
        ]
        widened = [tensor.double() if tensor.is_floating_point() else tensor for tensor in arguments]
        return tuple(output.double() for output in FORMULAS[self.workload.formula](*widened))

    def _random(self, value: ValueInfoProto) -> Tensor:
        tensor = self.empty(value)
        if value.name not in self.workload.ranges:
            return tensor.normal_()
        low, high = self.workload.ranges[value.name]
        return tensor.uniform_(low, high) if tensor.is_floating_point() else tensor.random_(low, high)
