"""The SQLite cache of tuned kernels."""
