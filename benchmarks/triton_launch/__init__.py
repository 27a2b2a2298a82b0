"""Grafts of Triton kernels against the same kernels launched by Triton."""
