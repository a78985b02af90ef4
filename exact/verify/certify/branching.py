"""One step of branch and bound: a batch of boxes is bounded, clipped and split.

Only `_close` and `_clip` decide anything. Whatever split is chosen, its two parts cover the box.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.compiled import bare, bare_step, spliced
from exact.verify.bounds.recipe import quietly
from exact.verify.certify import kernels
from exact.verify.certify.goal import Goal
from exact.verify.certify.kernels import EMPTY, UNDERFLOW, Workspace, copy, fill, lowest, optimised
from exact.verify.certify.relaxation import relax
from exact.verify.certify.splits import best_splits
from exact.verify.certify.stages import RELU, Indices, Tables

STEPS = {True: 5, False: 20}
"""Of optimisation for each conjunction: with few inputs, and with many."""


class Boxes(NamedTuple):
    """Parts of the work. A box bounds every variable, and may have split some that are not inputs."""

    ends: Doubles
    betas: Doubles
    """As in `kernels.optimised`."""
    open: NDArray[np.bool_]
    """[box, conjunction]: whether it has yet to be ruled out."""
    shares: Doubles

    def take(self, which: Any) -> "Boxes":
        return Boxes._make(part[which] for part in self)


class Weakest(NamedTuple):
    """For each box that stays open, its conjunction with the lowest bound."""

    bounds: Doubles
    conjunctions: Indices
    corners: Doubles
    """The input at which the bound is reached."""
    noises: Doubles
    """What the noise took from the bound."""
    splits: Indices
    """An input, or an activation whose argument is to be split; −1 if nothing can be."""

    def take(self, which: Any) -> "Weakest":
        return Weakest._make(part[which] for part in self)


@quietly
def bound(goal: Goal, boxes: Boxes, inner_steps: int, deadline: float = math.inf) -> Weakest:
    """Closes conjunctions and narrows the boxes, in place."""
    found = relax(goal.stages, boxes.ends, inner_steps, deadline)
    boxes.open[found.states == EMPTY] = False
    boxes.open[found.bounded] &= ~goal.out_of_reach(boxes.ends)[found.bounded]
    count, size, n = len(boxes.shares), goal.stages.size, goal.stages.inputs
    longest = np.diff(goal.starts).max(initial=0)
    forms, own, hull = np.zeros((longest + 1, n + 1)), np.zeros((2, n)), np.zeros((2, n))
    work = _Work(STEPS[goal.few_inputs], kernels.workspace_for(size), forms, np.zeros(size), own, hull)
    bounds, conjunctions, a = np.full(count, -np.inf), np.zeros(count, np.intp), np.zeros((count, size))
    weakest = bounds, conjunctions, a
    _bound(goal.stages.tables, goal.starts, boxes, found.lines, found.bounded, weakest, work)

    corners = np.where(a[:, :n] < 0, boxes.ends[:, 1, :n], boxes.ends[:, 0, :n])
    noises = np.where(found.bounded, np.einsum("ij,ij->i", np.abs(a), found.noise), np.inf)
    splits = best_splits(found, np.flatnonzero(found.bounded & boxes.open.any(1)), a, goal.free)
    return Weakest(bounds, conjunctions, corners, noises, splits)


class _Work(NamedTuple):
    steps: int
    space: Workspace
    forms: Doubles
    """Each condition's slopes in the inputs and its bound, and then those of their best mixture."""
    best: Doubles
    """The multipliers for the conjunction in hand."""
    own: Doubles
    hull: Doubles
    """The inputs that may meet the conjunction in hand, and those that may meet any."""


@bare
def _bound(t: Tables, starts: Any, boxes: Boxes, lines: Any, bounded: Any, weakest: Any, work: _Work) -> None:
    """`weakest` gets each box's lowest bound, with its conjunction and its multipliers."""
    (bounds, conjunctions, multipliers), hull, own = weakest, work.hull, work.own
    for box in range(len(lines)):
        ends, least = boxes.ends[box], math.inf
        for d in range(t.inputs):
            hull[0, d], hull[1, d] = math.inf, -math.inf
        for c in range(len(starts) - 1):
            if not (bounded[box] and boxes.open[box, c]):
                continue
            found = _close(t, lines[box], ends, boxes.betas[box], starts[c], starts[c + 1], work)
            boxes.open[box, c] = not found > 0
            if boxes.open[box, c]:
                for d in range(t.inputs):
                    hull[0, d], hull[1, d] = min(hull[0, d], own[0, d]), max(hull[1, d], own[1, d])
                if found < least:
                    least, bounds[box], conjunctions[box] = found, found, c
                    copy(work.best, multipliers[box], len(work.best))
        if least < math.inf:
            for d in range(t.inputs):
                ends[0, d], ends[1, d] = hull[0, d], hull[1, d]


