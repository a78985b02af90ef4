"""The proof for given shapes: each entry of each argument is a symbol, and every difference must vanish."""

from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from exact.errors import ExactError, GuardError
from exact.symbolic import ProofStep
from exact.symbolic import polynomials as poly
from exact.symbolic.cases import answers, vanishes_in_every_case
from exact.symbolic.display import brief
from exact.symbolic.field import Stuck
from exact.symbolic.polynomials import ONE, Polynomial
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Domain
from exact.verify.theorems.sides import Results, Side, Sides, paired

MOST_QUESTIONS = 500


@dataclass(frozen=True)
class Expansion:
    domain: Domain
    sides: dict[str, tuple[Polynomial, Polynomial]]
    """By the name of the entry."""
    open: str
    """The first entry whose difference was not shown to vanish, if there is one."""
    by_cases: bool = False
    runs: int = 1
    """The cases in which the graphs were run. This is the last."""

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
        if self.runs > 1:
            steps.append(
                ProofStep(
                    f"That is one of {self.runs:,} cases of the graphs' comparisons, each of which is run."
                )
            )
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


def expand(domain: Domain, functions: Sides) -> Expansion:
    """Where a graph must know a sign to go on, as for a top-k or a mask of −∞, it is run for each answer."""
    try:
        return _expand(domain, functions)
    except Stuck:
        guarded = any(side.graph.guarded for side in functions)  # then only one answer is in the graph
        if guarded or not (closed := _by_answers(domain, functions)):
            raise
    return replace(closed[-1], runs=len(closed))


def _by_answers(stuck: Domain, functions: Sides) -> list[Expansion]:
    """One for each case, or none if any is not proved."""
    waiting, closed = [stuck], []
    for _ in range(MOST_QUESTIONS):
        domain = waiting.pop()
        if (
            not (question := domain.algebra.question)
            or (question[0].polynomial, question[1]) in domain.assumed
        ):
            break
        for algebra, assumed in answers(domain.algebra, domain.assumed):
            case = copy(domain)
            case.algebra, case.assumed = algebra, assumed
            try:
                closed.append(_expand(case, functions))
            except Stuck:
                waiting.append(case)
            if (closed and closed[-1].open) or (waiting and not waiting[-1].algebra.question):
                return []
        if not waiting:
            return closed
    return []


def _expand(domain: Domain, functions: Sides) -> Expansion:
    algebra = domain.algebra

    def run(side: Side) -> Results:
        algebra.question = None
        try:
            return side.run(algebra, domain.arguments(algebra, domain.symbols))
        except GuardError:
            raise Stuck(f"{side.callee.label} takes another path in floats than over the reals") from None

    try:
        lefts, rights = run(functions.left), run(functions.right)
    except Stuck as first:
        question = algebra.question
        try:  # the right side may show a sign that the left needs, as a variance in two passes does
            rights, lefts = run(functions.right), run(functions.left)
        except Stuck:
            algebra.question = question
            raise first from None
    sides: dict[str, tuple[Polynomial, Polynomial]] = {}
    for name, pair in paired(lefts, rights).items():
        if not pair[0].size:
            raise ExactError(f"{name} is empty, so there is nothing to prove; return at least one number")
        for index in np.ndindex(pair[0].shape):
            a, b = (side.item(index) for side in pair)
            if (infinite := isinstance(a, float) or isinstance(b, float)) and a != b:
                raise Stuck(f"{entry(name, index)} is infinite on one side only")
            sides[entry(name, index)] = ({}, {}) if infinite else (a.polynomial, b.polynomial)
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
