"""Chooses how to line two networks up: layer by layer or collapsed, in place or with neurons moved."""

from contextlib import suppress

from exact.errors import LimitError
from exact.formats import Format
from exact.nets.net import Net
from exact.nets.operators import OPERATORS
from exact.verify.diff.alignment import After, Before
from exact.verify.diff.tolerance import Tolerances
from exact.verify.equivalence.indices import Unsupported
from exact.verify.equivalence.pair import Pair


def align(pair: Pair, format: Format) -> After | str:
    """The comparison to report, or why there is none."""
    layered = (
        _best(pair, Tolerances(format), layered=True) if _products(pair.a) == _products(pair.b) > 1 else ""
    )
    if isinstance(layered, After) and layered.clean:
        return layered
    collapsed = _best(pair, Tolerances(format))
    if isinstance(layered, str):
        if isinstance(collapsed, str) and isinstance(
            sparse := _best(pair, Tolerances(format), sparse=True), After
        ):
            return sparse  # one network spells out zeros that the other's structure implies
        return collapsed
    if isinstance(collapsed, str) or not collapsed.clean:
        return layered  # it names the one layer, where the collapsed form names a whole run
    # A factor may have moved from one layer into the next, or a small error may hide under the allowance for
    # long sums. No fold that keeps every layer and changes the weights so little needs that allowance.
    if layered.findings.slight:
        strict = _best(pair, Tolerances(format, long_sums=False))
        if isinstance(strict, After) and not strict.clean:
            return layered
    return collapsed


def _best(pair: Pair, tolerances: Tolerances, layered: bool = False, sparse: bool = False) -> After | str:
    try:
        before = Before(pair, tolerances, layered, sparse)
        in_place = After(before)
    except (Unsupported, LimitError) as why:
        return str(why)
    attempts = [in_place]
    with suppress(LimitError):
        if not in_place.clean:
            # Rescaling passes a wrong factor to the next layer, so it counts only if it explains all.
            free = After(before, reorder=True, rescale=True)
            if free.clean and free.rescaled:
                return free
            if free.reordered:
                attempts.append(After(before, reorder=True))
    lined_up = [attempt for attempt in attempts if not attempt.obstacle]
    return min(lined_up, key=lambda attempt: attempt.findings.off) if lined_up else in_place.obstacle


def _products(net: Net) -> int:
    return sum(bool(OPERATORS[node.op].factors) for node in net.graph.nodes)
