"""The subcommands: options in, calls, output.

A command imports what it needs inside its function, so that `--help` and shell completion load
neither numpy, rich nor SQLAlchemy.
"""
