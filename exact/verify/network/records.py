"""What `compare` returns. Parts merge by counts, maxima and exact sums, however a job is split."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.records import Outcome, Record, combined

if TYPE_CHECKING:
    from exact.floats import Floats

Rule: TypeAlias = Literal["argmax", "argmin", "sign"]


@dataclass(frozen=True)
class Demands(Record, subject="network"):
    """How a decision is read from the first float output, and what every recipe must meet."""

    decide: Rule | None = None
    """None if no decisions are counted."""
    assumed: bool = True
    same_decision: bool = False
    limits: dict[str, Fraction] = field(default_factory=dict)
    """Those of max_error and max_ulps that were given."""

    @property
    def names(self) -> list[str]:
        """As in `Errors.tallies`."""
        return [*["decision"] * self.same_decision, *self.limits]


@dataclass(frozen=True)
class Tally(Record, subject="network"):
    """Of so many decisions or outputs, those that changed or passed a limit."""

    total: int
    failed: int
    undecided: int = 0
    """Those whose exact values are irrational, and lie too near the boundary to say."""
    first: tuple[str, tuple[int, ...]] | None = None
    """The output and the index of the first that failed."""

    def merge(self, later: "Tally") -> "Tally":
        sums = self.total + later.total, self.failed + later.failed, self.undecided + later.undecided
        return Tally(*sums, self.first or later.first)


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
    error: float | None = None
    """|observed − exact|, likewise. Results of format versions 1 and 2 lack it."""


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
    largest: Element | None = None
    """By absolute error. Results of format versions 1 and 2 lack it."""

    @property
    def most_error(self) -> float | None:
        return None if self.largest is None else self.largest.error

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
            max(self, later, key=lambda part: part.most_error or 0).largest,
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
    """Against the exact result for them as stored. None if storing overflows, quantizes or goes by layer."""
    storage: Summary | None
    """The second exact result against the first. None if storing changes nothing, or overflows."""
    changed: int
    """Integer or label outputs that differ from the exact ones."""
    tallies: dict[str, Tally]
    """By "decision", "max_error" and "max_ulps", where those apply. They go by the same result as `total`."""
    map: NDArray[np.float64]
    """The worst |units| in each patch of the first output, inputs down and elements across."""
    mapped: tuple[int, int]
    """The rows and columns that the map covers."""
    gap: Gap | None

    @property
    def own(self) -> Summary:
        """The errors of the arithmetic alone, where they can be told apart."""
        return self.arithmetic or self.total

    @property
    def flipped(self) -> int:
        """The decisions that differ from the exact ones."""
        return self.tallies["decision"].failed if "decision" in self.tallies else 0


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
    """Whether the exact value at the riskiest recipe's largest error came out the same by that route."""
    flattening: Record
    proof: Record | None
    named: bool = False
    """Whether the user chose the recipes. The usual ones are a survey, and a model need not suit them all."""
    format: str = ""
    """The model's main float type, if it has one."""
    demands: Demands = field(default_factory=Demands)

    def outcome_of(self, errors: Errors, demand: str) -> Outcome:
        """Whether a recipe meets one of the demands. A label that changes is a decision that changes."""
        tally = errors.tallies.get(demand, Tally(0, 0))
        if tally.failed or (demand == "decision" and errors.changed):
            return "fails"
        return "undecided" if tally.undecided else "holds"

    @property
    def failed(self) -> tuple[Errors, ...]:
        """The recipes that miss a demand, and chosen ones that lose an output to NaN or infinity."""
        return tuple(
            errors
            for errors in self.recipes
            if (self.named and errors.total.lost)
            or any(self.outcome_of(errors, name) == "fails" for name in self.demands.names)
        )

    @property
    def own(self) -> Errors | None:
        """The first recipe in the model's own format, which quantizes nothing."""
        plain = (each for each in self.recipes if not (each.floats.weights or each.floats.inputs))
        return next((errors for errors in plain if errors.floats.format.name == self.format), None)

    @property
    def riskiest(self) -> Errors:
        return riskiest_of(self.recipes)

    @property
    def worst(self) -> Errors:
        """The recipe with the largest arithmetic error, for its own precision."""
        return max(self.recipes, key=lambda errors: abs(errors.own.worst.units))

    @property
    def outcome(self) -> Outcome:
        if self.failed or not self.confirmed:
            return "fails"
        demanded = (self.outcome_of(errors, name) for errors in self.recipes for name in self.demands.names)
        return combined(["holds" if self.proof is None else self.proof.outcome, *demanded])


@dataclass(frozen=True, eq=False)
class Tour(Record, subject="network"):
    """The built-in report: a network, a Hopfield memory and the theorems."""

    parts: tuple[Record, ...]

    @property
    def outcome(self) -> Outcome:
        return combined(part.outcome for part in self.parts)


def riskiest_of(recipes: tuple[Errors, ...]) -> Errors:
    """The one that loses most outputs, or else changes most decisions, or else has the largest error."""
    return max(recipes, key=lambda e: (e.total.not_finite, e.flipped + e.changed, e.total.most_error or 0))
