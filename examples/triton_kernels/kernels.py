"""Four Triton kernels, declared as ONNX operators: opgraft build model.onnx -o fast.onnx --kernels kernels.py"""

import numpy as np
import triton
import triton.language as tl

import opgraft

FLOATS = {"T": "float32 float16 bfloat16"}


@triton.jit
def add_kernel(x, y, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, inside) + tl.load(y + offsets, inside), inside)


add = opgraft.Kernel(
    "com.example::Add",
    inputs={"x": "T[*n]", "y": "T[*n]"},
    outputs={"out": "T[*n]"},
    types=FLOATS,
    launches=opgraft.Launch(add_kernel, "x, y, out, n, BLOCK=1024", grid="cdiv(n, BLOCK)"),
    reference=lambda x, y: x + y,
)


@triton.jit
def softmax_kernel(x, out, length, BLOCK: tl.constexpr):
    start = tl.program_id(0) * length
    columns = tl.arange(0, BLOCK)
    inside = columns < length
    row = tl.load(x + start + columns, inside, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(out + start + columns, powers / tl.sum(powers), inside)


def softmax_reference(x):
    powers = np.exp(x.astype(np.float64) - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis=-1, keepdims=True)


# Where the model lets d vary, each value of BLOCK becomes a variant, and the graft picks one on every call.
softmax = opgraft.Kernel(
    "com.example::Softmax",
    inputs={"x": "T[*rows, d]"},
    outputs={"out": "T[*rows, d]"},
    types=FLOATS,
    launches=opgraft.Launch(
        softmax_kernel, "x, out, d, BLOCK=next_power_of_2(d)", grid="rows", num_warps="min(max(BLOCK // 512, 1), 16)"
    ),
    reference=softmax_reference,
)


@triton.heuristics({"BLOCK": lambda args: max(triton.next_power_of_2(args["length"]), 32)})
@triton.heuristics({"num_warps": lambda args: 4 if args["BLOCK"] <= 2048 else 8})
@triton.jit
def layer_norm_kernel(x, weight, bias, out, length, epsilon, BLOCK: tl.constexpr):
    start = tl.program_id(0) * length
    columns = tl.arange(0, BLOCK)
    inside = columns < length
    row = tl.load(x + start + columns, inside, other=0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row) / length, 0)
    normalised = centred * tl.rsqrt(tl.sum(centred * centred) / length + epsilon)
    scaled = normalised * tl.load(weight + columns, inside) + tl.load(bias + columns, inside)
    tl.store(out + start + columns, scaled, inside)


def layer_norm_reference(x, weight, bias, epsilon):
    x = x.astype(np.float64)
    return (x - x.mean(axis=-1, keepdims=True)) / np.sqrt(x.var(axis=-1, keepdims=True) + epsilon) * weight + bias


layer_norm = opgraft.Kernel(
    "com.example::LayerNorm",
    inputs={"x": "T[*rows, d]", "weight": "T[d]", "bias": "T[d]"},
    outputs={"out": "T[*rows, d]"},
    attributes={"epsilon": 1e-5},
    types=FLOATS,
    launches=opgraft.Launch(layer_norm_kernel, "x, weight, bias, out, d, epsilon", grid="rows"),
    reference=layer_norm_reference,
)


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 4, 8, 16)], key=["length"])
@triton.jit
def rms_norm_kernel(x, residual, weight, out, total, length, epsilon, BLOCK: tl.constexpr):
    start = tl.program_id(0) * length
    columns = tl.arange(0, BLOCK)
    inside = columns < length
    row = tl.load(x + start + columns, inside, other=0).to(tl.float32)
    row += tl.load(residual + start + columns, inside, other=0).to(tl.float32)
    tl.store(total + start + columns, row, inside)
    normalised = row * tl.rsqrt(tl.sum(row * row) / length + epsilon)
    tl.store(out + start + columns, normalised * tl.load(weight + columns, inside), inside)


def rms_norm_reference(x, residual, weight, epsilon):
    total = x.astype(np.float64) + residual
    return total / np.sqrt(np.mean(total * total, axis=-1, keepdims=True) + epsilon) * weight, total


residual_rms_norm = opgraft.Kernel(
    "com.example::ResidualRmsNorm",
    inputs={"x": "T[*rows, d]", "residual": "T[*rows, d]", "weight": "T[d]"},
    outputs={"out": "T[*rows, d]", "total": "T[*rows, d]"},
    attributes={"epsilon": 1e-6},
    types=FLOATS,
    launches=opgraft.Launch(
        rms_norm_kernel, "x, residual, weight, out, total, d, epsilon, BLOCK=next_power_of_2(d)", grid="rows"
    ),
    reference=rms_norm_reference,
)
