"""Every scalar function on symbols. A function with no rule of its own has those that its record states."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

from flint import arb, fmpq

from exact.functions import FUNCTIONS, ScalarFunction
from exact.precision import working_precision
from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.points import Points
from exact.symbolic.polynomials import ONE, Polynomial
from exact.symbolic.reals import Real
from exact.symbolic.terms import Term, Terms, small_factors

__all__ = ["Algebra", "Term"]

_HALF = fmpq(1, 2)
_ANGLES = {("acos", -1): ONE, ("acos", 0): _HALF, ("asin", 1): _HALF, ("atan", 1): _HALF / 2}
"""In multiples of π. A graph holds π as acos(−1)."""
_PRODUCT_TO_SUM = "2·cos(p)·cos(q) = cos(p + q) + cos(p − q), and sin(p) = cos(p − π/2)"
_RULES = {
    "divisor": "denominators are cleared, each being non-zero",
    "sqrt": "sqrt(p)² = p for p ≥ 0",
    "relu": "relu(s·p) = s·relu(p) for s ≥ 0, and relu(−p) = relu(p) − p",
    "step": "step(p), which is 1 where p > 0 and else 0, is its own square",
    "exp": "exp(p + q) = exp(p)·exp(q)",
    "log": "log(p·q) = log(p) + log(q) for p, q > 0",
    "sin": _PRODUCT_TO_SUM,
    "cos": _PRODUCT_TO_SUM,
    "floor": "floor(p + n) = floor(p) + n for an integer n",
    "round": "round(p + 2n) = round(p) + 2n for an integer n",
}


class Algebra(Terms):
    def rules(self) -> list[str]:
        """In words, for the functions that it has met."""
        kinds = dict.fromkeys(generator.kind for generator in self.ring.generators.values())
        odd = [f"{kind}(−p) = −{kind}(p)" for kind in kinds if kind in FUNCTIONS and FUNCTIONS[kind].odd]
        return list(dict.fromkeys(rule for kind, rule in _RULES.items() if kind in kinds)) + odd

    def apply(self, function: str, x: Term) -> Term:
        if function in ("sqrt", "exp", "log"):
            return getattr(self, function)(x)  # type: ignore[no-any-return]
        record = FUNCTIONS[function]
        for gap, signs in self.margins(x, record.domain):
            reason = f"takes the {function} of {self.show(x)}, which may be outside {record.domain}"
            self._need(gap, signs, reason, sign.POSITIVE)
        if record.definition:
            with self._defining(not record.poles):
                y = record.definition(Real(self, x)).value
        elif function in ("sin", "cos"):
            y = Term(self.ring.cosine(self.ring.reduce(x.polynomial), -(function == "sin")))
        else:
            y = self._opaque(record, self.ring.reduce(x.polynomial))
        return self._bounded(record, x, y)

    def _opaque(self, record: ScalarFunction, p: Polynomial) -> Term:
        known = sign.ANY
        if not any(p):
            if turns := _ANGLES.get((record.name, p.get((), 0))):
                return self.multiply(Term({(): turns}, sign.POSITIVE), self.pi())
            with working_precision(64):
                if not isinstance(value := Points().apply(record.name, p.get((), fmpq(0))), arb):
                    return Term(poly.constant(value), sign.of(value))
                known = Points().signs(value)
        if record.whole and self.ring.is_whole(p):
            return Term(p)
        if record.odd and p[poly.leading(p)] < 0:
            return self.negate(self._opaque(record, poly.scale(p, -ONE)))
        if not record.whole:
            return self._atom(record.name, p, known)
        period = 1 if record.name == "floor" else 2  # a tie goes to the even side
        shifts = ((m, period * (c / period).floor()) for m, c in p.items() if self.ring.whole.issuperset(m))
        if shift := {m: fmpq(n) for m, n in shifts if n}:
            return self.total([Term(shift), self._opaque(record, poly.minus(p, shift))])
        y = self._atom(record.name, p, known)
        over = poly.minus(y.polynomial, p)
        ends = [(fmpq(0), sign.NONPOSITIVE), (-ONE, sign.POSITIVE)]
        ends = ends if record.name == "floor" else [(_HALF, sign.NONPOSITIVE), (-_HALF, sign.NONNEGATIVE)]
        self._note(y, [(poly.minus(over, poly.constant(end)), signs) for end, signs in ends])
        return y

    def _bounded(self, record: ScalarFunction, x: Term, y: Term) -> Term:
        """With what the record says of the values."""
        signs, own = y.signs, self.signs(x)
        if record.keeps_sign:
            signs &= own
        elif record.whole:  # it may reach zero, and never passes it
            signs &= own | sign.ZERO
        if signs != y.signs:
            self.ring.learn(y.polynomial, signs)
        self._note(y, [(gap.polynomial, side) for gap, side in self.margins(y, record.values)])
        return Term(y.polynomial, signs)

    def _note(self, y: Term, facts: list[tuple[Polynomial, int]]) -> None:
        for fact in facts:
            self.ring.learn(*fact)
        if facts and len(y.polynomial) == 1 and len(m := poly.leading(y.polynomial)) == 1:
            self.ring.bounds[m[0]] = facts

    def exp(self, x: Term) -> Term:
        """exp(a + b) = exp(a)·exp(b), and exp(log p) = p."""
        factors = [self.ring.exponential(m, c) for m, c in self.ring.reduce(x.polynomial).items()]
        y = reduce(self.ring.product, factors, poly.constant(ONE))
        if (signs := self.signs(x)) != sign.ANY:
            self.ring.learn(poly.minus(y, {(): ONE}), signs)
        return Term(y, sign.POSITIVE)

    def log(self, x: Term) -> Term:
        """log(s·p) = log s + log p for s > 0."""
        reason = "takes the logarithm of {}, which may not be positive"
        factor, rest, _ = self._need(x, sign.POSITIVE, reason, sign.POSITIVE)
        if least := self._least_exponents(rest):
            rest = self.ring.product(rest, self.exp(Term(poly.scale(least, -ONE))).polynomial)
            more, rest, _ = self._split(Term(rest, sign.POSITIVE), sign.POSITIVE)
            factor = poly.times(factor, more)
        lead = abs(rest[poly.leading(rest)])
        parts = [(poly.scale(rest, 1 / lead), 1)]
        for number, side in (lead.p, 1), (lead.q, -1):
            exponents, left = small_factors(number)
            parts += [({(): fmpq(n)}, side * e) for n, e in (*exponents.items(), (left, 1))]
        parts += [({(g,): ONE}, e) for g, e in poly.powers(factor).items()]
        return Term(poly.total([least, *(poly.scale(self._log(p), fmpq(e)) for p, e in parts)]))

    def _least_exponents(self, p: Polynomial) -> Polynomial:
        """The q for which p/exp(q) has a least exponent of 0 for each monomial, logarithms aside."""
        exponents = [self.ring.exponents(m) for m in p]
        least = {m: min(own.get(m, fmpq(0)) for own in exponents) for m in exponents[0]}
        return {m: c for m, c in least.items() if c and not self.ring.logged(m)}

    def _log(self, p: Polynomial) -> Polynomial:
        m = poly.leading(p)
        if p == {(): ONE}:
            return {}
        if len(m) == 1 and p == {m: ONE} and (inner := self.ring.generators.get(m[0])):
            if inner.kind == "exp":
                return inner.argument
            if inner.kind in ("divisor", "sqrt"):
                whole = self.log(Term(inner.argument, sign.POSITIVE)).polynomial
                return poly.scale(whole, _HALF if inner.kind == "sqrt" else ONE)
        return self._atom("log", p, self.ring.signs(poly.minus(p, {(): ONE}))).polynomial

    def rebuilt(
        self, parts: list[Polynomial], values: Mapping[int, Polynomial], anew: bool = False
    ) -> list[Polynomial]:
        """With equal values put for some generators, at any depth. `anew` redoes the other functions too."""
        found = {g: Term(p) for g, p in values.items()}

        def again(p: Polynomial) -> Polynomial:
            terms = []
            for m, c in p.items():
                term = {tuple(g for g in m if abs(g) not in found): c}
                for g in (g for g in m if abs(g) in found):
                    if g not in found:
                        found[g] = self.invert(found[-g])
                    term = self.ring.product(term, found[g].polynomial)
                terms.append(term)
            return poly.total(terms)

        with self._defining(True):
            for g in sorted(set().union(*map(self.ring.reached, parts)) - values.keys()):
                old = self.ring.generators[g]
                if old.argument and (anew or any(abs(h) in found for m in old.argument for h in m)):
                    y = self._redone(old.kind, Term(again(old.argument)))
                    found[g] = Term(y.polynomial, y.signs & old.signs)
            return [again(p) for p in parts]

    def _redone(self, kind: str, x: Term) -> Term:
        match kind:
            case "divisor":
                return x
            case "relu":
                return self.maximum(x, Term({}))
            case "step":
                return self.gate(x, Term({(): ONE}))
            case "side":
                return self.side(x)
        return self.apply(kind, x)

    @contextmanager
    def _defining(self, defined: bool) -> Iterator[None]:
        outer, self.defined = self.defined, self.defined or defined
        try:
            yield
        finally:
            self.defined = outer
