"""Identities that the scalar rules must reach, each with a twin that is false and must stay open."""

from fractions import Fraction as F
from functools import reduce
from inspect import signature

import pytest

from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.cases import vanishes_in_every_case
from exact.symbolic.display import brief
from exact.symbolic.field import Stuck
from exact.symbolic.reals import Real, maximum, real

ASSUMED = {"p": sign.POSITIVE, "q": sign.POSITIVE, "n": sign.NONNEGATIVE, "u": sign.POSITIVE}
"""u is under 1, too."""


def named(function):
    return lambda x: x.apply(function)


exp, log, sqrt, sin, cos, tan = map(named, ["exp", "log", "sqrt", "sin", "cos", "tan"])
exp2, log2, log1p, sigmoid, tanh = map(named, ["exp2", "log2", "log1p", "sigmoid", "tanh"])
floor, ceil, trunc, rint = map(named, ["floor", "ceil", "trunc", "round"])


def most(*values):
    field = next(x.field for x in values if isinstance(x, Real))
    return reduce(maximum, [real(field, x) for x in values])


def clip(x, low, high):
    return -most(-most(x, low), -high)


def where(test, a, b):
    return test * a + ~test * b


def turned(a, b, angle):
    return a * cos(angle) - b * sin(angle), a * sin(angle) + b * cos(angle)


def score(a, b, c, d, first, second):
    return sum(u * v for u, v in zip(turned(a, b, first), turned(c, d, second), strict=True))


def logsumexp(*x):
    return most(*x) + log(sum(exp(each - most(*x)) for each in x))


def residual(difference, twist):
    algebra = Algebra()
    names = [name for name in signature(difference).parameters if name != "t"]
    values = {name: Real(algebra, Term(algebra.ring.variable(name, ()))) for name in names}
    for name in ASSUMED.keys() & values.keys():
        algebra.ring.learn(values[name].value.polynomial, ASSUMED[name])
    if "u" in values:
        algebra.ring.learn((1 - values["u"]).value.polynomial, sign.POSITIVE)
    return algebra.ring, difference(**values, t=twist).value.polynomial


