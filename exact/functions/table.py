"""The scalar functions. docs/bounds.md lists their allowances."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial
from math import inf, pi
from typing import Any

import numpy as np
from flint import arb

from exact.arithmetic import Doubles
from exact.functions.record import Error, ScalarFunction, Span, least_between, monotone, periodic

RELATIVE = 64
"""In unit roundoffs. Vectorised exponentials are built to 20 ulps, which is 40 of them."""
ABSOLUTE = 16
"""In unit roundoffs too. Approximations that saturate at 0 or ±1 have absolute errors only."""

POSITIVE, NONNEGATIVE = Span(0), Span(0, closed=True)
UNIT, CLOSED_UNIT = Span(-1, 1), Span(-1, 1, closed=True)
CUBIC = Fraction("0.044715")

_relative, _mixed = Error((RELATIVE, 0)), Error((RELATIVE, 0), (ABSOLUTE, 0))
_exponential = Error((RELATIVE, 2))  # 2^(x·log₂e) rounds its argument
_fast_exponential = Error((RELATIVE, 4))  # CUDA's __expf is within 2 + 1.173·|x| ulps, each up to 2u
_fast_wave = Error((RELATIVE, 0), (ABSOLUTE, 4))  # __sinf reduces its argument in float32
FAST_TANH = 2**14
"""A GPU's one-instruction tanh is specified to about 11 bits. This allows 10."""


def _value(x: Doubles, y: Doubles) -> Doubles:
    return y


def _erf(x: Doubles, complement: bool = False) -> Doubles:
    from exact.functions.kernels import erf

    return erf(np.array(x, dtype=np.float64).ravel(), complement).reshape(np.shape(x))


def _sigmoid(x: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-x)))


def _sigmoid_ball(x: arb) -> arb:
    if x < 0:  # either way the exponential is small, so a huge argument cannot blow the ball up
        return (power := x.exp()) / (1 + power)
    return 1 / (1 + (-x).exp())


def _sqrt_ball(x: arb) -> arb:
    """A ball round a number that is not negative can reach below zero."""
    return (x if x > 0 or x < 0 else x.nonnegative_part()).sqrt()


def _round_ball(x: arb) -> arb:
    up, down = (x + 0.5).floor(), (x - 0.5).ceil()  # they differ at a tie
    return up if up == down else 2 * (up / 2).floor() if x.is_exact() and up.is_exact() else up.union(down)


def _log_of(base: int, x: Any) -> Any:
    return x.constant(base).apply("log")


def _bell(x: Any) -> Any:
    """The derivative of erf."""
    return 2 / x.pi().apply("sqrt") * (-(x**2)).apply("exp")


def _normal_cdf(x: Any) -> Any:
    return (1 + (x / x.constant(2).apply("sqrt")).apply("erf")) / 2


def _cubic_tanh(x: Any) -> Any:
    return ((2 / x.pi()).apply("sqrt") * (x + x**3 * x.constant(CUBIC))).apply("tanh")


def _gelu_tanh_slope(x: Any) -> Any:
    gate, inner = _cubic_tanh(x), (2 / x.pi()).apply("sqrt") * (1 + 3 * x**2 * x.constant(CUBIC))
    return (1 + gate) / 2 + x / 2 * (1 - gate**2) * inner


_monotone = partial(ScalarFunction, extrema=monotone)
_odd_rising = partial(_monotone, odd=True, keeps_sign=True)
_gelu = partial(
    ScalarFunction,
    allowance=Error((RELATIVE, 0), (0, ABSOLUTE)),
    extrema=least_between(-0.76, -0.74, -0.1701),
    keeps_sign=True,
    intermediate=lambda x, y: x,
    own_operator=False,
)
_to_whole = partial(_monotone, derivative=lambda x: x.constant(0), allowance=None)

