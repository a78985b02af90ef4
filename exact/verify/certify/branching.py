"""One step of branch and bound: a batch of boxes is bounded, clipped and split.

Only `_close` and `_clip` decide anything. Whatever split is chosen, its two parts cover the box.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from exact.compiled import bare, bare_step
from exact.verify.bounds.interval import Doubles
from exact.verify.bounds.recipe import quietly
from exact.verify.certify.goal import Goal
from exact.verify.certify.kernels import (
    BOUNDED,
    EMPTY,
    UNDERFLOW,
    Room,
    add_row,
    copy,
    lowest,
    raised,
    room_for,
)
from exact.verify.certify.relaxation import relax
from exact.verify.certify.stages import CURVE, RELU, Indices, Tables

STEPS = {True: 5, False: 20}
"""Of optimisation for each conjunction: with few inputs, and with many."""


class Boxes(NamedTuple):
    """Parts of the work. A box bounds every variable, and may have split some that are not inputs."""

    ends: Doubles
    pulls: Doubles
    """As in `kernels.raised`."""
    open: NDArray[np.bool_]
    """[box, conjunction]: whether it has yet to be ruled out."""
    shares: Doubles

    def take(self, which: Any) -> "Boxes":
        return Boxes._make(part[which] for part in self)


class Advice(NamedTuple):
    """For each box that stays open, from its conjunction with the lowest bound."""

    bounds: Doubles
    conjunctions: Indices
    corners: Doubles
    """The input at which the bound is reached."""
    noises: Doubles
    """What the noise took from the bound."""
    splits: Indices
    """An input, or an activation whose argument is to be split; −1 if nothing can be."""


@quietly
def bound(goal: Goal, boxes: Boxes, inner_steps: int, deadline: float = math.inf) -> Advice:
    """Closes conjunctions and narrows the boxes, in place."""
    found, count = relax(goal.stages, boxes.ends, inner_steps, deadline), len(boxes.shares)
    boxes.open[found.states == EMPTY] = False
    boxes.open[found.bounded] &= ~goal.out_of_reach(boxes.ends)[found.bounded]
    size, n = goal.stages.size, goal.stages.inputs
    corners, unknown = boxes.ends[:, 0, :n].copy(), np.full(count, np.inf)
    advice = Advice(-unknown, np.zeros(count, np.intp), corners, unknown, np.full(count, -1))
    longest, arrays = np.diff(goal.starts).max(initial=0), (found.lines, found.noise, found.states)
    shapes = (longest + 1, n + 1), (size,), (size,), (2, n), (2, n), (len(goal.free), size)
    work = _Work._make([STEPS[goal.few_inputs], room_for(size), *(np.zeros(shape) for shape in shapes)])
    _bound(goal.stages.tables, goal.starts, goal.free, boxes, arrays, advice, work)
    # Failing any better advice, the widest input is split.
    lower, upper = boxes.ends[:, 0, :n] / 2, boxes.ends[:, 1, :n] / 2
    widths = np.where((2 * lower < lower + upper) & (lower + upper < 2 * upper), upper - lower, 0)
    np.copyto(advice.splits, widths.argmax(1), where=(advice.splits < 0) & (widths.max(1) > 0))
    return advice


class _Work(NamedTuple):
    steps: int
    room: Room
    forms: Doubles
    """Each condition's slopes in the inputs and its bound, and then those of their best mixture."""
    best: Doubles
    worst: Doubles
    """The multipliers for the conjunction in hand, and for the one with the lowest bound."""
    own: Doubles
    hull: Doubles
    """The inputs that may meet the conjunction in hand, and those that may meet any."""
    moves: Doubles
    """[input, variable]: how far it changes across the box, along the upper lines."""


@bare
def _bound(t: Tables, starts: Any, free: Any, boxes: Boxes, arrays: Any, advice: Advice, work: _Work) -> None:
    (lines, noise, states), hull, worst = arrays, work.hull, work.worst
    for box in range(len(lines)):
        ends, least = boxes.ends[box], math.inf
        hull[0][:], hull[1][:] = math.inf, -math.inf
        for c in range(len(starts) - 1):
            if states[box] != BOUNDED or not boxes.open[box, c]:
                continue
            found = _close(t, lines[box], ends, boxes.pulls[box], starts[c], starts[c + 1], work)
            boxes.open[box, c] = not found > 0
            if boxes.open[box, c]:
                for d in range(t.inputs):
                    hull[0, d], hull[1, d] = min(hull[0, d], work.own[0, d]), max(hull[1, d], work.own[1, d])
                if found < least:
                    least, advice.conjunctions[box] = found, c
                    copy(work.best, worst, len(worst))
        if least < math.inf:
            advice.bounds[box], advice.noises[box] = least, 0.0
            for i in range(len(worst)):
                advice.noises[box] += abs(worst[i]) * noise[box, i]
            for d in range(t.inputs):
                advice.corners[box, d] = hull[int(worst[d] < 0), d]
                ends[0, d], ends[1, d] = hull[0, d], hull[1, d]
            if len(free):
                advice.splits[box] = _best_input(t, lines[box], ends, free, work)
            else:
                advice.splits[box] = _best_neuron(t, lines[box], ends, worst)


