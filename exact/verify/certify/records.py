"""What is established about every input in a box, and what one input was found to do."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.records import Outcome, Record, combined
from exact.verify.orders.records import Reached

Status: TypeAlias = Literal["proved", "refuted", "unknown"]
OUTCOMES: dict[Status, Outcome] = {"proved": "holds", "refuted": "fails", "unknown": "undecided"}


@dataclass(frozen=True, eq=False)
class Coverage(Record, subject="certify"):
    """The settled boxes, summed onto a grid over two inputs: [cell of the second, cell of the first]."""

    inputs: tuple[int, int]
    """Their flat positions."""
    ranges: NDArray[np.float64]
    """[input, lower or upper]."""
    settled: NDArray[np.float32]
    """The share of each cell that was settled. NaN lies outside every box."""
    boxes: NDArray[np.float32]
    """How many boxes that took. A box counts in each cell by the part of it that lies there."""


@dataclass(frozen=True, eq=False)
class Replay(Record, subject="certify"):
    """One input, run exactly. real: it breaks the property over the reals. float-only: it does so in `way`,
    and not over the reals. spurious: it lies outside the box, or no order that was tried breaks it."""

    status: Literal["real", "float-only", "spurious"]
    input: Any
    """An exact array, as `forward` takes it."""
    outputs: Any
    """Over the reals, laid flat."""
    reason: str
    """The conditions that it meets, or why it is no counterexample."""
    way: Reached | None = None
    """The recipe and the orders that break the property; `way.replay(net, input)` gives `float_outputs`."""
    float_outputs: NDArray[np.float64] | None = None
    note: str = ""

    @property
    def outcome(self) -> Outcome:
        """Of the property: a spurious counterexample says nothing about it."""
        return "undecided" if self.status == "spurious" else "fails"


@dataclass(frozen=True, eq=False)
class Certificate(Record, subject="certify"):
    """proved: no input in the box breaks the property, over the reals or in any order in `floats`.
    refuted: `replay` does. unknown: neither was shown."""

    effort = ("seconds",)

    status: Status
    over_reals: Status
    """The same over the reals alone. It may be proved where `status` is not."""
    floats: Floats | None
    claim: str
    """The property, in words."""
    settled: float
    """The share of the box on which it is proved."""
    boxes: int
    """How many were bounded."""
    seconds: float
    replay: Replay | None = None
    stopped: str = ""
    """Why the work ended undecided, as in "the time limit of 60 s was reached"."""
    assumptions: tuple[str, ...] = ()
    coverage: Coverage | None = None

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.status]

    @property
    def counterexample(self) -> Any:
        """An input in the box that breaks the property, or None."""
        return None if self.replay is None else self.replay.input

    @property
    def way(self) -> Reached | None:
        """The recipe and the orders in which the counterexample breaks it, if it takes floats to."""
        return None if self.replay is None else self.replay.way


@dataclass(frozen=True, eq=False)
class Deviation(Record, subject="certify"):
    """The largest |float − exact| over a box, or without `floats` |b − a|: found ≤ it ≤ bound."""

    effort = ("seconds",)

    bound: float
    """Proved, for every output and every order. Infinite if a value may overflow or be undefined."""
    found: float
    """Reached at `input` and `output`, in `way`, by an exact comparison. It is rounded down."""
    input: Any
    output: int
    floats: Floats | None
    way: Reached | None
    box: str
    """In words."""
    at_most: Fraction | None
    """What it was asked to keep to."""
    boxes: int
    seconds: float
    stopped: str
    """Why the work ended while the bound could still tighten."""
    assumptions: tuple[str, ...]
    history: tuple[tuple[float, float], ...]
    """A count of boxes, and the bound by then."""
    coverage: Coverage | None

    @property
    def status(self) -> Status:
        """Of `at_most`; or, without that, of the claim that there is a finite bound."""
        limit = np.finfo(float).max.item() if self.at_most is None else self.at_most
        return "proved" if self.bound <= limit else "refuted" if self.found > limit else "unknown"

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self.status]


@dataclass(frozen=True, eq=False)
class BoxReport(Record, subject="certify"):
    errors: tuple[Deviation, ...]
    certificates: tuple[Certificate, ...]
    """Of the property, if one was given; or else of the decision at the box's centre, if there is one."""
    required: bool
    """Whether they are of a property. A decision may well change within a box."""
    sampled: Record
    """The usual report, on some inputs."""
    drawn: bool
    """Whether the samples were drawn from the box."""

    @property
    def outcome(self) -> Outcome:
        limited = [each for each in self.errors if each.at_most is not None]
        return combined(each.outcome for each in (*limited, *self.certificates * self.required, self.sampled))
