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

from exact.compiled import bare, bare_step
from exact.formats.bits import fma
from exact.verify.bounds.interval import Doubles
from exact.verify.certify.stages import AFFINE, CURVE, INPUT, LARGEST, RELU, Sparse, Tables

UNDERFLOW = 2.0**-600
ONE, BLOCK = np.uint64(1), np.uint64(64)
BOUNDED, EMPTY, UNBOUNDED = range(3)
"""A box's state: its bounds hold; no run meets its splits; or a value may overflow or be undefined."""


class Room(NamedTuple):
    """Working memory, with one number for each variable."""

    a: Doubles
    best: Doubles
    values: Doubles
    means: Doubles
    squares: Doubles
    slopes: Doubles
    pulls: Doubles
    mix: Doubles
    sums: Doubles


def room_for(size: int) -> Room:
    return Room._make([*np.zeros((8, size)), np.zeros((5, size))])


@bare_step
def add_row(m: Sparse, i: int, scale: float, out: Any) -> None:
    first, stop = m.starts[uint64(i)], m.starts[uint64(i) + ONE]
    if m.consecutive[uint64(i)]:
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
def _all_zero(a: Any, first: Any) -> bool:
    count = 0
    for k in range(BLOCK):
        count += a[first + k] != 0
    return count == 0


@bare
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
    v[:] = 0
    for i in range(uint64(stop)):
        side = uint64(2 * (a[i] < 0))
        v[i] += lines[i, side + ONE] + (lines[i, side] * v[t.source[i]] if t.kind[i] >= RELU else 0.0)
        if v[i] != 0:
            add_row(t.readers, i, v[i], v)


@bare
def raised(
    t: Tables, lines: Any, ends: Any, pulls: Any, first: int, stop: int, steps: int, enough: float, room: Room
) -> float:
    """The best lower bound on Σ room.mix[i]·v_i, for i from first to stop, that some steps of Adam find.

    `room.best` gets its multipliers. The steps move the lower slopes of ReLUs in `lines`, which may be
    anything in [0, 1]; the mix, if it is several weights that add up to 1; and `pulls`, which is NaN but for
    each activation whose argument z was split. p·z − max(p·lower, p·upper) is never positive, so it can be
    added for any pull p (β-CROWN).
    """
    a, v, mix, found = room.a, room.values, room.mix, -math.inf
    for step in range(steps + 1):
        a[:first], paid = 0, 0.0
        for i in range(first, stop):
            a[i] = mix[i]
        for i in range(uint64(first)):
            if abs(pulls[i]) > 0 and t.kind[i] >= RELU:
                pull, z = pulls[i], t.source[i]
                a[z] += pull
                paid += pull * ends[int(pull > 0), z] + t.gamma * abs(pull) * max(-ends[0, z], ends[1, z])
        total = lowest(t, lines, a, stop) - paid  # γ pays for the sums of pulls
        if total > found or step == 0:
            found = total if abs(total) < math.inf else -math.inf
            copy(a, room.best, stop)
        if found > enough or step == steps or found == -math.inf:
            break
        _relaxed_run(t, lines, a, stop, v)
        if step == 0:
            room.means[:stop], room.squares[:stop] = 0, 0
        rate, mean, whole = 0.3 * 0.9**step, 0.0, 0.0
        for i in range(uint64(first)):
            if t.kind[i] >= RELU:
                z = t.source[i]
                if pulls[i] == pulls[i]:
                    side = int(pulls[i] > 0 if pulls[i] else v[z] > ends[1, z])
                    moved = pulls[i] + rate * abs(a[i]) * _adam(room, i, v[z] - ends[side, z], step)
                    pulls[i] = max(moved, 0.0) if side else min(moved, 0.0)
                elif t.kind[i] == RELU and a[i] > 0 and ends[0, z] < 0 < ends[1, z]:
                    lines[i, 0] = min(max(lines[i, 0] + rate * _adam(room, i, v[z], step), 0.0), 1.0)
        if stop - first > 1:
            for i in range(first, stop):
                mean += mix[i] * v[i]
            for i in range(first, stop):
                mix[i] = max(mix[i] + rate / 2 * _adam(room, uint64(i), v[i] - mean, step), 0.0)
                whole += mix[i]
            for i in range(first, stop):
                mix[i] = mix[i] / whole if whole > 0 else 1 / (stop - first)
    return found


@bare_step
def _adam(room: Room, i: int, slope: float, step: int) -> float:
    """A finite step, of size about 1 at most."""
    slope = slope if abs(slope) < LARGEST else 0.0
    room.means[i] += (slope - room.means[i]) * max(0.4, 1 / (step + 1))
    room.squares[i] += (slope * slope - room.squares[i]) / (step + 1)
    return float(room.means[i] / math.sqrt(room.squares[i] + UNDERFLOW))


@bare_step
def _tell_readers(t: Tables, i: Any, lower: float, upper: float, sums: Any) -> None:
    """Adds variable i to each reader's centre, radius, Σ|w·v|, Σ spread·|v| and count of terms."""
    centre, radius, size = lower / 2 + upper / 2, upper / 2 - lower / 2, max(-lower, upper)
    m = t.readers
    add_row(m, i, centre, sums[0])
    first, stop = m.starts[i], m.starts[i + ONE]
    if m.consecutive[i]:  # the same, in loops that vectorise
        column = uint64(m.columns[first])
        for k in range(stop - first):
            sums[1, column + k] += abs(m.weights[first + k]) * radius
        for k in range(stop - first):
            sums[2, column + k] += abs(m.weights[first + k]) * size
        for k in range(stop - first):
            sums[3, column + k] += t.spread[first + k] * size
        for k in range(stop - first):
            sums[4, column + k] += 1
        return
    for k in range(first, stop):
        j = m.columns[k]
        sums[1, j] += abs(m.weights[k]) * radius
        sums[2, j] += abs(m.weights[k]) * size
        sums[3, j] += t.spread[k] * size
        sums[4, j] += 1


