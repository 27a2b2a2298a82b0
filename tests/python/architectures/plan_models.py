"""Models that between them have every schedule and anchor, and every plan of every built-in in every type."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
from onnx import ModelProto

import opgraft
from examples.lidar.networks import Builder
from opgraft._model.files import load
from opgraft._model.grafts import find_grafts
from tests.python.recurrent.recurrent_layers import Layer as Recurrent
from tests.python.selecting import selecting_models
from tests.python.sequences import sequence_models
from tests.python.sparse_attention.attention_layers import Layer as Attention
from tests.python.sparse_conv.sparse_cases import Layer as Sparse
from tests.python.sparse_conv.sparse_cases import finish
from tests.support.generated import ints
from tests.support.small_models import parse

BFLOAT16 = ml_dtypes.bfloat16
GENERATED = ("expected shapes, 32-bit indices", "expected shapes, 64-bit indices", "any shapes and addresses")
FLOATS = ["float16", "bfloat16", "float", "double"]
TYPES = [*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool"]

SCAN = """(bfloat16[b, c] start, bfloat16[t, b, c] x) => (bfloat16[b, c] last, bfloat16[t, b, c] y) {
    last, y = Scan(start, x) <num_scan_inputs=1, body = step (bfloat16[] h, bfloat16[] now)
        => (bfloat16[] next, bfloat16[] out) { next = Add(h, now)  out = Tanh(next) }> }"""


@dataclass(frozen=True)
class Case:
    model: ModelProto
    plans: tuple[str, ...]
    """How the labels of its plans start."""
    builtin: str = ""
    tf32: bool = False
    has_half_attention: bool = False
    """Its fast kernels need sm_80, so a build for an older GPU has one more plan."""
    capacity: int | None = None
    has_mma_on_turing: bool = False
    is_quantised: bool = False

    def programs(self, architectures):
        grafted = opgraft.build(self.model, op_types="*", arch=architectures, tf32=self.tf32, capacity=self.capacity)
        return [graft.program for graft in find_grafts(load(grafted))]


def generated(text, dtype):
    constants = {"one": ints(1), "axis": np.array(1)}
    used = {name: array for name, array in constants.items() if f" {name})" in text}
    return Case(parse(text.replace("T[", f"{dtype}["), 22, 10, **used), GENERATED)


def most_reductions():
    """As many as one kernel takes, which is the most shared memory that it can need."""
    chain = " ".join(f"m{k} = ReduceMax(t{k}, one)  t{k + 1} = Sub(t{k}, m{k})" for k in range(12))
    return f"(T[r, 16384] t0) => (T[r, 16384] t12) {{ {chain} }}"


# The models of each schedule, and the types whose device code differs in it.
SCHEDULES = {
    "pointwise": ("(T[r, c] x, T[c] b, bool[r, c] m) => (T[r, c] y) { y = Where(m, x, b) }", TYPES),
    "arithmetic": (
        "(T[n] x, T[n] b) => (T[n] y) { g = Gelu(x)  p = Pow(g, b)  r = Mod<fmod=1>(p, b)  y = Min(r, x) }",
        FLOATS,
    ),
    "gather": ("(T[r, 64] x, int64[n] i) => (T[n, 64] y) { y = Gather(x, i) }", ["float16"]),
    "transpose": ("(T[r, c] x) => (T[c, r] y) { y = Transpose(x) }", ["uint8", "bfloat16", "float", "double"]),
    "sampler": ("(T[b, c, h, w] x, T[b, p, q, 2] g) => (T[b, c, p, q] y) { y = GridSample(x, g) }", ["float"]),
    "boxes": (
        "(T[b, 8, h, w] x, T[k, 4] boxes, int64[k] i) => (T[k, 8, 1, 1] y) { y = RoiAlign(x, boxes, i) }",
        ["float16"],
    ),
    "windows": (
        "(T[b, 4, h, w] x) => (T[b, 4, ?, ?] y) { y = MaxPool<kernel_shape=[2, 2]>(x) }",
        ["float16", "double"],
    ),
    "sliding windows": (
        "(T[b, 4, 16, 16] x) => (T[b, 4, 16, 16] y) { y = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(x) }",
        ["float16"],
    ),
    "halves in pairs": (
        """(T[b, h, w, 8] x) => (T[b, ?, ?, 8] y) {
            t = Transpose<perm=[0, 3, 1, 2]>(x)  p = MaxPool<kernel_shape=[3, 3]>(t)
            y = Transpose<perm=[0, 2, 3, 1]>(p)
        }""",
        ["float16", "bfloat16"],
    ),
    "variance": ("(T[r, 300000] x) => (T[r, 300000] y) { y = MeanVarianceNormalization<axes=[1]>(x) }", ["float"]),
    "rows": ("(T[r, c] x) => (T[r, c] y) { y = Softmax(x) }", FLOATS),
    "reduced rows": ("(T[r, c] x) => (T[r, 1] y) { y = ReduceMax(x, one) }", ["int8", "uint32", "int64", "bool"]),
    "most reductions": (most_reductions(), ["double"]),
    "columns": ("(T[b, n, c] x) => (T[b, n, c] y) { y = Softmax<axis=1>(x) }", ["float16", "double"]),
    "scanned rows": ("(T[r, c] x) => (T[r, c] y) { y = CumSum(x, axis) }", ["bfloat16", "int64"]),
    "scanned columns": ("(T[b, n, c] x) => (T[b, n, c] y) { y = CumSum(x, axis) }", ["float"]),
    **{
        f"scatter {reduction}": (
            f"(T[r, c] x, int64[n, 1] i, T[n, c] u) => (T[r, c] y) {{ y = ScatterND<reduction={reduction}>(x, i, u) }}",
            types,
        )
        for reduction, types in {
            '"add"': ["float", "double", "int64"],
            '"max"': ["float", "int32", "uint64"],
            '"mul"': ["double"],
        }.items()
    },
}


def anchored(text, dtype, plans):
    model = parse(text.replace("T[", f"{dtype}["), 22, 10)
    is_free = any(size.dim_param for each in model.graph.input for size in each.type.tensor_type.shape.dim)
    large = ("large",) * is_free
    if dtype == "float" and "cublaslt" in plans:
        return Case(model, ("cublaslt", GENERATED[0], *large, *GENERATED[1:]))
    if dtype == "float":
        return Case(model, GENERATED)
    facts = {"has_half_attention": "Softmax" in text, "has_mma_on_turing": "Conv" in text and dtype == "float16"}
    return Case(model, (*plans, *large, *GENERATED[1:]), **facts)


def product(rows, depth, columns):
    ends = f"(T[{rows}, {depth}] x, T[{depth}, {columns}] w) => (T[{rows}, {columns}] y)"
    return f"{ends} {{ p = MatMul(x, w)  y = Relu(p) }}"


def attention(b, s, t, head, is_projected=False):
    inputs = f"T[{b}, 2, {s}, {head}] q, T[{b}, 2, {t}, {head}] k, T[{b}, 2, {t}, {head}] v, T[{b}, 1, {s}, {t}] mask"
    return f"""({inputs}{f", T[{head}, {head}] w" * is_projected}) => (T[{b}, 2, {s}, {head}] y) {{
        kt = Transpose<perm=[0, 1, 3, 2]>(k)  p = MatMul(q, kt)  m = Add(p, mask)  a = Softmax(m)
        {"o = MatMul(a, v)  y = MatMul(o, w)" if is_projected else "y = MatMul(a, v)"} }}"""


GATED = """(T[m, 2048] x, T[2048, 5632] v, T[2048, 5632] w) => (T[m, 5632] y) {
    g = MatMul(x, v)  s = Sigmoid(g)  u = MatMul(x, w)  y = Mul(s, u) }"""
CONVOLUTIONS = """(T[1, 32, 14, 14] x, T[32, 1, 3, 3] v, T[32, 32, 3, 3] w) => (T[1, 32, 10, 10] y) {
    d = Conv<group=32>(x, v)  y = Conv(d, w) }"""
PRODUCT_PLANS, ATTENTION_PLANS = ("hopper", "cublaslt", "mma"), ("hopper", "mma")
# Free sizes give a kernel all its versions. Fixed ones give it one or two, which compile quickly.
ANCHORS = {
    "product": (product("m", 768, 3072), ["float16", "bfloat16", "float"], PRODUCT_PLANS),
    "gated product": (GATED, ["float16"], PRODUCT_PLANS),
    "convolutions": (CONVOLUTIONS, ["float16", "bfloat16"], ("hopper", "mma")),
    "split product": (product(16, 4096, 512), ["float16"], PRODUCT_PLANS),
    **{
        f"dense attention {head}": (attention("b", "s", "t", head), types, ATTENTION_PLANS)
        for head, types in {64: ["float16", "float"], 128: ["bfloat16"], 256: ["float16"]}.items()
    },
    "prefill": (attention(1, 64, 64, 32), ["float16"], ATTENTION_PLANS),
    "decode and prefill": (attention(1, "s", 1024, 32), ["bfloat16"], ATTENTION_PLANS),
    "projected attention": (attention(1, 64, 64, 32, is_projected=True), ["float16"], PRODUCT_PLANS),
}


def sparse_network(dtype, channels, index_type):
    """Has every kernel that is no convolution. The widths choose among the convolutions' shapes."""
    net = Builder(dtype, index_type=index_type)
    fine = net.norm_relu(net.submanifold(net.input(5, (9, 10, 11)), channels[0]))
    coarse = net.strided(fine, channels[1], 2, 2)
    joined = net.concat(net.inverse(coarse, fine, channels[0], 2, 2), fine)
    return finish(net, net.rowwise("Relu", joined), dense=2)


