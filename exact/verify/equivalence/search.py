"""Looks for an input on which two networks differ. Whatever it returns has been confirmed exactly.

Where outputs are irrational, their enclosures must be disjoint. Finding nothing proves nothing.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from exact.arithmetic import Doubles, Value
from exact.errors import DomainError, ExactError
from exact.nets.operators.operands import is_discrete
from exact.rational import Array, Rationals, array, bounds
from exact.verify.equivalence.gradient_search import GradientSearch
from exact.verify.equivalence.pair import VALUES, Pair
from exact.verify.equivalence.proving import Forms
from exact.verify.reference import Reference

ROUNDS = 12
MOST_TRIALS = 128
FINE = Rationals(320)
"""For later rounds: it sees a weight of 2^−149 beside one near 1."""


@dataclass(frozen=True, eq=False)
class Witness:
    x: Array
    """Flat."""
    output: int
    element: int
    sides: tuple[Value, Value]
    """That output of each network, flat."""


class Search:
    def __init__(self, pair: Pair, seed: int, time_limit: float) -> None:
        self.pair, self.deadline, self.rng = pair, time.monotonic() + time_limit, np.random.default_rng(seed)
        self.trials = 1 if pair.mixes else int(np.clip(VALUES // pair.work, 1, MOST_TRIALS))
        self.tried = 0

    def find(self, forms: Forms | None, least: float = 0) -> Witness | None:
        """With `least`, only inputs whose float64 outputs differ by that share are run exactly."""
        for number, x in enumerate(self._candidates(None if self.pair.integers else forms)):
            x = self.pair.with_integers(x, self.rng)
            with suppress(ExactError):
                x = x[self._float64_gaps(array(x)) > least] if least else x
            if len(x) and (found := self.confirm(x, FINE if number > ROUNDS // 2 else Rationals())):
                return self._simplest(found) if number > 1 else found
            if time.monotonic() > self.deadline:
                break
        return None

    def spot_check(self) -> Witness | None:
        """Two random batches, and no search."""
        batches = (self.rng.standard_normal((self.trials, self.pair.size)).round(2) for _ in range(2))
        found = (self.confirm(self.pair.with_integers(x, self.rng), Rationals()) for x in batches)
        return next(filter(None, found), None)

    def common_input(self) -> Array | None:
        """One on which both networks are defined, as x[1, size]."""
        pair = self.pair
        for x in (rows[i : i + 1] for rows in self._candidates(None) for i in range(min(len(rows), 8))):
            if time.monotonic() > self.deadline:
                break
            for values in (x, -x):
                with suppress(ExactError):
                    point = array(pair.with_integers(values, self.rng))
                    pair.run_both(point, Rationals())
                    return point
        return None

    def uneven_domains(self, least: float = 2.0**-12) -> str:
        """Says so if they part where a step is undefined: Where drops the NaN that a product with 0 keeps."""
        pair = self.pair
        for row in np.vstack([simple_inputs(8, pair.size, self.rng), self._random(8)]):
            if time.monotonic() > self.deadline:
                break
            point = array(pair.with_integers(row[None], self.rng))
            try:
                if self._float64_gaps(point, undefined=np.inf)[0] > least:
                    pair.run_both(point, Rationals())
            except DomainError:
                return "they part at an input where a step is undefined"
            except ExactError:
                continue
        return ""

    @np.errstate(all="ignore")
    def _float64_gaps(self, x: Array, undefined: float = 0) -> Doubles:
        """For each trial in float64, as a share of its largest output. A lone NaN counts as `undefined`."""
        pair, gaps = self.pair, np.zeros(len(x))
        for a, b in pair.matched(*pair.run_both(x, Reference()), len(x)):
            if is_discrete(a) or is_discrete(b):
                shares = a != b
            else:
                largest = np.abs(np.where(np.isfinite(a), a, 0)).max(axis=1, keepdims=True, initial=0)
                shares = np.where(np.isfinite(a - b) & (a != b), np.abs(a - b) / largest, 0)
                shares = np.where(np.isfinite(a) == np.isfinite(b), shares, undefined)
            gaps = np.maximum(gaps, shares.max(axis=1, initial=0))
        return gaps

    def confirm(self, x: Doubles, arithmetic: Rationals) -> Witness | None:
        """The first of x[trial, input] on which the networks are defined and certainly differ."""
        values, pair = array(x), self.pair
        try:
            outputs = pair.run_both(values, arithmetic)
        except ExactError:  # outside a domain, or past a limit: a few trials may still pass alone
            alone = (self.confirm(row[None], arithmetic) for row in x[: 8 if len(x) > 1 else 0])
            return next(filter(None, alone), None)
        self.tried += len(x)
        for output, (a, b) in enumerate(pair.matched(*outputs, len(x))):
            if len(places := np.argwhere(apart(a, b))):
                trial, element = places[0].tolist()
                return Witness(values[trial], output, element, (a[trial], b[trial]))
        return None

    def _candidates(self, forms: Forms | None) -> Iterator[Doubles]:
        size, rng = self.pair.size, self.rng
        yield np.ones((1, size))
        yield rng.integers(-2, 3, (min(self.trials, 8), size)).astype(float)
        yield simple_inputs(min(self.trials, 8), size, rng)
        ascent = None
        for _ in range(ROUNDS):
            yield (x := self._random(self.trials))
            if forms is not None:
                with np.errstate(all="ignore"):
                    ascent = ascent or GradientSearch(forms.atoms, forms.inputs, forms.a, forms.b)
                    most = min(self.trials, max(4 * VALUES // ascent.work, 1))
                    ascent.note(x[:most], rng)
                    x = ascent.improve(self._random(most), rng, self.deadline)
                    ascent.note(x, rng)
                yield x
        for exponent in (20, 60):  # past a clamp that keeps values within a format's range
            yield self._random(min(self.trials, 8)) * 2.0**exponent

    def _random(self, trials: int) -> Doubles:
        """Signed or positive, dense or sparse, mostly of ordinary size. Each fits float32."""
        rng, shape = self.rng, (trials, self.pair.size)
        x = np.where(rng.random((trials, 1)) < 0.6, rng.standard_normal(shape), rng.random(shape))
        x *= rng.random(shape) < rng.choice([1, 1, 0.2], (trials, 1))
        x *= 2.0 ** rng.choice([0, 0, 0, -2, -6, 2, 5, 10], (trials, 1))
        return np.asarray(x.astype(np.float32), np.float64)

    def _simplest(self, found: Witness) -> Witness:
        """The same input with fewer bits, if that still tells the networks apart."""
        x = found.x.round("float64")
        with np.errstate(over="ignore"):
            shorter = [np.round(x), np.round(x * 256) / 256, x.astype(np.float32).astype(float)]
        if self.trials < len(shorter) or not np.isfinite(shorter).all():
            return found
        return self.confirm(np.array(shorter), Rationals()) or found


def simple_inputs(trials: int, size: int, rng: np.random.Generator) -> Doubles:
    """Zeros, ones and small halves, which meet ties, steps and the edges of domains."""
    x = rng.integers(-3, 4, (trials, size)) / 2
    x[1:4] = np.array([[0], [1], [-1]])[: trials - 1]
    return x


def apart(a: Value, b: Value) -> np.ndarray:
    if is_discrete(a) and is_discrete(b):
        return np.asarray(a != b)
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return np.asarray((a_high < b_low) | (b_high < a_low))


def difference(a: Value, b: Value) -> Doubles:
    """a − b to float64, and 0 where their enclosures overlap."""
    return np.where(apart(a, b), (bounds(a)[0] - bounds(b)[0]).round("float64"), 0)
