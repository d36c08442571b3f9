import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.options import make_problem, parse_sizes
from autoptx.problem.target import find_target
from autoptx.search.sizes import Sizes, Span, least_seconds, saturating_n, split_ranges

SIZES = st.integers(0, 12).flatmap(lambda digits: st.integers(1, 10**digits))
RANGES = st.lists(st.tuples(SIZES, SIZES).map(sorted), min_size=1, max_size=4).map(parse_sizes)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(RANGES, SIZES)
def test_spans_cover_every_n_once_and_are_timed_near_it(ranges, largest):
    spans = split_ranges(ranges, largest)
    assert parse_sizes([span[:2] for span in spans]) == ranges
    assert sum(high - low + 1 for low, high, _ in spans) == sum(b - a + 1 for a, b in ranges)
    for span in spans:
        if span.low > largest:
            assert span.shrunk and span.n == largest
        else:
            assert span.low <= span.n <= span.high <= min(largest, 3 * span.n)
            assert span.n <= max(128, 2 * span.low)


def test_a_single_n_is_timed_as_it_is():
    assert split_ranges(((4097, 4097),), 10**9) == [Span(4097, 4097, 4097)]


def test_the_usual_range_has_eight_sizes():
    sizes = [span.n for span in split_ranges(((1, 10**6),), 10**9)]
    assert sizes == [48, 240, 976, 3904, 15616, 62496, 250000, 10**6]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(RANGES, SIZES, SIZES)
def test_every_n_is_searched_below_the_cap_and_ends_in_a_confirmed_span(ranges, largest, full):
    spans = split_ranges(ranges, largest)
    sizes = Sizes(spans, full)
    assert list(sizes.reach) == sorted(sizes.reach)
    assert all(sizes.reach[min(span.n, sizes.cap)] >= span.high for span in spans)
    if full >= largest:
        assert set(sizes.reach) == {span.n for span in spans}
    else:
        assert sizes.cap <= 3 * full
    tops = {min(high, largest) for _, high in ranges}
    assert sizes.confirmed == sorted(n for n in tops if n > sizes.cap)


@pytest.mark.parametrize("shape", [(500, 500), (64, 8192)])
def test_a_card_with_little_fp64_is_searched_well_within_the_bound_on_a_launch(shape):
    problem, target = make_problem(np.ones(shape)), find_target("sm_86")
    sizes = Sizes(split_ranges(((1, 10**7),), 10**9), saturating_n(problem, target))
    assert least_seconds(problem, target, sizes.cap) < 0.16
