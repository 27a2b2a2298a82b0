"""What a run found, as a table and as JSON."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

OURS = "opgraft"
PEERS = ("onnxruntime", "torch-eager", "torch-compile")


@dataclass
class Timing:
    microseconds: float
    interquartile_range: float
    includes_host_time: bool
    """The GPU often reached the call before the host had queued all of it."""
    relative_error: float
    opgraft_launches: float


@dataclass
class HostTime:
    stock_node_microseconds: float
    graft_extra_microseconds: float


@dataclass
class Comparison:
    """What the benchmarks that time contenders on workloads have in common."""

    machine: dict[str, str]
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    """By workload, then by contender. A contender that failed or was wrong is absent."""
    failures: list[str] = field(default_factory=list)

    def speedups(self) -> dict[str, float]:
        """Over each workload's fastest peer. Our forced plans are no peers."""
        return {
            name: min(peers) / row[OURS].microseconds
            for name, row in self.timings.items()
            if OURS in row and (peers := [each.microseconds for who, each in row.items() if not who.startswith(OURS)])
        }

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**asdict(self), "speedups": self.speedups(), **self.derived()}, indent=2) + "\n")

    def derived(self) -> dict[str, Any]:
        """Further figures for the JSON file."""
        return {}

    def table_of(
        self, contenders: Sequence[str], columns: Mapping[str, Mapping[str, str]], summary: Sequence[str]
    ) -> str:
        """`columns` follow the speed-up: by title, a text for each workload."""
        columns = {"speed-up": {name: f"{ratio:.3f}x" for name, ratio in self.speedups().items()}, **columns}
        rows = [["microseconds", *contenders, *columns]]
        for name, row in self.timings.items():
            rows.append(
                [
                    name,
                    *(_cell(row.get(who)) for who in contenders),
                    *(each.get(name, "-") for each in columns.values()),
                ]
            )

        width = max(len(first) for first, *_ in rows)
        lines = [", ".join(f"{key} {value}" for key, value in self.machine.items())]
        lines += [first.ljust(width) + "".join(f"{cell:>15}" for cell in others) for first, *others in rows]
        if any(timing.includes_host_time for row in self.timings.values() for timing in row.values()):
            lines.append("* may include time on the host")
        return "\n".join([*lines, *summary, *(f"FAILED {failure}" for failure in self.failures)])


@dataclass
class Results(Comparison):
    host_time: HostTime | None = None

    def geometric_mean(self) -> float | None:
        speedups = self.speedups()
        return statistics.geometric_mean(speedups.values()) if speedups else None

    def derived(self) -> dict[str, Any]:
        return {"geometric_mean": self.geometric_mean()}

    def __str__(self) -> str:
        lines = []
        if speedups := self.speedups():
            lines.append(
                f"Over the fastest peer, on {len(speedups)} of {len(self.timings)} workloads: "
                f"{self.geometric_mean():.3f}x in geometric mean, {min(speedups.values()):.3f}x at worst"
            )
        if self.host_time:
            lines.append(
                f"Host time: {self.host_time.stock_node_microseconds:.2f} us for a stock node, "
                f"{self.host_time.graft_extra_microseconds:+.2f} us for a graft in its place"
            )
        return self.table_of((OURS, *PEERS), {}, lines)


def _cell(timing: Timing | None) -> str:
    return "-" if timing is None else f"{'*' * timing.includes_host_time}{timing.microseconds:.1f}"
