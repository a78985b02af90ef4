"""A search for float inputs on which two sides that are equal over the reals part widely.

The functions run as NumPy or PyTorch runs them on this machine. One that takes a gradient would be captured
anew on each call, so its graph is run instead, in float64. The result is an example, and never a bound.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb, fmpq
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.capture.numpy.graphs import call
from exact.errors import ExactError
from exact.formats import Format
from exact.rational.reading import is_float
from exact.rational.text import to_fraction
from exact.symbolic import FloatGap
from exact.symbolic.field import Stuck
from exact.verify.theorems.claim import entry
from exact.verify.theorems.domain import Domain, Point
from exact.verify.theorems.search import Search
from exact.verify.theorems.sides import Side, paired

_TRIALS, _WORK = 240, 2_000_000


@dataclass(frozen=True)
class _Trial:
    gap: float
    row: NDArray[Any]
    result: str
    index: tuple[int, ...]
    left: float
    right: float
    dtype: np.dtype[Any]


def numpy_format(name: Any) -> Format:
    if (format := Format.of(name)).name not in ("float64", "float32", "float16", "bfloat16"):
        raise ExactError(
            f"floats is {name!r}; give float64, float32, float16, bfloat16, or None for no search"
        )
    return format


def widest_gap(search: Search, format: Format, seed: int) -> FloatGap | None:
    """None if the functions do not run on floats."""
    domain, rng = search.domain, np.random.default_rng(seed)
    count = min(max(_WORK // (search.work + 20 * len(domain.bounds) + 1), 12), _TRIALS)
    trials: list[_Trial] = []
    typical = math.nan
    for i, row in enumerate(_rows(domain, format, rng, count, trials)):
        if trial := _try(search, _fitted(domain, row, format)):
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
            value = float(arb(left[trial.index]))
            place = entry(trial.result, trial.index)
            inputs = domain.cut(trial.row)
            promoted = trial.dtype.name if trial.dtype.itemsize > trial.row.itemsize else ""
            return FloatGap(
                format.name,
                len(trials),
                inputs,
                place,
                trial.left,
                trial.right,
                value,
                trial.gap,
                typical,
                promoted,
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


def _results(side: Side, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    if not side.differentiates:
        return side.on_floats(arrays)
    doubles = {name: x.astype(np.float64) for name, x in arrays.items()}
    return dict(zip(side.results, call(side.graph, doubles), strict=True))


def _try(search: Search, row: NDArray[Any]) -> _Trial | None:
    if not np.isfinite(row).all():
        return None
    sides = [paths[0] for paths in search.paths]
    try:
        pairs = paired(*(_results(side, search.domain.cut(row)) for side in sides))
    except ExactError:
        return None
    found = []
    for name, pair in pairs.items():
        dtypes = [y.dtype for y, side in zip(pair, sides, strict=True) if not side.differentiates]
        widest = max(
            filter(is_float, dtypes or [np.dtype(float)]), key=lambda t: t.itemsize, default=row.dtype
        )
        left, right = (y.astype(np.float64) for y in pair)
        a, b = np.isfinite(left), np.isfinite(right)
        with np.errstate(all="ignore"):
            largest = np.max(np.maximum(abs(left), abs(right)), where=a & b, initial=0) or 1
            gaps = np.where(a & b, abs(left / largest - right / largest), np.where(a | b, np.inf, 0))
        index = place_of_greatest(gaps)
        found.append(
            _Trial(float(gaps[index]), row, name, index, float(left[index]), float(right[index]), widest)
        )
    return max(found, key=lambda trial: trial.gap)
