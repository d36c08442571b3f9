"""Which kernels an operator takes for a middle axis, and for complex numbers."""

import numpy as np
import pytest

from autoptx import Operator, UsageError, open_cache
from autoptx.arrays.libraries.cupy import CupyLibrary
from tests.operator.conftest import A, whole_numbers
from tests.operator.test_operator import cp, on_interpreter, same  # noqa: F401


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.setattr(CupyLibrary, "copy", None)


def keys(machine):
    return [job.problem.key for job in machine.tuned]


def test_a_middle_axis_is_not_copied(cp, machine, no_copies):  # noqa: F811
    host, op = whole_numbers(2, 4, 3, 2, 3), Operator(A)
    b, wanted = cp.asarray(host), np.einsum("mk,abkcd->abmcd", A, host)
    same(op(b, axis=2), wanted)
    same(op(b.transpose(4, 2, 0, 3, 1), axis=1), wanted.transpose(4, 2, 0, 3, 1))
    same(op(b[:, 1], op(b[:, 1], axis=1), beta=1, axis=1), 2 * wanted[:, 1])
    assert {job.problem.inner for job in machine.tuned} == {6}


@on_interpreter
def test_long_inner_axes_that_keep_changing_share_a_batched_kernel(cp, machine, no_copies):  # noqa: F811
    op = Operator(A)
    for inner in (130, 131, 132, 133, 134, 135, 130):
        same(op @ cp.asarray(host := whole_numbers(2, 3, inner)), A @ host)
    same(op @ cp.asarray(host := whole_numbers(2, 3, 140))[:, :, :130], A @ host[:, :, :130])
    assert keys(machine) == ['{"inner":130}', '{"inner":131}', '{"inner":132}', '{"batch":true}']


@pytest.mark.parametrize("a", [A, A + 1j * A[::-1]], ids=["real", "complex"])
def test_a_complex_b_is_not_copied_along_any_axis(cp, a, no_copies):  # noqa: F811
    host = whole_numbers(3, 3, 3) + 1j * whole_numbers(3, 3, 3)[::-1]
    op, b = Operator(a), cp.asarray(host)
    for axis in range(3):
        same(op(b, axis=axis), np.moveaxis(np.tensordot(a, host, (1, axis)), 0, axis))


@on_interpreter
def test_a_kernel_with_inner_checks_its_arrays(cp, machine):  # noqa: F811
    b = cp.asarray(whole_numbers(4, 3, 2))
    c = Operator(A) @ b
    kernel = open_cache().find(A, 8, inner=2, gpu=machine.card.gpu)
    kernel(2 * b, c)
    same(c, 2 * A @ b.get())
    with pytest.raises(UsageError, match=r"needs \(outer, 3, 2\)"):
        kernel(b[:, :, :1], c)
    with pytest.raises(UsageError, match="each outer index contiguous"):
        kernel(b[:, ::-1], c)
