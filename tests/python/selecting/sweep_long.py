"""Rows that are sorted by digits, and lists past their heads. The emulator takes long, so pytest takes this by name."""

import numpy as np
import pytest
from selecting_models import assert_equal, batched, crowd, efficient, outputs, reference, stock, tied_scores
from test_detection import STANDARD, limits
from test_sorting import top_k, unique

from tests.support.generated import graft_all, run
from tests.support.small_models import parse


@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("float16", "f2"), ("int32", "i4"), ("double", "d")])
def test_rows_in_which_different_bytes_vary(name, dtype, device):
    x = np.random.default_rng(0).normal(0, 300, (2, 70_001, 2)).astype(dtype)
    x[0, :, 0], x[0, :, 1] = 7, np.abs(np.round(x[0, :, 1] / 9))
    order = np.argsort(-x, 1, kind="stable")[:, :5000]
    assert_equal(run(top_k(device, name), device, x, np.zeros(5000, bool)), [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("bits", [3, 19, 63])
def test_unique_keys_of_any_width(bits, device):
    length = 80_000 if device == "emulator" else 3_000_000
    keys = np.random.default_rng(0).integers(-(2**bits) * (bits == 63), 2**bits - 1, length)
    expected = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    assert_equal(run(graft_all(unique("int64[?]", "sorted=1"), device), device, keys), expected)


def test_a_list_that_is_longer_than_its_head(device):
    inputs = [crowd(1, 9000, objects=150), tied_scores(1, 1, 9000), *limits(bar=-1)]
    assert_equal(outputs(graft_all(STANDARD, device), device, *inputs), stock(parse(STANDARD), *inputs))


def test_heads_of_padded_forms(device):
    for model, *inputs in [
        (efficient(max_output_boxes=600), crowd(2, 500, objects=90), tied_scores(2, 500, 3)),
        (batched(5, topk=600, keep_topk=700), crowd(1, 900, 1, form="rotated", objects=90), tied_scores(1, 900, 3)),
    ]:
        grafted = graft_all(model, device)
        assert_equal(outputs(grafted, device, *inputs), reference(grafted, *inputs), 1e-5)
