"""How many random memories are held, measured with exact signs, beside what the formula allows."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from exact.arguments import checked_seed, whole_number
from exact.errors import ExactError, LimitError
from exact.hopfield.core import Core
from exact.hopfield.functions import Power, function_of
from exact.hopfield.layout import Layout
from exact.hopfield.patterns import Patterns
from exact.hopfield.stability import capacity
from exact.records import Record

MOST_CELLS, TESTED = 2**25, 200


@dataclass(frozen=True)
class CapacityCurve(Record, subject="retrieval"):
    formula: str
    neurons: tuple[int, ...]
    measured: tuple[int, ...]
    """For each number of neurons, how many random memories there are when half are strict fixed points."""
    predicted: tuple[int, ...]


def capacity_curve(
    neurons: Iterable[int] = (16, 32, 64, 128), degree: int = 3, *, function: str = "rectified", seed: int = 0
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
        raise LimitError(
            f"the memories that {neurons:,} neurons hold are past the limit of {MOST_CELLS:,} cells; "
            "use fewer neurons, or a lower degree"
        )
