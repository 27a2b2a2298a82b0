"""Triton as a kernel language. `launch` compiles, `interpreter` runs without a GPU, and both need Triton only then."""
