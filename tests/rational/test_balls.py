"""Float radii and midpoint-radius products against Fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.rational import Rationals, balls, bounds, operations, rationals
from exact.rational.magnitudes import Magnitudes
from tests.rational.samples import KINDS, plain, sample

kinds = st.sampled_from(sorted(KINDS))
seeds = st.integers(0, 2**32)
scales = st.sampled_from([0, -30, -1500, 1200]).map(lambda twos: Fraction(2) ** twos)


@pytest.fixture(params=[-1, 10**9], ids=["digits", "cells"], scope="module", autouse=True)
def route(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "SMALL", request.param)
        yield


def covers(found, true, floor):
    """Never less, zero only for zero, and not much more."""
    bound = plain(found.floats) * (Fraction(2) ** found.top if found.floats.any() else 0)
    assert (true <= bound).all() and np.array_equal(bound == 0, true == 0)
    assert (bound <= true * Fraction(1001, 1000) + floor).all()
    return True


@settings(max_examples=25)
@given(kinds, kinds, seeds, scales)
def test_magnitudes_never_fall_short(left, right, seed, scale):
    a, b = exact.array(sample(left, (3, 7), seed)) * scale, exact.array(sample(right, (3, 7), seed + 1))
    p, q, x, y = abs(plain(a)), abs(plain(b)), Magnitudes.of(a), Magnitudes.of(b)
    largest = p.max() * q.max()
    assert covers(x, p, p.max() / 2**390) and covers(y, q, q.max() / 2**390)
    assert covers(x + y, p + q, (p + q).max() / 2**390)
    assert covers(x * y, p * q, largest / 2**390)
    assert covers(x.dot(y), p @ q.T, largest / 2**390)
    assert covers(x.dot_exact(b), p @ q.T, largest / 2**35)
    assert (plain(x.ceiling(x.top - 10)) >= p).all() and (plain(x.ceiling(x.top + 10)) >= p).all()


@pytest.mark.parametrize("weight", [1e-45, 1e-38, 0.1, 3e38])
def test_a_float32_radius_survives_underflow_overflow_and_long_sums(weight):
    r, w = exact.array(np.float64([[1] + [2.0**-25] * 4000])), exact.array(np.full((2, 4001), weight, "f4"))
    assert covers(Magnitudes.of(r).dot_exact(w), plain(r) @ plain(w).T, 0)


def box(kind, seed, width):
    """Bounds, and points of them that are mostly corners."""
    rng = np.random.default_rng(seed)
    lower = plain(sample(kind, (3, 4), seed))
    upper = lower + abs(plain(sample(kind, (3, 4), seed + 7))) * width * rng.integers(0, 2, (3, 4))
    points = [lower + (upper - lower) * plain(rng.choice([0, 0, 0.3, 1, 1], (3, 4))) for _ in range(6)]
    return exact.Enclosure(exact.array(lower), exact.array(upper)) if width else exact.array(lower), points


widths = st.sampled_from([0, Fraction(1, 2**300), Fraction(1, 2**20), 3])


@settings(max_examples=25)
@given(kinds, kinds, seeds, widths, widths, st.sampled_from([2, 96, 500]))
def test_products_hold_every_point_of_their_boxes(left, right, seed, first, second, precision):
    (x, ps), (y, qs), do = box(left, seed, first), box(right, seed + 1, second), Rationals(precision)
    twice = do.multiply(do.multiply(x, y), y)  # takes the ball that the first product left
    for found, formula in (
        (do.multiply(x, y), lambda p, q: p * q),
        (twice, lambda p, q: p * q * q),
        (do.multiply(x, x), lambda p, q: p * p),
        (do.dot(x, y), lambda p, q: p @ q.T),
        (do.dot(x[:, None], y[:, None]), lambda p, q: p[:, None] @ q[:, :, None]),
    ):
        lower, upper = map(plain, bounds(found))
        for p, q in zip(ps, qs, strict=True):
            assert ((lower <= formula(p, q)) & (formula(p, q) <= upper)).all()


def test_a_product_keeps_signs_and_exact_zeros():
    tiny = rationals.apply("sigmoid", [[-1e9, 0.3], [-1e9, -1e9]])
    w = np.float32([[2, 0], [-2, 0], [0, 0]])
    for found in (rationals.dot(tiny, w)[0], rationals.multiply(tiny[0, 0], w[:, 0])):
        rounded = found.round("float32")
        assert not rounded.any() and np.signbit(rounded).tolist() == [False, True, False]
        assert found.lower[2] == found.upper[2] == 0
    assert not rationals.apply("sqrt", rationals.dot(tiny[1:], tiny[1:])).round("float32").any()


@pytest.mark.parametrize("order", "CF")
def test_large_weights_give_the_same_values_and_keep_no_digits(monkeypatch, order):
    x, w = rationals.apply("tanh", sample("float32", (2, 9), 0)), sample("rare", (50, 9), 1)
    whole = rationals.dot(x, w)
    monkeypatch.setattr(balls, "KEPT", 20)
    monkeypatch.setattr("exact.threads.TILE", 100)
    pieces = rationals.dot(x, weights := exact.array(w.copy(order)))
    assert (pieces.round("float64") == whole.round("float64")).all()
    assert not {"digits", "cells"} & set(vars(weights)) and not weights._memo
