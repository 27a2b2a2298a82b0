"""RNN, GRU and LSTM against ONNX Runtime and cuDNN."""
