"""`largest_error` and `largest_difference`: a proved bound over a box, beside the worst input found."""

import heapq
import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from exact.arguments import checked_seed, checked_time_limit
from exact.arithmetic import Doubles
from exact.errors import located
from exact.floats import Floats
from exact.nets.net import Layer, Net
from exact.nets.properties import Case, Property, box
from exact.rational import array
from exact.verify.bounds.recipe import quietly
from exact.verify.certify.coverage import Tally
from exact.verify.certify.difference import Difference
from exact.verify.certify.problem import DOUBLES, FlatNet, Problem, box_words
from exact.verify.certify.records import Deviation
from exact.verify.certify.staging import stages_of
from exact.verify.certify.stopping import Stop, progress_bar, reason
from exact.verify.certify.worst_input import WorstInput
from exact.verify.equivalence.boxes import BoxDifference, Nonlinear, over_box
from exact.verify.equivalence.pair import Pair
from exact.verify.repeatable import repeatable

CLOSE = 1.01
"""Splitting ends this near to the bound at a single input, which no box around it can beat."""
BATCH, MOST_NUMBERS = 2**18, 2**26
"""Variables in the boxes that are bounded at once, and numbers in all that are kept."""


@repeatable
def largest_error(
    net: object,
    floats: object,
    lower: object = -1,
    upper: object = 1,
    *,
    at_most: object = None,
    time_limit: float = 60,
    input_shape: Sequence[int] | None = None,
    seed: int = 0,
) -> Deviation:
    """Bounds |float − exact| over lower ≤ x ≤ upper, for every output and every order of addition.

    `lower` may be a Property or a VNN-LIB file's path instead, whose box is taken. With `at_most` the work
    ends once the error is shown to keep to that, or not to. Else the bound tightens until `time_limit`.
    """
    flat, recipe = FlatNet.of(net, input_shape), Floats.of(floats).restarted()
    return _largest(flat, flat, recipe, cases_of(flat, lower, upper), at_most, time_limit, seed)


@repeatable
def largest_difference(
    a: object,
    b: object,
    lower: object = -1,
    upper: object = 1,
    *,
    at_most: object = None,
    time_limit: float = 60,
    input_shape: Sequence[int] | None = None,
    seed: int = 0,
) -> BoxDifference | Deviation:
    """Bounds |b(x) − a(x)| over the reals, as `largest_error` does. For two affine networks it is exact.

    Each limit is a number, or an array that broadcasts to one input.
    """
    pair = Pair.of(a, b, input_shape)
    if at_most is None and not _is_property(lower):
        with suppress(Nonlinear):
            return over_box(pair, lower, upper)
    first, second = (FlatNet.of(net, next(iter(pair.shapes.values())) or None) for net in (pair.a, pair.b))
    zeros = np.zeros((1, pair.size))
    pair.matched(pair.run(pair.a, zeros, DOUBLES), pair.run(pair.b, zeros, DOUBLES), 1)
    names, others = first.net.graph.outputs, second.net.graph.outputs
    if names != others and set(names) == set(others):
        second = FlatNet(Net(replace(second.net.graph, outputs=names)), second.shape)
    return _largest(first, second, None, cases_of(first, lower, upper), at_most, time_limit, seed)


def _is_property(given: object) -> bool:
    named = isinstance(given, str) and given.lower().endswith((".vnnlib", ".vnnlib.gz"))
    return named or isinstance(given, Property | os.PathLike)


def cases_of(flat: FlatNet, lower: object, upper: object = None) -> tuple[Case, ...]:
    if _is_property(lower):
        return Problem.of(flat.net, lower, flat.shape or None).cases
    return (Case(*box(lower, upper, flat.shape), ()),)


