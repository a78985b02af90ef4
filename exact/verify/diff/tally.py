"""What the comparisons of one tensor's weights came to. Only the weights that are off are kept."""

from fractions import Fraction
from functools import cached_property
from math import inf, prod, sqrt
from typing import NamedTuple

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.diff.records import Update
from exact.verify.diff.weight_origins import Tensor
from exact.verify.diff.weights import WeightComparison
from exact.verify.equivalence.indices import Ints, run_or_list

_LARGEST = Fraction(1e308)


class OffWeights(NamedTuple):
    places: Ints
    ratio: Doubles
    expected: Doubles
    gap: Doubles


class Tally:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.seen = tensor, np.zeros(prod(tensor.shape), bool)
        self.worst = self.gap = self.size = 0.0
        """The greatest ratio to a bound, error, and expected magnitude."""
        self._off: list[OffWeights] = []
        self._errors = self._updates = self._overlap = Fraction(0)
        """Σ gap², Σ update² and Σ gap·update, with each weight counted once."""
        self._changed = self._erased = 0

    def add(self, found: WeightComparison) -> None:
        """Of this tensor's weights alone, laid flat."""
        places = found.origin - self.tensor.start
        self.worst = max(self.worst, float(found.ratio.max()))
        self.gap, self.size = max(self.gap, _largest(found.gap)), max(self.size, _largest(found.expected))
        if (off := found.ratio > 1).any():
            self._off.append(OffWeights(places[off], found.ratio[off], found.expected[off], found.gap[off]))
            vars(self).pop("off", None)
        run = run_or_list(places)
        new = ~self.seen[run]
        self.seen[run] = True
        if found.update is not None and not (np.diff(places) > 0).all():
            repeats = np.ones(len(places), bool)
            repeats[np.unique(places, return_index=True)[1]] = False
            new &= ~repeats
        gap = found.gap if new.all() else found.gap * new
        self._errors += _dot(gap, gap)
        if found.update is not None:
            update = found.update * new
            self._updates += _dot(update, update)
            self._overlap += _dot(gap, update)
            self._changed += int(np.count_nonzero(update))
            self._erased += int(((update != 0) & (np.abs(update + gap) <= 2.0**-20 * np.abs(update))).sum())

    @cached_property
    def off(self) -> OffWeights:
        """By place, each from the comparison in which it did worst. A convolution's weights meet several."""
        none = OffWeights(np.zeros(0, np.int64), *np.zeros((3, 0)))
        found = OffWeights(*map(np.concatenate, zip(none, *self._off, strict=True)))
        if not (np.diff(found.places) > 0).all():
            order = np.lexsort((found.ratio, found.places))
            last = order[np.diff(found.places[order], append=-1) != 0]
            found = OffWeights(*(column[last] for column in found))
        self._off = [found]
        return found

    @property
    def update(self) -> Update | None:
        if not self._updates:
            return None
        shares = (total / self._updates for total in (self._errors, self._overlap))
        lost, excess = (float(min(max(share, -_LARGEST), _LARGEST)) for share in shares)
        return Update(sqrt(lost), self._changed, self._erased, 1 + excess)


def _largest(values: Doubles) -> float:
    return float(max(values.max(), -values.min()))


def _dot(a: Doubles, b: Doubles) -> Fraction:
    """Near a·b, whether or not that is in float64's range."""
    if 2.0**-900 < abs(plain := float(a @ b)) < inf:
        return Fraction(plain)
    i, j = (int(np.frexp(_largest(values))[1]) for values in (a, b))
    return Fraction(float(np.ldexp(a, -i) @ np.ldexp(b, -j))) * Fraction(2) ** (i + j)
