"""What `build` grafts when it chooses the nodes itself, and what it says about the choice."""

import re
import time
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import opgraft
from opgraft import _core
from opgraft._model.convert import to_core_graph
from opgraft._model.files import load
from opgraft.cli import main
from opgraft.cli.inspection import inspect
from tests.support.generated import ints
from tests.support.paths import ROOT
from tests.support.small_models import assert_same, graft_nodes, normal, parse, stock_run

HALF = np.float32(0.5)
WEIGHTS = {"w": normal(8, 8), "bias": normal(8), "k": normal(4, 4, 3), "channel": normal(4, 1), "half": HALF}
AROUND_A_PRODUCT = """(float[n, 8] x) => (float[n, 8] y) {
    [sine] s = Sin(x)  [product] p = MatMul(s, w)  [biased] b = Add(p, bias)  [sum] y = Add(b, s) }"""
MANUAL = ROOT / "docs" / "choosing-nodes.md"


def build(model, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing was grafted")
        return opgraft.build(model, arch=[], **options)


def left(model):
    return [node.op_type for node in model.graph.node if node.domain != "dev.opgraft"]


def optimised(model, folder):
    """The operators after ONNX Runtime's own fusions. A node that it cannot see into stands in for each graft."""
    model = onnx.load_from_string(model.SerializeToString())
    for node in graft_nodes(model):
        node.CopyFrom(onnx.helper.make_node("Atan", node.input[:1], node.output))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "optimised.onnx"), 3
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]


@pytest.mark.parametrize(
    ("shape", "body", "fused"),
    [
        ("n, 4, 8", "c = Conv<pads=[1, 1]>(a, k)  r = Relu(c)  b = Conv<pads=[1, 1]>(r, k)", "FusedConv Conv"),
        (
            "n, 4, 8",
            "c = Conv<pads=[1, 1]>(a, k)  d = Mul(c, channel)  e = Add(d, channel)  b = Conv(e, k)",
            "Conv Conv",
        ),
        ("n, 4, 8", "p = Pad(a, pads)  b = Conv(p, k)", "Conv"),
        ("n, 8", "p = MatMul(a, w)  q = Add(bias, p)  b = MatMul(q, w)", "Gemm MatMul"),
        ("2, 3, 8", "p = MatMul(a, w)  q = Add(p, bias)  b = MatMul(q, w)", "Reshape Gemm Reshape MatMul"),
        ("n, 8, 8", "t = Transpose<perm=[0, 2, 1]>(a)  p = MatMul(x, t)  b = Div(p, half)", "FusedMatMul"),
        ("n, 8, 8", "t = Transpose<perm=[0, 2, 1]>(a)  s = Mul(half, t)  b = MatMul(x, s)", "FusedMatMul"),
    ],
)
def test_the_host_still_makes_its_own_fusions(tmp_path, shape, body, fused):
    text = f"(float[{shape}] x) => (float[{shape}] y) {{ s0 = Sin(x)  a = Cos(s0)  {body}  e0 = Erf(b)  y = Neg(e0) }}"
    grafted = build(parse(text, pads=ints(0, 0, 1, 0, 0, 1), **WEIGHTS))
    assert optimised(grafted, tmp_path) == ["Atan", *fused.split(), "Atan"]


def test_a_bias_that_the_host_cannot_fuse_is_taken(tmp_path):
    text = "(float[n, m, 8] x) => (float[8, m, n] y) { p = MatMul(x, w)  b = Add(p, bias)  y = Transpose(b) }"
    model = parse(text, **WEIGHTS)
    assert optimised(model, tmp_path) == ["MatMul", "Add", "Transpose"]
    assert left(build(model)) == ["MatMul"]


@pytest.mark.parametrize(("first", "kept"), [("p = MatMul(x, w)", ["MatMul", "Relu"]), ("p = Identity(x)", [])])
def test_a_graft_that_saves_nothing_is_not_put_among_the_hosts_products(first, kept):
    assert left(build(parse(f"(float[n, 8] x) => (float[n, 8] y) {{ {first}  y = Relu(p) }}", **WEIGHTS))) == kept


