"""`prove`: proved by algebra, refuted by a checked point, or unknown. Sampling never proves."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np
from flint import arb, fmpq

from exact.arguments import checked_time_limit, whole_number
from exact.errors import ExactError
from exact.formats import Format
from exact.rational import array
from exact.symbolic import Proof, ProofStep, Status
from exact.symbolic.constants import described
from exact.symbolic.display import brief
from exact.symbolic.field import Stuck
from exact.symbolic.points import Number, Points
from exact.verify.theorems import clock, crosscheck
from exact.verify.theorems.claim import Claim, Function, Shapes, entry
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.entries import Expansion, expand
from exact.verify.theorems.floats import numpy_format, widest_gap
from exact.verify.theorems.rounding import Constants
from exact.verify.theorems.search import Difference, Search
from exact.verify.theorems.sides import Sides
from exact.verify.theorems.sizes import General, Open, for_all_sizes

TIME_LIMIT = 60

_CHECKED = ProofStep("As a check, each side gives on floats what its graph gives, to within rounding.")
_UNCHECKED = ProofStep("The sides could not be checked on floats, so this is for the run that was traced.")


def prove(
    left: Function,
    right: Function,
    shapes: Shapes,
    *,
    given: Function | Sequence[Function] | None = None,
    time_limit: float | None = None,
    floats: Any = "float32",
    seed: int = 0,
    exact_constants: bool = False,
) -> Proof:
    """Whether two functions over arrays are equal for all real values of their arguments.

    `shapes` has a shape for each argument, by name; a size that is a name stands for every size. `given`
    returns the comparisons that may be assumed. `floats` is the format of the search for float inputs on
    which proved sides part, or None. With `exact_constants`, no float is read as a real number near it.
    """
    claim = Claim.of(left, right, shapes, given)
    seed = whole_number(seed, "seed")
    seconds = (clock.remaining() or TIME_LIMIT) if time_limit is None else checked_time_limit(time_limit)
    attempt = _Attempt(seconds, None if floats is None else numpy_format(floats), seed, exact_constants)
    proof = attempt.all_sizes(claim) if claim.sizes else attempt.fixed(claim)
    names = [getattr(side, "__name__", "") for side in (left, right)]
    sides = " and ".join(names) if all(map(str.isidentifier, names)) else "The two sides"
    statement = f"{sides} are equal for all real values of their arguments."
    shapes_text = ", ".join(
        f"{name} ({'×'.join(f'({n})' if '+' in str(n) and s[1:] else str(n) for n in s)})" if s else name
        for name, s in claim.shapes.items()
    )
    reals = f"the arguments {shapes_text} are real numbers, and no step rounds"
    return replace(proof, statement=statement, conditions=(*proof.conditions, reals))


class _Attempt:
    def __init__(self, seconds: float, format: Format | None, seed: int, exact_constants: bool) -> None:
        self.deadline, self.format, self.seed = time.monotonic() + seconds, format, seed
        self.late, self.exact_constants = clock.late(seconds), exact_constants
        self.sides: Sides | None = None
        """Graphs that hold at every size, in which no constant is rounded from a size."""

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def all_sizes(self, claim: Claim) -> Proof:
        """Indexed sums prove it. Small sizes check that proof, or are where a counterexample is sought."""
        apart = {name: 2 + i for i, name in enumerate(claim.sizes)}
        try:
            general = clock.within(self._left() / 2, lambda: self._general(claim, claim.at(apart)))
            return self.fixed(claim.at(apart), general)
        except clock.OutOfTime:
            obstacle = Open(self.late, {})
        except Open as found:
            obstacle = found
        likeliest = {name: apart[n] if isinstance(n, str) else n for name, n in obstacle.case.items()}
        tries = [dict.fromkeys(apart, 2), apart, {**apart, **likeliest}, dict.fromkeys(apart, 1)]
        self.format, self.sides, proofs = None, obstacle.sides, {}
        for listed, sizes in {_listed(sizes): sizes for sizes in tries}.items():
            try:
                proofs[listed] = self.fixed(claim.at(sizes)).after(ProofStep(f"Take {listed}."))
            except ExactError:  # the functions do not run at these sizes
                if sizes == apart:
                    raise
                continue
            if proofs[listed].status == "refuted":
                return proofs[listed]
        if not (small := proofs[listed := _listed(apart)]):
            return small
        return small.undecided(
            f"it is proved at {listed}, but not for all sizes: {obstacle}; give sizes as numbers"
        )

    def _general(self, claim: Claim, small: Claim) -> General:
        """With constants as they stand, or else under the readings that suit small sizes."""
        try:
            return for_all_sizes(claim)
        except Open as obstacle:
            if obstacle.sides and not self.exact_constants:
                search = Search(Domain(small), self.seed)
                search.take(obstacle.sides)
                for witness in islice(search.points(), 1):
                    for readings in Constants(search, witness, search.domain.algebra.literals).candidates():
                        with suppress(Open):
                            return for_all_sizes(claim, readings)
            raise

    def fixed(self, claim: Claim, general: General | None = None) -> Proof:
        """The best verdict that was reached in time."""
        verdicts = [Proof(status="unknown", reason=self.late)]
        try:
            with suppress(clock.OutOfTime):
                clock.within(self._left(), lambda: self._decide(claim, verdicts, general))
        except crosscheck.Strays as strays:
            return Proof(status="unknown", reason=str(strays))
        return verdicts[-1]

    def _decide(self, claim: Claim, verdicts: list[Proof], general: General | None) -> None:
        domain = Domain(claim)
        search, assumed = Search(domain, self.seed), set(domain.algebra.literals)
        unknown = Proof(status="unknown", conditions=tuple(domain.texts))
        points = search.points()
        if (witness := next(points, None)) is None:  # otherwise anything would follow
            reason = "no values were found that meet the side conditions, so they may contradict each other"
            return verdicts.append(replace(unknown, reason=reason))
        try:
            sides = general.sides if general else self.sides or Sides.of(claim, domain.floats(witness))
        except Stuck as stuck:
            return verdicts.append(replace(unknown, reason=str(stuck)))
        search.take(sides)
        unknown = replace(unknown, conditions=(*unknown.conditions, *sides.assumptions))
        if general:
            domain.algebra.readings = general.readings
            proof = replace(
                unknown, steps=general.steps, conditions=(*general.conditions, *sides.assumptions)
            )
            return self._confirm(search, witness, proof, verdicts)
        expansion, reason = self._expand(domain, sides)
        if (not expansion or expansion.open) and not self.exact_constants:
            constants = Constants(search, witness, assumed)
            expansion = self._with_readings(search, sides, constants) or expansion
        if expansion and not expansion.open:
            if reason := self._other_paths(search, sides, witness):
                return verdicts.append(replace(unknown, reason=reason))
            proof = replace(unknown, steps=expansion.steps(next(iter(expansion.sides))))
            return self._confirm(search, witness, proof, verdicts)
        if expansion:
            unknown = replace(unknown, **_working(expansion, expansion.open))
        verdicts.append(replace(unknown, reason=reason))
        found = next(filter(None, map(search.compare, chain([witness], points))), None)
        if not (found := found or (constants.far if search.explained else None)):
            searched = ProofStep(f"No counterexample was found at {search.trials:,} exact points.")
            if search.explained:
                reason, searched = constants.excuse(), ProofStep("No larger difference was found.")
            return verdicts.append(replace(unknown, reason=reason, steps=(*unknown.steps, searched)))
        crosscheck.at(search, found.point)
        verdicts.append(_refuted(domain, expansion, found, unknown.conditions))
        if simpler := list(search.shrink(found)):
            crosscheck.at(search, simpler[-1].point)
            verdicts.append(_refuted(domain, expansion, simpler[-1], unknown.conditions))
        return None

    def _confirm(self, search: Search, witness: Point, proof: Proof, verdicts: list[Proof]) -> None:
        """The algebra has closed. Runs on exact numbers and on floats must agree with it."""
        if search.compare(witness):
            reason = "the algebra and a run on exact numbers disagree; please report this"
            return verdicts.append(replace(proof, reason=reason))
        checked = _CHECKED if crosscheck.at_samples(search, witness, self.seed) else _UNCHECKED
        readings = tuple(described(*pair) for pair in sorted(search.domain.algebra.readings.items()))
        status: Status = "rounding" if readings else "proved"
        verdicts.append(replace(proof, status=status, steps=(*proof.steps, checked), readings=readings))
        if self.format:
            verdicts.append(replace(verdicts[-1], floats=widest_gap(search, self.format, self.seed)))
        return None

    def _expand(self, domain: Domain, sides: Sides) -> tuple[Expansion | None, str]:
        """Part of the time is kept back, because a counterexample may be quick to find."""
        try:
            expansion = clock.within(self._left() * 2 / 3, lambda: expand(domain, sides))
            return expansion, "no rule reduces the residual to zero, and no counterexample was found"
        except clock.OutOfTime:
            return None, self.late
        except Stuck as stuck:
            return None, str(stuck)

    def _with_readings(self, search: Search, sides: Sides, constants: Constants) -> Expansion | None:
        """A proof with constants read as real numbers. Without one, the search passes over their rounding."""
        for readings in constants.candidates():
            domain = Domain(search.domain.claim)
            domain.algebra.readings = readings
            if (expansion := self._expand(domain, sides)[0]) and not expansion.open:
                search.domain = domain
                return expansion
        search.blurred = constants.blurred()
        return None

    def _other_paths(self, search: Search, sides: Sides, witness: Point) -> str:
        """Why equal graphs prove too little, if they do."""
        try:
            for dtype, others in sides.at_other_dtypes(search.domain.floats(witness)):
                if not (expansion := self._expand(search.domain, others)[0]) or expansion.open:
                    label = (others.right if others.left is sides.left else others.left).callee.label
                    return f"on {dtype} arrays {label} gives another function, for which it is not proved"
        except Stuck as stuck:
            return str(stuck)
        for side in sides:
            if place := side.findings.type_test:
                return f"{side.callee.label} {place} tests a type, which could pick another path; remove that"
        return ""


def _listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())


def _working(expansion: Expansion, place: str) -> dict[str, Any]:
    residual = brief(expansion.domain.algebra.ring, expansion.residual(place), factored=True)
    return {"steps": expansion.steps(place), "residual": str(residual), "place": place}


def _refuted(
    domain: Domain, expansion: Expansion | None, found: Difference, conditions: tuple[str, ...]
) -> Proof:
    place = entry(found.result, found.index)
    working = _working(expansion, place) if expansion and place in expansion.sides else {"place": place}
    how = "in exact rationals" if found.is_rational else "in rigorous intervals"
    steps = [
        *working.pop("steps", ()),
        ProofStep(f"Both sides, run again {how}, differ at the counterexample."),
    ]
    finite = not isinstance(found.left, float) and not isinstance(found.right, float)
    if finite and abs(found.left - found.right) < arb(abs(found.left)) / 2**20:
        hint = "A float such as 0.1 or 1 / 3 means its stored binary value; write Fraction(1, 10), or divide."
        steps.append(ProofStep(f"The sides differ by under a millionth. {hint}"))
    row = np.array([_plain(x) for x in found.point], object)
    return Proof(
        status="refuted",
        steps=tuple(steps),
        counterexample={name: array(values.tolist()) for name, values in domain.cut(row).items()},
        sides=(_plain(found.left), _plain(found.right)),
        conditions=conditions,
        **working,
    )


def _plain(x: Number) -> Fraction | str:
    if isinstance(x, float):
        return str(x)
    return Fraction(int(x.p), int(x.q)) if isinstance(x, fmpq) else Points().show(x)
