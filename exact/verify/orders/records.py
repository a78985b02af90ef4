"""What an order study reports. Each field says whether it is proved, found by search, or sampled."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.capture.sources import with_inputs
from exact.errors import ExactError
from exact.floats import Floats, Order
from exact.records import Outcome, Record
from exact.verify.orders.schedule import scheduled

Status: TypeAlias = Literal["stable", "flips", "tie", "unknown"]
Question: TypeAlias = Literal["argmax", "sign"]

STATUSES: tuple[Status, ...] = ("stable", "flips", "tie", "unknown")
STABLE, FLIPS, TIE, UNKNOWN = range(4)
OPEN = -2
"""In place of an answer: the exact one is not known, or the float values hold a NaN."""


@dataclass(frozen=True)
class Reached(Record, subject="orders"):
    """A result, and the way to it."""

    value: float
    recipe: Floats
    orders: tuple[Order, ...] = ()
    """For a network, where no one order gives the result: the order of each matrix product in turn."""

    def __float__(self) -> float:
        return float(self.value)

    @property
    def order(self) -> Order:
        if len(self.orders) > 1:
            raise ExactError("each layer has its own order here; read `orders`, or call `replay`")
        return self.orders[0] if self.orders else self.recipe.order

    def replay(self, net: object, x: object) -> Any:
        """The network's outputs in these orders. x is the one input that they were found for."""
        model, x = with_inputs(net, x)
        return model.forward(x, scheduled(self.recipe.restarted(), self.orders))


@dataclass(frozen=True)
class Decision(Record, subject="orders"):
    """stable: every order gives the exact answer (proved). flips: `witness` gives another. tie: the exact
    values tie, or the exact value is zero. unknown: none of these could be shown."""

    question: Question
    status: Status
    exact: int | None
    """The exact answer, an index or a sign. None if an enclosure left it open, or the input is not finite."""
    found: int | None = None
    """The witness's answer. None if it has NaN."""
    witness: Reached | None = None
    rounded_tie: bool = False
    """The witness rounds the leading values to one float, or a non-zero value to zero."""


@dataclass(frozen=True)
class Line(Record, subject="orders"):
    """One rounding of a traced sum."""

    step: int
    op: str
    operands: tuple[str, ...]
    format: str
    exact: Fraction | None
    """The step's result before rounding. None once an operand is not finite."""
    value: float
    lost: int
    """How many bits of `exact` lie below the last place of `value`."""
    cancelled: int
    """How many leading bits of the largest operand cancel."""
    absorbed: bool
    """An operand that is not zero has left no trace."""

    @property
    def error(self) -> Fraction | None:
        return (
            None if self.exact is None or not np.isfinite(self.value) else Fraction(self.value) - self.exact
        )


@dataclass(frozen=True)
class Trace(Record, subject="orders"):
    recipe: Floats
    value: float
    steps: int
    inexact: int
    lines: tuple[Line, ...]
    """Every step; or for a long sum, those with the largest errors and the first that overflows."""
    overflow: Line | None
    """The first step that overflows, whether to infinity, NaN or the largest number."""
    drift: tuple[tuple[int, float], ...]
    """Steps, evenly spaced, each with the sum of the errors so far."""


@dataclass(frozen=True, eq=False)
class Extremes(Record, subject="orders"):
    """The results of one sum or dot product over all trees."""

    terms: int
    given: Reached
    """In the recipe's own order."""
    least: Reached
    greatest: Reached
    """Both pass over NaN, unless nothing else was reached."""
    proved: bool
    """Whether `least` and `greatest` are the true extremes. If not, they are the best that a search found."""
    nan: Reached | None
    """An order that gives NaN. If `proved`, None means that there is none."""
    enclosure: tuple[float, float]
    """Proved for every tree, with or without FMA. Both ends are NaN where NaN could not be ruled out."""
    named: dict[str, float]
    sampled: NDArray[np.float64]
    """The results of seeded random trees."""
    exact: Fraction | None
    stored: Fraction | None
    """The exact result for the operands as the recipe rounds them."""
    sign: Decision
    trace: Trace | None


@dataclass(frozen=True, eq=False)
class Ends(Record, subject="orders"):
    """The farthest result found for each output, in one direction. Indexing gives a `Reached`."""

    value: NDArray[np.float64]
    by: NDArray[np.int32]
    """Positions in `ways`."""
    ways: tuple[Reached, ...]

    def __getitem__(self, index: Any) -> Reached:
        way = self.ways[int(self.by[index])]
        return Reached(float(self.value[index]), way.recipe, way.orders)


@dataclass(frozen=True, eq=False)
class NetExtremes(Record, subject="orders"):
    """The results of a network over all orders. Arrays have the shape that `forward` returns."""

    recipe: Floats
    exact: NDArray[np.float64]
    """The exact outputs, to float64's precision."""
    given: NDArray[np.float64]
    least: Ends
    greatest: Ends
    proved: bool
    """Whether `least` and `greatest` are the true extremes, as they are for one short layer."""
    enclosure: tuple[NDArray[np.float64], NDArray[np.float64]]
    """Proved for every order in every layer. Both ends are NaN where nothing is claimed."""
    sampled: tuple[NDArray[np.float64], NDArray[np.float64]]
    """The least and greatest results of `samples` seeded random trees."""
    samples: int
    searched: tuple[int, ...]
    """The inputs on which the directed search ran."""
    question: Question
    statuses: NDArray[np.int8]
    """Positions in STATUSES: for each row of outputs (argmax), or each output (sign), in row-major order."""
    answers: NDArray[np.int64]
    """The exact answers, or −2 where they are open."""
    witnesses: dict[str, Decision]
    """By position, the decisions that have a witness."""

    def decision(self, position: int = 0) -> Decision:
        answer, status = int(self.answers[position]), STATUSES[self.statuses[position]]
        plain = Decision(self.question, status, None if answer == OPEN else answer)
        return self.witnesses.get(str(position % len(self.statuses)), plain)

    @property
    def decisions(self) -> tuple[Decision, ...]:
        return tuple(map(self.decision, range(len(self.statuses))))


@dataclass(frozen=True)
class Stability(Record, subject="orders"):
    """A study, judged by its decisions. Alone, a study only measures."""

    study: Extremes | NetExtremes

    @property
    def outcome(self) -> Outcome:
        if isinstance(self.study, Extremes):
            statuses = {self.study.sign.status}
        else:
            statuses = {STATUSES[code] for code in np.unique(self.study.statuses)}
        return "fails" if statuses & {"flips", "tie"} else "undecided" if "unknown" in statuses else "holds"