def sparse_cases():
    for dtype, channels, index_type, tf32 in [
        (np.float16, (16, 128), np.int32, False),
        (BFLOAT16, (32, 64), np.int64, False),
        (np.float32, (16, 40), np.int32, False),
        (np.float32, (16, 40), np.int32, True),
    ]:
        plans = ("mma", "plain") if dtype is np.float32 else ("hopper", "mma", "plain")
        name = f"{np.dtype(dtype).name}{' tf32' * tf32}"
        yield f"sparse network {name}", Case(sparse_network(dtype, channels, index_type), plans, "sparse_conv", tf32)
        if not tf32:
            yield (
                f"sparse pool {name}",
                Case(Sparse("pool", dtype=dtype, index_type=index_type).model(), ("plain",), "sparse_conv"),
            )
    # Its weights go round a ring, where the others' stay in shared memory.
    wide = Sparse("submanifold", channels=(128, 128), dtype=np.float16)
    yield "sparse wide float16", Case(wide.model(), ("hopper", "mma", "plain"), "sparse_conv")


def recurrent_cases():
    lstm = Recurrent("LSTM", width=8, optional="b lengths initial_h initial_c", outputs="y y_h y_c")
    both_ways = {"direction": "bidirectional"}
    for layer, plans, tf32 in [
        (replace(lstm, dtype="float16", hidden=128), ("mma", "cluster", "block"), False),
        (replace(lstm, dtype="float16", hidden=1024, constant_weights=False), ("cudnn", "hopper", "grid"), False),
        (Recurrent("GRU", "bfloat16", 128, attributes=both_ways), ("cluster", "block"), False),
        (Recurrent("RNN", "bfloat16", 1024, attributes=both_ways), ("cudnn", "mma", "cluster", "grid"), False),
        (replace(lstm, dtype="bfloat16", hidden=1400, constant_weights=False), ("cudnn", "hopper", "grid"), False),
        (Recurrent("GRU", "float32", 96), ("cluster", "grid"), False),
        (replace(lstm, dtype="float32", hidden=30), ("block",), False),
        (replace(lstm, dtype="float32", hidden=600), ("cudnn", "grid"), False),
        (replace(lstm, dtype="float32", hidden=64), ("cluster", "block"), True),
        (Recurrent("GRU", "float32", 600, attributes={"linear_before_reset": 1}), ("cudnn", "grid"), True),
        (replace(lstm, dtype="float64", hidden=200), ("cudnn",), False),
    ]:
        name = f"recurrent {layer.op_type} {layer.hidden} {layer.dtype}{' tf32' * tf32}"
        yield name, Case(layer.model, (*plans, "plain"), "recurrent", tf32)


