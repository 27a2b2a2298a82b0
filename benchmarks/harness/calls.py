"""Calls that put one evaluation on PyTorch's current stream, without waiting for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import onnx
import onnxruntime
import torch
from torch import Tensor

import opgraft

from .problem import TYPES, Outputs, Problem

_ONNX_TYPES = {dtype: code for code, dtype in TYPES.items()}


class Call(Protocol):
    @property
    def outputs(self) -> Outputs: ...

    def __call__(self) -> None: ...

    def forget(self) -> None:
        """Discards the outputs, so that only a later call can make them right."""


class TorchCall:
    def __init__(self, function: Callable[..., Outputs], *arguments: Tensor) -> None:
        self._function, self._arguments = function, arguments
        self.outputs: Outputs = ()

    def __call__(self) -> None:
        self.outputs = self._function(*self._arguments)

    def forget(self) -> None:
        self.outputs = ()


class TorchGraphCall:
    """Replays the function as a CUDA graph."""

    def __init__(self, function: Callable[..., Outputs], *arguments: Tensor) -> None:
        function(*arguments)  # a library's first call makes plans, which a capture forbids
        self._graph, self._kept_alive = torch.cuda.CUDAGraph(), (function, arguments)
        with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream()):
            self.outputs = function(*arguments)

    def __call__(self) -> None:
        self._graph.replay()

    def forget(self) -> None:
        poison(self.outputs)


class SessionCall:
    """ONNX Runtime, bound to PyTorch's memory."""

    def __init__(self, session: Any, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        self._session = session
        self._kept_alive = inputs, outputs  # the binding does not own them
        self._no_wait = onnxruntime.RunOptions()
        self._no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._binding = session.io_binding()
        self.outputs: Outputs = tuple(outputs.values())
        for bind, tensors in [(self._binding.bind_input, inputs), (self._binding.bind_output, outputs)]:
            for name, tensor in tensors.items():
                bind(name, tensor.device.type, 0, _ONNX_TYPES[tensor.dtype], list(tensor.shape), tensor.data_ptr())

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding, self._no_wait)

    def run_and_wait(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def forget(self) -> None:
        poison(self.outputs)


def session_call(session: Any, problem: Problem) -> SessionCall:
    return SessionCall(session, problem.inputs, {value.name: problem.empty(value) for value in problem.graph.output})


def poison(outputs: Outputs) -> None:
    for output in outputs:
        output.fill_(float("nan") if output.is_floating_point() else -1)


@contextmanager
def own_stream() -> Iterator[None]:
    """ONNX Runtime cannot be given the default stream."""
    if not torch.cuda.is_available():
        raise opgraft.Error("PyTorch finds no GPU. Install a build of it for CUDA.")
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call, unused-ignore]
        yield


def open_session(model: onnx.ModelProto, **provider_options: str) -> Any:
    """On PyTorch's current stream. With no graft in the model, our library is not loaded into the session."""
    options = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream), **provider_options}
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("opgraft.wait", "0")  # a wait for bad data would put host time between the events
    return opgraft.session(model, [("CUDAExecutionProvider", options)], sess_options=settings)


def cudnn_version() -> str:
    number = torch.backends.cudnn.version()  # type: ignore[no-untyped-call, unused-ignore]
    return f"{number // 10000}.{number % 10000 // 100}"
