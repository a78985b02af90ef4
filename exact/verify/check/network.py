"""The measurement of anything but one product: a normalisation, a softmax, an activation or a whole network.

The rigorous bound covers every output. It widens with each layer, so the second test carries most of the
weight: imitations of honest kernels run on the rows that look worst and on a few others.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import arrange
from exact.errors import ExactError
from exact.floats import Floats
from exact.functions import FUNCTIONS
from exact.nets.batches import batch_size, rows_of
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.rational import Enclosure, array
from exact.verify import residuals
from exact.verify.bounds import Bounds, Interval
from exact.verify.bounds.functions import assumptions
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.check import findings, recipes, verdicts
from exact.verify.check.decisions import TURNED, Decider, Decisions, is_between, outcomes, proved
from exact.verify.check.declaration import main_recipe
from exact.verify.check.findings import Conclusion, Finding, Worst
from exact.verify.check.imitation import Allowance, is_algebraic
from exact.verify.check.rows import Rows, diagnose
from exact.verify.reference import Reference
from exact.verify.residuals import Mask, Places, gaps, rms, same, share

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
    seen, plain, decider = doubles(observed), Reference(), Decider(net.graph)
    whole = doubles(decider.run(net, x, plain))
    reference, main = whole.ravel(), main_recipe(net.graph, floats)
    bound, outside = _bound(net, x, seen, reference, floats)
    # Decisions are kept for the whole batch, and rows where they turned would crowd the faulty ones out.
    count = batch_size(net.batch(x)) if not decider.names and net.separates(x) else 1

    def measured(
        reference: Doubles, decisions: tuple[Decisions, ...], choice: Places
    ) -> tuple[Finding, Mask]:
        scale, level = _scales(reference.reshape(count, -1), bound, floats)
        width = math.prod(whole.shape[-1:])
        rows = Rows(
            net,
            x,
            floats,
            seen,
            reference,
            scale,
            level,
            plain.used,
            plain.dtypes,
            width,
            main,
            decisions,
            choice,
        )
        return _measured(rows, count, bound, outside)

    finding, off = measured(reference, (decider.taken,), np.zeros(len(seen), np.intp))
    if finding.conclusion.verdict in ("rounding", "wrong") or not decider.names:
        return finding
    decisions, results = outcomes(net, x, main, decider.taken, whole)
    misses = np.abs(np.array([gaps(seen, result, floats) for result in results]))
    used, choice = np.unique(misses.argmin(0), return_inverse=True)
    if used.any():
        nearest = results[used[choice], np.arange(len(seen))]
        finding, off = measured(nearest, tuple(decisions[i] for i in used), choice)
    if finding.conclusion.verdict == "rounding":
        return replace(finding, conclusion=finding.conclusion.with_cause(*TURNED))
    if off.any() and is_between(seen[off], results[:, off]) and not outside.any():
        return replace(finding, conclusion=Conclusion("inconclusive", findings.OPEN))
    return finding


def _bound(net: Net, x: object, seen: Doubles, reference: Doubles, floats: Floats) -> tuple[Interval, Mask]:
    """What every honest kernel gives, and where the result is outside that."""
    if _only_moves(net.graph) and floats.format.holds(floats.output):
        copy = Interval.of(reference).round(floats.output, floats.cast_mode)
        return copy, np.where(np.isnan(reference), ~np.isnan(seen), ~copy.contains(seen))
    bound = proved(net, x, main_recipe(net.graph, floats)) or Interval.of(np.full(seen.shape, np.nan))
    bound = bound.map(np.ravel).round(floats.output, floats.cast_mode)
    # Where a tree can overflow, a compensated sum gives NaN.
    return bound, ~bound.contains(seen) & ~(np.isnan(seen) & np.isinf(bound.magnitude))


def _only_moves(graph: Graph) -> bool:
    on_reals = (node for node in graph.nodes if not graph.discrete.issuperset(filter(None, node.inputs)))
    return all(node.operator.moves for node in on_reals) and not any(map(graph.own_format, graph.dtypes))


def _scales(reference: Doubles, bound: Interval, floats: Floats) -> tuple[Doubles, Doubles]:
    """`Rows.scale` and `Rows.level`, from the reference by [row, output]."""
    size = np.abs(np.nan_to_num(reference, posinf=0, neginf=0))
    level = np.broadcast_to(rms(size)[:, None], size.shape).ravel()
    scale = np.fmin(bound.upper / 2 - bound.lower / 2, size.ravel() + level)
    least = np.maximum(floats.accumulate.unit_roundoff * size.ravel(), floats.accumulate.smallest)
    return np.maximum(scale, least), level + floats.accumulate.smallest


def _measured(whole: Rows, count: int, bound: Interval, outside: Mask) -> tuple[Finding, Mask]:
    """The finding on a sample of the `count` rows, and which outputs of that sample are off."""
    net, floats, seen, reference, scale = (
        whole.net,
        whole.floats,
        whole.observed,
        whole.reference,
        whole.scale,
    )
    size, length = np.abs(np.nan_to_num(reference, posinf=0, neginf=0)), len(seen) // count
    scores = share(gaps(seen, reference, floats), scale)
    spoiled = residuals.spoiled(seen, reference, scale, floats)
    ranks = np.where(outside | spoiled, np.inf, scores).reshape(count, -1).max(1)
    each = max(min(2**11 // length, 16), 2)
    chosen = np.union1d(residuals.greatest(ranks, each), residuals.drawn(count, each))
    places = (chosen[:, None] * length + np.arange(length)).ravel()

    def inputs(rows: Places) -> object:
        return whole.x if count == 1 else rows_of(net.batch(whole.x), rows)

    rows = whole.part(inputs(chosen), places)
    may_hide = not rows.used.isdisjoint({"dot", "sum"}) and bool(bound.contains(np.zeros(1)).all())
    conclusion, allowance = _rule(rows, outside[places], may_hide)

    reach = rows.reach(allowance)
    shares = share(gaps(rows.observed, rows.reference, floats), reach)
    i = int(np.lexsort([shares, rows.swamped, rows.spoiled, outside[places]])[-1])
    row, column = divmod(place := int(places[i]), length)
    rational = is_algebraic(rows.used) and "sqrt" not in rows.used
    cheap = rational or length <= EXACT_ROW or floats.output.precision > 32
    exact = _exact(net, inputs(np.array([row])), column, cheap)
    worst = Worst(place, exact, (float(bound.lower[place]), float(bound.upper[place])), float(reach[i]))

    def in_scales(reach: Doubles) -> float:
        return float(np.max(reach / rows.scale, where=np.isfinite(reach), initial=0))

    allowed = in_scales(rows.reach(max(allowance, rows.base))) * scale
    atol = float(np.max(allowed - 2 * floats.output.unit_roundoff * size, initial=0))
    some = residuals.drawn(len(seen), 256 * (floats.output.precision <= 32))  # float64 cannot measure itself
    ulps = (seen[some] - reference[some]) / residuals.spacing(reference[some], floats.output)
    finding = Finding(conclusion, worst, reference, share(scores, in_scales(reach)), atol, ulps)
    return replace(finding, assumptions=assumptions(rows.used, floats.accumulate)), shares > 1


def _rule(rows: Rows, outside: Mask, may_hide: bool) -> tuple[Conclusion, Allowance]:
    """The verdict, under the fewest allowances that account for the result."""
    passed = (allowance for allowance in rows.candidates if rows.anomaly(rows.observed, allowance) is None)
    allowance = None if outside.any() else next(passed, None)
    causes = {} if allowance == Allowance.NONE else diagnose(rows, outside, allowed=allowance is not None)
    if outside.any():
        return Conclusion("wrong", findings.OUTSIDE, causes), rows.base
    if allowance is None or causes:
        reason = rows.anomaly(rows.observed, rows.base)
        return Conclusion("suspect", reason or findings.PATTERN, causes), rows.base

    if rows.spoiled.any():
        return verdicts.SPOILED, allowance

    # A library's sigmoid of −18 is 0, within its allowance. That is not rounding hiding a fault.
    zeros, plain = np.zeros_like(rows.observed), min(allowance, Allowance.ONE_PASS)
    hidden = may_hide and not any(r.anomaly(zeros, plain) for r in (rows, replace(rows, allowances=False)))
    swamped = _is_swamped(rows, plain)
    replayable = rows.observed.size <= 64 and is_algebraic(rows.used) and rows.used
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
    if swamped.any() and not any(FUNCTIONS[name].odd for name in rows.used & FUNCTIONS.keys()):
        by_library = share(gap, replace(rows, allowances=False).reach(allowance)) > 1
        swamped &= ~(by_library & (rows.observed == 0))
    return bool(swamped.any())


def _reproducing(rows: Rows) -> Iterator[Floats]:
    weights = sum(math.prod(value.shape) for value in rows.net.graph.constants.values())
    for recipe in recipes.candidates(rows.main, recipes.TINY_SUM + 1, "dot" in rows.used, weights < 2**12):
        with suppress(ExactError):  # it may take a decision that the graph does not hold for
            if np.array_equal(
                doubles(rows.net.forward(rows.x, recipe)).ravel(), rows.observed, equal_nan=True
            ):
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