def attention_cases():
    # Heads of 128 and 256 need the most shared memory.
    for layer in [
        Attention(head_size=128, block=64, rotary_pairs=64),
        Attention(head_size=256, block=128, dtype=BFLOAT16, packed=True),
        Attention(head_size=48, rotary_pairs=16, interleaved=True),
        Attention(head_size=40, dtype=np.float32, rotary_pairs=8),
    ]:
        plans = ("plain",) if layer.dtype is np.float32 else ("decode", "hopper", "mma", "plain")
        yield (
            f"attention {layer.head_size} {np.dtype(layer.dtype).name}",
            Case(layer.model(), plans, "sparse_attention"),
        )


def selecting_cases():
    voxels = selecting_models.call("VoxelGeneratorPlugin", selecting_models.PILLARS)
    chain = f"""(float[b, n, 4] points, int32[b] counts, bool[k] like) => (float[b, 6, 35, k] top, int64[1, ?] at) {{
        features, cells, found = {voxels}(points, counts)  k = Shape(like)  top, places = TopK(features, k)
        sizes = Unique(found)  at = NonZero(sizes) }}"""
    yield "selecting chain", Case(parse(chain), ("linked",))
    for dtype in ("float16", "double", "int8"):
        chain = f"""({dtype}[n, 3] x, bool[n] keep) => ({dtype}[?, 1] y) {{
            rows = Compress<axis=0>(x, keep)  kinds = Unique<axis=0>(rows)  y, at = TopK(kinds, one) }}"""
        yield f"selecting rows {dtype}", Case(parse(chain, one=ints(1)), ("linked",))
    chain = """(int32 start, int32 limit, bool[n] keep, int64[1] k) => (int32[?] y) {
        steps = Range(start, limit, start)  kept = Compress(steps, keep)  y, at = TopK(kept, k) }"""
    yield "selecting from data", Case(parse(chain), ("linked",), capacity=100)
    standard = "(float[b, n, 4] x, float[b, c, n] s) => (int64[?, 3] y) { y = NonMaxSuppression(x, s, most) }"
    for name, model in {
        "standard": parse(standard, most=ints(1000)),
        "efficient float16": selecting_models.efficient("float16"),
        "batched": selecting_models.batched(),
        "batched rotated": selecting_models.batched(5),
        "rotated": selecting_models.rotated(),
    }.items():
        yield f"suppression {name}", Case(model, ("plain",))


