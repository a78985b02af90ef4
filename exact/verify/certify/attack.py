"""Looks for inputs that break a property, in plain float64. It only proposes; `Problem.replay` decides."""

from typing import Any

import numpy as np
from numba import uint64

from exact.arithmetic import Doubles
from exact.compiled import bare
from exact.verify.bounds.recipe import quietly
from exact.verify.certify.goal import Goal
from exact.verify.certify.kernels import add_row
from exact.verify.certify.stages import AFFINE, BIAS, RELU, Indices, Tables, span

WORK, STEPS, SAMPLES = 2**21, 24, 16
"""Multiplications in one step of descent, the steps, and the samples from which each start is picked."""


@bare
def _run(t: Tables, values: Any, slopes: Any, start: int, stop: int) -> None:
    for point in range(len(values)):
        v = values[point]
        for i in range(uint64(start), uint64(stop)):
            if t.kind[i] == AFFINE:
                v[i] += t.numbers[i, BIAS]
            elif t.kind[i] == RELU:
                v[i], slopes[point, i] = max(v[t.source[i]], 0.0), v[t.source[i]] > 0
            if v[i] != 0:
                add_row(t.readers, i, v[i], v)


@bare
def _back(t: Tables, gradients: Any, slopes: Any) -> None:
    for point in range(len(gradients)):
        a = gradients[point]
        for i in range(len(a) - 1, t.inputs - 1, -1):
            if a[i] != 0 and t.kind[i] == AFFINE:
                add_row(t.terms, uint64(i), a[i], a)
            elif a[i] != 0:
                a[t.source[i]] += a[i] * slopes[point, i]


@quietly
def _evaluate(goal: Goal, x: Doubles) -> tuple[Doubles, Indices, Doubles]:
    """[point, conjunction]: its greatest condition, and which variable that is. Then activations' slopes."""
    stages, start = goal.stages, 0
    values, slopes = np.zeros((2, len(x), stages.size))
    values[:, : stages.inputs] = x
    for curve in stages.curves:
        assert curve.function
        _run(stages.tables, values, slopes, start, curve.start)
        z, start = values[:, curve.sources], curve.start
        values[:, span(curve)] = y = curve.function.float64(z)
        slopes[:, span(curve)] = (curve.function.float64(z + 2.0**-20) - y) * 2.0**20
    _run(stages.tables, values, slopes, start, stages.size)
    counts = np.diff(goal.starts)[:, None]
    members = goal.starts[:-1, None] + np.minimum(np.arange(max(counts.max(), 1)), counts - 1)
    conditions = np.where(counts > 0, np.nan_to_num(values[:, members], nan=-np.inf), -np.inf)
    return conditions.max(-1), members[np.arange(len(members)), conditions.argmax(-1)], slopes


def margins(goal: Goal, x: Doubles) -> Doubles:
    """How far each input's outputs are from being unsafe, without noise."""
    return np.asarray(_evaluate(goal, x)[0].min(1))


def samples(lower: Doubles, upper: Doubles, overshoot: Doubles | float, rng: np.random.Generator) -> Doubles:
    """One input for each box. The worst ones gather on faces and corners, so each is drawn from a box that is
    `overshoot` times as wide, and clipped."""
    places = (0.5 + overshoot * (rng.random(lower.shape) - 0.5)).clip(0, 1)
    return np.asarray(lower * (1 - places) + upper * places)


@quietly
def descend(goal: Goal, lower: Doubles, upper: Doubles, rng: np.random.Generator) -> tuple[Doubles, float]:
    """The input with the least margin that signed gradient steps find from samples in these boxes.

    Each start aims at one conjunction.
    """
    tables, conjunctions = goal.stages.tables, len(goal.starts) - 1
    count = int(np.clip(WORK // (goal.stages.work + 7 * goal.stages.size), 4, 96))
    boxes = rng.integers(len(lower), size=count * (SAMPLES if goal.few_inputs else 1))
    overshoot = rng.choice([1.0, 1.5, 4.0], (len(boxes), 1))
    x = samples(lower[boxes], upper[boxes], overshoot, rng)
    x[0] = lower[boxes[0]] * 0.5 + upper[boxes[0]] * 0.5
    x = x.clip(goal.lower, goal.upper)
    found, rows = _evaluate(goal, x)[0].reshape(count, -1, conjunctions), np.arange(count)
    aims = np.argsort(found.min((0, 1)))[np.where(rows % 2, rng.integers(conjunctions, size=count), 0)]
    picked = rows * found.shape[1] + found[rows, :, aims].argmin(1)
    x, reach = x[picked], (upper / 2 - lower / 2)[boxes[picked]]
    reach *= 2.0 ** rng.uniform(-5 if goal.few_inputs else -1, 0, (count, 1))
    best, least = x[0], np.inf
    for _ in range(STEPS):
        found, variables, slopes = _evaluate(goal, x)
        if found.min() < least:
            best, least = x[found.min(1).argmin()], found.min()
        gradients = np.zeros_like(slopes)
        gradients[rows, variables[rows, aims]] = 1
        _back(tables, gradients, slopes)
        x = (x - reach * np.sign(np.nan_to_num(gradients[:, : tables.inputs]))).clip(goal.lower, goal.upper)
        reach *= 0.8
    return best, float(least)
