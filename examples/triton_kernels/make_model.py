"""Writes model.onnx, which uses each operator of kernels.py once. Its batch and sequence length vary."""

import onnx

MODEL = """
<ir_version: 9, opset_import: ["" : 17, "com.example" : 1]>
block (float[batch, tokens, 96] x, float[batch, tokens, 96] residual, float[96] weight, float[96] bias)
    => (float[batch, tokens, 96] probabilities)
{
    normalised, total = com.example.ResidualRmsNorm <epsilon = 1e-5> (x, residual, weight)
    sum = com.example.Add (normalised, total)
    scores = com.example.LayerNorm (sum, weight, bias)
    probabilities = com.example.Softmax (scores)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
