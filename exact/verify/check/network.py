"""The trial of anything but one product: a normalisation, a softmax, an activation or a whole network.

The rigorous bound covers every output. It widens with each layer, so the second test carries most of the
weight: imitations of honest kernels run on the rows that look worst and on a few others.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, arrange
from exact.errors import ExactError, UndecidedError
from exact.floats import Floats
from exact.nets.net import Net
from exact.rational import Enclosure, array
from exact.verify.bounds import Bounds, Honest, Interval
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check import faults, findings, recipes, rulings
from exact.verify.check.causes import Evidence, Guess
from exact.verify.check.findings import (
    Finding,
    Mask,
    Ruling,
    Worst,
    cast_error,
    distinct,
    gaps,
    rms,
    same,
    share,
)
from exact.verify.check.imitation import Imitation, Liberty, Reference
from exact.verify.check.reach import reach_of
from exact.verify.check.variants import variants

ALGEBRAIC = {"dot", "square", "sqrt"}
EXACT_ROW = 2**12
"""Irrational values are enclosed with `arb` in rows up to this long, and in float64 beyond."""
EXCUSES = {
    Liberty.STEPS: (
        "narrow intermediates",
        "The steps inside an operator round to the narrow format, as unfused code does.",
    ),
    Liberty.ONE_PASS: (
        "one-pass variance",
        "The variance is taken as mean(x²) − mean(x)², which cancels when the mean is large.",
    ),
    Liberty.FLUSH: ("flush to zero", rulings.FLUSH),
    Liberty.TRANSFORM: ("fast convolution", rulings.TRANSFORM),
}


@dataclass(frozen=True)
class Rows:
    """The sampled inputs, with flat arrays over their outputs."""

    net: Net
    x: object
    floats: Floats
    observed: Doubles
    reference: Doubles
    scale: Doubles
    level: Doubles
    """Two guesses at the shape of the errors: that of the bound, and the size of each row."""
    used: set[str]
    allowances: bool = True

    def run(self, arithmetic: Arithmetic, net: Net | None = None) -> Doubles:
        return doubles((net or self.net).forward(self.x, arithmetic)).ravel()

    @cached_property
    def liberties(self) -> list[Liberty]:
        narrow = not all(f.holds(self.floats.accumulate) for f in (self.floats.format, self.floats.output))
        relevant = True, narrow, narrow, "square" in self.used, True, has_convolution(self.net)
        return [liberty for liberty in Liberty if relevant[liberty]]

    @cached_property
    def _imitated(self) -> dict[Liberty, tuple[Doubles, Doubles]]:
        return {}

    def imitated(self, liberty: Liberty) -> tuple[Doubles, Doubles]:
        """The errors of imitated kernels by [run, output], and the reach. Few outputs need more runs."""
        if liberty not in self._imitated:
            runs = range(6 if distinct(self.reference).sum() >= 64 else 24)
            results = np.array([self.run(Imitation(self.floats, liberty, i, self.allowances)) for i in runs])
            errors = np.where(same(results, self.reference), 0, results - self.reference)
            self._imitated[liberty] = errors, reach_of(errors, [self.scale, self.level])
        return self._imitated[liberty]

    def reach(self, liberty: Liberty) -> Doubles:
        return self.imitated(liberty)[1]

    def objection(self, observed: Doubles, liberty: Liberty) -> str | None:
        gap, (errors, reach) = gaps(observed, self.reference, self.floats), self.imitated(liberty)
        if (share(gap, reach) > 1).any():
            return findings.FAR
        use = np.isfinite(reach) & (reach > 0) & distinct(self.reference)
        own, honest = rms(gap[use] / reach[use]), rms(errors[:, use] / reach[use]).max()
        return findings.SPREAD if use.sum() >= 32 and own > 4 * honest else None


def has_convolution(net: Net) -> bool:
    return any(node.op == "Conv" for node in net.graph.nodes)


def try_network(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    seen, plain = doubles(observed), Reference()
    reference = net.forward(x, plain).ravel()
    try:
        bound = net.forward(x, Honest(floats, has_convolution(net), mixed=True)).map(np.ravel)
    except UndecidedError:  # a comparison inside could go either way
        bound = Interval.of(np.full(seen.shape, np.nan))
    outside = ~bound.contains(seen)

    batch = net.batch(x)
    count = (
        next(iter(batch.values() if isinstance(batch, Mapping) else [batch])).shape[0]
        if net.separates(x)
        else 1
    )
    size = np.abs(np.nan_to_num(reference, posinf=0, neginf=0)).reshape(count, -1)
    scale = np.fmin(bound.upper / 2 - bound.lower / 2, (size + rms(size)[:, None]).ravel())
    scale = np.maximum(
        scale, np.maximum(floats.accumulate.unit_roundoff * size.ravel(), floats.accumulate.smallest)
    )
    scores = share(gaps(seen, reference, floats), scale)

    ranks = np.where(outside, np.inf, scores).reshape(count, -1).max(1)
    each = max(min(2**11 // size.shape[1], 16), 2)
    chosen = np.union1d(findings.greatest(ranks, each), findings.drawn(count, each))
    places = (chosen[:, None] * size.shape[1] + np.arange(size.shape[1])).ravel()
    rows = Rows(
        net,
        x if count == 1 else _rows(batch, chosen),
        floats,
        seen[places],
        reference[places],
        scale[places],
        np.repeat(rms(size[chosen]) + floats.accumulate.smallest, size.shape[1]),
        plain.used,
    )
    ruling, liberty = _rule(rows, outside[places], bound.contains(np.zeros(1)).all())

    reach = rows.reach(liberty)
    i = int(np.lexsort([share(gaps(rows.observed, rows.reference, floats), reach), outside[places]])[-1])
    row, column = divmod(place := int(places[i]), size.shape[1])
    cheap = plain.used <= {"dot", "square"} or size.shape[1] <= EXACT_ROW or floats.output.precision > 32
    exact = _exact(net, x if count == 1 else _rows(batch, np.array([row])), column, cheap)
    worst = Worst(place, exact, (float(bound.lower[place]), float(bound.upper[place])), float(reach[i]))

    usual = np.max(reach / rows.scale, where=np.isfinite(reach), initial=0)
    allowed = (
        rows.reach(Liberty.STORES)
        if Liberty.STORES in rows.liberties[1:] and liberty < Liberty.STORES
        else reach
    )
    most = np.max(allowed / rows.scale, where=np.isfinite(allowed), initial=0)
    atol = float(np.max(most * scale - 2 * floats.output.unit_roundoff * size.ravel(), initial=0))
    some = findings.drawn(len(seen), 256 * (floats.output.precision <= 32))  # float64 cannot measure itself
    ulps = (seen[some] - reference[some]) / findings.spacing(reference[some], floats.output)
    return Finding(ruling, worst, reference, share(scores, usual), atol, ulps)


def _rows(batch: Any, chosen: findings.Places) -> object:
    if isinstance(batch, Mapping):
        return {name: _rows(value, chosen) for name, value in batch.items()}
    return arrange(batch, lambda a: a[chosen])


def _rule(rows: Rows, outside: Mask, zeros_inside: bool) -> tuple[Ruling, Liberty]:
    """The verdict, under the fewest liberties that account for the result."""
    passed = (liberty for liberty in rows.liberties if rows.objection(rows.observed, liberty) is None)
    liberty = None if outside.any() else next(passed, None)
    if liberty != Liberty.NONE:
        base = min(rows.liberties[1], Liberty.STORES) if Liberty.STORES in rows.liberties else Liberty.NONE
        causes = _causes(rows, outside, base, excused=liberty is not None)
        if outside.any():
            proved = rows.used <= ALGEBRAIC
            return Ruling(
                "wrong" if proved else "suspect", findings.OUTSIDE if proved else findings.ALLOWANCE, causes
            ), base
        if liberty is None or causes:
            return Ruling("suspect", rows.objection(rows.observed, base) or findings.PATTERN, causes), base

    floats = rows.floats
    # A library's sigmoid of −18 is 0, within its allowance. That is not rounding hiding a fault.
    zeros, plain = np.zeros_like(rows.observed), min(liberty, Liberty.ONE_PASS)
    hidden = zeros_inside and not any(
        r.objection(zeros, plain) for r in (rows, replace(rows, allowances=False))
    )
    found = (
        list(islice(_reproducing(rows), 1))
        if hidden or rows.observed.size <= 64 and rows.used <= ALGEBRAIC
        else []
    )
    if (
        hidden
        and not found
        and not same(rows.observed, rounded(rows.reference, floats.output, floats.cast_mode)).all()
    ):
        return Ruling("inconclusive", findings.HIDDEN), liberty
    causes = dict([EXCUSES[liberty]] if liberty in EXCUSES else [])
    causes |= {
        str(recipe): f"This recipe reproduces the {rows.observed.size} outputs examined, bit for bit."
        for recipe in found
    }
    return Ruling("rounding", findings.CONSISTENT, causes, found[0] if found else None), liberty


def _reproducing(rows: Rows) -> Iterator[Floats]:
    weights = sum(math.prod(value.shape) for value in rows.net.graph.constants.values())
    for recipe in recipes.candidates(rows.floats, recipes.TINY_SUM + 1, "dot" in rows.used, weights < 2**12):
        if same(rows.run(recipe), rows.observed).all():
            yield recipe


def _causes(rows: Rows, outside: Mask, base: Liberty, excused: bool) -> dict[str, str]:
    """A fault must beat the best honest prediction, and by more if the result could pass for honest."""
    floats, observed = rows.floats, rows.observed
    stores = [None, *[min(floats.format, floats.output, key=lambda f: f.precision)] * (base > Liberty.NONE)]
    honest = [rows.reference, *(rows.run(Reference(format)) for format in stores[1:])]
    nearest = min(
        (gaps(observed, p, floats) for p in honest),
        key=lambda gap: rms(np.minimum(share(gap, rows.scale), 1e9)),
    )
    reach = np.nan_to_num(rows.reach(Liberty.NONE), posinf=0)
    off = (share(nearest, reach) > 1) | outside
    if not off.any():
        off = np.zeros_like(off) if excused else nearest != 0
    unique = distinct(rows.reference + observed * 2.0**-10)
    off &= unique if (off & unique).any() else off
    if not off.any():
        return {}
    blur = reach / 32 + np.nan_to_num(cast_error(observed, floats), posinf=0) / 4
    # Stored values round the other way now and then, so a prediction through them is never perfect.
    noise = (
        rows.reach(base) / 4 if base > Liberty.NONE and not excused and len(rows.net.graph.nodes) > 2 else 0
    )
    evidence = Evidence(
        lambda p: gaps(observed, p, floats), nearest, reach + noise, blur, off, 1 / 8 if excused else 1 / 4
    )

    def guesses() -> Iterator[Guess]:
        for predicted in honest[:1]:
            cut = faults.truncation(predicted, observed, floats)
            yield Guess(cut.name, cut.detail, cut.predicted, 12 * excused)
        for variant in variants(rows.net, floats, rows.used, thorough=not excused):
            for format in stores:
                predicted = rows.run(variant.arithmetic(format), variant.net)
                yield Guess(
                    variant.name, variant.detail, predicted, variant.cost * (1 + 7 * excused) + 3 * excused
                )

    fits = evidence.rank(guesses())
    if excused:  # a fault's errors are everywhere that it predicts them
        fits = [
            fit
            for fit in fits
            if np.mean(share(evidence.gaps_from(fit.guess.predicted), reach) > 1) <= off.mean() / 4
        ]
    return evidence.explain(fits)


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
