"""Which memories are fixed points, by what margin, the lowest degree that holds all, and how many fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from operator import mul
from typing import Literal, TypeAlias

import numpy as np
from flint import arb
from numpy.typing import NDArray

from exact.arguments import checked_seed, whole_number
from exact.errors import ExactError, LimitError
from exact.hopfield import rule
from exact.hopfield.core import Core
from exact.hopfield.functions import MOST_DEGREE, Power, checked_degree, function_of
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.numbers import Number, sign
from exact.hopfield.patterns import Patterns
from exact.precision import working_precision
from exact.records import Record

Pair: TypeAlias = tuple[int, int]
Status: TypeAlias = Literal["strict", "by ties", "not fixed"]
MOST_CELLS, TESTED = 2**25, 200


@dataclass(frozen=True)
class Hold(Record, subject="hopfield"):
    """How firmly one memory is held: the least value × field over its neurons, and the first that has it."""

    status: Status
    margin: Number
    neuron: Neuron


@dataclass(frozen=True)
class LowestDegree(Record, subject="hopfield"):
    """The lowest degree at which every memory is a strict fixed point, or None if there is none."""

    degree: int | None
    pairs: tuple[Pair, ...]
    """What prevents it: two memories one neuron apart. For the plain polynomial it may instead be two
    opposite memories, which no odd degree holds, and two that agree in one neuron, which no even one does."""
    predicted: int | None
    """The lowest degree at which the capacity formula allows this many random memories, if any does."""


@dataclass(frozen=True)
class Stability(Record, subject="hopfield"):
    holds: tuple[Hold, ...]
    capacity: int | None
    """The formula's number of random memories, where F has a degree."""
    lowest: LowestDegree
    """Among plain polynomials if F is one, and otherwise among rectified ones."""

    @property
    def strict(self) -> tuple[int, ...]:
        return tuple(i for i, hold in enumerate(self.holds) if hold.status == "strict")

    @property
    def fixed(self) -> tuple[int, ...]:
        """The strict fixed points, and those that the tie rule holds."""
        return tuple(i for i, hold in enumerate(self.holds) if hold.status != "not fixed")


def capacity(neurons: int, degree: int) -> int:
    """⌊N^(n−1) / (2·(2n−3)!!·ln N)⌋: how many random memories are recalled without error, for large N."""
    neurons, degree = whole_number(neurons, "the number of neurons", 2), checked_degree(degree)
    above, below = neurons ** (degree - 1), 2 * math.prod(range(2 * degree - 3, 0, -2))
    bits = 64 + max(above.bit_length() - below.bit_length(), 0)
    while True:  # ln N is irrational, so the quotient is never whole
        with working_precision(bits):
            floor = (arb(above) / below / arb(neurons).log()).floor().unique_fmpz()
        if floor is not None:
            return int(floor)
        bits *= 2


def stability(core: Core) -> Stability:
    memories, function = core.patterns.signs, core.function
    holds = []
    for span, overlaps in core.patterns.slices(memories):
        states = memories[span]
        for o, state, (margin, i) in zip(overlaps, states, core.weakest(overlaps, states), strict=True):
            status: Status = "strict" if sign(margin) > 0 else "not fixed"
            if not margin:
                (signs,) = core.signs_at(o[None], state[None], slice(None))
                status = "by ties" if (rule.decide(signs, state, core.tie) == state).all() else status
            holds.append(Hold(status, margin, core.layout.name(i)))
    neurons = core.patterns.neurons
    formula = capacity(neurons, function.degree) if isinstance(function, Power) and neurons > 1 else None
    held = all(hold.status == "strict" for hold in holds)
    return Stability(tuple(holds), formula, lowest_degree(core, held))


def lowest_degree(core: Core, held: bool = False) -> LowestDegree:
    """Holding is not monotone in the degree, so every degree below the answer is shown to fail.

    `held`: its own F is known to hold every memory strictly, so there is no obstacle to look for.
    """
    patterns = core.patterns
    rectified = not isinstance(core.function, Power) or core.function.rectified
    predicted = _predicted(patterns)
    if not held and (pairs := _obstacles(patterns, rectified)):
        return LowestDegree(None, pairs, predicted)
    everyone = np.arange(patterns.count)
    degree, suspects = 1, everyone[:0]
    while degree <= MOST_DEGREE:
        if held and isinstance(core.function, Power) and degree == core.function.degree:
            return LowestDegree(degree, (), predicted)
        trial = Core(patterns, Power(degree, rectified), core.tie)
        if not len(suspects := _unheld(trial, suspects)) and not len(suspects := _unheld(trial, everyone)):
            return LowestDegree(degree, (), predicted)
        # One weak neuron usually rules out the next degrees too, for a few multiplications each.
        state = patterns.signs[suspects[:1]]
        overlaps = patterns.overlaps(state)
        ((_, neuron),) = trial.weakest(overlaps, state)
        xs, counts = trial.margin_terms(overlaps[0], state[0], neuron)
        terms = list(map(mul, counts, map(trial.function, xs)))
        while degree <= MOST_DEGREE and sum(terms) <= 0:
            degree, terms = degree + 1, list(map(mul, terms, xs))
    raise LimitError(
        f"no degree up to the limit of {MOST_DEGREE} holds these memories; drop the closest ones"
    )


