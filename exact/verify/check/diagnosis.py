"""Tests every known fault against the sums of a layer that are off."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from exact.verify.check import accumulators, faults
from exact.verify.check.causes import Evidence, Fit, Guess
from exact.verify.check.sample import Sample
from exact.verify.residuals import Mask, cast_error, distinct, drawn

TESTED = 64
"""Causes are tested on this many outputs that are off, and as many that are not."""
DECISIVE = 64
"""No other cause rivals one that predicts this many bits, so the search stops there."""


def diagnose(sample: Sample, off: Mask, rivals: Iterable[Guess] = ()) -> tuple[list[Fit], dict[str, str]]:
    """The causes that fit, and their explanations. `rivals` predict every sum of the sample."""
    unique = distinct(sample.terms.total + sample.observed * 2.0**-10) | ~np.isfinite(sample.observed)
    bad = np.flatnonzero(off & unique) if (off & unique).any() else np.flatnonzero(off)[:1]
    good = np.flatnonzero(~off & unique)  # repeats of one sum are no further evidence
    which = np.concatenate([bad[drawn(len(bad), TESTED)], good[drawn(len(good), TESTED)]])

    terms, observed, stick = sample.terms[which], sample.observed[which], sample.yardstick
    cast = np.nan_to_num(cast_error(observed, terms.floats), posinf=0)
    blur, reach = (stick.sigma[which] + cast) / 4, stick.reach[which]
    evidence = Evidence(
        lambda p: terms.gaps(observed, p), sample.gaps[which], reach, blur, off[which], 1 / 32
    )
    fits = evidence.rank(
        chain(
            (Guess(guess.name, guess.detail, guess.predicted[which]) for guess in rivals),
            faults.narrow_inputs(terms),
            faults.truncating_casts(terms, observed),
            faults.wrong_biases(terms, sample.operands, which, observed, evidence.off),
            faults.wrong_terms(terms, observed, evidence.off, sample.strides) if terms.length else (),
        )
    )

    def searched() -> Iterator[Guess]:
        first = np.arange(min(len(bad), 12))
        few, seen = terms[first], observed[first]
        # The second cast's error is left to the full test.
        near = reach[first] + cast[first] * 1.01
        late = (
            terms.floats.output.unit_roundoff
            * np.abs(few.addend - np.nan_to_num(seen))
            * (few.bias is not None)
        )
        for predictor in accumulators.predictors(terms[evidence.off], observed[evidence.off]):
            misses = [np.nan_to_num(np.abs(g.predicted - seen)) for g in predictor(few)]
            if any(np.mean(miss <= near + late) > 0.8 for miss in misses):
                found = evidence.rank(predictor(terms))
                yield from (fit.guess for fit in found)
                if _is_decisive(found):
                    return

    if terms.length and not _is_decisive(fits):
        fits = evidence.rank(chain((fit.guess for fit in fits), searched()))
    return fits, evidence.explain(fits) or accumulators.by_size(sample.terms[off], sample.observed[off])


def _is_decisive(fits: list[Fit]) -> bool:
    return bool(fits) and fits[0].tight and fits[0].bits > DECISIVE
