import pytest

from autoptx.pyfr.fusion import GraphTask, Term, find_sums


def task(*after, graph=0, touches="", term=None):
    ancestors = frozenset(each for dep in after for each in (dep, *dep.after))
    return GraphTask(graph, ancestors, None if touches is None else frozenset(touches), term)


def multiply(b, c, beta, *after, graph=0, alpha=1, place=0):
    return task(*after, graph=graph, touches=b + c, term=Term(b, c, place, alpha, beta))


FIRST = multiply("u", "c", 0)
SECOND = multiply("f", "c", 1, FIRST)


def sums(*tasks, exchanges=(False, False, False)):
    return list(find_sums([FIRST, *tasks], exchanges))


def test_tasks_before_and_after_the_pair_do_not_matter():
    others = task(touches="u"), task(SECOND, touches="uc"), task(FIRST, touches="f")
    assert sums(SECOND, *others, task(graph=1, touches=None)) == [(FIRST, SECOND)]


@pytest.mark.parametrize("touches", ["c", "u", None])
def test_task_in_between_that_may_touch_c_or_the_first_b_forbids_it(touches):
    between = task(FIRST, touches=touches)
    assert not sums(between, multiply("f", "c", 1, between))
    assert not sums(between, SECOND)
    assert not sums(task(graph=1, touches=touches), multiply("f", "c", 1, graph=1))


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
