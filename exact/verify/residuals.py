"""Measures of the errors of float results, on flat float64 arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.formats import Format
from exact.verify.bounds.interval import rounded

Mask: TypeAlias = NDArray[np.bool_]
Places: TypeAlias = NDArray[np.intp]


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
    allowed, largest = cast_error(observed, floats), floats.output.largest
    gap = error - np.minimum(np.maximum(error, -allowed), allowed)
    if np.abs(observed).max(initial=0) < largest and np.isfinite(predicted).all():
        return np.asarray(gap)
    gap = np.where(np.isinf(observed), np.copysign(largest, observed) - predicted, gap)
    unknown = np.isnan(predicted)
    cast = rounded(np.where(unknown, 0, predicted), floats.output, floats.cast_mode)
    agrees = np.where(unknown, np.isnan(observed), same(observed, cast))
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
    ratio = np.asarray(np.abs(gap) / allowed)
    if not np.isnan(ratio.sum()):
        return ratio
    return np.where((gap == 0) | np.isinf(allowed), 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def sizes(values: Doubles) -> Doubles:
    """|values|, with zero for each that is not finite."""
    found = np.abs(values)
    return found if np.isfinite(found.max(initial=0)) else np.where(np.isfinite(found), found, 0.0)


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


def nearest_column(errors: Doubles, candidates: Doubles, blur: Doubles) -> int:
    """The column that comes nearest to the errors. Logarithms keep a few outliers from deciding."""
    beyond = np.maximum(np.abs(candidates - errors[:, None]) - blur[:, None], 0)
    misses = beyond + (blur / 4 + 2.0**-20 * np.abs(errors))[:, None]
    return int(np.nan_to_num(np.log(misses)).sum(0).argmin())
