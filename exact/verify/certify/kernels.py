"""Compiled passes over `Tables`: intervals forward, linear bounds backward (CROWN), and better multipliers.

`lines[i]` holds variable i's lower slope and offset, then its upper ones. An input lies between its offsets,
an affine variable between its offsets plus Σ w·v, and an activation between its two lines.

Our own rounding. `lowest` reads each multiplier a_i once, as the float that it then is, and any multipliers
give a valid bound. What it gets wrong is two kinds of float64 sum: Σ_i a_i·w_ij, which multiplies v_j, and
Σ_i a_i·offset_i. With s_i = Σ_j |w_ij·v_j| + |offset_i|, they cost under (γ/2)·Σ_i |a_i|·s_i together. So each
offset is moved out by γ·s_i, whose other half pays for the forward sums that gave it. Products that underflow
cost under UNDERFLOW in all, since every value is below 2^400. An overflow leaves a total that is not finite.
"""

import math
from typing import Any

import numpy as np
from numba import uint64

from exact.compiled import inline, kernel
from exact.formats.bits import fma
from exact.verify.certify.stages import AFFINE, CURVE, INPUT, LARGEST, RELU, Sparse, Tables

UNDERFLOW = 2.0**-600
BOUNDED, EMPTY, UNBOUNDED = range(3)
"""A box's state: its bounds hold; no run meets its splits; or a value may overflow or be undefined."""


@kernel
def add_row(
    starts: Any, columns: Any, weights: Any, consecutive: bool, i: int, scale: float, out: Any
) -> None:
    first, stop = starts[i], starts[i + 1]
    if consecutive:
        column = uint64(columns[first])
        for k in range(stop - first):
            out[column + k] = fma(scale, weights[first + k], out[column + k])
    else:
        for k in range(first, stop):
            out[columns[k]] = fma(scale, weights[k], out[columns[k]])


@inline
def _add(m: Sparse, i: int, scale: float, out: Any) -> None:
    add_row(m.starts, m.columns, m.weights, m.consecutive[i], i, scale, out)


@kernel
def lowest(t: Tables, lines: Any, a: Any, stop: int) -> float:
    """A lower bound on Σ a_i·v_i over the variables before `stop`. It leaves their multipliers in a.

    The sum exceeds the bound by at least |a_d| times input d's distance from its best end.
    """
    total = -UNDERFLOW
    for i in range(stop - 1, -1, -1):
        own = a[i]
        if own != 0:
            side = 2 * (own < 0)
            total += own * lines[i, side + 1]
            if t.kind[i] == AFFINE:
                _add(t.terms, i, own, a)
            elif t.kind[i] != INPUT:
                a[t.source[i]] += own * lines[i, side]
    return total if abs(total) < math.inf else -math.inf


@kernel
def relaxed_run(t: Tables, lines: Any, a: Any, stop: int, v: Any) -> None:
    """The values at which `lowest`'s bound is reached. They are its gradient, and prove nothing."""
    v[:] = 0
    for i in range(stop):
        side = 2 * (a[i] < 0)
        v[i] += lines[i, side + 1] + (lines[i, side] * v[t.source[i]] if t.kind[i] >= RELU else 0.0)
        if v[i] != 0:
            _add(t.readers, i, v[i], v)


@kernel
def raised(
    t: Tables, lines: Any, ends: Any, pulls: Any, first: int, mix: Any, steps: int, enough: float, best: Any
) -> float:
    """The best lower bound on Σ_k mix[k]·v[first + k] that some steps of Adam find; `best` has its multipliers.

    The steps move the lower slopes of ReLUs in `lines`, which may be anything in [0, 1]; `mix`, if it is
    several weights that add up to 1; and `pulls`, which is NaN but for each activation whose argument z was
    split. Then p·z − max(p·lower, p·upper) is never positive, and can be added for any pull p (β-CROWN).
    """
    stop, found = first + len(mix), -math.inf
    a, v, moments = np.empty(stop), np.empty(len(t.kind)), np.zeros((stop, 2))
    for step in range(steps + 1):
        a[:first], paid = 0, 0.0
        for k in range(len(mix)):
            a[first + k] = mix[k]
        for i in range(first):
            pull = pulls[i]
            if t.kind[i] >= RELU and abs(pull) > 0:
                z = t.source[i]
                a[z] += pull
                paid += pull * ends[int(pull > 0), z] + t.gamma * abs(pull) * max(-ends[0, z], ends[1, z])
        # The pulls on one z may cancel in a[z]; their rounding, and that of this difference, is in `paid`.
        total = lowest(t, lines, a, stop) - paid
        if total > found or step == 0:
            found = total if abs(total) < math.inf else -math.inf
            for i in range(stop):
                best[i] = a[i]
        if found > enough or step == steps or found == -math.inf:
            break
        relaxed_run(t, lines, a, stop, v)
        rate, mean, whole = 0.3 * 0.9**step, 0.0, 0.0
        for i in range(first):
            if t.kind[i] >= RELU:
                z = t.source[i]
                if pulls[i] == pulls[i]:
                    side = int(pulls[i] > 0 if pulls[i] else v[z] > ends[1, z])
                    slope = v[z] - ends[side, z]
                    moved = pulls[i] + rate * abs(a[i]) * _adam(moments, i, slope, step)
                    pulls[i] = max(moved, 0.0) if side else min(moved, 0.0)
                elif t.kind[i] == RELU and a[i] > 0 and ends[0, z] < 0 < ends[1, z]:
                    lines[i, 0] = min(max(lines[i, 0] + rate * _adam(moments, i, v[z], step), 0.0), 1.0)
        if len(mix) > 1:
            for k in range(len(mix)):
                mean += mix[k] * v[first + k]
            for k in range(len(mix)):
                mix[k] = max(mix[k] + rate / 2 * _adam(moments, first + k, v[first + k] - mean, step), 0.0)
                whole += mix[k]
            for k in range(len(mix)):
                mix[k] = mix[k] / whole if whole > 0 else 1 / len(mix)
    return found


