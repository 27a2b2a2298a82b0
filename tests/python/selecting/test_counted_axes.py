"""What reads a size from data shares a graft with what decides it. Each is held to stock ONNX Runtime's results."""

import numpy as np
import pytest
from selecting_models import assert_equal, crowd, outputs, stock, tied_scores

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.support.generated import graft_all, ints, run, verified
from tests.support.small_models import graft_nodes, normal, parse


def waits(grafted):
    """For each graft, whether the host must wait for a size."""
    return [any(graft.program.exact_sizes) for graft in find_grafts(load(grafted))]


def agrees(model, grafted, device, *cases):
    for inputs in cases:
        assert_equal(outputs(grafted, device, *inputs), stock(model, *inputs), 1e-5)
        assert_equal(stock(grafted, *inputs), stock(model, *inputs), 1e-5)


def test_the_boxes_that_stay_are_gathered_before_the_one_wait(device):
    model = parse(
        """(float[1, n, 4] boxes, float[1, c, n] scores) => (float[1, m, 4] found, int64[m] kinds)
        <int64 one = {1}, int64 two = {2}, int64[1] most = {9}, float[1] overlap = {0.5}, float[1] bar = {0.25}> {
        rows = NonMaxSuppression(boxes, scores, most, overlap, bar)
        kinds = Gather<axis=1>(rows, one)  at = Gather<axis=1>(rows, two)  found = Gather<axis=1>(boxes, at) }"""
    )
    grafted = opgraft.build(model, arch=[] if device == "emulator" else None)
    assert (len(grafted.graph.node), waits(grafted)) == (1, [True])
    agrees(model, grafted, device, [crowd(1, 50), tied_scores(1, 3, 50)], [crowd(1, 5), np.zeros((1, 2, 5), "f")])
    assert verified(grafted, device, shapes={"n": 40, "c": 2})[0].compared > 10


def test_fixed_outputs_need_no_wait(device):
    """The mean is along the counted axis, and the Range goes to the count."""
    model = parse(
        """(float[n] x, bool[n] keep) => (float[1] y) <int64 zero = {0}, int64 one = {1}> {
        kept = Compress(x, keep)  count = Size(kept)  places = Range(zero, count, one)  weights = Cast<to=1>(places)
        weighed = Mul(kept, weights)  y = ReduceSum(weighed) }"""
    )
    grafted = graft_all(model, device)
    assert waits(grafted) == [False]
    agrees(model, grafted, device, *([normal(n), normal(n, seed=1) > bar] for n, bar in [(3000, 0), (9, 9), (0, 0)]))
    assert device == "emulator" or "graph" in verified(grafted, device)[0].trials


def test_a_built_in_reads_a_count_and_a_condition_on_it_is_a_fault(device):
    model = parse(
        "(float[n] x, bool[n] keep) => (float[3] y) { kept = Compress(x, keep)  [top] y, at = TopK(kept, k) }",
        k=ints(3),
    )
    grafted = graft_all(model, device)
    assert waits(grafted) == [False]
    agrees(model, grafted, device, [normal(900), normal(900, seed=1) > 1])
    with pytest.raises(opgraft.Error, match="'top' has a k of 3, which must be from 0 to the length of its axis"):
        run(grafted, device, normal(9), np.arange(9) < 2)


def test_a_k_from_data_is_a_count(device):
    model = parse(
        """(float[a, n, 2] x, int64[1] k) => (float[a, m, 2] y, int64[a, m, 2] at) {
        [top] best, at = TopK<axis=1>(x, k)  y = Neg(best) }"""
    )
    grafted = graft_all(model, device)
    assert waits(grafted) == [True]
    agrees(model, grafted, device, *([normal(3, 20, 2), ints(k)] for k in (7, 20, 0)))
    for k in (-1, 21, 2**32):
        with pytest.raises(opgraft.Error, match="'top' met a k that is not from 0 to the length of its axis"):
            run(grafted, device, normal(3, 20, 2), ints(k))
    assert verified(grafted, device, shapes={"a": 2, "n": 9})[0].compared >= 40


@pytest.mark.filterwarnings("ignore:Nothing was grafted")
@pytest.mark.parametrize(("name", "dtype"), [("int64", "i8"), ("float", "f")])
def test_a_range_from_data_is_counted_within_its_capacity(name, dtype, device):
    model = parse(
        f"""({name} start, {name} limit, {name} delta) => ({name}[n] y) {{
        [steps] steps = Range(start, limit, delta)  y = Mul(steps, steps) }}"""
    )
    grafted = opgraft.build(model, op_types="*", capacity=300, arch=[] if device == "emulator" else None)
    assert waits(grafted) == [True]
    cases = [
        (0, 300, 1),
        (2, 9, 3),
        (2, 8, 3),
        (9, -3, -4),
        (9, -4, -4),
        (5, 5, 1),
        (5, 0, 1),
        (-(2**20), 2**20, 2**19),
    ]
    agrees(model, grafted, device, *([np.array(each, dtype) for each in case] for case in cases))
    for case, message in [
        ((0, 301, 1), "a length over its capacity of 300"),
        ((-(2**63), 2**63 - 1, 1), "a length over"),
        ((0, 3, 0), "a delta of 0"),
    ]:
        with pytest.raises(opgraft.Error, match=f"'steps' met {message}"):
            run(grafted, device, *(np.array(each, dtype) for each in case))
    assert verified(grafted, device)[0].compared >= 4
    assert "Range" in [node.op_type for node in opgraft.build(model, arch=[]).graph.node]
    with pytest.raises(opgraft.Error, match=r"'steps'.*Give one with --capacity"):
        opgraft.build(model, op_types="Range", arch=[])


@pytest.mark.parametrize(
    "reader",
    ["column = Transpose(at)  y = Sub(at, column)", "rows = Squeeze(at, zero)  y = Gather(table, rows)"],
    ids=["two counted axes", "wide rows"],
)
def test_a_reader_that_would_waste_memory_waits_for_the_count(reader):
    text = f"""(bool[n] keep, int64[v, 512] table) => (int64[?, ?] y) <int64[1] zero = {{0}}> {{
        at = NonZero(keep)  {reader} }}"""
    assert len(graft_nodes(graft_all(text, "emulator"))) == 2
