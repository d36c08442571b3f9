"""Runs a function's kernel in the interpreter, on buffers that allow only what it may touch."""

from dataclasses import replace

import numpy as np

from autoptx.integers import round_up
from autoptx.measure.function_accuracy import FunctionProbe
from autoptx.measure.function_reference import as_rows, make_function_reference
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
        least = array.least_ld(n)
        self.ld = least if padding is None else round_up(least, 16) + padding
        indices = np.indices((*array.shape, n))
        self.places = sum(
            i * step.at(self.ld) for i, step in zip(indices, array.steps, strict=True)
        )
        self.stored = np.zeros(self.places.max() + 1, element.storage)
        self.stored[self.places] = element.encode(np.reshape(values, self.places.shape))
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


def run(function, kernel, arrays, numbers=(), *, padding=0, offset=0, packed=False, in_place=False):
    """The results, for arrays whose last axis is the columns.

    Each ld is `padding` over a multiple of 16, unless the arrays are `packed`, and each pointer is
    `offset` elements past an aligned one. Either may be a dict, by names such as b2 and c.
    With `in_place`, the pairs in `overwrites` share their memory.
    """
    n, memory, signature = arrays[0].shape[-1], Memory(), function.signature
    shared = dict(function.overwrites) if in_place else {}
    buffers = {}

    def place(operand, array, values, **access):
        def own(option):
            return option.get(operand.name, 0) if isinstance(option, dict) else option

        extra = None if packed else own(padding) + 16 * len(buffers)  # no two have the same ld
        buffers[operand.name] = Buffer(
            memory, array, operand.element, values, padding=extra, offset=own(offset), **access
        )

    for index, (operand, array) in enumerate(zip(signature.b, function.arguments, strict=True)):
        place(operand, array, arrays[index], readable=True, writable=index in shared.values())
    for index, (operand, array) in enumerate(zip(signature.c, function.results, strict=True)):
        if index in shared:
            buffers[operand.name] = buffers[signature.b[shared[index]].name]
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
        _references[function.hash] = make_function_reference(function, PERIOD)
    return _references[function.hash]


def check(function, kernel, n, *, non_finite=False, other_values=False, **placement):
    """Asserts that every entry is within its bound, and returns the largest share of one.

    `non_finite` puts inf and NaN in the arguments. `other_values` puts ties in comparisons, and
    changes the numbers. The other options are those of `run`.
    """
    reference = reference_for(function)
    reference = reference.with_other_values() if other_values else reference
    reference = reference.with_non_finite() if non_finite else reference
    columns = np.arange(n) % PERIOD
    tables = reference.expected_and_bound(kernel.arithmetic, kernel.k_parts)
    expected, bound = (table[:, columns] for table in tables)
    repeated = replace(reference, arguments=[x[..., columns] for x in reference.arguments])
    got = _results(kernel, repeated, **placement)
    shares = error_shares(got, expected, bound)
    at = np.unravel_index(shares.argmax(), shares.shape)
    assert shares[at] <= 1, (
        f"{kernel.candidate}: {(shares > 1).sum()} of {shares.size} entries are wrong. In column "
        f"{at[1]}, entry {at[0]} in the order of memory is {got[at]}, "
        f"and should be {expected[at]} +- {bound[at]:.3g}"
    )
    return float(shares[at])


def rms_share(function, kernel):
    """The RMS error of an f32 kernel, as a share of what is allowed."""
    probe = FunctionProbe(reference_for(function))
    return probe.share(_results(kernel, probe.reference))


def _results(kernel, reference, **placement):
    function = reference.problem
    results = run(function, kernel, reference.arguments, reference.factors, **placement)
    return as_rows(function.results, [x.reshape(-1, x.shape[-1]) for x in results])
