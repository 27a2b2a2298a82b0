"""The benchmarks' command, results file and report. Stand-in groups take the place of those that need a GPU."""

import dataclasses
import json
import re
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import command
from benchmarks.groups import GROUPS
from benchmarks.harness import results
from benchmarks.harness.group import Group
from benchmarks.harness.record import Record, Timing
from benchmarks.report import documents
from benchmarks.report.chart import draw_chart
from benchmarks.report.page import Report

MACHINE = {"date": "2026-01-01", "commit": "abc1234", "gpu": "A card", "cpu": "A processor"}
STALE = "is stale. Change the template or the results, and run `python -m benchmarks.report`."


def test_the_page_the_chart_and_the_readme_agree_with_the_results_file():
    for path, text in documents.render().items():
        assert path.read_text(encoding="utf-8") == text, f"{path} {STALE}"


def test_no_prose_quotes_a_speed():
    readme = documents.README.read_text(encoding="utf-8")
    prose = readme.partition(documents.README_OPENING)[0] + readme.partition(documents.README_CLOSING)[2]
    prose += (results.PATH.parent / "report" / "page_template.md").read_text(encoding="utf-8")
    assert not re.findall(r"\b\d[\d.,]*(?:x| ?(?:ms|µs|us|times as))\b", prose)


def test_the_page_shows_every_table_and_every_measured_case():
    page, entries = documents.PAGE.read_text(encoding="utf-8").replace("\\*", "*"), results.read()
    for group in GROUPS:
        if group.name not in entries:
            assert f"**{group.title}** has not been run." in page
            continue
        record = entries[group.name].shown
        assert {*record.timings, *record.figures} <= {case for table in group.tables.values() for case in table.titles}
        for table in group.tables.values():
            for row in table.rows(record):
                assert " ".join(f"| {cell}".strip() for cell in row) + " |" in page


def record_of(problems=(), **cases):
    timings = {case: {who: Timing(time) for who, time in row.items()} for case, row in cases.items()}
    return Record(MACHINE, timings, failures=list(problems))


def test_losses_are_over_the_fastest_peer_and_reach_the_page_and_the_chart():
    record = record_of(
        cumsum={"opgraft": 10, "onnxruntime": 90, "torch-compile": 5},
        rope={"opgraft": 10, "opgraft-other": 1, "onnxruntime": 80},
        resize={"opgraft": 1000, "onnxruntime": 999},
    )
    report = Report(GROUPS, {"generated": results.Entry(record)})
    losses = report.page().partition("## Losses")[2].partition("##")[0]
    assert "loses 1 of 3" in losses
    assert "| CumSum, float32 [4096, 16384] | `torch.compile` | 10.00 | 5.00 | 0.50x |" in losses
    assert "| 3 | 1.59x | 0.50x |" in report.readme_section()
    assert "**Transformers** has not been run." in report.page()

    chart = ElementTree.fromstring(draw_chart(report.headlines, "<a card>"))
    points = chart.findall("{*}circle")[2:]  # after the legend's
    assert [point.get("class") for point in points] == [None, None, "loss"]
    best, tie, worst = (float(point.get("cx")) for point in points)
    assert (best - tie) / (tie - worst) == pytest.approx(3, abs=0.02)


@pytest.fixture
def results_file(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "PATH", tmp_path / "results.json")
    return results.PATH


def test_a_run_that_falls_short_is_shown_and_loses_nothing(results_file):
    whole = record_of(rope={"opgraft": 10, "onnxruntime": 20})
    results.add("generated", whole)
    results.add("models", whole)
    for short in (
        record_of(["it crashed"]),
        dataclasses.replace(record_of(rope={"opgraft": 1}), missing=["no peer is installed"]),
    ):
        results.add("generated", short)
        assert results.read() == {"generated": results.Entry(whole, short), "models": results.Entry(whole)}
        page = " ".join(Report(GROUPS, results.read()).page().split())
        assert f"commit abc1234, A card) fell short: `{short.problems[0]}`" in page

    doubtful = record_of(["too slow"], rope={"opgraft": 40, "onnxruntime": 20})
    results.add("generated", doubtful)
    assert results.read()["generated"] == results.Entry(doubtful)
    report = Report(GROUPS, results.read())
    assert "is in doubt: `too slow`" in report.page()
    assert "Generated kernels (run in doubt)" in report.readme_section()


STAND_IN = """
import os, time
from benchmarks.harness.record import Timing

def measure(options, recorder):
    with recorder.step("first"):
        recorder.add_timing("first", "opgraft", Timing(os.getpid()))
    with recorder.step("second"):
        {second}
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch, results_file):
    """Makes a group whose second step is the given statement."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setattr(command, "describe_machine", lambda: MACHINE)
    monkeypatch.setattr(documents, "write", lambda: None)

    def make(name, second="pass"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "measure.py").write_text(STAND_IN.format(second=second))
        return Group(name, name, "", {}, add_options=lambda parser: parser.add_argument("--plan"))

    return make


def test_a_group_that_dies_or_raises_stops_no_other(stand_in, monkeypatch):
    groups = [stand_in("dies", "os.kill(os.getpid(), 9)"), stand_in("raises", "1 / 0"), stand_in("works")]
    monkeypatch.setattr(command, "GROUPS", groups)
    assert command.run_all([]) == 1
    records = {name: entry.shown for name, entry in results.read().items()}
    assert {name: record.failures for name, record in records.items()} == {
        "dies": ["the group's process died: Killed"],
        "raises": ["second: ZeroDivisionError: division by zero"],
        "works": [],
    }
    assert len({record.timings["first"]["opgraft"].microseconds for record in records.values()}) == 3


def test_a_group_that_hangs_is_stopped(stand_in):
    assert command.run_one(stand_in("hangs", "time.sleep(600)"), ["--time-limit", "1"]) == 1
    assert "stopped after 1 seconds" in results.read()["hangs"].shown.failures[0]


@pytest.mark.parametrize("arguments", [["--plan", "other"], ["--output", "build/works.json"]])
def test_a_changed_run_stays_out_of_the_results_file(stand_in, results_file, tmp_path, arguments):
    assert command.run_one(stand_in("works"), arguments) == 0
    assert "first" in json.loads((tmp_path / "build" / "works.json").read_text())["timings"]
    assert not results_file.exists()


def test_a_damaged_results_file_is_refused_and_kept(stand_in, results_file, capsys):
    results_file.write_text("<<<<<<< HEAD")
    with pytest.raises(SystemExit, match="2"):
        command.run_one(stand_in("works"), [])
    assert "results.json is damaged" in capsys.readouterr().err
    assert results_file.read_text() == "<<<<<<< HEAD"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("generated", "softmax_1* --peers", {"workloads": ["softmax_197", "softmax_131072"], "peers": []}),
        ("sparse_attention", "decode_b1", {"cases": ["decode_b1"]}),
        ("sparse_conv", "unet", {"networks": ["unet"]}),
    ],
)
def test_a_run_of_some_cases(stand_in, results_file, monkeypatch, name, arguments, expected):
    runs = {}

    def run_apart(group, options, machine, _output):
        runs[group.name] = vars(options)
        return Record(machine)

    monkeypatch.setattr(command, "run_apart", run_apart)
    groups = {group.name: group for group in GROUPS}
    assert command.run_one(groups[name], arguments.split()) == 0
    assert list(runs) == [name]
    assert expected.items() <= runs[name].items()
    assert not results_file.exists()
