"""The workloads, each with its name on the page and its counterpart in PyTorch."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..harness.workload import Workload

LEVELS = [(100, 100), (50, 50), (25, 25), (13, 13)]
"""The heights and widths of deformable attention's feature maps."""
BINS = 7
"""Down and across each of RoiAlign's boxes."""

_SUMS = 1e-5
_SAMPLES = 1e-4  # a position in an image is itself rounded
_FEW_SAMPLES = 2e-3  # the same, in rows so short that some are close to 0


@dataclass(frozen=True)
class Case:
    title: str
    formula: str
    """The same function in PyTorch, by its name in `formulas.FORMULAS`."""
    workload: Workload
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    """These inputs are uniform."""
    given: dict[str, NDArray[Any]] = field(default_factory=dict)
    """These have given values. The others are standard normal."""
    float32_tolerance: float = 1e-6


def _noise(size: int, seed: int) -> NDArray[np.float16]:
    return np.random.default_rng(seed).standard_normal(size).astype(np.float16)


def _half(value: float) -> NDArray[np.float16]:
    return np.array(value, np.float16)


def _ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _boxes(count: int) -> NDArray[np.float32]:
    random = np.random.default_rng(count)
    corners = random.uniform(0, 1, (count, 2))
    return np.hstack([corners, corners + random.uniform(0.2, 0.6, (count, 2))]).astype(np.float32)


def _one_hot(batch: int) -> Case:
    return Case(
        f"OneHot, int64 [{batch}, 314721], depth 32",
        "one_hot",
        Workload(
            "(int64[B,N] i) => (float[B,N,32] y) { y = OneHot(i, depth, values) }",
            {"B": batch, "N": 314721},
            {"depth": np.array(32, np.int64), "values": np.array([0, 1], np.float32)},
        ),
        ranges={"i": (0, 32)},
    )


def _softmax(rows: int, width: int) -> Case:
    return Case(
        f"Softmax, [{rows}, {width}]",
        "softmax",
        Workload("(float16[R,W] x) => (float16[R,W] y) { y = Softmax(x) }", {"R": rows, "W": width}),
    )


def _layer_norm(rows: int, width: int) -> Case:
    return Case(
        f"Layer norm, [{rows}, {width}]",
        "layer_norm",
        Workload(
            f"(float16[R,{width}] x) => (float16[R,{width}] y) {{ y = LayerNormalization(x, w, b) }}",
            {"R": rows},
            {"w": _noise(width, seed=0), "b": _noise(width, seed=1)},
        ),
    )


def _deformable_attention() -> Case:
    """Multi-scale deformable attention as PyTorch exports it: 8 heads of 32, 4 levels, 4 points."""
    weights: dict[str, NDArray[Any]] = {
        "cuts": _ints(*(height * width for height, width in LEVELS)),
        "two": np.array(2, np.float32),
        "one": np.array(1, np.float32),
        "last": _ints(-1),
        "points_xy": _ints(4, 2),
        "unit": _ints(1),
        "taps": _ints(16),
        "channels": _ints(256),
    }
    levels = ""
    for n, (height, width) in enumerate(LEVELS):
        weights |= {f"image_dims{n}": _ints(-1, 32, height, width), f"level{n}": np.array(n, np.int64)}
        levels += f"""
            t{n} = Transpose<perm=[0,2,3,1]>(v{n})  image{n} = Reshape(t{n}, image_dims{n})
            g{n} = Gather<axis=3>(grids, level{n})  gt{n} = Transpose<perm=[0,2,1,3,4]>(g{n})
            grid{n} = Reshape(gt{n}, grid_dims)  s{n} = GridSample(image{n}, grid{n})"""
    return Case(
        "Deformable attention, float32, 2 x 13,294 queries",
        "deformable_attention",
        Workload(
            f"""(float[B,13294,8,32] value, float[B,Q,8,4,4,2] where, float[B,Q,8,4,4] weight) => (float[B,Q,256] y) {{
            v0, v1, v2, v3 = Split<axis=1>(value, cuts)  twice = Mul(where, two)  grids = Sub(twice, one)
            q = Shape<start=1, end=2>(where)  grid_dims = Concat<axis=0>(last, q, points_xy)
            weight_dims = Concat<axis=0>(last, unit, q, taps)  out_dims = Concat<axis=0>(last, channels, q)
            {levels}
            samples = Concat<axis=3>(s0, s1, s2, s3)  wt = Transpose<perm=[0,2,1,3,4]>(weight)
            w = Reshape(wt, weight_dims)  p = Mul(samples, w)  s = ReduceSum<keepdims=0>(p, last)
            o = Reshape(s, out_dims)  y = Transpose<perm=[0,2,1]>(o)
        }}""",
            {"B": 2, "Q": 13294},
            weights,
        ),
        ranges={"where": (0, 1), "weight": (0, 1)},
        float32_tolerance=_SAMPLES,
    )


