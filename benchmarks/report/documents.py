"""The files that are made from the results file."""

from pathlib import Path

import opgraft

from ..groups import GROUPS
from ..harness import results
from ..harness.files import ROOT, write_whole
from .chart import draw_chart
from .page import Report

PAGE, CHART, README = ROOT / "docs" / "performance.md", ROOT / "docs" / "speed.svg", ROOT / "README.md"
README_OPENING, README_CLOSING = "<!-- speed: written by python -m benchmarks.report -->\n", "<!-- /speed -->\n"


def render() -> dict[Path, str]:
    report = Report(GROUPS, results.read())
    before, opening, rest = README.read_text(encoding="utf-8").partition(README_OPENING)
    _, closing, after = rest.partition(README_CLOSING)
    if not closing:
        raise opgraft.Error(f"{README} needs the lines {README_OPENING.strip()} and {README_CLOSING.strip()}.")
    return {
        PAGE: report.page(),
        CHART: draw_chart(report.headlines, report.cards),
        README: before + opening + report.readme_section() + closing + after,
    }


def write() -> None:
    for path, text in render().items():
        write_whole(path, text)
