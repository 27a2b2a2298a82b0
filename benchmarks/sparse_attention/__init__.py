"""Block-sparse attention against ONNX Runtime's operator, FlexAttention and dense attention."""
