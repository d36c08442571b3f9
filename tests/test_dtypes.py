import ml_dtypes
import numpy as np
import pytest

from autoptx.dtypes import BF16, DTYPES, ELEMENTS, round_to_tf32
from autoptx.lookup import key

FLOATS = [element for element in ELEMENTS.values() if not element.is_integer]


def test_a_double_is_rounded_to_bf16_once():
    below = np.arange(0x7F7F, dtype=np.uint16)  # every finite number but the largest
    ties = (BF16.decode(below) + BF16.decode(below + 1)) / 2
    for sign, bit in ((1, 0), (-1, 0x8000)):
        assert np.array_equal(BF16.encode(sign * np.nextafter(ties, 0)), below | bit)
        assert np.array_equal(BF16.encode(sign * np.nextafter(ties, np.inf)), below + 1 | bit)
        assert np.array_equal(BF16.encode(sign * ties), below + below % 2 | bit)
    assert BF16.round(1 + 2**-8 + 2**-40) == 1 + 2**-7
    assert np.isnan(BF16.round(np.nan)) and BF16.round(1e300) == np.inf


@pytest.mark.parametrize("element", FLOATS, ids=lambda element: element.name)
def test_the_facts_of_a_float_agree_with_its_rounding(element):
    unit, top = element.unit_roundoff, 2.0**element.max_exponent
    assert element.round(1 + unit) == 1 < element.round(1 + 2 * unit)
    assert element.round(top) == top and element.round(2 * top) == np.inf
    assert (
        element.encode(element.smallest_normal).view(f"u{element.size}") == 2**element.fraction_bits
    )
    poison = np.array(element.poison, f"u{element.size}").view(element.storage)
    assert np.isnan(element.decode(poison))
    assert not element.poison >> (element.fraction_bits - 1) & 1


def test_the_lone_reader_knows_the_same_types():
    assert list(key._DTYPE_ALIASES) == list(DTYPES)
    assert key.dtype_name(ml_dtypes.bfloat16) == "bf16"
    integers = {name for name, dtype in DTYPES.items() if dtype.b.is_integer}
    assert integers == set(DTYPES) - set(key.NARROW_FLOATS) - {"f64"}
    for name, (bits, lowest, highest) in key.NARROW_FLOATS.items():
        held = round_to_tf32 if name == "tf32" else DTYPES[name].b.round
        assert held(1 + 2.0 ** (1 - bits)) > 1 == held(1 + 0.9 * 2.0**-bits)
        assert held(2.0**lowest) > 0 == held(0.4 * 2.0**lowest)
        assert highest == DTYPES[name].b.max_exponent
