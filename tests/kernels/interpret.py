"""Runs a generated kernel in the interpreter, on buffers that allow only what it may touch."""

import numpy as np

from autoptx.integers import round_up
from autoptx.measure.accuracy import make_accuracy_probe
from autoptx.measure.non_finite import with_non_finite
from autoptx.measure.reference import make_reference
from tests.ptx import Memory, run_kernel


class Buffer:
    """Some matrices, one after another, with padding that may be neither read nor written."""

    def __init__(self, memory, element, values, problem, *, padding, offset, readable, writable):
        count, rows, n = self.shape = values.shape
        self.element, parts, inner = element, 1 + problem.pairs, problem.slab_columns
        # The axes are the batch, outer indices, rows or pairs, inner indices, and a pair's parts.
        slabs = values.reshape(count, rows // parts, parts, -1, inner or n).transpose(0, 3, 1, 4, 2)
        self.slab_shape = slabs.shape
        lines = slabs.reshape(count, n // inner if inner else rows // parts, -1)
        self.length = lines.shape[2]
        self.ld = -(-self.length // 16) * 16 + padding
        self.stride = lines.shape[1] * self.ld
        self.stored = np.zeros((*lines.shape[:2], self.ld), element.storage)
        self.stored[..., : self.length] = element.encode(lines)
        inside = np.zeros(self.stored.shape, bool)
        inside[..., : self.length] = True
        inside = inside.ravel().repeat(element.size)
        self.address = memory.add(
            self.stored.reshape(-1).view(np.uint8),
            readable=inside & readable,
            writable=inside & writable,
            misalign=offset * element.size,
        )

    def values(self):
        lines = self.element.decode(self.stored[..., : self.length])
        return lines.reshape(self.slab_shape).transpose(0, 2, 4, 1, 3).reshape(self.shape)


def interpret(problem, kernel, n, *, runtime_beta=None, non_finite=False, **placement):
    """Returns the largest error as a share of its bound."""
    count = 2 if problem.batch else 1
    reference = make_reference(
        problem, count * round_up(n, problem.inner or 1), runtime_beta=runtime_beta
    )
    if non_finite and not problem.dtype.c.is_integer:
        reference = with_non_finite(reference)
    got = product(kernel, reference, count, **placement)
    return reference.error(got, kernel.arithmetic, kernel.k_parts)


def rms_share(problem, kernel):
    """The RMS error of an f32 kernel, as a share of what is allowed."""
    probe = make_accuracy_probe(problem, columns=kernel.launch.tile_columns)
    return probe.share(product(kernel, probe.reference))


def product(kernel, reference, count=1, *, padding=0, offset=0, packed=False):
    """The C that the kernel makes of a reference's operands, cut into `count` batches.

    Pitches are `padding` over a multiple of 16, unless column-major operands are `packed`.
    """
    problem, n = reference.problem, reference.b.shape[1] // count
    old_c = reference.c
    if reference.beta == 0:
        old_c = np.full_like(old_c, 12345 if problem.dtype.c.is_integer else np.nan)
    memory = Memory()
    args = {"n": n, "alpha": reference.alpha, "beta": reference.beta}
    buffers = {}
    for name, element, values, rows in (
        ("b", problem.dtype.b, reference.b, problem.b_rows),
        ("c", problem.dtype.c, old_c, problem.c_rows),
    ):
        batches = values.reshape(len(values), count, n).swapaxes(0, 1)
        for index, part in enumerate(np.split(batches, np.cumsum(rows[:-1], dtype=int), axis=1)):
            label = f"{name}{index + 1}" if index else name
            buffers[label] = buffer = Buffer(
                memory,
                element,
                part,
                problem,
                padding=-(-part.shape[1] * (problem.inner or 1) % 16)
                if packed
                else padding + 16 * index,
                offset=offset,
                readable=name == "b" or reference.beta != 0,
                writable=name == "c",
            )
            args |= {
                label: buffer.address,
                f"ld{label}": buffer.ld,
                f"stride_{label}": buffer.stride,
            }

    launch = kernel.launch
    values = [args[name] for name in launch.args]
    run_kernel(kernel.ptx, launch.grid(n, count), launch.block, launch.shared_bytes, values, memory)
    got = np.concatenate([buffers[name].values() for name in buffers if name[0] == "c"], axis=1)
    return np.concatenate(got, axis=1)
