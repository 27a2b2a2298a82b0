"""Calls that put one evaluation of a Problem on PyTorch's current stream, without waiting for it."""

from typing import Any, Protocol

import onnxruntime
import torch

import opgraft

from .formulas import Formula, Outputs
from .problem import Problem
from .workloads import Workload


class Call(Protocol):
    outputs: Outputs

    def __call__(self) -> None: ...

    def forget(self) -> None:
        """Discards the outputs, so that only a later call can make them right."""


class TorchCall:
    def __init__(self, formula: Formula, problem: Problem) -> None:
        self._formula = formula
        self._arguments = list(problem.arguments.values())
        self.outputs: Outputs = ()

    def __call__(self) -> None:
        self.outputs = self._formula(*self._arguments)

    def forget(self) -> None:
        self.outputs = ()


class SessionCall:
    """ONNX Runtime, bound to PyTorch's memory."""

    def __init__(self, session: Any, problem: Problem) -> None:
        self._session = session
        self._problem = problem  # the binding does not keep the inputs alive
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._binding = session.io_binding()
        self.outputs: Outputs = tuple(problem.empty(value) for value in problem.graph.output)
        for bind, values, tensors in [
            (self._binding.bind_input, problem.graph.input, problem.inputs.values()),
            (self._binding.bind_output, problem.graph.output, self.outputs),
        ]:
            for value, tensor in zip(values, tensors, strict=True):
                element_type = value.type.tensor_type.elem_type
                bind(value.name, tensor.device.type, 0, element_type, list(tensor.shape), tensor.data_ptr())

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding, self._options)

    def forget(self) -> None:
        for output in self.outputs:
            output.fill_(float("nan"))

    def close(self) -> None:
        """Some of ONNX Runtime's operators keep pinned buffers until a call waits.

        A session that is dropped with some left frees them from a stream callback, which can abort the process.
        """
        self._session.run_with_iobinding(self._binding)


class Sessions:
    """One session for each model, whatever the sizes. All stay open, since closing one frees memory and waits."""

    def __init__(self) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        self._providers = [("CUDAExecutionProvider", {"user_compute_stream": str(stream)})]
        self._stock: dict[str, Any] = {}
        self._grafted: dict[str, Any] = {}

    def stock(self, workload: Workload) -> Any:
        if workload.graph not in self._stock:
            # With no graft in the model, our library is not loaded into the session.
            self._stock[workload.graph] = opgraft.session(workload.model(), self._providers)
        return self._stock[workload.graph]

    def grafted(self, workload: Workload, op_type: str = "*") -> Any:
        if workload.graph not in self._grafted:
            model = opgraft.build(workload.model(), op_types=[op_type])
            self._grafted[workload.graph] = opgraft.session(model, self._providers)
        return self._grafted[workload.graph]
