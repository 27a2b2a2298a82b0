"""Times the example Triton kernels as grafts inside ONNX Runtime, against the same kernels launched by Triton.

Each graft is built once, with all sizes free, while Triton specialises and tunes for each size that it meets.
Run it with `python -m benchmarks.triton_launch`. It fails if a graft takes over 1.03 times as long.
"""

import runpy
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
import triton

import opgraft

from .calls import Call, SessionCall
from .formulas import Outputs
from .gpu_time import time_on_gpu
from .problem import Problem, WrongResultError
from .workloads import Workload

_EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "triton_kernels" / "kernels.py"))
_LENGTHS = (1, 17, 1001, 4096)
_ROWS = 4096
_ROUNDS = 5
_LIMIT = 1.03


class _CustomWorkload(Workload):
    def model(self) -> onnx.ModelProto:
        model = super().model()
        model.opset_import.add(domain="com.example", version=1)
        return model


def _add(a: Any, b: Any, y: Any) -> None:
    _EXAMPLES["add_kernel"][(triton.cdiv(len(a), 1024),)](a, b, y, len(a), BLOCK=1024)


def _softmax(x: Any, y: Any) -> None:
    block = triton.next_power_of_2(x.shape[1])
    _EXAMPLES["softmax_kernel"][(len(x),)](x, y, x.shape[1], BLOCK=block, num_warps=min(max(block // 512, 1), 16))


def _layer_norm(x: Any, w: Any, b: Any, y: Any) -> None:
    _EXAMPLES["layer_norm_kernel"][(len(x),)](x, w, b, y, len(w), 1e-5)


def _rms_norm(x: Any, r: Any, w: Any, s: Any, y: Any) -> None:
    _EXAMPLES["rms_norm_kernel"][(len(x),)](x, r, w, y, s, len(w), 1e-6, BLOCK=triton.next_power_of_2(len(w)))


@dataclass(frozen=True)
class _Operator:
    formula: str
    declaration: str
    graph: str
    launch: Callable[..., None]
    lengths: tuple[int, ...] = _LENGTHS


_OPERATORS = [
    _Operator(
        "add",
        "add",
        "(float[N] a, float[N] b) => (float[N] y) { y = com.example.Add(a, b) }",
        _add,
        (*_LENGTHS, 1 << 24),
    ),
    _Operator("softmax", "softmax", "(float[R,N] x) => (float[R,N] y) { y = com.example.Softmax(x) }", _softmax),
    _Operator(
        "layer_norm",
        "layer_norm",
        "(float[R,N] x, float[N] w, float[N] b) => (float[R,N] y) { y = com.example.LayerNorm(x, w, b) }",
        _layer_norm,
    ),
    _Operator(
        "add_rms_norm",
        "residual_rms_norm",
        """(float[R,N] x, float[R,N] r, float[N] w) => (float[R,N] s, float[R,N] y) {
            y, s = com.example.ResidualRmsNorm(x, r, w)
        }""",
        _rms_norm,
    ),
]


class _TritonCall:
    """It writes where the graft does, since the time of a small kernel depends on its addresses."""

    def __init__(self, launch: Callable[..., None], problem: Problem, graft: Call) -> None:
        self._launch, self._inputs = launch, list(problem.inputs.values())
        self.outputs: Outputs = graft.outputs
        self.forget = graft.forget

    def __call__(self) -> None:
        self._launch(*self._inputs, *self.outputs)


def _microseconds(call: Any, problem: Problem, our_launches: int) -> float:
    timing = time_on_gpu(call, problem)
    if timing.opgraft_launches != our_launches:
        raise WrongResultError(f"a call launched {timing.opgraft_launches} of our kernels, not {our_launches}")
    return timing.microseconds


def _compare(operator: _Operator, open_sessions: list[Any]) -> Iterator[tuple[int, float, float]]:
    """For each length, the graft's time and Triton's: the medians of rounds in which they take turns."""
    model = _CustomWorkload(operator.formula, operator.graph, {}).model()
    grafted = opgraft.build(model, kernels=[_EXAMPLES[operator.declaration]])
    stream = {"user_compute_stream": str(torch.cuda.current_stream().cuda_stream)}
    open_sessions.append(opgraft.session(grafted, [("CUDAExecutionProvider", stream)]))
    for length in operator.lengths:
        problem = Problem(_CustomWorkload(operator.formula, operator.graph, {"R": _ROWS, "N": length}))
        ours = SessionCall(open_sessions[-1], problem)
        theirs = _TritonCall(operator.launch, problem, ours)
        rounds = [(_microseconds(ours, problem, 1), _microseconds(theirs, problem, 0)) for _ in range(_ROUNDS)]
        yield length, statistics.median(each[0] for each in rounds), statistics.median(each[1] for each in rounds)


def main() -> int:
    if not torch.cuda.is_available():
        print("The benchmark needs an NVIDIA GPU, and PyTorch finds none.", file=sys.stderr)
        return 2
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, float32, {_ROWS:,} rows but for add\n")
    print("| Kernel | Length | Graft (µs) | Triton (µs) | Ratio |\n|---|---:|---:|---:|---:|")
    worst = 0.0
    open_sessions: list[Any] = []  # closing one frees memory and waits
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for operator in _OPERATORS:
            for length, ours, theirs in _compare(operator, open_sessions):
                print(f"| {operator.declaration} | {length:,} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.3f} |")
                worst = max(worst, ours / theirs)
    print(f"\nThe worst ratio is {worst:.3f}, against a limit of {_LIMIT}.")
    return 0 if worst <= _LIMIT else 1


if __name__ == "__main__":
    sys.exit(main())
