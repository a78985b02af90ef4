"""The two questions whose answer rounding can change. Values are [decision, choices]; a sign has one."""

import numpy as np
from numpy.typing import NDArray

from exact.rational import Array, bounds, rationals
from exact.rational.enclosure import Real
from exact.verify.orders.records import (
    FLIPS,
    OPEN,
    STABLE,
    STATUSES,
    TIE,
    UNKNOWN,
    Decision,
    Question,
    Reached,
)


class Decisions:
    """Starts from the exact answers, and is then told of results and of enclosures."""

    def __init__(self, question: Question, exact: Real) -> None:
        self.question, self.witnesses = question, dict[int, Decision]()
        self.answers, tied = (_exact_argmax if question == "argmax" else _exact_sign)(*bounds(exact))
        self.statuses = np.where(tied, TIE, UNKNOWN).astype(np.int8)

    def observe(self, values: NDArray[np.float64], way: Reached, first: int = 0) -> None:
        """`values`, for the decisions from `first` on, were reached in this way."""
        own = slice(first, first + len(values))
        top = values.max(axis=1)
        if self.question == "argmax":
            found, tied = values.argmax(axis=1), (values == top[:, None]).sum(axis=1) > 1
        else:
            found, tied = (top > 0).astype(int) - (top < 0), top == 0
        found = np.where(np.isnan(top), OPEN, found)
        undecided = (self.statuses[own] == UNKNOWN) & (self.answers[own] != OPEN)
        flips = undecided & (found != self.answers[own])
        self.statuses[own][flips] = FLIPS
        for i in np.flatnonzero(flips).tolist():
            answer = None if found[i] == OPEN else int(found[i])
            witness = Reached(float(top[i]), way.recipe, way.orders)
            exact, tie = int(self.answers[first + i]), bool(tied[i])
            self.witnesses[first + i] = Decision(self.question, "flips", exact, answer, witness, tie)

    def enclose(self, lower: NDArray[np.float64], upper: NDArray[np.float64]) -> None:
        """Every order's values lie between these. NaN claims nothing, and fails each comparison."""
        answers = self.answers[:, None]
        if self.question == "argmax":  # the first of equal values wins
            least, places = np.take_along_axis(lower, answers.clip(0), 1), np.arange(lower.shape[1])
            behind = (upper < least) | (upper == least) & (places > answers)
            safe = behind | (upper >= least) & (places == answers)
        else:
            safe = np.where(answers > 0, lower > 0, upper < 0)
        self.statuses[(self.statuses == UNKNOWN) & (self.answers != OPEN) & safe.all(axis=1)] = STABLE

    def first(self) -> Decision:
        answer = None if self.answers[0] == OPEN else int(self.answers[0])
        return self.witnesses.get(0, Decision(self.question, STATUSES[self.statuses[0]], answer))


def _exact_sign(lower: Array, upper: Array) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    low, high = (end.sign()[:, 0].astype(np.int64) for end in (lower, upper))
    return np.where(low == high, low, OPEN), (low == 0) & (high == 0)


def _exact_argmax(lower: Array, upper: Array) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    top = rationals.argmax(lower)[:, None]
    lead = (lower.arrange(lambda a: np.take_along_axis(a, top, 1)) - upper).sign()
    close = (lead <= 0) & (np.arange(lead.shape[1]) != top)
    # A rival that is not behind is tied if both values are known exactly, and otherwise open.
    known = np.ones(lead.shape, bool) if lower is upper else np.asarray(lower == upper)
    unsure = (close & ~(known & np.take_along_axis(known, top, 1))).any(axis=1)
    return np.where(unsure, OPEN, top[:, 0]), close.any(axis=1) & ~unsure
