"""Runs the contenders on the cases.

TopK is timed by the GPU's clock, which leaves out the host's time, and PyTorch's in a CUDA graph. Where data decides a
size, every contender has to wait, so the host's clock times one call and its wait.
"""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

import opgraft
from opgraft import _core
from opgraft._hosts.library import launch_count
from opgraft._model.arrays import onnx_type
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts

from ..harness.calls import Call, SessionCall, TorchCall, TorchGraphCall, open_session, own_stream
from ..harness.clocks import microseconds_on_host, time_contender
from ..harness.problem import DEVICE, TYPES, Outputs
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing, WrongResultError, check_launches
from .cases import CASES, IOU_THRESHOLD, SCORE_THRESHOLD, USUAL, Case, Feeds
from .group import TORCH

_SECONDS = 0.1


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    with own_stream():
        for name in options.cases:
            case = CASES[name]
            feeds = case.feeds(np.random.default_rng(0))
            expected = _oracle(case, feeds)
            inputs = {key: torch.from_numpy(array).to(DEVICE) for key, array in feeds.items()}
            for who in (OURS, TORCH, ONNXRUNTIME) if name in USUAL else (OURS,):
                with recorder.step(f"{name}, {who}"):
                    model = opgraft.build(case.model()) if who == OURS else case.model()
                    timing = (
                        _on_gpu(who, model, case.k, inputs, expected)
                        if case.k
                        else _on_host(who, model, inputs, expected)
                    )
                    recorder.add_timing(name, who, timing)
                    if who == OURS:
                        recorder.add_figures(name, scratch_megabytes=_scratch_bytes(model, inputs) / 1e6)


def _oracle(case: Case, feeds: Feeds) -> Sequence[Any]:
    if "x" in feeds and not case.k:
        return np.unique(feeds["x"], return_inverse=True, return_counts=True)
    session = onnxruntime.InferenceSession(case.model().SerializeToString(), providers=["CPUExecutionProvider"])
    results: list[Any] = session.run(None, feeds)
    return results


def _scratch_bytes(grafted: onnx.ModelProto, inputs: dict[str, Tensor]) -> int:
    (graft,) = find_grafts(load(grafted))
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in grafted.graph.initializer}
    arrays |= {name: each.cpu().numpy() for name, each in inputs.items()}
    given = [arrays[name] for name in graft.node.input]
    runner = _core.Runner(graft.program, _core.cuda_device(0), graft.name)
    flat = [each.reshape(-1).view(np.uint8) for each in given]
    return runner.run(flat, [onnx_type(each) for each in given], [each.shape for each in given]).scratch_bytes


def _check(got: Sequence[Any], expected: Sequence[Any]) -> float:
    if len(got) != len(expected) or not all(map(np.array_equal, got, expected)):
        raise WrongResultError("its outputs are not the oracle's")
    return 0


def _on_gpu(who: str, model: onnx.ModelProto, k: int, inputs: dict[str, Tensor], expected: Sequence[Any]) -> Timing:
    x = inputs["x"]
    call: Call
    if who == TORCH:
        call = TorchGraphCall(lambda: tuple(x.sort(descending=True) if k == x.shape[1] else x.topk(k)))
    else:
        outputs = model.graph.output
        empty = {each.name: x.new_empty(len(x), k, dtype=TYPES[each.type.tensor_type.elem_type]) for each in outputs}
        call = SessionCall(open_session(model), inputs, empty)
    return time_contender(who, call, lambda outputs: _check([each.cpu().numpy() for each in outputs], expected))


def _on_host(who: str, model: onnx.ModelProto, inputs: dict[str, Tensor], expected: Sequence[Any]) -> Timing:
    if who == TORCH:
        call = TorchCall(_torch_unique if "x" in inputs else _torch_suppression, *inputs.values())
        timing = _timed(who, call)
        got = [each.cpu().numpy() for each in call.outputs]
        if "boxes" in inputs:  # each image's classes are still mixed
            rows = np.vstack([np.insert(each, 0, image, axis=1) for image, each in enumerate(got)])
            got = [rows[np.lexsort((rows[:, 1], rows[:, 0]))]]
    else:
        session = open_session(model)
        binding = session.io_binding()
        for name, x in inputs.items():
            binding.bind_input(name, DEVICE, 0, x.new_empty(0).cpu().numpy().dtype, list(x.shape), x.data_ptr())
        for output in session.get_outputs():
            binding.bind_output(output.name, DEVICE)
        timing = _timed(who, lambda: session.run_with_iobinding(binding))
        got = binding.copy_outputs_to_cpu()
    timing.relative_error = _check(got, expected)
    return timing


def _timed(who: str, call: Any) -> Timing:
    call()
    count = min(max(int(1e6 * _SECONDS / microseconds_on_host(call, 1)), 1), 200)
    before = launch_count()
    microseconds = microseconds_on_host(call, count)
    launches = (launch_count() - before) / count
    check_launches(who, launches)
    return Timing(microseconds, opgraft_launches=launches or None)


def _torch_unique(x: Tensor) -> Outputs:
    return tuple(torch.unique(x, return_inverse=True, return_counts=True))


def _torch_suppression(boxes: Tensor, scores: Tensor) -> Outputs:
    """Image by image, as detectors call it."""
    batched_nms = import_module("torchvision.ops").batched_nms
    found = []
    for own_boxes, own_scores in zip(boxes, scores, strict=True):
        places = (own_scores > SCORE_THRESHOLD).nonzero()
        kinds, numbers = places.T
        found.append(places[batched_nms(own_boxes[numbers], own_scores[kinds, numbers], kinds, IOU_THRESHOLD)])
    return tuple(found)
