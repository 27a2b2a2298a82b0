"""The workloads: one recurrent node each."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..harness.workload import Workload

Precision = Literal["float16", "float32", "tf32"]
"""With "tf32" the tensors are float32, and every contender may use TF32. With "float32" none may."""


@dataclass(frozen=True)
class Layer:
    cell: Literal["RNN", "GRU", "LSTM"]
    precision: Precision
    steps: int
    batch: int
    hidden: int
    resets_first: bool = False
    """A GRU with ONNX's default, `linear_before_reset=0`."""
    ragged: bool = False
    directions: int = 1
    narrow_input: int | None = None
    """By default the input is as wide as the state."""

    @property
    def input_size(self) -> int:
        return self.narrow_input or self.hidden

    @property
    def title(self) -> str:
        precision = "TF32 allowed" if self.precision == "tf32" else self.precision
        extras = ", `linear_before_reset=0`" * self.resets_first + ", ragged" * self.ragged
        extras += ", both ways" * (self.directions - 1) + f", input {self.input_size}" * bool(self.narrow_input)
        return f"{self.cell}, {precision}{extras}: {self.steps}, {self.batch}, {self.hidden}"

    def workload(self) -> Workload:
        kind, dtype = ("float16", np.float16) if self.precision == "float16" else ("float", np.float32)
        rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[self.cell] * self.hidden
        random = np.random.default_rng(0)

        def noise(*shape: int) -> NDArray[Any]:
            return random.normal(0, self.hidden**-0.5, (self.directions, *shape)).astype(dtype)

        attributes = f"hidden_size={self.hidden}"
        attributes += ", linear_before_reset=1" * (self.cell == "GRU" and not self.resets_first)
        attributes += ', direction="bidirectional"' * (self.directions - 1)
        declared, passed = (", int32[B] lengths", ", lengths") if self.ragged else ("", "")
        return Workload(
            f"({kind}[T,B,{self.input_size}] x{declared}) => ({kind}[T,{self.directions},B,{self.hidden}] y)"
            f" {{ y = {self.cell}<{attributes}>(x, w, r, b{passed}) }}",
            {"T": self.steps, "B": self.batch},
            {"w": noise(rows, self.input_size), "r": noise(rows, self.hidden), "b": noise(2 * rows)},
        )


_SIZES = [(256, 1, 128), (256, 1, 256), (256, 1, 512), (128, 16, 512), (128, 64, 256), (128, 64, 1024)]
_KINDS: list[tuple[Literal["GRU", "LSTM"], Precision]] = [
    ("LSTM", "float16"),
    ("GRU", "float16"),
    ("LSTM", "float32"),
    ("LSTM", "tf32"),
]

SIZED = {
    f"{cell.lower()}_{precision}_t{steps}_b{batch}_h{hidden}": Layer(cell, precision, steps, batch, hidden)
    for cell, precision in _KINDS
    for steps, batch, hidden in _SIZES
}

LARGE_BATCHES = {
    f"lstm_float16_t128_b{batch}_h1024": Layer("LSTM", "float16", 128, batch, 1024) for batch in (160, 192, 256)
} | {"lstm_float16_t33_b2048_h128": Layer("LSTM", "float16", 33, 2048, 128, directions=2, narrow_input=64)}

UNUSUAL = {
    "gru_reset_first": Layer("GRU", "float32", 128, 16, 256, resets_first=True),
    "lstm_ragged_both_ways": Layer("LSTM", "float16", 128, 32, 256, ragged=True, directions=2),
    "rnn_tanh": Layer("RNN", "float16", 256, 8, 256),
}

LAYERS = SIZED | LARGE_BATCHES | UNUSUAL
