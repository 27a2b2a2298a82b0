"""What a run found, as a table and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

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
class Results:
    machine: dict[str, str]
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    """By workload, then by contender. A contender that failed or was wrong is absent."""
    host_time: HostTime | None = None
    failures: list[str] = field(default_factory=list)

    def speedups(self) -> dict[str, float]:
        """Over each workload's fastest peer."""
        return {
            name: min(timing.microseconds for who, timing in row.items() if who != OURS) / row[OURS].microseconds
            for name, row in self.timings.items()
            if OURS in row and len(row) > 1
        }

    def geometric_mean(self) -> float | None:
        speedups = self.speedups()
        return statistics.geometric_mean(speedups.values()) if speedups else None

    def write(self, path: Path) -> None:
        content = {**asdict(self), "speedups": self.speedups(), "geometric_mean": self.geometric_mean()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n")

    def table(self) -> str:
        speedups = self.speedups()
        rows = [["microseconds", OURS, *PEERS, "speed-up"]]
        for name, row in self.timings.items():
            speedup = f"{speedups[name]:.3f}x" if name in speedups else "-"
            rows.append([name, *(cell_of(row.get(who)) for who in (OURS, *PEERS)), speedup])

        lines = [", ".join(f"{key} {value}" for key, value in self.machine.items())]
        lines += [f"{first:<22}" + "".join(f"{cell:>15}" for cell in others) for first, *others in rows]
        if any(timing.includes_host_time for row in self.timings.values() for timing in row.values()):
            lines.append("* may include time on the host")
        if speedups:
            lines.append(
                f"Over the fastest peer, on {len(speedups)} of {len(self.timings)} workloads: "
                f"{self.geometric_mean():.3f}x in geometric mean, {min(speedups.values()):.3f}x at worst"
            )
        if self.host_time:
            lines.append(
                f"Host time: {self.host_time.stock_node_microseconds:.2f} us for a stock node, "
                f"{self.host_time.graft_extra_microseconds:+.2f} us for a graft in its place"
            )
        return "\n".join([*lines, *(f"FAILED {failure}" for failure in self.failures)])


def cell_of(timing: Timing | None) -> str:
    return "-" if timing is None else f"{'*' * timing.includes_host_time}{timing.microseconds:.1f}"
