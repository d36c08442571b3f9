"""Verifies stored winners again, on the GPU and driver at hand."""

from collections.abc import Iterator
from functools import partial

from autoptx.cache.catalog import Catalog
from autoptx.cache.records import Entry
from autoptx.gpu.device import Device
from autoptx.gpu.driver import CudaError
from autoptx.lookup.errors import Miss
from autoptx.lookup.withdrawn import FIRST_FINITE_GENERATOR
from autoptx.measure.placement import Case
from autoptx.measure.timing import largest_n, timely_n
from autoptx.measure.verify import Verifier


def recheck_winners(catalog: Catalog, entries: list[Entry]) -> Iterator[str]:
    """For each entry of the attached GPU, what is wrong with it, or an empty string."""
    device = Device()
    ours = [entry for entry in entries if entry.gpu == device.card.gpu]
    if entries and not ours:
        raise Miss(f"{catalog.path} has nothing to run on {device.card.gpu}")
    for entry in ours:
        subject = f"entry {entry.id} ({entry.candidate})"
        kernel, cubin = catalog.code(entry)
        try:
            problem = catalog.problem(entry)
            verifier = Verifier(device, problem)
            try:
                loaded = device.load(kernel, cubin)
            except CudaError:
                loaded = device.load(kernel)  # as a solver would
            with loaded:
                bounded = partial(timely_n, verifier.inputs, loaded)
                keeps_finite = entry.generator >= FIRST_FINITE_GENERATOR
                verdict = verifier.check_awkward(loaded, bounded, keeps_finite)
                if verdict.ok:
                    n = max(1, largest_n(device, problem, entry.timed_n))
                    verdict = verifier.verify(loaded, bounded(Case(n)))
                if verdict.ok:
                    verdict = verifier.check_accuracy(loaded)
        except CudaError as error:
            yield f"{subject}: {error}{'; later entries were not run' * error.sticky}"
            if error.sticky:
                return
        else:
            yield "" if verdict.ok else f"{subject}: {verdict.detail}"
