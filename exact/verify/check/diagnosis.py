"""Tries the catalogue's edits on the sums of a lone product that are off."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.check.causes import Fit, SumEvidence
from exact.verify.check.sample import Sample
from exact.verify.check.terms import Terms
from exact.verify.edits import accumulators, catalogue
from exact.verify.edits.sums import Biases, Guess, Seen, Site
from exact.verify.residuals import Mask, cast_error, distinct, drawn, nearest_column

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

    terms, observed, honest = sample.terms[which], sample.observed[which], sample.honest
    cast = np.nan_to_num(cast_error(observed, terms.floats), posinf=0)
    blur, reach = (honest.sigma[which] + cast) / 4, honest.reach[which]
    evidence = SumEvidence(
        lambda p: terms.gaps(observed, p), sample.gaps[which], reach, blur, off[which], 1 / 32
    )
    operands = sample.operands
    biases = Biases(operands.biases, operands.column[which], operands.row[which])
    site = _site(terms, Seen(observed, evidence.off), biases, sample.strides)
    site = replace(site, factors=tuple(factor[which] for factor in sample.factors))
    guesses = (
        guess for entry in catalogue.OF_SUMS for predictor in entry(site) for guess in predictor(terms)
    )
    fits = evidence.rank(chain((replace(g, predicted=g.predicted[which]) for g in rivals), guesses))

    def searched() -> Iterator[Guess]:
        first = np.arange(min(len(bad), 12))
        few, seen = terms[first], observed[first]
        # The second cast's error is left to the full test.
        near = reach[first] + cast[first] * 1.01
        unbiased = np.abs(few.addend - np.nan_to_num(seen))
        late = terms.floats.output.unit_roundoff * unbiased * (few.bias is not None)
        own = _site(terms[evidence.off], Seen(observed[evidence.off], evidence.off[evidence.off]))
        for predictor in (predictor for entry in catalogue.OF_ORDERS for predictor in entry(own)):
            misses = [np.nan_to_num(np.abs(g.predicted - seen)) for g in predictor(few)]
            if any(np.mean(miss <= near + late) > 0.8 for miss in misses):
                found = evidence.rank(predictor(terms))
                yield from (fit.guess for fit in found)
                if _is_decisive(found):
                    return

    if terms.length and not _is_decisive(fits):
        fits = evidence.rank(chain((fit.guess for fit in fits), searched()))
    if sample.factors:  # quantization has errors of the same size as narrow sums
        return fits, evidence.explain(fits)
    return fits, evidence.explain(fits) or accumulators.by_size(sample.terms[off], sample.observed[off])


def _site(terms: Terms, seen: Seen, biases: Biases | None = None, strides: tuple[int, ...] = ()) -> Site:
    errors, blur = seen.values - terms.total, cast_error(seen.values, terms.floats)
    # A slight fault shows in few outputs, but the rest still help to say which term it is.
    groups = [seen.off, *[np.ones_like(seen.off)] * (not seen.off.all())]

    def pick(changes: Doubles) -> list[int]:
        return [nearest_column(errors[some], changes[some], blur[some]) for some in groups]

    return Site(terms, pick, biases, seen, strides)


def _is_decisive(fits: list[Fit]) -> bool:
    return bool(fits) and fits[0].tight and fits[0].bits > DECISIVE