@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_is_taken_at_any_sampling_ratio(ratio):
    model = parse(f"""(float[b, 8, h, w] x, float[n, 4] boxes, int64[n] images) => (float[n, 8, 1, 1] y) {{
        y = RoiAlign<sampling_ratio={ratio}>(x, boxes, images) }}""")
    assert left(build(model)) == []


def test_a_residual_sum_and_its_activation_are_taken_from_a_convolution():
    """Only the CPU provider would fuse them into it."""
    text = "(float[n, 4, 8] x) => (float[n, 4, 8] y) { c = Conv<pads=[1, 1]>(x, k)  s = Add(c, x)  y = Relu(s) }"
    assert left(build(parse(text, **WEIGHTS))) == ["Conv"]


@pytest.mark.parametrize(("dilation", "stays"), [(1, []), (2, ["MaxPool"])])
def test_a_node_on_which_the_host_departs_from_onnx_is_left(dilation, stays):
    model = parse(f"""(float[n, 2, 9] x) => (float[n, 2, ?] y) {{
        y = MaxPool<kernel_shape=[3], dilations=[{dilation}], auto_pad="SAME_UPPER">(x) }}""")
    grafted, feeds = build(model), {"x": normal(1, 2, 9)}
    assert left(grafted) == stays
    assert_same(opgraft.run(grafted, feeds, device="emulator"), stock_run(model, feeds))


def chosen_under(model, room=9, **profile):
    loaded = load(model)
    graph = to_core_graph(loaded, loaded.proto.graph.node)
    choice, options = _core.Choice(None, room, False, {}), _core.Options(False, "", None, 90)
    grafting = _core.plan_grafts(graph, _core.HostProfile(**profile), choice, options)
    return [[model.graph.node[at].output[0] for at in graft.members] for graft in grafting.grafts], grafting.notes


SLOW_HOST = {"costs": _core.HostCosts(3, 2, 3e6, {"*": 2})}
FAST_HOST = {"costs": _core.HostCosts(3, 2, 3e6, {"*": 0.1})}


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        (SLOW_HOST, [["s"], ["b", "y"]]),
        (SLOW_HOST | {"fusions": _core.HostFusions(biases=True)}, [["s"], ["y"]]),
        (SLOW_HOST | {"faster": [_core.NodePattern("Sin", dtypes=[onnx.TensorProto.FLOAT])]}, [["b", "y"]]),
        (SLOW_HOST | {"faster": [_core.NodePattern("Sin", dtypes=[onnx.TensorProto.DOUBLE])]}, [["s"], ["b", "y"]]),
        (FAST_HOST, []),
        (FAST_HOST | {"on_cpu": [_core.NodePattern("Sin", version=7)]}, [["s"]]),
        (FAST_HOST | {"on_cpu": [_core.NodePattern("Sin", version=22)]}, []),
        ({"keeps_what_it_runs": True, "refused": [3]}, [["y"]]),
    ],
)
def test_the_choice_follows_the_hosts_profile(profile, expected):
    assert chosen_under(parse(AROUND_A_PRODUCT, **WEIGHTS), **profile) == (expected, [])


