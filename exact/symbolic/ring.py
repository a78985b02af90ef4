"""Polynomials whose generators are variables, or functions of polynomials in earlier generators.

Every rewrite here is an identity wherever the assumptions hold, so a polynomial that `vanishes` is zero
there. The converse holds for rational functions of free variables, and can fail beyond them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NoReturn, TypeAlias

from flint import fmpq

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.polynomials import ONE, Key, Monomial, Polynomial

MOST_TERMS = 10_000_000
"""Terms made by all the products of one proof. It bounds the memory."""
MOST_DEGREE = 1024
MOST_BITS = 100_000

Kind: TypeAlias = Literal["variable", "divisor", "relu", "step", "sqrt", "exp", "log", "erf", "pi"]


@dataclass
class Generator:
    """A divisor equals its argument, and exists to have a reciprocal. A step is 1 where its argument > 0."""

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
        self._terms = 0

    def variable(self, name: str, index: tuple[int, ...]) -> Polynomial:
        self.generators[len(self.generators) + 1] = Generator("variable", {}, sign.ANY, name, index)
        return {(len(self.generators),): ONE}

    def atom(self, kind: Kind, argument: Polynomial, signs: int) -> int:
        """The one generator for this function of this argument."""
        if not (g := self._atoms.get(key := (kind, poly.key(argument)), 0)):
            g = self._atoms[key] = self._number(kind, argument)
        self.generators.setdefault(g, Generator(kind, argument, signs)).signs &= signs
        if kind in ("divisor", "relu", "step", "sqrt"):
            self._related.add(g)
        return g

    def _number(self, kind: Kind, argument: Polynomial) -> int:
        """For a new atom: above that of every generator in its argument."""
        return len(self.generators) + 1

    def variables(self, p: Polynomial) -> set[int]:
        """The variables that p depends on, through any depth of functions."""
        seen: set[int] = set()
        pending = [p]
        while pending:
            fresh = {abs(g) for m in pending.pop() for g in m} - seen
            seen |= fresh
            pending += [self.generators[g].argument for g in fresh]
        return {g for g in seen if self.generators[g].kind == "variable"}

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

    def learn(self, p: Polynomial, signs: int) -> None:
        """Record that p has one of these signs wherever the assumptions hold."""
        if not any(p) or signs == sign.ANY:
            return
        lead, q, c = _monic(p)
        known = self._facts.setdefault(poly.key(q), {})
        known[c] = known.get(c, sign.ANY) & sign.PRODUCT[sign.of(lead)][signs]
        if len(q) == 1 and len(m := next(iter(q))) == 1:
            self.generators[abs(m[0])].signs &= self.signs(q)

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
        return found

    def signs_of(self, m: Monomial) -> int:
        found = sign.POSITIVE
        for g, e in poly.powers(m).items():
            signs = self.generators[g].signs
            found = sign.PRODUCT[found][signs if e % 2 else sign.SQUARED[signs]]
        return found

    def reduce(self, p: Polynomial) -> Polynomial:
        """An equal polynomial with no divisor in a numerator, and no square of a root, ReLU or step."""
        while self._related and (g := max(self._reducible(p), default=0)):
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
        return p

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


def _monic(p: Polynomial) -> tuple[fmpq, Polynomial, fmpq]:
    """(lead, q, c) with p = lead·(q + c), for a p that is not constant."""
    lead = p[poly.leading(p)]
    return lead, {m: a / lead for m, a in p.items() if m}, p.get((), 0) / lead