# Each is zero for t = 1, and not for t = 2.
IDENTITIES = {
    "angle addition": lambda x, y, t: sin(x + t * y) - sin(x) * cos(y) - cos(x) * sin(y),
    "pythagoras": lambda x, y, t: sin(0.3 * x * y + 1) ** 2 + t * cos(0.3 * x * y + 1) ** 2 - 1,
    "triple angle": lambda x, t: cos(3 * x) - 4 * cos(x) ** 3 + 3 * t * cos(x),
    "quarter turn": lambda x, t: sin(x.pi() / 2 * t - x) - cos(x),
    "whole turns": lambda x, t: sin(x + (3 + t) * x.pi()) - sin(x),
    "rotary": lambda a, b, c, d, m, k, w, t: score(a, b, c, d, m * w, k * w)
    - score(a, b, c, d, (m - t * k) * w, 0 * w),
    "rotary, fixed frequency": lambda a, b, c, d, m, k, s, t: score(a, b, c, d, m * 0.01, k * 0.01)
    - score(a, b, c, d, (m + s) * 0.01, (k + t * s) * 0.01),
    "rotary, fixed positions": lambda a, b, c, d, w, t: score(a, b, c, d, 1000 * w, 3 * w)
    - score(a, b, c, d, 1020 * w, (22 + t) * w),
    "rates add": lambda x, t: exp(0.3 * x) * exp(0.6 * t * x) - exp(0.3 * x + 0.6 * x),
    "half rate": lambda x, t: exp(x / 2) ** 2 - exp(t * x),
    "large rate": lambda x, t: exp(x) ** 40 - exp((39 + t) * x),
    "root of exp": lambda x, t: sqrt(exp(x)) - exp(t * x / 2),
    "log of rates": lambda x, t: log(exp(x / 2) + exp(x)) - x / 2 - log1p(exp(t * x / 2)),
    "roots in exp": lambda x, p, t: exp(x * sqrt(2 / p)) - exp(x / sqrt(t * p / 2)),
    "reciprocal root in exp": lambda x, p, t: exp(x * sqrt(1 / (p + 1))) - exp(x / sqrt(p + t)),
    "bias correction": lambda u, n, t: sqrt(n / (1 - u**3)) * sqrt(1 - u ** (2 + t)) - sqrt(n),
    "cube root": lambda p, t: (p ** F(t, 3)) ** 3 - p,
    "exponents add": lambda p, t: p ** F(1, 2) * p ** F(t, 3) - p ** F(5, 6),
    "fourth root": lambda p, t: sqrt(sqrt(p + 1)) * (p + 1) ** F(-t, 4) - 1,
    "root at zero": lambda n, t: (n ** F(t, 3)) ** 3 - n,
    "symbolic exponent": lambda p, q, x, t: (p * q) ** x - p**x * q ** (t * x),
    "power of a constant": lambda x, t: 4**x - exp2((1 + t) * x),
    "exp2": lambda x, t: exp2(t * x / log(x.constant(2))) - exp(x),
    "log2": lambda p, t: exp2(log2(8 * p) - 3 * t) - p,
    "softplus": lambda x, t: most(x, 0) + log1p(exp(-t * abs(x))) - log(1 + exp(x)),
    "softplus with beta": lambda x, t: most(0.3 * x, 0) + log1p(exp(-0.3 * abs(x))) - log1p(exp(0.3 * t * x)),
    "log-sigmoid": lambda x, t: -most(-x, 0) - t * log1p(exp(-abs(x))) - log(sigmoid(x)),
    "stable sigmoid": lambda x, t: where(x >= 0, 1, exp(t * x)) / (1 + exp(-abs(x))) - sigmoid(x),
    "stable tanh": lambda x, t: (1 * (x > 0) - t * (x < 0)) * (1 - exp(-2 * abs(x))) / (1 + exp(-2 * abs(x)))
    - tanh(x),
    "logaddexp": lambda x, y, t: most(x, y) + log1p(exp(-t * abs(x - y))) - log(exp(x) + exp(y)),
    "logsumexp": lambda x, y, z, t: logsumexp(logsumexp(x, t * y), z) - log(exp(x) + exp(y) + exp(z)),
    "log cosh": lambda x, t: abs(x) + log((1 + exp(-2 * t * abs(x))) / 2) - log(x.apply("cosh")),
    "elu": lambda x, t: where(x > 0, x, exp(x) - 1) - most(x, 0) - exp(-most(-t * x, 0)) + 1,
    "exp rises": lambda x, t: most(exp(x) - t, 0) - exp(most(x, 0)) + 1,
    "sigmoid rises": lambda x, y, t: most(sigmoid(x), sigmoid(y)) - sigmoid(most(x, t * y)),
    "a tie": lambda x, y, t: (x == y) * (exp(x) - exp(t * y)),
    "asinh": lambda x, t: (x.apply("asinh")).apply("sinh") - t * x,
    "odd": lambda x, t: (1 - x).apply("atan") + (t * x - 1).apply("atan"),
    "values": lambda x, t: abs(1 - t * cos(x)) - 1 + t * cos(x),
    "floor shifts": lambda x, y, t: floor(x + 3 * floor(y) / t + 1) - floor(x) - 3 * floor(y) / t - 1,
    "round shifts": lambda x, t: rint(x + 1 + t) - rint(x) - 1 - t,
    "round twice": lambda x, t: rint(clip(rint(x), -8, 7) / t) - clip(rint(x), -8, 7) / t,
    "round and clip": lambda x, t: rint(clip(x, -8, F(7, t))) - clip(rint(x), -8, F(7, t)),
    "a factor's sign": lambda a, r, t: -most(-r * a, -clip(r, 0.8, 1.2 * t) * a)
    - a * where(a > 0, -most(-r, -1.2), most(r, 0.8)),
    "powers under 1": lambda u, n, t: abs(1 - t * u**3) + abs(1 - u**n) - 2 + t * u**3 + u**n,
    "ceil": lambda x, t: ceil(x) + floor(-t * x),
    "trunc": lambda x, t: trunc(x) - where(x >= 1 - t, floor(x), ceil(x)),
}  # fmt: skip


@pytest.mark.parametrize("twist", [1, 2])
@pytest.mark.parametrize("name", IDENTITIES)
def test_identity_and_twin(name, twist):
    ring, p = residual(IDENTITIES[name], twist)
    assert vanishes_in_every_case(ring, p, []) == (twist == 1)


@pytest.mark.parametrize(
    "undefined",
    [
        lambda x, t: tan(x),
        lambda x, t: x.apply("asin"),
        lambda p, t: p.apply("acosh"),
        lambda x, t: sin(x).apply("atanh"),
        lambda x, t: x ** F(1, 3),
        lambda n, t: n ** F(-1, 3),
        lambda n, x, t: n**x,
    ],
)
def test_a_function_needs_its_domain(undefined):
    with pytest.raises(Stuck, match="may"):
        residual(undefined, 1)


def test_a_residual_shows_constants_that_differ_in_the_last_place():
    ring, p = residual(lambda x, t: (0.1 * x).apply("erf") - (0.10000000000000002 * x).apply("erf"), 1)
    shown = str(brief(ring, p, factored=True))
    assert "0.10000000000000000" in shown and "0.10000000000000001" in shown
