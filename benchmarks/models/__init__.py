"""Whole models with and without grafts. Run with `python -m benchmarks.models`."""
