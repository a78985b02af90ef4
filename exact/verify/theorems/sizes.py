"""The proof for all sizes: each side becomes formulas in indices, and every difference must vanish.

A graph holds at the sizes that pass its guards. A guard is shown to pass at all sizes, or at all but some
that then form narrower cases, each with graphs of its own. No other guard is passed.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from exact.errors import ExactError
from exact.symbolic import ProofStep
from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.cases import vanishes_in_every_case
from exact.symbolic.field import Readings, Stuck
from exact.symbolic.polynomials import ONE, Polynomial
from exact.symbolic.reals import Condition, truth
from exact.symbolic.sizes import factors_in, terms_of
from exact.symbolic.sums import Sums
from exact.symbolic.tensors import SMALL, Tensor, aligned, axis_of
from exact.verify.theorems import indexed
from exact.verify.theorems.claim import Claim
from exact.verify.theorems.sides import Side, Sides, captured, paired

Case: TypeAlias = Mapping[str, str | int]
"""Sizes that are taken to equal another size, or a number."""

MOST_CASES = 256
_MOST_EXCEPTIONS, _MOST_HINT = 16, 1024
_UNROLLED = (1, SMALL, 1024)
"""Numeric sizes up to each of these in turn are held entry by entry, which is slower and proves more."""


class NotProved(Exception):
    """The proof did not close. A counterexample is likeliest in this case."""

    def __init__(self, reason: str, case: Case, sides: Sides | None = None) -> None:
        super().__init__(reason)
        self.case, self.sides = case, sides
        """The graphs, if they hold at all sizes and only their difference is left."""


class _AtypicalSizes(NotProved):
    """The example's sizes took a path that most sizes do not."""


@dataclass(frozen=True)
class General:
    sides: Sides
    steps: tuple[ProofStep, ...]
    conditions: tuple[str, ...]
    readings: Readings
    """Of the constants that it met."""


def for_all_sizes(claim: Claim, readings: Readings | None = None) -> General:
    """Or `NotProved`."""
    cases: list[Case] = [{name: name for name in claim.sizes}]
    found: list[_Run] = []
    for case in cases:
        try:
            runs = _proved(claim.at(case), readings or {})
        except NotProved as obstacle:
            sides = None if found else obstacle.sides
            raise NotProved(str(obstacle), _narrowed(case, obstacle.case), sides) from None
        found += runs
        for narrower in (_narrowed(case, exception) for run in runs for exception in run.exceptions):
            cases += [narrower] if narrower not in cases else []
        if len(cases) > MOST_CASES:
            raise NotProved(f"the functions tell apart over {MOST_CASES} cases of their sizes", {})
    if (first := found[0]).sides is None:
        raise NotProved("the side conditions rule out most sizes", {})
    redone = ProofStep(
        f"The code compares sizes, so this is redone in all {len(cases)} cases that it tells apart."
    )
    used = {c: rule for run in found for c, rule in run.sums.readings.items() if c in run.sums.literals}
    return General(first.sides, (*first.steps(), *[redone] * (len(cases) > 1)), tuple(first.conditions), used)


def _narrowed(case: Case, by: Case) -> Case:
    return {name: by.get(n, n) if isinstance(n, str) else n for name, n in case.items()}


def _proved(claim: Claim, readings: Readings) -> list["_Run"]:
    """The runs that prove it, wherever none of their exceptions applies."""
    try:
        with suppress(_AtypicalSizes):
            return list(_runs(claim, readings, least=2))
        return list(_runs(claim, readings, least=_MOST_EXCEPTIONS + 1))
    except ExactError as error:
        raise NotProved(str(error), {}) from None


def _runs(claim: Claim, readings: Readings, least: int) -> Iterator["_Run"]:
    small, rng = claim.at({name: least + i for i, name in enumerate(claim.sizes)}), np.random.default_rng(0)
    small.count()
    example = {name: np.asarray(1 + rng.random(shape)) for name, shape in small.shapes.items()}
    given = captured(claim.given, example, claim.shapes, beside=(claim.left, claim.right))
    if (run := _Run(claim, given, readings, 1)).vacuous:
        yield run
        return
    sides = Sides.of(claim, example, claim.shapes)
    for side in sides:
        if place := side.findings.type_test:
            raise Stuck(f"{side.callee.label} {place} tests a type, which could pick another path")
    numbers = [int(n) for n in factors_in(claim.shapes.values()) if n.isdecimal()]
    limits = {max((n for n in numbers if n <= most), default=1) for most in _UNROLLED}
    for pair in (sides, *(others for _, others in sides.at_other_dtypes(example))):
        for limit in sorted(limits)[:-1]:
            with suppress(Stuck, NotProved):
                yield _Run(claim, given, readings, limit).compared(pair)
                break
        else:
            yield _Run(claim, given, readings, max(limits)).compared(pair)


