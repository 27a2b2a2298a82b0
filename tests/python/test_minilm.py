"""MiniLM with its normalisations, GELUs and softmaxes grafted, on its real weights in the emulator."""

from collections import Counter

import onnx
import pytest

import opgraft
from tests.support import minilm
from tests.support.small_models import assert_same, graft_nodes, stock_run


@pytest.fixture(scope="module")
def grafted(tmp_path_factory):
    path = tmp_path_factory.mktemp("minilm") / "grafted.onnx"
    opgraft.build(minilm.path(), path, arch="sm_90", **minilm.CHOICE)
    yield path
    path.unlink()


def test_it_has_three_kinds_of_graft_and_stays_small(grafted):
    assert sorted(Counter(node.op_type for node in graft_nodes(onnx.load(grafted))).values()) == [6, 6, 13]
    assert grafted.stat().st_size - minilm.path().stat().st_size < 5_000_000
    onnx.checker.check_model(grafted)


@pytest.mark.parametrize(("batch", "tokens"), [(1, 1), (3, 17), (2, 64)])
def test_the_kernels_match_the_original(grafted, batch, tokens):
    feeds = minilm.feeds(batch, tokens)
    assert_same(opgraft.run(grafted, feeds, "emulator"), stock_run(minilm.path(), feeds), tolerance=5e-5)


def test_so_do_the_functions(grafted):
    feeds = minilm.feeds(3, 17)
    assert_same(stock_run(grafted, feeds), stock_run(minilm.path(), feeds))


def test_every_graft_verifies_on_the_tensors_that_reach_it(grafted):
    report = opgraft.verify(grafted, "emulator", inputs=minilm.feeds(2, 9))
    assert report.passed, report
    assert len(report.grafts) == minilm.GRAFTS
