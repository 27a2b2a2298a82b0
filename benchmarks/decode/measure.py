"""Every contender is replayed in a CUDA graph, with each cache updated in place. A time is one call and its wait."""

from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor

import opgraft
from opgraft._hosts.library import launch_count

from ..harness.clocks import microseconds_on_host
from ..harness.problem import DEVICE
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing, WrongResultError, check_launches
from . import llama
from .group import BATCHES, COMPILED, FUSED_NORMS, case_name
from .llama import Tensors

_TYPES = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.int64: onnx.TensorProto.INT64,
    torch.bool: onnx.TensorProto.BOOL,
}
_CALLS = 300
_LARGEST_ERROR = 0.02

Run = tuple[Callable[[], object], Tensor]
"""A call that waits, and where it leaves its result."""


def measure(_options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    weights = llama.make_weights(DEVICE)
    stock = llama.onnx_model(weights, fuses_norms=False)
    expected = {batch: llama.step(widened(weights), widened(llama.make_inputs(batch, DEVICE))) for batch in BATCHES}
    compiled: dict[int, Run] = {}
    with ThreadPoolExecutor() as pool:
        grafted = pool.submit(opgraft.build, stock)
        for batch in BATCHES:
            with recorder.step(f"compiling for batch {batch}"):
                compiled[batch] = _in_torch(weights, llama.make_inputs(batch, DEVICE))
    for batch, run in compiled.items():
        with recorder.step(f"batch {batch}, {COMPILED}"):
            recorder.add_timing(case_name(batch), COMPILED, time_run(run, expected[batch]))

    forms: dict[str, Callable[[], onnx.ModelProto]] = {
        OURS: grafted.result,
        ONNXRUNTIME: lambda: stock,
        FUSED_NORMS: lambda: llama.onnx_model(weights, fuses_norms=True),
    }
    for name, make in forms.items():
        with recorder.step(name):
            session = opgraft.session(make(), [("CUDAExecutionProvider", {"enable_cuda_graph": 1})])
            for batch in BATCHES:
                call, output = bound(session, llama.make_inputs(batch, DEVICE))
                before = launch_count()
                call()
                check_launches(name, launch_count() - before)
                recorder.add_timing(case_name(batch), name, time_run((call, output), expected[batch]))


def widened(tensors: Tensors) -> Tensors:
    return {name: each.float() if each.is_floating_point() else each for name, each in tensors.items()}


def _in_torch(weights: Tensors, inputs: Tensors) -> Run:
    compiled, graph = torch.compile(llama.step, dynamic=False), torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            compiled(weights, inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            output = compiled(weights, inputs)

    def call(kept_alive: object = inputs) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return call, output


def bound(session: Any, inputs: Tensors) -> Run:
    batch = len(inputs["tokens"])
    output = torch.empty(batch, 1, llama.WIDTH, dtype=torch.float16, device=DEVICE)
    outputs = {session.get_outputs()[0].name: output} | {f"new_{name}": inputs[name] for name in llama.CACHES}
    binding, options = session.io_binding(), onnxruntime.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(batch))
    for bind, tensors in [(binding.bind_input, inputs), (binding.bind_output, outputs)]:
        for name, tensor in tensors.items():
            bind(name, tensor.device.type, 0, _TYPES[tensor.dtype], list(tensor.shape), tensor.data_ptr())
    torch.cuda.synchronize()
    return lambda kept_alive=inputs: session.run_with_iobinding(binding, options), output


def time_run(run: Run, expected: Tensor) -> Timing:
    call, output = run
    microseconds_on_host(call, 5, call_waits=True)
    output.fill_(float("nan"))
    microseconds = microseconds_on_host(call, _CALLS, call_waits=True)
    error = float((output.float() - expected).norm() / expected.norm())
    if not error < _LARGEST_ERROR:
        raise WrongResultError(f"the result is off by {error:.3g}")
    return Timing(microseconds, relative_error=error)
