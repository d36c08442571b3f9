"""What pickles of format 1 name."""
