"""`prove`: proved by algebra, refuted by a checked point, or unknown. Sampling never proves."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice
from typing import Any

import numpy as np
from flint import fmpq

from exact.arguments import checked_time_limit, whole_number
from exact.errors import ExactError
from exact.formats import Format
from exact.rational import array
from exact.rational.text import to_fraction
from exact.symbolic import Proof, ProofStep, Status
from exact.symbolic.constants import described
from exact.symbolic.display import brief
from exact.symbolic.field import Stuck
from exact.symbolic.points import Number, Points
from exact.verify.theorems import clock, crosscheck
from exact.verify.theorems.claim import Claim, Function, Shapes
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.entries import Expansion, expand
from exact.verify.theorems.floats import numpy_format, widest_gap
from exact.verify.theorems.rounding import Constants
from exact.verify.theorems.search import Difference, Search
from exact.verify.theorems.sides import Sides
from exact.verify.theorems.sizes import General, NotProved, for_all_sizes

TIME_LIMIT = 60

_NO_VALUES = "no values were found that meet the side conditions, so they may contradict each other"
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
    reals = f"the arguments {claim.listed()} are real numbers, and no step rounds"
    return replace(proof, statement=statement, conditions=(*proof.conditions, reals))


class _Attempt:
    def __init__(self, seconds: float, format: Format | None, seed: int, exact_constants: bool) -> None:
        self.deadline, self.format, self.seed = time.monotonic() + seconds, format, seed
        self.timeout_reason, self.exact_constants = clock.timeout_reason(seconds), exact_constants
        self.sides: Sides | None = None
        """Graphs that hold at every size, in which no constant is rounded from a size."""

    def _seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def all_sizes(self, claim: Claim) -> Proof:
        """Indexed sums prove it. Small sizes check that proof, or are where a counterexample is sought."""
        distinct = {name: 2 + i for i, name in enumerate(claim.sizes)}
        try:
            general = clock.within(self._seconds_left() / 2, lambda: self._general(claim, claim.at(distinct)))
            return self.fixed(claim.at(distinct), general)
        except clock.OutOfTime:
            obstacle = NotProved(self.timeout_reason, {})
        except NotProved as found:
            obstacle = found
        likeliest = {name: distinct[n] if isinstance(n, str) else n for name, n in obstacle.case.items()}
        tries = [dict.fromkeys(distinct, 2), distinct, {**distinct, **likeliest}, dict.fromkeys(distinct, 1)]
        self.format, self.sides, proofs = None, obstacle.sides, {}
        for listed, sizes in {_listed(sizes): sizes for sizes in tries}.items():
            try:
                proofs[listed] = self.fixed(claim.at(sizes)).after(ProofStep(f"Take {listed}."))
            except ExactError:  # the functions do not run at these sizes
                if sizes == distinct:
                    raise
                continue
            if proofs[listed].status == "refuted":
                return proofs[listed]
        if not (small := proofs[listed := _listed(distinct)]):
            return small
        return small.undecided(
            f"it is proved at {listed}, but not for all sizes: {obstacle}; give sizes as numbers"
        )

    def _general(self, claim: Claim, small: Claim) -> General:
        """With constants as they stand, or else under the readings that suit small sizes."""
        try:
            return for_all_sizes(claim)
        except NotProved as obstacle:
            if obstacle.sides and not self.exact_constants:
                search = Search(Domain(small), self.seed)
                search.take(obstacle.sides)
                fixed = set(search.domain.algebra.literals)
                for witness in islice(search.points(), 1):
                    for readings in Constants(search, witness, fixed).candidates():
                        with suppress(NotProved):
                            return for_all_sizes(claim, readings)
            raise

    def fixed(self, claim: Claim, general: General | None = None) -> Proof:
        """The best verdict that was reached in time."""
        verdicts = [Proof(status="unknown", reason=self.timeout_reason)]
        try:
            with suppress(clock.OutOfTime):
                clock.within(self._seconds_left(), lambda: verdicts.extend(self._verdicts(claim, general)))
        except crosscheck.FloatMismatch as mismatch:
            return Proof(status="unknown", reason=str(mismatch))
        return verdicts[-1]

    def _verdicts(self, claim: Claim, general: General | None) -> Iterator[Proof]:
        """Each one stands if the time runs out before the next."""
        domain = Domain(claim)
        search, fixed = Search(domain, self.seed), set(domain.algebra.literals)
        unknown = Proof(status="unknown", conditions=tuple(domain.texts))
        points = search.points()
        try:
            if (witness := next(points, None)) is None:  # otherwise anything would follow
                raise Stuck(_NO_VALUES)
            sides = general.sides if general else self.sides or Sides.of(claim, domain.floats(witness))
        except Stuck as stuck:
            yield replace(unknown, reason=str(stuck))
            return
        search.take(sides)
        conditions = (*(general.conditions if general else domain.texts), *sides.assumptions)
        unknown = replace(unknown, conditions=conditions)
        if general:
            domain.algebra.readings = general.readings
            yield from self._confirmed(search, witness, replace(unknown, steps=general.steps))
            return
        (expansion, reason), constants = self._expand(domain, sides), None
        if (not expansion or expansion.unproved) and not self.exact_constants:
            constants = Constants(search, witness, fixed)
            expansion = self._with_readings(search, sides, constants) or expansion
        if not expansion or expansion.unproved:
            evidence = _evidence(expansion, expansion.unproved) if expansion else {}
            unknown = replace(unknown, reason=reason, **evidence)
            yield unknown
            yield from _refutations(search, chain([witness], points), constants, expansion, unknown)
        elif reason := self._other_paths(search, sides, witness):
            yield replace(unknown, reason=reason)
        else:
            steps = expansion.steps(next(iter(expansion.sides)))
            yield from self._confirmed(search, witness, replace(unknown, steps=steps))

    def _confirmed(self, search: Search, witness: Point, proof: Proof) -> Iterator[Proof]:
        """The algebra has closed. Runs on exact numbers and on floats must agree with it."""
        if search.compare(witness):
            yield replace(proof, reason="the algebra and a run on exact numbers disagree; please report this")
            return
        checked = _CHECKED if crosscheck.at_samples(search, witness, self.seed) else _UNCHECKED
        readings = tuple(described(*pair) for pair in sorted(search.domain.algebra.readings.items()))
        status: Status = "rounding" if readings else "proved"
        proof = replace(proof, status=status, steps=(*proof.steps, checked), readings=readings)
        yield proof
        if self.format:
            yield replace(proof, floats=widest_gap(search, self.format, self.seed))

    def _expand(self, domain: Domain, sides: Sides) -> tuple[Expansion | None, str]:
        """Part of the time is kept back, because a counterexample may be quick to find."""
        try:
            expansion = clock.within(self._seconds_left() * 2 / 3, lambda: expand(domain, sides))
            return expansion, "no rule reduces the residual to zero, and no counterexample was found"
        except clock.OutOfTime:
            return None, self.timeout_reason
        except Stuck as stuck:
            return None, str(stuck)

    def _with_readings(self, search: Search, sides: Sides, constants: Constants) -> Expansion | None:
        """A proof with constants read as real numbers."""
        for readings in constants.candidates():
            domain = Domain(search.domain.claim)
            domain.algebra.readings = readings
            if (expansion := self._expand(domain, sides)[0]) and not expansion.unproved:
                search.domain = domain
                return expansion
        return None

    def _other_paths(self, search: Search, sides: Sides, witness: Point) -> str:
        """Why equal graphs prove too little, if they do."""
        try:
            for dtype, others in sides.at_other_dtypes(search.domain.floats(witness)):
                if not (expansion := self._expand(search.domain, others)[0]) or expansion.unproved:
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


def _evidence(expansion: Expansion, place: str) -> dict[str, Any]:
    residual = brief(expansion.domain.algebra.ring, expansion.residual(place), factored=True)
    return {"steps": expansion.steps(place), "residual": str(residual), "place": place}


def _refutations(
    search: Search,
    points: Iterator[Point],
    constants: Constants | None,
    expansion: Expansion | None,
    unknown: Proof,
) -> Iterator[Proof]:
    """A counterexample, and then a simpler one; or else what the search came to."""
    if constants:
        search.refuting = constants.unexplained
    found = next(filter(None, map(search.compare, points)), None)
    searched = f"No counterexample was found at {search.trials:,} exact points."
    if not found and constants and constants.explaining is not None:
        found, searched = constants.far, "No larger difference was found."
        unknown = replace(unknown, reason=constants.reason())
    if not found:
        yield replace(unknown, steps=(*unknown.steps, ProofStep(searched)))
        return
    yield _refuted(search, expansion, found, unknown.conditions)
    if simpler := list(search.shrink(found)):
        yield _refuted(search, expansion, simpler[-1], unknown.conditions)


def _refuted(
    search: Search, expansion: Expansion | None, found: Difference, conditions: tuple[str, ...]
) -> Proof:
    crosscheck.at(search, found.point)
    place = found.place
    evidence = _evidence(expansion, place) if expansion and place in expansion.sides else {"place": place}
    how = "in exact rationals" if found.is_rational else "in rigorous intervals"
    steps = [
        *evidence.pop("steps", ()),
        ProofStep(f"Both sides, run again {how}, differ at the counterexample."),
    ]
    if not found.exceeds(20):
        hint = "A float such as 0.1 or 1 / 3 means its stored binary value; write Fraction(1, 10), or divide."
        steps.append(ProofStep(f"The sides differ by under a millionth. {hint}"))
    row = np.array([_plain(x) for x in found.point], object)
    return Proof(
        status="refuted",
        steps=tuple(steps),
        counterexample={name: array(values.tolist()) for name, values in search.domain.cut(row).items()},
        sides=(_plain(found.left), _plain(found.right)),
        conditions=conditions,
        **evidence,
    )


def _plain(x: Number) -> Fraction | str:
    if isinstance(x, float):
        return str(x)
    return to_fraction(x) if isinstance(x, fmpq) else Points().show(x)
