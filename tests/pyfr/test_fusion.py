import numpy as np
import pytest

pytest.importorskip("pycparser")

from autoptx.errors import AutoptxError
from autoptx.matrix.constant import ConstantMatrix
from autoptx.pyfr.compose import effect_of
from autoptx.pyfr.fusion import GraphTask, Term, can_run_last, dead_fields, find_runs, find_sums
from autoptx.pyfr.memory import EVERYTHING, Access, Field, Unwritten
from autoptx.pyfr.operations import Blocks, Multiply, Pointwise

FIELDS = {name: Field(4096 * index, 1, 2, 1, 32, 8) for index, name in enumerate("ucdfg")}
A, ELEMENTS = ConstantMatrix(np.array([[1.0, 2], [3, 4]])), range(20)


def spans(names):
    return EVERYTHING if names is None else tuple(FIELDS[name].span for name in names)


def task(*after, graph=0, reads="", writes="", term=None, operations=()):
    ancestors = frozenset(each for dep in after for each in (dep, *dep.after))
    return GraphTask(graph, ancestors, Access(spans(reads), spans(writes)), term, operations)


def multiply(b, c, beta, *after, graph=0, alpha=1, place=0):
    term = Term(*spans(b + c), place, alpha, beta)
    blocks = (Blocks(FIELDS[name], range(1)) for name in (b, c))
    operations = (Multiply("A", A, *blocks, beta, ELEMENTS),)
    return task(*after, graph=graph, reads=b + c * beta, writes=c, term=term, operations=operations)


def square(source, target, *after, graph=0):
    arrays = {"x": (FIELDS[source], ()), "y": (FIELDS[target], ())}
    operations = (Pointwise("square", "y = x*x;", arrays, {}, {}, ELEMENTS),)
    return task(*after, graph=graph, reads=source, writes=target, operations=operations)


FIRST = multiply("u", "c", 0)
SECOND = multiply("f", "c", 1, FIRST)


def sums(*tasks, exchanges=(False, False, False)):
    return list(find_sums([FIRST, *tasks], exchanges))


def test_tasks_before_and_after_the_pair_do_not_matter():
    others = task(reads="u"), task(SECOND, writes="uc"), task(FIRST, reads="u", writes="f")
    assert sums(SECOND, *others, task(graph=1, writes=None)) == [(FIRST, SECOND)]


@pytest.mark.parametrize("use", [{"reads": "c"}, {"writes": "c"}, {"writes": "u"}, {"reads": None}])
def test_task_in_between_that_uses_c_or_changes_the_first_b_forbids_it(use):
    between = task(FIRST, **use)
    assert not sums(between, multiply("f", "c", 1, between))
    assert not sums(between, SECOND)
    assert not sums(task(graph=1, **use), multiply("f", "c", 1, graph=1))


@pytest.mark.parametrize(
    "second",
    [
        multiply("f", "c", 0, FIRST),
        multiply("f", "c", 1),
        multiply("f", "d", 1, FIRST),
        multiply("f", "c", 1, FIRST, alpha=2),
        multiply("f", "c", 1, FIRST, place=1),
        multiply("c", "c", 1, FIRST),
        multiply("f", "c", 1, graph=2),
    ],
)
def test_other_products_are_no_sum(second):
    assert not sums(second)


def test_product_stays_in_a_graph_whose_exchange_it_hides():
    later = multiply("f", "c", 1, graph=1)
    assert sums(later) == [(FIRST, later)]
    assert not sums(later, exchanges=(True, False))
    assert sums(SECOND, exchanges=(True,)) == [(FIRST, SECOND)]


def test_product_joins_one_sum_only():
    assert sums(SECOND, multiply("g", "c", 1, SECOND)) == [(FIRST, SECOND)]


FLUX = square("c", "f", FIRST)
DIVERGENCE = multiply("f", "d", 0, FLUX)
RUN = FIRST, FLUX, DIVERGENCE


def test_a_run_follows_the_arrays_within_one_graph():
    unrelated, later = square("g", "g", FLUX), square("d", "d", graph=1)
    assert find_runs([*RUN, unrelated, later]) == [RUN]
    assert find_runs([FIRST, SECOND]) == []


def test_a_run_ends_where_another_task_has_to_come_between():
    pack = task(FLUX, reads="f")
    after_pack = multiply("f", "d", 0, pack)
    last = square("d", "d", after_pack)
    assert find_runs([FIRST, FLUX, pack, after_pack, last]) == [(FIRST, FLUX), (after_pack, last)]


def test_two_runs_never_wait_for_each_other():
    other = multiply("g", "d", 0)
    first_half, second_half = square("c", "c", FIRST, other), square("d", "d", FIRST, other)
    assert find_runs([FIRST, other, first_half, second_half]) == [(FIRST, first_half)]


@pytest.mark.parametrize(
    ("other", "dead"),
    [
        (task(DIVERGENCE, reads="d", writes="u"), "cf"),
        (task(FLUX, reads="c"), "f"),
        (task(graph=1, reads="f"), "c"),
        (task(reads=None), ""),
    ],
)
def test_only_what_no_other_task_reads_is_dead(other, dead):
    assert dead_fields(RUN, [*RUN, other]) == tuple(FIELDS[name] for name in dead)


def test_an_array_whose_old_values_are_needed_is_not_dead():
    run = SECOND, square("c", "d", SECOND)
    assert FIELDS["c"] in effect_of([x.operations[0] for x in run]).consumed
    assert dead_fields(run, run) == ()


def test_tasks_run_last_only_if_nothing_needs_them_and_they_hide_no_exchange():
    assert can_run_last(RUN, [*RUN, task(graph=1, reads="u", writes="g")], [False, True])
    assert not can_run_last(RUN, RUN, [True])
    assert not can_run_last(RUN, [*RUN, task(graph=1, writes="u")], [False, False])
    assert not can_run_last(RUN[:2], RUN, [False])


def test_dropped_memory_may_be_read_only_where_it_has_been_written_since():
    whole, start = spans("c"), (FIELDS["c"].span[:100],)
    unwritten = Unwritten()
    for _ in range(2):  # the second time is from memory
        unwritten.follow("fused", lambda _: Access(), whole)
        with pytest.raises(AutoptxError):
            unwritten.follow("reader", lambda _: Access(start))
        unwritten.follow("filter", lambda _: Access((), start, start).then(Access(start)))
        unwritten.follow("reader", lambda _: Access(start))
        with pytest.raises(AutoptxError):
            unwritten.check(whole)
