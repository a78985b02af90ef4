"""Searches boxes for the input on which two runs differ most. Floats propose, and an exact run confirms."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.nets.net import Net
from exact.nets.properties import Case
from exact.rational import Array, array, bounds
from exact.verify.bounds.recipe import quietly
from exact.verify.certify.attack import samples
from exact.verify.certify.problem import DOUBLES, FlatNet
from exact.verify.orders.records import Reached

FIRST, STEPS = 2**15, 16
"""Numbers in the first samples, and the steps that are tried from the best input in each round."""


class WorstInput:
    """For |b − a|, where a runs over the reals, and b does too or else in `floats`."""

    def __init__(
        self, a: FlatNet, b: FlatNet, floats: Floats | None, cases: Sequence[Case], seed: int
    ) -> None:
        self.a, self.b, self.floats, self._cases = a, b, floats, cases
        self._untyped = [FlatNet(Net(own.net.graph.untyped()), own.shape) for own in (a, b)]
        self._rng = np.random.default_rng(seed)
        self._ends = np.array([case.ends for case in cases])
        self.point, self.estimate, self.negligible = self._ends[0, 0], -1.0, 0.0
        """The best input so far; its difference, in floats; and one that our own rounding would hide."""
        boxes = self._ends[self._rng.integers(len(cases), size=max(FIRST // (a.size + 16), 16))]
        self._try(samples(boxes[:, 0], boxes[:, 1], 1.2, self._rng))

    def improve(self, uphill: Doubles, proposals: Doubles) -> None:
        """Tries these inputs, and steps of many sizes from the best one: up this slope, and at random."""
        lower, upper = self._ends[self._case()]
        sizes = (upper / 2 - lower / 2) * 2 ** self._rng.uniform(-10, 1, (STEPS, 1))
        directions = self._rng.uniform(-1, 1, sizes.shape)
        directions[::2] = np.sign(np.nan_to_num(uphill))
        self._try(np.concatenate([proposals, (self.point + sizes * directions).clip(lower, upper)]))

    def exceeds(self, limit: Fraction | None) -> bool:
        return limit is not None and self.estimate > limit and self.confirmed()[0] > limit

    @quietly
    def confirmed(self) -> tuple[float, Array, int, Reached | None]:
        """A difference that is surely reached; its input, in the box; its output; and its order."""
        x = self._cases[self._case()].nearest(array(self.point))
        low, high = bounds(self.a.exactly(x))
        targets = np.zeros((2, self.a.outputs))
        targets[:, np.abs(self._gaps(self.point[None])[0]).argmax()] = 1, -1
        runs = self.b.in_orders(x, self.floats, list(targets)) if self.floats else [(self.b.exactly(x), None)]
        found = []
        for y, way in runs:
            if way is not None and not np.isfinite(y).all():
                return math.inf, x.reshape(self.a.shape), int(np.isfinite(y).argmin()), way
            least, most = bounds(y)
            gaps = (least - high).maximum(low - most).maximum(0).round("float64", "down")
            found.append((float(gaps.max()), x.reshape(self.a.shape), int(gaps.argmax()), way))
        return max(found, key=lambda each: each[0])

    def _case(self) -> int:
        return int(np.maximum(self._ends[:, 0] - self.point, self.point - self._ends[:, 1]).max(1).argmin())

    def _gaps(self, x: Doubles) -> Doubles:
        y = self._untyped[0].forward(x, DOUBLES)
        if self.floats is not None:
            return np.asarray(self.b.forward(x, self.floats.restarted()) - y)
        self.negligible = max(self.negligible, 2.0**-28 * np.abs(y[np.isfinite(y)]).max(initial=0))
        return np.asarray(self._untyped[1].forward(x, DOUBLES) - y)

    @quietly
    def _try(self, x: Doubles) -> None:
        gaps = np.nan_to_num(np.abs(self._gaps(x)).max(1), nan=np.inf, posinf=np.inf)
        if gaps.max() > self.estimate:
            self.point, self.estimate = x[gaps.argmax()], float(gaps.max())
