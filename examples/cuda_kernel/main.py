"""Grafts a CUDA C++ kernel into a model and verifies it, on the GPU or else in the emulator."""

import sys
from pathlib import Path

import onnx.parser

import opgraft

MODEL = """
<ir_version: 8, opset_import: ["": 18, "com.example": 1]>
block (float16[batch, 320] x, float16[320] weight) => (float16[batch, 320] y) {
    [norm] y = com.example.RmsNorm<epsilon = 0.001>(x, weight)
}
"""

grafted = opgraft.build(onnx.parser.parse_model(MODEL), kernels=[Path(__file__).with_name("kernels.py")])
report = opgraft.verify(grafted)
print(report)
sys.exit(0 if report.passed else 1)
