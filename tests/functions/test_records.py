"""Every fact in every function's record, against MPFR."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import Floats
from exact.functions import FUNCTIONS, ScalarFunction
from exact.functions.record import Span
from exact.nets.operators.formulas import Formula
from exact.rational import Enclosure, array, bounds, rationals
from exact.verify.bounds.functions import image
from exact.verify.bounds.interval import Interval
from tests.floats.test_functions import draw, reference
from tests.formats.oracle import MODES, assert_same, rounded
from tests.functions.oracle import ORACLES, inside

each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=list(FUNCTIONS))
CORNERS = [0, -0.0, 1, -1, 2, 0.5, -0.5, 1.5, 2.5, 8, 100, 1e22, -1074, 1024, math.inf, -math.inf, math.nan]
SATURATING = ("erf", "erfc", "expm1", "gelu", "gelu_tanh", "sigmoid", "tanh")


def points(function, count=40, seed=0):
    rng = np.random.default_rng(seed)
    return inside(function, rng.normal(size=count) * 2.0 ** rng.integers(-12, 4, count))


def true_values(function, x, bits=300):
    return [Fraction(reference(ORACLES[function.name], v, bits=bits)) for v in x.ravel().tolist()]


@each_function
@settings(max_examples=max(settings().max_examples // 10, 6))
@given(
    st.sampled_from(["float64", "float32", "bfloat16", "float16"]),
    st.sampled_from(MODES),
    st.integers(0, 2**32),
)
def test_a_recipe_rounds_it_correctly(function, format, mode, seed):
    floats = Floats(format, rounding=mode)
    x = np.concatenate([draw(floats, seed, 0, -1, 3, 10, -27, None), floats.lift(CORNERS).astype(float)])
    if function.name in SATURATING:  # further out, MPFR would need endless bits
        x = x[~(abs(x) > 25)]
    expected = [rounded(reference(ORACLES[function.name], v), floats.format, mode) for v in x]
    assert_same(floats.apply(function.name, x), expected, (floats, x))


@pytest.mark.parametrize(
    ("name", "x", "mode", "y"),
    [
        ("expm1", -1e300, "toward-zero", -1 + 2**-53),
        ("expm1", -1e300, "down", -1),
        ("erfc", -1e300, "down", 2 - 2**-52),
        ("erfc", 1e300, "up", 5e-324),
        ("erfc", 1e300, "down", 0),
    ],
)
def test_a_limit_is_never_reached(name, x, mode, y):
    assert Floats("float64", rounding=mode).apply(name, np.array([x])).tolist() == [y]


@each_function
def test_enclosures_hold_it_closely_and_keep_to_its_facts(function):
    x = points(function)
    lower, upper = (end.tolist() for end in bounds(rationals.apply(function.name, array(x))))
    for v, y, low, high in zip(x, true_values(function, x), lower, upper, strict=True):
        assert low <= y <= high < low + abs(y) / 2**60 + Fraction(1, 2**150)
        assert function.values.lower <= y <= function.values.upper
        assert not function.keeps_sign or y * Fraction(v) >= 0
    if function.odd:
        assert true_values(function, -x) == [-y for y in true_values(function, x)]


@each_function
def test_its_range_over_an_interval_holds_every_point_between(function):
    ends = np.sort([points(function, 60, 1), points(function, 60, 2)], 0)
    with np.errstate(all="ignore"):
        found = image(function, Interval(*ends))
    wide = rationals.apply(function.name, Enclosure(array(ends[0, :4]), array(ends[0, :4] + 2**-30)))
    assert (bounds(wide)[0] <= true_values(function, ends[0, :4] + 2**-31)).all()
    assert (bounds(wide)[1] >= true_values(function, ends[0, :4] + 2**-31)).all()
    for between in np.linspace(*ends, 9):
        y = np.array(true_values(function, between.clip(*ends), 100), object)
        assert ((found.lower <= y) & (y <= found.upper)).all()


@pytest.mark.parametrize("turns", [0, 1, -7, 10**6, 10**12])
def test_a_peak_or_a_pole_inside_an_interval_is_found(turns):
    with gmpy2.context(precision=200):
        peak = float((2 * turns + gmpy2.mpfr(0.5)) * gmpy2.const_pi())
    around = Interval(*np.nextafter(np.array([[peak]] * 2), [[-np.inf], [np.inf]]))
    assert image(FUNCTIONS["sin"], around).upper >= 1
    assert np.isinf(image(FUNCTIONS["tan"], around).ends).all()


def test_nothing_is_assumed_of_a_function_that_states_nothing():
    bare = ScalarFunction("sin", None, np.sin, None, None)
    assert [end.tolist() for end in bare.image(np.zeros(1), np.ones(1))] == [[-math.inf], [math.inf]]
    assert (bare.domain, bare.odd, bare.keeps_sign) == (Span(), False, False)


@each_function
def test_its_derivative_and_its_definition_are_right(function):
    x = points(function, 12)

    def at(rule):
        return bounds(rule(Formula(rationals, array(x))).value)[0].round("float64")

    with gmpy2.context(precision=2000):
        step, oracle = gmpy2.mpfr(2) ** -200, ORACLES[function.name]
        slopes = [float((oracle(v + step) - oracle(v - step)) / (2 * step)) for v in map(gmpy2.mpfr, x)]
    np.testing.assert_allclose(at(function.derivative), slopes, 1e-14, 1e-24)
    if function.definition:
        np.testing.assert_allclose(
            at(function.definition), np.array(true_values(function, x), float), 1e-14, 1e-24
        )
