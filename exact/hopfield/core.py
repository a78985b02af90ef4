"""A memory on rows of ±1. Every sign, margin and energy that it gives is exact.

Two matrix products estimate all the fields with a rigorous error bound, in float32 and then, where that
leaves many signs open, in float64. The rest are settled in exact numbers. Work space grows with
states × (memories + neurons), a slice of the states at a time.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.frozen import Frozen
from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.estimates import Estimator
from exact.hopfield.functions import Function, Power
from exact.hopfield.numbers import Number, sign
from exact.hopfield.patterns import Overlaps, Patterns

_FEW_PRODUCTS = 2**20
"""Below this, the calls cost more than the matrix products."""


class Core(Frozen):
    def __init__(self, patterns: Patterns, function: Function, tie: rule.Tie) -> None:
        self.patterns, self.function, self.tie = patterns, function, tie
        self.layout = patterns.layout
        self._estimator = Estimator(patterns, function)

    def signs(self, states: Signs) -> Signs:
        """The sign of every field of every state."""
        signs = np.empty_like(states)
        for span, overlaps in self.patterns.slices(states):
            signs[span] = self.signs_at(overlaps, states[span], slice(None))
        return signs

    def signs_at(self, overlaps: Overlaps, states: Signs, neurons: Any) -> Signs:
        """The same for some neurons (a slice or an index array) of states whose overlaps are known."""
        few = overlaps.size * states[0, neurons].size < _FEW_PRODUCTS
        if few and (exact := self._estimator.exact_fields(overlaps, states, neurons)) is not None:
            return np.sign(exact).astype(np.int8)
        signs, unsure = self._estimated(overlaps, states, neurons, np.float64 if few else np.float32)
        if not few and len(rows := np.flatnonzero(unsure.sum(axis=1) > 2)):
            signs[rows], unsure[rows] = self._estimated(overlaps[rows], states[rows], neurons, np.float64)
        if unsure.any():
            indices = np.arange(self.patterns.neurons)[neurons]
            for s in np.flatnonzero(unsure.any(axis=1)):
                own = indices[unsure[s]]
                twins = _twins(own, self._agreements(overlaps[s], states[s], own)[1])
                found = {i: sign(self.margin(overlaps[s], states[s], i)) for i in set(twins)}
                signs[s, unsure[s]] = states[s, own] * [found[i] for i in twins]
        return signs

    def completed(self, cues: Signs) -> Signs:
        """Each 0, an unknown cell, takes the sign of the field from the known ones. No value can be kept."""
        estimator, states = Estimator(self.patterns, self.function, rule.cue_weights), cues.copy()
        hits = np.ones(self.patterns.neurons, np.int8)
        for state in states:  # one by one, as the estimator needs overlaps of one parity
            overlaps, unknown = self.patterns.overlaps(state[None]), state == 0
            (fields,), bound = estimator.fields(overlaps, state[None], slice(None), np.float64)
            for i in np.flatnonzero(unknown & (np.abs(fields) < bound[0])):
                fields[i] = sign(self.margin(overlaps[0] + self.patterns.columns[i], hits, int(i)))
            state[unknown] = rule.decide(np.sign(fields[unknown]), 1, self.tie)
        return states

    def energy(self, overlaps: Overlaps) -> Number:
        return rule.energy(lambda o: self.function.total(*_terms(o)), overlaps)

    def margin(self, overlaps: Overlaps, state: Signs, neuron: int) -> Number:
        """The neuron's value times its field: positive where the field holds it as it is."""
        return self.function.total(*self.margin_terms(overlaps, state, neuron))

    def margin_terms(self, overlaps: Overlaps, state: Signs, neuron: int) -> tuple[list[int], list[int]]:
        """The x and the counts of the margin Σ count·F(x): it is the energy that a flip would cost."""
        after = rule.flipped(overlaps, state[neuron], self.patterns.columns[neuron])
        return _terms(overlaps, after)

    def weakest(self, overlaps: Overlaps, states: Signs) -> Iterator[tuple[Number, int]]:
        """Each state's least margin, and the first neuron that has it."""
        # In a steep F one memory outweighs the rest, and float32 would leave half the neurons tied.
        dtype = np.float32 if isinstance(self.function, Power) and self.function.degree <= 8 else np.float64
        # A memory that equals the state adds the same to every margin, and would drown the differences.
        fields, bounds = self._estimator.fields(overlaps, states, slice(None), dtype, skip_equal=True)
        margins = fields * states
        close = margins <= margins.min(axis=1, keepdims=True) + 2 * bounds
        for o, state, near, bound in zip(overlaps, states, close, bounds[:, 0], strict=True):
            neurons = np.flatnonzero(near)
            candidates = [int(neurons[0])]
            if bound and len(neurons) > 1:
                levels, agreements = self._agreements(o, state, neurons)
                kept = self._estimator.may_be_least(levels, agreements)
                candidates = _twins(neurons[kept], agreements[kept])
            yield min((self.margin(o, state, i), i) for i in set(candidates))

    def _agreements(self, overlaps: Overlaps, state: Signs, neurons: Any) -> tuple[Overlaps, Overlaps]:
        """The distinct overlaps, and as [neuron, overlap] the Σ ξ·v over the memories that have each.

        A neuron's margin depends on its row alone: it is ½·Σ agreement·a(overlap), plus a term common to all.
        """
        order = overlaps.astype(np.min_scalar_type(-self.patterns.neurons - 1)).argsort(kind="stable")
        levels, starts = np.unique(overlaps[order], return_index=True)
        columns = self.patterns.columns[neurons].take(order, axis=1)
        sums: Overlaps = np.add.reduceat(columns, starts, axis=1, dtype=np.int32)
        return levels, sums * state[neurons, None]

    def _estimated(
        self, overlaps: Overlaps, states: Signs, neurons: Any, dtype: Any
    ) -> tuple[Signs, NDArray[np.bool_]]:
        """The estimates' signs, and which of them the bound leaves open."""
        fields, bound = self._estimator.fields(overlaps, states, neurons, dtype)
        return (fields > 0).view(np.int8) - (fields < 0).view(np.int8), np.abs(fields) < bound


def _twins(neurons: NDArray[np.intp], agreements: Overlaps) -> list[int]:
    """For each neuron, the first of them with the same agreements, and so the same margin."""
    first: dict[bytes, int] = {}
    return [first.setdefault(row.tobytes(), i) for row, i in zip(agreements, neurons.tolist(), strict=True)]


def _terms(plus: Overlaps, minus: Overlaps | None = None) -> tuple[list[int], list[int]]:
    """The distinct overlaps, and how much more often each is in `plus` than in `minus`; no count is 0."""
    every = plus if minus is None else np.concatenate([plus, minus])
    least, most = int(every.min()), int(every.max())
    if most - least < 16 * len(every) + 4096:
        xs, places = np.arange(least, most + 1), every - least
    else:
        xs, places = np.unique(every, return_inverse=True)
    counts = np.bincount(places[: len(plus)], minlength=len(xs))
    if minus is not None:
        counts -= np.bincount(places[len(plus) :], minlength=len(xs))
    (kept,) = counts.nonzero()
    return xs[kept].tolist(), counts[kept].tolist()
