"""The values that a claim is about. Every point that `draw` returns meets the side conditions exactly."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq

from exact.errors import ExactError, GuardError
from exact.rational.text import to_fraction
from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.arrays import Symbols
from exact.symbolic.field import Field, Stuck
from exact.symbolic.points import Points
from exact.symbolic.reals import Condition, Real
from exact.verify.theorems.claim import Claim
from exact.verify.theorems.sides import Side, captured

Point: TypeAlias = list[fmpq]
"""The entries of all arguments, in a row. Entry i is the value of the algebra's generator i + 1."""

_REPAIRS = 30


class Domain:
    """Makes the claim's symbols, and tells their algebra what the side conditions say."""

    def __init__(self, claim: Claim) -> None:
        self.claim, self.size, self.algebra = claim, claim.count(), Algebra()
        ring = self.algebra.ring
        self.symbols = [
            Term(ring.variable(n, i)) for n, shape in claim.shapes.items() for i in np.ndindex(shape)
        ]
        self.spans: dict[str, range] = {}
        start = 0
        for name, shape in claim.shapes.items():
            self.spans[name] = range(start, start := start + math.prod(shape))
        self.assumed: list[tuple[poly.Polynomial, int]] = []
        self.texts: list[str] = []
        self.bounds: dict[int, list[tuple[fmpq, int]]] = defaultdict(list)
        """For an entry, pairs (c, signs): the entry minus c has one of these signs."""
        self._readers: list[list[int]] = []
        """For each comparison, the entries that it depends on."""
        try:
            example = self.cut(np.linspace(1, 2, self.size))
            self.given = captured(claim.given, example, beside=(claim.left, claim.right))
            for given in self.given:
                for conditions in self._conditions(given, self.algebra, self.symbols):
                    self._assume(conditions)
        except (Stuck, GuardError) as stuck:
            raise ExactError(
                f"{str(stuck).partition('; ')[0]}; return comparisons in a list or joined by &, as in "
                "`lambda s: [s > 0, s < 1]`, and give a list of functions if one needs another to hold"
            ) from None

    def arguments(self, field: Field, values: Sequence[Any]) -> dict[str, Symbols]:
        entries = np.fromiter(map(partial(Real, field), values), object, self.size)
        return {name: Symbols(field, a) for name, a in self.cut(entries).items()}

    def floats(self, point: Point) -> dict[str, Any]:
        return self.cut(np.array([float(to_fraction(x)) for x in point]))

    def cut(self, row: Any) -> dict[str, Any]:
        return {
            n: row[span.start : span.stop].reshape(self.claim.shapes[n]) for n, span in self.spans.items()
        }

    def violated(self, point: Point) -> list[int]:
        """The entries read by each condition that is not certain to hold here, after a −1."""
        if not self.given:
            return []
        field = Points()
        try:
            found = [
                x for given in self.given for group in self._conditions(given, field, point) for x in group
            ]
        except (Stuck, GuardError):
            return [-1, *(i for readers in self._readers for i in readers)]
        return [
            i for x, read in zip(found, self._readers, strict=True) if not x.decided() for i in (-1, *read)
        ]

    def _plainly_violated(self, point: Point) -> list[int]:
        """The entries read by each failing condition on a polynomial in them, which is quick to tell."""
        failing = []
        for p, signs in self.assumed:
            if all(0 < g <= self.size for m in p for g in m):
                value = sum(c * math.prod(point[g - 1] for g in m) for m, c in p.items())
                failing += [] if sign.of(value) & signs else [-1, *(g - 1 for m in p for g in m)]
        return failing

    def draw(self, value: Callable[[], fmpq]) -> Point | None:
        """Draws every entry, and then again those that a failing condition reads."""
        point = [self.fit(i, value()) for i in range(self.size)]
        if not all(self._fits(i, point[i]) for i in self.bounds):
            return None
        for _ in range(_REPAIRS):
            if not (failing := self._plainly_violated(point) or self.violated(point)):
                return point
            if set(failing) == {-1}:  # no entry could mend it
                break
            for i in sorted(set(failing) - {-1}):
                point[i] = self.fit(i, value())
        return None

    def fit(self, i: int, value: fmpq) -> fmpq:
        """The value, or else one like it that meets the conditions on entry i alone."""
        if not (bounds := self.bounds.get(i)):
            return value
        size, ends = abs(value), sorted(end for end, _ in bounds)
        candidates = [value, -value, *(end + step for step in (size, -size, 1, -1) for end in ends)]
        candidates += [a + (b - a) * (size + 1) / (size + 2) for a, b in pairwise(ends)] + ends
        return next((c for c in candidates if self._fits(i, c)), value)

    def _fits(self, i: int, value: fmpq) -> bool:
        return all(sign.of(value - end) & signs for end, signs in self.bounds[i])

    def _conditions(self, given: Side, field: Field, values: Sequence[Any]) -> list[list[Condition]]:
        """The entries of each array of comparisons that the function returns."""
        if any(given.graph.dtypes[name] != "bool" for name in given.graph.outputs):
            raise ExactError(
                "`given` returns something other than comparisons; write it as `lambda s: s > 0`"
            )
        found = given.values(field, self.arguments(field, values)).values()
        return [list(Symbols.of(field, y).entries.flat) for y in found]

    def _assume(self, conditions: list[Condition]) -> None:
        ring = self.algebra.ring
        for condition in conditions:
            read = {g - 1 for test, _ in condition.clauses for g in ring.variables(test.polynomial)}
            self._readers.append(sorted(read))
        facts = [(test.polynomial, signs) for condition in conditions for test, signs in condition.clauses]
        for p, signs in facts:
            ring.learn(p, signs)
            terms = [m for m in p if m]
            if len(terms) == 1 and len(m := terms[0]) == 1 and 0 < m[0] <= self.size:
                self.bounds[m[0] - 1].append((-p.get((), 0) / p[m], sign.PRODUCT[sign.of(p[m])][signs]))
        self.assumed += facts
        if facts:
            separator, shown = (", ", facts) if len(facts) < 3 else (", …, ", [facts[0], facts[-1]])
            self.texts.append(separator.join(self.algebra.relation(*fact) for fact in shown))
