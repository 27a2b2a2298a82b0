"""Seeded sweeps of every product kernel over sizes that fill no tile, against float64."""

import json
import re
from dataclasses import dataclass, replace
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from dense_models import built, checked, kernels, noise, weight

import opgraft
from opgraft import _core
from tests.support.small_models import graft_nodes, parse, program_of

# Each has the inputs, the outputs and the nodes. Its capitals are fixed sizes, and `m` and `b` free ones.
FORMS = {
    "residual": ("x[m,K] r[m,N]", "y[m,N]", "p = MatMul(x, w)  q = Add(p, bias)  y = Add(q, r)"),
    "transposed": ("x[m,K]", "y[m,N]", "p = Gemm<transB = 1>(x, wt, bias)  y = Relu(p)"),
    "gated": ("x[m,K]", "y[m,N]", "g = MatMul(x, w)  s = Sigmoid(g)  u = MatMul(x, w2)  y = Mul(s, u)"),
    "gated transposed": (
        "x[m,K]",
        "y[m,N]",
        "g = Gemm<transB = 1>(x, wt)  u = Gemm<transB = 1>(x, wt2)  y = Mul(g, u)",
    ),
    "parts": (
        "x[m,K]",
        "q[m,N] k[m,N] v[m,24]",
        "t = Abs(x)  q = MatMul(t, w)  k = MatMul(t, w2)  p = MatMul(t, narrow)  v = Relu(p)",
    ),
    "batched": ("x[b,m,K] z[b,K,N]", "y[b,m,N]", "t = Relu(z)  y = MatMul(x, t)"),
    "one left for all": ("x[m,K] z[b,N,K]", "y[b,m,N]", "t = Transpose<perm = [0, 2, 1]>(z)  y = MatMul(x, t)"),
}
TYPES = {"float16": (np.float16, 2e-3), "bfloat16": (ml_dtypes.bfloat16, 1.6e-2), "float": (np.float32, 2e-3)}
KERNELS = {"hopper": "wgmma", "cublaslt": "cuBLASLt", "mma": "mma", "expected": "plain"}


@dataclass(frozen=True)
class Case:
    form: str
    dtype: str
    depth: int
    columns: int

    @staticmethod
    def drawn(seed, largest):
        random = np.random.default_rng(seed)
        depth, columns = (8 * int(np.exp(random.uniform(0.3, 1) * np.log(largest / 8))) for _ in range(2))
        return Case(list(FORMS)[seed % len(FORMS)], "bfloat16" if seed % 3 == 2 else "float16", depth, columns)

    def tensors(self, text):
        text = text.replace("K", str(self.depth)).replace("N", str(self.columns))
        return {name: sizes.split(",") for name, sizes in re.findall(r"(\w+)\[(.+?)\]", text)}

    def array(self, name, shape):
        scale = 1 if name in ("x", "r", "bias") else self.depth**-0.5
        return noise(*shape, seed=sum(name.encode()), scale=scale, dtype=TYPES[self.dtype][0])

    def build(self, device, plan):
        *ends, nodes = FORMS[self.form]
        inputs, outputs = (
            ", ".join(f"{self.dtype}[{', '.join(sizes)}] {name}" for name, sizes in self.tensors(end).items())
            for end in ends
        )
        known = self.tensors("w[K,N] w2[K,N] wt[N,K] wt2[N,K] narrow[K,24] bias[N]")
        used = set(re.findall(r"\w+", nodes))
        weights = {name: self.array(name, map(int, sizes)) for name, sizes in known.items() if name in used}
        return built(f"({inputs}) => ({outputs}) {{ {nodes} }}", device, plan=plan, **weights)

    def check(self, device, plan, all_rows):
        """Returns the versions that ran."""
        model, grafted = self.build(device, plan)
        versions = set()
        for rows in all_rows:
            free = {"m": rows, "b": 1 if rows < 16 else 3}
            shapes = self.tensors(FORMS[self.form][0])
            feeds = {name: self.array(name, [int(free.get(size, size)) for size in shapes[name]]) for name in shapes}
            record = checked(model, grafted, device, error=TYPES[self.dtype][1], **feeds)
            products = [step.partition(", ")[2] for step in record.steps if "product" in step]
            assert {version.split()[0] for version in products} == {KERNELS[plan.removesuffix(", tf32")]}
            versions.update(products)
        return versions


