"""Triton as a kernel language: `launch` compiles, and `interpreter` runs without a GPU. Both import Triton."""