def _roi_align(sides: tuple[int, int]) -> Case:
    """As in a detector's second stage. With `sampling_ratio=0`, a bin takes a sample for each pixel that it spans."""
    random = np.random.default_rng(0)
    extents = random.uniform(*sides, (1000, 2))
    corners = random.uniform(0, np.array([304, 200]) - extents)
    return Case(
        f"RoiAlign, `sampling_ratio=0`, float32, 1,000 boxes of {sides[0]} to {sides[1]} pixels",
        "roi_align",
        Workload(
            f"""(float[B,256,H,W] x, float[N,4] boxes, int64[N] images) => (float[N,256,{BINS},{BINS}] y) {{
                y = RoiAlign<output_height={BINS}, output_width={BINS}, sampling_ratio=0>(x, boxes, images)
            }}""",
            {"B": 2, "H": 200, "W": 304, "N": len(corners)},
        ),
        ranges={"images": (0, 2)},
        given={"boxes": np.hstack([corners, corners + extents]).astype(np.float32)},
        float32_tolerance=_FEW_SAMPLES,
    )


def _pool(formula: str, title: str, node: str, shape: list[int], side: int, *, channels_last: bool = False) -> Case:
    """With `channels_last`, it is the kernel that a graft has between two convolutions. The result is a square."""
    batch, channels, height, width = shape
    if channels_last:
        x, y = f"B,{height},{width},{channels}", f"B,{side},{side},{channels}"
        nodes = f"t = Transpose<perm=[0,3,1,2]>(x)  p = {node}(t)  y = Transpose<perm=[0,2,3,1]>(p)"
    else:
        x, y, nodes = f"B,{channels},{height},{width}", f"B,{channels},{side},{side}", f"y = {node}(x)"
    return Case(
        f"{title}, {shape}{', channels last' * channels_last}",
        formula + "_nhwc" * channels_last,
        Workload(f"(float16[{x}] x) => (float16[{y}] y) {{ {nodes} }}", {"B": batch}),
    )


def _group_norm(shape: list[int], *, channels_last: bool = False) -> Case:
    """As PyTorch exports it."""
    batch, channels, height, width = shape
    source, result = ("t", "z") if channels_last else ("x", "y")
    nodes = f"""g = Reshape({source}, groups)  n = InstanceNormalization(g, ones, zeros)  dims = Shape({source})
        r = Reshape(n, dims)  m = Mul(r, w)  a = Add(m, b)  s = Sigmoid(a)  {result} = Mul(a, s)"""
    if channels_last:
        nodes = f"t = Transpose<perm=[0,3,1,2]>(x)  {nodes}  y = Transpose<perm=[0,2,3,1]>(z)"
    axes = f"B,H,W,{channels}" if channels_last else f"B,{channels},H,W"
    return Case(
        f"Group norm with 32 groups and SiLU, {shape}{', channels last' * channels_last}",
        "group_norm_silu" + "_nhwc" * channels_last,
        Workload(
            f"(float16[{axes}] x) => (float16[{axes}] y) {{ {nodes} }}",
            {"B": batch, "H": height, "W": width},
            {
                "groups": _ints(0, 32, -1),
                "ones": np.ones(32, np.float16),
                "zeros": np.zeros(32, np.float16),
                "w": _noise(channels, seed=0).reshape(-1, 1, 1),
                "b": _noise(channels, seed=1).reshape(-1, 1, 1),
            },
        ),
    )


