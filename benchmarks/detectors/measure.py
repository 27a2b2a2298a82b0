"""Runs the contenders on the detectors. Data decides their sizes, so the host's clock times one call and its wait."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import OrtValue
from torch import Tensor

import opgraft
from opgraft._hosts.library import launch_count
from opgraft._model.graphs import drop, needed_nodes, reads

from ..harness.clocks import microseconds_on_host
from ..harness.problem import DEVICE
from ..harness.record import ONNXRUNTIME, OURS, Recorder, Timing, WrongResultError, check_launches
from .networks import mask_rcnn, picture

_FEWEST_DETECTIONS = 50
# With TF32, rounding decides which of two close boxes stays, in every contender.
_LEAST_SHARE = 0.85
_SAMPLES = 15


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    onnxruntime.set_default_logger_severity(3)  # the export's loop draws a warning on each trip
    whole, image = mask_rcnn(), OrtValue.ortvalue_from_numpy(picture().numpy(), DEVICE)
    expected = _outputs(_call(whole, image, use_tf32=0)())
    if len(expected[0]) < _FEWEST_DETECTIONS:
        raise WrongResultError(f"the model finds only {len(expected[0])} objects")
    for name in options.cases:
        model = whole if name == "mask_rcnn" else _without_masks(whole)
        recorder.add_figures(name, detections=len(expected[0]))
        for who in (OURS, ONNXRUNTIME):
            with recorder.step(f"{name}, {who}"):
                call = _call(opgraft.build(model, tf32=True) if who == OURS else model, image, use_tf32=1)
                microseconds_on_host(call, 3)
                before = launch_count()
                microseconds = microseconds_on_host(call, _SAMPLES, call_waits=True)
                launches = (launch_count() - before) / _SAMPLES
                check_launches(who, launches)
                recorder.add_figures(name, **{who: _share_found(_outputs(call()), expected)})
                recorder.add_timing(name, who, Timing(microseconds, opgraft_launches=launches or None))


def _without_masks(whole: onnx.ModelProto) -> onnx.ModelProto:
    graph = onnx.GraphProto(name="boxes", input=whole.graph.input, output=whole.graph.output[:3])
    graph.node.extend(needed_nodes(whole.graph.node, [value.name for value in graph.output]))
    graph.initializer.extend(whole.graph.initializer)
    used = {name for node in graph.node for name in reads(node)}
    drop(graph.initializer, lambda tensor: tensor.name not in used)
    return onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, graph=graph)


def _call(model: onnx.ModelProto, image: Any, **provider_options: int) -> Callable[[], Any]:
    """The call leaves its outputs on the GPU, and returns their binding."""
    settings = {"cudnn_conv_algo_search": "HEURISTIC", **provider_options}
    session = opgraft.session(model, [("CUDAExecutionProvider", settings)])
    binding, names = session.io_binding(), [output.name for output in session.get_outputs()]
    binding.bind_ortvalue_input("image", image)

    def call() -> Any:
        for name in names:
            binding.bind_output(name, DEVICE)
        session.run_with_iobinding(binding)
        return binding

    return call


def _outputs(binding: Any) -> list[Tensor]:
    return [torch.from_numpy(np.asarray(each)).to(DEVICE) for each in binding.copy_outputs_to_cpu()]


def _share_found(got: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Of the detections in float32: those with a match in class, box, score and mask."""
    distances, nearest = torch.cdist(expected[0], got[0], torch.inf).add(got[1] != expected[1][:, None], alpha=9).min(1)
    is_found = (distances < 1) & ((got[2][nearest] - expected[2]).abs() < 0.01)
    if len(got) > 3:
        # A box's corners are cut to whole pixels, so its mask may move by one.
        is_found &= (got[3][nearest] - expected[3]).abs().sum((1, 2, 3)) <= 0.1 * expected[3].sum((1, 2, 3))
    share = float(is_found.float().mean())
    if share < _LEAST_SHARE or len(got[0]) != len(expected[0]):
        raise WrongResultError(f"its {len(got[0])} detections have only {share:.0%} of those in float32")
    return share
