"""The published update as a float recipe computes it, and where its decisions leave the exact ones.

The overlaps are the recipe's `dot`. Then X = o − ξV, X ± ξ, each F and each Y are rounded once in the
accumulator's format, and the recipe's order sums the Y. A NaN is not below zero, so it hits.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.floats.cores import CORES
from exact.formats import Format
from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.core import Core
from exact.hopfield.functions import Exponential, Function, Power
from exact.hopfield.layout import Neuron
from exact.hopfield.numbers import Number
from exact.rational import array
from exact.records import Outcome, Record
from exact.threads import spans

Cause: TypeAlias = Literal["overflow", "broken tie", "underflow", "absorption"]
CAUSES: tuple[Cause, ...] = ("overflow", "broken tie", "underflow", "absorption")

_LISTED = 50


@dataclass(frozen=True)
class Difference(Record, subject="hopfield"):
    state: int
    neuron: Neuron
    cause: Cause
    exact: Number
    observed: float


@dataclass(frozen=True, eq=False)
class RoundedUpdate(Record, subject="hopfield"):
    """One lockstep update of each state, in floats and exactly.

    A cause is `overflow` if a number on the way to the field reached the end of its format's range; or else
    `broken tie` if the exact field is 0, `underflow` if every F rounded to 0, and otherwise `absorption`.
    """

    floats: Floats
    decisions: int
    overflowed: int
    """How many fields met an overflow, whether or not their decision changed."""
    places: NDArray[np.int64]
    """Each decision that differs: the state, the neuron in reading order, and an index of CAUSES."""
    differences: tuple[Difference, ...]
    """The first 50 of each cause, with their fields."""

    @property
    def causes(self) -> dict[Cause, int]:
        counts = np.bincount(self.places[:, 2], minlength=len(CAUSES)).tolist()
        return {cause: count for cause, count in zip(CAUSES, counts, strict=True) if count}

    @property
    def outcome(self) -> Outcome:
        return "fails" if len(self.places) or self.overflowed else "holds"


def decisions(core: Core, states: Signs, recipe: Floats | str) -> Signs:
    result = np.empty_like(states)
    for s, (fields, _, _) in enumerate(_fields(core, states, Floats.of(recipe))):
        result[s] = _decide(fields, states[s], core.tie)
    return result


def compare(core: Core, states: Signs, recipe: Floats | str) -> RoundedUpdate:
    floats, signs = Floats.of(recipe).restarted(), core.signs(states)
    overflowed, places = 0, [np.empty((0, 3), np.int64)]
    listed: list[list[Difference]] = [[] for _ in CAUSES]
    for s, (fields, overflows, underflow) in enumerate(_fields(core, states, floats.restarted())):
        state = states[s]
        overflowed += int(overflows.sum())
        neurons = np.flatnonzero(_decide(fields, state, core.tie) != rule.decide(signs[s], state, core.tie))
        causes = np.select([overflows[neurons], signs[s, neurons] == 0], [0, 1], 2 if underflow else 3)
        places.append(np.stack([np.full(len(neurons), s), neurons, causes], axis=1))
        for number, (cause, found) in enumerate(zip(CAUSES, listed, strict=True)):
            if shown := neurons[causes == number][: _LISTED - len(found)].tolist():
                (overlaps,) = core.patterns.overlaps(state[None])
                for i in shown:
                    field = int(state[i]) * core.margin(overlaps, state, i)
                    found.append(Difference(s, core.layout.name(i), cause, field, float(fields[i])))
    differences = tuple(difference for found in listed for difference in found)
    return RoundedUpdate(floats, states.size, overflowed, np.concatenate(places), differences)


def _decide(fields: Doubles, state: Signs, tie: rule.Tie) -> Any:
    return rule.decide(np.where(fields < 0, -1, fields != 0), state, tie)


def _fields(core: Core, states: Signs, floats: Floats) -> Iterator[tuple[Doubles, NDArray[np.bool_], bool]]:
    """For each state: the fields, which of them met an overflow, and whether every F rounded to zero."""
    patterns = core.patterns
    # A vote depends only on the overlap, on V and on ξ, so a table as [V, memory, ξ] holds them all.
    v, xi = np.array([-1.0, 1.0]).reshape(2, 1, 1), np.array([-1.0, 1.0])
    for span in spans(len(states), 2**18 // patterns.count):
        lifted = floats.lift(states[span].astype(np.float32))
        overlaps, stops = _summed(floats, methodcaller("dot", lifted, patterns.exact))
        levels, level_of = np.unique(np.asarray(overlaps, np.float64), return_inverse=True)
        level_of = level_of.reshape(-1, patterns.count)
        x = floats.add(levels[:, None], -v * xi)
        up, down = (_apply(core.function, floats.add(x, side * xi), floats) for side in (1, -1))
        votes = np.asarray(floats.add(up, floats.negate(down)))
        at_end = np.any([_at_end(part, floats.accumulate.largest) for part in (up, down, votes)], axis=0)
        at_end |= _at_end(levels[:, None], floats.output.largest)
        vanished = (np.asarray(up, np.float64) == 0) & (np.asarray(down, np.float64) == 0)
        for state, own, clamped in zip(states[span], level_of, stops, strict=True):
            fields, overflows = np.empty(len(state)), np.full(len(state), clamped.any())
            for side, rows in enumerate((state < 0, state > 0)):
                if rows.any():
                    misses = patterns.columns[rows] >> 1
                    sums, stopped = _summed(floats, methodcaller("sum", _choose(votes[side, own], misses)))
                    fields[rows] = floats.store(sums)
                    overflows[rows] |= stopped
                    if (ends := at_end[side, own]).any():
                        overflows[rows] |= ends.all(axis=1).any() or _choose(ends, misses).any(axis=1)
            overflows |= _at_end(fields, min(floats.output.largest, floats.accumulate.largest))
            yield fields, overflows, bool(vanished[:, own].all())


def _summed(floats: Floats, add: Callable[[Floats], Any]) -> tuple[Any, NDArray[np.bool_]]:
    """The sums, and which of them changed because a partial sum stopped at the largest number.

    That can leave no trace in the result, so they are added again with more room for the exponent.
    """
    call, own = floats.for_one_call(), floats.accumulate
    sums = add(call)
    stops = own.overflow == "saturate" or not floats.rounding.startswith("nearest")
    if not stops or any(core in floats.order.text for core in CORES):  # a core overflows to infinity
        return sums, np.zeros(sums.shape, bool)
    roomy = Format.custom(own.precision, own.emin, 1023).variant(subnormals=own.subnormals)
    free = add(call.derived(accumulate=roomy))
    return sums, np.asarray(sums, np.float64) != np.asarray(free, np.float64)


def _choose(pairs: NDArray[Any], misses: Signs) -> NDArray[Any]:
    """For each neuron and memory, the first of its pair where `misses` is −1 and the second where it is 0.

    Masking the bits is several times as fast as `numpy.where`, which branches.
    """
    first, second = np.ascontiguousarray(pairs.T).view(f"i{pairs.itemsize}")
    chosen: NDArray[Any] = misses & (first ^ second)
    chosen ^= second
    return chosen.view(pairs.dtype)


def _at_end(values: Any, largest: float) -> NDArray[np.bool_]:
    """An overflow gives infinity, NaN or the largest number, by the format and the rounding."""
    return ~(np.abs(np.asarray(values, np.float64)) < largest)


def _apply(function: Function, x: Any, floats: Floats) -> Any:
    if isinstance(function, Power):
        return floats.power(floats.maximum(x, array(0)) if function.rectified else x, array(function.degree))
    if isinstance(function, Exponential):
        return floats.apply("exp", x if function.beta == 1 else floats.multiply(x, array(function.beta)))
    points = np.asarray(x, np.float64)
    finite = np.isfinite(points)
    values = array([function(int(point)) for point in points[finite]])
    points[finite] = floats.add(values, array(0))
    return points
