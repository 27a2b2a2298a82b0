"""CUDA C++ as a kernel language."""
