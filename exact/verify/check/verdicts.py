"""From a sample of sums to a verdict and its causes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.verify.bounds.functions import transform_allowance
from exact.verify.bounds.interval import rounded
from exact.verify.check import findings, recipes
from exact.verify.check.diagnosis import diagnose
from exact.verify.check.findings import Conclusion
from exact.verify.check.sample import Sample
from exact.verify.check.terms import HonestErrors, Terms
from exact.verify.edits import thresholds
from exact.verify.edits.sums import Guess
from exact.verify.residuals import Mask, gaps, same, share

FLUSHED = "flush to zero"
FLUSH = "Values below the accumulator's normal range are flushed to zero, as many CPU and GPU kernels do."
TRANSFORM = "The errors follow the largest nearby inputs, as those of a Winograd or FFT convolution do."
AFTER_CAST = "The sum is cast to the output format before the bias is added, as `x @ w.T + b` does."
BY_SIGN = "Adding the terms of each sign together gives these bits. That is honest, but it errs a lot."
OVERFLOW = "The exact result is past the largest finite value."
SPOILED = Conclusion(
    "suspect",
    findings.NOT_FINITE,
    {"overflow": "A value on the way overflows or leaves a function's domain, as these formats allow."},
)


def conclude(sample: Sample) -> Conclusion:
    outside = sample.outside
    reason = findings.OUTSIDE if outside.any() else sample.anomaly()
    if reason is None:
        return _honest(sample)
    sorted_gaps = (sample.terms.gaps(sample.observed, sums) for sums in _by_sign(sample.terms))
    if not outside.any() and any(not gap.any() for gap in sorted_gaps):
        return findings.ROUNDING.with_cause("sorted by sign", BY_SIGN)
    off = outside | (sample.shares > 1)
    flush = findings.ROUNDING.with_cause(FLUSHED, FLUSH)
    may_flush = _may_flush(sample, outside)
    flushing = HonestErrors.of(sample.terms, sample.strides, flush=True) if may_flush else None
    rivals = [] if flushing is None else _flushed(sample, flushing)
    rival_gaps = (sample.terms.gaps(sample.observed, guess.predicted) for guess in rivals)
    if any((np.abs(gap) <= sample.honest.reach).all() for gap in rival_gaps):
        return flush if off.any() else Conclusion("suspect", reason, diagnose(sample, sample.random)[1])

    fits, causes = diagnose(sample, off if off.any() else sample.random, rivals)
    transformed = bool(sample.strides) and _is_transformed(sample)
    if FLUSHED in causes or not any(fit.bits > thresholds.CONVINCING for fit in fits):
        normal = 2.0**sample.terms.floats.accumulate.emin
        allowed = 1.5 * flushing.reach + 4 * normal if flushing else None
        if allowed is not None and off.any() and (share(sample.gaps, allowed) <= 1).all():
            hidden = sample.observed.any() and (np.abs(sample.terms.total) <= allowed).all()
            return Conclusion("inconclusive", findings.HIDDEN) if hidden else flush
        if transformed:
            return findings.ROUNDING.with_cause("fast convolution", TRANSFORM)
    if outside.any() and not transformed:
        return Conclusion("wrong", reason, causes)
    return Conclusion("suspect", findings.FAR if outside.any() else reason, causes)


def _honest(sample: Sample) -> Conclusion:
    terms, observed, floats = sample.terms, sample.observed, sample.terms.floats
    if sample.spoiled.any():
        return SPOILED
    zeros = np.zeros_like(observed)
    hidden = bool(sample.bound.contains(zeros).all()) and replace(sample, observed=zeros).anomaly() is None
    correct = same(observed, rounded(terms.total, floats.output, floats.cast_mode))
    found = _reproducing(sample, correct, hidden)
    if hidden and not found and not correct.all():
        return Conclusion("inconclusive", findings.HIDDEN)
    causes = {}
    late = (share(gaps(observed, terms.total, floats), sample.honest.reach) > 1) & np.isfinite(observed)
    if late.any() or (found and all(recipe.bias == "after" for recipe in found)):
        causes["bias after the cast"] = AFTER_CAST
    if not np.isfinite(observed).all():
        causes["overflow"] = OVERFLOW
    whole = sample.replays or len(observed) == sample.outputs
    extent = "every output" if whole else f"the {len(observed)} outputs that were examined"
    causes |= {str(recipe): f"This recipe reproduces {extent} bit for bit." for recipe in found}
    return Conclusion("rounding", findings.CONSISTENT, causes, found[0] if found else None)


def _reproducing(sample: Sample, correct: Mask, needed: bool) -> list[Floats]:
    """Up to three recipes. If nearly all outputs are correctly rounded, a sample cannot tell them apart."""
    terms, observed = sample.terms, sample.observed
    partial = len(observed) < sample.outputs
    if partial and not (needed or sample.replays or (~correct).sum() >= 8):
        return []
    telling = np.argsort(correct, kind="stable")[:16]
    few, floats = terms[telling], replace(terms.floats, format=terms.container)
    longest = 2**15 if sample.replays else 2**12  # each order takes time to build
    thorough = needed or terms.length <= longest

    def fits(recipe: Floats) -> bool:
        return bool(
            same(few.run(recipe), observed[telling]).all() and same(terms.run(recipe), observed).all()
        )

    matching = filter(fits, recipes.candidates(floats, terms.length, terms.bias is not None, thorough))
    if partial and sample.replays:
        matching = filter(sample.replays, islice(matching, 8))
    return list(islice(matching, 3))


def _by_sign(terms: Terms) -> Iterator[Doubles]:
    """Sums sorted by value, or kept apart by sign. They err too much to count among the honest orders."""
    wide, products = terms.floats.accumulate, terms.products
    orders = np.argsort(products, 1), np.argsort(-products, 1)
    ranked = [
        replace(terms, x=np.take_along_axis(terms.x, i, 1), w=np.take_along_axis(terms.w, i, 1))
        for i in orders
    ]
    sides = [replace(terms, x=terms.x * side) for side in (products > 0, products < 0)]
    for fma in False, True:
        recipe = Floats(terms.container, wide, wide, fma=fma, rounding=terms.floats.rounding)
        yield from (each.run(replace(recipe, bias=bias)) for each in ranked for bias in ("first", "last"))
        positive, negative = (side.run(recipe, bias=False) for side in sides)
        yield rounded(positive + negative, wide, recipe.rounding) + terms.addend


def _may_flush(sample: Sample, outside: Mask) -> bool:
    """Whether any value is small enough for flushing to show. The bound allows for it already."""
    terms, normal = sample.terms, 2.0**sample.terms.floats.accumulate.emin
    values = terms.x, terms.w, terms.products, terms.total, terms.addend
    small = any(((v != 0) & (np.abs(v) < 2 * normal)).any() for v in values)
    return not outside.any() and (small or bool(((terms.size > 0) & (terms.size < 2**24 * normal)).any()))


def _flushed(sample: Sample, flushing: HonestErrors) -> list[Guess]:
    """What kernels that flush give. The bias may be added by another kernel, which does not."""
    terms = sample.terms
    results = [*(flushing.errors + terms.total)]
    if terms.bias is not None:
        bare = replace(terms, bias=None)
        results += [*(HonestErrors.of(bare, flush=True).errors + bare.total + terms.bias)]
    return [Guess(FLUSHED, FLUSH.removesuffix("."), result) for result in results]


def _is_transformed(sample: Sample) -> bool:
    terms = sample.terms
    allowed = transform_allowance(terms.x, terms.w, terms.floats.accumulate) + sample.honest.reach
    return bool((np.abs(sample.gaps) <= allowed).all())
