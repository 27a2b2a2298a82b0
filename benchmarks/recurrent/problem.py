"""A layer's tensors on the GPU, and the check of a result against float64."""

import torch
from onnx import ValueInfoProto
from torch import Tensor

from ..harness.problem import DEVICE, Outputs, Problem
from ..harness.record import WrongResultError
from .cases import Layer

# The limit for float32 is far below what TF32 gives, so a contender that uses it unasked fails.
_TOLERANCES = {"float32": 2e-5, "tf32": 1e-2, "float16": 1e-2}


class LayerProblem(Problem):
    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        super().__init__(layer.workload())
        self.weights = {name: torch.tensor(array, device=DEVICE) for name, array in self.workload.weights.items()}
        self._expected = torch.stack([self._one_way(way) for way in range(layer.directions)], dim=1)

    def check(self, outputs: Outputs) -> float:
        """The error is the largest of any state, by Euclidean norm. Padding must be exactly 0."""
        (y,) = outputs
        if y.shape != self._expected.shape:
            raise WrongResultError(f"y is {list(y.shape)}, not {list(self._expected.shape)}")
        error = float(((y - self._expected).norm(dim=-1) / self._expected.norm(dim=-1).clamp(min=1e-300)).max())
        if not error <= _TOLERANCES[self.layer.precision]:
            raise WrongResultError(f"relative error {error:.2g}")
        return error

    def _input(self, value: ValueInfoProto) -> Tensor:
        return self.empty(value).normal_() if value.name == "x" else self.empty(value).random_(1, self.layer.steps + 1)

    def _one_way(self, way: int) -> Tensor:
        layer = self.layer
        w, r, b = (self.weights[name][way].double() for name in "wrb")
        input_bias, recurrent_bias = b.chunk(2)
        projected = self.inputs["x"].double() @ w.T + input_bias
        y = projected.new_zeros(layer.steps, layer.batch, layer.hidden)
        hidden = cell = torch.zeros_like(y[0])
        for time in reversed(range(layer.steps)) if way else range(layer.steps):
            x, recurrent = projected[time], torch.addmm(recurrent_bias, hidden, r.T)
            if layer.cell == "RNN":
                hidden = (x + recurrent).tanh()
            elif layer.cell == "LSTM":
                i, o, f, c = (x + recurrent).chunk(4, dim=1)
                cell = f.sigmoid() * cell + i.sigmoid() * c.tanh()
                hidden = o.sigmoid() * cell.tanh()
            else:
                update, reset, _ = (x + recurrent).sigmoid().chunk(3, dim=1)
                last = slice(2 * layer.hidden, None)
                if layer.resets_first:
                    candidate = torch.addmm(recurrent_bias[last], reset * hidden, r[last].T)
                else:
                    candidate = reset * recurrent[:, last]
                hidden = torch.lerp((x[:, last] + candidate).tanh(), hidden, update)
            if layer.ragged:
                is_running = (time < self.inputs["lengths"])[:, None]
                hidden, cell = hidden * is_running, cell * is_running
            y[time] = hidden
        return y
