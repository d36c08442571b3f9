"""Reads A, and finds the structure in it."""

from autoptx.matrix.files import load_matrix

__all__ = ["load_matrix"]
