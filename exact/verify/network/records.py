"""What `compare` returns. Parts merge by counts, maxima and exact sums, however a job is split."""

from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from exact.records import Outcome, Record, combined

if TYPE_CHECKING:
    from exact.floats import Floats

EDGES = (0.5, 1, 2, 4, 8, 16, 64, 256, 1024)
"""The histogram counts |ulps| up to each edge in turn, and then beyond the last."""


@dataclass(frozen=True, eq=False)
class Element(Record, subject="network"):
    output: str
    index: tuple[int, ...]
    observed: float
    exact: Any
    """An exact array or an enclosure, of one number."""
    ulps: float
    units: float
    """The error over u·Σ|w·x|. It is infinite where the observed value is not finite."""


@dataclass(frozen=True, eq=False)
class Summary(Record, subject="network"):
    worst: Element
    """By units; the first of equals."""
    most_ulps: float
    count: int
    correct: int
    """Outputs that equal their exact value rounded to nearest."""
    undecided: int
    """Outputs whose exact value lies too near a rounding boundary to say."""
    not_finite: int
    total_units: Fraction
    histogram: tuple[int, ...]
    lost: int = 0
    """Outputs that are not finite, though their exact values fit the format."""

    @property
    def drift(self) -> float:
        """The mean signed error of the finite outputs, in units of u·Σ|w·x|."""
        return float(self.total_units / max(self.count - self.not_finite, 1))

    def merge(self, later: "Summary") -> "Summary":
        return Summary(
            max(self.worst, later.worst, key=lambda element: abs(element.units)),
            max(self.most_ulps, later.most_ulps),
            self.count + later.count,
            self.correct + later.correct,
            self.undecided + later.undecided,
            self.not_finite + later.not_finite,
            self.total_units + later.total_units,
            tuple(a + b for a, b in zip(self.histogram, later.histogram, strict=True)),
            self.lost + later.lost,
        )


@dataclass(frozen=True)
class Gap(Record, subject="network"):
    """Where the network and its collapsed form, both in one recipe, lie furthest apart."""

    size: float
    output: str
    index: tuple[int, ...]
    steps: int


@dataclass(frozen=True, eq=False)
class Route(Record, subject="network"):
    """The first few outputs of the first input, and their ulps from the two exact results."""

    observed: NDArray[np.float64]
    from_written: NDArray[np.float64]
    from_stored: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Errors(Record, subject="network"):
    """One recipe's errors over a batch."""

    floats: "Floats"
    total: Summary
    """Against the exact result for the weights and inputs as given."""
    arithmetic: Summary | None
    """Against the exact result for them as the recipe stores them. None if storing overflows."""
    storage: Summary | None
    """The second exact result against the first. None if storing changes nothing, or overflows."""
    changed: int
    """Integer or label outputs that differ from the exact ones."""
    flipped: int
    """Rows of scores whose largest float is not at a largest exact value."""
    map: NDArray[np.float64]
    """The worst |units| in each patch of the first output, inputs down and elements across."""
    mapped: tuple[int, int]
    """The rows and columns that the map covers."""
    gap: Gap | None

    @property
    def own(self) -> Summary:
        """The errors of the arithmetic alone, where they can be told apart."""
        return self.arithmetic or self.total


@dataclass(frozen=True, eq=False)
class Detail(Record, subject="network"):
    """One recipe on the first few inputs."""

    by_layer: tuple[float, ...]
    """After each step: the largest arithmetic error over u·(the step's largest exact value)."""
    layered: Route | None
    collapsed: Route | None
    steps_apart: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Comparison(Record, subject="network"):
    name: str
    operators: dict[str, int]
    weights: int
    types: tuple[str, ...]
    """The float types that the model's file declares."""
    inputs: int
    seed: int | None
    """What the inputs were drawn with, if none were given."""
    outputs: dict[str, Any]
    """Exact, for the first inputs."""
    recipes: tuple[Errors, ...]
    layers: tuple[str, ...]
    details: tuple[Detail, ...]
    recheck: Literal["Fractions", "balls"]
    confirmed: bool
    """Whether the worst element's exact value came out the same by that second, plain route."""
    flattening: Record
    proof: Record | None
    named: bool = False
    """Whether the user chose the recipes. The usual ones are a survey, and a model need not suit them all."""

    @property
    def failed(self) -> tuple[Errors, ...]:
        """The chosen recipes that give NaN or infinity where the exact value fits their format."""
        return tuple(errors for errors in self.recipes if self.named and errors.total.lost)

    @property
    def worst(self) -> Errors:
        """The recipe with the largest arithmetic error, for its own precision."""
        return worst_of(self.recipes)

    @property
    def outcome(self) -> Outcome:
        if self.failed or not self.confirmed:
            return "fails"
        return "holds" if self.proof is None else self.proof.outcome


@dataclass(frozen=True, eq=False)
class Tour(Record, subject="network"):
    """The built-in report: a network, a Hopfield memory and the theorems."""

    parts: tuple[Record, ...]

    @property
    def outcome(self) -> Outcome:
        return combined(part.outcome for part in self.parts)


def worst_of(recipes: tuple[Errors, ...]) -> Errors:
    return max(recipes, key=lambda errors: abs(errors.own.worst.units))
