"""Kernels that users bring: their declarations, and the way from a declaration and a node to a Program."""
