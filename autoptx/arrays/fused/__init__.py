"""Runs fused functions on the arrays of CuPy, PyTorch, JAX and NumPy."""
