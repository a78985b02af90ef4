import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.rational import rationals


def spacing(value, info):
    exponent = info.minexp
    while exponent < info.maxexp - 1 and Fraction(2) ** (exponent + 1) <= abs(value):
        exponent += 1
    return Fraction(2) ** (exponent - info.nmant)


@given(
    st.sampled_from([np.float16, np.float32, ml_dtypes.bfloat16]),
    st.floats(-6e4, 6e4, width=32),
    st.fractions(-2, 2),
    st.integers(-160, 140),
    st.sampled_from([1, 200]),
)
def test_ulps_equal_the_definition(dtype, observed, ratio, exponent, copies):
    value, observed = ratio * Fraction(2) ** exponent, dtype(observed)
    expected = float((Fraction(float(observed)) - value) / spacing(value, ml_dtypes.finfo(dtype)))
    assert (
        exact.ulps(np.full(copies, observed), exact.array([value] * copies) * 1).tolist()
        == [expected] * copies
    )


def test_an_ulp_is_taken_at_the_exact_value():
    below = np.nextafter(np.float16(-1), np.float16(0))
    assert exact.ulps(below, -1) == 0.5
    assert exact.ulps(np.float16(-1), below) == -1
    assert exact.ulps([1.0], ["1.00390625"], "bfloat16").tolist() == [-0.5]


def test_infinity_is_not_one_ulp_from_the_largest_float():
    found = exact.ulps(np.array([np.inf, -np.inf, np.nan], np.float16), [65504, 0, 0])
    assert found[:2].tolist() == [np.inf, -np.inf] and np.isnan(found[2])
    with pytest.raises(exact.ExactError, match="no finite float16"):
        exact.step_distance(np.float16(np.inf), np.float16(65504))


def test_ulps_of_enclosures_refine_until_they_are_right():
    assert exact.ulps(math.e, rationals.apply("exp", 1)) == pytest.approx(-0.32553074, abs=1e-7)
    # tanh(60) lies under 1 by 1e-52, where the spacing is half of that above.
    assert exact.ulps(np.float32(1 - 2**-24), rationals.apply("tanh", 60)) == pytest.approx(-1)
    tiny = exact.ulps([0.0, 1.0], rationals.apply("exp", [-740, 0]))
    assert tiny.tolist() == pytest.approx([-math.exp(-740 + 1074 * math.log(2)), 0])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_steps_count_every_float(dtype):
    size = np.dtype(dtype).itemsize
    values = np.arange(256**size).astype(f"u{size}").view(dtype)
    with np.errstate(invalid="ignore"):
        ordered = np.unique(values[np.isfinite(values)].astype(float)).astype(dtype)
    assert exact.step_distance(ordered, np.full_like(ordered, ordered[0])).tolist() == list(
        range(len(ordered))
    )


def test_a_format_without_subnormals_steps_over_them():
    assert exact.step_distance(np.float32(-(2**-126)), np.float32(2**-126), "float32+ftz") == 2


def test_the_longest_distance():
    top = np.finfo(float).max
    assert exact.step_distance([top], [-top]).tolist() == [2 * int(top.view(np.int64))]


def test_bad_input():
    with pytest.raises(exact.ExactError, match="shape"):
        exact.ulps(np.ones(3), [1])
    with pytest.raises(exact.ExactError, match="give floats"):
        exact.ulps([1], [1])
    with pytest.raises(exact.ExactError, match="pass the format"):
        exact.step_distance(np.float32(1), 1.0)
    with pytest.raises(exact.ExactError, match="no float holds"):
        exact.ulps([2**53 + 1], [0], "float64")
    with pytest.raises(exact.ExactError, match="masked"):
        exact.ulps(np.ma.array([1.0], mask=[True]), [0])
