"""Wherever a random model runs in ONNX Runtime, what `build` makes of it by default runs too, with the same results."""

import itertools
import os

import numpy as np
import onnx
import pytest
from branching_graphs import EXAMPLE, Graph, host_results, host_session

import opgraft
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from opgraft._operators.reference import Tensor, evaluate
from opgraft._run import execute

pytestmark = pytest.mark.filterwarnings("ignore:Nothing was grafted")
SEEDS = int(os.environ.get("OPGRAFT_TEST_BRANCHING", "60"))
SIZES = [EXAMPLE, *({"a": a, "b": b} for a, b in itertools.product([0, 1, 3], [0, 1, 3, 7]))]


def passes_full_check(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def nest(model, seed):
    """Moves the later nodes into an If, or into a Loop of two trips that carries the results out."""
    graph, helper = model.graph, onnx.helper
    cut = int(np.random.default_rng(seed).integers(len(graph.node)))
    inner = list(graph.node[cut:])
    names = [each.name for each in graph.output if any(each.name in node.output for node in inner)]
    for node in inner:
        for names_of in (node.input, node.output):
            names_of[:] = [f"{name}_inside" if name in names else name for name in names_of]
    results = [helper.make_tensor_value_info(f"{name}_inside", onnx.TensorProto.FLOAT, None) for name in names]
    text = "g (int64 trip, bool go) => (bool on) { on = Identity(go) }" if seed % 4 < 2 else "g () => () {}"
    body = onnx.parser.parse_graph(text)
    body.node.extend(inner)
    body.output.extend(results)
    source = graph.input[0].name
    nodes = [helper.make_node("Size", [source], ["elements"]), helper.make_node("Cast", ["elements"], ["any"], to=9)]
    if body.input:
        body.input.extend(helper.make_tensor_value_info(f"{name}_old", onnx.TensorProto.FLOAT, None) for name in names)
        nodes.append(helper.make_node("Constant", [], ["trips"], value_int=2))
        nodes.append(helper.make_node("Loop", ["trips", "", *[source] * len(names)], names, body=body))
    else:
        nodes.append(helper.make_node("If", ["any"], names, then_branch=body, else_branch=body))
    written = {name for node in inner for name in node.output} - set(names)
    outer = [each for each in graph.value_info if each.name not in written]
    edited = helper.make_graph([*graph.node[:cut], *nodes], "nested", graph.input, graph.output, graph.initializer)
    edited.value_info.extend(outer)
    graph.CopyFrom(edited)


def check(seed, arch, runner, is_nested=False):
    """`runner` takes the grafted model, and gives a function from feeds to outputs. Returns the number of grafts."""
    graph = Graph(seed)
    fixed = [{}, {}, {}, {"b": EXAMPLE["b"]}, EXAMPLE][seed % 5]
    model = graph.model(fixed, declares_ranks=seed % 2 == 1)
    if is_nested:
        nest(model, seed)
    text = onnx.printer.to_text(model)
    try:
        original = host_session(model)
    except Exception:  # each piece ran, but ONNX's inference disagrees with ONNX Runtime's kernels
        return 0
    grafted = opgraft.build(model, arch=arch)
    assert passes_full_check(grafted) or not passes_full_check(model), text
    run = runner(grafted)
    for sizes in (each for each in SIZES if fixed.items() <= each.items()):
        feeds = graph.feeds(sizes)
        if (expected := host_results(original, feeds)) is not None:
            for got, wanted in zip(run(feeds), expected, strict=True):
                slack = 2e-4 * np.abs(wanted).max(initial=1, where=np.isfinite(wanted))
                np.testing.assert_allclose(got, wanted, 0, slack, err_msg=f"at {sizes} of\n{text}", strict=True)
    return len(grafted.functions)


def without_our_library(grafted):
    session = host_session(grafted)
    return lambda feeds: session.run(None, feeds)


def with_the_programs_shapes(grafted):
    """Each Program accepts or refuses its call and states its outputs' shapes, which needs no kernel compiled."""

    def run_graft(graft, inputs):
        outputs = [each.stored() for each in evaluate(graft.function, [Tensor.exact(array) for array in inputs])]
        stated = graft.program.output_shapes([each.shape for each in inputs])
        for shape, output, exact in zip(stated, outputs, graft.program.exact_sizes, strict=True):
            if exact:  # the Program states a capacity
                shape[exact[0]] = min(shape[exact[0]], output.shape[exact[0]])
            assert shape == list(output.shape), graft.name
        return outputs

    model = load(grafted)
    grafts = find_grafts(model)
    return lambda feeds: execute(model, grafts, feeds, run_graft).values()


@pytest.mark.parametrize("runner", [without_our_library, with_the_programs_shapes])
def test_without_kernels(runner):
    assert sum(check(seed, [], runner) for seed in range(SEEDS)) > SEEDS / 2


def test_inside_control_flow():
    seeds = range(SEEDS // 5)
    for runner in (without_our_library, with_the_programs_shapes):
        assert sum(check(seed, [], runner, is_nested=True) for seed in seeds) > len(seeds) / 2


@pytest.mark.parametrize("first", range(0, SEEDS // 4, 5))
def test_with_our_kernels(first, device):
    def runner(grafted):
        return lambda feeds: opgraft.run(grafted, feeds, device=device).values()

    assert sum(check(seed, [] if device == "emulator" else None, runner) for seed in range(first, first + 5)) > 0
