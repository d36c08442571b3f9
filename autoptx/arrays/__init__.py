"""Multiplies the arrays of CuPy, PyTorch, JAX and other libraries by cached kernels."""
