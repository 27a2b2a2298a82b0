"""The host time of the TensorRT plugin's enqueue."""
