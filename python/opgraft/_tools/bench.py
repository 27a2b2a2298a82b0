"""Times a grafted model in a host on the GPU, beside the same model without grafts."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from .._arrays import FLOAT_TYPES, Array, onnx_type, shape_text
from .._core import Error
from .._devices import require_gpu, require_served
from .._files import Model, ModelLike, load
from .._grafts import Graft, require_grafts
from .._library import check_host, launch_count, library_path, take_fault
from .._messages import counted, progress
from .._onnxruntime import CPU, CUDA, call, onnxruntime, open_session, quiet_options, to_ort_value
from .._samples import Inputs, Shapes, make_feeds
from .._session import session
from .._tensorrt.baseline import without_plugins
from .._tensorrt.engine import build_engine
from .._tensorrt.execution import Execution
from .._tensorrt.gpu import Gpu
from .._tensorrt.limits import require_statable
from .._tensorrt.package import tensorrt

_Run = Callable[[], None]
"""Runs a model once, and returns when the GPU has finished."""
_Opener = Callable[[bool], tuple[dict[str, Array], _Run]]
"""Opens the model with or without its grafts. Gives its outputs, and the way to run it again."""

_TITLES = {"onnxruntime": "ONNX Runtime", "tensorrt": "TensorRT"}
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
    host: str
    version: str
    shapes: dict[str, list[int]]
    launches: int
    """Of our kernels, in one run."""
    grafted_us: float
    original_us: float | None = None
    difference: float | None = None
    """In the output that differs most: the relative L2 error of floats, or the share of other elements."""
    original_error: str | None = None
    """Why the host cannot run the model without its grafts."""

    @property
    def speedup(self) -> float | None:
        return None if self.original_us is None else self.original_us / self.grafted_us

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"speedup": self.speedup}

    def __str__(self) -> str:
        inputs = ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in self.shapes.items())
        lines = [f"{self.gpu}, {_TITLES[self.host]} {self.version}, median of each run", f"Inputs    {inputs}"]
        grafted = f"Grafted   {self.grafted_us:,.1f} us, {counted(self.launches, 'launch')} of our kernels"
        if self.original_us is None:
            return "\n".join([*lines, f"Original  does not run: {self.original_error}", grafted])
        speedup = f"Speed-up  {self.speedup:.2f}x; the outputs differ by {self.difference:.1g}"
        return "\n".join([*lines, f"Original  {self.original_us:,.1f} us", grafted, speedup])


def bench(
    grafted: ModelLike, shapes: Shapes | None = None, inputs: Inputs | None = None, host: str = "onnxruntime"
) -> Timing:
    check_host(host)
    model = load(grafted)
    grafts = require_grafts(model)
    feeds = make_feeds(model, grafts, shapes, inputs)
    if host == "tensorrt":
        require_statable(grafts)
    version = (tensorrt() if host == "tensorrt" else onnxruntime()).__version__
    gpu = require_gpu("Timing", "Without one, `opgraft verify --device emulator` still checks the results.")
    require_served(grafts)

    with ExitStack() as resources:
        opener = _in_tensorrt(model, grafts, feeds, resources) if host == "tensorrt" else _in_onnxruntime(model, feeds)
        results, run = opener(True)
        launches_before = launch_count(library_path(host))
        run()
        launches = launch_count(library_path(host)) - launches_before
        if launches == 0:
            raise Error("None of our kernels ran at these sizes, so there is nothing to time.")

        runs, difference, original_error = [run], None, None
        try:
            expected, run_original = opener(False)
        except Error as error:
            original_error = str(error)
        else:
            difference = max(checked_difference(name, results[name], expected[name]) for name in results)
            runs.append(run_original)
        grafted_us, *others = median_microseconds(runs)

    return Timing(
        gpu=gpu.name,
        host=host,
        version=version,
        shapes={name: list(np.shape(feed)) for name, feed in feeds.items()},
        launches=launches,
        grafted_us=grafted_us,
        original_us=others[0] if others else None,
        difference=difference,
        original_error=original_error,
    )


def _in_onnxruntime(model: Model, feeds: Mapping[str, Array]) -> _Opener:
    def open_model(with_grafts: bool) -> tuple[dict[str, Array], _Run]:
        if with_grafts:
            opened = session(model.path or model.proto, [CUDA, CPU], sess_options=quiet_options())
        else:  # without our library, ONNX Runtime inlines each graft's function before it optimises the model
            opened = open_session(model, quiet_options(), providers=[CUDA, CPU])
        return call(opened, feeds), bound_run(opened, feeds, "cuda")

    return open_model


def _in_tensorrt(model: Model, grafts: Sequence[Graft], feeds: Mapping[str, Array], resources: ExitStack) -> _Opener:
    gpu = resources.enter_context(Gpu())
    shapes = {name: np.shape(feed) for name, feed in feeds.items()}

    def open_model(with_grafts: bool) -> tuple[dict[str, Array], _Run]:
        source, plugins = (model, [graft.node for graft in grafts]) if with_grafts else (without_plugins(model), [])
        execution = Execution(build_engine(source, shapes, plugins, values=feeds), gpu, shapes)
        execution.bind_arrays(feeds)

        def run() -> None:
            execution.enqueue()
            gpu.wait()

        run()
        if fault := take_fault(0, library_path("tensorrt")):
            raise Error(fault)
        return execution.results(), run

    return open_model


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


def median_microseconds(runs: Sequence[_Run]) -> list[float]:
    """The models take turns, so that a change in the GPU's clocks or load affects them alike."""
    for run in [*runs] * _WARM_UP_RUNS:
        run()
    seconds: list[list[float]] = [[] for _ in runs]
    advance = progress("Timing")
    for finished in range(_ROUNDS):
        advance(finished, _ROUNDS)
        for run, times in zip(runs, seconds, strict=True):
            deadline = time.perf_counter() + _SECONDS_A_ROUND
            while (start := time.perf_counter()) < deadline:
                run()
                times.append(time.perf_counter() - start)
    advance(_ROUNDS, _ROUNDS)
    return [statistics.median(times) * 1e6 for times in seconds]


def bound_run(opened: Any, feeds: Mapping[str, Array], device: str) -> _Run:
    """Binding copies each input, once, to the device of the node that reads it. Outputs stay on `device`."""
    values = {name: to_ort_value(array) for name, array in feeds.items()}
    binding = opened.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in opened.get_outputs():
        binding.bind_output(output.name, device)
    binding.synchronize_inputs()

    def run(_kept_alive: object = values) -> None:  # the binding does not own the inputs that stay on the CPU
        opened.run_with_iobinding(binding)

    return run
