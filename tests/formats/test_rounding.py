import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact.formats import FORMATS, ROUNDINGS, Format, round_floats, round_scaled, widen
from tests.formats.oracle import MODES, MPFR_MODES, assert_same, context, corner_floats, formats, rounded

SMALL = [name for name, format in FORMATS.items() if format.dtype.itemsize == 1]
seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("name", SMALL)
def test_small_formats_are_swept_whole(name):
    """Every value, every midpoint and their neighbours, by a search in the list of the format's values."""
    format = Format.of(name)
    decoded = np.arange(256, dtype=np.uint8).view(format.dtype).astype(np.float64)
    values = np.unique(decoded[np.isfinite(decoded)]) + 0.0
    middles = (values[:-1] + values[1:]) / 2
    points = np.concatenate([values, middles])
    points = np.concatenate([points, np.nextafter(points, -np.inf), np.nextafter(points, np.inf)])
    points = points[abs(points) <= format.largest]
    at = np.searchsorted(values, points)
    up, down = values[at], values[at - (values[at] != points)]
    odd_is_up = up.astype(format.dtype).view(np.uint8) % 2 == 1
    inward, outward = np.where(points > 0, down, up), np.where(points > 0, up, down)
    nearest, tie = np.where(points > (up + down) / 2, up, down), points == (up + down) / 2
    expected = {
        "nearest-even": np.where(tie, np.where(odd_is_up, down, up), nearest),
        "nearest-away": np.where(tie, outward, nearest),
        "toward-zero": inward,
        "up": up,
        "down": down,
        "odd": np.where(odd_is_up, up, down),
    }
    for mode, want in expected.items():
        got = round_floats(points, format, mode)
        assert got.dtype == format.dtype
        assert_same(got, np.copysign(want, points) if format.signed_zero else want, mode)
    assert_same(widen(np.arange(256, dtype=np.uint8).view(format.dtype)), decoded)


@given(formats, st.sampled_from(MODES), seeds)
def test_floats_round_by_the_definition(format, mode, seed):
    rng = np.random.default_rng(seed)
    extremes = [math.inf, -math.inf, 1.7e308, -5e-324, 0.0, -0.0]
    values = np.concatenate([extremes, *(corner_floats(rng, format, 20) for _ in range(6))])
    assert_same(round_floats(values, format, mode), [rounded(x, format, mode) for x in values.tolist()])


@given(formats, st.sampled_from(MODES), seeds)
def test_scaled_integers_round_by_the_definition(format, mode, seed):
    rng = np.random.default_rng(seed)
    cut = rng.integers(0, 62, 80)
    significands = (rng.integers(2**61, 2**62, 80) >> cut << cut | rng.integers(0, 2, 80)) * rng.choice(
        [-1, 1], 80
    )
    corners = rng.choice([0, format.emax, format.emin, format.emin - format.precision, 5000, -5000], 80)
    exponents = corners - 61 + rng.integers(-2, 3, 80)
    exact_values = [int(n) * Fraction(2) ** int(e) for n, e in zip(significands, exponents, strict=True)]
    assert_same(
        round_scaled(significands, exponents, format, mode), [rounded(v, format, mode) for v in exact_values]
    )


@pytest.mark.parametrize(
    "name", ["float64", "float32", "tf32", "float16", "bfloat16", "float8_e5m2", "e11m7"]
)
@pytest.mark.parametrize("mode", MPFR_MODES)
def test_rounding_equals_mpfr(name, mode):
    format, rng = Format.of(name), np.random.default_rng(0)
    values = np.concatenate([corner_floats(rng, format, 30) for _ in range(30)])
    expected = [float(context(format, mode).mul(gmpy2.mpfr(x, 53), 1)) for x in values]
    assert_same(round_floats(values, format, mode), expected)


def test_a_cast_rounds_once():
    assert round_floats(1 + 2.0**-11 + 2.0**-30, "float16") == 1 + 2.0**-10
    assert round_floats(1 + 2.0**-8 + 2.0**-30, "bfloat16").item() == 1 + 2.0**-7
    assert exact.array(1 + Fraction(1, 2**11) + Fraction(1, 2**90)).round("float16") == 1 + 2.0**-10


def test_flushing_judges_the_result_at_full_precision():
    least = 2.0**-126
    values = [least, least * (1 - 2.0**-25), -least * (1 - 2.0**-24)]
    assert_same(round_floats(values, "float32+ftz"), [least, least, -0.0])


def test_stochastic_rounding_is_seeded_and_unbiased():
    values = np.full(600_000, 1 + 2.0**-9)
    first = round_floats(values, "bfloat16", "stochastic", seed=1).astype(float)
    assert set(first) == {1, 1 + 2.0**-7}
    assert abs((first > 1).mean() - 0.25) < 0.003
    assert_same(round_floats(values[:1000], "bfloat16", "stochastic", seed=1), first[:1000])
    assert (round_floats(values, "bfloat16", "stochastic", seed=2) != first).mean() > 0.3
    scaled = round_scaled(np.full(1000, 2**61 + 2**52), np.full(1000, -61), "bfloat16", "stochastic", seed=1)
    assert_same(scaled, first[:1000])


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_layout_and_byte_order_do_not_matter(mode):
    values = np.random.default_rng(0).standard_normal((5, 7))
    expected = round_floats(values, "float16", mode)
    for same in (np.asfortranarray(values), values.astype(">f8"), np.repeat(values, 2, 1)[:, ::2]):
        assert_same(round_floats(same, "float16", mode), expected)
    assert round_floats(np.zeros((0, 3)), "float16", mode).shape == (0, 3)


@pytest.mark.parametrize(
    "arguments",
    [
        ([math.nan], "float4_e2m1fn"),
        ([1.0], "float16", "nearest"),
        ([1.0], "float16", "stochastic", -1),
        ([1], "tf32"),
    ],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(exact.ExactError):
        round_floats(*arguments)


def test_the_input_stays_writeable():
    values = np.ones(3, np.float32)
    round_floats(values, "bfloat16")
    assert values.flags.writeable
