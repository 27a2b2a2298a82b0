"""What a run found, as a table and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..results import OURS, Timing, cell_of
from .layers import SIZED

OUR_CUDNN = "opgraft-cudnn"
ONNXRUNTIME = "onnxruntime"
TORCH = "torch"
TORCH_GRAPH = "torch-graph"
PEERS = (ONNXRUNTIME, TORCH, TORCH_GRAPH)
CONTENDERS = (OURS, OUR_CUDNN, *PEERS)


@dataclass
class Results:
    machine: dict[str, str]
    timings: dict[str, dict[str, Timing]] = field(default_factory=dict)
    """By workload, then by contender. A contender that failed or was wrong is absent."""
    failures: list[str] = field(default_factory=list)

    def speedups(self) -> dict[str, float]:
        """Over each workload's fastest peer."""
        return {
            name: min(row[peer].microseconds for peer in PEERS if peer in row) / row[OURS].microseconds
            for name, row in self.timings.items()
            if OURS in row and any(peer in row for peer in PEERS)
        }

    def summaries(self) -> dict[str, dict[str, float]]:
        """Of the sized workloads, with the float32 ones in each of the two settings."""
        summaries = {}
        for setting, left_out in [("TF32 forbidden", "tf32"), ("TF32 allowed", "float32")]:
            ratios = [x for name, x in self.speedups().items() if name in SIZED and SIZED[name].precision != left_out]
            if ratios:
                mean = statistics.geometric_mean(ratios)
                summaries[setting] = {"workloads": len(ratios), "geometric_mean": mean, "worst": min(ratios)}
        return summaries

    def write(self, path: Path) -> None:
        content = {**asdict(self), "speedups": self.speedups(), "summaries": self.summaries()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n")

    def table(self) -> str:
        speedups = self.speedups()
        rows = [["microseconds", *CONTENDERS, "speed-up", "our error"]]
        for name, row in self.timings.items():
            speedup = f"{speedups[name]:.2f}x" if name in speedups else "-"
            error = f"{row[OURS].relative_error:.1e}" if OURS in row else "-"
            rows.append([name, *(cell_of(row.get(who)) for who in CONTENDERS), speedup, error])

        lines = [", ".join(f"{key} {value}" for key, value in self.machine.items())]
        lines += [f"{first:<28}" + "".join(f"{each:>14}" for each in others) for first, *others in rows]
        if any(timing.includes_host_time for row in self.timings.values() for timing in row.values()):
            lines.append("* may include time on the host")
        lines.append("Every contender may use TF32 in the tf32 rows, and none may in the float32 rows.")
        for setting, summary in self.summaries().items():
            lines.append(
                f"{setting}, over the fastest peer on {summary['workloads']} sized workloads: "
                f"{summary['geometric_mean']:.2f}x in geometric mean, {summary['worst']:.2f}x at worst"
            )
        return "\n".join([*lines, *(f"FAILED {failure}" for failure in self.failures)])
