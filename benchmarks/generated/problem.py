"""A case's tensors on the GPU, and the check of a result against its formula in float64."""

import inspect
import math

import torch
from onnx import ValueInfoProto
from torch import Tensor

from ..harness.problem import DEVICE, TYPES, Outputs, Problem
from ..harness.record import WrongResultError
from .cases import Case
from .formulas import FORMULAS

_FLOAT16_TOLERANCE = 5e-3
_CHUNK_ELEMENTS = 1 << 27


class FormulaProblem(Problem):
    def __init__(self, case: Case) -> None:
        self.case = case
        super().__init__(case.workload)
        self.arguments = {
            name: self.inputs[name] if name in self.inputs else torch.tensor(self.workload.weights[name], device=DEVICE)
            for name in inspect.signature(FORMULAS[case.formula]).parameters
        }

    def check(self, outputs: Outputs) -> float:
        """The error is the largest |output - reference| / |reference| of any row, by Euclidean norm."""
        for output, value in zip(outputs, self.graph.output, strict=True):
            declared = self.workload.shape(value), TYPES[value.type.tensor_type.elem_type]
            if (list(output.shape), output.dtype) != declared:
                raise WrongResultError(f"{value.name} is {output.dtype} {list(output.shape)}, not {declared}")

        # The largest workloads treat the entries of their first axis apart, and would not fit in memory as float64.
        step = max(1, _CHUNK_ELEMENTS // math.prod(outputs[0].shape[1:]))
        worst = 0.0
        for start in range(0, len(outputs[0]), step):
            part = slice(start, start + step)
            references = self._reference(part if step < len(outputs[0]) else None)
            for output, reference in zip(outputs, references, strict=True):
                error = float(((output[part] - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
                if not error <= (_FLOAT16_TOLERANCE if output.dtype == torch.float16 else self.case.float32_tolerance):
                    raise WrongResultError(f"relative error {error:.2g} in the {step} entries from {start}")
                worst = max(worst, error)
        return worst

    def _reference(self, part: slice | None) -> Outputs:
        arguments = [
            tensor[part] if name in self.inputs and part else tensor for name, tensor in self.arguments.items()
        ]
        widened = [tensor.double() if tensor.is_floating_point() else tensor for tensor in arguments]
        return tuple(output.double() for output in FORMULAS[self.case.formula](*widened))

    def _input(self, value: ValueInfoProto) -> Tensor:
        if value.name in self.case.given:
            return torch.tensor(self.case.given[value.name], device=DEVICE)
        tensor = self.empty(value)
        if value.name not in self.case.ranges:
            return tensor.normal_()
        low, high = self.case.ranges[value.name]
        return tensor.uniform_(low, high) if tensor.is_floating_point() else tensor.random_(low, high)
