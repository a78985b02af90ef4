"""Compiled passes over `Tables`: intervals forward, linear bounds backward (CROWN), and better multipliers.

`lines[i]` holds variable i's lower slope and offset, then its upper ones. An input lies between its offsets,
an affine variable between its offsets plus Σ w·v, and an activation between its two lines.

Our own rounding. `lowest` reads each multiplier a_i once, as the float that it then is, and any multipliers
give a valid bound. What it gets wrong is two kinds of float64 sum: Σ_i a_i·w_ij, which multiplies v_j, and
Σ_i a_i·offset_i. With s_i = Σ_j |w_ij·v_j| + |offset_i|, they cost under (3γ/4)·Σ_i |a_i|·s_i together. So
each offset is moved out by γ·s_i, whose rest pays for the forward sums that gave it. Products that underflow
cost under UNDERFLOW in all, since every value is below 2^400. An overflow leaves a total that is not finite.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from exact.arithmetic import Doubles
from exact.compiled import bare, bare_call, bare_step, spliced
from exact.formats.bits import fma
from exact.verify.certify.stages import (
    AFFINE,
    BIAS,
    CURVE,
    FLOOR,
    INPUT,
    LARGEST,
    LIMIT,
    RELATIVE,
    RELU,
    UNIT,
    Sparse,
    Tables,
)

UNDERFLOW = 2.0**-600
ONE, BLOCK = np.uint64(1), np.uint64(64)
BOUNDED, EMPTY, UNBOUNDED = range(3)
"""A box's state: its bounds hold; no run meets its splits; or a value may overflow or be undefined."""
CENTRE, RADIUS, SIZE, SPREAD, COUNT = range(5)
"""The rows of `Workspace.sums`: an affine variable's interval, Σ|w·v|, Σ spread·|v| and count of terms."""
BOX, VARIABLE, PASSES = range(3)
"""A cursor: the box and the variable to go on from, and the backward passes that are left before a pause."""


class Workspace(NamedTuple):
    """With one number for each variable."""

    a: Doubles
    best: Doubles
    values: Doubles
    means: Doubles
    squares: Doubles
    slopes: Doubles
    betas: Doubles
    mix: Doubles
    sums: Doubles


def workspace_for(size: int) -> Workspace:
    return Workspace._make([*np.zeros((8, size)), np.zeros((5, size))])


@bare_step
def add_row(m: Sparse, i: Any, scale: float, out: Any) -> None:
    """i is unsigned."""
    first, stop = m.starts[i], m.starts[i + ONE]
    if m.consecutive[i]:
        column = uint64(m.columns[first])
        for k in range(stop - first):
            out[column + k] = fma(scale, m.weights[first + k], out[column + k])
    else:
        for k in range(first, stop):
            out[m.columns[k]] = fma(scale, m.weights[k], out[m.columns[k]])


@bare_step
def copy(source: Any, target: Any, count: int) -> None:
    for i in range(uint64(count)):
        target[i] = source[i]


@bare_step
def fill(target: Any, value: float, count: int) -> None:
    """Far quicker to compile than an assignment to a slice."""
    for i in range(uint64(count)):
        target[i] = value


@bare_step
def _all_zero(a: Any, first: Any) -> bool:
    count = 0
    for k in range(BLOCK):
        count += a[first + k] != 0
    return count == 0


@bare_call
def lowest(t: Tables, lines: Any, a: Any, stop: int) -> float:
    """A lower bound on Σ a_i·v_i over the variables before `stop`. It leaves their multipliers in a.

    The sum exceeds the bound by at least Σ_d |a_d|·(input d's distance from its best end).
    """
    total, i = -UNDERFLOW, uint64(stop)
    while i:
        if i % BLOCK == 0 and _all_zero(a, i - BLOCK):
            i -= BLOCK
            continue
        i -= ONE
        own = a[i]
        if own != 0:
            side = uint64(2 * (own < 0))
            total += own * lines[i, side + ONE]
            if t.kind[i] == AFFINE:
                add_row(t.terms, i, own, a)
            elif t.kind[i] != INPUT:
                a[uint64(t.source[i])] += own * lines[i, side]
    return total if abs(total) < math.inf else -math.inf


