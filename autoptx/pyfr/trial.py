"""Tries a fused run on the solver's own buffers, and leaves them as they were.

The buffers get a little noise first. A flow is often uniform at the start, and its derivatives
would be nothing but rounding errors, in which no mistake shows.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autoptx.pyfr.compose import Region
from autoptx.pyfr.launches import Launch
from autoptx.pyfr.memory import RUN, Field

_NOISE = 2**-6
_NOISE_PERIOD = 65_521  # a prime, so that no two rows or elements nearby get the same noise
# By the size of a number, as a share of a variable's largest value. The metric of a thin element
# loses many digits. The search has already held the kernel to a tight bound on other inputs.
_TOLERANCE = {4: 2**-8, 8: 2**-28}
_TIMINGS = 4

Contents = dict[Field, NDArray[Any]]


class Verdict(NamedTuple):
    """`flaw` says why the run cannot be fused. Without one, both ways were timed."""

    flaw: str = ""
    fused_seconds: float = 0.0
    apart_seconds: float = 0.0


class Trial:
    """Use it only while nothing else is running on the GPU for the solver."""

    def __init__(self, cuda: Any, regions: Sequence[Region]) -> None:
        self._cuda, self._regions, self._stream = cuda, regions, cuda.create_stream()
        self._read = {x for region in regions for x in region.arguments if not x.is_constant}
        self._written = {field for region in regions for field in region.results}

    def judge(self, fused: Launch, stock: Sequence[Launch], rivals: Sequence[Launch]) -> Verdict:
        """Compare its results with those of `stock`, and its time with that of `rivals`."""
        saved = self._download(self._read | self._written)
        try:
            start = {field: _with_noise(values) for field, values in saved.items()}
            if flaw := self._compare(self._results(start, [fused]), self._results(start, stock)):
                return Verdict(flaw)
            self._results(start, rivals)  # which loads them, as a capture may not
            changing = {field: start[field] for field in self._read & self._written}
            return Verdict("", *self._time([[fused], rivals], changing))
        finally:
            self._upload(saved)

    def _results(self, start: Contents, launches: Sequence[Launch]) -> Contents:
        self._upload(start)
        for launch in launches:
            launch.run(self._stream)
        return self._download(self._written)

    def _compare(self, ours: Contents, theirs: Contents) -> str:
        for region in self._regions:
            for field in region.results:
                for variable in range(field.variables):
                    got, expected = (
                        _variable(x[field], field, variable, region.elements)
                        for x in (ours, theirs)
                    )
                    if flaw := _difference(got, expected):
                        return flaw
        return ""

    def _time(self, ways: Sequence[Sequence[Launch]], changing: Contents) -> list[float]:
        """Each way runs as a graph, so that Python's time to launch it does not count."""
        stream, graphs = self._stream, []
        for launches in ways:
            stream.begin_capture()
            for launch in launches:
                launch.run(stream)
            graphs.append(stream.end_capture().instantiate())
        began, ended = (self._cuda.create_event(timing=True) for _ in range(2))
        best = [np.inf] * len(graphs)
        for _ in range(_TIMINGS):
            for index, graph in enumerate(graphs):
                self._upload(changing)  # or they would grow to infinity, which takes longer
                began.record(stream)
                graph.launch(stream)
                ended.record(stream)
                stream.synchronize()
                best[index] = min(best[index], ended.elapsed_time(began))
        return best

    def _download(self, fields: Iterable[Field]) -> Contents:
        self._stream.synchronize()
        contents = {x: np.empty(len(x.span) // x.itemsize, f"f{x.itemsize}") for x in fields}
        for field, values in contents.items():
            self._cuda.memcpy(values, field.address, values.nbytes)
        return contents

    def _upload(self, contents: Mapping[Field, NDArray[Any]]) -> None:
        self._stream.synchronize()
        for field, values in contents.items():
            self._cuda.memcpy(field.address, values, values.nbytes)


def _with_noise(values: NDArray[Any]) -> NDArray[Any]:
    """The noise is relative, except at zeros."""
    noise = np.random.default_rng(values.size).uniform(-_NOISE, _NOISE, _NOISE_PERIOD)
    noise, noisy = noise.astype(values.dtype), values.copy()
    with np.errstate(all="ignore"):
        for first in range(0, values.size, _NOISE_PERIOD):
            part = noisy[first : first + _NOISE_PERIOD]
            part += noise[: part.size] * (part + (part == 0))
    return noisy


def _variable(values: NDArray[Any], field: Field, variable: int, elements: range) -> NDArray[Any]:
    """With a row for each point, and a column for each of the elements."""
    rows = values.reshape(-1, field.ld)
    if field.variables > 1:
        runs = rows.reshape(len(rows), -1, field.variables, RUN)[:, :, variable]
        rows = runs.reshape(len(rows), -1)
    return rows[:, elements.start : elements.stop]


def _difference(got: NDArray[Any], expected: NDArray[Any]) -> str:
    """Empty if they agree wherever PyFR's values are finite."""
    is_finite = np.isfinite(expected)
    if 2 * np.count_nonzero(is_finite) < is_finite.size:
        return "it cannot be checked, as most of PyFR's own results are not finite"
    if not is_finite.all():
        got, expected = got[is_finite], expected[is_finite]
    with np.errstate(all="ignore"):
        error, largest = np.abs(got - expected).max(), np.abs(expected).max()
        if error <= _TOLERANCE[got.itemsize] * largest:
            return ""
        return f"its results differ from PyFR's by {error / largest:.1e} of the largest"
