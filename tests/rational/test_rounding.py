"""`round` against MPFR."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.rational import operations
from tests.rational.samples import KINDS, plain, sample

MODES = {
    "nearest-even": gmpy2.RoundToNearest,
    "toward-zero": gmpy2.RoundToZero,
    "up": gmpy2.RoundUp,
    "down": gmpy2.RoundDown,
}
formats = st.sampled_from(["float64", "float32", "float16", "bfloat16"]).map(exact.Format.of)


def mpfr(value, format, mode):
    limits = {"emin": format.emin - format.precision + 2, "emax": format.emax + 1}
    with gmpy2.context(precision=format.precision, subnormalize=True, round=MODES[mode], **limits):
        return float(gmpy2.mpfr(gmpy2.mpq(value)))


def agrees(values, format, mode):
    for small in (-1, 10**9):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(operations, "SMALL", small)
            found = (exact.array(values) * 1).round(format, mode).astype(float)
        if [v.hex() for v in found.tolist()] != [mpfr(v, format, mode).hex() for v in values]:
            return False
    return True


@given(
    st.sampled_from(sorted(KINDS)), st.sampled_from(sorted(KINDS)), formats, st.sampled_from(sorted(MODES))
)
def test_products(left, right, format, mode):
    assert agrees(plain(sample(left, (30,), 1)) * plain(sample(right, (30,), 2)), format, mode)


@given(formats, st.sampled_from(sorted(MODES)), st.data())
def test_a_hair_from_each_boundary(format, mode, data):
    bits = format.precision + 1
    whole = data.draw(st.sampled_from([1, 2**bits - 1, 2**bits]) | st.integers(2 ** (bits - 1), 2**bits))
    unit = Fraction(2) ** data.draw(st.integers(format.emin - 2 * bits, format.emax - bits + 2))
    hair = Fraction(1, data.draw(st.sampled_from([1, 3])) * 2 ** data.draw(st.integers(1, 200)))
    assert agrees(
        [sign * (whole + side * hair) * unit for sign in (1, -1) for side in (-1, 0, 1)], format, mode
    )


def test_a_cast_rounds_once():
    value = exact.array([1]) + 2.0**-11 + 2.0**-80
    assert value.round("float16").tolist() == np.asarray(value, np.float16).tolist() == [1 + 2**-10]
