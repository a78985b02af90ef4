"""A cheap first test, which passes only what the full measurement would pass, and fails nothing.

A result passes if it is the float64 result rounded once, or what IEEE 754's steps give. Or else its errors
must be well within the accumulator's rounding noise, one by one and together, and must not lean one way.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import round_floats, widen
from exact.nets.net import Net
from exact.rational.reading import is_float
from exact.threads import spans
from exact.verify.bounds.interval import Doubles, doubles
from exact.verify.check import discrete, findings
from exact.verify.check.models.spread import Spread, Spreads
from exact.verify.check.records import Check, Element, Tolerance
from exact.verify.reference import Reference
from exact.verify.residuals import gaps, same, spacing

SIGMAS = 6
"""The greatest error that passes. The full test allows 7, of a σ that is no smaller."""
SPREAD = 1.0
"""The greatest root mean square of the errors, in σ. The full test allows 2.5."""
LEAN = 0.25
"""The greatest share by which the errors of one sign may outnumber the others, beyond chance."""
MARGIN = 256
"""Some result must be this many times the greatest error allowed there, or else zeros might pass too."""


def screen(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    """The record of a result that plainly holds. None leaves the question open."""
    if {floats.rounding, floats.cast_mode} != {"nearest-even"} or not observed.size:
        return None
    try:
        with np.errstate(all="ignore"):
            if not is_float(observed.dtype):
                return _equal(net, x, observed, floats)
            if net.graph.outputs[0] in net.graph.discrete:
                return None
            stepwise = all(node.operator.kind != "other" for node in net.graph.nodes)
            found = _reproduced(net, x, observed, floats) if stepwise else None
            return found or _within_noise(net, x, observed, floats)
    except ExactError:
        return None


def _equal(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    exact = net.forward(x, Reference())
    if not (_fits(exact, observed) and np.array_equal(exact.ravel(), observed.ravel())):
        return None
    first = float(observed.flat[0]) if observed.dtype.kind in "biu" else 0.0
    worst = Element((0,) * observed.ndim, first, None, 0.0, (first, first), 0.0)
    return _record(discrete.EQUAL, floats, observed, worst, Tolerance(0.0, 0.0, True, not exact.any()))


def _reproduced(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    exact = net.forward(x, Reference())
    if not _fits(exact, observed):
        return None
    exact, flat = exact.ravel(), observed.ravel()
    some = np.arange(0, len(flat), len(flat) // 256 + 1)
    if _is_rounded(exact[some], flat[some], floats) and _is_rounded(exact, flat, floats):
        ulps = np.nan_to_num((doubles(flat[some]) - exact[some]) / spacing(exact[some], floats.output))
        return _passed(floats, observed, exact, int(some[np.abs(ulps).argmax()]), 0.0, 0.0)
    # A constant or a step may have been rounded. No more than the last two bits may depend on that.
    ulps = np.abs(doubles(flat) - exact) / spacing(exact, floats.output)
    if not (ulps <= 2).all():
        return None
    for format in dict.fromkeys([floats.accumulate, floats.output]):
        if _is_rounded(net.forward(x, _Stepwise(format)).ravel(), flat, floats):
            place = int(ulps.argmax())
            reach = 2 * spacing(exact, floats.output)
            return _passed(floats, observed, exact, place, float(reach[place]), float(reach.max()))
    return None


class _Stepwise(Reference):
    """Rounds to one format throughout, whatever the graph's own types."""

    def typed(self, dtype: str) -> Reference:
        return self


def _is_rounded(exact: Doubles, observed: NDArray[Any], floats: Floats) -> bool:
    ours, theirs = widen(round_floats(exact, floats.output)), widen(observed)
    return np.array_equal(ours, theirs) or bool(same(ours, theirs).all())


def _within_noise(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    arithmetic = Spreads()
    result: Spread = arithmetic.lift(net.forward(x, arithmetic))
    if not _fits(result.value, observed):
        return None
    width = observed.shape[-1] if observed.ndim and observed.shape[-1] >= 8 else 1
    seen, exact, variance = (a.reshape(-1, width) for a in (observed, result.value, result.filled()))
    unit = floats.accumulate.unit_roundoff
    most, place, squares, counts, telling = 0.0, 0, 0.0, np.zeros(3), False
    for rows in spans(len(seen), 2**15 // width + 1):  # few enough to stay in cache
        sigma, sizes = np.sqrt(variance[rows]), np.abs(exact[rows])
        telling = telling or bool((sizes > MARGIN * SIGMAS * unit * sigma).any())
        gap = (gaps(doubles(seen[rows]), exact[rows], floats) / unit).astype(np.float32)
        if not (off := gap != 0).any():
            continue
        # No error may come near the size of its row, which is at least the greatest value over √width.
        swamped = 16 * math.sqrt(width) * unit * np.abs(gap).max(1) > np.fmax.reduce(sizes, 1)
        z = np.divide(gap, sigma, out=np.zeros_like(gap), where=off).ravel()
        greatest = abs(float(z[i := int(np.abs(z).argmax())]))
        if not greatest <= SIGMAS or swamped.any() or np.isinf(sigma).any():
            return None
        most, place = max((most, place), (greatest, rows.start * width + i))
        high, above = gap > 0, exact[rows] > 0
        squares += float(z @ z)
        counts += [np.count_nonzero(mask) for mask in (off, high, off & (high == above))]
    erring, *leaning = counts
    if not erring and not _is_rounded(exact, seen, floats):  # only ties and the least errors can hide there
        erring = 1
    leans = any(abs(2 * side - erring) > LEAN * erring + 4 * math.sqrt(erring) for side in leaning)
    if erring and (leans or squares > SPREAD**2 * (erring + 16) or not (telling and arithmetic.roomy)):
        return None
    reaches = (SIGMAS * unit * math.sqrt(np.nan_to_num(v)) for v in (variance.flat[place], variance.max()))
    return _passed(floats, observed, exact.ravel(), place, *reaches)


def _fits(exact: NDArray[Any], observed: NDArray[Any]) -> bool:
    return [n for n in exact.shape if n != 1] == [n for n in observed.shape if n != 1]


def _passed(
    floats: Floats, observed: NDArray[Any], exact: Doubles, place: int, reach: float, atol: float
) -> Check:
    index = tuple(int(i) for i in np.unravel_index(place, observed.shape))
    value, near = float(observed[index]), exact[place : place + 1]
    ulps = float(np.nan_to_num((value - near) / spacing(near, floats.output), posinf=0, neginf=0)[0])
    worst = Element(index, value, None, ulps, (-math.inf, math.inf), reach)
    atol, rtol = atol + floats.output.smallest, 2 * floats.output.unit_roundoff
    zeros = not abs(near[0]) > 2 * atol and bool(np.abs(exact).max() <= atol / (1 - rtol))
    return _record(findings.CONSISTENT, floats, observed, worst, Tolerance(atol, rtol, True, zeros))


def _record(reason: str, floats: Floats, observed: NDArray[Any], worst: Element, allowed: Tolerance) -> Check:
    none, counts = np.zeros((0, 0)), not is_float(observed.dtype)
    return Check(
        "rounding", reason, floats, observed.shape, worst, {}, None, allowed, none.ravel(), none,
        discrete=counts, screened=True,
    )  # fmt: skip
