"""The user's cache, with what could not be written to it, and the searches that add to them."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autoptx import search
from autoptx.arrays.shelf import Shelf
from autoptx.errors import AutoptxError
from autoptx.lookup.errors import CacheError, Damage, Miss
from autoptx.lookup.find import Cache
from autoptx.lookup.gpu import Gpu
from autoptx.lookup.kernel import TunedKernel
from autoptx.lookup.paths import FilePath
from autoptx.lookup.words import format_ranges


class KernelStore:
    """A `subject` is a matrix's entries or a function, as a lookup takes it with its `options`."""

    def __init__(self, cache: Cache, label: str, similar: bool) -> None:
        self._label, self._similar = label or "MATRIX", similar
        # After the user's own come the results that could not be written to it.
        self._caches = [cache]

    def shelf(self, subject: Any, options: dict[str, Any], model: Gpu, n: int) -> Shelf:
        kernels = []
        for index, cache in enumerate(self._caches):
            with suppress(Miss):
                try:
                    kernels += cache.find_all(subject, gpu=model, similar=self._similar, **options)
                except Damage:  # it may be in the kernel of another range
                    kernels.append(self.find(subject, options, model, n, index))
        return Shelf(kernels)

    def find(
        self, subject: Any, options: dict[str, Any], model: Gpu, n: int, index: int = 0
    ) -> TunedKernel:
        """Only a lookup of n itself tells the spool of a miss, and gives the command to run."""
        return self._caches[index].find(subject, n, gpu=model, label=self._label, **options)

    def tune(
        self, jobs: Sequence["search.Job"], device: int, what: str
    ) -> list[AutoptxError | None]:
        """The error of each job, if it had one."""
        sizes = format_ranges(jobs[0].ranges)
        message = f"autoptx: tuning {what} and n = {sizes}, which takes some seconds"
        print(message, file=sys.stderr, flush=True)
        if path := self._caches[0].path:
            try:
                return _run(jobs, path, device)
            except CacheError as error:
                warnings.warn(f"the kernel is kept in memory only: {error}", RuntimeWarning, 2)
        with TemporaryDirectory() as folder:
            scratch = Path(folder, "cache.sqlite")
            errors = _run(jobs, scratch, device)
            if scratch.exists():
                self._caches.append(Cache(scratch.read_bytes()))
            return errors


def _run(jobs: Sequence["search.Job"], path: FilePath, device: int) -> list[AutoptxError | None]:
    def report(event: search.Event) -> None:
        # The other notices are mostly that the GPU is in use, which it is by the caller.
        if isinstance(event, search.Notice) and event.alarm:
            warnings.warn(event.message, RuntimeWarning, stacklevel=1)

    outcomes = search.tune_jobs(jobs, cache=path, devices=[device], on_event=report)
    return [outcome.error for outcome in outcomes]
