"""A memory on rows of ±1. Every sign, margin and energy that it gives is exact.

Two matrix products estimate all the fields with a rigorous error bound, and the few signs that the bound
leaves open are settled in exact numbers. Work space grows with states × (memories + neurons), a slice of
the states at a time.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import LimitError
from exact.nets.hopfield import rule
from exact.nets.hopfield.cells import Signs
from exact.nets.hopfield.functions import Function
from exact.nets.hopfield.layout import Layout
from exact.nets.hopfield.numbers import Number, sign, split
from exact.threads import spans

Overlaps: TypeAlias = NDArray[np.int32]
Doubles: TypeAlias = NDArray[np.float64]

MOST_NEURONS = 2**24
"""Up to here float32 holds every partial sum of an overlap."""

_SLICE = 2**21
_NO_EXPONENT = -(2**60)


class Patterns:
    """The memories, with the copies that BLAS reads. Memories that differ only in F share one."""

    def __init__(self, signs: Signs, layout: Layout) -> None:
        self.signs, self.layout = signs, layout
        self.count, self.neurons = signs.shape
        if self.neurons > MOST_NEURONS:
            raise LimitError(f"{self.neurons} neurons are past the limit of {MOST_NEURONS}; use fewer")

    @cached_property
    def columns(self) -> Signs:
        """A row for each neuron."""
        return np.ascontiguousarray(self.signs.T)

    @cached_property
    def doubles(self) -> Doubles:
        return self.columns.astype(np.float64)

    @cached_property
    def _singles(self) -> NDArray[np.float32]:
        return self.columns.astype(np.float32)

    def overlaps(self, states: Signs) -> Overlaps:
        return (states.astype(np.float32) @ self._singles).astype(np.int32)

    def slices(self, states: Signs) -> Iterator[tuple[slice, Overlaps]]:
        for span in spans(len(states), _SLICE // max(self.count, self.neurons)):
            yield span, self.overlaps(states[span])


class Core:
    def __init__(self, patterns: Patterns, function: Function, tie: rule.Tie) -> None:
        self.patterns, self.function, self.tie = patterns, function, tie
        self.layout = patterns.layout
        self._weights: dict[int, tuple[float, float, int, bool]] = {}

    def signs(self, states: Signs) -> Signs:
        """The sign of every field of every state."""
        signs = np.empty_like(states)
        for span, overlaps in self.patterns.slices(states):
            signs[span] = self.signs_at(overlaps, states[span], slice(None))
        return signs

    def signs_at(self, overlaps: Overlaps, states: Signs, neurons: Any) -> Signs:
        """The same for some neurons (a slice or an index array) of states whose overlaps are known."""
        fields, bound = self._estimate(overlaps, states, neurons)
        signs = np.asarray((fields > 0).view(np.int8) - (fields < 0).view(np.int8))
        if bound.any() and (unsure := np.abs(fields, out=fields) < bound).any():
            indices = np.arange(self.patterns.neurons)[neurons]
            for s, i in zip(*np.nonzero(unsure), strict=True):
                signs[s, i] = states[s, indices[i]] * sign(self.margin(overlaps[s], states[s], indices[i]))
        return signs

    def energy(self, overlaps: Overlaps) -> Number:
        return rule.energy(lambda o: self.function.total(self._terms(self._tally(o))), overlaps)

    def margin(self, overlaps: Overlaps, state: Signs, neuron: int) -> Number:
        """The neuron's value times its field: positive where the field holds it as it is."""
        return self.function.total(self.margin_terms(overlaps, state, neuron))

    def margin_terms(self, overlaps: Overlaps, state: Signs, neuron: int) -> list[tuple[int, int]]:
        """The margin as terms of (x, count), whatever F is: it is the energy that a flip would cost."""
        after = rule.flipped(overlaps, state[neuron], self.patterns.columns[neuron])
        return self._terms(self._tally(overlaps) - self._tally(after))

    def weakest(self, overlaps: Overlaps, states: Signs) -> Iterator[tuple[Number, int]]:
        """Each state's least margin, and the first neuron that has it."""
        # A memory that equals the state adds the same to every margin, and would drown the differences.
        fields, bound = self._estimate(overlaps, states, slice(None), skip_equal=True)
        margins = fields * states
        close = margins <= margins.min(axis=1, keepdims=True) + 2 * bound
        for o, state, near, inexact in zip(overlaps, states, close, bound[:, 0], strict=True):
            # Neurons have equal margins if the same memories disagree with the state there.
            distinct: dict[bytes, int] = {}
            for i in np.flatnonzero(near)[: None if inexact else 1].tolist():
                distinct.setdefault((self.patterns.columns[i] * state[i]).tobytes(), i)
            yield min((self.margin(o, state, i), i) for i in distinct.values())

    def _tally(self, overlaps: Overlaps) -> NDArray[np.intp]:
        """How many memories lie at each level, where level k is the overlap 2k − neurons."""
        return np.bincount((overlaps + self.patterns.neurons) >> 1, minlength=self.patterns.neurons + 1)

    def _terms(self, tally: NDArray[np.intp]) -> list[tuple[int, int]]:
        (levels,) = tally.nonzero()
        return list(zip((2 * levels - self.patterns.neurons).tolist(), tally[levels].tolist(), strict=True))

    def _weight(self, overlap: int) -> tuple[float, float, int, bool]:
        """`rule.weights` as two floats below 1 with a shared exponent, and whether both are integers."""
        if overlap not in self._weights:
            exact = rule.weights(self.function.within(self.patterns.neurons), overlap)
            parts = [split(w) for w in exact]
            top = max((e for m, e in parts if m), default=_NO_EXPONENT)
            a, b = (m and m * 2.0 ** max(e - top, -200) for m, e in parts)
            self._weights[overlap] = a, b, top, all(isinstance(w, int) for w in exact)
        return self._weights[overlap]

    def _estimate(
        self, overlaps: Overlaps, states: Signs, neurons: Any, skip_equal: bool = False
    ) -> tuple[Doubles, Doubles]:
        """Each state's fields times a power of two of its own, and a strict bound on their errors, or 0."""
        least = int(overlaps.min())
        width = (int(overlaps.max()) - least) // 2 + 1
        cells = ((overlaps - least) >> 1) + np.arange(0, len(states) * width, width)[:, None]
        tally = np.bincount(cells.ravel(), minlength=len(states) * width).reshape(-1, width)
        if skip_equal and least + 2 * (width - 1) == self.patterns.neurons:
            tally[:, -1] = 0
        (levels,) = tally.any(axis=0).nonzero()
        tally = tally[:, levels]
        table = np.array([self._weight(o) for o in (least + 2 * levels).tolist()]).reshape(-1, 4)
        exponents = np.where(tally, table[:, 2], _NO_EXPONENT)
        top = exponents.max(axis=1, keepdims=True, initial=_NO_EXPONENT)
        # Scales stop at 2^−200 here and in `_weight`, which keeps subnormals out of BLAS.
        scale = np.ldexp(np.minimum(tally, 1.0), np.maximum(exponents - top, -200).astype(np.int32))
        a = np.zeros((len(states), width))
        a[:, levels] = scale * table[:, 0]
        fields = a.ravel().take(cells) @ self.patterns.doubles[neurons].T
        scale *= tally
        fields += states[:, neurons] * (scale @ table[:, 1:2])
        mass = scale @ np.abs(table[:, :2]).sum(axis=1, keepdims=True)
        # Each weight is within 2^−52 of its value, or 2^−199 where a scale stopped, and mass is 0 or at
        # least 1/2. In any order, with or without FMA, a term meets at most count + 1 roundings of 2^−53.
        # The bound is twice all that. Integers whose sizes sum to less than 2^53 never round at all.
        exact = table[:, 3].all() & (np.ldexp(mass, np.clip(top, 0, 64).astype(np.int32)) < 2.0**52)
        return fields, np.where(exact, 0.0, mass * (self.patterns.count + 4) * 2.0**-52)
