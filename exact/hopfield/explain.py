"""One neuron's update, explained: the state is read as a prediction of each memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.core import Core
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.numbers import Number, sign
from exact.hopfield.patterns import Patterns
from exact.records import Record


@dataclass(frozen=True)
class Row(Record, subject="hopfield"):
    """One memory's counts over the other neurons, its value `xi` at this neuron, and its vote `y`."""

    memory: int
    tp: int
    fp: int
    tn: int
    fn: int
    xi: int
    x: int
    y: Number

    def __str__(self) -> str:
        return repr(self)


@dataclass(frozen=True, eq=False)
class Update(Record, subject="hopfield"):
    layout: Layout
    neuron: Neuron
    before: Signs
    after: Signs
    rows: tuple[Row, ...]
    field: Number
    """ΣY. The neuron hits if this is positive and misses if it is negative."""
    deciders: tuple[int, ...]
    """The fewest memories whose votes outweigh all the votes against, strongest first. None decide a tie."""

    @property
    def hit(self) -> bool:
        return bool(self.after[self.layout.index(self.neuron)] > 0)

    @property
    def tie(self) -> bool:
        return not self.field

    @property
    def margin(self) -> Number:
        """How far the field is from a tie."""
        return abs(self.field)


def confusion(patterns: Patterns, state: Signs) -> NDArray[np.int64]:
    """A row of TP, FP, TN and FN for each memory. A 0 in the state leaves its neuron out."""
    hit, miss = (np.array(rule.outcomes(state, xi), np.int8) for xi in (1, -1))
    # A neuron counts hit·(1 + ξ)/2 + miss·(1 − ξ)/2.
    return np.asarray(((hit + miss).sum(axis=1) + patterns.overlaps(hit - miss).T) // 2, np.int64)


def roc(core: Core, state: Signs, neuron: int) -> tuple[Row, ...]:
    counts = confusion(core.patterns, state * (np.arange(len(state)) != neuron)).tolist()
    rows = []
    for memory, xi in enumerate(core.patterns.signs[:, neuron].tolist()):
        tp, fp, tn, fn = counts[memory]
        x = rule.agreement(tp, fp, tn, fn)
        rows.append(Row(memory, tp, fp, tn, fn, xi, x, rule.vote(core.function, x, xi)))
    return tuple(rows)


def strongest_first(rows: Iterable[Row]) -> list[Row]:
    rows = list(rows)
    rank = {y: i for i, y in enumerate(sorted({row.y for row in rows}, key=abs, reverse=True))}
    return sorted(rows, key=lambda row: rank[row.y])


def explain(core: Core, state: Signs, neuron: int) -> Update:
    rows = roc(core, state, neuron)
    field = sum(row.y for row in rows)
    side = sign(field)
    after = state.copy()
    after[neuron] = rule.decide(side, state[neuron], core.tie)
    backers = strongest_first(row for row in rows if side and sign(row.y) == side)
    lead = field
    while backers and sign(lead := lead - backers[-1].y) == side:
        backers.pop()
    deciders = tuple(row.memory for row in backers)
    return Update(core.layout, core.layout.name(neuron), state, after, rows, field, deciders)


def explain_each(core: Core, state: Signs, neurons: Iterable[int]) -> tuple[Update, ...]:
    """Updates one after another, each from the state that the last one left."""
    updates: list[Update] = []
    for neuron in neurons:
        updates.append(explain(core, updates[-1].after if updates else state, neuron))
    return tuple(updates)
