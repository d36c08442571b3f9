"""Runs a function's kernel in the interpreter, on buffers that allow only what it may touch."""

import numpy as np

from autoptx.integers import ceil_div, round_up
from autoptx.measure.function_accuracy import FunctionProbe
from autoptx.measure.function_reference import as_rows, make_function_reference
from autoptx.measure.indexed_reference import IndexedReference, make_indexed_reference
from autoptx.measure.reference import error_shares
from autoptx.problem.function import number_name
from tests.ptx import Memory, run_kernel

PERIOD = 61
_KEPT_REFERENCES = 8
_references = {}


class Buffer:
    """One array, whose padding may be neither read nor written."""

    def __init__(self, memory, array, element, values, *, padding, offset, readable, writable):
        n, self.element = values.shape[-1], element
        if array.is_flat:
            self.ld, self.places = n, np.arange(n)
        else:
            least = array.least_ld(n)
            self.ld = least if padding is None else round_up(least, 16) + padding
            *indices, columns = np.indices((*array.shape, n))
            steps = zip((*indices, columns // array.run), array.steps, strict=True)
            self.places = sum(i * step.at(self.ld) for i, step in steps) + columns % array.run
        self.stored = np.zeros(self.places.max(initial=0) + 1, element.storage)
        values = np.reshape(values, self.places.shape)
        self.stored[self.places] = values if array.is_index else element.encode(values)
        inside = np.zeros(self.stored.shape, bool)
        inside[self.places] = True
        inside = inside.repeat(element.size)
        self.address = memory.add(
            self.stored.view(np.uint8),
            readable=inside & readable,
            writable=inside & writable,
            misalign=offset * element.size,
        )

    def values(self):
        return self.element.decode(self.stored[self.places])


def run(
    function,
    kernel,
    arrays,
    numbers=(),
    lengths=(),
    *,
    padding=0,
    offset=0,
    packed=False,
    in_place=False,
    skipped=0,
):
    """The results, for arrays whose last axis is the columns. `lengths` are the flat results'.

    Each ld is `padding` over a multiple of 16, unless the arrays are `packed`, and each pointer is
    `offset` elements past an aligned one. Either may be a dict, by names such as b2 and c.
    With `in_place`, the pairs in `overwrites` share their memory. Each flat array begins with
    `skipped` entries that have no memory, which makes very large indices valid.
    """
    n = next(x.shape[-1] for x, y in zip(arrays, function.arguments, strict=True) if not y.is_flat)
    memory, signature, lengths = Memory(), function.signature, iter(lengths)
    shared = dict(function.overwrites) if in_place else {}
    buffers = {}

    def place(operand, array, values, **access):
        def own(option):
            return option.get(operand.name, 0) if isinstance(option, dict) else option

        extra = None if packed else own(padding) + 16 * len(buffers)  # no two have the same ld
        buffers[operand.name] = buffer = Buffer(
            memory, array, operand.element, values, padding=extra, offset=own(offset), **access
        )
        if array.is_flat:
            buffer.address -= skipped * operand.element.size
            buffer.ld += skipped

    for index, (operand, array) in enumerate(zip(signature.b, function.arguments, strict=True)):
        place(operand, array, arrays[index], readable=True, writable=index in shared.values())
    for index, (operand, array) in enumerate(zip(signature.c, function.results, strict=True)):
        if index in shared:
            buffers[operand.name] = buffers[signature.b[shared[index]].name]
        elif array.is_flat:
            place(operand, array, np.zeros(next(lengths)), readable=True, writable=True)
        else:  # a value that no test expects, so that an entry that is left out shows
            place(operand, array, np.full((array.size, n), -12345.0), readable=False, writable=True)

    args = {"n": n} | {number_name(index): float(x) for index, x in enumerate(numbers)}
    for name, buffer in buffers.items():
        args |= {name: buffer.address, f"ld{name}": buffer.ld}
    launch = kernel.launch
    values = [args[name] for name in launch.args]
    run_kernel(kernel.ptx, launch.grid(n, 1), launch.block, launch.shared_bytes, values, memory)
    return [buffers[operand.name].values() for operand in signature.c]


def reference_for(function):
    """One period of the inputs that verification would choose."""
    if function.hash not in _references:
        if len(_references) == _KEPT_REFERENCES:
            del _references[next(iter(_references))]
        make = make_indexed_reference if function.has_indices else make_function_reference
        _references[function.hash] = make(function, PERIOD)
    return _references[function.hash]


def check(
    function, kernel, n, *, non_finite=False, other_values=False, indices="valid", **placement
):
    """Asserts that every entry is within its bound, and returns the largest share of one.

    `non_finite` puts inf and NaN in the arguments. `other_values` puts ties in comparisons, and
    changes the numbers. `indices` is as for a `Case`. The other options are those of `run`.
    """
    reference = reference_for(function)
    reference = reference.with_other_values() if other_values else reference
    reference = reference.with_non_finite() if non_finite else reference
    if indices != "valid":
        reference = reference.with_strays() if indices == "stray" else reference.with_empty_flats()
    results = _run_repeated(kernel, reference, n, **placement)
    tables = _expected_and_bounds(reference, n, kernel.arithmetic, kernel.k_parts)
    worst = 0.0
    for number, (got, (expected, bound)) in enumerate(zip(results, tables, strict=True)):
        shares = error_shares(got, expected, bound)
        if not (shares <= 1).all():
            at = np.unravel_index(shares.argmax(), shares.shape)
            raise AssertionError(
                f"{kernel.candidate}: in result {number}, {(shares > 1).sum()} of {shares.size} "
                f"entries are wrong. In column {at[1]}, entry {at[0]} in the order of memory is "
                f"{got[at]}, and should be {expected[at]} +- {bound[at]:.3g}"
            )
        worst = shares.max(initial=worst)
    return float(worst)


def rms_share(function, kernel):
    """The RMS error of an f32 kernel, as a share of what is allowed."""
    reference = reference_for(function)
    if not function.has_indices:
        probe = FunctionProbe(reference)
        return probe.share(np.vstack(_run_repeated(kernel, probe.reference, PERIOD)))
    probe, reference = reference.accuracy_probe()
    return probe.share(reference.as_columnwise(_run_repeated(kernel, reference, PERIOD)))


def repeated(reference, n):
    """Its arguments for `n` columns, and the lengths of its flat results."""
    function, columns = reference.problem, np.arange(n)
    if not isinstance(reference, IndexedReference):
        return [x[..., columns % PERIOD] for x in reference.arguments], []

    def length(number):
        return reference.length_of(number) + reference.shift * (ceil_div(n, PERIOD) - 1)

    real, shifts = reference.found.arguments, reference.shift * (columns // PERIOD)
    arrays = {
        old: real[new][..., columns % PERIOD] for old, new in reference.parts.arguments.items()
    }
    arrays |= {i: x[..., columns % PERIOD] + shifts for i, x in reference.indices.items()}
    arrays |= {i: np.resize(x, length(i)) for i, x in reference.flats.items()}
    flats = (i for i, x in enumerate(function.results, len(arrays)) if x.is_flat)
    return [arrays[number] for number in sorted(arrays)], list(map(length, flats))


def _run_repeated(kernel, reference, n, **placement):
    """Each result with its rows in the order of memory. A flat one is one row."""
    function, (arrays, lengths) = reference.problem, repeated(reference, n)
    results = run(function, kernel, arrays, reference.factors, lengths, **placement)
    return [
        x[None] if array.is_flat else as_rows([array], [x.reshape(-1, n)])
        for array, x in zip(function.results, results, strict=True)
    ]


def _expected_and_bounds(reference, n, *arithmetic):
    is_indexed = isinstance(reference, IndexedReference)
    plain = reference.columnwise if is_indexed else reference
    tables = np.array(plain.expected_and_bound(*arithmetic))[..., np.arange(n) % PERIOD]
    results = np.split(tables, np.cumsum([x.size for x in plain.problem.results])[:-1], axis=1)
    if not is_indexed:
        return results
    counts = np.diff([*range(0, n, PERIOD), n]) if reference.shift else [n]
    return [
        np.hstack([reference.sums(number, count, *arithmetic) for count in counts])[:, None]
        if array.is_flat
        else results[reference.parts.results[number]]
        for number, array in enumerate(reference.problem.results)
    ]
