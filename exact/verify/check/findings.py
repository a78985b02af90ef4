"""What the two kinds of measurement hand back."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.rational import Enclosure
from exact.verify.check.records import Verdict

OUTSIDE = "no order of operations in the declared formats gives it"
FAR = "it is far beyond every order emulated on the same data"
SPREAD = "the errors together are far larger than those of every order emulated on the same data"
DRIFT = "the errors drift one way, as those of no emulated order do"
PATTERN = "the errors follow the pattern of a fault, as those of no emulated order do"
HIDDEN = "no recipe reproduces it, and rounding could hide anything here: zeros would pass too"
SWAMPED = "some errors are as large as the results themselves, and rounding could hide anything there"
NOT_FINITE = "it has an infinity or a NaN that the exact result lacks"
OPEN = "rounding can change a comparison or a whole number here, and no run that was tried gives it"
RANGE = "the reference overflows or cancels on the way, even in float64; write it in a stable form"
UNSORTED = "it depends on the order of an unsorted top-k, which is open; sort it on both sides"
CONSISTENT = "these inputs show no fault"


@dataclass(frozen=True)
class Worst:
    place: int
    exact: Fraction | Enclosure | None
    bound: tuple[float, float]
    reach: float
    size: float | None = None
    stored: Fraction | None = None


@dataclass(frozen=True)
class Conclusion:
    verdict: Verdict
    reason: str
    causes: dict[str, str] = field(default_factory=dict)
    recipe: Floats | None = None

    def with_cause(self, name: str, detail: str) -> "Conclusion":
        """With this one first."""
        return replace(self, causes={name: detail, **self.causes})


ROUNDING = Conclusion("rounding", CONSISTENT)


@dataclass(frozen=True)
class Finding:
    """Arrays are flat, and cover every output unless they say otherwise."""

    conclusion: Conclusion
    worst: Worst
    reference: Doubles
    """The exact outputs, to about float64's accuracy."""
    scores: NDArray[Any]
    """Each error as a share of what is usual."""
    atol: float
    ulps: Doubles
    """For a random sample."""
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
