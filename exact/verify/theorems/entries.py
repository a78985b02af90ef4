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
from exact.symbolic.polynomials import Polynomial
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Domain
from exact.verify.theorems.sides import Results, Side, Sides, paired

MOST_QUESTIONS = 500


@dataclass(frozen=True)
class Expansion:
    domain: Domain
    sides: dict[str, tuple[Polynomial, Polynomial]]
    """By the name of the entry."""
    unproved: str
    """The first entry whose difference was not shown to vanish, if there is one."""
    by_cases: bool = False
    runs: int = 1
    """The cases in which the graphs were run. This is the last."""

    def residual(self, place: str) -> Polynomial:
        return self.domain.algebra.ring.reduce(poly.minus(*self.sides[place]))

    def steps(self, place: str) -> tuple[ProofStep, ...]:
        """The working for one entry."""
        ring, listed = self.domain.algebra.ring, self.domain.claim.listed() or "the arguments"
        left, right = self.sides[place]
        first = ProofStep.of(f"Run the left side on them, and expand {place}:", brief(ring, left))
        second = first if left == right else ProofStep.of("", brief(ring, right))
        steps = [
            ProofStep(f"Give each entry of {listed} a real symbol: {self.domain.size:,} in all."),
            first,
            replace(second, reason="The same on the right side:"),
        ]
        if self.runs > 1:
            cases = f"{self.runs:,} cases of the graphs' comparisons"
            steps.append(ProofStep(f"That is one of {cases}, each of which is run."))
        if rules := self.domain.algebra.rules():
            steps.append(ProofStep(f"The rules used: {'; '.join(rules)}."))
        if self.unproved:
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
        question = domain.algebra.question
        if not question or (question[0].polynomial, question[1]) in domain.assumed:
            break
        for algebra, assumed in answers(domain.algebra, domain.assumed):
            case = copy(domain)
            case.algebra, case.assumed = algebra, assumed
            try:
                closed.append(_expand(case, functions))
            except Stuck:
                waiting.append(case)
            if (closed and closed[-1].unproved) or (waiting and not waiting[-1].algebra.question):
                return []
        if not waiting:
            return closed
    return []


def _expand(domain: Domain, functions: Sides) -> Expansion:
    algebra = domain.algebra

    def run(side: Side) -> Results:
        try:
            return side.run(algebra, domain.arguments(algebra, domain.symbols))
        except GuardError:
            raise Stuck(f"{side.callee.label} takes another path in floats than over the reals") from None

    sides: dict[str, tuple[Polynomial, Polynomial]] = {}
    for name, pair in paired(*functions.in_either_order(run)).items():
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
            if left == right or algebra.ring.vanishes(residual := poly.minus(left, right)):
                continue
            if not (by_cases := vanishes_in_every_case(algebra.ring, residual, domain.assumed)):
                return Expansion(domain, sides, place)
    except Stuck as stuck:
        raise Stuck(f"the difference of the sides {stuck}") from None
    return Expansion(domain, sides, "", by_cases)
