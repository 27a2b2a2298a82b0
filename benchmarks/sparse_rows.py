"""How one sparse layer's time and scratch grow with its rows: `python -m benchmarks.sparse_rows`."""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

import opgraft
from examples.lidar import networks, scans
from opgraft import _core
from opgraft._arrays import Array, numpy_type, onnx_type
from opgraft._files import load
from opgraft._grafts import Graft, find_grafts

from .lidar import float64_outputs, relative_error

_ROWS = 101_000
_GROWTH, _MOST_COST = 10, 12
_CHANNELS = 16
_SAMPLES = 20
_HEAD_START_CYCLES = 1_000_000
_TOLERANCE = 2e-3

_cuda: Any = torch.cuda  # its events have no types


def _model() -> onnx.ModelProto:
    net = networks.Builder(np.float16)
    net.submanifold(net.input(_CHANNELS, scans.NUSCENES.spatial_shape), _CHANNELS)
    return net.model([net.last_output("y", ["voxels", _CHANNELS])])


def _measure(graft: Graft, inputs: Sequence[Array]) -> tuple[float, int, Array]:
    """The median microseconds on the GPU, the bytes of scratch, and the last call's result."""
    runner = _core.Runner(graft.program, _core.cuda_device(0), graft.name)
    tensors = [torch.tensor(array, device="cuda") for array in inputs]
    memory: dict[int | str, torch.Tensor] = {}

    def address(key: int | str, size: int) -> int:
        if key not in memory:
            memory[key] = torch.empty(size, dtype=torch.uint8, device="cuda")
        return memory[key].data_ptr()

    samples = []
    for _ in range(_SAMPLES):
        for tensor in memory.values():
            tensor.fill_(0xFF)
        start, end = _cuda.Event(enable_timing=True), _cuda.Event(enable_timing=True)
        _cuda._sleep(_HEAD_START_CYCLES)  # so that the events enclose no host time
        start.record()
        result = runner.enqueue(
            [tensor.data_ptr() for tensor in tensors],
            list(map(onnx_type, inputs)),
            [array.shape for array in inputs],
            _cuda.current_stream().cuda_stream,
            lambda index, shape: address(index, 2 * int(np.prod(shape))),
            lambda size: address("scratch", size),
        )
        end.record()
        end.synchronize()
        samples.append(1000 * start.elapsed_time(end))
    output = memory[0].cpu().numpy().view(numpy_type(graft.program.output_dtypes[0])).reshape(-1, _CHANNELS)
    return statistics.median(samples), result.scratch_bytes, output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="where to write the figures as JSON")
    arguments = parser.parse_args()

    model = _model()
    [graft] = find_grafts(load(opgraft.build(model)))
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    coordinates = scans.voxelise(scans.make_up_scan(128, 4096), scans.NUSCENES)[1][:_ROWS]
    features = np.random.default_rng(0).standard_normal((len(coordinates), _CHANNELS)).astype(np.float16)
    expected = float64_outputs(model, {"features": features, "coordinates": coordinates})["y"]

    # More rows are more scans in the batch, so each row has the same work as before.
    figures = []
    for scan_count in (1, _GROWTH):
        batch = np.concatenate([coordinates + np.array([index, 0, 0, 0], np.int32) for index in range(scan_count)])
        arrays = weights | {"features": np.tile(features, (scan_count, 1)), "coordinates": batch}
        microseconds, scratch, output = _measure(graft, [arrays[name] for name in graft.node.input])
        error = max(relative_error(part, expected) for part in np.split(output, scan_count))
        if not error <= _TOLERANCE:
            print(f"The result for {len(batch):,} rows is wrong by {error:.2g}.")
            return 1
        figures.append({"rows": len(batch), "microseconds": microseconds, "scratch_bytes": scratch})
        print(f"{len(batch):>10,} rows {microseconds:8.1f} us {scratch / 1e6:8.1f} MB of scratch, error {error:.1e}")
    time, memory = (figures[1][name] / figures[0][name] for name in ("microseconds", "scratch_bytes"))
    print(f"{_GROWTH}x the rows take {time:.1f}x the time and {memory:.1f}x the scratch (aim: {_MOST_COST}x).")
    if arguments.output:
        arguments.output.write_text(json.dumps({"gpu": _cuda.get_device_name(), "layers": figures}, indent=2))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