@bare_step
def _noise(t: Tables, i: int, sums: Any, result: float) -> float:
    """Of an affine variable whose exact sum has at most this magnitude, with γ·s_i.

    With S = Σ|terms|, products err by u·S in all. No partial sum exceeds max(P, N) = (S + |y|)/2, but for the
    errors so far, and adding a zero is exact. So m additions err by ((1 + u)^m − 1)·(1 + u)·max(P, N).
    """
    size, data = sums[2, i] + abs(t.numbers[i, 0]), sums[3, i] + t.numbers[i, 1]
    unit, relative, power = t.numbers[i, 2], t.numbers[i, 3], (sums[4, i] + 2) * t.numbers[i, 2]
    growth = power * (1 + power) if power < 0.25 else math.expm1(min(power, 700.0)) * (1 + 2.0**-30)
    error = data + unit * (size + data) + growth * (1 + unit) * ((size + result) / 2 + data)
    error += relative * (result + error)
    return float(error + t.gamma * (size + error) + UNDERFLOW)


@bare_step
def _set(lines: Any, i: int, low_slope: float, low: float, high_slope: float, high: float) -> None:
    lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = low_slope, low, high_slope, high


@bare_step
def _inner_bound(t: Tables, lines: Any, ends: Any, i: Any, sign: float, steps: int, room: Room) -> float:
    """A lower bound on sign·v_i. The slopes are left as they were."""
    if not steps:
        room.a[:i], room.a[i] = 0, sign
        return lowest(t, lines, room.a, i + 1)
    copy(lines[:, 0], room.slopes, i)
    room.pulls[:i], room.mix[i] = math.nan, sign
    found = raised(t, lines, ends, room.pulls, i, i + 1, steps, 0.0 if t.feeds[i] == RELU else math.inf, room)
    copy(room.slopes, lines[:, 0], i)
    return found


@bare_step
def _tighten(t: Tables, ends: Any, lines: Any, noise: Any, span: Any, steps: int, room: Room, at: Any) -> int:
    sums = room.sums
    for k in range(len(sums) if at[1] == 0 else 0):
        sums[k][:] = 0
    for i in range(uint64(at[1]), uint64(span[1])):
        if at[2] <= 0:
            break
        at[1] += 1
        lower, upper = ends[0, i], ends[1, i]
        if i < span[0]:
            pass
        elif t.kind[i] == INPUT:
            spare = t.gamma * max(-lower, upper)
            _set(lines, i, 0.0, lower - spare, 0.0, upper + spare)
        elif t.kind[i] == RELU:
            low, high = ends[0, t.source[i]], ends[1, t.source[i]]
            lower, upper = max(lower, low, 0.0), min(upper, max(high, 0.0))
            spare = 2 * t.gamma * max(-low, high) + UNDERFLOW  # it covers the chord's three roundings as well
            if high <= 0:
                _set(lines, i, 0.0, 0.0, 0.0, 0.0)
            elif low >= 0:
                _set(lines, i, 1.0, -spare, 1.0, spare)
            else:
                chord = high / (high - low)
                _set(lines, i, 1.0 if high > -low else 0.0, -spare, chord, spare - chord * low)
        else:
            bias = t.numbers[i, 0]
            centre, radius, size = sums[0, i] + bias, sums[1, i], sums[2, i] + abs(bias)
            result = abs(centre) + radius + t.gamma * size
            spare = _noise(t, i, sums, result)
            if not (size + result) / 2 + spare < t.numbers[i, 4]:
                return UNBOUNDED
            lower, upper = max(lower, centre - radius - spare), min(upper, centre + radius + spare)
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
            for sign in (1.0, -1.0) if centre > 0 else (-1.0, 1.0):
                if steps >= 0 and (t.feeds[i] == CURVE or (t.feeds[i] == RELU and lower < 0 < upper)):
                    at[2] -= 1 + 2 * steps
                    found = _inner_bound(t, lines, ends, np.int64(i), sign, steps, room)
                    lower, upper = (max(lower, found), upper) if sign > 0 else (lower, min(upper, -found))
            noise[i] = spare = _noise(t, i, sums, min(result, max(-lower, upper) + spare))
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
        if lower > upper:
            return EMPTY
        if not max(-lower, upper) < LARGEST:
            return UNBOUNDED
        ends[0, i], ends[1, i] = lower, upper
        if lower != 0 or upper != 0:
            _tell_readers(t, i, lower, upper, sums)
    return BOUNDED


@bare
def tighten(t: Tables, found: Any, span: Any, steps: int, room: Room, at: Any) -> None:
    """Each box's ends, lines, noises and state, for a span of variables that holds no curve.

    `at` has the box and the variable to go on from, and how many backward passes it may take before it stops.
    """
    ends, lines, noise, states = found
    while at[0] < len(ends) and at[2] > 0:
        box = at[0]
        if states[box] == BOUNDED:
            states[box] = _tighten(t, ends[box], lines[box], noise[box], span, steps, room, at)
        if states[box] != BOUNDED or at[1] == span[1]:
            at[0], at[1] = box + 1, 0


@bare
def lowest_of_rows(t: Tables, lines: Any, columns: Any, rows: Any, totals: Any, slopes: Any, a: Any) -> None:
    for box in range(len(lines)):
        for k in range(rows.shape[1]):
            a[:] = 0
            for j in range(len(columns)):
                a[columns[j]] = rows[box, k, j]
            totals[box, k] = lowest(t, lines[box], a, len(a))
            copy(a, slopes[box, k], t.inputs)
