"""Every attention kernel against float64, over odd sizes and masks. The labels of the steps prove which one ran."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
from dense_models import assert_close, ran
from onnx import TensorProto, helper

import opgraft
from opgraft import _core
from tests.support.small_models import parse

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
PLANS = {"plain": "expected", "mma": "mma", "hopper": "hopper", "large": "large"}


@dataclass(frozen=True)
class Layer:
    """Attention with free lengths. `mask` is the shape of what is added to the scores, over b, h, s and t."""

    head: int
    value: int
    key_heads: int = 2
    group: int = 1
    mask: str = ""
    type: str = "float16"
    guarded: bool = True
    """Whether a softmax of NaN is replaced with zeros."""
    shared_keys: bool = False
    """Whether all sequences have the same keys and values."""
    tf32: bool = False

    @property
    def heads(self):
        return self.key_heads * self.group

    @property
    def dtype(self):
        return {"float16": np.float16, "bfloat16": BFLOAT16, "float": np.float32}[self.type]

    def build(self, device, plan):
        if plan == "hopper" and _core.gpus()[0].architecture != 90:
            pytest.skip("needs a Hopper GPU")
        kind, batch = self.type, 1 if self.shared_keys else "b"
        mask = f", {kind}[{self.mask.replace('h', str(self.heads))}] mask" if self.mask else ""
        repeated = "".join(
            f"{x}1 = Unsqueeze({x}, two)  {x}2 = Expand({x}1, copies)  {x}3 = Reshape({x}2, {x}_shape) " for x in "kv"
        )
        text = f"""({kind}[b, {self.heads}, s, {self.head}] q, {kind}[{batch}, {self.key_heads}, t, {self.head}] k,
             {kind}[{batch}, {self.key_heads}, t, {self.value}] v{mask}) => ({kind}[b, {self.heads}, s, {self.value}] y)
            <int64[1] two = {{2}}, int64[5] copies = {{1, 1, {self.group}, 1, 1}},
             int64[4] k_shape = {{0, {self.heads}, -1, {self.head}}},
             int64[4] v_shape = {{0, {self.heads}, -1, {self.value}}}> {{
            {repeated}  kt = Transpose<perm = [0, 1, 3, 2]>(k3)  p = MatMul(q, kt)  x = Mul(p, scale)
            {"m = Add(x, mask)  w = Softmax(m)" if self.mask else "w = Softmax(x)"}
            {"n = IsNaN(w)  g = Where(n, zero, w)  y = MatMul(g, v3)" if self.guarded else "y = MatMul(w, v3)"}
        }}"""
        constants = {"scale": np.array(0.125, self.dtype), "zero": np.array(0, self.dtype)}
        model, arch = parse(text, 20, 10, **constants), [] if device == "emulator" else None
        return opgraft.build(model, op_types=["*"], arch=arch, plan=PLANS.get(plan, plan), tf32=self.tf32)

    def feeds(self, b, s, t):
        rng = np.random.default_rng([b, s, t])
        batch = 1 if self.shared_keys else b
        feeds = {
            "q": rng.standard_normal((b, self.heads, s, self.head)) * 8 / self.head**0.5,
            "k": rng.standard_normal((batch, self.key_heads, t, self.head)),
            "v": rng.standard_normal((batch, self.key_heads, t, self.value)),
        }
        if self.mask:
            sizes = {"b": b, "h": self.heads, "s": s, "t": t, "1": 1}
            feeds["mask"] = patchwork(rng, [sizes[axis] for axis in self.mask.split(",")])
        return {name: each.astype(self.dtype) for name, each in feeds.items()}

    def expected(self, feeds):
        wide = {name: each.astype(np.float64) for name, each in feeds.items()}
        keys, values = (np.repeat(wide[name], self.group, axis=1) for name in "kv")
        scores = wide["q"] @ keys.swapaxes(2, 3) / 8 + wide.get("mask", 0)
        with np.errstate(invalid="ignore"):
            weights = np.exp(scores - scores.max(axis=3, keepdims=True))
            weights /= weights.sum(axis=3, keepdims=True)
        return (np.nan_to_num(weights) if self.guarded else weights) @ values

    def check(self, grafted, device, feeds):
        """Returns the versions of the kernels that ran."""
        outputs, record = ran(grafted, device, feeds)
        got, expected = outputs["y"].astype(np.float64), self.expected(feeds)
        where = f"q {feeds['q'].shape}, k {feeds['k'].shape}: {record.steps}"
        assert np.array_equal(np.isnan(got), np.isnan(expected)), where
        error = {"float16": 2e-3, "bfloat16": 1.2e-2, "float": 2e-3 if self.tf32 else 1e-5}[self.type]
        assert_close(np.nan_to_num(got), np.nan_to_num(expected), error)
        return {step.removeprefix("attention, ") for step in record.steps if step.startswith("attention, ")}


def patchwork(rng, shape):
    """Squares of 64 that are clear, hidden or a mixture with biases, and a row that sees nothing."""
    *outer, rows, keys = shape
    squares = rng.integers(4, size=(*outer, -(-rows // 64), -(-keys // 64)))
    kinds = squares.repeat(64, axis=-2).repeat(64, axis=-1)[..., :rows, :keys]
    mixture = np.where(rng.random(shape) < 0.3, -np.inf, rng.standard_normal(shape))
    mask = np.select([kinds == 0, kinds == 1], [0, mixture], -np.inf)
    if rows > 1:
        mask[-1, -1, rows // 2] = -np.inf
    return mask


def on_gpu(*arguments):
    return pytest.param("cuda", *arguments, marks=pytest.mark.gpu)


MASKED = Layer(24, 40, key_heads=1, group=3, mask="b,1,s,t")
BARE = Layer(64, 64, key_heads=1)
IN_TF32 = replace(MASKED, type="float", tf32=True)
MMA, DECODE, WIDE, MERGE = "mma, 64 queries", "decode", "decode, wide", "merging the splits"


@pytest.mark.parametrize(
    ("layer", "plan", "sizes", "versions"),
    [
        (MASKED, "plain", [(2, 70, 201), (1, 1, 1)], {"plain"}),
        (Layer(70, 133, key_heads=1, mask="b,1,1,t", type="float", guarded=False), "plain", [(3, 5, 190)], {"plain"}),
        (MASKED, "mma", [(1, 70, 201), (2, 1, 3), (1, 7, 300)], {MMA, DECODE, MERGE}),
        (Layer(16, 16, type="bfloat16", shared_keys=True), "mma", [(2, 17, 130), (1, 2, 70)], {MMA, DECODE}),
        (MASKED, "large", [(1, 70, 131), (1, 7, 300)], {MMA, DECODE, MERGE}),
        (IN_TF32, "cublaslt, tf32", [(1, 70, 75), (1, 7, 300)], {MMA, DECODE, MERGE}),
    ],
    ids=["plain", "plain float32", "mma", "mma bfloat16", "64-bit indices", "tf32"],
)
def test_in_the_emulator(layer, plan, sizes, versions):
    grafted = layer.build("emulator", plan)
    assert set().union(*(layer.check(grafted, "emulator", layer.feeds(*each)) for each in sizes)) == versions


SWEEP = [
    BARE,
    MASKED,
    Layer(16, 16, mask="b,1,1,t", guarded=False),
    Layer(32, 32, mask="1,h,s,t", type="bfloat16"),
    Layer(64, 64, group=4, mask="1,1,s,t"),
    Layer(80, 80, group=2, mask="b,h,s,t"),
    Layer(128, 128, mask="b,1,s,t", type="bfloat16", shared_keys=True),
    Layer(192, 128, key_heads=1, group=5),
    Layer(256, 256, mask="b,1,s,t"),
]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("layer", "plan"),
    [
        *itertools.product(SWEEP, PLANS),
        *((replace(layer, type="float", tf32=True), "cublaslt, tf32") for layer in SWEEP if layer.head <= 128),
    ],
    ids=lambda each: f"head{each.head}-group{each.group}" if isinstance(each, Layer) else each,
)
def test_odd_sizes(layer, plan):
    grafted = layer.build("cuda", plan)
    rng = np.random.default_rng(layer.head)
    sizes = [(1, 1, 1), (1, 1, 2051), (3, 16, 700), (1, 65, 129), (2, 49, 49), (1, 70, 2200)]
    sizes += [(int(rng.integers(1, 4)), *map(int, rng.integers(1, 400, 2))) for _ in range(4)]
    # Enough to fill an H100, in blocks of one warpgroup and of several.
    sizes += [(900 // layer.heads, 40, 67), (132 // layer.heads, 760, 130), (90 // layer.heads, 515, 513)]
    # A block of the decode kernel for each multiprocessor, and for every third.
    sizes += [(100 // layer.key_heads, 1, 333), (40 // layer.key_heads, 3, 1030)]
    versions = set().union(*(layer.check(grafted, "cuda", layer.feeds(*each)) for each in sizes))
    wanted = {
        "plain": {"plain"},
        "mma": {MMA, DECODE, MERGE},
        "large": {MMA, DECODE, MERGE},
        "cublaslt, tf32": {MMA, DECODE, MERGE},
        "hopper": {"wgmma, keys shared", "wgmma, one warpgroup", DECODE, WIDE, MERGE},
    }[plan]
    assert versions >= wanted
    assert plan == "plain" or "plain" not in versions


@pytest.mark.parametrize(("device", "plan"), [("emulator", "mma"), on_gpu("mma"), on_gpu("hopper")])
@pytest.mark.parametrize("queries", [2, 20])
def test_scores_that_outgrow_the_running_maximum(device, plan, queries):
    """A tile is first weighed against the maximum of earlier tiles, which these scores pass by far."""
    grafted = BARE.build(device, plan)
    for ramp in (np.linspace(0, 60, 256), np.linspace(60, 0, 256)):
        feeds = BARE.feeds(1, queries, 256)
        feeds["q"][..., 0], feeds["k"][..., 0] = 8, ramp
        assert "plain" not in BARE.check(grafted, device, feeds)


@pytest.mark.parametrize(("device", "plan"), [("emulator", "plain"), ("emulator", "mma"), on_gpu("hopper")])
def test_low_scores_count_in_a_row_that_has_no_higher(device, plan):
    layer = Layer(16, 16, key_heads=1, mask="b,1,1,t", type="bfloat16")
    feeds = layer.feeds(2, 20, 200)
    feeds["mask"][0] = -3e38  # equal weights, though its product with log2(e) is infinite
    feeds["mask"][1, ..., :128], feeds["mask"][1, ..., 128:] = -30080, -29952  # on either side of what hides a key
    feeds["q"][1, ..., 0], feeds["k"][1, :, :128, 0], feeds["k"][1, :, 128:, 0] = 32, 32, 0
    layer.check(layer.build(device, plan), device, feeds)


@pytest.mark.gpu
def test_32768_tokens_take_little_scratch_and_give_the_same_bits_twice():
    layer = Layer(64, 64, key_heads=1, mask="b,1,1,t")
    grafted, feeds = (
        layer.build("cuda", "mma" if _core.gpus()[0].architecture != 90 else "hopper"),
        layer.feeds(1, 32768, 32768),
    )
    outputs, record = ran(grafted, "cuda", feeds)
    assert record.scratch_bytes < 32768
    assert_close(outputs["y"][:, :, ::509], layer.expected(feeds | {"q": feeds["q"][:, :, ::509]}))
    assert np.array_equal(ran(grafted, "cuda", feeds)[0]["y"], outputs["y"])
