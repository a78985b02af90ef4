"""Counterexamples. The sides' graphs run on exact numbers, and must certainly differ."""

import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle
from typing import Any

import numpy as np
from flint import arb, fmpq

from exact.errors import ExactError, GuardError
from exact.precision import working_precision
from exact.symbolic import signs as sign
from exact.symbolic.field import Readings, Stuck
from exact.symbolic.points import Number, Points
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.sides import Results, Side, Sides, paired

PRECISION = 512
_TRIALS, _SEARCH_WORK = 300, 1_500_000
_SHRINKS, _SHRINK_WORK = 400, 600_000
_PATHS, _CAPTURE_WORK = 8, 20_000
_NODE_WORK = 20
_SIMPLE = [fmpq(n) for n in (0, 1, -1, 2, -2, 3, 4)]


@dataclass(frozen=True)
class Difference:
    point: Point
    place: str
    """The entry of the result."""
    left: Number
    right: Number

    @property
    def is_rational(self) -> bool:
        return isinstance(self.left, fmpq) and isinstance(self.right, fmpq)

    def exceeds(self, bits: int, floor: int = 0) -> bool:
        """Whether it is over 2^−bits of `floor` + |left|."""
        a, b = self.left, self.right
        return float in (type(a), type(b)) or bool(arb(abs(a - b)) * 2**bits > floor + abs(a))


class Search:
    """Its budgets count operations, so the same seed finds the same point on every machine."""

    def __init__(self, domain: Domain, seed: int) -> None:
        self.domain, self.random = domain, random.Random(seed)
        self.work = self.trials = 0
        self._constants = {(0, 1), (1, 1)}
        self.paths: list[list[Side]] = []
        """For each side, its latest captures. One with no guard holds everywhere."""
        self.literals: list[list[Fraction]] = [[], []]
        """For each side, the constants that its latest run met."""
        self.on_edge = False
        """Whether that run was stopped by a comparison."""
        self.refuting: Callable[[list[Difference]], list[Difference]] = list
        """Those of a point's differences that count."""

    def take(self, sides: Sides) -> None:
        self.paths = [[side] for side in sides]

    def _run(self, which: int, field: Points, point: Point) -> Results:
        """The left or right side, captured again if the point takes a path that is not yet known."""
        paths, arguments = self.paths[which], self.domain.arguments(field, point)
        for side in paths:
            self.work += _NODE_WORK * len(side.graph.nodes)
            with suppress(GuardError):
                return side.run(field, arguments)
        self.work += _CAPTURE_WORK
        try:
            paths[:] = [side := paths[0].at(self.domain.floats(point)), *paths[: _PATHS - 1]]
            return side.run(field, arguments)
        except ExactError as error:
            raise Stuck(str(error)) from None

    def results(self, which: int, field: Points, point: Point) -> Results:
        field.literals = {}
        try:
            return self._run(which, field, point)
        finally:
            self.literals[which] = list(field.literals)

    def values(self, point: Point, readings: Readings | None = None) -> dict[str, tuple[Any, Any]]:
        field = Points()
        field.readings = readings or {}
        try:
            with working_precision(PRECISION):
                return paired(self.results(0, field, point), self.results(1, field, point))
        finally:
            self.work += field.work + self.domain.size
            self._constants |= field.constants
            self.on_edge = field.on_edge

    def differences(self, point: Point, readings: Readings) -> list[Difference] | None:
        """The entries where the sides certainly differ. None says nothing: a side may be undefined here."""
        found, sign_of = [], Points().signs
        with suppress(Stuck), working_precision(PRECISION):
            for name, (left, right) in self.values(point, readings).items():
                for index in np.ndindex(left.shape):
                    a, b = left[index], right[index]
                    if isinstance(a, float) or isinstance(b, float):  # an infinity
                        differ = not (isinstance(a, float) and isinstance(b, float) and a == b)
                    else:
                        differ = sign.within(sign_of(a - b), sign.NONZERO)
                    found += [Difference(point, entry(name, index), a, b)] if differ else []
            return found
        return None

    def compare(self, point: Point) -> Difference | None:
        """The first entry where the sides differ, under the algebra's readings."""
        found = self.differences(point, self.domain.algebra.readings)
        return next(iter(self.refuting(found)), None) if found else None

    def points(self) -> Iterator[Point]:
        """Points that meet the side conditions, until the budget is spent."""
        for attempt, value in zip(range(_TRIALS), cycle(self._distributions())):
            if attempt > 8 and self.work > _SEARCH_WORK:
                return
            with working_precision(PRECISION):
                point = self.domain.draw(value)
            if point is None:
                self.work += 100 * (self.domain.size + 100)
            else:
                self.trials += 1
                yield point

    def _distributions(self) -> list[Callable[[], fmpq]]:
        pick, between = self.random.choice, self.random.randint

        def near_constant() -> fmpq:
            c = fmpq(*pick(sorted(self._constants)))
            return pick([1, 1, 1, -1, -1, 2, -2]) * c + pick([0, 0, 1, -1, fmpq(1, 1024), fmpq(-1, 1024)])

        return [
            lambda: fmpq(between(1, 9) * pick([1, -1])),
            lambda: fmpq(between(-2, 2)),
            lambda: fmpq(between(1, 4)),
            lambda: fmpq(between(-1000, 1000)),
            lambda: fmpq(between(-16, 16), 16),
            near_constant,
            lambda: fmpq(between(-4, 0)),
            lambda: between(-9, 9) * fmpq(10) ** between(-12, 12),
        ]

    def shrink(self, found: Difference) -> Iterator[Difference]:
        """Ever simpler differences: whole arguments first, then halves of them, down to single entries."""
        spans, stop, tries = list(self.domain.spans.values()), self.work + _SHRINK_WORK, 0
        for span in spans:
            for simple in _SIMPLE:
                point = list(found.point)
                for i in span:
                    if _weight(fitted := self.domain.fit(i, simple)) < _weight(point[i]):
                        point[i] = fitted
                if point == found.point:
                    continue
                if (tries := tries + 1) > _SHRINKS or self.work > stop:
                    return
                if (simpler := self._confirm(point)) and simpler.is_rational >= found.is_rational:
                    yield (found := simpler)
            if len(span) > 1 and any(found.point[i] != self.domain.fit(i, _SIMPLE[0]) for i in span):
                spans += [span[: len(span) // 2], span[len(span) // 2 :]]

    def _confirm(self, point: Point) -> Difference | None:
        with working_precision(PRECISION):
            try:
                return None if self.domain.violated(point) else self.compare(point)
            except ExactError:  # the shapes of the results depend on the values
                return None


def _weight(value: fmpq) -> tuple[int, fmpq, bool]:
    return int(value.q), abs(value), bool(value < 0)
