"""What a run found, as a table and as JSON."""

import statistics
from dataclasses import dataclass
from typing import Any

from ..results import OURS, Comparison
from .layers import SIZED

OUR_CUDNN = "opgraft-cudnn"
ONNXRUNTIME = "onnxruntime"
TORCH = "torch"
TORCH_GRAPH = "torch-graph"
PEERS = (ONNXRUNTIME, TORCH, TORCH_GRAPH)
CONTENDERS = (OURS, OUR_CUDNN, *PEERS)


@dataclass
class Results(Comparison):
    def summaries(self) -> dict[str, dict[str, float]]:
        """Of the sized workloads, with the float32 ones in each of the two settings."""
        summaries = {}
        for setting, left_out in [("TF32 forbidden", "tf32"), ("TF32 allowed", "float32")]:
            ratios = [x for name, x in self.speedups().items() if name in SIZED and SIZED[name].precision != left_out]
            if ratios:
                mean = statistics.geometric_mean(ratios)
                summaries[setting] = {"workloads": len(ratios), "geometric_mean": mean, "worst": min(ratios)}
        return summaries

    def derived(self) -> dict[str, Any]:
        return {"summaries": self.summaries()}

    def __str__(self) -> str:
        errors = {name: f"{row[OURS].relative_error:.1e}" for name, row in self.timings.items() if OURS in row}
        lines = ["Every contender may use TF32 in the tf32 rows, and none may in the float32 rows."]
        for setting, summary in self.summaries().items():
            lines.append(
                f"{setting}, over the fastest peer on {summary['workloads']} sized workloads: "
                f"{summary['geometric_mean']:.2f}x in geometric mean, {summary['worst']:.2f}x at worst"
            )
        return self.table_of(CONTENDERS, {"our error": errors}, lines)