def _largest(
    a: FlatNet,
    b: FlatNet,
    floats: Floats | None,
    cases: Sequence[Case],
    at_most: object,
    seconds: float,
    seed: int,
) -> Deviation:
    seconds = checked_time_limit(seconds)
    with located("at_most"):
        goal = None if at_most is None else array(at_most).item()
    worst = WorstInput(a, b, floats, cases, checked_seed(seed))
    boxes = _Boxes(Difference(stages_of(a, None), stages_of(b, floats)), cases, worst, goal)
    _compile()
    start, history, stopped = time.monotonic(), list[tuple[float, float]](), None
    try:
        with progress_bar("{elapsed}{postfix}") as bar:
            while not (boxes.finished or stopped or (boxes.count and worst.exceeds(goal))):
                boxes.split(start + seconds)
                if not history or boxes.count > 1.2 * history[-1][0]:
                    history.append((boxes.count, boxes.bound))
                bar.set_postfix_str(f"at most {boxes.bound:.3g}, found {worst.estimate:.3g}", refresh=False)
                bar.update(0)
                if not boxes.finished and time.monotonic() >= start + seconds:
                    stopped = Stop.TIME
                elif len(boxes.leaves) * (2 * a.size + 50) > MOST_NUMBERS:
                    stopped = Stop.MEMORY
    except KeyboardInterrupt:
        stopped = Stop.INTERRUPT
    found, x, output, way = worst.confirmed()
    history.append((boxes.count, boxes.bound))
    tally, leaves = Tally(cases), np.array([leaf.ends[:, : a.size] for leaf in boxes.leaves])
    if len(leaves) > 1:  # only their number is pictured: the bound holds in every one
        tally.add(leaves[:, 0], leaves[:, 1], np.ones(len(leaves)))
    work = boxes.count, time.monotonic() - start, reason(stopped, seconds)
    notes = boxes.difference.b.assumptions, tuple(history), tally.summary()
    return Deviation(boxes.bound, found, x, output, floats, way, box_words(cases), goal, *work, *notes)


@cache
def _compile() -> None:
    """Runs each kernel once, so that compiling takes nothing from a time limit."""
    stages = stages_of(FlatNet.of(Layer([[1]])), None)
    (difference := Difference(stages, stages)).bound(difference.known([np.zeros((2, 1))]))


class _Leaf(NamedTuple):
    """A box in a heap."""

    negated_bound: float
    tie_breaker: int
    ends: Doubles
    axis: int | None
    """The input to halve: −1 if none can be, and None until the box has been bounded."""


class _Boxes:
    """Splits the boxes with the greatest bounds first. `bound` holds at every moment."""

    def __init__(
        self, difference: Difference, cases: Sequence[Case], worst: WorstInput, goal: Fraction | None
    ) -> None:
        self.difference, self.worst, self._order = difference, worst, count()
        self.bound, self.count, self.finished, self._at_points = math.inf, 0, False, 0.0
        self._goal = -1.0 if goal is None else float(array(goal).round("float64", "down"))
        self.leaves = [_Leaf(-math.inf, next(self._order), case.ends, None) for case in cases]

    @quietly
    def split(self, deadline: float) -> None:
        boxes, inherited = list[Doubles](), list[float]()
        most = min(BATCH // self.difference.joint.size, 512)
        while self.leaves and not self._settled() and len(boxes) <= most:
            leaf = heapq.heappop(self.leaves)
            for half in _halves(leaf.ends, leaf.axis):
                boxes.append(half)
                inherited.append(-leaf.negated_bound)
        inputs = self.worst.a.size
        lower, upper = np.array([ends[:, :inputs] for ends in boxes]).swapaxes(0, 1)
        middles = lower / 2 + upper / 2
        # Two single inputs say how low the bound can go. They wait until there is a bound at all.
        points = [self.worst.point[None], middles[:1]] if self.count else []
        known, own = self.difference.known([*points, *boxes]), slice(len(points), None)
        bounds, slopes, costs = self.difference.bound(known, deadline)
        if points and time.monotonic() < deadline:  # a bound that was cut short is no floor
            self._at_points = max(self._at_points, *bounds[: len(points)])

        has_room = self.count * self.difference.width < MOST_NUMBERS // 2
        kept = known[own] if has_room else known[own, :, :inputs]
        divisible = (lower < middles) & (middles < upper)
        costs = np.where((costs[own] > 0).any(1, keepdims=True), costs[own], upper - lower)
        axes = np.where(divisible.any(1), np.where(divisible, costs, -1).argmax(1), -1).tolist()
        for bound, ends, axis in zip(np.minimum(bounds[own], inherited).tolist(), kept, axes, strict=True):
            heapq.heappush(self.leaves, _Leaf(-bound, next(self._order), ends.copy(), axis))
        self.bound, self.count = -self.leaves[0].negated_bound, self.count + len(boxes)
        self.worst.improve(slopes[0], np.asarray(np.where(slopes[own] > 0, upper, lower)))
        self.finished = self._settled()

    def _settled(self) -> bool:
        """Whether splitting the worst box is of no more use."""
        worst = self.leaves[0]
        floor = max(CLOSE * self._at_points, self.worst.negligible)
        enough = self._goal if self._at_points <= self._goal else floor
        return worst.axis is not None and (worst.axis < 0 or -worst.negated_bound <= enough)


def _halves(ends: Doubles, axis: int | None) -> list[Doubles]:
    if axis is None:
        return [ends]
    below, above = ends.copy(), ends.copy()
    below[1, axis] = above[0, axis] = ends[0, axis] / 2 + ends[1, axis] / 2
    return [below, above]
