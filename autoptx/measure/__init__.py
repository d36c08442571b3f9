"""Checks a product against numpy, and times it."""
