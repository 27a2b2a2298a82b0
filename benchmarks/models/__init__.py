"""Transformers with and without grafts, and how any whole model is timed."""
