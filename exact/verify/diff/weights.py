"""Compares AFTER's coefficients with the exact fold of BEFORE, each under its bound."""

from dataclasses import dataclass, replace

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.diff.coefficients import Coefficients
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.tolerance import Tolerances, Tracked, approximately
from exact.verify.equivalence.indices import Ints, Unsupported

RESCALING = 8
"""The further roundings allowed where neurons were rescaled, since each factor is itself estimated."""


@dataclass(frozen=True, eq=False)
class WeightComparison:
    origin: Ints
    ratio: Doubles
    """|gap| / bound. A weight is off where this is above 1."""
    expected: Doubles
    gap: Doubles
    update: Doubles | None
    """expected − the stored weight that a branch was merged into."""
    allowance: Doubles
    """The square of what `Spread` allows, and 0 where that does not apply."""

    def where(self, chosen: np.ndarray) -> "WeightComparison":
        """Those weights, laid flat."""
        part = slice(None) if chosen.all() else chosen.ravel()
        return replace(self, **{name: x.reshape(-1)[part] for name, x in vars(self).items() if x is not None})


def compare(
    tolerances: PerFormat, before: Coefficients, after: Coefficients, scale: Doubles, rescaled: bool
) -> WeightComparison:
    """Each weight under the bound of its own format."""
    first, *others = zip(tolerances.each, before.each, after.each, strict=True)
    found = _compare(*first, scale, rescaled)
    for other in others:
        if (chosen := tolerances.judged_in(other[0].format, after.origin)).any():
            own = _compare(*other, scale, rescaled)
            ratio = np.where(chosen, own.ratio, found.ratio)
            found = replace(found, ratio=ratio, allowance=np.where(chosen, own.allowance, found.allowance))
    return found


def _compare(
    tolerances: Tolerances, before: Tracked, after: Tracked, scale: Doubles, rescaled: bool
) -> WeightComparison:
    # Either network may be the folded one, so the bound is that of the side with more arithmetic.
    expected, bound = before.value, tolerances.bound(before)
    if rescaled:
        expected = expected * scale
        bound = np.abs(scale) * (2 * bound + RESCALING * tolerances.u * before.size + tolerances.tiny)
    bound = np.maximum(bound, tolerances.bound(after))
    gap = approximately(after.value - expected)
    if not (np.isfinite(bound).all() and np.isfinite(gap).all()):
        raise Unsupported("the bound on a fold's rounding is not finite")
    ratio = np.divide(np.abs(gap), bound, out=np.zeros_like(gap), where=gap != 0)
    update = None if before.base is None or rescaled else approximately(expected - before.base)
    allowance = np.broadcast_to(0.0, gap.shape)
    if (before.spread or after.spread) and not rescaled and tolerances.working == tolerances.format:
        allowance = np.maximum(*(tolerances.spread(side).allowance for side in (before, after)))
    return WeightComparison(after.origin, ratio, approximately(expected), gap, update, allowance)
