"""From a sample of sums to a verdict and its causes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice

import numpy as np

from exact.floats import Floats
from exact.verify.bounds import Interval
from exact.verify.bounds.functions import transform_allowance
from exact.verify.bounds.interval import Doubles, rounded
from exact.verify.check import accumulators, faults, findings, recipes
from exact.verify.check.causes import Evidence, Fit, Guess
from exact.verify.check.findings import Mask, Ruling, cast_error, distinct, gaps, rms, same, share
from exact.verify.check.products import Operands
from exact.verify.check.terms import Terms, Yardstick

TESTED = 64
"""Causes are tested on this many outputs that are off, and as many that are not."""
FLUSH = "Values below the accumulator's normal range are flushed to zero, as many CPU and GPU kernels do."
TRANSFORM = "The errors follow the largest nearby inputs, as those of a Winograd or FFT convolution do."
AFTER_CAST = "The sum is cast to the output format before the bias is added, as `x @ w.T + b` does."
OVERFLOW = "The result, or a partial sum in an honest order, is past the largest finite value."


@dataclass(frozen=True)
class Sample:
    terms: Terms
    operands: Operands
    observed: Doubles
    random: Mask
    bound: Interval
    taps: int
    """The size of a convolution's kernel."""
    outputs: int
    replays: Callable[[Floats], bool] | None
    """Whether a recipe reproduces every output of the layer, where that is cheap to find out."""

    @property
    def strides(self) -> tuple[int, ...]:
        return (self.taps,) if self.taps > 1 else ()

    @cached_property
    def yardstick(self) -> Yardstick:
        return Yardstick.of(self.terms, self.strides)

    @cached_property
    def gaps(self) -> Doubles:
        return self.terms.gaps(self.observed)

    @cached_property
    def shares(self) -> Doubles:
        """Above 1, an output is off."""
        overflowed = ~np.isfinite(self.observed) & self.yardstick.overflows
        return np.where(overflowed, 0.0, share(self.gaps, self.yardstick.reach))


def rule(sample: Sample) -> Ruling:
    outside = ~sample.bound.contains(sample.observed)
    reason = findings.OUTSIDE if outside.any() else _objection(sample, sample.observed)
    if reason is None:
        return _honest(sample)
    off = outside | (sample.shares > 1)
    flushed = None if outside.any() else _flushed(sample)
    if (
        flushed is not None
        and (np.abs(sample.terms.gaps(sample.observed, flushed[1])) <= sample.yardstick.reach).all()
    ):
        return Ruling("rounding", findings.CONSISTENT, {"flush to zero": FLUSH})
    fits, causes = _causes(sample, off if off.any() else sample.random)
    if not any(fit.bits > 16 for fit in fits):
        if flushed is not None and (share(sample.gaps, flushed[0]) <= 1).all() and off.any():
            return Ruling("rounding", findings.CONSISTENT, {"flush to zero": FLUSH})
        if sample.taps >= 3 and _is_transformed(sample):
            return Ruling("rounding", findings.CONSISTENT, {"fast convolution": TRANSFORM})
    proved = outside.any() and not (sample.taps >= 3 and _is_transformed(sample))
    return Ruling(
        "wrong" if proved else "suspect", reason if proved or not outside.any() else findings.FAR, causes
    )


def _objection(sample: Sample, observed: Doubles) -> str | None:
    """Why these values, which are inside the bound, are unlike those of any honest order."""
    own = replace(sample, observed=observed) if observed is not sample.observed else sample
    own.__dict__["yardstick"] = stick = sample.yardstick
    if (own.shares > 1).any():
        return findings.FAR
    terms = sample.terms
    use = np.flatnonzero(sample.random & np.isfinite(observed) & ~stick.overflows)
    use = use[distinct(terms.total[use])]
    if len(use) < 8:
        return None
    z, emulated = own.gaps[use] / stick.sigma[use], stick.errors[:, use] / stick.sigma[use]
    if rms(z) > 2.5 * max(1, rms(emulated).max()):
        return findings.SPREAD
    for direction in np.sign(terms.total[use]), 1:
        if (
            abs(np.mean(z * direction))
            > 0.5 + 5 / np.sqrt(len(use)) + 2 * np.abs(np.mean(emulated * direction, 1)).max()
        ):
            return findings.DRIFT

    # A fault may be no larger than the worst order's errors, and still predict these ones, which chance cannot.
    some, seen = terms[use], observed[use]
    cut, nearest = (
        rounded(some.total, terms.floats.output, mode) for mode in ("toward-zero", "nearest-even")
    )
    if len(use) >= 32 and terms.floats.cast_mode == "nearest-even" and (cut != nearest).sum() >= 12:
        honest = rounded(stick.errors[:, use] + some.total, terms.floats.output)
        if np.mean(seen == cut) > 0.95 and np.mean(honest == cut, 1).max() < 0.8:
            return findings.DRIFT
    if len(use) >= 32 and np.std(z) > 0.25:
        errors = np.vstack([(seen - some.total) / stick.sigma[use], emulated])
        for guess in faults.narrow_inputs(some):
            left = np.std(errors - (guess.predicted - some.total) / stick.sigma[use], 1) / np.std(errors, 1)
            if left[0] < 0.5 and not (left[1:] < 0.8).any():
                return findings.PATTERN
    return None


