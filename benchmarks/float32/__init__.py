"""Whole models in float32, with and without grafts."""
