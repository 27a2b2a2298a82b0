"""Whole models with and without grafts."""