def quantised_cases():
    integers = "(uint8[40, 64] a, int8[64, 48] b, uint8 z) => (int32[40, 48] y) { y = MatMulInteger(a, b, z) }"
    yield "integer product", Case(parse(integers), ("mma", *GENERATED[::2]), is_quantised=True)
    free = "(int8[m, k] a, uint8[k, n] b, uint8[n] z) => (int32[m, n] y) { y = MatMulInteger(a, b, , z) }"
    plans = ("mma", GENERATED[0], "large", *GENERATED[1:])
    yield "integer product of free sizes", Case(parse(free), plans, is_quantised=True)
    for dtype, rows, large in [("float16", 20, ()), ("bfloat16", "m", ("large",))]:
        packed = parse(
            f"""({dtype}[{rows}, 64] a, uint8[8, 2, 16] b, {dtype}[16] s) => ({dtype}[{rows}, 8] y) {{
                y = com.microsoft.MatMulNBits<K=64, N=8, block_size=32>(a, b, s) }}"""
        )
        packed.opset_import.add(domain="com.microsoft", version=1)
        yield (
            f"packed product {dtype}",
            Case(packed, (*("hopper", "cublaslt") * (rows == "m"), "mma", *large, *GENERATED[1:]), is_quantised=True),
        )


def sequence_cases():
    for name, model in {
        "stft float": sequence_models.stft(400, 160),
        "dft double": parse("(double[a, n, 2] x) => (double[a, n, 2] y) { y = DFT(x) }", 20),
        "linear attention 16": sequence_models.linear_attention(16, 16),
        "linear attention 512": sequence_models.linear_attention(512, 128, "bfloat16"),
        "selective scan 16": sequence_models.selective_scan(16),
        "selective scan 256": sequence_models.selective_scan(256, "float16"),
    }.items():
        yield name, Case(model, ("plain",))


CASES = {
    **{
        f"{name} {dtype}".replace('"', ""): generated(text, dtype)
        for name, (text, types) in SCHEDULES.items()
        for dtype in types
    },
    # Where sizes are known to need 64 bits, that plan gets every version of a kernel.
    **{
        f"huge softmax {shape}": replace(
            generated(f"(T[{shape}] x) => (T[{shape}] y) {{ y = Softmax<axis=1>(x) }}", "float16"), plans=GENERATED[1:]
        )
        for shape in ("1048576,4097", "32,134217728", "4096,64,16384")
    },
    **{
        f"{name} {dtype}": anchored(text, dtype, plans)
        for name, (text, types, plans) in ANCHORS.items()
        for dtype in types
    },
    "stepwise scan bfloat16": Case(parse(SCAN), ("scan",)),
    **dict(sparse_cases()),
    **dict(recurrent_cases()),
    **dict(attention_cases()),
    **dict(quantised_cases()),
    **dict(sequence_cases()),
    **dict(selecting_cases()),
}
