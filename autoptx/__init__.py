"""Autotuned PTX kernels for C = alpha*A*B + beta*C with a constant A."""
