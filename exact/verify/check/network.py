"""The measurement of anything but one product: a normalisation, a softmax, an activation or a whole network.

The rigorous bound covers every output. It widens with each layer, so the second test carries most of the
weight: imitations of honest kernels run on the rows that look worst and on a few others.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.nets.batches import batch_size, rows_of
from exact.nets.graph import Graph
from exact.nets.net import Net
from exact.threads import spans, spread
from exact.verify import residuals
from exact.verify.bounds import Interval
from exact.verify.bounds.functions import assumptions
from exact.verify.bounds.interval import doubles
from exact.verify.check import findings
from exact.verify.check.allowances import Edits, conclude
from exact.verify.check.decisions import (
    TURNED,
    Decider,
    Decisions,
    decided_values,
    is_between,
    outcomes,
    proved,
)
from exact.verify.check.declaration import main_recipe
from exact.verify.check.exact_values import exact_at, within_range
from exact.verify.check.findings import Conclusion, Finding, Worst
from exact.verify.check.imitation import Allowance, is_algebraic
from exact.verify.check.parts import Whole
from exact.verify.check.rows import Rows
from exact.verify.edits import thresholds
from exact.verify.edits.edit import Problem
from exact.verify.edits.search import Diagnosis, diagnose
from exact.verify.reference import Reference
from exact.verify.residuals import Mask, Places, gaps, rms, same, share

CACHED = 2**15
"""The outputs that are ranked at a time."""
LARGEST_TAPE = 2**24
"""No edit is tried where one value of a problem that does not split has more elements."""


def measure_network(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    whole, seen = Whole(net, x, main_recipe(net.graph, floats)), doubles(observed)
    # Decisions are kept for the whole batch, and rows where they turned would crowd the faulty ones out.
    if decided_values(net.graph) or not whole.splits:
        finding = _examined(whole, seen, floats, lambda: whole.problem)[0]
    else:
        finding = _by_parts(whole, seen, floats)
    return within_range(whole, seen, floats, finding)


def _by_parts(whole: Whole, seen: Doubles, floats: Floats) -> Finding:
    reference, count = whole.reference(), math.prod(whole.lead)
    by_row = seen.reshape(count, -1), reference.reshape(count, -1)
    size, gap, usual = np.empty((3, *by_row[0].shape))
    spoiled, ranks, waiting = np.empty(count, bool), np.empty(count), np.ones(count, bool)

    def rank(rows: slice) -> None:
        own, true = by_row[0][rows], by_row[1][rows]
        size[rows], gap[rows] = residuals.sizes(true), gaps(own, true, floats)
        usual[rows] = size[rows] + (rms(size[rows])[:, None] + floats.accumulate.smallest)
        spoiled[rows] = residuals.spoiled(own, true, 0.0, floats).any(1)
        ranks[rows] = np.where(spoiled[rows], np.inf, share(gap[rows], usual[rows]).max(1))

    spread(rank, spans(count, CACHED // size.shape[1]))
    found: list[Finding] = []
    while not found or (found[-1].conclusion.verdict == "rounding" and (ranks > 1).any()):
        part = whole.part(ranks.reshape(whole.lead))
        smaller = Whole(part.net, part.x, whole.main)
        finding, places, reach = _examined(smaller, seen[part.places], floats, part.problem)
        worst = replace(finding.worst, place=int(part.places[finding.worst.place]))
        found.append(replace(finding, worst=worst))
        waiting[part.places // size.shape[1]] = False
        allowed = _extended(reach, part.places[places], usual, size + floats.output.smallest)
        scores = share(gap, allowed)
        ranks = np.where(waiting, np.where(spoiled, np.inf, scores.max(1)), -1)
    shown = found[0] if found[-1].conclusion.verdict == "rounding" else found[-1]
    beyond = allowed - 2 * floats.output.unit_roundoff * size
    spare = most if np.isfinite(most := beyond.max()) else beyond[np.isfinite(allowed)].max(initial=0)
    atol = max(float(spare), 0.0, *(finding.atol for finding in found))
    ulps = _sampled_ulps(seen, reference, floats)
    return replace(shown, reference=reference, scores=scores.ravel(), atol=atol, ulps=ulps)


def _extended(reach: Doubles, places: Places, usual: Doubles, size: Doubles) -> Doubles:
    """The reach at some outputs, carried over to all: by their size if it follows that, as in a softmax."""
    if not (known := np.isfinite(reach)).any():
        return np.zeros(size.shape)
    relative, plain = (reach[known] / shape.flat[places[known]] for shape in (size, usual))
    if relative.max() <= 16 * np.median(relative):
        return np.asarray(np.median(relative) * size)
    return np.asarray(np.median(plain) * usual)


def _sampled_ulps(seen: Doubles, reference: Doubles, floats: Floats) -> Doubles:
    some = residuals.drawn(len(seen), 256 * (floats.output.precision <= 32))  # float64 cannot measure itself
    return (seen[some] - reference[some]) / residuals.spacing(reference[some], floats.output)


def _examined(
    whole: Whole, seen: Doubles, floats: Floats, problem: Callable[[], Problem]
) -> tuple[Finding, Places, Doubles]:
    """The finding; and the outputs on which kernels were imitated, with the error that those allow there."""
    net, x, plain, decider = whole.net, whole.x, Reference(), Decider(whole.net.graph)
    result = doubles(decider.run(net, x, plain))
    own, width = result.ravel(), math.prod(result.shape[-1:])
    bound, outside = _bound(net, x, seen, own, floats)
    count = batch_size(net.batch(x)) if not decider.names and net.separates(x) else 1

    def measured(reference: Doubles, decisions: tuple[Decisions, ...], choice: Places) -> _Measured:
        by_row = reference.reshape(-1, width) if count == 1 and width >= 8 else reference.reshape(count, -1)
        scale, level = _scales(by_row, bound, floats)
        arrays, steps = (seen, reference, scale, level), (plain.used, plain.dtypes)
        rows = Rows(net, x, floats, *arrays, *steps, width, whole.main, decisions, choice)
        edits = partial(_edits, rows, whole, problem, same(reference, own))
        return _measured(rows, whole, count, bound, outside, edits)

    finding, places, reach, off = measured(own, (decider.taken,), np.zeros(len(seen), np.intp))
    if finding.conclusion.verdict == "suspect" and not decider.names:
        from exact.verify.certify.points import tightened  # it is slower, so an honest result goes without

        narrower = tightened(net, x, whole.main, bound, honest=True).round(floats.output, floats.cast_mode)
        if (beyond := ~narrower.contains(seen) & np.isfinite(narrower.magnitude)).any():
            bound, outside = narrower, beyond
            finding, places, reach, off = measured(own, (decider.taken,), np.zeros(len(seen), np.intp))
    if finding.conclusion.verdict in ("rounding", "wrong") or not decider.names:
        return finding, places, reach
    decisions, results = outcomes(net, x, whole.main, decider.taken, result, seen)
    misses = np.abs(np.array([gaps(seen, each, floats) for each in results]))
    used, choice = np.unique(misses.argmin(0), return_inverse=True)
    if used.any():
        nearest = results[used[choice], np.arange(len(seen))]
        finding, places, reach, off = measured(nearest, tuple(decisions[i] for i in used), choice)
    if finding.conclusion.verdict == "rounding":
        finding = replace(finding, conclusion=finding.conclusion.with_cause(*TURNED))
    elif off.any() and is_between(seen[off], results[:, off]) and not outside.any():
        finding = replace(finding, conclusion=Conclusion("inconclusive", findings.OPEN))
    return finding, places, reach


def _edits(
    rows: Rows, whole: Whole, problem: Callable[[], Problem], use: Mask, allowance: Allowance | None
) -> Diagnosis:
    """`use` is where the result has the reference's decisions. With no allowance, it is known to be off."""
    floats, off = rows.floats, allowance is None
    if whole.width > (LARGEST_TAPE if off else LARGEST_TAPE // 8):
        return Diagnosis()
    if not off:
        least = thresholds.UNSEEN * floats.accumulate.unit_roundoff * (np.abs(rows.reference) + rows.level)
        beyond = np.abs(gaps(rows.observed, rows.reference, floats)) > least
        nearest = all(mode.startswith("nearest") for mode in (floats.rounding, floats.cast_mode))
        if not (nearest and beyond.any()):
            return Diagnosis()
    if allowance == Allowance.FLUSH:  # a flushed zero follows any edit that loses tiny values
        use = use & (rows.observed != 0)
    plain = allowance not in (Allowance.FLUSH, Allowance.TRANSFORM)
    return diagnose(problem(), rows.observed, floats, use, off, plain)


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
    size = residuals.sizes(reference)
    level = np.broadcast_to(rms(size)[:, None], size.shape).ravel()
    scale = np.fmin(bound.upper / 2 - bound.lower / 2, size.ravel() + level)
    least = np.maximum(floats.accumulate.unit_roundoff * size.ravel(), floats.accumulate.smallest)
    return np.maximum(scale, least), level + floats.accumulate.smallest


_Measured = tuple[Finding, Places, Doubles, Mask]
"""The finding on a sample of the rows; the places of its outputs; their reach; and which of them are off."""


def _measured(
    every: Rows, whole: Whole, count: int, bound: Interval, outside: Mask, edits: Edits
) -> _Measured:
    floats, seen, reference, scale = every.floats, every.observed, every.reference, every.scale
    size, length = residuals.sizes(reference), len(seen) // count
    scores = share(gaps(seen, reference, floats), scale)
    spoiled = residuals.spoiled(seen, reference, scale, floats)
    ranks = np.where(outside | spoiled, np.inf, scores).reshape(count, -1).max(1)
    each = max(min(2**11 // length, 16), 2)
    chosen = np.union1d(residuals.greatest(ranks, each), residuals.drawn(count, each))
    places = (chosen[:, None] * length + np.arange(length)).ravel()
    rows = every.part(whole.x if count == 1 else rows_of(whole.net.batch(whole.x), chosen), places)
    may_hide = not rows.used.isdisjoint({"dot", "sum"}) and bool(bound.contains(np.zeros(1)).all())
    conclusion, allowance = conclude(rows, outside[places], may_hide, edits)

    reach = rows.reach(allowance)
    shares = share(gaps(rows.observed, rows.reference, floats), reach)
    i = int(np.lexsort([shares, rows.swamped, rows.spoiled, outside[places]])[-1])
    exact = exact_at(whole, place := int(places[i]), is_algebraic(rows.used) and "sqrt" not in rows.used)
    worst = Worst(place, exact, (float(bound.lower[place]), float(bound.upper[place])), float(reach[i]))

    def in_scales(reach: Doubles) -> float:
        return float(np.max(reach / rows.scale, where=np.isfinite(reach), initial=0))

    widest = rows.reach(max(allowance, rows.base))
    allowed = in_scales(widest) * scale
    atol = float(np.max(allowed - 2 * floats.output.unit_roundoff * size, initial=0))
    ulps = _sampled_ulps(seen, reference, floats)
    finding = Finding(conclusion, worst, reference, share(scores, in_scales(reach)), atol, ulps)
    assumed = assumptions(rows.used, floats.accumulate)
    return replace(finding, assumptions=assumed), places, widest, shares > 1
