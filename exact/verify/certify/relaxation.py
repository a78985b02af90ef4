"""Bounds on every variable, over a batch of boxes. They hold for every noise, despite our own rounding."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.float_mode import check_float_mode
from exact.floats import Floats
from exact.functions import ScalarFunction
from exact.nets.operators.formulas import Formula
from exact.verify.bounds import Interval, functions
from exact.verify.bounds.interval import EPSILON
from exact.verify.bounds.recipe import quietly, summation_of
from exact.verify.certify import kernels
from exact.verify.certify.kernels import BOUNDED, UNBOUNDED, UNDERFLOW
from exact.verify.certify.stages import LARGEST, Activation, Indices, Stages, span
from exact.verify.certify.staging import Draft, Staging

PAUSE = 2**25
"""Multiplications between looks at the clock, and at Ctrl-C."""
PIECES = 30
"""A curve is bounded on this many pieces of its argument's range. Every other knot helps to pick slopes."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """Every array is [box, ...]. Nothing in it holds for a box that is not `bounded`."""

    stages: Stages
    ends: Doubles
    """[box, lower or upper, variable], noise included."""
    lines: Doubles
    """[box, variable, 4], as `kernels` describes them."""
    noise: Doubles
    """[box, variable]: how far it may be from what its stage gives, exactly, on the values that it reads."""
    states: NDArray[np.int8]

    @property
    def bounded(self) -> NDArray[np.bool_]:
        return np.asarray(self.states == BOUNDED)

    def lowest(self, variables: Indices, rows: Doubles) -> tuple[Doubles, Doubles]:
        """Lower bounds [box, row] on rows·v[variables], and their slopes [box, row, input].

        `rows` is [row, variable] or [box, row, variable], and no variable may come twice.
        """
        assert len(np.unique(variables)) == len(variables)
        rows = np.array(np.broadcast_to(rows, (len(self.ends), *rows.shape[-2:])), float, order="C")
        totals, slopes = np.empty(rows.shape[:2]), np.empty((*rows.shape[:2], self.stages.inputs))
        tables, multipliers = self.stages.tables, np.empty(self.stages.size)
        kernels.lowest_of_rows(tables, self.lines, np.array(variables), rows, totals, slopes, multipliers)
        return np.where(self.bounded[:, None], totals, -np.inf), slopes


def whole_range(stages: Stages, lower: Doubles, upper: Doubles) -> Doubles:
    """`Relaxation.ends` that say nothing but where the inputs [box, input] lie."""
    ends = np.empty((len(lower), 2, stages.size))
    ends[:, 0], ends[:, 1] = -np.inf, np.inf
    ends[:, 0, : stages.inputs], ends[:, 1, : stages.inputs] = lower, upper
    return ends


def relax(stages: Stages, ends: Doubles, steps: int = 0, deadline: float = math.inf) -> Relaxation:
    """Tightens `ends` in place: a `whole_range`, or a larger box's with narrower inputs.

    An activation's argument is bounded backward wherever that matters, with `steps` of optimised slopes.
    With −1, or once `time.monotonic` passes the deadline, it gets an interval only.
    """
    check_float_mode()
    shape = len(ends), stages.size
    arrays = ends, np.zeros((*shape, 4)), np.zeros(shape), np.zeros(len(ends), np.int8)
    found, workspace, start = Relaxation(stages, *arrays), kernels.workspace_for(stages.size), 0
    for curve in (*stages.curves, None):
        stop, cursor = curve.start if curve else stages.size, np.zeros(3, np.int64)
        while cursor[kernels.BOX] < len(ends):
            cursor[kernels.PASSES] = 1 + PAUSE // stages.work
            allowed = steps if time.monotonic() < deadline else -1
            kernels.tighten(stages.tables, arrays, (start, stop), allowed, workspace, cursor)
        if curve:
            _relax_curve(curve, found)
            start = span(curve).stop
    return found


def opening(lines: Doubles, x: Doubles) -> Doubles:
    """How far apart a lower and an upper line are at x."""
    return (lines[..., 2] - lines[..., 0]) * x + lines[..., 3] - lines[..., 1]


def derivative(function: ScalarFunction, x: Interval) -> Interval:
    """Its range over each interval. NaN claims nothing."""
    if function.whole:
        return x.map(lambda end: np.full_like(end, np.nan))
    slope = Interval.of(function.derivative(Formula(Staging(Draft(0), None), x)).value)
    return slope.map(lambda end: np.broadcast_to(end, x.shape))


