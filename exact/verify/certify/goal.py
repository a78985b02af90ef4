"""One case of a property as stages: each condition on the outputs is a variable that must not be ≤ 0."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.nets.properties import Case
from exact.rational import Array, array, rationals
from exact.verify.bounds import Interval
from exact.verify.bounds.recipe import quietly
from exact.verify.bounds.sums import ball
from exact.verify.certify.stages import LARGEST, Affine, Indices, Stages

FEW_INPUTS = 12
"""Up to this many inputs that vary, they are what is split."""


@dataclass(frozen=True, eq=False)
class Goal:
    stages: Stages
    starts: Indices
    """Conjunction c is met where the variables from starts[c] to starts[c + 1] are all ≤ 0."""
    lower: Doubles
    upper: Doubles
    """The box, rounded outward."""
    ranges: tuple[tuple[int, int, int, float], ...]
    """(c, i, side, limit): conjunction c is out of reach if side·v_i ≥ limit."""

    @classmethod
    @quietly
    def of(cls, network: Stages, case: Case) -> "Goal":
        none = array(np.zeros((0, len(network.outputs))))
        rows = array(rationals.join([none, *(each.weights for each in case.unsafe)], 0))
        limits = array(rationals.join([none[:, 0], *(each.limits for each in case.unsafe)], 0))
        # A limit too far away to bound, such as the largest float, is moved nearer: more is then unsafe.
        (weights, spread), (bias, floor) = _ball(rows), _ball(-limits.maximum(-LARGEST / 4))
        sources = np.broadcast_to(network.outputs, weights.shape)
        conditions = Affine(network.size, sources, weights, bias, spread, floor)
        counts = [len(each.strict) for each in case.unsafe]
        starts = network.size + np.cumsum([0, *counts])
        stages = Stages(network.inputs, (*network.stages, conditions), np.arange(starts[0], starts[-1]))
        # A limit on one output is compared with that output's range exactly, so that a ReLU's is ≥ 0.
        ranges, used = [], rows.sign()
        owners = [(c, strict) for c, each in enumerate(case.unsafe) for strict in each.strict]
        for k in np.flatnonzero(np.count_nonzero(used, axis=1) == 1).tolist():
            (c, strict), j = owners[k], int(np.abs(used[k]).argmax())
            limit = limits[k : k + 1] / abs(rows[k : k + 1, j])
            down, up = (limit.round("float64", mode) for mode in ("down", "up"))
            past = up if strict else np.nextafter(down, np.inf)
            ranges.append((c, int(network.outputs[j]), int(used[k, j]), float(past[0])))
        lower, upper = case.lower.round("float64", "down"), case.upper.round("float64", "up")
        return cls(stages, starts, lower, upper, tuple(ranges))

    @cached_property
    def _varying(self) -> Indices:
        return np.flatnonzero(np.nextafter(self.lower, np.inf) < self.upper)

    @property
    def few_inputs(self) -> bool:
        return len(self._varying) <= FEW_INPUTS

    @property
    def free(self) -> Indices:
        """The inputs to split."""
        return self._varying if self.few_inputs else self._varying[:0]

    def out_of_reach(self, ends: Doubles) -> NDArray[np.bool_]:
        """[box, conjunction], by `ranges`."""
        found = np.zeros((len(ends), len(self.starts) - 1), bool)
        for c, i, side, limit in self.ranges:
            found[:, c] |= side * ends[:, int(side < 0), i] >= limit
        return found


def _ball(values: Array) -> tuple[Doubles, Doubles]:
    centre, radius = ball(Interval.of(values))
    return centre, np.broadcast_to(radius, centre.shape)
