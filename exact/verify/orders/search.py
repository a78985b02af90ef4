"""Extreme orders for one sum: the true ones where it is short, and a directed search's where it is long."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats, Order
from exact.floats.order import SIMPLE_ORDERS
from exact.formats import widen
from exact.formats.rounding import mode_of
from exact.formats.rule import row_of
from exact.verify.orders import kernels
from exact.verify.orders.kernels import GREATEST, LEAST, NAN
from exact.verify.orders.records import Reached

MOST_EXHAUSTIVE_TERMS = 20
"""The recursion visits 3^n / 2 splits."""
MOST_ENUMERATED_TERMS = 16
MOST_DIRECTED_TERMS = 2**17

SAMPLES = 32
FIXED = tuple(map(Order, [*SIMPLE_ORDERS, "lanes:2", "lanes:4", "lanes:8"]))
NAMED = (*FIXED, *map(Order, ["lanes:16", "split:2", "split:4", "ascending", "descending"]))


@dataclass(frozen=True, eq=False)
class Sum:
    """bias + x·w, with the operands as the recipe rounds them."""

    floats: Floats
    x: NDArray[np.float64]
    w: NDArray[np.float64]
    bias: NDArray[np.float64] | None

    @staticmethod
    def of(floats: Floats, x: Any, w: Any, bias: Any) -> "Sum":
        call = floats.restarted().for_one_call()  # as the recipe's first `dot` would round them
        x, w = (call.working(a, floats.format).astype(np.float64) for a in (x, w))
        own = None if bias is None else call.working(bias, floats.accumulate).astype(np.float64).reshape(1)
        return Sum(floats, x, w, own)

    @cached_property
    def _stored(self) -> list[NDArray[Any]]:
        """In the format's own dtype, which the engine need not round again for each order."""
        return [self.floats.lift(self.x), self.floats.lift(self.w[None])]

    def under(self, recipe: Floats) -> Reached:
        x, w = self._stored
        return Reached(float(recipe.restarted().dot(x, w, self.bias).item()), recipe)

    def reach(self, order: Order) -> Reached:
        return self.under(replace(self.floats, order=order))

    @property
    def leaves(self) -> list[int | str]:
        """A bias is one more term, unless it comes after the cast."""
        return [*range(len(self.x)), *["bias"] * (self.bias is not None and self.floats.bias != "after")]

    @property
    def factors(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each leaf."""
        if self.bias is None or self.floats.bias == "after":
            return self.x.copy(), self.w.copy()
        return np.append(self.x, self.bias), np.append(self.w, 1.0)


def exhaustive(total: Sum) -> tuple[Reached, Reached, Reached | None] | None:
    """The least and the greatest result over all trees, and a NaN if there is one. None if not proved."""
    floats, n = total.floats, len(total.leaves)
    if n > MOST_EXHAUSTIVE_TERMS or floats.stochastic:
        return None
    format, fusing = floats.accumulate, (1 << len(total.x)) - 1 if floats.fma else 0
    given = (*total.factors, fusing, row_of(format), mode_of(floats.rounding))
    choice: NDArray[Any] = np.zeros((1 << n, 3), np.int64)
    states = [LEAST, GREATEST, NAN]
    if not kernels.monotone(*given, np.zeros((2, 1 << n)), choice):
        if format.dtype.itemsize > 1 or n > MOST_ENUMERATED_TERMS:
            return None
        codes = widen(np.arange(256, dtype=np.uint8).view(format.dtype)).astype(np.float64)
        values = np.append(np.unique(codes[np.isfinite(codes)]), np.nan)
        choice = np.zeros((1 << n, len(values)), np.uint32)
        kernels.reachable(*given, values, choice)
        numbers = np.flatnonzero(choice[-1, :-1]).tolist() or [0]
        states = [numbers[0], numbers[-1], len(values) - 1]

    def tree(subset: int, state: int) -> object:
        if not subset & (subset - 1):
            return total.leaves[subset.bit_length() - 1]
        packed = int(choice[subset, state] or choice[subset, -1])  # a part may have no result but NaN
        return tree(subset ^ packed >> 16, packed & 255), tree(packed >> 16, packed >> 8 & 255)

    least, greatest, nan = (
        total.reach(Order.tree(tree((1 << n) - 1, state))) if n == 1 or choice[-1, state] else None
        for state in states
    )
    if least is None or greatest is None:
        return None if nan is None else (nan, nan, nan)
    if n > 1 and np.isnan([least.value, greatest.value]).any():
        return None  # the output cast made a NaN, so it is not monotone
    return least, greatest, nan if nan and np.isnan(nan.value) else None


def directed(total: Sum, sign: int) -> Order | None:
    """An order whose roundings mostly err in the direction of `sign`.

    A rounding can err by half an ulp of the running total, so the terms of one sign go first, largest first,
    and the others then take the total down as slowly as they can.
    """
    floats, leaves = total.floats, total.leaves
    if len(leaves) > MOST_DIRECTED_TERMS or floats.rounding == "stochastic":
        return None
    terms = floats.working(np.multiply(*total.factors), floats.accumulate).astype(np.float64)
    falling = np.argsort(-abs(terms), kind="stable")
    positive, others = falling[terms[falling] > 0], falling[~(terms[falling] > 0)]
    row, mode, tries = row_of(floats.accumulate), mode_of(floats.rounding), []
    for sequence in (np.append(positive, others[::-1]), np.append(others, positive[::-1]), falling):
        for least_gain in (0.0, floats.accumulate.unit_roundoff / 4):
            ends_run = np.zeros(len(terms), np.bool_)
            result = sign * kernels.direct(terms[sequence], float(sign), least_gain, row, mode, ends_run)
            tries.append((-np.inf if np.isnan(result) else result, sequence, ends_run))
    _, sequence, ends_run = max(tries, key=lambda attempt: attempt[0])
    runs: list[list[int | str]] = [[]]
    for term, ends in zip(sequence.tolist(), ends_run.tolist(), strict=True):
        runs[-1].append(leaves[term])
        if ends:
            runs.append([])
    return Order.tree(runs[:-1])


def split_by_sign(total: Sum) -> Order | None:
    """The positive terms and the negative ones apart, which is the way to ∞ − ∞."""
    if len(leaves := total.leaves) > MOST_DIRECTED_TERMS:
        return None
    positive = np.multiply(*total.factors) > 0
    sides = ([leaves[i] for i in np.flatnonzero(side)] for side in (positive, ~positive))
    return Order.tree([side for side in sides if side])


def sampled(floats: Floats, samples: int, seed: int) -> list[Floats]:
    """Random trees. Under stochastic rounding each has its own draws as well."""
    seeds = [(seed * samples + i) % 2**63 for i in range(samples)]
    own = floats.rounding == "stochastic"
    return [replace(floats, order=Order.of(f"random:{s}"), seed=s if own else floats.seed) for s in seeds]
