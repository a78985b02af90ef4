"""Enclosures against MPFR at 2,000 bits."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.rational import Rationals, bounds, exponentials, rationals, series
from exact.rational.digits import Digits
from tests.rational.samples import plain, sample

ORACLES = {
    "exp": gmpy2.exp,
    "erf": gmpy2.erf,
    "tanh": gmpy2.tanh,
    "log": gmpy2.log,
    "sqrt": gmpy2.sqrt,
    "sigmoid": lambda x: 1 / (1 + gmpy2.exp(-x)),
    "gelu": lambda x: x * (1 + gmpy2.erf(x / gmpy2.sqrt(2))) / 2,
    "gelu_tanh": lambda x: (
        x * (1 + gmpy2.tanh(gmpy2.sqrt(2 / gmpy2.const_pi()) * (x + gmpy2.mpq(44715, 10**6) * x**3))) / 2
    ),
}


@pytest.fixture(autouse=True, scope="module")
def many_bits():
    with gmpy2.context(precision=2000):
        yield


def oracle(function, values):
    return np.frompyfunc(lambda v: ORACLES[function](gmpy2.mpfr(v)), 1, 1)(values)


def precise(values):
    return np.frompyfunc(gmpy2.mpq, 1, 1)(plain(values))


def holds(found, expected):
    lower, upper = (precise(bound) for bound in bounds(found))
    slack = abs(expected) * gmpy2.mpfr(2) ** -1900
    return (
        found.shape == expected.shape
        and (lower <= expected + slack).all()
        and (expected - slack <= upper).all()
    )


@pytest.mark.parametrize("function", sorted(ORACLES))
@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize("scale", [Fraction(1, 2**40), Fraction(1, 3), 4])
def test_functions_are_enclosed_and_round_correctly(function, size, scale):
    x = plain(sample("float32", (size,), 1)) * scale
    x = abs(x) if function in ("log", "sqrt") else x
    found, expected = rationals.apply(function, x), oracle(function, precise(x))
    assert holds(found, expected)
    assert found.round("float64").tolist() == [float(v) for v in expected]


@settings(max_examples=15)
@given(
    st.integers(0, 2**32),
    st.sampled_from([2, 40]),
    st.sampled_from([6, 24, 96]),
    st.sampled_from(["float32", "thirds"]),
)
def test_every_operation_keeps_the_true_value_inside(seed, rows, precision, kind):
    """Few bits make wide enclosures, so a bound taken from the wrong end shows."""
    a, b, w = (
        sample("float32", (rows, 6), seed),
        sample("float32", (5, 6), seed + 1),
        sample(kind, (5, 6), seed + 2),
    )
    do = Rationals(precision)
    x, y = do.apply("tanh", a), do.apply("erf", b)
    p, q = oracle("tanh", precise(a)), oracle("erf", precise(b))
    for found, expected in (
        (do.dot(x, w, w[:, 0]), p @ precise(w).T + precise(w[:, 0])),
        (do.dot(a, y), precise(a) @ q.T),
        (do.dot(x, y), p @ q.T),
        (do.multiply(x, y[0]), p * q[0]),
        (do.multiply(x, x), p * p),
        (do.divide(x, y[0]), p / q[0]),
        (do.power(x, [2, 3, 0, -1, 1, 2]), p ** np.array([2, 3, 0, -1, 1, 2], object)),
        (do.power(do.maximum(x, 0), "0.75"), np.maximum(p, gmpy2.mpfr(0)) ** gmpy2.mpfr(0.75)),
        (do.sum(do.add(x, do.negate(y[0]))), (p - q[0]).sum(-1)),
        (do.maximum(x, y[0]), np.maximum(p, q[0])),
        (do.apply("gelu", do.dot(x, y)), oracle("gelu", p @ q.T)),
        (do.join([x, exact.array(b)], 0), np.vstack([p, precise(b)])),
    ):
        assert holds(found, expected)
        assert found.round("float64").tolist() == expected.astype(float).tolist()
    assert np.array_equal(do.argmax(x), p.argmax(-1))


@pytest.mark.parametrize("function", ["exp", "sigmoid"])
def test_the_compiled_route_stays_within_its_stated_error(function):
    rng = np.random.default_rng(0)
    near_ties = (np.arange(-18000, 18000, 97) + 0.5) * np.log(2) / 64
    x = exact.array(np.concatenate([rng.uniform(-199, 199, 2000), rng.normal(size=500) ** 9 % 9, near_ties]))
    x = x + Fraction(1, 3 * 2**45)
    lower, upper = exponentials.enclose(function, (x, x))
    assert max(abs(precise(lower + upper) / 2 / oracle(function, precise(x)) - 1)) < 2**-92


@pytest.mark.parametrize("function", ["exp", "sigmoid", "tanh"])
@pytest.mark.parametrize("width", [0, 2.0**-70, 0.45])
def test_the_compiled_route_holds_wide_and_far_arguments(function, width):
    x = exact.array(
        np.concatenate([np.linspace(-700, 190 if function == "exp" else 700, 140), [0, 1e-200, -200]])
    )
    x = x + 2.0**-60  # so that the last one rounds to the edge of the reach, but lies inside it
    found = exact.Enclosure(*exponentials.enclose(function, (x, x + width)))
    assert holds(found, oracle(function, precise(x))) and holds(found, oracle(function, precise(x + width)))


@pytest.mark.parametrize("function", ["sigmoid", "tanh"])
@pytest.mark.parametrize("bits", [96, 300])
def test_a_very_wide_argument_is_enclosed_by_its_ends(function, bits):
    x = exact.array(np.linspace(-30, 30, 140))
    found = exact.Enclosure(*exponentials.enclose(function, (x, x + 9), bits))
    assert holds(found, oracle(function, precise(x))) and holds(found, oracle(function, precise(x + 9)))


@pytest.mark.parametrize("width", [2.0**-90, 2.0**-30, 0.9])
def test_the_compiled_reciprocal(width):
    lower = exact.array(np.exp(np.linspace(-60, 60, 200))) / 3
    upper = lower + lower * width
    found = exact.Enclosure(*exponentials.enclose("reciprocal", (lower, upper)))
    assert holds(found, 1 / precise(lower)) and holds(found, 1 / precise(upper))


def test_rational_values_stay_exact():
    assert rationals.apply("sqrt", ["1/9", 0, 4]).tolist() == [Fraction(1, 3), 0, 2]
    assert rationals.apply("exp", [0]).tolist() == [1]
    assert rationals.power([4], "-1.5").tolist() == [Fraction(1, 8)]


def test_values_far_below_the_others_round_to_signed_zeros():
    assert rationals.apply("exp", [0, -1e30]).round("float64").tolist() == [1, 0]
    assert np.signbit(rationals.apply("gelu", [1, -500]).round("float32")).tolist() == [False, True]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("sigmoid", [0, 1]),
        ("tanh", [-1, 1]),
        ("erf", [-1, 1]),
        ("gelu", [0, 1e300]),
        ("gelu_tanh", [0, 1e300]),
    ],
)
def test_huge_arguments_saturate(function, expected):
    assert rationals.apply(function, [-1e300, 1e300]).round("float64").tolist() == expected


def test_a_deep_network_takes_more_bits_rather_than_blow_up():
    x = exact.array(sample("float32", (2, 8), 0))
    w = exact.array(sample("float32", (8, 8), 1) * 300)
    for _ in range(20):
        x = rationals.apply("tanh", rationals.multiply(rationals.dot(x, w), "1/30"))
        x = rationals.add(rationals.dot(x, w), rationals.negate(rationals.dot(x, w * "0.999")))
    assert np.isfinite(rationals.apply("exp", x).round("float32")).all()


def test_a_branch_that_was_left_behind_is_refined_too():
    coarse, fine = Rationals(8).apply("sqrt", 2), Rationals(3072).apply("sqrt", 3)
    assert Rationals(8).add(coarse, fine).round("float64") == float(gmpy2.sqrt(2) + gmpy2.sqrt(3))


def test_a_deep_chain_refines_without_recursion():
    x = Rationals(8).apply("sqrt", 2)
    for _ in range(1500):
        x = Rationals(8).negate(x)
    assert x.round("float64") == 2**0.5


def test_an_enclosure_never_passes_for_exact():
    root = rationals.apply("sqrt", [2])
    assert "enclosure" in repr(root)
    for use in (root.tolist, lambda: exact.array(root), lambda: np.asarray(root)):
        with pytest.raises(exact.ExactError, match="irrational"):
            use()


def test_what_cannot_be_decided_says_so():
    root = rationals.apply("sqrt", [2])
    two = rationals.multiply(root, root)
    assert two.round("float32") == 2
    with pytest.raises(exact.UndecidedError, match="rounding of element"):
        two.round("float32", "up")
    with pytest.raises(exact.UndecidedError, match="argmax"):
        rationals.argmax(rationals.join([two, exact.array([2])], 0))
    with pytest.raises(exact.UndecidedError, match="divisor"):
        rationals.divide(1, rationals.add(two, -2))


@pytest.mark.parametrize(("function", "x"), [("sqrt", -1), ("log", 0), ("exp", 1e9), ("exp", 1e300)])
def test_no_real_value_or_too_large(function, x):
    with pytest.raises(exact.ExactError, match=r"no real value|past the limit"):
        rationals.apply(function, [x])


@settings(max_examples=20)
@given(
    st.sampled_from(["exp", "sigmoid", "tanh"]),
    st.integers(97, 1500),
    st.sampled_from([0, Fraction(1, 2**400), Fraction(1, 2**30), Fraction(3, 8)]),
    st.integers(0, 2**32),
)
def test_the_series_holds_its_values_tightly(function, bits, width, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=150) * rng.choice([1e-30, 1e-3, 1, 10], 150)
    x[:9] = 0, 0.5, -0.5, 2.0**-22, -(2.0**-22), -700, -16383.4, -16384, 1e5
    x = exact.array(x) * (1 + Fraction(3**1000, 2**1700))
    x = -abs(x) if function == "exp" else x
    found = exact.Enclosure(*exponentials.enclose(function, (x, x + width if width else x), bits))
    assert holds(found, oracle(function, precise(x))) and holds(found, oracle(function, precise(x + width)))
    assert (found.upper - found.lower <= 3 * width + Fraction(32, 2 ** (96 if width else bits))).all()
    assert width or found.lower[0] == found.upper[0]


@pytest.mark.parametrize("bits", [21, 63, 64, 420, 1890])
@pytest.mark.parametrize("function", ["exp", "sigmoid"])
def test_the_series_stays_within_its_stated_error(function, bits):
    """Digits at the edge of their range make the largest products."""
    rng = np.random.default_rng(bits)
    planes = rng.choice([-(2**20), 2**20 - 1, 2**20, 0, 12345], (bits // 21 + 5, 200)).astype(np.int32)
    planes[-1] = rng.integers(-9, 9, 200)
    x = Digits(planes, 21 * (1 - len(planes)))
    found, unit = series.evaluate(x, bits, function == "sigmoid")
    at = precise(exact.Array(x))
    errors = abs(precise(exact.Array(found)) - oracle(function, -abs(at) if function == "exp" else at))
    assert unit <= -bits and max(errors) < 0.53 * gmpy2.mpfr(2) ** unit


def test_argmax_refines_until_it_is_proved():
    more = 1 + Fraction(1, 2**300)
    close = rationals.apply("sigmoid", [[1, more, 0], [0, more, 1]])
    assert close.argmax(-1).tolist() == [1, 1] and close.argmax(1).tolist() == [1, 1]
    assert close[:, ::2].argmax(0).tolist() == [0, 1] and close[0].argmax() == 1
    with pytest.raises(exact.UndecidedError, match="argmax"):
        close.argmax(0)


@pytest.mark.parametrize(("bias", "expected"), [(-(2**150), 0), (0, np.nan), (-(2**151), np.nan)])
def test_bounds_that_overflow_on_opposite_sides_settle_nothing(bias, expected):
    net = exact.Net(["sigmoid", exact.Layer([[2**150, 2**150]], [bias + Fraction(1, 2**20)])])
    y = net.forward([1, -1]).round("float8_e4m3fn")  # σ(1) + σ(−1) = 1
    np.testing.assert_array_equal(y.astype(np.float32), [expected])
