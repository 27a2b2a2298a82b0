"""Opens a model in either host, with its inputs and outputs on the GPU."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array
from .._core import Error
from .._files import Model, ModelLike, hand_over
from .._grafts import find_grafts
from .._library import library_path, take_fault
from .._onnxruntime import CPU, CUDA, call, has_cuda_provider, onnxruntime, open_session, quiet_options, to_ort_value
from .._session import session
from .._tensorrt.baseline import without_plugins
from .._tensorrt.engine import build_engine
from .._tensorrt.execution import Execution
from .._tensorrt.gpu import Gpu
from .clock import Run

Feeds = Mapping[str, Array]


@dataclass(frozen=True)
class Opened:
    outputs: Callable[[], dict[str, Array]]
    """Runs the model once."""
    run: Run


def open_model(model: Model, feeds: Feeds, host: str, *, with_grafts: bool = True) -> AbstractContextManager[Opened]:
    """Without grafts, their functions run."""
    return (_in_tensorrt if host == "tensorrt" else _in_onnxruntime)(model, feeds, with_grafts)


@contextmanager
def _in_onnxruntime(model: Model, feeds: Feeds, with_grafts: bool) -> Iterator[Opened]:
    if with_grafts:
        opened = session(_source(model), [CUDA, CPU], sess_options=quiet_options())
    else:  # without our library, ONNX Runtime inlines each graft's function before it optimises the model
        has_cuda_provider()
        opened = open_session(model, quiet_options(), providers=[CUDA, CPU])
    yield Opened(lambda: call(opened, feeds), bound_run(opened, feeds, "cuda"))


def _source(model: Model) -> ModelLike:
    """What `session` takes. A ModelProto may be the caller's, so only a copy is told where its external data is."""
    if model.path or not model.external_tensors():
        return model.path or model.proto
    return hand_over(Model(copy.deepcopy(model.proto), model.folder))


def bound_run(opened: Any, feeds: Feeds, device: str) -> Run:
    """Binding copies each input, once, to the device of the node that reads it. Outputs stay on `device`."""
    values = {name: to_ort_value(array) for name, array in feeds.items()}
    binding = opened.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.synchronize_inputs()
    outputs = [output.name for output in opened.get_outputs()]
    no_wait = onnxruntime().RunOptions()
    no_wait.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def run(times: int, _kept_alive: object = values) -> None:  # the binding does not own inputs that stay on the CPU
        for left in reversed(range(times)):
            for name in outputs:  # afresh, because data may decide their sizes
                binding.bind_output(name, device)
            try:
                opened.run_with_iobinding(binding, no_wait if left else None)
            except Error:
                raise
            except Exception as error:  # ONNX Runtime's exceptions share no other base
                raise Error(f"ONNX Runtime cannot run the model on these inputs: {error}") from error

    return run


@contextmanager
def _in_tensorrt(model: Model, feeds: Feeds, with_grafts: bool) -> Iterator[Opened]:
    shapes = {name: np.shape(feed) for name, feed in feeds.items()}
    plugins = [graft.node for graft in find_grafts(model)] if with_grafts else []
    with Gpu() as gpu:
        engine = build_engine(model if with_grafts else without_plugins(model), shapes, plugins, values=feeds)
        execution = Execution(engine, gpu, shapes)
        execution.bind_arrays(feeds)

        def run(times: int) -> None:
            for _ in range(times):
                execution.enqueue()
            gpu.wait()

        def outputs() -> dict[str, Array]:
            run(1)
            if fault := take_fault(0, library_path("tensorrt")):
                raise Error(fault)
            return execution.results()

        yield Opened(outputs, run)
