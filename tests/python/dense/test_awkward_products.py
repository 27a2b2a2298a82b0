"""Models that a default build must not make far slower, fail on, or overflow in."""

import json

import numpy as np
import pytest
from dense_models import built, checked, noise, weight

import opgraft
from opgraft import _core
from tests.python.architectures.plan_checks import evaluate
from tests.support.generated import ints
from tests.support.small_models import graft_nodes, parse, program_of


@pytest.mark.parametrize(
    ("shape", "nodes", "constants", "kernel"),
    [
        ((5, 65), "g, a = Split<axis = 1>(x, z)  y = MatMul(a, w)", {"z": ints(1, 64), "w": weight(64, 8)}, "product"),
        ((1, 64), "a = Expand(x, z)  y = MatMul(a, w)", {"z": ints(40, 64), "w": weight(64, 8)}, "product"),
        (
            (20, 49),
            """g, q, k, v = Split<axis = 1>(x, z)  t = Transpose(k)  p = MatMul(q, t)  e = Softmax(p)
               y = MatMul(e, v)""",
            {"z": ints(1, 16, 16, 16)},
            "attention",
        ),
    ],
    ids=["odd slice", "repeated row", "odd heads"],
)
def test_an_operand_is_copied_where_that_spares_the_plain_kernel(device, shape, nodes, constants, kernel):
    model, grafted = built(f"(float16{list(shape)} x) => (float16[] y) {{ {nodes} }}", device, plan="mma", **constants)
    assert checked(model, grafted, device, x=noise(*shape, scale=0.5)).steps[-1].startswith(f"{kernel}, mma")


@pytest.mark.parametrize(("depth", "taken"), [("64", {True}), ("63", {False}), ("k", {True, False})])
def test_hopper_is_passed_over_where_a_product_would_be_plain(depth, taken):
    model = parse(f"(float16[5, {depth}] a, float16[{depth}, 8] b) => (float16[5, 8] y) {{ y = MatMul(a, b) }}")
    (node,) = graft_nodes(opgraft.build(model, op_types=["*"], arch=[]))
    program = _core.Program(program_of(node).raw_data)
    manifest = json.loads(program.manifest()[0])
    hopper, library, *_ = manifest["plans"]
    assert (hopper["label"], library["label"]) == ("hopper", "cublaslt")
    assert set(evaluate(program, manifest["expressions"], 90)[hopper["guard"]] != 0) == taken


@pytest.mark.gpu
@pytest.mark.parametrize("plan", [None, "large"])
def test_odd_sizes_and_large_tensors_have_cublaslt(plan):
    model = parse("(float16[m, k] a, float16[k, n] b) => (float16[m, n] y) { y = MatMul(a, b) }")
    grafted = opgraft.build(model, op_types=["*"], plan=plan)
    assert "product, cuBLASLt" in checked(model, grafted, "cuda", a=noise(5, 23), b=noise(23, 16)).steps


def test_a_graft_with_more_steps_than_a_program_holds_is_split():
    # Free sizes give each softmax many versions, in each plan.
    layers = " ".join(f"x{k + 1} = Softmax<axis = {k % 2 * 2}>(x{k})" for k in range(124))
    model = parse(
        f"""(float16[b, n, 8] x) => (float16[b, 8, n] x124) {{
            p = MatMul(x, w)  q = MatMul(p, w)  x0 = Transpose<perm = [0, 2, 1]>(q)  {layers} }}""",
        w=weight(8, 8),
    )
    grafted = opgraft.build(model, arch=[])
    assert len(graft_nodes(grafted)) == len(grafted.graph.node) == 2


def test_the_host_keeps_a_gemm_whose_alpha_keeps_it_within_float16():
    def is_grafted(alpha):
        text = f"(float16[m, 8] x) => (float16[m, 8] y) {{ p = Gemm<alpha = {alpha}>(x, w)  y = Softmax(p) }}"
        grafted = opgraft.build(parse(text, w=np.full((8, 8), 1e4, np.float16)), arch=[])
        return all(node.op_type != "Gemm" for node in grafted.graph.node)

    assert is_grafted(1.0)
    assert not is_grafted(0.01)


@pytest.mark.parametrize("plan", [None, "mma"])
def test_such_a_gemm_is_scaled_before_it_is_rounded_when_it_is_named(device, plan):
    model = parse(
        "(float16[m, 8] x) => (float16[m, 8] y) { y = Gemm<alpha = 0.0625>(x, w) }",
        w=np.full((8, 8), 2**13, np.float16),
    )
    grafted = opgraft.build(model, op_types="Gemm", arch=[] if device == "emulator" else None, plan=plan)
    assert "cuBLASLt" not in _core.Program(program_of(*graft_nodes(grafted)).raw_data).manifest()[0]
    assert opgraft.run(grafted, {"x": np.full((3, 8), 2, np.float16)}, device)["y"].tolist() == [[2**13] * 8] * 3
