"""The measurement of anything but one product: a normalisation, a softmax, an activation or a whole network.

The rigorous bound covers every output. It widens with each layer, so the second test carries most of the
weight: imitations of honest kernels run on the rows that look worst and on a few others.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import arrange
from exact.errors import ExactError, UndecidedError
from exact.floats import Floats
from exact.nets.batches import rows_of
from exact.nets.net import Net
from exact.rational import Enclosure, array
from exact.verify.bounds import Bounds, Honest, Interval
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check import findings, recipes, verdicts
from exact.verify.check.findings import (
    Conclusion,
    Finding,
    Mask,
    Worst,
    gaps,
    rms,
    same,
    share,
)
from exact.verify.check.imitation import Allowance, Reference
from exact.verify.check.rows import Rows, diagnose, has_convolution

ALGEBRAIC = {"dot", "sum", "square", "sqrt"}
ODD = {"tanh", "erf"}
EXACT_ROW = 2**12
"""Irrational values are enclosed with `arb` in rows up to this long, and in float64 beyond."""
ALLOWED_CAUSES = {
    Allowance.STEPS: (
        "narrow intermediates",
        "The steps inside an operator round to the narrow format, as unfused code does.",
    ),
    Allowance.ONE_PASS: (
        "one-pass variance",
        "The variance is taken as mean(x²) − mean(x)², which cancels when the mean is large.",
    ),
    Allowance.FLUSH: ("flush to zero", verdicts.FLUSH),
    Allowance.TRANSFORM: ("fast convolution", verdicts.TRANSFORM),
    Allowance.FOLD: ("folded scale", "A scale or a BatchNorm is folded into the weights, which round again."),
}


def try_network(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    seen, plain = doubles(observed), Reference()
    reference = net.forward(x, plain)
    reference, width = reference.ravel(), math.prod(reference.shape[-1:])
    try:
        bound = net.forward(x, Honest(floats, has_convolution(net), mixed=True)).map(np.ravel)
    except UndecidedError:  # a comparison inside could go either way
        bound = Interval.of(np.full(seen.shape, np.nan))
    # Where a tree can overflow, a compensated sum gives NaN.
    outside = ~bound.contains(seen) & ~(np.isnan(seen) & np.isinf(bound.magnitude))

    batch = net.batch(x)
    first = next(iter(batch.values())) if isinstance(batch, Mapping) else batch
    count = first.shape[0] if net.separates(x) else 1
    size = np.abs(np.nan_to_num(reference, posinf=0, neginf=0)).reshape(count, -1)
    scale = np.fmin(bound.upper / 2 - bound.lower / 2, (size + rms(size)[:, None]).ravel())
    scale = np.maximum(
        scale, np.maximum(floats.accumulate.unit_roundoff * size.ravel(), floats.accumulate.smallest)
    )
    scores = share(gaps(seen, reference, floats), scale)

    spoiled = findings.spoiled(seen, reference, scale, floats)
    ranks = np.where(outside | spoiled, np.inf, scores).reshape(count, -1).max(1)
    each = max(min(2**11 // size.shape[1], 16), 2)
    chosen = np.union1d(findings.greatest(ranks, each), findings.drawn(count, each))
    places = (chosen[:, None] * size.shape[1] + np.arange(size.shape[1])).ravel()
    rows = Rows(
        net,
        x if count == 1 else rows_of(batch, chosen),
        floats,
        seen[places],
        reference[places],
        scale[places],
        np.repeat(rms(size[chosen]) + floats.accumulate.smallest, size.shape[1]),
        plain.used,
        width,
    )
    may_hide = not plain.used.isdisjoint({"dot", "sum"}) and bool(bound.contains(np.zeros(1)).all())
    conclusion, allowance = _rule(rows, outside[places], may_hide)

    reach = rows.reach(allowance)
    shares = share(gaps(rows.observed, rows.reference, floats), reach)
    i = int(np.lexsort([shares, rows.swamped, rows.spoiled, outside[places]])[-1])
    row, column = divmod(place := int(places[i]), size.shape[1])
    cheap = plain.used <= ALGEBRAIC - {"sqrt"} or size.shape[1] <= EXACT_ROW or floats.output.precision > 32
    exact = _exact(net, x if count == 1 else rows_of(batch, np.array([row])), column, cheap)
    worst = Worst(place, exact, (float(bound.lower[place]), float(bound.upper[place])), float(reach[i]))

    def in_scales(reach: Doubles) -> float:
        return float(np.max(reach / rows.scale, where=np.isfinite(reach), initial=0))

    allowed = in_scales(rows.reach(max(allowance, rows.base))) * scale
    atol = float(np.max(allowed - 2 * floats.output.unit_roundoff * size.ravel(), initial=0))
    some = findings.drawn(len(seen), 256 * (floats.output.precision <= 32))  # float64 cannot measure itself
    ulps = (seen[some] - reference[some]) / findings.spacing(reference[some], floats.output)
    return Finding(conclusion, worst, reference, share(scores, in_scales(reach)), atol, ulps)


def _rule(rows: Rows, outside: Mask, may_hide: bool) -> tuple[Conclusion, Allowance]:
    """The verdict, under the fewest allowances that account for the result."""
    passed = (allowance for allowance in rows.candidates if rows.anomaly(rows.observed, allowance) is None)
    allowance = None if outside.any() else next(passed, None)
    causes = {} if allowance == Allowance.NONE else diagnose(rows, outside, allowed=allowance is not None)
    if outside.any() and rows.used <= ALGEBRAIC:
        return Conclusion("wrong", findings.OUTSIDE, causes), rows.base
    if allowance is None or causes:
        reason = findings.ALLOWANCE if outside.any() else rows.anomaly(rows.observed, rows.base)
        return Conclusion("suspect", reason or findings.PATTERN, causes), rows.base

    if rows.spoiled.any():
        return verdicts.SPOILED, allowance

    # A library's sigmoid of −18 is 0, within its allowance. That is not rounding hiding a fault.
    zeros, plain = np.zeros_like(rows.observed), min(allowance, Allowance.ONE_PASS)
    hidden = may_hide and not any(r.anomaly(zeros, plain) for r in (rows, replace(rows, allowances=False)))
    swamped = _is_swamped(rows, plain)
    replayable = rows.observed.size <= 64 and rows.used <= ALGEBRAIC and rows.used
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


def _is_swamped(rows: Rows, allowance: Allowance) -> bool:
    """Whether some outputs pass with no digit right, other than by being flushed or saturated to zero."""
    gap = gaps(rows.observed, rows.reference, rows.floats)
    swamped = rows.swamped & (share(gap, rows.reach(allowance)) <= 1)
    if swamped.any() and rows.used.isdisjoint(ODD):
        by_library = share(gap, replace(rows, allowances=False).reach(allowance)) > 1
        swamped &= ~(by_library & (rows.observed == 0))
    return bool(swamped.any())


def _reproducing(rows: Rows) -> Iterator[Floats]:
    weights = sum(math.prod(value.shape) for value in rows.net.graph.constants.values())
    for recipe in recipes.candidates(rows.floats, recipes.TINY_SUM + 1, "dot" in rows.used, weights < 2**12):
        if same(rows.run(recipe), rows.observed).all():
            yield recipe


def _exact(net: Net, row: object, column: int, cheap: bool) -> Fraction | Enclosure | None:
    try:
        if cheap:
            value = arrange(net.forward(row), lambda a: a.reshape(-1)[column, ...])
            return value if isinstance(value, Enclosure) else value.item()
        wide = Floats("float64", rounding="stochastic")  # either neighbour, so the operands are enclosed too
        ends = net.forward(row, Bounds(wide)).map(lambda end: end.reshape(-1)[column])
        return Enclosure(array(ends.lower), array(ends.upper))
    except ExactError:  # an input is not finite, a divisor is zero, or the numbers grow past a limit
        return None