def _unheld(core: Core, among: NDArray[np.intp]) -> NDArray[np.intp]:
    """Those of these memories that are not strict fixed points, as far as the first slice that has any."""
    states = core.patterns.signs[among]
    for span, overlaps in core.patterns.slices(states):
        wrong = np.count_nonzero(core.signs_at(overlaps, states[span], slice(None)) != states[span], axis=1)
        if wrong.any():
            return among[span][np.argsort(-wrong, kind="stable")[: np.count_nonzero(wrong)]]
    return among[:0]


def _obstacles(patterns: Patterns, rectified: bool) -> tuple[Pair, ...]:
    """A strict fixed point has less energy than each neighbour, so two neighbours cannot both be one.

    With x^n the energy of −V is (−1)^n times that of V, which gives the other two obstacles. Without any,
    N^n has a positive coefficient in every margin for n of some parity, so a high enough degree holds.
    """
    n = patterns.neurons
    found: dict[int, Pair] = {}
    for span, overlaps in patterns.slices(patterns.signs):
        for overlap in (n - 2,) if rectified else (n - 2, -n, 2 - n):
            if overlap not in found and len(places := np.argwhere(overlaps == overlap)):
                found[overlap] = (span.start + int(places[0, 0]), int(places[0, 1]))
        if n - 2 in found:
            return (found[n - 2],)
    return (found[-n], found[2 - n]) if -n in found and 2 - n in found else ()


def _predicted(patterns: Patterns) -> int | None:
    """The formula grows by N/(2n − 1) from one degree to the next, so it peaks near N/2."""
    degrees = range(1, min(patterns.neurons // 2 + 2, MOST_DEGREE)) if patterns.neurons > 1 else ()
    return next((n for n in degrees if capacity(patterns.neurons, n) >= patterns.count), None)


@dataclass(frozen=True)
class CapacityCurve(Record, subject="retrieval"):
    formula: str
    neurons: tuple[int, ...]
    measured: tuple[int, ...]
    """For each number of neurons, how many random memories there are when half are strict fixed points."""
    predicted: tuple[int, ...]


def capacity_curve(
    neurons: Iterable[int] = (16, 32, 64, 128),
    degree: int | None = None,
    *,
    function: str = "rectified",
    seed: int = 0,
) -> CapacityCurve:
    """Found by bisection, to within 2%. Each count is tried on about 200 memories, so it is an estimate."""
    if not isinstance(power := function_of(function, degree, None), Power):
        raise ExactError("the capacity formula is for polynomials; give rectified or polynomial")
    if not isinstance(neurons, Iterable) or not (sizes := {whole_number(n, "neurons", 2) for n in neurons}):
        raise ExactError(f"neurons is {neurons!r:.80}; give a list of sizes, such as [16, 32, 64]")
    predicted = {n: capacity(n, power.degree) for n in sorted(sizes)}
    for n, count in predicted.items():
        _check_size(n, 2 * count)
    measured = (_half_held(n, count, power, checked_seed(seed)) for n, count in predicted.items())
    return CapacityCurve(power.formula, tuple(predicted), tuple(measured), tuple(predicted.values()))


def _half_held(neurons: int, guess: int, power: Power, seed: int) -> int:
    def holds(count: int) -> bool:
        _check_size(neurons, count)
        random, held = np.random.default_rng([seed, neurons, count]), []
        for _ in range(-(-TESTED // count)):
            signs = random.integers(2, size=(count, neurons), dtype=np.int8) * np.int8(2) - np.int8(1)
            core, tested = Core(Patterns(signs, Layout(neurons)), power, "hit"), signs[:TESTED]
            held += (core.signs(tested) == tested).all(1).tolist()
        return 2 * sum(held) >= len(held)

    low, high = 0, max(guess, 1)
    while holds(high):
        low, high = high, 2 * high
    while high - low > max(1, low // 50):
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _check_size(neurons: int, count: int) -> None:
    if max(count, TESTED) * neurons > MOST_CELLS:
        raise LimitError(f"the memories pass {MOST_CELLS:,} cells; use fewer neurons, or a lower degree")