def plans_of(grafted):
    (node,) = graft_nodes(grafted)
    return json.loads(_core.Program(program_of(node).raw_data).manifest()[0])["plans"]


def versions_in(grafted, plan):
    (steps,) = (each["steps"] for each in plans_of(grafted) if each["label"].startswith(plan))
    return [step["label"].partition(", ")[2] for step in steps if "product" in step["label"]]


@cache
def is_hopper():
    return _core.gpus()[0].architecture == 90


@pytest.mark.parametrize(
    ("seed", "plan", "rows"),
    [
        (0, "mma", 83),
        (2, "mma", 5),
        (3, "mma", 83),
        (4, "mma", 13),
        (6, "mma", 83),
        (3, "expected", 83),
        (6, "expected", 70),
    ],
)
def test_small_products(device, seed, plan, rows):
    Case.drawn(seed, 200).check(device, plan, [rows])


LARGE = [Case.drawn(seed, 3000) for seed in range(21)] + [
    Case("residual", "float16", 776, 760),
    Case("transposed", "float16", 4104, 264),
    Case("gated", "bfloat16", 1032, 2296),
    Case("parts", "float16", 88, 88),
]


@pytest.mark.gpu
@pytest.mark.parametrize("plan", KERNELS)
@pytest.mark.parametrize("case", LARGE, ids=lambda case: "-".join(map(str, vars(case).values())))
def test_large_products(case, plan):
    if plan == "hopper" and not is_hopper():
        pytest.skip("needs sm_90")
    all_rows = [1, 13, 37, 100, 197, 443, 1237, 6304 if case.depth * case.columns < 1 << 20 else 2500]
    case.check("cuda", plan, all_rows if plan == "hopper" else all_rows[1::3])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", [replace(each, dtype="float") for each in LARGE if each.form != "batched"], ids=lambda case: case.form
)
def test_large_products_in_tf32(case):
    if not is_hopper():
        pytest.skip("needs sm_90")
    case.check("cuda", "hopper, tf32", [1, 13, 100, 443, 2500])


def test_the_large_products_have_every_kind_of_tiling():
    versions = " ".join(version for case in LARGE for version in versions_in(case.build("emulator", None)[1], "hopper"))
    for kind in ("128 x 192", "2 warpgroups in turns", "4 warpgroups in turns", "few rows", "split in 2", "split in 4"):
        assert kind in versions


@pytest.mark.parametrize(("rows", "most"), [("m", 8), ("b, 256", 4), ("300", 1)])
def test_hopper_has_few_versions_and_none_for_rows_that_cannot_be(rows, most):
    _, grafted = built(
        f"(float16[{rows}, 768] x) => (float16[{rows}, 768] y) {{ y = MatMul(x, w) }}", "emulator", w=noise(768, 768)
    )
    versions = [each for each in versions_in(grafted, "hopper") if each != "plain"]
    assert 1 <= len(versions) <= most
    assert any("few rows" in each for each in versions) == (rows == "m")


def test_the_hopper_kernels_compile_within_their_shared_memory():
    model, _ = Case("gated", "bfloat16", 2048, 72).build("emulator", None)
    versions = versions_in(opgraft.build(model, arch=[90], plan="hopper"), "hopper")
    assert any("split" in each for each in versions)
    assert any("turns" in each for each in versions)


def test_sizes_that_are_no_multiple_of_eight_get_the_plain_kernel(device):
    text = "(float16[m, k] a, float16[k, n] b) => (float16[m, n] y) { y = MatMul(a, b) }"
    model = parse(text)
    grafted = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None, plan="mma")
    for depth, columns, kernel in [(24, 16, "mma"), (23, 16, "plain"), (24, 17, "plain"), (0, 16, "plain")]:
        (step,) = checked(model, grafted, device, a=noise(5, depth), b=noise(depth, columns)).steps
        assert step.startswith(f"product, {kernel}")


