"""Generated kernels against ONNX Runtime, PyTorch and torch.compile."""
