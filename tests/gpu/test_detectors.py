"""Whole detectors, from an image or from points to boxes, replay as one CUDA graph."""

import io
import re
import runpy
import sys

import numpy as np
import onnx
import pytest
from onnxruntime import OrtValue

import opgraft
from examples.lidar import networks, scans
from opgraft._hosts.library import launch_count
from opgraft._hosts.onnxruntime.stock import CUDA
from tests.support.paths import ROOT
from tests.support.small_models import stock_run

pytestmark = pytest.mark.gpu

SIDE = 128
DECODE = """<ir_version: 8, opset_import: ["": 17, "TRT": 1]>
decode (float[2, 84, 336] head)
    => (int32[2, 1] count, float[2, 100, 4] boxes, float[2, 100] best, int32[2, 100] classes, float[2, 336, 80] scores)
    <int64[3] parts = {2, 2, 80}> {
    rows = Transpose<perm=[0, 2, 1]>(head)  near, far, scores = Split<axis=2>(rows, parts)
    before = Softplus(near)  after = Softplus(far)  low = Sub(centres, before)  high = Add(centres, after)
    in_cells = Concat<axis=2>(low, high)  corners = Mul(in_cells, strides)
    count, boxes, best, classes = TRT.EfficientNMS_TRT<score_threshold=0.6, iou_threshold=0.45, max_output_boxes=100>(
        corners, scores) }"""


def yolo():
    torch = pytest.importorskip("torch")
    from benchmarks.models.convolutional import Detector

    torch.manual_seed(0)
    network, example = Detector(width=16), torch.rand(2, 3, SIDE, SIDE)
    # One batch sets the norms, without which the image would fade. Nearly linear layers do not amplify rounding.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.data.fill_(0.5)
            layer.bias.data.fill_(2)
    network(example)
    names = {"input_names": ["image"], "output_names": ["head"]}
    torch.onnx.export(network.eval(), (example,), file := io.BytesIO(), dynamo=False, opset_version=17, **names)
    body, decode = onnx.load_from_string(file.getvalue()), onnx.parser.parse_model(DECODE)
    cells = np.array([(x, y, step) for step in (8, 16, 32) for y, x in np.ndindex(SIDE // step, SIDE // step)], "f")
    for name, array in [("centres", cells[:, :2] + 0.5), ("strides", cells[:, 2:])]:
        decode.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    decode.ir_version = body.ir_version
    return onnx.compose.merge_models(body, decode, [("head", "head")])


def replays(grafted, cases):
    """Each case's outputs from one graph, which are those of ordinary calls."""
    plain = opgraft.session(grafted, [CUDA])
    expected = [plain.run(None, feeds) for feeds in cases]
    session = opgraft.session(grafted, [(CUDA, {"enable_cuda_graph": 1})])
    binding = session.io_binding()
    inputs = {name: OrtValue.ortvalue_from_numpy(np.zeros_like(array), "cuda") for name, array in cases[0].items()}
    outputs = [OrtValue.ortvalue_from_numpy(np.zeros_like(array), "cuda") for array in expected[0]]
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output, value in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(output.name, value)
    before = launch_count()
    session.run_with_iobinding(binding)
    assert (captured := launch_count()) > before
    for feeds, wanted in zip(cases, expected, strict=True):
        for name, array in feeds.items():
            inputs[name].update_inplace(array)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        for value, array in zip(outputs, wanted, strict=True):
            np.testing.assert_array_equal(value.numpy(), array)
    assert launch_count() == captured
    return expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
def test_a_yolo_with_efficient_nms():
    grafted = opgraft.build(yolo(), tf32=True)
    cases = [{"image": np.random.default_rng(seed).random((2, 3, SIDE, SIDE), "f")} for seed in range(2)]
    results = replays(grafted, cases)
    assert not np.array_equal(results[0][1], results[1][1])
    for feeds, (count, boxes, best, _, scores) in zip(cases, results, strict=True):
        on_cpu = stock_run(grafted, feeds)
        np.testing.assert_allclose(scores, on_cpu["scores"], atol=0.05)
        assert count.min() >= 50
        assert best[:, 0].tolist() == scores.max((1, 2)).tolist()
        assert share_found(boxes[0], on_cpu["boxes"][0], 1) > 0.7


def test_point_pillars():
    grafted = opgraft.build(networks.point_pillars(8192, cells=128, width=16, depths=(2, 2)))
    cases = []
    for seed in range(2):
        cloud = scans.make_up_scan(16, 256 << seed, seed)
        padded = np.pad(cloud, [(0, 8192 - len(cloud)), (0, 0)], constant_values=1)
        cases.append({"points": padded[None], "count": np.array([len(cloud)], "i4")})
    for feeds, (boxes, classes) in zip(cases, replays(grafted, cases), strict=True):
        assert (classes >= 0).sum() >= 20
        assert share_found(boxes[0], stock_run(grafted, feeds)["boxes"][0], 0.05) > 0.7


def share_found(boxes, expected, tolerance):
    """Rounding may change which of two close boxes wins."""
    return (np.abs(boxes[:, None] - expected).max(-1).min(0) < tolerance).mean()


def test_the_lidar_example(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples" / "lidar")
    monkeypatch.setattr(sys, "argv", ["detect.py"])
    runpy.run_path(str(ROOT / "examples" / "lidar" / "detect.py"), run_name="__main__")
    counts = re.findall(r"points give (\d+) boxes", capsys.readouterr().out)
    assert len(counts) == 3
    assert min(map(int, counts)) >= 20
