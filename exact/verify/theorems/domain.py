"""The values that a claim is about. Every point that `draw` returns meets the side conditions exactly."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq

from exact.errors import ExactError
from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.arrays import Symbols
from exact.symbolic.display import brief
from exact.symbolic.field import Field, Stuck
from exact.symbolic.points import Points
from exact.symbolic.reals import Condition, Real, real
from exact.verify.theorems.claim import Callee, Claim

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
        """For each clause, the entries that it depends on."""
        for given in claim.given:
            try:
                groups = list(self._groups(given, self.algebra, self.symbols))
            except Stuck as stuck:
                raise ExactError(
                    f"{str(stuck).partition('; ')[0]}; return comparisons in a list or joined by &, as in "
                    "`lambda s: [s > 0, s < 1]`, and give a list of functions if one needs another to hold"
                ) from None
            for clauses in groups:
                self._assume(clauses)

    def arguments(self, field: Field, values: Sequence[Any]) -> dict[str, Any]:
        """Fresh arrays of these values, and scalars for the shape ()."""
        entries = np.fromiter(map(partial(Real, field), values), object, self.size)
        return {name: Symbols(field, a) if a.ndim else a[()] for name, a in self.cut(entries).items()}

    def cut(self, row: Any) -> dict[str, Any]:
        return {
            n: row[span.start : span.stop].reshape(self.claim.shapes[n]) for n, span in self.spans.items()
        }

    def violated(self, point: Point) -> list[int]:
        """The entries read by each condition that is not certain to hold here, after a −1."""
        field = Points()
        try:
            clauses = [c for f in self.claim.given for group in self._groups(f, field, point) for c in group]
        except Stuck:
            clauses = []
        if len(clauses) != len(self._readers):
            return [-1, *(i for readers in self._readers for i in readers)]
        pairs = zip(clauses, self._readers, strict=True)
        return [
            i for (x, signs), read in pairs if not sign.within(field.signs(x), signs) for i in (-1, *read)
        ]

    def draw(self, value: Callable[[], fmpq]) -> Point | None:
        """Draws every entry, and then again those that a failing condition reads."""
        point = [self.fit(i, value()) for i in range(self.size)]
        for _ in range(_REPAIRS):
            if not (failing := self.violated(point)):
                return point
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
        return next((c for c in candidates if all(sign.of(c - end) & signs for end, signs in bounds)), value)

    def _groups(self, given: Callee, field: Field, values: Sequence[Any]) -> Iterator[list[tuple[Any, int]]]:
        """The clauses of each comparison that the function returns."""
        pending = [given(field, self.arguments(field, values))]
        while pending:
            if isinstance(found := pending.pop(), list | tuple):
                pending += reversed(found)
                continue
            items = np.asarray(found, object).flat
            if not all(isinstance(x, Condition | bool | np.bool_) for x in items.copy()):
                raise ExactError(
                    "`given` returns something other than comparisons; write it as `lambda s: s > 0`"
                )
            yield [clause for x in items for clause in real(field, x).clauses]

    def _assume(self, clauses: Sequence[tuple[Term, int]]) -> None:
        ring = self.algebra.ring
        for (p, _), signs in clauses:
            ring.learn(p, signs)
            self.assumed.append((p, signs))
            self._readers.append([g - 1 for g in sorted(ring.variables(p))])
            terms = [m for m in p if m]
            if len(terms) == 1 and len(m := terms[0]) == 1 and 0 < m[0] <= self.size:
                self.bounds[m[0] - 1].append((-p.get((), 0) / p[m], sign.PRODUCT[sign.of(p[m])][signs]))
        shown = [
            self._text(*clause) for clause in (clauses if len(clauses) < 3 else (clauses[0], clauses[-1]))
        ]
        self.texts += [(", " if len(clauses) < 3 else ", …, ").join(shown)] if shown else []

    def _text(self, x: Term, signs: int) -> str:
        right = brief(self.algebra.ring, poly.constant(-x.polynomial.get((), fmpq(0))))
        left = brief(self.algebra.ring, {m: c for m, c in x.polynomial.items() if m})
        return f"{left} {sign.RELATIONS[signs]} {right}"