@bare_step
def _close(t: Tables, lines: Any, ends: Any, pulls: Any, first: int, stop: int, work: _Work) -> float:
    """Positive if no run in the box has v ≤ 0 for all these conditions. Otherwise every such run has its
    input in `work.own`, and this is the best bound on a mixture of them."""
    n, count, forms, room = t.inputs, stop - first, work.forms, work.room
    found, work.best[:] = -math.inf, 0
    for k in range(count + (count > 0)):
        if k < count:
            room.best[:], room.best[first + k] = 0, 1
            total = lowest(t, lines, room.best, stop)
        else:
            whole = 0.0
            for j in range(count):  # the conditions that come nearest start with most weight
                ratio = (found - UNDERFLOW) / (forms[j, n] - UNDERFLOW) if found > -math.inf else 1.0
                room.mix[first + j] = ratio * ratio
                whole += room.mix[first + j]
            for j in range(count):
                room.mix[first + j] /= whole
            total = raised(t, lines, ends, pulls, first, stop, work.steps, 0.0, room)
        if total > 0:
            return total
        copy(room.best, forms[k], n)
        forms[k, n] = total
        if total > found:
            found = total
            copy(room.best, work.best, stop)
    return found if _clip(ends, forms[: count + (count > 0)], work.own, t.gamma) else math.inf


@bare_step
def _clip(ends: Any, forms: Any, own: Any, gamma: float) -> bool:
    """Narrows the inputs to where no form is positive, and says whether any are left.

    A form is its bound plus Σ |a_d|·(input d's distance from its best end), as `lowest` gives it.
    """
    n = own.shape[1]
    for d in range(n):
        own[0, d], own[1, d] = ends[0, d], ends[1, d]
    for k in range(3 * len(forms)):
        form, gained = forms[k % len(forms)], 0.0
        for d in range(n):
            side = int(form[d] < 0)
            gained += form[d] * (own[side, d] - ends[side, d])
        room = (-form[n] - gained * (1 - gamma)) * (1 + gamma) + UNDERFLOW  # rounded up
        if room < 0:
            return False
        for d in range(n):
            if abs(form[d]) > UNDERFLOW:
                side = int(form[d] < 0)
                far = own[side, d] + room / form[d]
                far += (gamma * abs(far) + UNDERFLOW) * (1 - 2 * side)
                if own[0, d] <= far <= own[1, d]:
                    own[1 - side, d] = far
    return True


@bare_step
def _gap(t: Tables, lines: Any, ends: Any, i: int) -> float:
    """How far apart an activation's lines are, in the middle; 0 if a split would gain nothing."""
    lower, upper = ends[0, t.source[i]], ends[1, t.source[i]]
    if t.kind[i] == RELU and lower < 0 < upper:
        return float(lines[i, 3])
    middle = lower / 2 + upper / 2
    if t.kind[i] == CURVE and lower < middle < upper:
        return float((lines[i, 2] - lines[i, 0]) * middle + lines[i, 3] - lines[i, 1])
    return 0.0


@bare_step
def _best_neuron(t: Tables, lines: Any, ends: Any, a: Any) -> int:
    """The activation whose relaxation costs the bound most. A ReLU's lower line costs less than its chord."""
    best, choice = 0.0, -1
    for i in range(len(a)):
        score = abs(a[i]) * _gap(t, lines, ends, i) * (0.25 if a[i] > 0 and t.kind[i] == RELU else 1.0)
        if score > best:
            best, choice = score, i
    return choice


@bare_step
def _best_input(t: Tables, lines: Any, ends: Any, free: Any, work: _Work) -> int:
    """What each relaxation costs the bound is shared among the inputs, by how far each moves its argument.

    The rest of an argument's width comes from earlier relaxations, so it is shared as those were.
    """
    a, moves, scores, earlier = work.worst, work.moves, work.room.values, work.room.means
    for k in range(len(free)):
        v, d = moves[k], free[k]
        v[:], v[d] = 0, ends[1, d] - ends[0, d]
        scores[k], earlier[k] = 0.3 * v[d] * abs(a[d]), 0.0
        for i in range(uint64(len(a))):
            if t.kind[i] >= RELU:
                v[i] = v[t.source[i]] * lines[i, 2]
            if v[i] != 0:
                add_row(t.readers, i, v[i], v)
    weights = UNDERFLOW
    for i in range(len(a)):
        gap = _gap(t, lines, ends, i)
        if gap > 0:
            z, moved = t.source[i], 0.0
            for k in range(len(free)):
                moved += abs(moves[k, z])
            width = max(ends[1, z] - ends[0, z], moved)
            for k in range(len(free)):
                share = (abs(moves[k, z]) + (width - moved) * earlier[k] / weights) / width
                scores[k] += abs(a[i]) * gap * share
                earlier[k] += gap / width * share
            weights += gap / width
    best, choice = 0.0, -1
    for k in range(len(free)):
        d = free[k]
        if scores[k] > best and ends[0, d] < ends[0, d] / 2 + ends[1, d] / 2 < ends[1, d]:
            best, choice = scores[k], d
    return choice


def split(goal: Goal, boxes: Boxes, advice: Advice) -> Boxes:
    """Two parts of each box, side by side. With many inputs, conjunctions are taken apart before neurons."""
    tables, count = goal.stages.tables, len(boxes.shares)
    parts = boxes.take(np.arange(count).repeat(2))
    parts.shares[:] /= 2
    apart = (boxes.open.sum(1) > 1) & (advice.bounds > -np.inf) & (not goal.few_inputs)
    rows, conjunctions = 2 * np.flatnonzero(apart), advice.conjunctions[apart]
    parts.open[rows + 1] = False
    parts.open[rows, conjunctions], parts.open[rows + 1, conjunctions] = False, True
    rows, chosen = 2 * np.flatnonzero(~apart), advice.splits[~apart]
    kinds = tables.kind[chosen]
    z = np.where(kinds >= RELU, tables.source[chosen], chosen)
    middle = np.where(kinds == RELU, 0.0, (parts.ends[rows, :, z] / 2).sum(1))
    parts.ends[rows, 1, z] = parts.ends[rows + 1, 0, z] = middle
    parts.pulls[rows, chosen] = parts.pulls[rows + 1, chosen] = 0
    return parts
