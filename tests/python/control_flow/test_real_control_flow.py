"""A decoder that optimum has merged, and Silero VAD. Each has all its layers inside an If.

sweep.py runs the same models with their kernels, which takes too long for every change.
"""

import pytest
from nested_models import MERGED_GPT2, assert_runs_alike, build, gpt2_feeds, left, parse, silero, silero_feeds

from opgraft._model.files import load
from opgraft._model.graphs import stored_tensors
from tests.support.small_models import normal

MODELS = {
    "gpt2": (lambda: MERGED_GPT2, [gpt2_feeds(0, 5), gpt2_feeds(5, 1)]),
    "silero": (silero, [silero_feeds(16000), silero_feeds(8000)]),
}


def weights(model):
    return sum(each.ByteSize() for each in stored_tensors(model) if each.name and each.ByteSize() > 4096)


def check(name, choice, device):
    path, all_feeds = MODELS[name]
    grafted, coverage = build(path(), **choice, arch=None if device == "cuda" else [])
    assert coverage.grafted >= (1 if choice else 0.9) * coverage.total
    assert weights(grafted) == weights(load(path()).proto)
    for feeds in all_feeds:
        assert_runs_alike(path(), grafted, feeds, device, tolerance=1e-4)
    return grafted


@pytest.mark.filterwarnings("ignore:.*only works on shapes")
@pytest.mark.parametrize("choice", [{}, {"op_types": "*"}], ids=["default", "all"])
@pytest.mark.parametrize("device", [None, pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", MODELS)
def test_both_branches_are_grafted(name, choice, device):
    check(name, choice, device)


@pytest.mark.parametrize(("width", "count", "kept"), [(32, 4, 0), (32, 3, 3), (512, 4, 4)])
def test_float32_products_in_a_subgraph_are_grafted_where_they_are_many_and_small(width, count, kept):
    layers = "".join(f"p{at} = MatMul(x{at}, w)  x{at + 1} = Softmax(p{at})  " for at in range(count))
    model = parse(
        f"""(bool c, float[n, {width}] x0) => (float[n, {width}] y) {{ y = If(c) <
            then_branch = a () => (x{count}) {{ {layers} }}, else_branch = b () => (z) {{ z = Neg(x0) }}> }}""",
        w=normal(width, width),
    )
    assert left(build(model)[0]).count("MatMul") == kept
