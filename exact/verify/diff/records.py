"""What `diff` returns."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from exact.formats import Format
from exact.records import Outcome, Record
from exact.verify.equivalence.boxes import BoxDifference

Verdict: TypeAlias = Literal["equal", "rounding", "quantization", "wrong", "inconclusive"]


@dataclass(frozen=True)
class OffWeight(Record, subject="diff"):
    index: tuple[int, ...]
    value: float
    expected: float
    """The exact fold, to float64."""
    bound: float
    """How far rounding can move it."""
    ratio: float
    """Its error over that bound: infinite where the fold leaves the weight alone."""


@dataclass(frozen=True)
class Update(Record, subject="diff"):
    """What became of a branch, such as a LoRA adapter, that was merged into stored weights."""

    lost: float
    """‖merged − exact‖ / ‖update‖ in the Frobenius norm: 0 if all of it was kept, and 1 if none was."""
    changed: int
    """The weights that the update should change."""
    erased: int
    """Those of them that still have their old value."""
    applied: float
    """The multiple of the update that the merged weights hold, by least squares."""


@dataclass(frozen=True)
class TensorDiff(Record, subject="diff"):
    layer: str
    """The node of AFTER that reads it."""
    name: str
    """Empty for a term that AFTER lacks, such as a dropped bias."""
    stored: bool
    """False where AFTER is not folded either: these are coefficients computed from the tensors in `name`."""
    compared: int
    off: int
    worst: float
    """The greatest error, as a multiple of its bound."""
    weights: tuple[OffWeight, ...]
    """The worst few that are off."""
    update: Update | None
    format: Format | None = None
    """The one that it was judged in, where that is recorded."""


@dataclass(frozen=True)
class QuantizedTensor(Record, subject="diff"):
    """A weight or an activation that AFTER quantizes."""

    name: str
    element: str
    status: Literal["right", "calibrated", "off"]
    """It is "calibrated" if it has scales that nothing confirms."""
    detail: str
    """For a weight that is right, its scheme."""
    loss: float
    """‖quantized − original‖ / ‖original‖."""


@dataclass(frozen=True)
class Part(Record, subject="diff"):
    largest: float
    """In magnitude, over every input and output."""
    at_worst: float
    """With its sign, at the worst output."""


@dataclass(frozen=True, eq=False)
class Split(Record, subject="diff"):
    """AFTER − BEFORE at the outputs, in floats: total = algebra + weight + evaluation rounding."""

    inputs: int
    recipes: tuple[str, str]
    algebra: Part
    weight_rounding: Part | None
    """None where the two cannot be told apart. `algebra` then holds both."""
    evaluation_rounding: Part
    total: Part
    largest_output: float
    worst: tuple[int, int]
    """The input and the flat output where the exact results differ most; or the floats, if those never do."""
    exact: tuple[float, float]
    """BEFORE and AFTER there, rounded to float64."""
    floats: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Diff(Record, subject="diff"):
    """Its truth value is whether the verdict is `equal`, `rounding` or `quantization`."""

    verdict: Verdict
    format: Format
    """The coarsest among the tensors that the rewrite changed."""
    tensors: tuple[TensorDiff, ...]
    split: Split | None
    """None if the networks are undefined on every input that was tried."""
    counterexample: Any = None
    """For `wrong`: an input on which the exact outputs differ by more than rounding."""
    reason: str = ""
    """Why the weights could not be compared, or why that settles nothing."""
    notes: tuple[str, ...] = ()
    box: BoxDifference | None = None
    names: tuple[str, ...] = ()
    """The two files, from the command line."""
    first: str = ""
    """Where no weight is to blame: the first node of AFTER whose value has no partner in BEFORE."""
    quantized: tuple[QuantizedTensor, ...] = ()
    """With these, `tensors` is about AFTER without its quantizers, and `weight_rounding` is their cost."""

    @property
    def off(self) -> tuple[TensorDiff, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.off)

    @property
    def lost(self) -> float | None:
        """The greatest share of a merged update that any layer lost; None if there was no such merge."""
        return max((tensor.update.lost for tensor in self.tensors if tensor.update), default=None)

    @property
    def outcome(self) -> Outcome:
        outcomes: dict[Verdict, Outcome] = {"wrong": "fails", "inconclusive": "undecided"}
        return outcomes.get(self.verdict, "holds")
