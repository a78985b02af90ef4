"""The exact value of one output, and what follows where the float64 reference is nowhere near it."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np

from exact.arithmetic import Doubles, arrange
from exact.errors import ExactError
from exact.floats import Floats
from exact.rational import Enclosure, array
from exact.verify.bounds import Bounds
from exact.verify.bounds.interval import rounded
from exact.verify.check import findings
from exact.verify.check.findings import Conclusion, Finding, Worst
from exact.verify.check.parts import Whole
from exact.verify.check.verdicts import SPOILED
from exact.verify.edits import thresholds
from exact.verify.reference import Reference
from exact.verify.residuals import drawn, same

EXACT_ROW = 2**12
"""Irrational values are enclosed with `arb` where no value has more elements, and in float64 beyond."""
TRIED = 3
"""So many of the reference's infinities and NaNs are held against the exact result."""


def exact_at(whole: Whole, place: int, any_size: bool) -> Fraction | Enclosure | None:
    """None if it is no real number, or is past a limit."""
    net, row, column = whole.element(place)
    try:
        if any_size or whole.main.output.precision > 32 or Whole(net, row, whole.main).width <= EXACT_ROW:
            value = arrange(net.forward(row), lambda a: a.reshape(-1)[column, ...])
            return value if isinstance(value, Enclosure) else value.item()
        wide = Floats("float64", rounding="stochastic")  # either neighbour, so the operands are enclosed too
        ends = net.forward(row, Bounds(wide)).map(lambda end: end.reshape(-1)[column])
        return Enclosure(array(ends.lower), array(ends.upper))
    except ExactError:
        return None


def _leaves_range(whole: Whole, place: int) -> bool:
    """If no step overflows or underflows, an infinity or a NaN is the exact result's own."""
    net, row, _ = whole.element(place)
    events: list[str] = []
    with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
        net.forward(row, Reference())
    return bool(events)


def within_range(whole: Whole, seen: Doubles, floats: Floats, finding: Finding) -> Finding:
    """exp(x)/Σexp(x) at x = 1000 is NaN in float64. Then only the bound, which is proved, says anything."""
    verdict, reference, worst = finding.conclusion.verdict, finding.reference, finding.worst
    if verdict == "wrong":
        return finding
    special = np.flatnonzero(~np.isfinite(reference))
    places = map(int, special[drawn(len(special), TRIED)])
    doubtful = (place for place in places if _leaves_range(whole, place))
    tried = [Worst(place, exact_at(whole, place, True), (-np.inf, np.inf), np.inf) for place in doubtful]
    for each in tried + [worst] * (verdict == "suspect"):
        with suppress(ExactError):  # an enclosure that cannot be refined
            if each.exact is None:
                continue
            true, own, observed = rounded(each.exact, "float64"), reference[each.place], seen[each.place]
            cast = rounded(each.exact, floats.output, floats.cast_mode)
            near = abs(own - true) <= thresholds.SWAMPED * abs(true)
            if near or same(cast, rounded(np.asarray(own), floats.output, floats.cast_mode)):
                continue
            if np.isfinite(cast) and not np.isfinite(observed):
                return replace(finding, conclusion=SPOILED, worst=each)
            if not abs(observed - own) < abs(observed - true):
                unknown = replace(finding, reference=np.nan_to_num(reference), atol=np.inf, worst=each)
                return replace(unknown, conclusion=Conclusion("inconclusive", findings.RANGE))
    return finding
