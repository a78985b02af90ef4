"""Real scalars as symbols. Nothing is divided by, rooted or logged until its sign is proved to allow it.

These are the rational, piecewise and root steps, and `Algebra` adds the rest. Each brings its argument to a
normal form, so that equal arguments meet in one generator.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flint import fmpq

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.display import brief
from exact.symbolic.field import Field
from exact.symbolic.polynomials import ONE, Monomial, Polynomial
from exact.symbolic.ring import Kind, Ring

_SMALL_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)


class Term(NamedTuple):
    """The signs come from how the term was built: a square is not negative, however it expands."""

    polynomial: Polynomial
    signs: int = sign.ANY


def small_factors(n: Any) -> tuple[dict[int, int], Any]:
    """The exponent of each small prime in a positive integer, and what is left."""
    exponents: dict[int, int] = {}
    for prime in _SMALL_PRIMES:
        while n % prime == 0:
            n, exponents[prime] = n // prime, exponents.get(prime, 0) + 1
    return exponents, n


class Terms(Field):
    def __init__(self) -> None:
        super().__init__()
        self.ring = Ring(self.stuck)
        self.defined = False
        """Set while it repeats steps that are known to have values, so that no sign needs a proof."""

    def constant(self, c: fmpq) -> Term:
        return Term(poly.constant(c), sign.of(c))

    def signs(self, x: Term) -> int:
        return x.signs & self.ring.signs(x.polynomial)

    def rational(self, x: Term) -> fmpq | None:
        return None if any(x.polynomial) else x.polynomial.get((), fmpq(0))

    def show(self, x: Term) -> str:
        return str(brief(self.ring, x.polynomial))

    def relation(self, p: Polynomial, signs: int) -> str:
        """That p has one of these signs, as in "x > 1"."""
        left = {m: c for m, c in p.items() if m}
        return f"{self.show(Term(left))} {sign.RELATIONS[signs]} {self.show(Term(poly.minus(left, p)))}"

    def total(self, terms: Sequence[Term]) -> Term:
        signs = sign.ZERO
        for term in terms:
            signs = signs if signs == sign.ANY else sign.SUM[signs][self._plain_signs(term)]
        return Term(poly.total([term.polynomial for term in terms]), signs)

    def _plain_signs(self, x: Term) -> int:
        """With what is known of a lone symbol, such as an epsilon that is given to be positive."""
        if len(x.polynomial) != 1 or len(m := next(iter(x.polynomial))) != 1:
            return x.signs
        signs = self.ring.generators[abs(m[0])].signs
        return x.signs if signs == sign.ANY else x.signs & sign.PRODUCT[sign.of(x.polynomial[m])][signs]

    def negate(self, x: Term) -> Term:
        return Term(poly.scale(x.polynomial, -ONE), sign.NEGATED[x.signs])

    def multiply(self, a: Term, b: Term) -> Term:
        square = a.polynomial == b.polynomial
        first, second = self._plain_signs(a), self._plain_signs(b)
        signs = sign.SQUARED[first & second] if square else sign.PRODUCT[first][second]
        return Term(self.ring.product(a.polynomial, b.polynomial), signs)

    def invert(self, x: Term) -> Term:
        factor, rest, signs = self._need(x, sign.NONZERO, "divides by {}, which may be zero", sign.ANY)
        inverse = self.ring.reciprocal(rest), self.ring.reciprocal({factor: ONE})
        return Term(self.ring.product(*inverse), signs)

    def maximum(self, a: Term, b: Term) -> Term:
        """max(a, b) = b + relu(a − b)."""
        signs = sign.MAXIMUM[self.signs(a)][self.signs(b)]
        if not self.total([a, b]).polynomial:
            signs &= sign.SQUARED[self.signs(a)]
        return Term(poly.total([b.polynomial, self._relu(self.total([a, self.negate(b)]))]), signs)

    def _relu(self, x: Term) -> Polynomial:
        """relu(s·p) = s·relu(p) for s ≥ 0, and relu(−p) = relu(p) − p."""
        factor, rest, signs = self._split(x, sign.NONNEGATIVE, sign.NONPOSITIVE)
        if sign.within(signs, sign.NONPOSITIVE):
            return {}
        if sign.within(signs, sign.NONNEGATIVE):
            return x.polynomial
        lead = rest[poly.leading(rest)]
        g = self.ring.atom("relu", poly.scale(rest, 1 / lead), sign.NONNEGATIVE)
        scaled = {poly.times(factor, (g,)): lead}
        if sign.within(sign.PRODUCT[sign.of(lead)][self.ring.signs_of(factor)], sign.NONNEGATIVE):
            return scaled
        return poly.total([x.polynomial, poly.scale(scaled, -ONE)])

    def gate(self, test: Term, x: Term) -> Term:
        factor, rest, signs = self._split(test, sign.POSITIVE, sign.NEGATIVE)
        if signs == sign.POSITIVE:
            return x
        if not signs & sign.POSITIVE:
            return self.constant(fmpq(0))
        if (q := poly.quotient(x.polynomial, test.polynomial)) is not None:  # p·[p > 0] = relu(p)
            return Term(self.ring.product(q, self._relu(test)), x.signs | sign.ZERO)
        side = 1 if self.ring.signs_of(factor) == sign.POSITIVE else -1
        rest = poly.scale(rest, side / abs(rest[poly.leading(rest)]))
        return self.multiply(x, self._atom("step", rest, sign.NONNEGATIVE))

    def one_at_zero(self, x: Term) -> Term:
        return Term(super().one_at_zero(x).polynomial, sign.POSITIVE)

    def side(self, x: Term) -> Term:
        factor, rest, signs = self._split(x, sign.POSITIVE, sign.NEGATIVE)
        if signs in (sign.NEGATIVE, sign.ZERO, sign.POSITIVE):
            return Term(poly.constant(fmpq((signs == sign.POSITIVE) - (signs == sign.NEGATIVE))), signs)
        lead = rest[poly.leading(rest)]
        atom = self._atom("side", poly.scale(rest, 1 / lead), sign.ANY)
        return atom if sign.of(lead) == self.ring.signs_of(factor) else self.negate(atom)

    def sqrt(self, x: Term) -> Term:
        """√(s·p) = √s·√p for s > 0, and √(g²) = |g|."""
        reason = "takes the square root of {}, which may be negative"
        factor, rest, signs = self._need(x, sign.NONNEGATIVE, reason, sign.POSITIVE)
        if signs == sign.ZERO:
            return self.constant(fmpq(0))
        lead = abs(rest[poly.leading(rest)])
        result, rest = self._rational_root(lead), poly.scale(rest, 1 / lead)
        for g, e in poly.powers(factor).items():
            result = self.multiply(result, Term({poly.monomial({g: int(e / 2)}): ONE}))
            if e % 2:
                root = self._root(g)
                result = self.multiply(result, root if e > 0 else self.invert(root))
        squares = {g: e // 2 for g, e in poly.common(rest).items() if e // 2}
        remainder = poly.scale(rest, by=poly.monomial({g: -2 * e for g, e in squares.items()}))
        if squares and sign.within(self.ring.signs(remainder), sign.NONNEGATIVE):
            root, rest = Term({poly.monomial(squares): ONE}), remainder
            result = self.multiply(result, self.maximum(root, self.negate(root)))
        if any(rest):
            result = self.multiply(result, self._atom("sqrt", rest, self.ring.signs(rest) & sign.NONNEGATIVE))
        return Term(result.polynomial, signs)

    def _root(self, g: int) -> Term:
        """Of a positive generator."""
        generator, base = self.ring.generators[g], Term({(g,): ONE})
        if generator.kind in ("exp", "sqrt"):  # √s = exp(log(s)/2)
            return self.apply("exp", Term(poly.scale(self.apply("log", base).polynomial, fmpq(1, 2))))  # type: ignore[no-any-return]
        inner = generator.argument if generator.kind == "divisor" else base.polynomial
        return self._atom("sqrt", inner, sign.POSITIVE)

    def _rational_root(self, c: fmpq) -> Term:
        """√(n/d) = √(n·d)/d, with a generator for each small prime that is left under the root."""
        n, outside = c.p * c.q, fmpq(1, c.q)
        inside: list[int] = []
        exponents, n = small_factors(n)
        for prime, e in exponents.items():
            outside, inside = outside * prime ** (e // 2), inside + [prime] * (e % 2)
        if n.is_square():
            outside *= n.isqrt()
        else:
            inside.append(n)
        roots = sorted(self.ring.atom("sqrt", {(): fmpq(k)}, sign.POSITIVE) for k in inside)
        return Term({tuple(roots): outside}, sign.POSITIVE)

    def pi(self) -> Term:
        return self._atom("pi", {}, sign.POSITIVE)

    def _atom(self, kind: Kind, argument: Polynomial, signs: int) -> Term:
        return Term({(self.ring.atom(kind, argument, signs),): ONE}, signs)

    def _split(self, x: Term, *allowed: int) -> tuple[Monomial, Polynomial, int]:
        """`Ring.split`, and the signs of x. What is known of x is passed on to the rest, and back."""
        factor, rest = self.ring.split(x.polynomial, *allowed)
        own, outer = self.signs(x), self.ring.signs_of(factor)
        if sign.within(outer, sign.NONZERO):
            self.ring.learn(rest, sign.PRODUCT[own][outer])
        return factor, rest, own & sign.PRODUCT[outer][self.ring.signs(rest)]

    def _need(self, x: Term, needed: int, reason: str, allowed: int) -> tuple[Monomial, Polynomial, int]:
        factor, rest, signs = self._split(
            Term(x.polynomial, x.signs & needed) if self.defined else x, allowed
        )
        if not signs or not sign.within(signs, needed):
            self.stuck(reason.format(self.show(x)) + "; state its sign with `given`")
        return factor, rest, signs
