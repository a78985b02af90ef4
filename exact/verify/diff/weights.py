"""Compares AFTER's coefficients with the exact fold of BEFORE, each under its bound."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from exact.arithmetic import arrange
from exact.threads import tiles
from exact.verify.diff.per_format import Coefficients, PerFormat
from exact.verify.diff.tolerance import Tolerances, Tracked, approximately
from exact.verify.diff.weight_origins import Origins
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.tape import Reals

RESCALING = 8
"""The further roundings allowed where neurons were rescaled, since each factor is itself estimated."""


@dataclass(frozen=True, eq=False)
class WeightComparison:
    origin: Origins
    ratio: Reals
    """|gap| / bound. A weight is off where this is above 1."""
    expected: Reals
    gap: Reals
    update: Reals | None
    """expected − the stored weight that a branch was merged into."""
    allowance: Reals
    """The square of what `Spread` allows, and 0 where that does not apply."""


def compare(
    tolerances: PerFormat, before: Coefficients, after: Coefficients, scale: Reals, rescaled: bool
) -> WeightComparison:
    """Each weight under the bound of its own format."""
    if len(parts := tiles(after.shape)) == 1:
        return _by_format(tolerances, before, after, scale, rescaled)
    whole: dict[str, Any] = defaultdict(partial(np.zeros, after.shape))
    for rows in parts:
        a, b, factors = (arrange(x, itemgetter(rows)) for x in (before, after, scale))
        for name, values in vars(_by_format(tolerances, a, b, factors, rescaled)).items():
            if name != "origin" and values is not None and any(values.strides):
                whole[name][rows] = values
    absent: dict[str, Any] = {"update": None, "allowance": np.broadcast_to(0.0, after.shape)}
    return WeightComparison(after.origin, **absent | whole)


def _by_format(
    tolerances: PerFormat, before: Coefficients, after: Coefficients, scale: Reals, rescaled: bool
) -> WeightComparison:
    first, *others = zip(tolerances.each, before.each, after.each, strict=True)
    found = _compare(*first, scale, rescaled)
    for other in others:
        if (chosen := tolerances.judged_in(other[0].format, after.origin)).any():
            own = _compare(*other, scale, rescaled)
            ratio = np.where(chosen, own.ratio, found.ratio)
            found = replace(found, ratio=ratio, allowance=np.where(chosen, own.allowance, found.allowance))
    return found


def _compare(
    tolerances: Tolerances, before: Tracked, after: Tracked, scale: Reals, rescaled: bool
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
    return WeightComparison(after.origin, ratio, np.array(approximately(expected)), gap, update, allowance)
