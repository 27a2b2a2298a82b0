"""A workload's tensors on the GPU."""

from abc import ABC, abstractmethod

import torch
from onnx import TensorProto, ValueInfoProto
from torch import Tensor

from .record import WrongResultError
from .workload import Workload

DEVICE = "cuda"

Outputs = tuple[Tensor, ...]

TYPES: dict[int, torch.dtype] = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
}


def check_rows(expected: Tensor, tolerance: float, outputs: Outputs) -> float:
    """The error is the largest of any entry of the first axis, by Euclidean norm."""
    error = float(((outputs[0] - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max())
    if not error <= tolerance:
        raise WrongResultError(f"relative error {error:.2g}")
    return error


class Problem(ABC):
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.graph = workload.model().graph
        torch.manual_seed(0)
        self.inputs = {value.name: self._input(value) for value in self.graph.input}

    def empty(self, value: ValueInfoProto) -> Tensor:
        return torch.empty(self.workload.shape(value), dtype=TYPES[value.type.tensor_type.elem_type], device=DEVICE)

    @abstractmethod
    def check(self, outputs: Outputs) -> float:
        """Returns the relative error against float64.

        Raises:
            WrongResultError: That is more than rounding explains, or is not a number.
        """

    @abstractmethod
    def _input(self, value: ValueInfoProto) -> Tensor: ...
