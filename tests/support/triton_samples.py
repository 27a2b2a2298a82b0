"""Triton kernels, models and helpers that the tests with and without a GPU share."""

import os
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import opgraft
from tests.support.manual import code_blocks
from tests.support.paths import ROOT

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

os.environ.setdefault("TRITON_CACHE_DIR", str(Path(os.environ["OPGRAFT_CACHE"], "triton")))

EXAMPLES = runpy.run_path(str(ROOT / "examples" / "triton_kernels" / "kernels.py"))
EXAMPLE_NAMES = ["add", "softmax", "layer_norm", "residual_rms_norm"]


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def model_of(kernel, *shapes, dtype=np.float32, **attributes):
    """One node, whose tensors have the declaration's names. A size may be a name."""
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    node = onnx.helper.make_node(
        kernel.op_type, kernel.inputs, kernel.outputs, "node", domain="com.example", **attributes
    )
    inputs = [
        onnx.helper.make_tensor_value_info(*each[:1], element, each[1])
        for each in zip(kernel.inputs, shapes, strict=True)
    ]
    graph = onnx.helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=name) for name in kernel.outputs])
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.example", 1)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)


def example_shapes(kernel, rows, length):
    return [(rows, length) if "*" in pattern.text else (length,) for pattern in kernel.inputs.values()]


def example_feeds(kernel, rows, length, dtype=np.float32):
    generator = np.random.default_rng(length)
    shapes = example_shapes(kernel, rows, length)
    return {
        name: generator.standard_normal(shape).astype(dtype) for name, shape in zip(kernel.inputs, shapes, strict=True)
    }


def assert_like_reference(kernel, feeds, outputs, tolerance=1e-5, **attributes):
    expected = kernel.reference(*(array.astype(np.float64) for array in feeds.values()), **attributes)
    for got, wanted in zip(outputs, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_allclose(got.astype(np.float64), wanted, rtol=tolerance, atol=tolerance)


def run_manual_section(page, section, folder):
    """Runs a section's Python as a file, since Triton reads its functions' source."""
    (code,) = code_blocks(page, "python", section)
    (folder / "page.py").write_text(code)
    return runpy.run_path(str(folder / "page.py"), run_name="__main__")


def unary(function, arguments, grid="cdiv(n, BLOCK)", **options):
    return opgraft.Kernel(
        "com.example::Unary",
        inputs={"x": "T[*n]"},
        outputs={"y": "T[*n]"},
        launches=opgraft.Launch(function, arguments, grid=grid, **options),
        reference=lambda x: 2 * x,
    )


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, 2 * tl.load(x + offsets, offsets < n), offsets < n)


@triton.jit
def matmul_kernel(a, b, c, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, DEPTH):
        steps = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), other=0)
        right = tl.load(b + steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n), other=0)
        total += tl.dot(left, right)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def matmul(function=matmul_kernel, **options):
    return opgraft.Kernel(
        "com.example::MatMul",
        inputs={"a": "T[m, k]", "b": "T[k, n]"},
        outputs={"c": "T[m, n]"},
        launches=opgraft.Launch(function, "a, b, c, m, n, k", grid="cdiv(m, TILE), cdiv(n, TILE)", **options),
        reference=lambda a, b: a @ b,
    )


@triton.jit
def double_by_descriptor(x, y, rows, WIDTH: tl.constexpr):
    source = tl.make_tensor_descriptor(x, [rows, WIDTH], [WIDTH, 1], [8, WIDTH])
    target = tl.make_tensor_descriptor(y, [rows, WIDTH], [WIDTH, 1], [8, WIDTH])
    target.store([tl.program_id(0) * 8, 0], 2 * source.load([tl.program_id(0) * 8, 0]))


BY_DESCRIPTOR = unary(double_by_descriptor, "x, y, x.shape[0], x.shape[1]", grid="cdiv(x.shape[0], 8)")


@triton.jit
def sum_blocks(x, total, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(x + offsets, offsets < n, other=0)))


@triton.jit
def subtract_mean(x, total, y, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets, offsets < n) - tl.load(total) / n, offsets < n)


CENTRE = opgraft.Kernel(
    "com.example::Centre",
    inputs={"x": "float32[*n]"},
    outputs={"y": "float32[*n]"},
    scratch={"total": "float32[]"},
    launches=[
        opgraft.Fill("total"),
        opgraft.Launch(sum_blocks, "x, total, n, BLOCK=256", grid="cdiv(n, BLOCK)"),
        opgraft.Launch(subtract_mean, "x, total, y, n, BLOCK=256", grid="cdiv(n, BLOCK)"),
    ],
    reference=lambda x: x - x.mean(),
)
