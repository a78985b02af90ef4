"""The sums of a layer that are examined term by term, and the tests that they face inside the bound."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.verify import residuals
from exact.verify.bounds import Interval
from exact.verify.bounds.interval import rounded
from exact.verify.bounds.recipe import summation_of
from exact.verify.check import findings
from exact.verify.check.products import Operands
from exact.verify.check.terms import HonestErrors, Terms
from exact.verify.edits import sum_edits, thresholds
from exact.verify.edits.factors import Factor
from exact.verify.residuals import Mask, distinct, rms, share


@dataclass(frozen=True)
class Sample:
    terms: Terms
    operands: Operands
    observed: Doubles
    random: Mask
    """The sums that were drawn at random. The others were picked for standing out."""
    bound: Interval
    honest: HonestErrors
    strides: tuple[int, ...]
    """The size of a convolution's kernel, if it has more than one tap."""
    outputs: int
    replays: Callable[[Floats], bool] | None
    """Whether a recipe reproduces every output of the layer, where that is cheap to find out."""
    factors: tuple[Factor, ...] = ()
    """The inputs and the weights, if either is quantized."""

    @cached_property
    def outside(self) -> Mask:
        """Where a tree can overflow, a compensated sum gives NaN, since it takes ∞ from ∞."""
        summation = summation_of(self.terms.floats)
        most = self.terms.size * (1 + summation.growth(self.terms.length))
        compensated = np.isnan(self.observed) & (most >= summation.format.largest)
        return np.asarray(~self.bound.contains(self.observed) & ~compensated)

    @cached_property
    def spoiled(self) -> Mask:
        return residuals.spoiled(self.observed, self.terms.total, self.honest.reach, self.terms.floats)

    @cached_property
    def gaps(self) -> Doubles:
        return self.terms.gaps(self.observed)

    @cached_property
    def shares(self) -> Doubles:
        """Above 1, an output is off."""
        overflowed = ~np.isfinite(self.observed) & self.honest.overflows
        return np.where(overflowed, 0.0, share(self.gaps, self.honest.reach))

    def anomaly(self) -> str | None:
        """Why these values are unlike those of any honest order: one by one, or taken together."""
        if (self.shares > 1).any():
            return findings.FAR
        terms, honest = self.terms, self.honest
        use = np.flatnonzero(self.random & np.isfinite(self.observed) & ~honest.overflows)
        use = use[distinct(terms.total[use])]
        if len(use) < 8:
            return None
        z, emulated = self.gaps[use] / honest.sigma[use], honest.errors[:, use] / honest.sigma[use]
        if rms(z) > thresholds.SUM_SPREAD * max(1, rms(emulated).max()):
            return findings.SPREAD
        for direction in np.sign(terms.total[use]), 1:
            emulated_drift = np.abs(np.mean(emulated * direction, 1)).max()
            chance = 5 / np.sqrt(len(use))
            if abs(np.mean(z * direction)) > thresholds.SUM_DRIFT + chance + 2 * emulated_drift:
                return findings.DRIFT
        if len(use) < 32:
            return None
        some = terms[use], self.observed[use], honest.errors[:, use]
        if _is_truncated(*some):
            return findings.DRIFT
        return findings.PATTERN if np.std(z) > 0.25 and _has_narrow_inputs(*some, honest.sigma[use]) else None


# A fault may be as small as the worst order's errors and yet predict the observed ones, as chance cannot.
# Absorption can mimic either of these two, so an honest order that does is a veto.


def _is_truncated(terms: Terms, observed: Doubles, honest_errors: Doubles) -> bool:
    output = terms.floats.output
    cut, nearest = rounded(terms.total, output, "toward-zero"), rounded(terms.total, output)
    can_tell = terms.floats.cast_mode == "nearest-even" and (cut != nearest).sum() >= 12
    if not can_tell or np.mean(observed == cut) < thresholds.TRUNCATED:
        return False
    return bool(np.mean(rounded(honest_errors + terms.total, output) == cut, 1).max() < 0.8)


def _has_narrow_inputs(terms: Terms, observed: Doubles, honest_errors: Doubles, sigma: Doubles) -> bool:
    errors = np.vstack([observed - terms.total, honest_errors]) / sigma
    # Only the finest format is tried: a coarser one cannot hide among honest errors.
    formats = sum_edits.narrower(sum_edits.NARROW_INPUTS, declared := terms.floats.format)
    finest = sorted(formats, key=lambda format: -format.precision)[:1]
    predictors = [each for format in finest for each in sum_edits.inputs_in(format, declared)]
    for guess in (guess for predictor in predictors for guess in predictor(terms)):
        left = np.std(errors - (guess.predicted - terms.total) / sigma, 1) / np.std(errors, 1)
        if left[0] < thresholds.LEFT_BY_INPUTS and not (left[1:] < 0.8).any():
            return True
    return False
