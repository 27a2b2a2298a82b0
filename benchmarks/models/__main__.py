"""Times whole models in ONNX Runtime's CUDA provider, stock and after `opgraft build` with no options.

The first run exports them, for which it needs torch, onnxscript, transformers and timm.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from pathlib import Path

import onnxruntime

import opgraft
from opgraft._devices import require_gpu

from .catalogue import SHAPES
from .measure import OPTIMISER, OURS, STOCK, WITH_BIASES, Measurement, has_flash_attention, measure

_SIZES = {False: "fixed", True: "dynamic"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(SHAPES), help=f"of {', '.join(SHAPES)}; all by default")
    parser.add_argument("--exports", type=Path, default=Path("build/models"), help="kept here; default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path("build/models.json"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.models) - set(SHAPES):
        parser.error(f"there is no model {min(unknown)!r}. Choose from {', '.join(SHAPES)}")
    try:
        gpu = require_gpu("The benchmark", "")
    except opgraft.Error as error:
        parser.exit(2, f"{error}\n")

    machine = {"gpu": gpu.name, "onnxruntime": onnxruntime.__version__, "flash_attention": has_flash_attention()}
    print(", ".join(f"{key} {value}" for key, value in machine.items()))
    print(_row("microseconds", STOCK, OURS, "speed-up", "difference", "launches"), flush=True)
    results, failures = _run(list(dict.fromkeys(options.models)), options.exports)
    print(*_summary(results), *(f"FAILED {failure}" for failure in failures), sep="\n")
    content = {"machine": machine, "models": list(map(asdict, results)), "failures": failures}
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text(json.dumps(content, indent=2) + "\n")
    return 1 if failures else 0


def _run(names: Sequence[str], exports: Path) -> tuple[list[Measurement], list[str]]:
    results, failures = [], []
    context, count = multiprocessing.get_context("spawn"), len(names) * len(_SIZES)
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        all_ready, gpu = manager.Barrier(count), manager.Lock()
        jobs = {
            f"{name}, {sizes}": pool.submit(measure, name, dynamic, exports, all_ready, gpu)
            for dynamic, sizes in _SIZES.items()
            for name in names
        }
        for title, job in jobs.items():
            try:
                found = job.result()
            except opgraft.Error as error:
                failures.append(f"{title}: {error}")
                continue
            results.append(found)
            times = (f"{found.microseconds[who]:,.0f}" for who in (STOCK, OURS))
            cells = f"{found.speedup():.2f}x", f"{found.differences[OURS]:.1e}", str(found.launches)
            print(_row(title, *times, *cells), flush=True)
    return results, failures


def _summary(results: Sequence[Measurement]) -> list[str]:
    lines = []
    for dynamic, sizes in _SIZES.items():
        if speedups := [found.speedup() for found in results if found.dynamic == dynamic]:
            mean = statistics.geometric_mean(speedups)
            lines.append(f"With {sizes} sizes: {mean:.2f}x in geometric mean, {min(speedups):.2f}x at worst")
    for found in results:
        if WITH_BIASES in found.microseconds:
            lines.append(
                f"{found.name}, {_SIZES[found.dynamic]}, with the products' biases grafted too, as --tune tries: "
                f"{found.microseconds[WITH_BIASES]:,.0f} us, {found.speedup(WITH_BIASES):.2f}x"
            )
        if OPTIMISER in found.microseconds:
            lines.append(
                f"{found.name}, {_SIZES[found.dynamic]}, after ONNX Runtime's transformer optimiser: "
                f"{found.microseconds[OPTIMISER]:,.0f} us, {found.speedup(OPTIMISER):.2f}x; "
                f"it fused {found.fused_by_optimiser or 'nothing'}"
            )
    return lines


def _row(first: str, *others: str) -> str:
    return f"{first:<20}" + "".join(f"{cell:>12}" for cell in others)


if __name__ == "__main__":
    sys.exit(main())