class _Run:
    def __init__(self, claim: Claim, given: list[Side], readings: Readings, unrolled: int) -> None:
        self.claim, self.sums = claim, Sums(taken=(*claim.shapes, *claim.sizes))
        self.inputs = {
            name: Tensor.variable(self.sums, name, [axis_of(terms_of(size), unrolled) for size in shape])
            for name, shape in claim.shapes.items()
        }
        self.exceptions: list[Case] = []
        self.assumed: list[tuple[Polynomial, int]] = []
        self.conditions: list[str] = []
        self.sides: Sides | None = None
        self.results: dict[str, tuple[Tensor, Tensor]] = {}
        self.vacuous = False
        """Whether the side conditions rule these sizes out."""
        for side in given:
            with suppress(Stuck):  # a proof that does without a condition holds under it too
                for y in self._values(side).values():
                    self._assume([truth(cell) for cell in y.cells.flat])
        self.sums.readings = {c: rule for c, rule in readings.items() if c not in self.sums.literals}

    def _assume(self, conditions: list[Condition]) -> None:
        self.vacuous |= any(condition.decided() is False for condition in conditions)
        for (p, _), signs in (clause for condition in conditions for clause in condition.clauses):
            self.sums.ring.learn(p, signs)
            self.assumed.append((p, signs))
            self.conditions += [self.sums.relation(p, signs)] if any(p) else []

    def _values(self, side: Side) -> dict[str, Tensor]:
        try:
            found = indexed.run(side.graph, self.sums, self.inputs, self._guard)
        except Stuck as stuck:
            raise Stuck(f"{side.callee.label} {stuck}") from None
        except NotProved:
            if side.differentiates:
                raise Stuck(f"{side.callee.label} takes a gradient, which is for fixed shapes") from None
            raise
        return dict(zip(side.results, found, strict=True))

    def _guard(self, condition: Condition, reads: str) -> None:
        ring = self.sums.ring
        for clause in condition.clauses:
            if not Condition(self.sums, (clause,)).decided():
                (p, _), signs = clause
                self.exceptions += self._exceptions(p, signs, f"the code reads {reads}")
                ring.learn(p, signs)

    def _exceptions(self, p: Polynomial, signs: int, action: str) -> list[Case]:
        """The cases in which p lacks these signs."""
        names = {self.sums.ring.sizes.get(m[0], ""): c for m, c in p.items() if len(m) == 1}
        reason = f"{action}, and its path holds only where {self.sums.relation(p, signs)}"
        reason = f"{action}, which ties it to one size" if signs == sign.ZERO else reason
        if "" in names or len(names) != len(p) - (() in p):
            raise NotProved(reason, {})
        if signs == sign.NONZERO and len(names) == len(p) == 2 and not sum(names.values()):
            return [{max(names): min(names)}]
        if len(names) != 1:
            raise _AtypicalSizes(reason, {})
        ((name, slope),) = names.items()
        root = -p.get((), 0 * ONE) / slope
        if signs == sign.NONZERO:
            return [{name: int(root.p)}] if root.q == 1 else []
        if not signs & sign.of(slope):  # all large sizes take another path
            beyond = {name: int(root.floor()) + 1} if root < _MOST_HINT else {}
            raise (_AtypicalSizes if root <= _MOST_EXCEPTIONS else NotProved)(reason, beyond)
        if root > _MOST_EXCEPTIONS:
            raise NotProved(reason, {})
        return [{name: n} for n in range(1, int(root.floor()) + 1) if not signs & sign.of(slope * (n - root))]

    def compared(self, sides: Sides) -> "_Run":
        for name, pair in paired(*sides.in_either_order(self._values)).items():
            left, right = aligned(pair)
            self.results[name] = left, right
            for a, b in zip(left.cells.flat, right.cells.flat, strict=True):
                if isinstance(a, float) or isinstance(b, float):
                    raise Stuck(f"{name} is not finite")
                residual = poly.minus(a.value.polynomial, b.value.polynomial)
                if not self.sums.vanishes_by_terms(residual, self._vanishes):
                    reason = f"the sides of {name} differ by {self.sums.shown(residual)}"
                    raise NotProved(reason, {}, None if self.exceptions else sides)
        self.sides = sides
        return self

    def _vanishes(self, p: Polynomial) -> bool:
        ring = self.sums.ring
        assumed = ((own, signs) for q, signs in self.assumed for own in ring.instances(q, ring.free(p)))
        return ring.vanishes(p) or vanishes_in_every_case(ring, p, assumed)

    def steps(self) -> Iterator[ProofStep]:
        yield ProofStep(
            f"Take any sizes {', '.join(self.claim.sizes)} of 1 or more, and write each entry of a result "
            "as a formula in its indices. Sums split over terms and ranges, and constant factors move out."
        )
        for name, (left, right) in self.results.items():
            cell = (0,) * left.ndim
            indices = left.indices(cell)
            place = self.sums.entry(name, left.layout(cell), indices)
            a, b = (self.sums.shown(x.cells[cell].value.polynomial, indices) for x in (left, right))
            if a == b:
                yield ProofStep.of(f"Both sides give the same {place}:", a)
                continue
            yield ProofStep.of(f"The left side's {place}:", a)
            yield ProofStep.of(f"The right side's {place}:", b)
        if rules := self.sums.rules():
            yield ProofStep(f"The rules used: {'; '.join(rules)}.")
        yield ProofStep("Left minus right is 0 at every index, whatever the sizes and the symbols stand for.")
