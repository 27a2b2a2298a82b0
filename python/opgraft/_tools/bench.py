"""Times a grafted model in ONNX Runtime on the GPU, beside the same model without grafts."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from .._arrays import FLOAT_TYPES, Array, onnx_type, shape_text
from .._core import Error
from .._devices import require_gpu, require_served
from .._files import ModelLike, load
from .._grafts import require_grafts
from .._library import launch_count
from .._messages import counted, progress
from .._onnxruntime import CPU, CUDA, call, onnxruntime, open_session, quiet_options, to_ort_value
from .._samples import Inputs, Shapes, make_feeds
from .._session import session

_WARM_UP_RUNS = 3
_ROUNDS = 10
_SECONDS_A_ROUND = 0.05
_COMPARED_ELEMENTS = 1 << 22
# The original rounds half types after every node, and both models multiply matrices in TF32. So this is only a guard
# against timing nonsense, and `verify` is the real check.
_LARGEST_DIFFERENCE: dict[int, float] = {TensorProto.FLOAT16: 0.03, TensorProto.BFLOAT16: 0.1}
_LARGEST_OTHER_DIFFERENCE = 0.01


@dataclass(frozen=True)
class Timing:
    gpu: str
    onnxruntime: str
    shapes: dict[str, list[int]]
    launches: int
    """Of our kernels, in one run."""
    grafted_us: float
    original_us: float | None = None
    difference: float | None = None
    """In the output that differs most: the relative L2 error of floats, or the share of other elements."""
    original_error: str | None = None
    """Why ONNX Runtime cannot run the model without its grafts."""

    @property
    def speedup(self) -> float | None:
        return None if self.original_us is None else self.original_us / self.grafted_us

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"speedup": self.speedup}

    def __str__(self) -> str:
        inputs = ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in self.shapes.items())
        lines = [f"{self.gpu}, ONNX Runtime {self.onnxruntime}, median of each run", f"Inputs    {inputs}"]
        grafted = f"Grafted   {self.grafted_us:,.1f} us, {counted(self.launches, 'launch')} of our kernels"
        if self.original_us is None:
            return "\n".join([*lines, f"Original  does not run: {self.original_error}", grafted])
        speedup = f"Speed-up  {self.speedup:.2f}x; the outputs differ by {self.difference:.1g}"
        return "\n".join([*lines, f"Original  {self.original_us:,.1f} us", grafted, speedup])


def bench(grafted: ModelLike, shapes: Shapes | None = None, inputs: Inputs | None = None) -> Timing:
    model = load(grafted)
    grafts = require_grafts(model)
    feeds = make_feeds(model, grafts, shapes, inputs)
    gpu = require_gpu("Timing", "Without one, `opgraft verify --device emulator` still checks the results.")
    require_served(grafts)

    ours = session(grafted, [CUDA, CPU], sess_options=quiet_options())
    launches_before = launch_count()
    results = call(ours, feeds)
    launches = launch_count() - launches_before
    if launches == 0:
        raise Error("None of our kernels ran at these sizes, so there is nothing to time.")

    sessions, difference, original_error = [ours], None, None
    try:
        # Without our library, ONNX Runtime inlines each graft's function before it optimises the model.
        original = open_session(model, quiet_options(), providers=[CUDA, CPU])
        expected = call(original, feeds)
    except Error as error:
        original_error = str(error)
    else:
        difference = max(checked_difference(name, results[name], expected[name]) for name in results)
        sessions.append(original)

    grafted_us, *others = median_microseconds(sessions, feeds, "cuda")
    return Timing(
        gpu=gpu.name,
        onnxruntime=onnxruntime().__version__,
        shapes={name: list(np.shape(feed)) for name, feed in feeds.items()},
        launches=launches,
        grafted_us=grafted_us,
        original_us=others[0] if others else None,
        difference=difference,
        original_error=original_error,
    )


def checked_difference(name: str, got: Array, expected: Array) -> float:
    """See `Timing.difference`. Raises if it is too large for rounding to explain."""
    if not isinstance(expected, np.ndarray):  # a sequence or a map, which no graft writes
        return 0.0
    if got.shape != expected.shape:
        raise Error(
            f"Output {name!r} is {shape_text(got.shape)} with grafts, but {shape_text(expected.shape)} without."
        )
    dtype = onnx_type(expected)
    stride = expected.size // _COMPARED_ELEMENTS | 1
    got, expected = got.reshape(-1)[::stride], expected.reshape(-1)[::stride]
    if dtype in FLOAT_TYPES:
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(got) & np.isfinite(expected)
        error, size = np.linalg.norm(got[finite] - expected[finite]), np.linalg.norm(expected[finite])
        unlike = np.count_nonzero(np.isfinite(got) != np.isfinite(expected))
        difference = max(float(error / (size or 1)), unlike / max(expected.size, 1))
    else:
        difference = np.count_nonzero(got != expected) / max(expected.size, 1)
    if difference > _LARGEST_DIFFERENCE.get(dtype, _LARGEST_OTHER_DIFFERENCE):
        raise Error(
            f"Output {name!r} differs by {difference:.1%} with and without grafts, so nothing was timed. "
            "`opgraft verify` with the same shapes or inputs tells whether a graft is at fault."
        )
    return float(difference)


def median_microseconds(sessions: Sequence[Any], feeds: Mapping[str, Array], device: str) -> list[float]:
    """The sessions take turns, so that a change in the GPU's clocks or load affects them alike."""
    values = {name: to_ort_value(array) for name, array in feeds.items()}
    bindings = [_warmed_up(each, values, device) for each in sessions]
    seconds: list[list[float]] = [[] for _ in sessions]
    advance = progress("Timing")
    for finished in range(_ROUNDS):
        advance(finished, _ROUNDS)
        for each, binding, times in zip(sessions, bindings, seconds, strict=True):
            deadline = time.perf_counter() + _SECONDS_A_ROUND
            while (start := time.perf_counter()) < deadline:
                each.run_with_iobinding(binding)  # returns once the GPU has finished
                times.append(time.perf_counter() - start)
    advance(_ROUNDS, _ROUNDS)
    return [statistics.median(times) * 1e6 for times in seconds]


def _warmed_up(opened: Any, values: Mapping[str, Any], device: str) -> Any:
    """Binding copies each input, once, to the device of the node that reads it. Outputs stay on `device`."""
    binding = opened.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in opened.get_outputs():
        binding.bind_output(output.name, device)
    binding.synchronize_inputs()
    for _ in range(_WARM_UP_RUNS):
        opened.run_with_iobinding(binding)
    return binding