@bare_step
def _relaxed_run(t: Tables, lines: Any, a: Any, stop: int, v: Any) -> None:
    """The values at which `lowest`'s bound is reached. They are its gradient, and prove nothing."""
    fill(v, 0.0, len(v))
    for i in range(uint64(stop)):
        side = uint64(2 * (a[i] < 0))
        v[i] += lines[i, side + ONE] + (lines[i, side] * v[t.source[i]] if t.kind[i] >= RELU else 0.0)
        if v[i] != 0:
            add_row(t.readers, i, v[i], v)


@bare_call
def optimised(
    t: Tables, lines: Any, ends: Any, betas: Any, first: int, stop: int, steps: int, goal: float, w: Workspace
) -> float:
    """The best lower bound on Σ w.mix[i]·v_i, for i from first to stop, that some steps of Adam find.

    It stops above `goal`, and `w.best` gets its multipliers. The steps move the lower slopes of ReLUs in
    `lines`, which may be anything in [0, 1]; the mix, if it is several weights that add up to 1; and `betas`,
    which is NaN but for each activation whose argument z was split. β·z − max(β·lower, β·upper) is never
    positive, so it can be added for any β (β-CROWN).
    """
    a, v, mix, means, squares, found = w.a, w.values, w.mix, w.means, w.squares, -math.inf
    for step in range(steps + 1):
        fill(a, 0.0, first)
        for i in range(uint64(first), uint64(stop)):
            a[i] = mix[i]
        cost = 0.0
        for i in range(uint64(first)):
            if abs(betas[i]) > 0 and t.kind[i] >= RELU:
                beta, z = betas[i], t.source[i]
                lower, upper = ends[0, z], ends[1, z]
                a[z] += beta
                cost += beta * (upper if beta > 0 else lower) + t.gamma * abs(beta) * max(-lower, upper)
        total = lowest(t, lines, a, stop) - cost  # γ pays for the sums of βs
        if total > found or step == 0:
            found = total if abs(total) < math.inf else -math.inf
            copy(a, w.best, stop)
        if found > goal or step == steps or found == -math.inf:
            break
        _relaxed_run(t, lines, a, stop, v)
        if step == 0:
            fill(means, 0.0, stop)
            fill(squares, 0.0, stop)
        rate = 0.3 * 0.9**step
        for i in range(uint64(first)):
            if t.kind[i] >= RELU:
                beta, z = betas[i], t.source[i]
                lower, upper = ends[0, z], ends[1, z]
                if not math.isnan(beta):
                    rising = beta > 0 if beta else v[z] > upper
                    excess = v[z] - (upper if rising else lower)
                    beta += rate * abs(a[i]) * _adam(means, squares, i, excess, step)
                    betas[i] = max(beta, 0.0) if rising else min(beta, 0.0)
                elif t.kind[i] == RELU and a[i] > 0 and lower < 0 < upper:
                    slope = lines[i, 0] + rate * _adam(means, squares, i, v[z], step)
                    lines[i, 0] = min(max(slope, 0.0), 1.0)
        if stop - first > 1:
            mean, whole, mixed = 0.0, 0.0, range(uint64(first), uint64(stop))
            for i in mixed:
                mean += mix[i] * v[i]
            for i in mixed:
                mix[i] = max(mix[i] + rate / 2 * _adam(means, squares, i, v[i] - mean, step), 0.0)
                whole += mix[i]
            for i in mixed:
                mix[i] = mix[i] / whole if whole > 0 else 1 / (stop - first)
    return found


