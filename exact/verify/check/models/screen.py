"""A cheap first test, which passes only what the full measurement would pass, and fails nothing.

A result passes if it is the float64 result rounded once, or what IEEE 754's steps give. Or else its errors
must be well within the accumulator's rounding noise, one by one and together, and must not lean one way.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format, round_floats, widen
from exact.nets.net import Net
from exact.rational.reading import is_float
from exact.threads import spans
from exact.verify.bounds.honest import step_recipes
from exact.verify.bounds.interval import doubles
from exact.verify.check import discrete
from exact.verify.check.arguments import arrays_of, is_finite, only, same_shape
from exact.verify.check.decisions import Decider
from exact.verify.check.declaration import Declaration, main_recipe
from exact.verify.check.findings import ROUNDING, Conclusion
from exact.verify.check.imitation import is_algebraic
from exact.verify.check.models.spread import Singles, Spreads
from exact.verify.check.products import sole_product
from exact.verify.check.records import Check, Element, Tolerance
from exact.verify.check.summary import brief_record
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
LARGE_WEIGHTS = 2**25
"""A product with a larger factor skips the screen, since the full measurement takes that in tiles."""


def screen_recipe(
    net: Net, x: object, observed: NDArray[Any], declaration: Declaration, name: str
) -> Floats | None:
    """The recipe to screen a result under, or None if the screen does not apply to it."""
    if declaration.intermediates is not None or not observed.size:
        return None
    if not is_float(observed.dtype):
        floats = declaration.for_steps(net, x)
    elif net.graph.outputs[0] in net.graph.discrete or _is_large_product(net, x):
        return None
    else:
        floats = declaration.read(net, x, observed, name)[1]
    return floats if floats.rounding == floats.cast_mode == "nearest-even" else None


def _is_large_product(net: Net, x: object) -> bool:
    operands = (*arrays_of(x), *net.graph.constants.values())
    return any(math.prod(each.shape) > LARGE_WEIGHTS for each in operands) and bool(sole_product(net))


def screen(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    """The record of a result that plainly holds under its `screen_recipe`. None leaves the question open."""
    try:
        with np.errstate(all="ignore"):
            if not is_float(observed.dtype):
                return _equal(net, x, observed, floats)
            # The float64 reference may overflow where the kernel does, and the exact result does not.
            if not np.isfinite(observed).all() and (np.isnan(observed).any() or is_finite(net, x)):
                return None
            stepwise = all(node.operator.kind != "other" for node in net.graph.nodes)
            found = _reproduced(net, x, observed, floats) if stepwise else None
            sampling = Spreads(sampling=True)
            found = found or _within_noise(net, x, observed, floats, sampling)
            return found or (_within_noise(net, x, observed, floats, Spreads()) if sampling.sampled else None)
    except ExactError:
        return None


def _most_precise(formats: Iterable[Format]) -> Format:
    """The screen takes all steps in one format, so that must be one which every step may use."""
    return max(formats, key=lambda format: format.precision)


def _equal(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    exact = Decider.following(net.graph, observed).run(net, x, Reference())
    if not (same_shape(exact.shape, observed.shape) and np.array_equal(exact.ravel(), observed.ravel())):
        return None
    equal, off = Conclusion("rounding", discrete.EQUAL), np.zeros(observed.size, bool)
    return replace(discrete.record_of(equal, floats, observed, exact.ravel(), off), screened=True)


def _reproduced(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check | None:
    plain = Reference()
    exact = net.forward(x, plain)
    if not same_shape(exact.shape, observed.shape):
        return None
    exact, flat = exact.ravel(), observed.ravel()
    if found := _correct(floats, observed, exact):
        return found
    if not is_algebraic(plain.used - {"power"}):
        return None
    # A constant or a step may have been rounded. No more than the last two bits may depend on that.
    ulps = np.abs(doubles(flat) - exact) / spacing(exact, floats.output)
    if not (ulps <= 2).all():
        return None
    graph = only(net, net.graph.outputs[0]).graph
    recipes = step_recipes(main_recipe(graph, floats), map(graph.working_format, graph.nodes))
    fused = _most_precise(recipe.accumulate for recipe in recipes)
    unfused = _most_precise(recipe.output for recipe in recipes)
    for format in dict.fromkeys([fused, unfused]):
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


def _within_noise(
    net: Net, x: object, observed: NDArray[Any], floats: Floats, arithmetic: Spreads
) -> Check | None:
    result = arithmetic.lift(net.forward(x, arithmetic))
    if not same_shape(result.shape, observed.shape):
        return None
    width = observed.shape[-1] if observed.ndim and observed.shape[-1] >= 8 else 1
    exact, variance = result.value.reshape(-1, width), result.filled().reshape(-1, width)
    seen = observed.reshape(-1, width)
    wide = _most_precise(recipe.accumulate for recipe in step_recipes(floats, arithmetic.dtypes))
    finest = floats if wide is floats.accumulate else floats.derived(accumulate=wide)
    errors = _Errors.of(seen, exact, variance, finest) if arithmetic.has_margin else None
    if errors is None or not errors.are_noise:
        return _correct(floats, observed, exact.ravel())
    unit = wide.unit_roundoff
    variances = variance.flat[errors.place], np.fmax.reduce(variance, None)
    reach, atol = (SIGMAS * unit * math.sqrt(np.nan_to_num(each)) for each in variances)
    return _passed(floats, observed, exact.ravel(), errors.place, reach, atol)


@dataclass
class _Errors:
    """What is kept of the errors, in units of σ."""

    greatest: float = 0.0
    place: int = 0
    squares: float = 0.0
    count: int = 0
    """Of those that are not zero; and of these, how many are upward, and how many away from zero."""
    upward: int = 0
    outward: int = 0
    telling: bool = False

    @classmethod
    def of(cls, seen: NDArray[Any], exact: Doubles, variance: Singles, floats: Floats) -> "_Errors | None":
        """The arrays are matrices. None if some error is too large."""
        from exact.verify.check.models.moments import summary

        errors, unit, width = cls(), floats.accumulate.unit_roundoff, seen.shape[1]
        # Beside σ, a cast to the accumulator's own format is too small to need taking off.
        plain = floats.output.holds(floats.accumulate)
        for rows in spans(len(seen), 2**16 // width + 1):  # few enough to stay in cache
            gap = seen[rows] - exact[rows] if plain else None
            if gap is None or not np.isfinite(np.vdot(gap, gap)):
                gap = gaps(doubles(seen[rows]), exact[rows], floats)
            gap, values = np.ascontiguousarray(gap), np.ascontiguousarray(exact[rows])
            noise = np.ascontiguousarray(variance[rows])
            margin = (MARGIN * SIGMAS * unit) ** 2
            most, place, squares, count, upward, outward, telling = summary(gap, values, noise, margin)
            if not (greatest := math.sqrt(most) / unit) <= SIGMAS:
                return None
            errors.greatest, errors.place = max(
                (errors.greatest, errors.place), (greatest, rows.start * width + place)
            )
            errors.squares += squares / unit**2
            errors.count += count
            errors.upward += upward
            errors.outward += outward
            errors.telling |= telling
        return errors

    @property
    def are_noise(self) -> bool:
        allowed = LEAN * self.count + 4 * math.sqrt(self.count)
        leans = any(abs(2 * side - self.count) > allowed for side in (self.upward, self.outward))
        return self.telling and not leans and self.squares <= SPREAD**2 * (self.count + 16)


def _correct(floats: Floats, observed: NDArray[Any], exact: Doubles) -> Check | None:
    """The record of a result that is the float64 one, rounded. Its worst output is that of a sample."""
    flat = observed.ravel()
    some = np.arange(0, len(flat), len(flat) // 256 + 1)
    if not (_is_rounded(exact[some], flat[some], floats) and _is_rounded(exact, flat, floats)):
        return None
    ulps = np.abs(doubles(flat[some]) - exact[some]) / spacing(exact[some], floats.output)
    return _passed(floats, observed, exact, int(some[np.fmax(ulps, 0).argmax()]), 0.0, 0.0)


def _passed(
    floats: Floats, observed: NDArray[Any], exact: Doubles, place: int, reach: float, atol: float
) -> Check:
    index = tuple(int(i) for i in np.unravel_index(place, observed.shape))
    value, near = float(observed[index]), exact[place : place + 1]
    ulps = float(((value - near) / spacing(near, floats.output))[0])
    worst = Element(index, value, None, ulps if math.isfinite(ulps) else 0.0, (-math.inf, math.inf), reach)
    atol, rtol = atol + floats.output.smallest, 2 * floats.output.unit_roundoff
    zeros = not abs(near[0]) > 2 * atol and bool(np.abs(exact).max() <= atol / (1 - rtol))
    allowed = Tolerance(atol, rtol, True, zeros)
    return brief_record(ROUNDING, floats, observed.shape, worst, allowed, screened=True)
