"""A share of sweep.py, and the proof that it leaves out no kind of kernel, and the sweep no type of a built-in."""

import json
import re
from collections import defaultdict
from functools import cache

import pytest
from plan_checks import check, first_word, is_claimed
from plan_models import CASES, GENERATED

from opgraft import _core
from tests.support.paths import ROOT

# Each for one architecture.
SHARE = {
    "pointwise bfloat16": 75,
    "transpose float": 87,
    "sampler float": 80,
    "windows float16": 75,
    "sliding windows float16": 86,
    "variance float": 90,
    "rows float16": 120,
    "columns float16": 110,
    "huge softmax 4096,64,16384": 121,
    "scanned rows int64": 75,
    "scanned columns float": 88,
    "stepwise scan bfloat16": 75,
    "scatter add float": 100,
    "split product float16": 90,
    "convolutions float16": 75,
    "prefill float16": 90,
    "decode and prefill bfloat16": 89,
    "projected attention float16": 75,
    "sparse network float16": 90,
    "sparse pool float32": 75,
    "recurrent GRU 128 bfloat16": 103,
    "recurrent LSTM 128 float16": 80,
    "recurrent LSTM 1400 bfloat16": 90,
    "recurrent LSTM 600 float32": 89,
    "attention 48 float16": 90,
    "attention 128 float16": 86,
    "integer product": 80,
    "packed product float16": 86,
    "stft float": 75,
    "dft double": 75,
    "linear attention 16": 75,
    "selective scan 16": 90,
    "selecting chain": 75,
    "selecting from data": 80,
    "suppression standard": 90,
    "suppression batched": 90,
}


@cache
def program(name):
    (only,) = CASES[name].programs([])
    return only


@cache
def plans(name):
    return json.loads(program(name).manifest()[0])["plans"]


def kind(plan):
    return plan["label"] if plan["label"] in GENERATED else first_word(plan["label"])


def in_source(pattern, *folders):
    files = [file for folder in folders for file in (ROOT / folder).rglob("*.c*")]
    return {found for file in files for found in re.findall(pattern, file.read_text())}


@pytest.mark.parametrize("name", CASES)
def test_a_model_has_the_plans_that_it_is_there_for(name):
    assert tuple(dict.fromkeys(map(kind, plans(name)))) == CASES[name].plans


@pytest.mark.parametrize("width", GENERATED[:2])
def test_the_share_has_every_schedule(width):
    lines = in_source(r"(?:\.name = |in_patches\(layout).*", "src/compiler/schedule")
    schedules = {name for line in lines for name in re.findall(r'"(.+?)"', line)}
    steps = {step["label"] for name in SHARE for plan in plans(name) if kind(plan) == width for step in plan["steps"]}
    # Anchors have no schedule.
    anchors = ("product", "integer product", "convolution", "depthwise", "attention")
    steps = {step for step in steps if not step.startswith(anchors)}
    found = {re.match(r"(?:scan of )?(.+?), \d", step)[1] for step in steps}
    assert found == schedules
    for variant in ("scan of rows streamed", "scan of rows across", "ragged", "scattered", "partial results"):
        assert any(variant in step for step in steps), variant


def test_the_share_has_every_hand_written_kernel():
    entries = in_source(r"\b((?:attention|recurrent)_\w+)\((?:OG_|const)", "src/builtins", "kernels")
    entries |= in_source(r'\.entry = "(\w+)"', "src/builtins", "src/compiler/anchors")
    entries |= {f"sparse_{name}" for name in in_source(r'_kernel\(\s*(?:fmt::format\()?"(\w+)', "src/builtins")}
    launched = {step.get("entry") for name in SHARE for plan in plans(name) for step in plan["steps"]}
    assert len(entries) > 20
    generated = {entry for entry in entries if entry.startswith("opgraft_")}  # whose names go on with their epilogues
    assert entries - generated <= launched
    assert all(any(name and name.startswith(entry) for name in launched) for entry in generated)


def test_the_sweep_has_every_built_in_operator():
    op_types = {node.op_type for case in CASES.values() for node in case.model.graph.node}
    assert {name.rpartition("::")[2] for name in _core.builtin_operators()} <= op_types


def test_the_share_has_every_header():
    sources = {source for name in SHARE for source in program(name).sources}
    for header in (ROOT / "kernels").rglob("*.cuh"):
        assert any(f"// {header.relative_to(ROOT)}\n" in source for source in sources), header.name


def test_the_sweep_has_every_plan_of_the_built_ins_in_every_type():
    types = defaultdict(set)
    for name, case in CASES.items():
        for plan in case.plans if case.builtin else ():
            types[case.builtin, plan].add("tf32" if case.tf32 else name.split()[-1])
    halves = {"float16", "bfloat16"}
    floats = {*halves, "float32", "tf32"}
    assert types == {
        **{("recurrent", plan): floats for plan in ("block", "cluster", "grid")},
        **{("recurrent", plan): halves for plan in ("hopper", "mma")},
        **{("recurrent", plan): {*floats, "float64"} for plan in ("cudnn", "plain")},
        **{("sparse_attention", plan): halves for plan in ("decode", "hopper", "mma")},
        ("sparse_attention", "plain"): {*halves, "float32"},
        ("sparse_conv", "hopper"): halves,
        **{("sparse_conv", plan): floats for plan in ("mma", "plain")},
    }


def test_the_share_has_every_kind_of_plan():
    def kinds(name, architecture):
        case = CASES[name]
        return {(case.builtin, plan) for plan in case.plans if is_claimed(case, plan, architecture)}

    every = set().union(*(kinds(name, 90) for name in CASES))
    assert set().union(*(kinds(*pair) for pair in SHARE.items())) == every
    assert any(CASES[name].has_half_attention and architecture < 80 for name, architecture in SHARE.items())


@pytest.mark.parametrize(("name", "architecture"), SHARE.items())
def test_every_plan_compiles_and_fits(name, architecture):
    check(CASES[name], architecture)
