"""Solvers that run on autoptx."""