def bert_block(opset, norm, value_bias="Add(v0, bias)"):
    text = f"""(float[b, s, 8] x, int64[b, s] mask) => (float[b, s, 8] y) {{
        s0 = Sin(x)  in = Cos(s0)  {norm}
        m0 = Unsqueeze<axes=[1]>(mask)  m1 = Unsqueeze<axes=[2]>(m0)  m2 = Cast<to=1>(m1)
        m3 = Sub(one, m2)  m = Mul(m3, masked)
        q0 = MatMul(h, w)  q1 = Add(q0, bias)  q2 = Reshape(q1, heads)  q = Transpose<perm=[0, 2, 1, 3]>(q2)
        k0 = MatMul(h, w1)  k1 = Add(k0, bias)  k2 = Reshape(k1, heads)  kt = Transpose<perm=[0, 2, 3, 1]>(k2)
        v0 = MatMul(h, w2)  v1 = {value_bias}  v2 = Reshape(v1, heads)  v = Transpose<perm=[0, 2, 1, 3]>(v2)
        a0 = MatMul(q, kt)  a1 = Div(a0, two)  a2 = Add(a1, m)  a = Softmax<axis=3>(a2)
        c0 = MatMul(a, v)  c1 = Transpose<perm=[0, 2, 1, 3]>(c0)  c = Reshape(c1, joined)
        o0 = MatMul(c, w)  o = Add(o0, bias)  r = Add(o, h)  e = Erf(r)  y = Neg(e) }}"""
    numbers = {name: np.float32(value) for name, value in {"one": 1, "two": 2, "masked": -1e4, "tiny": 1e-5}.items()}
    weights = {"w1": normal(8, 8, seed=1), "w2": normal(8, 8, seed=2), "gain": normal(8, seed=3)}
    return parse(text, opset, heads=ints(0, 0, 2, 4), joined=ints(0, 0, 8), **numbers, **weights, **WEIGHTS)


SPELLED_OUT = """n0 = ReduceMean<axes=[-1]>(in)  n1 = Sub(in, n0)  n2 = Pow(n1, two)  n3 = ReduceMean<axes=[-1]>(n2)
    n4 = Add(n3, tiny)  n5 = Sqrt(n4)  n6 = Div(n1, n5)  n7 = Mul(n6, gain)  h = Add(n7, bias)"""


@pytest.mark.parametrize("norm", ["h = LayerNormalization(in, gain, bias)", SPELLED_OUT])
def test_attention_is_left_only_where_the_host_fuses_it(tmp_path, norm):
    grafted = build(bert_block(11, norm))
    assert len(graft_nodes(grafted)) == 2
    assert "Attention" in optimised(grafted, tmp_path)
    unfused = bert_block(11, norm, "Add(bias, v0)")
    assert "Attention" not in optimised(unfused, tmp_path)
    assert "Softmax" not in left(build(unfused))


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        # Work on constants is done once, and a view is free.
        ("t = Transpose(w)  e = Exp(t)  p = MatMul(x, e)  y = Sin(p)", "Transpose Exp MatMul"),
        ("p = MatMul(x, w)  r = Reshape(p, same)  y = MatMul(r, w)", "MatMul Reshape MatMul"),
        ("r = Reshape(x, same)  p = MatMul(r, w)  s = Sin(r)  y = MatMul(s, p)", "Reshape MatMul MatMul"),
        ("s = Sin(x)  r = Reshape(s, same)  y = MatMul(s, r)", "Reshape MatMul"),
        ("s = Sin(x)  r = Reshape(s, same)  y = MatMul(x, r)", "MatMul"),
        # Layout changes, gathers and shape arithmetic do not end a graft.
        ("t = Transpose(x)  g = Gather(t, order)  n = Shape(x)  r = Reshape(g, n)  y = Softmax(r)", ""),
        ("s = Sin(x)  d = Det(s)  y = Mul(s, d)", "Det"),
        (
            "s = Sin(x)  n = Neg(s)  q = QuantizeLinear(n, half)  d = DequantizeLinear(q, half)  r = Abs(d)  e = Exp(r)"
            "  f = Sqrt(e)  q2 = QuantizeLinear(f, half)  d2 = DequantizeLinear(q2, half)  c = Cos(d2)  y = Erf(c)",
            "Neg QuantizeLinear DequantizeLinear Abs Exp Sqrt QuantizeLinear DequantizeLinear Cos",
        ),
        (
            "q, scale, zero = DynamicQuantizeLinear(x)  p = MatMulInteger(q, bytes, zero)  c = Cast<to=1>(p)"
            "  both = Mul(scale, half)  m = Mul(c, both)  b = Add(m, bias)  y = Erf(b)",
            "",
        ),
        (
            "s = Sin(x)  most = ReduceMax<keepdims=0>(s)  c = Less(half, most)  y = If(c) <then_branch = a () =>"
            " (float[8, 8] t) { t = Exp(s) }, else_branch = b () => (float[8, 8] e) { e = Neg(x) }>",
            "If",
        ),
    ],
)
def test_what_stays_with_the_host(body, kept):
    constants = {"same": ints(8, -1), "order": ints(7, 6, 5, 4, 3, 2, 1, 0), "bytes": np.eye(8, dtype=np.uint8)}
    model = parse(f"(float[n, 8] x) => (float[?, ?] y) {{ {body} }}", **constants, **WEIGHTS)
    grafted, feeds = build(model), {"x": normal(8, 8)}
    assert left(grafted) == kept.split()
    assert_same(stock_run(grafted, feeds), stock_run(model, feeds))


