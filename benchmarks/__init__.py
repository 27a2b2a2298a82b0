"""Times grafts in ONNX Runtime against their peers, on a GPU. Run `python -m benchmarks --help`."""
