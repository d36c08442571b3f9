"""Writes kernels, and the code that launches them, for C, C++ and Fortran.

A header holds one operator. A library holds many, in four files. `runtime.mako` is the C that both
use to choose, load and launch a kernel.
"""
