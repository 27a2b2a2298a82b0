"""A graft that follows a convolution or a product of the host adds its bias."""

import numpy as np
import onnx
import pytest

import opgraft
from opgraft._build import generated
from opgraft._model.graphs import graphs_within, nodes_within, reads
from tests.support.generated import ints
from tests.support.small_models import assert_same, graft_nodes, normal, parse, stock_run

pytestmark = pytest.mark.filterwarnings("ignore:Nothing was grafted")

WEIGHTS = {
    "k": normal(4, 4, 1, seed=1),
    "k2": normal(4, 4, 1, 1, seed=2),
    "w": normal(4, 4, seed=3),
    "b": normal(4, seed=4),
    "positive": np.exp(normal(4, seed=5)),
    "wide": ints(0, 4, 2, 2),
    "line": ints(0, 4, 4),
}
FEEDS = {"x": normal(2, 4, 4)}
ACTIVATED = "c = Conv(x, k, b)  y = Relu(c)"


def model_of(body, outputs="float[n, 4, 4] y", **options):
    model = parse(f"(float[n, 4, 4] x) => ({outputs}) {{ {body} }}", **options)
    read = {name for node in model.graph.node for name in reads(node)}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(WEIGHTS[name], name) for name in WEIGHTS if name in read
    )
    return model


def hosts_nodes(model):
    """With a plus for those that have a bias."""
    own = (node for node in nodes_within(model.graph) if node.domain != "dev.opgraft")
    return " ".join(node.op_type + "+" * (len(node.input) == 3) for node in own)


def built(model, **options):
    grafted = opgraft.build(model, arch=[], **options)
    onnx.checker.check_model(grafted, full_check=True)
    for graph in [grafted.graph, *graphs_within(grafted.graph.node)]:
        assert {each.name for each in graph.initializer} <= {name for node in graph.node for name in reads(node)}
    assert_same(stock_run(grafted, FEEDS), stock_run(model, FEEDS))
    return grafted


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("c = Conv(x, k, b)  r = Relu(c)  y = Conv(r, k, b)", "Conv Conv+"),
        ("c = ConvTranspose(x, k, b)  y = Relu(c)", "ConvTranspose"),
        ("c = Conv(x, k, b)  e = Elu(c)  d = Conv(e, k, b)  y = Add(c, d)", "Conv Conv"),
        (
            "c = Conv(x, k, b)  s = Reshape(c, wide)  e = Elu(s)  d = Conv(e, k2, b)  l = Reshape(d, line)  y = Sin(l)",
            "Conv Conv",
        ),
        ("c = Conv(x, k, b)  m = BatchNormalization(c, b, b, b, positive)  y = Relu(m)", "Conv"),
        ("c = Conv(x, k)  m = BatchNormalization(c, b, b, b, positive)  r = Relu(m)  y = Conv(r, k)", "Conv Conv"),
        ("m = ReduceMax<keepdims=0>(x, one)  g = Gemm(m, w, b)  u = Unsqueeze(g, one)  y = PRelu(x, u)", "Gemm"),
        (
            "m = ReduceMax<keepdims=0>(x, one)  g = Gemm<beta=2.0>(m, w, b)  u = Unsqueeze(g, one)  y = PRelu(x, u)",
            "Gemm+",
        ),
        ("c = Conv(x, k, b)  d = Conv(c, k)  s = Add(c, d)  y = Sin(s)", "Conv+ Conv"),
        ("c = Conv(x, k, b)  y = Reshape(c, line)", "Conv+ Reshape"),
        ("e = Exp(b)  c = Conv(x, k, e)  y = Sin(c)", "Exp Conv+"),
    ],
)
def test_which_biases_move(body, kept):
    model = model_of(body, **({"one": ints(1)} if "one" in body else {}))
    assert hosts_nodes(built(model)) == kept


def test_an_output_of_the_model_has_its_bias():
    model = model_of(ACTIVATED, "float[n, 4, 4] y, float[n, 4, 4] c")
    grafted = built(model)
    assert hosts_nodes(grafted) == "Conv"
    assert_same(opgraft.run(grafted, FEEDS, device="emulator"), stock_run(model, FEEDS))
    assert opgraft.verify(grafted, device="emulator", inputs=FEEDS).passed
    assert built(grafted) == grafted


def test_a_bias_that_a_caller_may_override_stays():
    model = model_of(ACTIVATED)
    model.graph.input.append(onnx.helper.make_tensor_value_info("b", onnx.TensorProto.FLOAT, [4]))
    assert hosts_nodes(built(model)) == "Conv+ Relu"


def test_branches_share_an_outer_bias():
    model = model_of("""most = ReduceMax<keepdims=0>(x)  is = Cast<to=9>(most)  y = If(is) <
        then_branch = one () => (float[n, 4, 4] t) { c = Conv(x, k, b)  t = Relu(c) },
        else_branch = other () => (float[n, 4, 4] e) { e = Conv(x, k, b) }>""")
    assert sorted(hosts_nodes(built(model)).split()) == ["Conv", "Conv+", "If"]


def test_the_bias_of_a_graft_that_is_given_up_returns(monkeypatch):
    monkeypatch.setattr(generated.Pool, "room", 0)
    model = model_of("c = Conv(x, k, b)  y = Sin(c)")
    with pytest.warns(UserWarning, match="has room for"):
        assert built(model).graph == model.graph


@pytest.mark.filterwarnings("ignore:TensorRT has every operator")
@pytest.mark.parametrize("options", [{"host": "tensorrt"}, {"op_types": "Relu"}])
def test_biases_stay_unless_the_choice_is_for_onnxruntime(options):
    grafted = built(model_of(ACTIVATED), **options)
    assert hosts_nodes(grafted).startswith("Conv+")
    assert len(graft_nodes(grafted)) == ("op_types" in options)


@pytest.mark.parametrize(("opset", "kept"), [(8, "Gemm+"), (11, "Gemm")])
def test_an_old_model_whose_weights_are_inputs_too(opset, kept):
    body = "c = Conv(x, k, b)  m = ReduceMax<axes=[1], keepdims=0>(c)  g = Gemm(m, w, b)  y = Sin(g)"
    model = model_of(body, "float[n, 4] y", opset=opset, ir_version=3)
    weights = model.graph.initializer
    model.graph.input.extend(onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in weights)
    assert hosts_nodes(built(model)) == f"Conv {kept}"


def test_a_bias_in_a_file_of_its_own(tmp_path):
    onnx.save(model_of(ACTIVATED), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert hosts_nodes(opgraft.build(tmp_path / "model.onnx", tmp_path / "fast.onnx", arch=[])) == "Conv"
    assert_same(stock_run(tmp_path / "fast.onnx", FEEDS), stock_run(model_of(ACTIVATED), FEEDS))