# fmt: off
_TABLE = (
    _monotone("sqrt", _sqrt_ball, np.sqrt, lambda x: 1 / (2 * x.apply("sqrt")), None,
              domain=NONNEGATIVE, values=NONNEGATIVE, keeps_sign=True),
    _monotone("exp", arb.exp, np.exp, lambda x: x.apply("exp"), _exponential, _fast_exponential,
              values=POSITIVE),
    _monotone("exp2", lambda x: arb(2) ** x, np.exp2, lambda x: x.apply("exp2") * _log_of(2, x), _exponential,
              values=POSITIVE, definition=lambda x: (x * _log_of(2, x)).apply("exp")),
    _monotone("expm1", arb.expm1, np.expm1, lambda x: x.apply("exp"), _exponential,
              values=Span(-1), keeps_sign=True, definition=lambda x: x.apply("exp") - 1),
    _monotone("log", arb.log, np.log, lambda x: 1 / x, _mixed, domain=POSITIVE),
    _monotone("log2", lambda x: x.log_base(2), np.log2, lambda x: 1 / (x * _log_of(2, x)), _mixed,
              domain=POSITIVE, definition=lambda x: x.apply("log") / _log_of(2, x)),
    _monotone("log10", lambda x: x.log_base(10), np.log10, lambda x: 1 / (x * _log_of(10, x)), _mixed,
              domain=POSITIVE, definition=lambda x: x.apply("log") / _log_of(10, x)),
    _monotone("log1p", arb.log1p, np.log1p, lambda x: 1 / (1 + x), _relative,
              domain=Span(-1), keeps_sign=True, definition=lambda x: (1 + x).apply("log")),

    ScalarFunction("sin", arb.sin, np.sin, lambda x: x.apply("cos"), _mixed, _fast_wave,
                   values=CLOSED_UNIT, extrema=periodic(2 * pi, (pi / 2, 1), (-pi / 2, -1)), odd=True),
    ScalarFunction("cos", arb.cos, np.cos, lambda x: -x.apply("sin"), _mixed, _fast_wave,
                   values=CLOSED_UNIT, extrema=periodic(2 * pi, (0, 1), (pi, -1))),
    ScalarFunction("tan", arb.tan, np.tan, lambda x: 1 + x.apply("tan") ** 2, _relative,
                   replace(_fast_wave, steep=True),
                   extrema=periodic(pi, (pi / 2, -inf), (pi / 2, inf)), odd=True,
                   definition=lambda x: x.apply("sin") / x.apply("cos"), poles=True),
    _odd_rising("asin", arb.asin, np.arcsin, lambda x: 1 / (1 - x**2).apply("sqrt"), _relative,
                domain=CLOSED_UNIT),
    _monotone("acos", arb.acos, np.arccos, lambda x: -1 / (1 - x**2).apply("sqrt"), _mixed,
              domain=CLOSED_UNIT, values=NONNEGATIVE),
    _odd_rising("atan", arb.atan, np.arctan, lambda x: 1 / (1 + x**2), _relative),

    _odd_rising("sinh", arb.sinh, np.sinh, lambda x: x.apply("cosh"), _exponential,
                definition=lambda x: (x.apply("exp") - (-x).apply("exp")) / 2),
    ScalarFunction("cosh", arb.cosh, np.cosh, lambda x: x.apply("sinh"), _exponential,
                   values=Span(1, closed=True), extrema=least_between(0, 0, 1),
                   definition=lambda x: (x.apply("exp") + (-x).apply("exp")) / 2),
    _odd_rising("tanh", arb.tanh, np.tanh, lambda x: 1 - x.apply("tanh") ** 2, _mixed,
                Error((FAST_TANH, 0), (ABSOLUTE, 0)),
                values=UNIT, definition=lambda x: 2 * (2 * x).apply("sigmoid") - 1, intermediate=_value),
    _odd_rising("asinh", arb.asinh, np.arcsinh, lambda x: 1 / (x**2 + 1).apply("sqrt"), _relative,
                definition=lambda x: (x + (x**2 + 1).apply("sqrt")).apply("log")),
    _monotone("acosh", arb.acosh, np.arccosh, lambda x: 1 / (x**2 - 1).apply("sqrt"), _mixed,
              domain=Span(1, closed=True), values=NONNEGATIVE),
    _odd_rising("atanh", arb.atanh, np.arctanh, lambda x: 1 / (1 - x**2), _relative,
                domain=UNIT, definition=lambda x: ((1 + x) / (1 - x)).apply("log") / 2),

    _odd_rising("erf", arb.erf, _erf, _bell, _mixed, values=UNIT, intermediate=_value),
    _monotone("erfc", arb.erfc, partial(_erf, complement=True), lambda x: -_bell(x), _mixed,
              values=Span(0, 2), definition=lambda x: 1 - x.apply("erf")),
    _monotone("sigmoid", _sigmoid_ball, _sigmoid, lambda x: x.apply("sigmoid") * (-x).apply("sigmoid"),
              _mixed, Error((RELATIVE, 0), (FAST_TANH / 2, 0)),
              values=Span(0, 1), definition=lambda x: 1 / (1 + (-x).apply("exp")),
              intermediate=_value),
    # 1 + erf(z) = erfc(−z) and 1 + tanh(z) = 2·sigmoid(2z), and neither cancels in the left tail.
    _gelu("gelu",
          lambda x: x * (-x / arb(2).sqrt()).erfc() / 2,
          lambda x: x * (_erf(-x * math.sqrt(0.5), complement=True) / 2),
          lambda x: _normal_cdf(x) + x * (-(x**2) / 2).apply("exp") / (2 * x.pi()).apply("sqrt"),
          definition=lambda x: x * _normal_cdf(x)),
    _gelu("gelu_tanh",
          lambda x: x * _sigmoid_ball((8 / arb.pi()).sqrt() * (x + x * x * x * 44715 / 1000000)),
          lambda x: x * _sigmoid(math.sqrt(8 / pi) * (x + 0.044715 * x * x * x)),
          _gelu_tanh_slope,
          intrinsic=Error((RELATIVE, 0), (0, FAST_TANH / 2)),
          definition=lambda x: x / 2 * (1 + _cubic_tanh(x))),

    _to_whole("floor", arb.floor, np.floor, whole=math.floor),
    _to_whole("ceil", arb.ceil, np.ceil, whole=math.ceil, definition=lambda x: -(-x).apply("floor")),
    _to_whole("round", _round_ball, np.rint, whole=round, odd=True),
    _to_whole("trunc", lambda x: x.max(0).floor() + x.min(0).ceil(), np.trunc, whole=math.trunc, odd=True,
              definition=lambda x: ((abs(x) + x) / 2).apply("floor") - ((abs(x) - x) / 2).apply("floor")),
)
# fmt: on

FUNCTIONS: dict[str, ScalarFunction] = {function.name: function for function in _TABLE}
