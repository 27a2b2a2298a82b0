"""Times a grafted model in a host on the GPU, beside the same model without grafts."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from .._core import Error
from .._hosts import find_host
from .._hosts.devices import require_gpu, require_served
from .._hosts.interface import Feeds
from .._hosts.library import HOST_TITLES, launch_count, library_path
from .._messages import counted, warn
from .._model.arrays import shape_text
from .._model.files import FilePath, Model, ModelLike, load
from .._model.grafts import require_grafts
from .._model.random import replayable
from .._processes import apart
from .._samples import Inputs, Shapes, make_feeds
from .._tables import bare, short, table, tally
from .chart import Bar, check_chart, draw_chart
from .clock import median_microseconds
from .difference import largest_difference
from .grafts import GraftTiming
from .hosts import open_model
from .kernels import KernelTiming, profile

_CHARTED_GRAFTS = 20
_LONGEST_NAME = 48
_MOST_KERNELS, _MOST_GRAFTS = 20, 8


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
    grafts: list[GraftTiming] = field(default_factory=list)
    kernels: list[KernelTiming] = field(default_factory=list)
    graph_us: float | None = None
    """Of the grafted model, replayed as one CUDA graph."""
    graph_error: str | None = None
    profile_error: str | None = None
    """Why some of the last four are missing."""

    @property
    def speedup(self) -> float | None:
        return None if self.original_us is None else self.original_us / self.grafted_us

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"speedup": self.speedup}

    def draw(self, path: FilePath) -> None:
        bars: list[Bar] = []
        for graft in self.grafts[:_CHARTED_GRAFTS]:
            count = len(graft.nodes)
            label = short(graft.nodes[0], _LONGEST_NAME) + (f" x{count}" if count > 1 else "")
            bars.append((label, graft.original_us and count * graft.original_us, count * graft.grafted_us))
        whole: list[Bar] = [("whole model", self.original_us, self.grafted_us)]
        draw_chart(path, self._setting, [whole, bars] if bars else [whole])

    def __str__(self) -> str:
        tables = ["\n".join(lines) for lines in (self._kernel_table(), self._graft_table()) if lines]
        return "\n\n".join([*tables, "\n".join(f"{name:<10}{text}" for name, text in self.totals())])

    def totals(self) -> Iterator[tuple[str, str]]:
        yield "Setting", f"{self._setting}, median of each run"
        yield "Inputs", ", ".join(f"{name!r} {shape_text(shape)}" for name, shape in self.shapes.items())
        if self.profile_error:
            yield "Profile", f"is incomplete: {self.profile_error}"
        original = self.original_us
        yield "Original", f"does not run: {self.original_error}" if original is None else f"{original:,.1f} us"
        yield "Grafted", f"{self.grafted_us:,.1f} us, {counted(self.launches, 'launch')} of our kernels"
        if self.kernels:
            ours = sum(kernel.share for kernel in self.kernels if kernel.graft is not None)
            yield "GPU busy", f"{sum(kernel.us for kernel in self.kernels):,.1f} us, {ours:.0%} of it in grafts"
        if self.graph_us is not None:
            yield "As graph", f"{self.graph_us:,.1f} us, replayed as one CUDA graph"
        elif self.graph_error:
            yield "As graph", f"does not run: {self.graph_error}"
        if original is not None:
            outputs = "are random" if self.difference is None else f"differ by {self.difference:.1g}"
            yield "Speed-up", f"{self.speedup:.2f}x; the outputs {outputs}"

    @property
    def _setting(self) -> str:
        return f"{self.gpu}, {HOST_TITLES[self.host]} {self.version}"

    def _kernel_table(self) -> list[str]:
        """Launches of one kernel for like nodes share a row, with their total time and their mean rates."""
        alike: dict[object, list[KernelTiming]] = {}
        for kernel in self.kernels:
            alike.setdefault((kernel.name, kernel.graft is None, *kernel.op_types), []).append(kernel)
        rows = []
        for group in sorted(alike.values(), key=lambda group: -sum(each.us for each in group)):
            first = group[0]
            replayed = [each.graph_us for each in group if each.graph_us is not None]
            rates = (_mean((getattr(each, name), each.us) for each in group) for name in ("gb_per_s", "tflop_per_s"))
            rows.append(
                [
                    bare(first.name),
                    "host" if first.graft is None else "graft",
                    str(len(group)),
                    f"{sum(each.us for each in group):,.1f}",
                    f"{sum(each.share for each in group):.1%}",
                    f"{sum(replayed):,.1f}" if replayed else "-",
                    *rates,
                    first.nodes[0] if len(first.nodes) == len(group) == 1 else tally(first.op_types or first.nodes),
                ]
            )
        heads = ["Kernel", "Of", "Count", "GPU us", "Share", "As graph", "GB/s", "TFLOP/s", "Nodes"]
        return table(heads, rows, _MOST_KERNELS, numbers=range(2, 8))

    def _graft_table(self) -> list[str]:
        rows = []
        for graft in self.grafts:
            before, after, mark = graft.original_us, graft.grafted_us, "*" if graft.by_host_clock else ""
            original = "-" if before is None else f"{before:,.1f}"
            speedup = f"{before / after:.2f}x" if before and after else "-"
            rows.append([graft.nodes[0] + mark, str(len(graft.nodes)), original, f"{after:,.1f}", speedup])
        heads = ["Each graft alone", "Count", "Original GPU us", "Grafted GPU us", "Speed-up"]
        is_marked = any(graft.by_host_clock for graft in self.grafts[:_MOST_GRAFTS])
        note = ["* By the host's clock, since the original nodes use the CPU."] if is_marked else []
        return table(heads, rows, _MOST_GRAFTS, numbers=range(1, 5)) + note


def bench(
    grafted: ModelLike,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    host: str = "onnxruntime",
    chart: FilePath | None = None,
) -> Timing:
    found = find_host(host)
    if chart is not None:
        check_chart(chart)
    model = load(grafted)
    grafts = require_grafts(model)
    feeds = make_feeds(model, grafts, shapes, inputs)
    model = replayable(model)
    found.require_takes(grafts)
    version = found.version()
    gpu = require_gpu("Timing", "Without one, `opgraft verify --device emulator` still checks the results.")
    require_served(grafts)

    start = time.monotonic()
    timing = _time_whole(model, feeds, host, gpu.name, version)
    try:
        # No step of the profile does much more than the whole timing did.
        for fields in apart(profile, model, feeds, host, patience=60 + 10 * (time.monotonic() - start)):
            timing = replace(timing, **fields)
    except Error as error:
        warn(f"The times of single kernels or grafts are missing. {error}")
        timing = replace(timing, profile_error=str(error))
    if chart is not None:
        timing.draw(chart)
    return timing


def _time_whole(model: Model, feeds: Feeds, host: str, gpu: str, version: str) -> Timing:
    with ExitStack() as resources:
        ours = resources.enter_context(open_model(model, feeds, host))
        results = ours.outputs()
        launches_before = launch_count(library_path(host))
        ours.run(1)
        launches = launch_count(library_path(host)) - launches_before
        if launches == 0:
            raise Error("None of our kernels ran at these sizes, so there is nothing to time.")

        runs, difference, original_error = [ours.run], None, None
        try:
            original = resources.enter_context(open_model(model, feeds, host, with_grafts=False))
            expected = original.outputs()
        except Error as error:
            original_error = str(error)
        else:
            difference = largest_difference(model, host, results, expected)
            runs.append(original.run)
        grafted_us, *others = median_microseconds(runs)

    return Timing(
        gpu=gpu,
        host=host,
        version=version,
        shapes={name: list(np.shape(feed)) for name, feed in feeds.items()},
        launches=launches,
        grafted_us=grafted_us,
        original_us=others[0] if others else None,
        difference=difference,
        original_error=original_error,
    )


def _mean(weighted: Iterable[tuple[float | None, float]]) -> str:
    known = [(rate, weight) for rate, weight in weighted if rate is not None]
    mean = sum(rate * weight for rate, weight in known) / (sum(weight for _, weight in known) or 1)
    return f"{mean:,.{0 if mean >= 100 else 1}f}" if known else "-"
