"""Runs NumPy code on stand-ins for its arrays, and gives the `Function` that it computes."""

from autoptx.tracing import functions, ufuncs  # noqa: F401  (they fill the tables of `values`)
from autoptx.tracing.bindings import Bindings
from autoptx.tracing.errors import TraceError
from autoptx.tracing.record import Index, Parameter, Trace, record, trace

__all__ = ["Bindings", "Index", "Parameter", "Trace", "TraceError", "record", "trace"]
