"""A traced function with its kernels, apart from the Python code that it came from."""

import hashlib
from collections.abc import Hashable, MutableMapping, Sequence
from functools import cached_property
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from autoptx.arrays.family import hash_settings
from autoptx.arrays.fused.evaluation import Evaluation
from autoptx.arrays.fused.indices import IndexCheck
from autoptx.arrays.fused.layouts import flat_lengths
from autoptx.arrays.fused.source import FormSource
from autoptx.arrays.kernel_source import OperatorSettings
from autoptx.arrays.kernel_store import KernelStore
from autoptx.lookup.find import Cache
from autoptx.problem.function import Function
from autoptx.tracing import Trace


class Program:
    """It serves every n and every layout. Programs of one `name` are interchangeable, and the part
    of a name before its dash says what is computed."""

    living: ClassVar[MutableMapping[str, "Program"]] = WeakValueDictionary()

    def __init__(self, trace: Trace, columns: int, settings: OperatorSettings) -> None:
        self.trace, self.columns, self.settings = trace, columns, settings
        cache = Cache(settings.cache, spool=settings.spool)
        facts = trace.function.hash, trace.sources, trace.shapes, trace.sizes, trace.index_uses
        content = hashlib.sha256(repr((*facts, columns)).encode())
        self.check_indices = IndexCheck(trace, columns)
        self.name = f"{content.hexdigest()}-{hash_settings(settings, cache)}"
        self._store = KernelStore(cache, "FUNCTION", settings.on_miss == "nearest")
        self._sources: dict[str, FormSource] = {}
        self.calls: dict[Hashable, Any] = {}  # what an array library has prepared

    def shared(self) -> "Program":
        """An equal program that may already have its kernels, or else this one."""
        return self.living.setdefault(self.name, self)

    def lengths(self, arrays: Sequence[Any], numbers: Sequence[Any]) -> tuple[Any, ...]:
        """Those of the flat results."""
        return flat_lengths(self.trace, arrays, numbers, self.columns)

    def source(self, function: Function) -> FormSource:
        """For the traced function in one layout."""
        if function.hash not in self._sources:
            source = FormSource(function, self._store, self.settings)
            self._sources.setdefault(function.hash, source)
        return self._sources[function.hash]

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation(self.trace, self.columns, self.settings)
