"""A search for float inputs on which two sides that are equal over the reals part widely.

The functions run as NumPy runs them on this machine. The result is an example, and never a bound.
"""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb, fmpq
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.errors import ExactError
from exact.formats import Format
from exact.rational import Enclosure, bounds
from exact.rational.text import to_fraction
from exact.symbolic import FloatGap
from exact.symbolic.field import Run, Stuck
from exact.symbolic.reals import real
from exact.verify.theorems.claim import Callee, entry
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.search import Search

_TRIALS, _WORK = 240, 2_000_000


@dataclass(frozen=True)
class _Trial:
    gap: float
    row: NDArray[Any]
    result: str
    index: tuple[int, ...]
    left: float
    right: float


def numpy_format(name: Any) -> Format:
    if (format := Format.of(name)).name not in ("float64", "float32", "float16", "bfloat16"):
        raise ExactError(
            f"floats is {name!r}; give float64, float32, float16, bfloat16, or None for no search"
        )
    return format


def on_floats(domain: Domain, side: Callee, row: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
    arguments = {name: a if a.ndim else a[()] for name, a in domain.cut(row.copy()).items()}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return side.results(Run(), arguments, _widened)


def widest_gap(search: Search, format: Format, seed: int) -> FloatGap | None:
    """None if the functions do not run on floats."""
    domain, rng = search.domain, np.random.default_rng(seed)
    count = min(max(_WORK // (search.work + 20 * len(domain.bounds) + 1), 12), _TRIALS)
    trials: list[_Trial] = []
    typical = math.nan
    for i, row in enumerate(_rows(domain, format, rng, count, trials)):
        if trial := _try(domain, _fitted(domain, row, format)):
            trials.append(trial)
        if i + 1 == count // 6:
            if not trials:
                return None
            typical = float(np.median([trial.gap for trial in trials]))
    for trial in sorted(trials, key=lambda trial: -trial.gap):
        if not domain.violated(point := point_of(trial.row)):
            try:
                left = search.values(point)[trial.result][0]
            except Stuck:
                continue
            value = float(arb(real(left.field, left.entries[trial.index]).value))
            place = entry(trial.result, trial.index)
            inputs = domain.cut(trial.row)
            return FloatGap(
                format.name, len(trials), inputs, place, trial.left, trial.right, value, trial.gap, typical
            )
    return None


def _rows(
    domain: Domain, format: Format, rng: np.random.Generator, count: int, trials: list[_Trial]
) -> Iterator[NDArray[np.float64]]:
    """Ordinary inputs; then arguments far apart in scale or offset; then small steps from the best."""
    reach = min(format.precision, format.emax // 3)
    for i in range(count):
        row = rng.standard_normal(domain.size)
        if i >= count * 2 // 3:
            best = max(trials, key=lambda trial: trial.gap).row.astype(np.float64)
            row = best * (1 + row * 2.0 ** -rng.integers(1, format.precision) * (rng.random(row.size) < 0.5))
        elif i >= count // 6:
            for span in domain.spans.values():
                scale, offset = 2.0 ** rng.integers([-reach, 1], reach)
                factor, shift = [(1, 0), (scale, 0), (1, offset)][rng.integers(3)]
                row[span.start : span.stop] = row[span.start : span.stop] * factor + shift
        yield row


def _fitted(domain: Domain, row: NDArray[np.float64], format: Format) -> NDArray[Any]:
    for i in domain.bounds:
        row[i] = float(to_fraction(domain.fit(i, fmpq(*row[i].as_integer_ratio()))))
    with np.errstate(over="ignore"):
        return row.astype(format.dtype)


def point_of(row: NDArray[Any]) -> Point:
    return [fmpq(*x.as_integer_ratio()) for x in row.astype(np.float64).tolist()]


def _widened(values: Any) -> NDArray[np.float64]:
    """Exact arrays and Fractions too, which a function gives if it calls this library."""
    try:
        return np.asarray(bounds(values)[0] if isinstance(values, Enclosure) else values).astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise Stuck("returns something other than floats") from None


def _try(domain: Domain, row: NDArray[Any]) -> _Trial | None:
    if not np.isfinite(row).all():
        return None
    try:
        lefts, rights = (on_floats(domain, side, row) for side in (domain.claim.left, domain.claim.right))
    except ExactError:
        return None
    found = []
    for name, left in lefts.items():
        right = rights[name]
        a, b = np.isfinite(left), np.isfinite(right)
        with np.errstate(all="ignore"):
            largest = np.max(np.maximum(abs(left), abs(right)), where=a & b, initial=0) or 1
            gaps = np.where(a & b, abs(left / largest - right / largest), np.where(a | b, np.inf, 0))
        index = place_of_greatest(gaps)
        found.append(_Trial(float(gaps[index]), row, name, index, float(left[index]), float(right[index])))
    return max(found, key=lambda trial: trial.gap)
