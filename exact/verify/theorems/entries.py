"""The proof for given shapes: each entry of each argument is a symbol, and every difference must vanish."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from exact.errors import ExactError
from exact.symbolic import ProofStep
from exact.symbolic import polynomials as poly
from exact.symbolic.arrays import Symbols
from exact.symbolic.cases import vanishes_in_every_case
from exact.symbolic.display import brief
from exact.symbolic.field import Failed, Stuck
from exact.symbolic.polynomials import ONE, Polynomial
from exact.symbolic.reals import real
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Domain


@dataclass(frozen=True)
class Expansion:
    domain: Domain
    sides: dict[str, tuple[Polynomial, Polynomial]]
    """By the name of the entry."""
    open: str
    """The first entry whose difference was not shown to vanish, if there is one."""
    by_cases: bool = False

    def residual(self, place: str) -> Polynomial:
        return self.domain.algebra.ring.reduce(_minus(*self.sides[place]))

    def steps(self, place: str) -> tuple[ProofStep, ...]:
        """The working for one entry."""
        ring, shapes = self.domain.algebra.ring, self.domain.claim.shapes
        listed = ", ".join(f"{name} ({'×'.join(map(str, s))})" if s else name for name, s in shapes.items())
        left, right = (brief(ring, side) for side in self.sides[place])
        steps = [
            ProofStep(
                f"Give each entry of {listed or 'the arguments'} a real symbol: {self.domain.size:,} in all."
            ),
            ProofStep.of(f"Run the left side on them, and expand {place}:", left),
            ProofStep.of("The same on the right side:", right),
        ]
        if rules := self.domain.algebra.rules():
            steps.append(ProofStep(f"The rules used: {'; '.join(rules)}."))
        if self.open:
            return (*steps, ProofStep("Left minus right leaves the residual."))
        if self.by_cases:
            steps.append(
                ProofStep("Take each relu and step on and off, in every way that the inequalities allow.")
            )
        where = f" in each of the {len(self.sides):,} entries" if len(self.sides) > 1 else ""
        return (*steps, ProofStep(f"Left minus right is 0{where}, whatever the symbols stand for."))


def expand(domain: Domain) -> Expansion:
    algebra = domain.algebra
    arguments = partial(domain.arguments, algebra, domain.symbols)
    run = partial(domain.claim.results, algebra, arguments, partial(Symbols.of, algebra))
    try:
        results = run()
    except Failed:
        raise
    except Stuck as first:
        try:  # the right side may show a sign that the left needs, as a variance in two passes does
            results = run(flip=True)
        except Stuck:
            raise first from None
    sides = {}
    for name, pair in results.items():
        if not pair[0].size:
            raise ExactError(f"{name} is empty, so there is nothing to prove; return at least one number")
        for index in np.ndindex(pair[0].shape):
            left, right = (real(algebra, side.entries[index]).value.polynomial for side in pair)
            sides[entry(name, index)] = left, right
    by_cases = False
    try:
        for place, (left, right) in sides.items():
            if left == right or algebra.ring.vanishes(residual := _minus(left, right)):
                continue
            if not (by_cases := vanishes_in_every_case(algebra.ring, residual, domain.assumed)):
                return Expansion(domain, sides, place)
    except Stuck as stuck:
        raise Stuck(f"the difference of the sides {stuck}") from None
    return Expansion(domain, sides, "", by_cases)


def _minus(left: Polynomial, right: Polynomial) -> Polynomial:
    return poly.total([left, poly.scale(right, -ONE)])
