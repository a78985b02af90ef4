"""Elementwise operations and functions against Fractions and MPFR."""

import math
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exact import ExactError, Floats
from exact.floats import approx_float64, estimates, functions
from tests.floats.oracle import Product, exact_sum
from tests.formats.oracle import MODES, assert_same, corner_floats, formats, rounded
from tests.functions.oracle import ORACLES

MANY = settings(max_examples=max(settings().max_examples, 150))
recipes = st.builds(
    Floats,
    st.sampled_from(["float32", "float64"]) | formats.filter(lambda format: format.has_nan),
    rounding=st.sampled_from(MODES),
)
seeds = st.integers(0, 2**32)


REFERENCES = {name: ORACLES[name] for name in (*functions._COMPILED, "sqrt")}


def reference(function, *arguments, bits=2400):
    """A Fraction that rounds as the true value does; or a float if that is a zero, infinite or NaN."""
    with gmpy2.context(precision=bits) as context:
        value = function(*map(gmpy2.mpfr, arguments))
        if context.overflow or (gmpy2.is_finite(value) and abs(value) > 2**2000):
            return Fraction(2**2000 if value > 0 else -(2**2000))
        if context.underflow or 0 < abs(value) * 2**2000 < 1:
            return Fraction(-1 if gmpy2.is_signed(value) else 1, 2**2000)
        return Fraction(*map(int, value.as_integer_ratio())) if gmpy2.is_regular(value) else float(value)


def draw(floats, seed, *arounds):
    rng = np.random.default_rng(seed)
    values = np.concatenate([corner_floats(rng, floats.format, 6, around) for around in arounds])
    return floats.lift(values).astype(float)


@MANY
@given(recipes, seeds)
def test_arithmetic_is_rounded_once(floats, seed):
    a, b = draw(floats, seed, None, None, None, 0), draw(floats, seed + 1, None, None, 0, 0)
    pairs = list(zip(a.tolist(), b.tolist(), strict=True))
    for got, values in [
        (floats.add(a, b), [exact_sum(pair, floats.rounding) for pair in pairs]),
        (floats.add(a, floats.negate(a)), [exact_sum([x, -x], floats.rounding) for x, _ in pairs]),
        (floats.multiply(a, b), [Product(*pair).value for pair in pairs]),
        (floats.divide(a, b), [reference(gmpy2.div, *pair) for pair in pairs]),
    ]:
        assert got.dtype == floats.format.dtype
        assert_same(got, [rounded(value, floats.format, floats.rounding) for value in values], floats)


@MANY
@given(recipes, st.sampled_from(list(REFERENCES)), seeds)
def test_functions_are_correctly_rounded(floats, function, seed):
    x = draw(floats, seed, 0, 2, 4, 9, -6, -27, -58, None)
    if function in ("erf", "tanh", "sigmoid", "gelu", "gelu_tanh"):  # past 2^4, MPFR would need endless bits
        x = x[(abs(x) < 25) | ((x < 0) & (x > -900) & (function == "sigmoid"))]
    expected = [rounded(reference(REFERENCES[function], v), floats.format, floats.rounding) for v in x]
    assert_same(floats.apply(function, x), expected, floats)


@MANY
@given(recipes, seeds)
def test_powers_are_correctly_rounded(floats, seed):
    rng = np.random.default_rng(seed)
    x = np.concatenate(
        [draw(floats, seed, 0, 3, None, None), floats.lift([1, -1, 4, 9, 0.25, 81]).astype(float)]
    )
    common = floats.lift(rng.choice([2, 3, -1, -2, 0.5, -0.5, 1.5, 0.25, 0, 1, 17, 300], x.size)).astype(
        float
    )
    for y in (common, draw(floats, seed + 1, 0, 6, -3, None, None)):
        values = [reference(lambda a, b: a**b, *pair) for pair in zip(x, y, strict=True)]
        assert_same(floats.power(x, y), [rounded(v, floats.format, floats.rounding) for v in values], floats)