_HALVING = "max_pool_3", "MaxPool, 3 x 3 with stride 2", "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
_WIDENING = "max_pool_5", "MaxPool, 5 x 5", "MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>"
_SMOOTHING = "average_pool", "AveragePool, 3 x 3", "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>"
_SQUEEZING = "global_pool", "GlobalAveragePool", "GlobalAveragePool"

CASES = {
    **{f"one_hot_b{batch}": _one_hot(batch) for batch in (1, 128, 256)},
    "vector_add": Case(
        "Add, float32, 2^26 elements",
        "add",
        Workload("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }", {"N": 1 << 26}),
    ),
    "softmax_4096": _softmax(16384, 4096),
    "softmax_197": _softmax(151296, 197),
    "softmax_131072": _softmax(512, 131072),
    "layer_norm_4096": _layer_norm(16384, 4096),
    "layer_norm_384": _layer_norm(131072, 384),
    "add_rms_norm": Case(
        "Add and RMS norm, [16384, 4096]",
        "add_rms_norm",
        Workload(
            """(float16[R,4096] x, float16[R,4096] r) => (float16[R,4096] s, float16[R,4096] y) {
            s = Add(x, r)  f = Cast<to=1>(s)  p = Pow(f, two)  m = ReduceMean(p, last)  e = Add(m, epsilon)
            q = Sqrt(e)  n = Div(f, q)  h = Cast<to=10>(n)  y = Mul(h, w)
        }""",
            {"R": 16384},
            {
                "two": np.array(2, np.float32),
                "last": _ints(-1),
                "epsilon": np.array(1e-6, np.float32),
                "w": _noise(4096, seed=0),
            },
        ),
    ),
    "bias_gelu": Case(
        "Bias and GELU, [16384, 3072]",
        "bias_gelu",
        Workload(
            """(float16[R,3072] x) => (float16[R,3072] y) {
            s = Add(x, b)  d = Div(s, root)  e = Erf(d)  p = Add(e, one)  m = Mul(s, p)  y = Mul(m, half)
        }""",
            {"R": 16384},
            {"b": _noise(3072, seed=0), "root": _half(2**0.5), "one": _half(1), "half": _half(0.5)},
        ),
    ),
    "rope": Case(
        "Rotary embedding, [4, 32, 4096, 128]",
        "rope",
        Workload(
            """(float16[B,32,S,128] x, float16[S,128] cos, float16[S,128] sin) => (float16[B,32,S,128] y) {
            a, b = Split<axis=-1, num_outputs=2>(x)  n = Neg(b)  t = Concat<axis=-1>(n, a)
            p = Mul(x, cos)  q = Mul(t, sin)  y = Add(p, q)
        }""",
            {"B": 4, "S": 4096},
        ),
    ),
    "nchw_to_nhwc": Case(
        "Transpose to channels last, [64, 96, 112, 112]",
        "nchw_to_nhwc",
        Workload(
            "(float16[B,96,H,W] x) => (float16[B,H,W,96] y) { y = Transpose<perm=[0,2,3,1]>(x) }",
            {"B": 64, "H": 112, "W": 112},
        ),
    ),
    "resize": Case(
        "Linear Resize by 4, float32 [32, 32, 44, 50]",
        "resize",
        Workload(
            """(float[B,32,44,50] x) => (float[B,32,176,200] y) { y = Resize<mode="linear">(x, , by) }""",
            {"B": 32},
            {"by": np.array([1, 1, 4, 4], np.float32)},
        ),
    ),
    "reduce_max": Case(
        "ReduceMax of axis 1, float32 [256, 82, 128]",
        "reduce_max",
        Workload(
            "(float[B,82,128] x) => (float[B,128] y) { y = ReduceMax<keepdims=0>(x, axes) }",
            {"B": 256},
            {"axes": _ints(1)},
        ),
    ),
    "max_pool": _pool(*_HALVING, [64, 64, 112, 112], 56),
    "max_pool_odd": _pool(*_HALVING, [64, 64, 111, 111], 56),
    "max_pool_nhwc": _pool(*_HALVING, [64, 64, 112, 112], 56, channels_last=True),
    "max_pool_5": _pool(*_WIDENING, [32, 256, 20, 20], 20),
    "max_pool_5_nhwc": _pool(*_WIDENING, [32, 256, 20, 20], 20, channels_last=True),
    "average_pool": _pool(*_SMOOTHING, [32, 128, 56, 56], 56),
    "global_pool_56_nhwc": _pool(*_SQUEEZING, [32, 144, 56, 56], 1, channels_last=True),
    "global_pool_14_nhwc": _pool(*_SQUEEZING, [32, 672, 14, 14], 1, channels_last=True),
    "box_overlaps": Case(
        "The overlaps of 4,000 boxes with 5,000, float32",
        "box_overlaps",
        Workload(
            """(float[N,1,4] a, float[1,M,4] b) => (float[N,M] y) {
            a0, a1 = Split<axis=-1, num_outputs=2>(a)  b0, b1 = Split<axis=-1, num_outputs=2>(b)
            low = Max(a0, b0)  high = Min(a1, b1)  sides = Sub(high, low)  s = Clip(sides, zero)
            y = ReduceProd<keepdims=0>(s, last)
        }""",
            {"N": 4000, "M": 5000},
            {"zero": np.array(0, np.float32), "last": _ints(-1)},
        ),
        given={"a": _boxes(4000)[:, None], "b": _boxes(5000)[None]},
    ),
    "point_differences": Case(
        "The differences of 2,000 points from 5,000 in the plane, float32",
        "differences",
        Workload("(float[N,1,2] a, float[1,M,2] b) => (float[N,M,2] y) { y = Sub(a, b) }", {"N": 2000, "M": 5000}),
        given={"a": _boxes(2000)[:, None, :2], "b": _boxes(5000)[None, :, 2:]},
    ),
    "group_norm_silu": _group_norm([1, 128, 512, 512]),
    "group_norm_silu_nhwc": _group_norm([2, 320, 64, 64], channels_last=True),
    "cumsum": Case(
        "CumSum, float32 [4096, 16384]",
        "cumsum",
        Workload(
            "(float[R,W] x) => (float[R,W] y) { y = CumSum(x, axis) }",
            {"R": 4096, "W": 16384},
            {"axis": np.array(1, np.int64)},
        ),
        float32_tolerance=_SUMS,
    ),
    "grid_sample": Case(
        "GridSample, float32 [8, 64, 200, 200]",
        "grid_sample",
        Workload(
            "(float[B,64,H,W] x, float[B,H,W,2] g) => (float[B,64,H,W] y) { y = GridSample(x, g) }",
            {"B": 8, "H": 200, "W": 200},
        ),
        ranges={"g": (-1, 1)},
        float32_tolerance=_SAMPLES,
    ),
    "roi_align_small": _roi_align((7, 28)),
    "roi_align_large": _roi_align((28, 112)),
    "deformable_attention": _deformable_attention(),
    "gather_nd": Case(
        "GatherND, float32, 19,200 rows of 224",
        "gather_nd",
        Workload(
            "(float[B,128,128,224] x, int64[B,N,3] i) => (float[B,N,224] y) { y = GatherND(x, i) }", {"B": 32, "N": 600}
        ),
        ranges={"i": (0, 32)},
    ),
    "scatter_nd_add": Case(
        "ScatterND with add, float32, 19,200 rows of 256",
        "scatter_nd_add",
        Workload(
            """(float[B,128,128,256] x, int64[B,N,3] i, float[B,N,256] u) => (float[B,128,128,256] y) {
            y = ScatterND<reduction="add">(x, i, u)
        }""",
            {"B": 32, "N": 600},
        ),
        ranges={"i": (0, 32)},
    ),
    "message_passing": Case(
        "Gather, Mul and ScatterND, float32, a million edges",
        "message_passing",
        Workload(
            """(float[V,128] x, int64[E] source, int64[E,1] target, float[E,1] w) => (float[V,128] y) {
            g = Gather(x, source)  m = Mul(g, w)  y = ScatterND<reduction="add">(x, target, m)
        }""",
            {"V": 50000, "E": 1000003},
        ),
        ranges={"source": (0, 50000), "target": (0, 50000)},
        float32_tolerance=_SUMS,
    ),
}
