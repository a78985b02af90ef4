"""From some rows of a network's result to a verdict, under the fewest allowances that account for it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from exact.errors import ExactError
from exact.floats import Floats
from exact.functions import FUNCTIONS
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.check import findings, recipes, verdicts
from exact.verify.check.findings import Conclusion
from exact.verify.check.imitation import Allowance, is_algebraic
from exact.verify.check.rows import Rows
from exact.verify.edits.search import Diagnosis
from exact.verify.residuals import Mask, gaps, same, share

Edits = Callable[[Allowance | None], Diagnosis]
REPLAYED = 2**16
"""With more inputs than this, a recipe is sought only where the verdict depends on finding one."""
ALLOWED_CAUSES = {
    Allowance.STEPS: (
        "narrow intermediates",
        "The steps inside an operator round to the narrow format, as unfused code does.",
    ),
    Allowance.ONE_PASS: (
        "one-pass variance",
        "The variance is taken as mean(x²) − mean(x)², which cancels when the mean is large.",
    ),
    Allowance.FLUSH: (verdicts.FLUSHED, verdicts.FLUSH),
    Allowance.TRANSFORM: ("fast convolution", verdicts.TRANSFORM),
    Allowance.FOLD: ("folded scale", "A scale or a BatchNorm is folded into the weights, which round again."),
}


def conclude(rows: Rows, outside: Mask, may_hide: bool, edits: Edits) -> tuple[Conclusion, Allowance]:
    usual = [allowance for allowance in rows.candidates if allowance >= rows.base]
    passed = (allowance for allowance in usual if rows.anomaly(rows.observed, allowance) is None)
    allowance = None if outside.any() else next(passed, None)
    diagnosis = edits(allowance)
    if outside.any():
        return Conclusion("wrong", findings.OUTSIDE, diagnosis.causes), rows.base
    if allowance is None or diagnosis.follows:
        reason = findings.FAR if diagnosis.far else rows.anomaly(rows.observed, rows.base)
        return Conclusion("suspect", reason or findings.PATTERN, diagnosis.causes), rows.base

    if rows.spoiled.any():
        return verdicts.SPOILED, allowance

    hidden, swamped = _blind_spots(rows, min(allowance, Allowance.ONE_PASS), may_hide)
    may_be_fused = (hidden or swamped) and allowance == Allowance.STORES
    if may_be_fused and not rows.anomaly(rows.observed, Allowance.NONE):
        hidden, swamped = _blind_spots(rows, allowance := Allowance.NONE, may_hide)
    if allowance == Allowance.FLUSH and rows.observed.any():  # flushing gives zeros, not just any tiny result
        hidden = _blind_spots(rows, allowance, may_hide)[0]
    small = rows.observed.size <= 64 and rows.given <= REPLAYED
    replayable = small and is_algebraic(rows.used) and rows.used
    found = list(islice(_reproducing(rows), 1)) if hidden or swamped or replayable else []
    correct = rounded(rows.reference, rows.floats.output, rows.floats.cast_mode)
    if hidden and not found and not same(rows.observed, correct).all():
        return Conclusion("inconclusive", findings.HIDDEN), allowance
    if swamped and not found:
        return Conclusion("inconclusive", findings.SWAMPED), allowance
    causes = dict([ALLOWED_CAUSES[allowance]] if allowance in ALLOWED_CAUSES else [])
    causes |= {
        str(recipe): f"This recipe reproduces the {rows.observed.size} outputs examined, bit for bit."
        for recipe in found
    }
    return Conclusion("rounding", findings.CONSISTENT, causes, found[0] if found else None), allowance


def _blind_spots(rows: Rows, allowance: Allowance, may_hide: bool) -> tuple[bool, bool]:
    """Whether zeros would pass too, and whether some outputs pass with no digit right."""
    # A library's sigmoid of −18 is 0, within its allowance. That is not rounding hiding a fault.
    zeros, both = np.zeros_like(rows.observed), (rows, replace(rows, allowances=False))
    return may_hide and not any(each.anomaly(zeros, allowance) for each in both), _is_swamped(rows, allowance)


def _is_swamped(rows: Rows, allowance: Allowance) -> bool:
    """Whether some outputs pass with no digit right, other than by being flushed or saturated to zero."""
    gap = gaps(rows.observed, rows.reference, rows.floats)
    swamped = rows.swamped & (share(gap, rows.reach(allowance)) <= 1)
    if swamped.any() and not any(FUNCTIONS[name].odd for name in rows.used & FUNCTIONS.keys()):
        by_library = share(gap, replace(rows, allowances=False).reach(allowance)) > 1
        swamped &= ~(by_library & (rows.observed == 0))
    return bool(swamped.any())


def _reproducing(rows: Rows) -> Iterator[Floats]:
    weights = rows.net.graph.constant_size
    for recipe in recipes.candidates(rows.main, recipes.TINY_SUM + 1, "dot" in rows.used, weights < 2**12):
        with suppress(ExactError):  # it may take a decision that the graph does not hold for
            result = doubles(rows.net.forward(rows.x, recipe)).ravel()
            if np.array_equal(result, rows.observed, equal_nan=True):
                yield recipe