@pytest.mark.parametrize("which", range(8))
def test_estimates_keep_well_inside_their_margin(which):
    rng, table = np.random.default_rng(which), functions._table(True)
    points = np.concatenate(
        [rng.uniform(-39, 9, 300), np.ldexp(rng.uniform(-2, 2, 300), rng.integers(-62, 3, 300))]
    )
    for x in points.tolist():
        if which == estimates.POWER:
            x = abs(x) if rng.random() < 0.5 else 1 + rng.uniform(-1, 1) / 64
            y = rng.uniform(-740, 740) / math.log(x)
            estimate, true = estimates._power(x, y, table), reference(lambda a, b: a**b, x, y, bits=300)
        else:
            x = abs(x) if which == estimates.LOG else x
            estimate = estimates._estimate(which, x, table)
            true = reference(list(REFERENCES.values())[which], x, bits=300)
        high, low, scale, margin = estimate
        if abs(true) > Fraction(1, 2**1100):
            error = abs((Fraction(high) + Fraction(low)) * Fraction(2) ** scale / true - 1)
            assert error < (margin / 16 or 2**-56), x


@pytest.mark.parametrize("which", range(8))
def test_rough_estimates_keep_well_inside_their_margin(which):
    rng, table, inside = np.random.default_rng(which), functions._table(True), 0
    for x in np.ldexp(rng.uniform(-2, 2, 900), np.minimum(rng.integers(-12, 9, 900), 5)).tolist():
        y = rng.uniform(-128, 128) / math.log(abs(x))
        if not math.isnan(estimate := approx_float64.estimate(which, x, y, table)):
            function = [*REFERENCES.values()][which] if which != estimates.POWER else lambda a, y=y: a**y
            assert (
                abs(Fraction(estimate) / reference(function, x, bits=200) - 1) < approx_float64.MARGIN / 8
            ), x
            inside += 1
    assert inside > 400


def test_saturated_tails_stay_on_their_side():
    up, down, tiny, below_one = (
        Floats("float64", rounding="up"),
        Floats("float64", rounding="down"),
        5e-324,
        1 - 2**-53,
    )
    for function, x, lower, upper in [
        *((name, 1e300, below_one, 1.0) for name in ("erf", "tanh", "sigmoid")),
        *((name, -1e300, -1.0, -below_one) for name in ("erf", "tanh")),
        *((name, 64.0, 64 * below_one, 64.0) for name in ("gelu", "gelu_tanh")),
        *((name, -1e300, -tiny, -0.0) for name in ("gelu", "gelu_tanh")),
        *((name, -1e300, 0.0, tiny) for name in ("exp", "sigmoid")),
    ]:
        assert_same([down.apply(function, x), up.apply(function, x)], [lower, upper], function)


def test_special_values():
    floats, inf, nan = Floats("float32"), math.inf, math.nan
    for function, expected in {
        "exp": [0.0, 1.0, inf, nan],
        "log": [nan, -inf, inf, nan],
        "sqrt": [nan, -0.0, inf, nan],
        "erf": [-1.0, -0.0, 1.0, nan],
        "tanh": [-1.0, -0.0, 1.0, nan],
        "sigmoid": [0.0, 0.5, 1.0, nan],
        "gelu": [-0.0, -0.0, inf, nan],
        "gelu_tanh": [-0.0, -0.0, inf, nan],
    }.items():
        assert_same(floats.apply(function, [-inf, -0.0, inf, nan]), expected, function)
    a, b = [-0.0, 0.0, -0.0, nan, -1.0, -1.0, -2.0], [0.0, -0.0, -0.0, 1.0, nan, -0.0, -3.0]
    assert_same(floats.maximum(a, b), [0.0, 0.0, -0.0, nan, nan, -0.0, -2.0])
    assert_same(floats.maximum(a, 0), [0.0, 0.0, 0.0, nan, 0.0, 0.0, 0.0])
    assert floats.argmax([[1, 3, 3], [1, nan, 5]]).tolist() == [1, 1]


@pytest.mark.parametrize("name", ["bfloat16", "float64"])
def test_stochastic_results_are_neighbours_in_proportion(name):
    x, floats = np.full(20_000, 3.0), Floats(name, rounding="stochastic")
    for got, true in [
        (floats.apply("log", x), reference(gmpy2.log, 3)),
        (floats.divide(1, x), Fraction(1, 3)),
    ]:
        lower, upper = (rounded(true, floats.format, mode) for mode in ("down", "up"))
        assert set(got.tolist()) == {lower, upper}
        share = (true - Fraction(lower)) / Fraction(upper - lower)
        assert abs((got.astype(float) == upper).mean() - share) < 0.015


def test_bad_operands_are_refused():
    with pytest.raises(ExactError, match="broadcast"):
        Floats("float16").add([1, 2], [1, 2, 3])
    with pytest.raises(ExactError, match="sigmoid"):
        Floats("float16").apply("sine", [1])