PIECES = [
    "{y} = Sin({a})",
    "{y} = Add({a}, {b})",
    "{y} = Softmax({a})",
    "{y} = Identity({a})",
    "{y} = Transpose<perm=[0, 2, 1]>({a})",
    "{y}s = Shape({b})  {y} = Reshape({a}, {y}s)",
    "{y}f = Flatten({a})  {y}s = Shape({b})  {y} = Reshape({y}f, {y}s)",
    "{y}p = MatMul({a}, {b})  {y} = Mul({y}p, half)",
    "{y}p = MatMul({a}, w)  {y} = Add({y}p, bias)",
    "{y}c = Exp(w)  {y} = Sub({a}, {y}c)",
]


def random_model(seed):
    random = np.random.default_rng(seed)
    names, lines = ["x"], []
    for at in range(16):
        a, b = random.choice(names[-5:], 2)
        lines.append(random.choice(PIECES).format(y=f"t{at}", a=a, b=b))
        names.append(f"t{at}")
    shape = random.choice(["n, 8, 8", "2, 8, 8"])
    outputs = ", ".join(f"float[{shape}] {name}" for name in sorted({*random.choice(names[1:], 3), names[-1]}))
    return parse(f"(float[{shape}] x) => ({outputs}) {{ {'  '.join(lines)} }}", **WEIGHTS)


def test_whatever_is_chosen_the_graph_computes_the_same():
    feeds = {"x": normal(2, 8, 8)}
    for seed in range(30):
        grafted = build(model := random_model(seed))
        onnx.checker.check_model(grafted, full_check=True)
        assert_same(stock_run(grafted, feeds), stock_run(model, feeds), 1e-3)


def test_sizes_that_we_cannot_follow_stay_on_the_cpu():
    text = """(float[] x, float[n] z) => (float[?, ?] y) <int64[2] s> {
        s = Shape(x)  t = Mul(s, twice)  y = ConstantOfShape(t) }"""
    assert not graft_nodes(build(parse(text, twice=ints(2, 2))))


@pytest.mark.parametrize(
    ("after", "kept"), [("y = Identity(s)", ["ScatterND", "Identity"]), ("e = Erf(s)  y = Sin(e)", [])]
)
def test_a_graft_is_made_only_if_it_is_expected_to_pay(after, kept):
    """Our ScatterND makes a pass to find the last update of each place, which only fusion makes up for."""
    text = f"""(float[4096, 4096] x, int64[16, 2] at, float[16] new) => (float[4096, 4096] y) {{
        s = ScatterND(x, at, new)  {after} }}"""
    assert left(build(parse(text))) == kept


def test_inspect_says_why_each_graft_ends():
    report = inspect(build(parse(AROUND_A_PRODUCT, **WEIGHTS)))
    first, second = ([(end["side"], end["node"]) for end in each["ends"]] for each in report.to_dict()["grafts"])
    assert (first, second) == ([("after", "product"), ("after", "sum")], [("before", "product"), ("before", "sine")])
    for line in [
        "ends      at MatMul 'product': the host's library is as fast",
        "ends      at Add 'sum': it is in another graft, and other nodes must run between the two",
        "starts    at MatMul 'product': the host's library is as fast",
        "ends      at the model's outputs",
    ]:
        assert line in str(report)
    assert "at Add 'sum': it was not chosen" in str(inspect(build(parse(AROUND_A_PRODUCT, **WEIGHTS), nodes="sine")))


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    blocks = dict(reversed(re.findall(r"```(sh|text)\n(.*?)```", MANUAL.read_text(), re.DOTALL)))  # the first of each
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(AROUND_A_PRODUCT, **WEIGHTS), "model.onnx")
    for command in blocks["sh"].splitlines():
        assert main(command.split()[1:] + ["--arch", "sm_90"] * ("build" in command)) == 0
    assert main(["inspect", "fast.onnx", "--detail"]) == 0
    assert blocks["text"] in capsys.readouterr().out


