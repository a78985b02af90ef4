"""What the two kinds of measurement hand back, and the measures that they share."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.formats import Format
from exact.rational import Enclosure
from exact.verify.bounds.interval import Doubles, rounded
from exact.verify.check.records import Verdict

Mask: TypeAlias = NDArray[np.bool_]
Places: TypeAlias = NDArray[np.intp]

OUTSIDE = "no order of operations in the declared formats gives it"
FAR = "it is far beyond every order emulated on the same data"
SPREAD = "the errors together are far larger than those of every order emulated on the same data"
DRIFT = "the errors drift one way, as those of no emulated order do"
PATTERN = "the errors follow the pattern of a fault, as those of no emulated order do"
ALLOWANCE = "it is outside what rounding and the allowance for library functions can give"
HIDDEN = "no recipe reproduces it, and rounding could hide anything here: zeros would pass too"
SWAMPED = "some errors are as large as the results themselves, and rounding could hide anything there"
NOT_FINITE = "it has an infinity or a NaN that the exact result lacks"
OPEN = "rounding can change a comparison or a whole number here, and no run that was tried gives it"
CONSISTENT = "it is consistent with rounding"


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


def spacing(values: Doubles, format: Format) -> Doubles:
    """The distance from each |value| to the next float above it."""
    binade = (np.asarray(values).view(np.int64) & 0x7FF << 52).view(np.float64)
    return np.asarray(np.maximum(binade, 2.0**format.emin) * 2.0 ** (1 - format.precision))


def cast_error(values: Doubles, floats: Floats) -> Doubles:
    """The most that the final cast can have moved a sum, if it gave these values."""
    return spacing(values, floats.output) * (0.5 if floats.cast_mode.startswith("nearest") else 1.0)


def same(a: Doubles, b: Doubles) -> Mask:
    return np.asarray((a == b) | np.isnan(a) & np.isnan(b))


def gaps(observed: Doubles, predicted: Doubles, floats: Floats) -> Doubles:
    """The least signed error, before the final cast, that turns the prediction into the observation."""
    error = observed - predicted
    gap = np.copysign(np.maximum(np.abs(error) - cast_error(observed, floats), 0), error)
    largest = floats.output.largest
    if np.all(np.abs(observed) < largest) and np.isfinite(predicted).all():
        return np.asarray(gap)
    gap = np.where(np.isinf(observed), np.copysign(largest, observed) - predicted, gap)
    agrees = same(
        observed,
        rounded(np.nan_to_num(predicted, posinf=np.inf, neginf=-np.inf), floats.output, floats.cast_mode),
    )
    agrees = np.where(np.isnan(predicted), np.isnan(observed), agrees)
    return np.where(agrees, 0.0, np.where(np.isnan(gap), np.inf, gap))


def spoiled(observed: Doubles, reference: Doubles, reach: Doubles | float, floats: Floats) -> Mask:
    """Where an output is infinite or NaN, and rounding the exact value does not make it so.

    A value that is within `reach` of overflowing may overflow, unless that reach says nothing.
    """
    if np.isfinite(observed).all():
        return np.zeros(observed.shape, bool)
    outward = reference + np.copysign(np.fmin(reach, np.abs(reference) / 16), reference)
    unknown = np.isnan(reference)
    casts = (rounded(np.where(unknown, 0, v), floats.output, floats.cast_mode) for v in (reference, outward))
    expected = np.any([same(observed, cast) for cast in casts], 0) | unknown
    return np.asarray(~np.isfinite(observed) & ~expected)


def share(gap: Doubles, allowed: Doubles | float) -> Doubles:
    """|gap| / allowed, where no gap is no share even of nothing, and an endless allowance covers anything."""
    return np.where(
        (gap == 0) | np.isinf(allowed), 0.0, np.nan_to_num(np.abs(gap) / allowed, nan=np.inf, posinf=np.inf)
    )


def rms(values: Doubles, axis: int = -1) -> Any:
    """Scaled first, so that the squares neither overflow nor vanish."""
    scale = np.abs(values).max(axis, keepdims=True, initial=0)
    scale = np.where((scale > 0) & np.isfinite(scale), scale, 1.0)
    return np.sqrt(np.square(values / scale).sum(axis) / max(values.shape[axis], 1)) * scale.squeeze(axis)


def distinct(values: Doubles) -> Mask:
    """One of each set of values that differ only in sign and exponent, since those round alike."""
    mask = np.zeros(len(values), bool)
    mask[np.unique(np.abs(np.frexp(values)[0]), return_index=True)[1]] = True
    return mask


def greatest(scores: NDArray[Any], count: int) -> Places:
    """The places of the highest scores, in no order."""
    return np.arange(len(scores)) if len(scores) <= count else np.argpartition(scores, -count)[-count:]


def drawn(total: int, count: int) -> Places:
    """Always the same sample, so that a verdict never changes from run to run."""
    return (
        np.arange(total) if total <= count else np.random.default_rng(0).choice(total, count, replace=False)
    )
