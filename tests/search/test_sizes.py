from hypothesis import given, settings
from hypothesis import strategies as st

from autoptx.options import parse_sizes
from autoptx.search.sizes import Span, split_ranges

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
