"""Convolutional networks in float16, with and without grafts."""
