"""Runs a model's one graft on PyTorch's memory and stream."""

from collections.abc import Mapping

import onnx
import torch
from onnx import ModelProto

from opgraft import _core
from opgraft._arrays import Array, onnx_type
from opgraft._files import load
from opgraft._grafts import find_grafts


class GraftCall:
    def __init__(self, grafted: ModelProto, feeds: Mapping[str, Array]) -> None:
        (graft,) = find_grafts(load(grafted))
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in grafted.graph.initializer} | dict(feeds)
        self._inputs = [torch.tensor(arrays[name]).cuda() for name in graft.node.input]
        self._addresses = [tensor.data_ptr() for tensor in self._inputs]
        self._dtypes = [onnx_type(arrays[name]) for name in graft.node.input]
        self._shapes = [arrays[name].shape for name in graft.node.input]
        self._runner = _core.Runner(graft.program, _core.cuda_device(0), graft.name)
        (shape,) = graft.program.output_shapes(self._shapes)
        self.output = self._inputs[0].new_empty(shape)
        self.scratch = torch.empty(0, dtype=torch.uint8, device="cuda")
        self.plan = ""

    def __call__(self) -> torch.Tensor:
        stream = torch.cuda.current_stream().cuda_stream
        self.plan = self._runner.enqueue(
            self._addresses, self._dtypes, self._shapes, stream, lambda *_: self.output.data_ptr(), self._lend
        ).plan
        return self.output

    def _lend(self, size: int) -> int:
        return self.scratch.resize_(size).data_ptr()
