"""Polynomials whose generators are variables, or functions of polynomials in earlier generators.

Every rewrite here is an identity wherever the assumptions hold, so a polynomial that `vanishes` is zero
there. The converse holds for rational functions of free variables, and can fail beyond them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from typing import NoReturn, Self, TypeAlias

from flint import fmpq

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.polynomials import ONE, Key, Monomial, Polynomial

MOST_TERMS = 10_000_000
"""Terms made by all the products of one proof. It bounds the memory."""
MOST_DEGREE = 1024
MOST_BITS = 100_000

_SMALL_POWER = 16
_HALF = fmpq(1, 2)

Kind: TypeAlias = str
"""One of "variable", "divisor", "relu", "step", "side", "pi", or the name of a function's record."""


@dataclass
class Generator:
    """A divisor equals its argument, and exists to have a reciprocal. A step is 1 where its argument > 0.

    A side is the sign of its argument, as in the derivative of a maximum: nothing is claimed at its zeros.
    """

    kind: Kind
    argument: Polynomial
    signs: int
    name: str = ""
    index: tuple[int, ...] = ()


class Ring:
    def __init__(self, stuck: Callable[[str], NoReturn]) -> None:
        self.generators: dict[int, Generator] = {}
        self._stuck = stuck
        self._atoms: dict[tuple[Kind, Key], int] = {}
        self._facts: dict[Key, dict[fmpq, int]] = {}
        """_facts[q][c] holds the signs of q + c, for a monic q with no constant term."""
        self._related: set[int] = set()
        """The generators that `reduce` has a rule for."""
        self._merging: set[int] = set()
        """The generators whose products with others of their kind have a shorter form."""
        self._rates: dict[int, tuple[Monomial, fmpq]] = {}
        """(m, c) for a generator that is exp(c·m)."""
        self._units: dict[Monomial, fmpq] = {}
        """For each m, the c of its first exp(c·m). Small powers of that stand for its multiples."""
        self._firsts: dict[Monomial, int] = {}
        self._merged: dict[Monomial, Polynomial] = {}
        self.whole: set[int] = set()
        """The generators whose values are integers."""
        self.bounds: dict[int, list[tuple[Polynomial, int]]] = {}
        """For a generator, polynomials that are linear in it, and their signs."""
        self._terms = 0

    def branch(self) -> Self:
        """A copy, which may learn what holds in one case only."""
        other = copy(self)
        vars(other).update({k: copy(v) for k, v in vars(self).items() if isinstance(v, dict | set | list)})
        return other

    def variable(self, name: str, index: tuple[int, ...]) -> Polynomial:
        self.generators[len(self.generators) + 1] = Generator("variable", {}, sign.ANY, name, index)
        return {(len(self.generators),): ONE}

    def atom(self, kind: Kind, argument: Polynomial, signs: int) -> int:
        """The one generator for this function of this argument."""
        if not (g := self._atoms.get(key := (kind, poly.key(argument)), 0)):
            g = self._atoms[key] = self._number(kind, argument)
            self.generators.setdefault(g, Generator(kind, argument, signs))
            self._relate(g, kind, argument)
        self.narrow(g, signs)
        return g

    def _relate(self, g: int, kind: Kind, argument: Polynomial) -> None:
        if kind in ("divisor", "relu", "step", "sqrt"):
            self._related.add(g)
        if kind in ("step", "side", "floor", "round") or (kind == "relu" and self.is_whole(argument)):
            self.whole.add(g)
        if kind in ("sin", "cos"):
            self._merging.add(g)
        if kind == "exp" and len(argument) == 1:
            ((m, c),) = argument.items()
            self._rates[g] = m, c
            if (first := self._firsts.setdefault(m, g)) != g:
                self._merging |= {first, g}
            if base := self.logged(m):
                root = self.atom("sqrt", base, sign.POSITIVE)
                self._rates[root] = m, _HALF
                self._merging |= {root, g}

    def narrow(self, g: int, signs: int) -> None:
        if not sign.within((old := self.generators[g]).signs, signs):  # a branch shares the old record
            self.generators[g] = replace(old, signs=old.signs & signs)
            if old.kind == "sqrt":  # a root has the sign of its argument
                self.learn(old.argument, old.signs & signs)

    def is_whole(self, p: Polynomial) -> bool:
        return all(c.q == 1 and self.whole.issuperset(m) for m, c in p.items())

    def _number(self, kind: Kind, argument: Polynomial) -> int:
        """For a new atom: above that of every generator in its argument."""
        return len(self.generators) + 1

    def variables(self, p: Polynomial) -> set[int]:
        return {g for g in self.reached(p) if self.generators[g].kind == "variable"}

    def reached(self, p: Polynomial) -> set[int]:
        """The generators that p depends on, through any depth of functions."""
        seen: set[int] = set()
        pending = [p]
        while pending:
            fresh = {abs(g) for m in pending.pop() for g in m} - seen
            seen |= fresh
            pending += [self.generators[g].argument for g in fresh]
        return seen

    def product(self, p: Polynomial, q: Polynomial) -> Polynomial:
        if not p or not q:
            return {}
        self._terms += len(p) * len(q)
        if self._terms > MOST_TERMS:
            self._stuck(f"expands to over {MOST_TERMS:,} terms; use smaller shapes")
        result = poly.product(p, q)
        # Repeated squaring grows every term, so one term shows it.
        m, c = next(iter(result.items()))
        if len(m) > MOST_DEGREE or c.height_bits() > MOST_BITS:
            self._stuck(f"has a degree over {MOST_DEGREE:,}, or a number of over {MOST_BITS:,} bits")
        return result

    def reciprocal(self, p: Polynomial, signs: int = sign.NONZERO) -> Polynomial:
        """For a p with these signs, of which none is zero."""
        m = poly.leading(p)
        if len(p) == 1:
            for g in m:  # a product that is never zero has no factor that is
                self.narrow(abs(g), sign.NONZERO)
            inverse = {poly.reciprocal(m): 1 / p[m]}
            for g in m:
                if (root := self.generators.get(g)) and root.kind == "sqrt" and len(root.argument) == 1:
                    inverse = self.product(inverse, poly.scale(self.reciprocal(root.argument), by=(g, g)))
            return inverse  # 1/√q = √q/q, so that a root of a monomial has one form
        known = self.signs(p) & signs
        # A divisor of known sign is made positive, so that roots and logarithms can take it apart.
        lead = abs(p[m]) if known == sign.POSITIVE else -abs(p[m]) if known == sign.NEGATIVE else p[m]
        g = self.atom("divisor", poly.scale(p, 1 / lead), sign.PRODUCT[sign.of(lead)][known])
        return {(-g,): 1 / lead}

    def exponential(self, m: Monomial, c: fmpq) -> Polynomial:
        """exp(c·m), in the one form that it has."""
        if (base := self.logged(m)) and abs(c) <= _SMALL_POWER:  # exp((n + f)·log p) = pⁿ·exp(f·log p)
            n = int(c.floor())
            factors = [base if n >= 0 else self.reciprocal(base, sign.POSITIVE)] * abs(n)
            if part := c - n:
                kind, argument = ("sqrt", base) if part == _HALF else ("exp", {m: part})
                factors.append({(self.atom(kind, argument, sign.POSITIVE),): ONE})
            return reduce(self.product, factors, {(): ONE})
        if not c:
            return {(): ONE}
        count = c / self._units.setdefault(m, ONE if _is_small(c) else abs(c))
        count = count if _is_small(count) else c / abs(c)
        return {poly.monomial({self.atom("exp", {m: c / count}, sign.POSITIVE): int(count.p)}): ONE}

    def logged(self, m: Monomial) -> Polynomial | None:
        inner = self.generators.get(m[0]) if len(m) == 1 else None
        return inner.argument if inner and inner.kind == "log" else None

    def exponents(self, m: Monomial) -> Polynomial:
        """The sum of the arguments of the exponentials in m."""
        rates = ((self._rates[g], e) for g, e in poly.powers(m).items() if g in self._rates)
        return poly.total({inner: c * e} for (inner, c), e in rates)

    def cosine(self, p: Polynomial, quarters: int = 0) -> Polynomial:
        """cos(p + quarters·π/2): a cosine or sine whose argument has a positive lead, and under π/2 of π."""
        pi = (self._atoms.get(("pi", poly.key({})), 0),)
        if (rest := {m: c for m, c in p.items() if m != pi}) and rest[poly.leading(rest)] < 0:
            p, quarters = poly.scale(p, -ONE), -quarters
        if turns := (2 * p.get(pi, fmpq(0))).floor():
            p, quarters = poly.minus(p, {pi: turns * _HALF}), quarters + int(turns)
        kind, c = (("cos", ONE), ("sin", -ONE), ("cos", -ONE), ("sin", ONE))[quarters % 4]
        return {(self.atom(kind, p, sign.ANY),): c} if p else {(): c} if kind == "cos" else {}

    def learn(self, p: Polynomial, signs: int) -> None:
        """Record that p has one of these signs wherever the assumptions hold."""
        if not any(p) or signs == sign.ANY:
            return
        lead, q, c = _monic(p)
        known = self._facts[poly.key(q)] = dict(self._facts.get(poly.key(q), {}))
        known[c] = known.get(c, sign.ANY) & sign.PRODUCT[sign.of(lead)][signs]
        if len(q) == 1 and len(m := next(iter(q))) == 1:
            self.narrow(abs(m[0]), self.signs(q))

    def signs(self, p: Polynomial) -> int:
        """Every sign that p can have, from its terms one by one and from what has been learnt."""
        found = sign.ZERO
        for m, c in p.items():
            if (found := sign.SUM[found][sign.PRODUCT[sign.of(c)][self.signs_of(m)]]) == sign.ANY:
                break
        if self._facts and any(p):
            lead, q, d = _monic(p)
            for c, signs in self._facts.get(poly.key(q), {}).items():  # q + d = (q + c) + (d − c)
                found &= sign.PRODUCT[sign.of(lead)][sign.SUM[signs][sign.of(d - c)]]
            if len(q) == 1 and len(m := poly.leading(q)) > 1:
                found &= sign.PRODUCT[sign.of(lead)][sign.SUM[self._against_one(m)][sign.of(d + 1)]]
            elif len(q) == 1 and d < 0 and (root := self.generators.get(m[0])) and root.kind == "sqrt":
                # √s − c has the sign of s − c², for c > 0
                found &= sign.PRODUCT[sign.of(lead)][self.signs(poly.minus(root.argument, {(): d * d}))]
        return found

    def _against_one(self, m: Monomial) -> int:
        """The signs of m − 1. Factors from 0 to 1 have such a product, and so have factors from 1 up."""
        found = sign.ZERO
        for g in m:
            if not sign.within(self.generators[abs(g)].signs, sign.NONNEGATIVE):
                return sign.ANY
            own = self.signs({(abs(g),): ONE, (): -ONE})
            found = sign.SUM[found][own if g > 0 else sign.NEGATED[own]]
        return found

    def signs_of(self, m: Monomial) -> int:
        found = sign.POSITIVE
        for g, e in poly.powers(m).items():
            signs = self.generators[g].signs
            found = sign.PRODUCT[found][signs if e % 2 else sign.SQUARED[signs]]
        return found

    def reduce(self, p: Polynomial) -> Polynomial:
        """An equal polynomial, or p itself if it is in normal form.

        No term has a divisor in its numerator, a square of a root, ReLU or step, two exponentials of one
        monomial, or two sines or cosines.
        """
        while True:
            if not (g := max(self._reducible(p), default=0) if self._related else 0):
                if (merged := self._merge(p)) is p:
                    return p
                p = merged
                continue
            generator = self.generators[g]
            by_power: dict[int, Polynomial] = defaultdict(dict)
            for m, c in p.items():
                by_power[m.count(g)][tuple(h for h in m if h != g)] = c
            parts = []
            for e, part in by_power.items():
                # d = p; √p² = p; relu(p)² = p·relu(p); step² = step
                kept = 0 if generator.kind == "divisor" else e % 2 if generator.kind == "sqrt" else min(e, 1)
                for _ in range({"step": 0, "sqrt": e // 2}.get(generator.kind, e - kept)):
                    part = self.product(part, generator.argument)
                parts.append(poly.scale(part, by=(g,) * kept))
            p = poly.total(parts)

    def _merge(self, p: Polynomial) -> Polynomial:
        if not self._merging:
            return p
        groups: dict[Monomial, Polynomial] = defaultdict(dict)
        for m, c in p.items():
            mergeable = tuple(g for g in m if abs(g) in self._merging)
            groups[mergeable][tuple(g for g in m if abs(g) not in self._merging)] = c
        for mergeable in groups.keys() - self._merged.keys():
            self._merged[mergeable] = self._merged_form(mergeable)
        if all(self._merged[mergeable] == {mergeable: ONE} for mergeable in groups):
            return p
        return poly.total(self.product(self._merged[mergeable], rest) for mergeable, rest in groups.items())

    def _merged_form(self, m: Monomial) -> Polynomial:
        factors = [self.exponential(*term) for term in self.exponents(m).items()]
        sinusoids = [g for g in m if abs(g) not in self._rates]
        if len(sinusoids) > 1 and sinusoids[-2] > 0:
            # 2·cos a·cos b = cos(a + b) + cos(a − b), and sin lags by π/2
            first, second = self.generators[sinusoids.pop()], self.generators[sinusoids.pop()]
            (a, i), (b, j) = ((f.argument, -(f.kind == "sin")) for f in (first, second))
            both = self.cosine(poly.total([a, b]), i + j), self.cosine(poly.minus(a, b), i - j)
            factors.append(poly.scale(poly.total(both), _HALF))
        return reduce(self.product, factors, {tuple(sinusoids): ONE})

    def _reducible(self, p: Polynomial) -> Iterable[int]:
        for m in p:
            for g in self._related.intersection(m):
                if m.count(g) > 1 or self.generators[g].kind == "divisor":
                    yield g

    def split(self, p: Polynomial, *allowed: int) -> tuple[Monomial, Polynomial]:
        """(factor, rest) with p = factor·rest. Each generator of the factor keeps to one allowed sign set.

        This clears those generators out of the denominators, after which their own rules apply.
        """
        factor: Monomial = ()
        while True:
            shared = poly.monomial(
                {
                    g: e
                    for g, e in poly.common(p).items()
                    if any(sign.within(self.generators[g].signs, signs) for signs in allowed)
                }
            )
            factor, p = poly.times(factor, shared), poly.scale(p, by=poly.reciprocal(shared))
            if (reduced := self.reduce(p)) is p:
                return factor, p
            p = reduced

    def vanishes(self, p: Polynomial) -> bool:
        return not p or self.signs(self.split(self.reduce(p), sign.NONZERO)[1]) == sign.ZERO


def _is_small(c: fmpq) -> bool:
    return bool(c.q == 1 and abs(c) <= _SMALL_POWER)


def _monic(p: Polynomial) -> tuple[fmpq, Polynomial, fmpq]:
    """(lead, q, c) with p = lead·(q + c), for a p that is not constant."""
    lead = p[poly.leading(p)]
    return lead, {m: a / lead for m, a in p.items() if m}, p.get((), 0) / lead