@inline
def _adam(moments: Any, i: int, slope: float, step: int) -> float:
    """A step of size about 1 at most."""
    slope = slope if abs(slope) < LARGEST else 0.0
    moments[i, 0] += (slope - moments[i, 0]) * max(0.4, 1 / (step + 1))
    moments[i, 1] += (slope * slope - moments[i, 1]) / (step + 1)
    return float(moments[i, 0] / math.sqrt(moments[i, 1] + UNDERFLOW))


@kernel
def _tell_readers(t: Tables, i: int, lower: float, upper: float, sums: Any) -> None:
    """Adds variable i to each reader's centre, radius, Σ|w·v|, Σ spread·|v| and count of terms."""
    centre, radius, size = lower / 2 + upper / 2, upper / 2 - lower / 2, max(-lower, upper)
    m = t.readers
    for k in range(m.starts[i], m.starts[i + 1]):
        j, w = m.columns[k], m.weights[k]
        sums[j, 0] += w * centre
        sums[j, 1] += abs(w) * radius
        sums[j, 2] += abs(w) * size
        sums[j, 3] += t.spread[k] * size
        sums[j, 4] += 1


@inline
def _noise(size: float, data: float, terms: float, unit: float, relative: float, result: float) -> float:
    """For a sum of magnitude `result`, whose terms add up to `size` in magnitude and are off by `data`.

    Products err by u·S in all. No partial sum exceeds max(P, N) = (S + |y|)/2, but for the errors so far, and
    adding a zero is exact. So m additions err by ((1 + u)^m − 1)·(1 + u)·max(P, N).
    """
    power = (terms + 2) * unit
    growth = power * (1 + power) if power < 0.25 else math.expm1(min(power, 700.0)) * (1 + 2.0**-30)
    summed = data + unit * (size + data) + growth * (1 + unit) * ((size + result) / 2 + data)
    return summed + relative * (result + summed)


@inline
def _set(lines: Any, i: int, low_slope: float, low: float, high_slope: float, high: float) -> None:
    lines[i, 0], lines[i, 1], lines[i, 2], lines[i, 3] = low_slope, low, high_slope, high


@kernel
def _tighten(
    t: Tables, ends: Any, lines: Any, noise: Any, pulls: Any, start: int, stop: int, steps: int
) -> int:
    size = len(t.kind)
    sums, a, one, kept = np.zeros((size, 5)), np.empty(size), np.empty(1), np.empty((2, size))
    for i in range(stop):
        lower, upper = ends[0, i], ends[1, i]
        if i < start:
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
            bias, floor, unit, relative, limit = t.numbers[i]
            centre, radius, whole = sums[i, 0] + bias, sums[i, 1], sums[i, 2] + abs(bias)
            result, data = abs(centre) + radius + t.gamma * whole, sums[i, 3] + floor
            error = _noise(whole, data, sums[i, 4], unit, relative, result)
            if not ((whole + result) / 2 + error) * (1 + t.gamma) < limit:
                return UNBOUNDED
            spare = error + t.gamma * (whole + error) + UNDERFLOW
            lower, upper = max(lower, centre - radius - spare), min(upper, centre + radius + spare)
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
            for sign in (1.0, -1.0) if centre > 0 else (-1.0, 1.0):
                if t.feeds[i] == CURVE or (t.feeds[i] == RELU and lower < 0 < upper):
                    if steps:
                        for j in range(i):
                            kept[0, j], kept[1, j] = lines[j, 0], pulls[j] * 0
                        one[0] = sign
                        enough = 0.0 if t.feeds[i] == RELU else math.inf
                        bound = raised(t, lines, ends, kept[1], i, one, steps, enough, a)
                        for j in range(i):
                            lines[j, 0] = kept[0, j]
                    else:
                        a[:i], a[i] = 0, sign
                        bound = lowest(t, lines, a, i + 1)
                    lower, upper = (max(lower, bound), upper) if sign > 0 else (lower, min(upper, -bound))
            result = min(result, max(-lower, upper) + spare)
            error = _noise(whole, data, sums[i, 4], unit, relative, result)
            spare = error + t.gamma * (whole + error) + UNDERFLOW
            _set(lines, i, 0.0, bias - spare, 0.0, bias + spare)
            noise[i] = spare
        if lower > upper:
            return EMPTY
        if not max(-lower, upper) < LARGEST:
            return UNBOUNDED
        ends[0, i], ends[1, i] = lower, upper
        if lower != 0 or upper != 0:
            _tell_readers(t, i, lower, upper, sums)
    return BOUNDED


@kernel
def tighten(
    t: Tables, ends: Any, lines: Any, noise: Any, pulls: Any, states: Any, span: Any, steps: int
) -> None:
    """For each box, the bounds, lines and noises of a span of variables that holds no curve."""
    for box in range(len(ends)):
        if states[box] == BOUNDED:
            states[box] = _tighten(t, ends[box], lines[box], noise[box], pulls[box], span[0], span[1], steps)


@kernel
def lowest_of_rows(t: Tables, lines: Any, columns: Any, rows: Any, totals: Any, slopes: Any) -> None:
    a = np.empty(len(t.kind))
    for box in range(len(lines)):
        for k in range(rows.shape[1]):
            a[:] = 0
            for j in range(len(columns)):
                a[columns[j]] = rows[box, k, j]
            totals[box, k] = lowest(t, lines[box], a, len(a))
            for d in range(t.inputs):
                slopes[box, k, d] = a[d]
