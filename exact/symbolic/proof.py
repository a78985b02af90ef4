"""What a proof attempt returns. `proved` holds for all real values; `refuted` carries a checked witness.

`rounding` is proved once each float constant in `readings` is read as the real number beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

from exact.records import Outcome, Record, combined

Status: TypeAlias = Literal["proved", "rounding", "refuted", "unknown"]


@dataclass(frozen=True)
class ProofStep(Record, subject="proof"):
    """One line of a proof: why it holds, and optionally its formula as plain text and as LaTeX."""

    reason: str
    text: str = ""
    latex: str = ""

    @classmethod
    def of(cls, reason: str, *sides: Any) -> "ProofStep":
        """The step that shows SymPy expressions, joined by equals signs."""
        from exact.symbolic.display import latex

        return cls(reason, " = ".join(map(str, sides)), " = ".join(map(latex, sides)))


@dataclass(frozen=True, eq=False)
class FloatGap(Record, subject="proof"):
    """The widest gap that a search found between the two sides of a theorem, run in floats."""

    format: str
    trials: int
    inputs: dict[str, Any]
    """NumPy arrays, by argument name."""
    place: str
    """The entry of the result where the sides part most."""
    left: float
    right: float
    exact: float
    """The real value of the left side at these inputs, to float64 precision."""
    gap: float
    """|left − right| over the largest magnitude in that result; infinite if only one side is finite."""
    typical: float
    """The median gap on standard normal inputs."""
    promoted: str = ""
    """The dtype of that result, if the functions widened their inputs, as a float64 scalar makes NumPy do."""


@dataclass(frozen=True)
class Reading(Record, subject="proof"):
    """A float constant, and the real number that a proof takes in its place. Its negative goes with it."""

    constant: float
    real: str
    ulps: float
    """How far apart they are."""
    format: str
    """The format whose ulps those are."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Proof(Record, subject="proof"):
    """A statement about real numbers, and what became of it. It is true if `proved` or `rounding`."""

    status: Status
    name: str = ""
    statement: str = ""
    steps: tuple[ProofStep, ...] = ()
    counterexample: Any = None
    """When refuted: an exact input, or a dict of exact values by name."""
    sides: tuple[Any, ...] = ()
    """The values of the two sides at the counterexample: text, Fractions, exact arrays or enclosures."""
    place: str = ""
    """The entry of the result that `sides` and `residual` speak of, if there are several."""
    residual: str = ""
    """Left minus right, where that is not zero."""
    reason: str = ""
    """What stopped the proof, and what may help; or a remark on a refutation."""
    conditions: tuple[str, ...] = ()
    """What the statement assumes."""
    expected: Literal["proved", "refuted"] = "proved"
    """A theorem may say that a claim is false. It then holds by being refuted."""
    floats: FloatGap | None = None
    readings: tuple[Reading, ...] = ()

    def __post_init__(self) -> None:
        if self.status not in get_args(Status):
            raise ValueError(f"status is {self.status!r}; give 'proved', 'rounding', 'refuted' or 'unknown'")
        if (self.status == "rounding") != bool(self.readings):
            raise ValueError("a proof has readings if its status is rounding, and only then")
        if (self.status == "refuted") != (self.counterexample is not None):
            raise ValueError("a proof has a counterexample if it is refuted, and only then")

    def __bool__(self) -> bool:
        return self.status in ("proved", "rounding")

    def __repr__(self) -> str:
        return f"<Proof{f' {self.name}' if self.name else ''}: {self.status}>"

    def after(self, *steps: ProofStep) -> "Proof":
        """With these steps shown first."""
        return replace(self, steps=(*steps, *self.steps))

    def undecided(self, reason: str) -> "Proof":
        """For a proof that holds, and falls short of what was asked."""
        return replace(self, status="unknown", reason=reason, floats=None, readings=())

    @property
    def outcome(self) -> Outcome:
        if self.status == "unknown":
            return "undecided"
        return "holds" if bool(self) == (self.expected == "proved") else "fails"


@dataclass(frozen=True, eq=False)
class Proofs(Record, subject="proof"):
    """The results of several theorems. `proofs["name"]` picks one."""

    proofs: tuple[Proof, ...]

    def __getitem__(self, name: str) -> Proof:
        return {proof.name: proof for proof in self.proofs}[name]

    def __iter__(self) -> Iterator[Proof]:
        return iter(self.proofs)

    @property
    def outcome(self) -> Outcome:
        return combined(proof.outcome for proof in self.proofs)