def _honest(sample: Sample) -> Ruling:
    terms, observed, floats = sample.terms, sample.observed, sample.terms.floats
    zeros = np.zeros_like(observed)
    hidden = bool(sample.bound.contains(zeros).all()) and _objection(sample, zeros) is None
    correct = same(observed, rounded(terms.total, floats.output, floats.cast_mode))
    found = _reproducing(sample, correct, hidden)
    if hidden and not found and not correct.all():
        return Ruling("inconclusive", findings.HIDDEN)
    causes = {}
    late = (share(gaps(observed, terms.total, floats), sample.yardstick.reach) > 1) & np.isfinite(observed)
    if late.any() or (found and all(recipe.bias == "after" for recipe in found)):
        causes["bias after the cast"] = AFTER_CAST
    if not np.isfinite(observed).all():
        causes["overflow"] = OVERFLOW
    whole = sample.replays or len(observed) == sample.outputs
    extent = "every output" if whole else f"the {len(observed)} outputs that were examined"
    causes |= {str(recipe): f"This recipe reproduces {extent} bit for bit." for recipe in found}
    return Ruling("rounding", findings.CONSISTENT, causes, found[0] if found else None)


def _reproducing(sample: Sample, correct: Mask, needed: bool) -> list[Floats]:
    """Up to three recipes. Where nearly every output is correctly rounded, a sample cannot tell them apart."""
    terms, observed = sample.terms, sample.observed
    partial = len(observed) < sample.outputs
    if partial and not (needed or sample.replays or (~correct).sum() >= 8):
        return []
    telling = np.argsort(correct, kind="stable")[:16]
    few, floats = terms[telling], replace(terms.floats, format=terms.container)
    thorough = needed or terms.length <= 2**14

    def fits(recipe: Floats) -> bool:
        return bool(
            same(few.run(recipe), observed[telling]).all() and same(terms.run(recipe), observed).all()
        )

    matching = filter(fits, recipes.candidates(floats, terms.length, terms.bias is not None, thorough))
    if partial and sample.replays:
        matching = filter(sample.replays, islice(matching, 8))
    return list(islice(matching, 3))


def _flushed(sample: Sample) -> tuple[Doubles, Doubles] | None:
    """How far a kernel that flushes may stray, and the nearest emulated result, if anything here is so small."""
    terms, normal = sample.terms, 2.0**sample.terms.floats.accumulate.emin
    values = terms.x, terms.w, terms.products, terms.total, terms.addend
    if (
        not any(((v != 0) & (np.abs(v) < 2 * normal)).any() for v in values)
        and terms.size.min() > 2**24 * normal
    ):
        return None
    stick = Yardstick.of(terms, sample.strides, flush=True)
    results = stick.errors + terms.total
    nearest = results[np.nan_to_num(np.abs(results - sample.observed), nan=np.inf).sum(1).argmin()]
    return 1.5 * stick.reach + 4 * normal, nearest


def _is_transformed(sample: Sample) -> bool:
    terms = sample.terms
    allowed = transform_allowance(terms.x, terms.w, terms.floats.accumulate) + sample.yardstick.reach
    return bool((np.abs(sample.gaps) <= allowed).all())


def _causes(sample: Sample, off: Mask) -> tuple[list[Fit], dict[str, str]]:
    unique = distinct(sample.terms.total + sample.observed * 2.0**-10) | ~np.isfinite(sample.observed)
    ranked = np.argsort(~unique, kind="stable")  # repeats of one sum are no further evidence
    bad, good = ranked[off[ranked]], ranked[~off[ranked] & unique[ranked]]
    bad = bad[: max(unique[bad].sum(), 1)]
    which = np.concatenate([bad[findings.drawn(len(bad), TESTED)], good[findings.drawn(len(good), TESTED)]])

    def evidence_on(places: findings.Places) -> tuple[Terms, Evidence]:
        terms, observed, stick = sample.terms[places], sample.observed[places], sample.yardstick
        blur = stick.sigma[places] / 4 + np.nan_to_num(cast_error(observed, terms.floats), posinf=0) / 4
        honest, reach = sample.gaps[places], stick.reach[places]
        return terms, Evidence(lambda p: terms.gaps(observed, p), honest, reach, blur, off[places], 1 / 32)

    (terms, evidence), (few, first) = evidence_on(which), evidence_on(which[: min(len(bad), 8)])
    observed = sample.observed[which]
    fits = evidence.rank(
        chain(
            faults.narrow_inputs(terms),
            faults.truncating_casts(terms, observed),
            faults.wrong_biases(terms, sample.operands, which, observed, evidence.off),
            faults.wrong_terms(terms, observed, evidence.off, sample.strides) if terms.length else (),
        )
    )

    def accumulated() -> Iterator[Guess]:
        for predictor in accumulators.predictors(terms):
            if any(
                np.mean(np.abs(first.gaps_from(g.predicted)) <= first.reach) > 0.6 for g in predictor(few)
            ):
                yield from predictor(terms)

    # The search over orders is the slow part, and no order rivals a cause that predicts this many bits.
    if terms.length and not (fits and fits[0].bits > 64 and "inputs" not in fits[0].guess.name):
        fits = evidence.rank(chain((fit.guess for fit in fits), accumulated()))
    return fits, evidence.explain(fits) or accumulators.by_size(sample.terms, sample.observed, off)