@bare_step
def _adam(means: Any, squares: Any, i: int, slope: float, step: int) -> float:
    """A finite step, of size about 1 at most."""
    slope = slope if abs(slope) < LARGEST else 0.0
    means[i] += (slope - means[i]) * max(0.4, 1 / (step + 1))
    squares[i] += (slope * slope - squares[i]) / (step + 1)
    return float(means[i] / math.sqrt(squares[i] + UNDERFLOW))


@bare_step
def _add_to_readers(m: Sparse, spread: Any, i: Any, lower: float, upper: float, sums: Any) -> None:
    """Adds variable i's terms to the sums of each variable that reads it."""
    centre, radius, size = lower / 2 + upper / 2, upper / 2 - lower / 2, max(-lower, upper)
    add_row(m, i, centre, sums[CENTRE])
    first, stop = m.starts[i], m.starts[i + ONE]
    if m.consecutive[i]:  # the same, in loops that vectorise
        column = uint64(m.columns[first])
        for k in range(stop - first):
            sums[RADIUS, column + k] += abs(m.weights[first + k]) * radius
            sums[SIZE, column + k] += abs(m.weights[first + k]) * size
        for k in range(stop - first):
            sums[SPREAD, column + k] += spread[first + k] * size
            sums[COUNT, column + k] += 1
        return
    for k in range(first, stop):
        j = m.columns[k]
        sums[RADIUS, j] += abs(m.weights[k]) * radius
        sums[SIZE, j] += abs(m.weights[k]) * size
        sums[SPREAD, j] += spread[k] * size
        sums[COUNT, j] += 1


@bare_step
def _noise(numbers: Any, sums: Any, i: int, result: float, gamma: float) -> float:
    """Of an affine variable whose exact sum has at most this magnitude, with γ·s_i.

    With S = Σ|terms|, products err by u·S in all. No partial sum exceeds max(P, N) = (S + |y|)/2, but for the
    errors so far, and adding a zero is exact. So m additions err by ((1 + u)^m − 1)·(1 + u)·max(P, N).
    """
    size, data = sums[SIZE, i] + abs(numbers[i, BIAS]), sums[SPREAD, i] + numbers[i, FLOOR]
    unit = numbers[i, UNIT]
    power = (sums[COUNT, i] + 2) * unit
    growth = power * (1 + power) if power < 0.25 else math.expm1(min(power, 700.0)) * (1 + 2.0**-30)
    error = data + unit * (size + data) + growth * (1 + unit) * ((size + result) / 2 + data)
    error += numbers[i, RELATIVE] * (result + error)
    return float(error + gamma * (size + error) + UNDERFLOW)


@bare_step
def _set(lines: Any, i: int, low_slope: float, low: float, high_slope: float, high: float) -> None:
    lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = low_slope, low, high_slope, high


@bare_step
def _relax_relu(lines: Any, i: int, low: float, high: float, gamma: float) -> None:
    """Its lines, for an argument in [low, high]."""
    spare = 2 * gamma * max(-low, high) + UNDERFLOW  # it covers the chord's three roundings as well
    if high <= 0:
        _set(lines, i, 0.0, 0.0, 0.0, 0.0)
    elif low >= 0:
        _set(lines, i, 1.0, -spare, 1.0, spare)
    else:
        chord = high / (high - low)
        _set(lines, i, 1.0 if high > -low else 0.0, -spare, chord, spare - chord * low)


@spliced
def _inner_bound(t: Tables, lines: Any, ends: Any, i: int, sign: float, steps: int, w: Workspace) -> float:
    """A lower bound on sign·v_i. The slopes are left as they were."""
    if steps == 0:
        fill(w.a, 0.0, i)
        w.a[i] = sign
        return lowest(t, lines, w.a, i + 1)
    for j in range(uint64(i)):
        w.slopes[j], w.betas[j] = lines[j, 0], math.nan
    w.mix[i] = sign
    found = optimised(t, lines, ends, w.betas, i, i + 1, steps, 0.0 if t.feeds[i] == RELU else math.inf, w)
    for j in range(uint64(i)):
        lines[j, 0] = w.slopes[j]
    return found