def chain(links, link, **weights):
    body = "\n".join(link.format(at=at, next=at + 1) for at in range(links))
    return parse(f"(float[n, 8] x0) => (float[n, 8] x{links}) {{ mask = Cos(x0)  {body} }}", **weights)


def test_more_kinds_of_graft_than_names_is_no_error(monkeypatch):
    monkeypatch.setattr(_core, "GRAFT_NAMES", 2)
    text = """(float[n, 8] x) => (float[n, 8] y) { a = Abs(x)  p = MatMul(a, w)  b = Sin(p)  c = Cos(b)
        q = MatMul(c, w)  d = Exp(q)  e = Erf(d)  y = Tanh(e) }"""
    with pytest.warns(UserWarning, match="different grafts, so the host keeps 1 node"):
        assert left(build(parse(text, **WEIGHTS))) == ["Abs", "MatMul", "MatMul"]


@pytest.mark.parametrize(("last", "grafts"), [("Max(q, one)", 3), ("Max(q, half)", 2), ("Max(one, q)", 2)])
def test_grafts_are_of_one_kind_only_if_their_functions_are_alike(last, grafts):
    text = f"""(float[n, 8] x) => (float[n, 8] y) {{
        a = Max(x, one)  p = MatMul(a, w)  b = Max(p, unity)  q = MatMul(b, w)  y = {last} }}"""
    model = parse(text, one=np.float32(1), unity=np.float32(1), **WEIGHTS)
    assert len(chosen_under(model, room=1, **SLOW_HOST)[0]) == grafts
    assert len(build(model).functions) == 4 - grafts


LAYER = "p{at} = MatMul(x{at}, w)  a{at} = Add(p{at}, mask)  s{at} = Softmax(a{at})  x{next} = Add(s{at}, x{at})"
SCAN_AND_SCATTER = 'a{at} = CumSum(x{at}, axis)  x{next} = ScatterND<reduction="add">(a{at}, rows, w)'
PLACES = {"axis": np.int64(0), "rows": np.arange(8).reshape(8, 1)}


@pytest.mark.parametrize(
    ("links", "link", "op_types"),
    [
        (20, LAYER, None),
        (128, "a{at} = Sin(x{at})  x{next} = Mul(a{at}, mask)", None),
        (10, "a{at} = Softmax(x{at})  x{next} = Add(a{at}, x{at})", None),
        (20, SCAN_AND_SCATTER, None),
        (20, SCAN_AND_SCATTER, "*"),
    ],
    ids=["layers", "one long formula", "reductions", "scans and scatters", "scans and scatters in one graft"],
)
def test_the_compilers_time_grows_with_the_nodes_and_no_faster(links, link, op_types):
    def seconds(model):
        start = time.process_time()
        build(model, op_types=op_types)
        return time.process_time() - start

    small, large = (chain(count, link, **WEIGHTS, **PLACES) for count in (links, 10 * links))
    # Twelve times is the aim. This leaves room for a busy machine, and quadratic growth would be far beyond it.
    limit = 20 * min(seconds(small), seconds(small))
    assert any(seconds(large) < limit for _ in range(3))


def test_a_chain_with_too_many_steps_for_one_graft_is_split_unless_the_user_chose_it():
    model = chain(400, SCAN_AND_SCATTER, **WEIGHTS, **PLACES)
    with pytest.raises(opgraft.Error, match=r"node 'x400'.* steps, and the limit is 4096\. Leave some .* splits"):
        build(model, op_types="*")
    built = build(model)
    assert len(graft_nodes(built)) > 1
    assert not {"CumSum", "ScatterND"} & set(left(built))
