"""Declares the kernel of rms_norm.cu for the nodes com.example::RmsNorm."""

import numpy as np

import opgraft


def reference(x, weight, epsilon):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + epsilon) * weight.astype(np.float64)


rms_norm = opgraft.Kernel(
    "com.example::RmsNorm",
    inputs={"x": "T[*rows, width]", "weight": "T[width]"},
    outputs={"y": "T[*rows, width]"},
    types={"T": ["float32", "float16", "bfloat16"]},
    attributes={"epsilon": 1e-5},
    source="rms_norm.cu",
    launches=opgraft.Launch("rms_norm<T, 128>", "x, weight, y, width, epsilon", grid="rows", block=128),
    reference=reference,
)
