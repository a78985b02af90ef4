"""Chooses how to line two networks up: layer by layer or collapsed, in place or with neurons moved."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from exact.errors import GuardError, LimitError
from exact.verify.diff.alignment import After
from exact.verify.diff.before import Before
from exact.verify.diff.exports import with_infinite_masks, with_scales_last
from exact.verify.diff.per_format import PerFormat
from exact.verify.diff.routing import ROUTES
from exact.verify.diff.storage import Storage
from exact.verify.equivalence.indices import Ints, Unsupported
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.variables import settings


def align(pair: Pair, storage: Storage) -> After | str:
    """The comparison to report, or why there is none."""
    pair = replace(pair, a=with_scales_last(pair.a), b=with_scales_last(pair.b))
    masked = replace(pair, a=with_infinite_masks(pair.a), b=with_infinite_masks(pair.b))
    changes = (masked.a is not pair.a) + (masked.b is not pair.b)
    reasons = []
    for own in ([pair], [masked, pair], [pair, masked])[changes]:  # the likelier first
        if isinstance(outcome := _under_each_setting(own, storage), After):
            return outcome
        reasons.append(outcome)
    return reasons[0]


def _under_each_setting(pair: Pair, storage: Storage) -> After | str:
    first = None
    for integers in settings(pair):
        for route in ROUTES:
            try:
                outcome = _align(partial(_best, pair, storage, integers, route))
            except GuardError:  # the captured code takes another path
                if route == ROUTES[0]:
                    break
                return "Python chose a path by computed values, and the graph holds only that one"
            if isinstance(outcome, str) or not outcome.earned:
                return outcome
            first = first or outcome
            if not outcome.before.atoms.ranked:
                break
    return first or "a captured graph does not hold for the values that were tried"


def _align(best: Callable[..., After | str]) -> After | str:
    layered = best(layered=True)
    if isinstance(layered, After):
        # A product of layers hides what one of them shows, the more so if another's format is coarser.
        storage, findings = layered.before.tolerances.storage, layered.findings
        if layered.clean or findings.lone or storage.of(findings.blamed).precision > storage.main.precision:
            return layered
    collapsed = best()
    if isinstance(layered, str) and isinstance(collapsed, str):
        sparse = best(sparse=True)  # one may spell out zeros that the other implies
        return sparse if isinstance(sparse, After) else collapsed
    if isinstance(layered, str) or isinstance(collapsed, str):
        return collapsed if isinstance(layered, str) else layered
    if not collapsed.clean:  # the layered form names one layer where the collapsed form names a whole run
        if collapsed.doubt and not layered.findings.slight:
            return collapsed
        return layered if layered.findings.blamed <= collapsed.findings.blamed else collapsed
    if not collapsed.earned:
        return layered
    # A factor may have moved from one layer into the next, or a small error may hide under the allowance for
    # long sums. No fold that keeps every layer and changes the weights so little needs that allowance.
    if layered.findings.slight:
        strict = best(long_sums=False)
        if isinstance(strict, After) and not strict.clean:
            return layered
    return collapsed


def _best(
    pair: Pair,
    storage: Storage,
    integers: dict[str, Ints],
    route: int,
    layered: bool = False,
    sparse: bool = False,
    long_sums: bool = True,
) -> After | str:
    tolerances = PerFormat(storage, long_sums)
    try:
        before = Before(pair, tolerances, integers, route, layered, sparse)
        in_place = After(before)
    except (Unsupported, LimitError) as why:
        return str(why)
    attempts, doubt = [in_place], ""
    with suppress(LimitError):
        if in_place.findings.off:  # otherwise every neuron has found its partner
            # Rescaling passes a wrong factor to the next layer, so it counts only if it explains all.
            free = After(before, reorder=True, rescale=True)
            if free.clean and free.rescaled(by=1.25):  # more than any rounding could explain
                return free
            if free.clean and free.rescaled(by=1 + max(0.01, 64 * tolerances.u)):
                doubt = "they fit if neurons were rescaled, by factors too near 1 to be accepted"
            if free.reordered or in_place.obstacle or len(in_place.findings.blamed) > 2:
                attempts.append(After(before, reorder=True))
    if not (lined_up := [attempt for attempt in attempts if not attempt.obstacle]):
        return in_place.obstacle
    best = min(lined_up, key=lambda attempt: attempt.findings.off)
    moved = "by no more than a factor that was moved from one tensor to another can round them"
    best.doubt = moved if best.findings.marginal else doubt
    return best