@spliced
def _tighten_box(
    t: Tables, ends: Any, lines: Any, noise: Any, span: Any, steps: int, w: Workspace, cursor: Any
) -> int:
    sums, numbers = w.sums, t.numbers
    for k in range(len(sums) if cursor[VARIABLE] == 0 else 0):
        fill(sums[k], 0.0, len(noise))
    while cursor[VARIABLE] < span[1] and cursor[PASSES] > 0:
        i = uint64(cursor[VARIABLE])
        lower, upper = ends[0, i], ends[1, i]
        if cursor[VARIABLE] < span[0]:
            pass
        elif t.kind[i] == INPUT:
            spare = t.gamma * max(-lower, upper)
            _set(lines, i, 0.0, lower - spare, 0.0, upper + spare)
        elif t.kind[i] == RELU:
            low, high = ends[0, t.source[i]], ends[1, t.source[i]]
            lower, upper = max(max(lower, low), 0.0), min(upper, max(high, 0.0))
            _relax_relu(lines, i, low, high, t.gamma)
        else:
            bias = numbers[i, BIAS]
            centre, radius, size = sums[CENTRE, i] + bias, sums[RADIUS, i], sums[SIZE, i] + abs(bias)
            result = abs(centre) + radius + t.gamma * size
            spare = _noise(numbers, sums, i, result, t.gamma)
            if not (size + result) / 2 + spare < numbers[i, LIMIT]:
                return UNBOUNDED
            lower, upper = max(lower, centre - radius - spare), min(upper, centre + radius + spare)
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
            for sign in (1.0, -1.0) if centre > 0 else (-1.0, 1.0):  # first the side that may settle a ReLU
                if steps >= 0 and (t.feeds[i] == CURVE or (t.feeds[i] == RELU and lower < 0 < upper)):
                    cursor[PASSES] -= 1 + 2 * steps
                    found = _inner_bound(t, lines, ends, cursor[VARIABLE], sign, steps, w)
                    lower, upper = (max(lower, found), upper) if sign > 0 else (lower, min(upper, -found))
            noise[i] = spare = _noise(numbers, sums, i, min(result, max(-lower, upper) + spare), t.gamma)
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
        if lower > upper:
            return EMPTY
        if not max(-lower, upper) < LARGEST:
            return UNBOUNDED
        ends[0, i], ends[1, i] = lower, upper
        if lower != 0 or upper != 0:
            _add_to_readers(t.readers, t.spread, i, lower, upper, sums)
        cursor[VARIABLE] += 1
    return BOUNDED


@bare
def tighten(t: Tables, found: Any, span: Any, steps: int, w: Workspace, cursor: Any) -> None:
    """Each box's ends, lines, noises and state, for a span of variables that holds no curve."""
    ends, lines, noise, states = found
    while cursor[BOX] < len(states) and cursor[PASSES] > 0:
        box = cursor[BOX]
        if states[box] == BOUNDED:
            states[box] = _tighten_box(t, ends[box], lines[box], noise[box], span, steps, w, cursor)
        if states[box] != BOUNDED or cursor[VARIABLE] == span[1]:
            cursor[BOX], cursor[VARIABLE] = box + 1, 0


@bare
def lowest_of_rows(t: Tables, lines: Any, columns: Any, rows: Any, totals: Any, slopes: Any, a: Any) -> None:
    for box in range(len(lines)):
        for k in range(rows.shape[1]):
            fill(a, 0.0, len(a))
            for j in range(len(columns)):
                a[columns[j]] = rows[box, k, j]
            totals[box, k] = lowest(t, lines[box], a, len(a))
            copy(a, slopes[box, k], t.inputs)
