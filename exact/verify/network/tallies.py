"""Counts the decisions that rounding changes, and the outputs that pass a limit.

Each is settled by exact comparisons, never by a rounded figure. NaN fails every one of them.
"""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial, reduce
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, squeezed
from exact.errors import ExactError, UndecidedError, located
from exact.formats import Format
from exact.rational import array, bounds
from exact.rational.enclosure import Bounds, Real, TooWide, settle
from exact.verify.network.records import Demands, Rule, Tally
from exact.verify.ulps import spacing_at

Marks: TypeAlias = tuple[NDArray[np.bool_], NDArray[np.bool_]]
"""Where a test surely fails, and where it may."""


def demands(shape: tuple[int, ...], decide: Rule | None, same: bool, **limits: object) -> Demands:
    """The user's options, checked. `shape` is that of the first float output, over a batch."""
    if decide is not None and decide not in get_args(Rule):
        raise ExactError(f"decide is {decide!r:.80}; choose from: {', '.join(get_args(Rule))}")
    axes = len(_without_ones(shape))
    if decide in ("argmax", "argmin") and axes < 2:
        raise ExactError(f"the model gives one score for each input, which has no {decide}; decide by sign")
    given = {name: _limit(value, name) for name, value in limits.items() if value is not None}
    return Demands(decide or ("argmax" if axes == 2 else None), decide is None, bool(same), given)


def _limit(value: object, name: str) -> Fraction:
    with located(name):
        number = array(value)
    if number.shape or number.item() < 0:
        raise ExactError(f"{name} is {value!r:.80}; give one number, 0 or more")
    return number.item()


def _without_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:1], *squeezed(shape[1:]))


def tallies(
    asked: Demands,
    formats: Mapping[str, Format],
    observed: Mapping[str, Any],
    exact: Mapping[str, Real],
    firsts: Mapping[str, int],
) -> dict[str, Tally]:
    """`firsts` has, for each float output, the place of its first row in the whole batch."""

    def tally(test: Callable[[Doubles, Bounds], Marks], name: str) -> Tally:
        fails, may_fail = _settled(partial(test, observed[name].astype(np.float64)), exact[name])
        at = tuple(map(int, np.unravel_index(fails.argmax(), fails.shape)))
        first = (name, (at[0] + firsts[name], *at[1:]) if at else ()) if fails.any() else None
        return Tally(fails.size, int(fails.sum()), int((may_fail & ~fails).sum()), first)

    found = {}
    if asked.decide:
        found["decision"] = tally(_DECISIONS[asked.decide], next(iter(firsts)))
    for kind, limit in asked.limits.items():
        units = formats if kind == "max_ulps" else dict.fromkeys(formats)
        found[kind] = reduce(Tally.merge, (tally(partial(_beyond, limit, units[n]), n) for n in firsts))
    return found


def _settled(test: Callable[[Bounds], Marks], exact: Real) -> Marks:
    """With an enclosure tightened for as long as that may close a case."""

    def decide(ends: Bounds) -> Marks:
        if not np.array_equal(*(marks := test(ends))):
            raise TooWide("a comparison")
        return marks

    try:
        return settle(decide, exact)
    except UndecidedError:
        return test(bounds(exact))


def _other_greatest(observed: Doubles, exact: Bounds) -> Marks:
    """The floats pick their first greatest value. Any of the exact ones that tie for first place will do."""
    shape = _without_ones(observed.shape)
    scores, (lower, upper) = observed.reshape(shape), (end.reshape(shape) for end in exact)
    chosen, lost = scores.argmax(-1)[..., None], np.isnan(scores).any(-1)
    least, most = (end.arrange(lambda a: np.take_along_axis(a, chosen, -1)) for end in (lower, upper))
    fails = np.asarray((lower > most).any(-1) | lost)
    if exact[0] is exact[1]:
        return fails, fails
    return fails, ((upper > least) & (np.arange(shape[-1]) != chosen)).any(-1) | lost


def _other_least(observed: Doubles, exact: Bounds) -> Marks:
    return _other_greatest(-observed, (-exact[1], -exact[0]))


def _other_sign(observed: Doubles, exact: Bounds) -> Marks:
    """Zero is a sign of its own."""
    sign, low, high = np.sign(observed), exact[0].sign(), exact[1].sign()
    return np.asarray(~((low <= sign) & (sign <= high))), np.asarray((sign != low) | (sign != high))


_DECISIONS = {"argmax": _other_greatest, "argmin": _other_least, "sign": _other_sign}


def _beyond(limit: Fraction, format: Format | None, observed: Doubles, exact: Bounds) -> Marks:
    """Where |observed − exact| > limit. With a format, the limit is in its ulps at the exact value."""
    (lower, upper), lost = exact, ~np.isfinite(observed)
    values = array(np.where(lost, 0, observed))
    least = most = array(limit)
    if format is not None:
        nearest_zero = lower.maximum(-upper).maximum(0)
        finest, coarsest = (spacing_at(size, format) for size in (nearest_zero, upper.maximum(-lower)))
        least, most = least * np.ldexp(1.0, finest), most * np.ldexp(1.0, coarsest)
    fails = (lower - values > most) | (values - upper > most)
    may_fail = fails if lower is upper else (upper - values > least) | (values - lower > least)
    return np.asarray(fails | lost), np.asarray(may_fail | lost)
