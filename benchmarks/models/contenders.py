"""Makes the contenders for one model ready to be timed. Each is replayed in a CUDA graph, unless its name says not."""

import copy
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any
from unittest.mock import patch

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

import opgraft
from opgraft._hosts.library import launch_count
from opgraft._model.files import scratch_folder
from opgraft._model.pool import is_graft

from ..harness.record import ONNXRUNTIME, OURS, check_launches, is_ours
from .cases import CASES, case_name
from .exports import export
from .group import (
    FREE_LENGTH,
    NHWC,
    NO_GRAPH,
    OPSET_23,
    OPTIMISER,
    STOCK_NO_GRAPH,
    TF32,
    TF32_NO_GRAPH,
    TUNED,
)
from .networks import network

_DEVICE = "cuda"
# Tuning compiles hundreds of candidates, which take a CPU-second or two each.
_TUNING = {"freezing": True, "compile_threads": 4, "worker_start_method": "fork"}
_TYPES = {
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.float32: onnx.TensorProto.FLOAT,
    torch.int64: onnx.TensorProto.INT64,
}


@dataclass(frozen=True)
class Contender:
    case: str
    name: str
    run: Callable[[], object]
    """One call and its wait."""
    output: Tensor
    expected: Tensor
    """From the same weights in float32."""


@dataclass
class Prepared:
    contenders: list[Contender] = field(default_factory=list)
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def in_torch(model: str, batch: int, name: str, dtype: torch.dtype) -> Prepared:
    module, inputs = network(model, dtype).to(_DEVICE), _inputs(model, batch, dtype)
    expected = _in_float32(module, inputs)
    if inputs["x"].ndim == 4:
        module, inputs = (
            module.to(memory_format=torch.channels_last),
            {"x": inputs["x"].contiguous(memory_format=torch.channels_last)},
        )
    compiled = torch.compile(module, dynamic=False, mode="max-autotune-no-cudagraphs" if name == TUNED else None)
    graph = torch.cuda.CUDAGraph()
    # Inductor's pool picks PyTorch's own ptxas. With Triton's, the tuner would compile each candidate a second time.
    import_module("torch._inductor.runtime.compile_tasks")._set_triton_ptxas_path()
    settings = _TUNING if name == TUNED else {}
    with torch.no_grad(), import_module("torch._inductor.config").patch(settings):
        # Until its pool is up, the tuner compiles in threads, which hold the GIL while it times its candidates.
        import_module("torch._inductor.async_compile").AsyncCompile.wait_pool_ready()
        for _ in range(3):
            compiled(**inputs)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            output = compiled(**inputs)

    def run(kept_alive: object = (compiled, inputs)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return Prepared([Contender(case_name(model, batch), name, run, output, expected)])


def in_onnxruntime(model: str, peers: Collection[str], dtype: torch.dtype) -> Prepared:
    case, module = CASES[model], network(model, dtype)
    example = {name: each.cpu() for name, each in _inputs(model, 1, dtype).items()}
    stock = export(module, example, 20)
    with scratch_folder() as empty, patch.dict(os.environ, OPGRAFT_CACHE=str(empty)):
        start = time.process_time()
        grafted = opgraft.build(stock)
        seconds = time.process_time() - start
    figures = {"build_cpu_seconds": seconds, "growth_megabytes": (grafted.ByteSize() - stock.ByteSize()) / 1e6}

    forms: dict[str, Callable[[], onnx.ModelProto]] = {
        ONNXRUNTIME: lambda: stock,
        STOCK_NO_GRAPH: lambda: stock,
        OURS: lambda: grafted,
        NO_GRAPH: lambda: grafted,
    }
    if dtype == torch.float32:
        forms[TF32] = forms[TF32_NO_GRAPH] = cache(lambda: opgraft.build(stock, tf32=True))
    elif case.is_text:
        forms[FREE_LENGTH] = lambda: opgraft.build(export(module, example, 20, free_length=True))
    if NHWC in peers:
        forms[NHWC] = lambda: stock
    if OPSET_23 in peers:
        forms[OPSET_23] = lambda: export(module, example, 23)
    if OPTIMISER in peers:
        forms[OPTIMISER] = lambda: _optimised(stock)

    inputs = {batch: _inputs(model, batch, dtype) for batch in case.batches}
    expected = {batch: _in_float32(module, each) for batch, each in inputs.items()}
    prepared = Prepared(figures={case_name(model, case.batch): figures})
    for name, make in forms.items():
        try:
            proto = make()
            session = _session(proto, name)
            for batch in case.batches:
                output = torch.empty_like(expected[batch], dtype=dtype, memory_format=torch.contiguous_format)
                run = _bound(session, inputs[batch], output, batch)
                before = launch_count()
                run()
                launches = launch_count() - before
                # Without --tf32, a float32 model may be best left as it is.
                if dtype != torch.float32 or any(map(is_graft, proto.graph.node)):
                    check_launches(name, launches)
                if name == NO_GRAPH:
                    prepared.figures.setdefault(case_name(model, batch), {})["launches"] = launches
                prepared.contenders.append(Contender(case_name(model, batch), name, run, output, expected[batch]))
        except Exception as error:  # the peers' exceptions share no other base
            if is_ours(name) or name == ONNXRUNTIME:
                raise
            prepared.failures.append(f"{model}, {name}: {' '.join(str(error).split())[:200]}")
    torch.cuda.empty_cache()
    return prepared


def _session(model: onnx.ModelProto, name: str) -> Any:
    def opened(captures: bool) -> Any:
        settings = {"enable_cuda_graph": int(captures), "prefer_nhwc": int(name == NHWC)}
        return opgraft.session(model, [("CUDAExecutionProvider", settings)])

    if name in (NHWC, OPSET_23, OPTIMISER):
        # ONNX Runtime refuses to capture a form of which it leaves a node to the CPU.
        with suppress(opgraft.Error):
            return opened(captures=True)
        return opened(captures=False)
    return opened(captures=not name.endswith("no-graph"))


def _inputs(model: str, batch: int, dtype: torch.dtype) -> dict[str, Tensor]:
    tensors = {name: torch.from_numpy(array).to(_DEVICE) for name, array in CASES[model].feeds(batch).items()}
    return {name: each.to(dtype) if each.is_floating_point() else each for name, each in tensors.items()}


def _in_float32(module: nn.Module, inputs: dict[str, Tensor]) -> Tensor:
    wide = {name: each.float() if each.is_floating_point() else each for name, each in inputs.items()}
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        result: Tensor = copy.deepcopy(module).to(_DEVICE).float()(**wide)
    torch.cuda.synchronize()
    return result


def _optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    ir = import_module("onnx_ir")
    fused, _ = import_module("onnxscript.rewriter.ort_fusions").optimize_for_ort(ir.from_proto(model))
    proto: onnx.ModelProto = ir.to_proto(fused)
    return proto


def _bound(session: Any, inputs: dict[str, Tensor], output: Tensor, graph: int) -> Callable[[], object]:
    binding, options = session.io_binding(), onnxruntime.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(graph))
    for bind, tensors in [(binding.bind_input, inputs), (binding.bind_output, {session.get_outputs()[0].name: output})]:
        for name, tensor in tensors.items():
            bind(name, _DEVICE, 0, _TYPES[tensor.dtype], list(tensor.shape), tensor.data_ptr())

    def run(kept_alive: object = inputs) -> None:
        session.run_with_iobinding(binding, options)

    return run
