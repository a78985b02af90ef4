"""What `check` returns for a quantizer. Schemes are held as their text."""

from dataclasses import dataclass, field
from typing import Literal

from exact.records import Outcome, Record


@dataclass(frozen=True)
class Mismatch(Record, subject="quantizer"):
    index: tuple[int, ...]
    x: float
    expected: float
    observed: float


@dataclass(frozen=True, repr=False)
class QuantizerCheck(Record, subject="quantizer"):
    verdict: Literal["equal", "wrong", "inconclusive"]
    reason: str
    scheme: str
    shape: tuple[int, ...]
    differing: int
    examples: tuple[Mismatch, ...]
    convention: str | None
    """A scheme that reproduces every element, with as few changes as were found to do so."""
    libraries: tuple[str, ...] = ()
    """Those whose own quantizer reproduces every element."""
    alike: tuple[str, ...] = ()
    """Single changes to `convention` that this data cannot tell from it."""
    explanations: dict[str, str] = field(default_factory=dict)
    """The evidence for each cause, by its name."""
    decoded: str = ""
    """The rounding by which the observed floats follow from the exact values."""

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(self.explanations)

    @property
    def outcome(self) -> Outcome:
        return "holds" if self.verdict == "equal" else "fails" if self.verdict == "wrong" else "undecided"

    def __repr__(self) -> str:
        return f"<QuantizerCheck: {'; '.join([self.verdict, *self.causes])}>"
