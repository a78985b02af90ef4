"""What `check` returns. A record holds samples and summaries, so its size does not grow with the outputs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.formats import Format
from exact.rational import Enclosure
from exact.records import Outcome, Record

Verdict: TypeAlias = Literal["rounding", "inconclusive", "suspect", "wrong"]

Against: TypeAlias = Literal["layers", "itself", "reference", "dump"]

SEVERITY: dict[Verdict, int] = {"rounding": 0, "inconclusive": 1, "suspect": 2, "wrong": 3}


def gravest(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=SEVERITY.__getitem__)


def outcome_of(verdict: Verdict) -> Outcome:
    return "holds" if verdict == "rounding" else "fails" if verdict == "wrong" else "undecided"


@dataclass(frozen=True, eq=False)
class Element(Record, subject="check"):
    """One output."""

    index: tuple[int, ...]
    observed: float
    exact: Fraction | Enclosure | None
    """For the inputs and weights as given. None if they give it no value, as when one is NaN."""
    ulps: float
    bound: tuple[float, float]
    """Every honest result lies between these. Both are NaN where an honest result may be NaN."""
    reach: float
    """The error, before the final cast, past which it is suspect."""
    scaled: float | None = None
    """For one sum, the error in units of u·Σ|w·x|, with the u of the output format."""
    stored: Fraction | None = None
    """The exact value once the operands are rounded as the kernel reads them, if that differs."""


@dataclass(frozen=True)
class Tolerance(Record, subject="check"):
    """The test |value − exact| ≤ atol + rtol·|exact|, on every output."""

    atol: float
    rtol: float
    passes_observed: bool
    passes_zeros: bool


@dataclass(frozen=True)
class Distance(Record, subject="check"):
    """How far one of two results is from exact."""

    greatest: float
    rms: float
    closer_at: int
    """The number of outputs at which it is the closer one."""


@dataclass(frozen=True, eq=False, repr=False)
class Check(Record, subject="check"):
    verdict: Verdict
    reason: str
    assumed: Floats
    """The formats and rounding that the verdict is for. Its order counts only if it is a tensor core."""
    shape: tuple[int, ...]
    worst: Element
    explanations: dict[str, str]
    """The evidence for each cause, by its name."""
    recipe: Floats | None
    """The first named recipe that reproduces the bits."""
    justified: Tolerance
    """A tolerance that every emulated order passes on this data."""
    ulps: NDArray[np.float64]
    """The errors of a random sample of the outputs."""
    errors: NDArray[np.float64]
    """A coarse map over the outputs of the greatest error, as a share of what is usual for rounding."""
    container: Format | None = field(default_factory=lambda: None)
    """The dtype of `observed`, if it was judged as a narrower format."""
    notes: tuple[str, ...] = field(default_factory=tuple)
    given: Tolerance | None = None
    other: "Check | None" = None
    distance: Distance | None = None
    discrete: bool = False
    """Whether the output is integers, truth values or labels. Then `worst.ulps` is a plain difference."""
    assumptions: tuple[str, ...] = field(default_factory=tuple)
    """What the verdict assumes beyond the formats: how far each library function may be off."""
    screened: bool = False
    """Whether a part of a model passed the quick test, which finds no exact value, bound or cause."""

    @classmethod
    def holding(cls, measured: "Callable[[], Check]") -> "Check":
        """A verdict of `rounding`, whose details are measured when one is first read.

        So a field that depends on the measurement has no plain default, which the class would answer with.
        """
        check = object.__new__(cls)
        vars(check).update(verdict="rounding", _measured=measured)
        return check

    def __getstate__(self) -> dict[str, Any]:
        if measured := vars(self).get("_measured"):
            vars(self).update(vars(measured()))
            vars(self).pop("_measured", None)
        return vars(self)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.__dataclass_fields__ and name in (known := self.__getstate__()):
                return known[name]
            raise AttributeError(f"a Check has no {name}", name=name, obj=self)

    @property
    def causes(self) -> tuple[str, ...]:
        """The names of the causes that fit the evidence, best first."""
        return tuple(self.explanations)

    @property
    def causes_without_recipes(self) -> tuple[str, ...]:
        """The recipes that reproduce the bits come last, and begin with `recipe`."""
        first_recipe = None if self.recipe is None else str(self.recipe)
        return tuple(takewhile(lambda cause: cause != first_recipe, self.explanations))

    @property
    def closer(self) -> Literal["observed", "other", "neither"] | None:
        """Which of two results has the smaller root-mean-square error."""
        if self.other is None or self.distance is None or self.other.distance is None:
            return None
        own, other = self.distance.rms, self.other.distance.rms
        return "observed" if own < other else "other" if other < own else "neither"

    @property
    def outcome(self) -> Outcome:
        return outcome_of(gravest([self.verdict, (self if self.other is None else self.other).verdict]))

    def __repr__(self) -> str:
        return f"<Check: {self.verdict}{''.join(f'; {cause}' for cause in self.causes)}>"


@dataclass(frozen=True, eq=False, repr=False)
class LayerChecks(Record, subject="check"):
    """Each part of a model, judged on the values that it really received."""

    layers: dict[str, Check]
    """The gravest result in each module or node, in running order. One that runs again is `name#2`."""
    kinds: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each of the other layers was not checked."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """The layers where some work was not examined, and why. They keep the result from holding."""
    against: Against = "layers"
    """What says what is right: the model's own operators, a reference for a port, or one for dumped values.

    "layers" is for a stored result that covers only the modules with no children."""

    @property
    def verdict(self) -> Verdict:
        least: Verdict = "inconclusive" if self.unchecked or not self.layers else "rounding"
        return gravest([least, *(check.verdict for check in self.layers.values())])

    @property
    def first(self) -> str | None:
        """The name of the first layer that is wrong or suspect."""
        return next((name for name, c in self.layers.items() if c.verdict in ("wrong", "suspect")), None)

    @property
    def causes(self) -> tuple[str, ...]:
        """Those of the first layer that is off."""
        return () if self.first is None else self.layers[self.first].causes

    @property
    def outcome(self) -> Outcome:
        return outcome_of(self.verdict)

    def __repr__(self) -> str:
        where = "" if self.first is None else f" from {self.first}"
        return (
            f"<LayerChecks: {self.verdict}{where}; {len(self.layers)} checked, {len(self.skipped)} skipped>"
        )
