from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.options import parse_sizes
from autoptx.search.sizes import Rung, make_ladder

SIZES = st.integers(0, 12).flatmap(lambda digits: st.integers(1, 10**digits))
RANGES = st.lists(st.tuples(SIZES, SIZES).map(sorted), min_size=1, max_size=4).map(parse_sizes)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(RANGES, SIZES)
def test_rungs_cover_every_n_once_and_are_timed_near_it(ranges, largest):
    rungs = make_ladder(ranges, largest)
    assert parse_sizes([rung[:2] for rung in rungs]) == ranges
    assert sum(high - low + 1 for low, high, _ in rungs) == sum(b - a + 1 for a, b in ranges)
    for rung in rungs:
        if rung.low > largest:
            assert rung.shrunk and rung.n == largest
        else:
            assert rung.low <= rung.n <= rung.high <= min(largest, 3 * rung.n)
            assert rung.n <= max(128, 2 * rung.low)


def test_a_single_n_is_timed_as_it_is():
    assert make_ladder(((4097, 4097),), 10**9) == [Rung(4097, 4097, 4097)]


def test_the_usual_range_has_eight_sizes():
    sizes = [rung.n for rung in make_ladder(((1, 10**6),), 10**9)]
    assert sizes == [48, 240, 976, 3904, 15616, 62496, 250000, 10**6]
