"""Finds and runs ptxas, and edits the cubins that it makes."""