@quietly
def _relax_curve(curve: Activation, found: Relaxation) -> None:
    assert curve.function
    own, x = span(curve), Interval(found.ends[:, 0, curve.sources], found.ends[:, 1, curve.sources])
    x = x.map(lambda end: np.where(found.bounded[:, None], end, 0.0))
    y = functions.image(curve.function, x)
    noise = _library_noise(curve.function, x, y, curve.floats)
    lines = _lines(curve.function, x)
    size = np.abs(lines[..., ::2]).max(-1) * x.magnitude + np.abs(lines[..., 1::2]).max(-1) + y.magnitude
    spare = noise + found.stages.tables.gamma * (size + noise) + UNDERFLOW
    lines[..., 1] -= spare
    lines[..., 3] += spare
    found.lines[:, own], found.noise[:, own] = lines, spare
    limit = min(curve.floats.accumulate.largest, LARGEST) if curve.floats else LARGEST
    found.states[found.bounded & ~(y.magnitude + spare < limit).all(1)] = UNBOUNDED
    lower, upper, valid = found.ends[:, 0, own], found.ends[:, 1, own], found.bounded[:, None]
    y = y.widen(0.0, noise) if curve.floats else y
    np.maximum(lower, y.lower, out=lower, where=valid)
    np.minimum(upper, y.upper, out=upper, where=valid)


def _library_noise(function: ScalarFunction, x: Interval, y: Interval, floats: Floats | None) -> Any:
    """A library's limit, and then the rounding of its result."""
    if floats is None:
        return 0.0
    unit = summation_of(floats).unit
    error = functions.limit(function, x.magnitude, y.magnitude, floats.accumulate, unit)
    return error + 2 * floats.accumulate.unit_roundoff * (y.magnitude + error) + floats.accumulate.smallest


def _lines(function: ScalarFunction, x: Interval) -> Doubles:
    """[..., 4]: the slope and offset of a line under the function, and of one over it.

    The slopes are those of the sampled convex hull in the middle, where the area between the lines is least.
    Any slope s would do, as the offsets come from the range of g(t) = f(t) − s·t.
    """
    knots = np.linspace(x.lower, x.upper, PIECES + 1, axis=-1)
    knots = np.maximum.accumulate(knots.clip(x.lower[..., None], x.upper[..., None]), -1)
    values = functions.image(function, Interval.of(knots))
    pieces, half = Interval(knots[..., :-1], knots[..., 1:]), PIECES // 2
    left, right = (..., slice(0, half, 2), None), (..., None, slice(half + 1, None, 2))
    chords = (values.lower[right] - values.lower[left]) / (knots[right] - knots[left])
    middles = values.lower[left] + chords * ((x.lower / 2 + x.upper / 2)[..., None, None] - knots[left])
    chords, middles = (np.nan_to_num(a, posinf=0, neginf=0).reshape(*x.shape, -1) for a in (chords, middles))
    slopes, ranges, width = derivative(function, pieces), functions.image(function, pieces), np.diff(knots)
    found = []
    for sign in 1, -1:  # a line over f is one under −f
        slope = sign * np.take_along_axis(chords, (sign * middles).argmin(-1)[..., None], -1)
        at_knots, on_pieces = (ends.lower if sign > 0 else -ends.upper for ends in (values, ranges))
        least, most = (slopes.lower, slopes.upper) if sign > 0 else (-slopes.upper, -slopes.lower)
        g = at_knots - slope * knots
        # On a piece, g falls from its start by at most `fall` and from its end by at most `rise`. So it lies
        # above both of two lines, and hence above any mean of them, and that is least at an end.
        fall, rise = (width * np.maximum(end, 0) for end in (slope - least, most - slope))
        share = np.nan_to_num(rise / (fall + rise), nan=0.5)
        mean = share * g[..., :-1] + (1 - share) * g[..., 1:] - np.maximum(share * fall, (1 - share) * rise)
        plain = on_pieces - np.maximum(slope * pieces.lower, slope * pieces.upper)
        size = np.abs(slope) * pieces.magnitude + ranges.magnitude  # under 8 roundings of such terms each
        offset = np.fmax(mean - 16 * EPSILON * (size + fall + rise), plain - 16 * EPSILON * size).min(-1)
        found += [sign * slope[..., 0], sign * offset]
    return np.stack(found, -1)