@spliced
def _close(t: Tables, lines: Any, ends: Any, betas: Any, first: int, stop: int, work: _Work) -> float:
    """Positive if no run in the box has v ≤ 0 for all these conditions. Otherwise every such run has its
    input in `work.own`, and this is the best bound on a mixture of them."""
    n, count, forms, space = t.inputs, stop - first, work.forms, work.space
    found, rows = -math.inf, count + (count > 0)
    fill(work.best, 0.0, len(work.best))
    for k in range(rows):
        if k < count:
            fill(space.best, 0.0, len(space.best))
            space.best[first + k] = 1
            total = lowest(t, lines, space.best, stop)
        else:
            whole = 0.0
            for j in range(count):  # the conditions that come nearest start with most weight
                ratio = (found - UNDERFLOW) / (forms[j, n] - UNDERFLOW) if found > -math.inf else 1.0
                space.mix[first + j] = ratio * ratio
                whole += ratio * ratio
            for j in range(count):
                space.mix[first + j] /= whole
            total = optimised(t, lines, ends, betas, first, stop, work.steps, 0.0, space)
        if total > 0:
            return total
        copy(space.best, forms[k], n)
        forms[k, n] = total
        if total > found:
            found = total
            copy(space.best, work.best, stop)
    return found if _clip(ends, forms, rows, work.own, t.gamma) else math.inf


@bare_step
def _clip(ends: Any, forms: Any, rows: int, own: Any, gamma: float) -> bool:
    """Narrows the inputs to where none of the first `rows` forms is positive. Says whether any are left.

    A form is its bound plus Σ |a_d|·(input d's distance from its best end), as `lowest` gives it.
    """
    n = own.shape[1]
    for d in range(n):
        own[0, d], own[1, d] = ends[0, d], ends[1, d]
    for k in range(3 * rows):
        form, gained = forms[k % rows], 0.0
        for d in range(n):
            side = int(form[d] < 0)
            gained += form[d] * (own[side, d] - ends[side, d])
        slack = (-form[n] - gained * (1 - gamma)) * (1 + gamma) + UNDERFLOW  # rounded up
        if slack < 0:
            return False
        for d in range(n):
            if abs(form[d]) > UNDERFLOW:
                side = int(form[d] < 0)
                far = own[side, d] + slack / form[d]
                far += (gamma * abs(far) + UNDERFLOW) * (1 - 2 * side)
                if own[0, d] <= far <= own[1, d]:
                    own[1 - side, d] = far
    return True


def split(goal: Goal, boxes: Boxes, weakest: Weakest) -> Boxes:
    """Two parts of each box, side by side. With many inputs, conjunctions are taken apart before neurons."""
    tables, count = goal.stages.tables, len(boxes.shares)
    parts = boxes.take(np.arange(count).repeat(2))
    parts.shares[:] /= 2
    apart = (boxes.open.sum(1) > 1) & (weakest.bounds > -np.inf) & (not goal.few_inputs)
    rows, conjunctions = 2 * np.flatnonzero(apart), weakest.conjunctions[apart]
    parts.open[rows + 1] = False
    parts.open[rows, conjunctions], parts.open[rows + 1, conjunctions] = False, True
    rows, chosen = 2 * np.flatnonzero(~apart), weakest.splits[~apart]
    kinds = tables.kind[chosen]
    z = np.where(kinds >= RELU, tables.source[chosen], chosen)
    middle = np.where(kinds == RELU, 0.0, (parts.ends[rows, :, z] / 2).sum(1))
    parts.ends[rows, 1, z] = parts.ends[rows + 1, 0, z] = middle
    parts.betas[rows, chosen] = parts.betas[rows + 1, chosen] = 0
    return parts