def test_an_epilogue_stores_several_outputs(device):
    model, grafted = built(
        """(float16[n, 40] x) => (float16[n, 72] a, float16[n, 72] r, float[n, 72] s, float16[n, 8] y) {
            p = MatMul(x, w)  a = Add(p, bias)  r = Relu(a)  t = Tanh(p)  s = Cast<to = 1>(t)  y = MatMul(r, narrow)
        }""",
        device,
        w=noise(40, 72, scale=0.2),
        bias=noise(72),
        narrow=noise(72, 8),
    )
    assert kernels(checked(model, grafted, device, x=noise(70, 40))) == ["product", "product"]


def test_cublaslt_adds_a_bias_itself_and_leaves_the_rest_to_a_kernel(device):
    text = """(float16[b, s, 40] x, float16[b, 72, 24] z) => (float16[b, s, 24] y) {
        p = MatMul(x, w)  q = Add(p, first)  r = MatMul(q, z)  t = Add(second, r)  u = MatMul(t, v)  h = Add(u, third)
        y = Relu(h)
    }"""
    weights = {"w": weight(40, 72), "v": weight(24, 24), "first": noise(72), "second": noise(24)}
    model, grafted = built(text, device, plan="cublaslt", third=noise(24, seed=1), **weights)
    (steps,) = (plan["steps"] for plan in plans_of(grafted) if plan["label"] == "cublaslt")
    assert [len(step["buffers"]) for step in steps if "cuBLASLt" in step["label"]] == [5, 5, 5]
    if device == "cuda":
        record = checked(model, grafted, device, 4e-3, x=noise(3, 37, 40), z=noise(3, 72, 24, scale=0.1))
        assert kernels(record) == ["product", "product", "product", "pointwise"]


def test_cublaslt_keeps_the_biases_and_the_places_of_a_concats_pieces(device):
    text = """(float[n, 32, 8, 8] x) => (float[n, 32, 8, 8] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, k)  p = Conv(c, w, b)  q = Conv(c, v, d)
        j = Concat<axis = 1>(p, q)  y = Conv(j, u)
    }"""
    shapes = {"k": (32, 32, 3, 3), "w": (64, 32, 1, 1), "b": (64,), "v": (40, 32, 1, 1), "d": (40,)}
    weights = {name: noise(*shape, scale=0.1, dtype=np.float32) for name, shape in shapes.items()}
    model, grafted = built(text, device, plan="cublaslt, tf32", u=noise(32, 104, 1, 1, dtype=np.float32), **weights)
    (steps,) = (plan["steps"] for plan in plans_of(grafted) if plan["label"] == "cublaslt, tf32")
    first, second, last = (step["buffers"] for step in steps if "cuBLASLt" in step["label"])
    assert len(first) == len(second) == 5
    assert first[2] != second[2] != last[0] != first[2]
    if device == "cuda":
        checked(model, grafted, device, 4e-3, x=noise(2, 32, 8, 8, dtype=np.float32))


def test_tf32_takes_float32_products_and_their_attention_to_the_tensor_cores(device):
    model = parse(
        """(float[b, s, 64] x) => (float[b, s, 64] y) {
            q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(q, k)  e = Softmax(p)  y = MatMul(e, x)
        }""",
        20,
        10,
        w=noise(64, 64, scale=1 / 64, dtype=np.float32),
    )
    arch = [] if device == "emulator" else None
    assert sum(node.op_type == "MatMul" for node in opgraft.build(model, arch=arch).graph.node) == 3
    grafted = opgraft.build(model, arch=arch, tf32=True)
    assert versions_in(grafted, "cublaslt, tf32").count("cuBLASLt") == 1
    on_hopper = versions_in(grafted, "hopper, tf32")
    assert "cuBLASLt" not in on_hopper
    assert any(version.startswith("wgmma") for version in on_hopper)
    assert sum(np.prod(each.dims) == 64 * 64 for each in grafted.graph.initializer) == 1
    record = checked(model, grafted, device, error=5e-3, x=noise(2, 37, 64, dtype=np.float32))
    assert ("tf32" in record.plan) == ("attention, mma, 64 queries" in record.steps) == (device == "cuda")
