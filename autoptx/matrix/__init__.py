"""Reads A, and finds the structure in it."""
