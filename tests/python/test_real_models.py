"""Real files, built with no options, in the emulator."""

import pytest

import opgraft
from opgraft._files import load
from opgraft._random import replayable
from tests.support import minilm, piper
from tests.support.small_models import assert_same, graft_nodes, stock_run


def test_minilm_keeps_only_its_products_and_matches_the_original():
    grafted = opgraft.build(minilm.path(), arch=[])
    assert {node.op_type for node in grafted.graph.node if node.domain != "dev.opgraft"} == {
        "Constant",
        "Div",
        "MatMul",
    }
    feeds = minilm.feeds(3, 17)
    assert_same(opgraft.run(grafted, feeds, "emulator"), stock_run(minilm.path(), feeds), tolerance=5e-5)


@pytest.fixture(scope="module")
def voice():
    return opgraft.build(piper.path(), arch=[])


def test_piper_matches_the_original_given_the_same_noise(voice):
    grafted, original = (replayable(load(model)).proto for model in (voice, piper.path()))
    feeds = piper.feeds(5)
    assert_same(opgraft.run(grafted, feeds, "emulator"), stock_run(original, feeds), tolerance=1e-4)


def test_verify_replays_pipers_noise(voice):
    report = opgraft.verify(voice, "emulator", inputs=piper.feeds(5))
    assert report.passed, report.verdict()
    assert len(report.grafts) == len(graft_nodes(voice)) > 100
