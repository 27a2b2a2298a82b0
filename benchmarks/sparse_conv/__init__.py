"""Sparse networks on two real scans, beside spconv."""
