"""The interpreter gives the bits that an H200 gave."""

import numpy as np
import pytest

from tests.ptx import harness
from tests.ptx.recorded import CASES, PATH, SHARED_BYTES, THREADS, body_of


@pytest.mark.parametrize("name", CASES)
def test_tensor_cores_match_the_recording(name):
    with np.load(PATH) as recorded:
        given, expected = recorded[name.partition("/")[0]], recorded[name]
    body, count = body_of(name)
    out = np.uint32, count
    got = harness.run(body, given, threads=THREADS, out=out, shared_bytes=SHARED_BYTES)
    np.testing.assert_array_equal(got, expected)
