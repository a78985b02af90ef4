"""Guesses the real number that a float constant was rounded from, such as 1/6, 1/√128 or log 2.

The guess is the shortest formula within ULPS of the constant. That distance is rigorous, and nothing else
about a guess needs to be: it counts only once the sides are proved equal with it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from exact.formats import Format
from exact.functions.record import Rule
from exact.precision import working_precision
from exact.symbolic.algebra import Algebra
from exact.symbolic.display import brief
from exact.symbolic.points import Points
from exact.symbolic.proof import Reading
from exact.symbolic.reals import real

ULPS = 4
"""Twice this for 1 − β beside β, which holds all of the rounding of β."""
_MOST_PARTNERS, _HALF_TURNS = 16, 16
_FINEST_WRITTEN = 16
"""A number of sixteenths, such as 1234567.25, is meant as it stands."""
_LEAST_ROUNDED_INTEGER = 2**53
_PLAIN = 12
"""A formula of so few bits ends the search."""

_FACTORS: tuple[Rule, ...] = (
    lambda x: x.pi(),
    lambda x: x.pi() ** 0.5,
    lambda x: (x.pi() / 2) ** 0.5,
    lambda x: x.constant(2) ** 0.5,
    lambda x: x.constant(2).apply("log"),
    lambda x: x.constant(10).apply("log"),
    lambda x: (2 * x.pi()).apply("log"),
)


class Guess(NamedTuple):
    bits: float
    """The length of the formula."""
    estimate: float
    rule: Rule


def format_of(c: Fraction) -> Format | None:
    """The format that c shows it was rounded to, by how many bits it has."""
    bits = (c.numerator // (c.numerator & -c.numerator or 1)).bit_length()  # without trailing zeros
    is_exact = c.denominator.bit_count() > 1 or (c.denominator == 1 and c < _LEAST_ROUNDED_INTEGER)
    if is_exact or not 14 <= bits <= 53 or not 1e-70 < c < 1e70:
        return None
    if bits > 24 or not c > 1e-37:
        return Format.of("float64")
    # 1 + 2⁻²⁰ fits float32, and is more likely meant as it stands.
    short = math.frexp(c)[0] * 2**8
    return Format.of("float32") if abs(short - round(short)) > 2**-8 else None


def ulp(c: Fraction) -> float:
    format = format_of(c)
    return 2.0 ** (math.frexp(c)[1] - format.precision) if format else 0.0


def read(constants: Collection[Fraction], kept: Collection[Fraction] = ()) -> dict[Fraction, Rule]:
    """A formula for each positive constant that has one. It may refer to another constant, or a kept one."""
    written = [c for c in constants if 1 < c.denominator <= _FINEST_WRITTEN]
    constants, kept = [c for c in constants if c not in written], [*kept, *written]
    alone = {c: _best(c, _formulas(float(c))) for c in constants}
    # 1 − β is exact, so it has all of β's error, which is many of its own ulps.
    alone |= {c: _complement(beta) for c in constants if c < 0.25 and (beta := alone.get(1 - c))}
    partners = [Guess(0, float(c), partial(_number, c)) for c in kept]
    found = {}
    for c, guess in sorted(alone.items(), key=lambda pair: (pair[1].bits if pair[1] else math.inf, pair[0])):
        if not guess or guess.bits > _PLAIN:
            guess = _best(c, [*filter(None, [guess]), *_multiples(float(c), partners)])
        if guess and _distance(c, guess.rule):
            found[c] = guess.rule
        partners.append(guess or Guess(0, float(c), partial(_number, c)))
    return found


def described(c: Fraction, rule: Rule) -> Reading:
    algebra = Algebra()
    formula = brief(algebra.ring, rule(real(algebra, 1)).value.polynomial, digits=17)
    return Reading(float(c), str(formula), _distance(c, rule), getattr(format_of(c), "name", ""))


def _best(c: Fraction, guesses: Iterable[Guess]) -> Guess | None:
    """A formula of as many bits as the constant would fit it by chance."""
    most, near = 0.75 * getattr(format_of(c), "precision", 0), 2 * ULPS * ulp(c)
    close = [guess for guess in guesses if guess.bits <= most and abs(guess.estimate - float(c)) <= near]
    return next((g for g in sorted(close, key=lambda g: g.bits) if _distance(c, g.rule) <= ULPS), None)


def _distance(c: Fraction, rule: Rule) -> float:
    with working_precision(128):
        one = real(Points(), 1)
        return float(abs(arb((rule(one) - c).value)).upper()) / ulp(c)


def _formulas(c: float) -> Iterator[Guess]:
    """A root of a rational, times a known factor or inside a function."""
    for factor in _factors():
        for root in _roots(c / factor.estimate, 4):
            yield _times(factor, root)
    arguments = {"exp": [math.log(c)], "log": [math.exp(c)] if c < 40 else []}
    for name, inverse in ("sin", math.asin), ("cos", math.acos):
        turns = product(range(_HALF_TURNS if c < 1 else 0), (1, -1))
        arguments[name] = [x for n, side in turns if (x := n * math.pi + side * inverse(c)) > 0]
    for name, xs in arguments.items():
        for x in xs:
            for root in _roots(abs(x), 2):
                y = getattr(math, name)(math.copysign(root.estimate, x))
                sides = int(np.sign(x)), int(np.sign(y))
                yield Guess(root.bits + 8, abs(y), partial(_applied, name, root.rule, *sides))


def _multiples(c: float, partners: list[Guess]) -> Iterator[Guess]:
    """Python has folded another constant into this one, as in `scale * 1.4426950408889634`."""
    for partner, exponent, factor in product(partners[-_MOST_PARTNERS:], (1, -1, 2, 0.5, -0.5), _factors()):
        scale = _times(_raised(partner._replace(bits=6 + (exponent != 1)), exponent), factor)
        for root in _roots(c / scale.estimate, 1):
            yield _times(scale, root)


@cache
def _factors() -> list[Guess]:
    with working_precision(64):
        known = [Guess(5, float(arb(rule(real(Points(), 1)).value)), rule) for rule in _FACTORS]
    return [Guess(0, 1.0, partial(_number, 1)), *(_raised(factor, e) for factor in known for e in (1, -1))]


def _roots(x: float, most: int) -> Iterator[Guess]:
    for degree in range(1, most + 1):
        for bits, r in _rationals(x**degree) if 1e-70 < x < 1e70 else ():
            yield _raised(Guess(bits + 2 * (degree - 1), float(r), partial(_number, r)), Fraction(1, degree))


def _rationals(x: float) -> Iterator[tuple[int, Fraction]]:
    """Short fractions and decimals that are near x, each with its length in bits."""
    n, d = x.as_integer_ratio()
    p, q, before = 1, 0, (0, 1)
    while d:  # the convergents of its continued fraction
        whole, rest = divmod(n, d)
        n, d, before, p, q = d, rest, (p, q), whole * p + before[0], whole * q + before[1]
        if (bits := p.bit_length() + q.bit_length()) > 40:
            break
        if abs(p / q - x) < x * 2.0 ** -max(18, bits + 3):
            yield bits, Fraction(p, q)
    for places in 3, 7:
        digits = (text := f"{x:.{places}e}").partition("e")[0].replace(".", "").rstrip("0")
        if abs(float(text) - x) < x * 2.0 ** (-4 * places - 6):
            yield int(digits).bit_length() + 5, Fraction(text)


def _times(a: Guess, b: Guess) -> Guess:
    return Guess(a.bits + b.bits, a.estimate * b.estimate, lambda x: a.rule(x) * b.rule(x))


def _complement(a: Guess) -> Guess:
    return Guess(0, 1 - a.estimate, lambda x: 1 - a.rule(x))


def _raised(a: Guess, exponent: float | Fraction) -> Guess:
    return Guess(a.bits, a.estimate ** float(exponent), lambda x: a.rule(x) ** exponent)


def _number(c: Fraction | int, x: Any) -> Any:
    return x.constant(c)


def _applied(name: str, argument: Callable[[Any], Any], inner: int, outer: int, x: Any) -> Any:
    return outer * (inner * argument(x)).apply(name)
