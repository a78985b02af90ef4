"""What `exact reveal` reports."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from exact.floats import Floats, Order
from exact.records import Outcome, Record


@dataclass(frozen=True)
class Variant(Record, subject="reveal"):
    """One of the orders that a kernel uses, with counts of its outputs, fused products and wide steps."""

    order: Order
    outputs: int
    fused: int
    wide: int


@dataclass(frozen=True)
class Revealed(Record, subject="reveal"):
    """A confirmed recipe, or the evidence that the kernel is not a fixed tree."""

    kernel: str
    format: str
    sizes: tuple[int, int, int]
    """Batch, outputs and terms. A library may use other orders at other sizes."""
    calls: int
    recipe: Floats | None = None
    variants: tuple[Variant, ...] = ()
    confirmed: int = 0
    """How many outputs the recipe reproduced on the given and on fresh inputs."""
    evidence: str = ""

    @property
    def outcome(self) -> Outcome:
        return "holds" if self.recipe else "fails"


@dataclass(frozen=True, eq=False)
class Parting(Record, subject="reveal"):
    """The first step at which two recipes part, for the outputs that follow one pair of orders."""

    output: tuple[int, int]
    """The first of those outputs."""
    outputs: int
    steps: tuple[str, str]
    """What each recipe does there."""
    x: NDArray[Any] | None = None
    w: NDArray[Any] | None = None
    """Rows of x and w, nearly all zeros and ones, on which that output differs, if any were found."""
    results: tuple[float, float] | None = None


@dataclass(frozen=True)
class RecipeComparison(Record, subject="reveal"):
    terms: int
    outputs: int
    differing: int
    """How many outputs the two recipes compute by different steps."""
    partings: tuple[Parting, ...]
    """For the commonest pairs of orders."""
    kernels: tuple[Revealed, ...] = ()

    @property
    def same(self) -> bool:
        """The same steps on every output, so the same bits for every input."""
        return not self.differing

    @property
    def outcome(self) -> Outcome:
        if any(parting.results for parting in self.partings):
            return "fails"
        return "holds" if self.same else "undecided"
