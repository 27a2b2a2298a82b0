"""Times whole networks in float16, map building included, and compares their results with float64 and with spconv's.

spconv is credited with its summed kernel time alone, which leaves out Python and its waits for the GPU. Ours runs from
the first kernel's start to the last one's end. Neither flushes L2.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

from opgraft._devices import require_gpu

from .. import lidar
from .cases import NETWORKS, built, float64_output
from .timing import Row, measure, scratch_megabytes

_CAPACITY = 160_000
_TOLERANCE = 0.02


def _line(name: str, cells: Iterable[object]) -> str:
    texts = ("-" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
    return f"{name:<18}" + "".join(
        f"{text:>{len(title) + 2}}" for text, title in zip(texts, Row.__annotations__, strict=True)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=list(NETWORKS), default=list(NETWORKS))
    parser.add_argument("--plan", help="force one of our plans")
    parser.add_argument("--output", type=Path, help="write the results as JSON")
    options = parser.parse_args()
    gpu = require_gpu("This benchmark", "")
    cases = {f"{network} {scan}": (network, scan) for network in options.networks for scan in lidar.SCANS}
    rows: dict[str, Row] = {}
    summary: dict[str, float] = {}
    outputs = {}

    def report(line: str) -> None:
        """The file keeps up, in case the run is cut short."""
        print(line, flush=True)
        if options.output:
            content = {"gpu": gpu.name, "rows": {name: asdict(row) for name, row in rows.items()}, **summary}
            options.output.write_text(json.dumps(content, indent=2) + "\n")

    print(gpu.name, _line("", Row.__annotations__), sep="\n")
    with ProcessPoolExecutor(2 * len(cases), multiprocessing.get_context("spawn")) as pool:
        grafted = {name: pool.submit(built, *case, gpu.architecture, options.plan) for name, case in cases.items()}
        expected = {name: pool.submit(float64_output, *case) for name, case in cases.items()}
        for name, (network, scan) in cases.items():
            model, feeds = NETWORKS[network](scan)
            rows[name], outputs[name] = measure(model, grafted[name].result(), feeds)
            report(_line(name, asdict(rows[name]).values()))
            if name == "backbone nuscenes":
                summary["scratch_megabytes_at_capacity"] = scratch_megabytes(grafted[name].result(), feeds, _CAPACITY)
        if speedups := [row.speedup for name, row in rows.items() if row.speedup and name.startswith("backbone")]:
            summary["backbone_speedup_geometric_mean"] = statistics.geometric_mean(speedups)
        report("\n".join(f"{name}: {value:.4g}" for name, value in summary.items()))
        for name, row in rows.items():
            right = expected[name].result()
            row.from_float64 = lidar.relative_error(outputs[name].reshape(right.shape), right)
            report(f"{name}: {row.from_float64:.4f} from float64")

    wrong = [
        name
        for name, row in rows.items()
        if not ((row.from_float64 or 0) <= _TOLERANCE and (row.from_spconv_float32 or 0) <= _TOLERANCE)
    ]
    for name in wrong:
        print(f"FAILED {name}: its result is wrong")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
