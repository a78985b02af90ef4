"""Fields in floats, with a rigorous bound on their error. No size of F overflows them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.functions import Function, Power
from exact.hopfield.numbers import split
from exact.hopfield.patterns import Overlaps, Patterns

_NO_EXPONENT = -(2**60)


class Estimator:
    def __init__(self, patterns: Patterns, function: Function, weights: Any = rule.weights) -> None:
        self._patterns, self._function, self._rule = patterns, function, weights
        self._weights: dict[int, tuple[float, float, int, bool]] = {}

    def exact_fields(self, overlaps: Overlaps, states: Signs, neurons: Any) -> Doubles | None:
        """Twice the fields, if F is so small that float64 never rounds them."""
        if self._small_weights is None:
            return None
        a, b = self._small_weights.take(overlaps, axis=1)
        pull = a @ self._patterns.floats(np.float64)[neurons].T
        return np.asarray(pull + states[:, neurons] * b.sum(1)[:, None])

    def fields(
        self, overlaps: Overlaps, states: Signs, neurons: Any, dtype: Any, skip_equal: bool = False
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each state's fields times a power of two of its own, and a strict bound on their errors, or 0.

        `skip_equal` leaves out the memories that equal the state.
        """
        least = int(overlaps.min())
        width = (int(overlaps.max()) - least) // 2 + 1
        cells = ((overlaps - least) >> 1) + np.arange(0, len(states) * width, width)[:, None]
        tally = np.bincount(cells.ravel(), minlength=len(states) * width).reshape(-1, width)
        if skip_equal and least + 2 * (width - 1) == self._patterns.neurons:
            tally[:, -1] = 0
        levels = np.flatnonzero(tally.any(axis=0))
        tally = tally[:, levels]
        table = np.array([self._weight(o) for o in (least + 2 * levels).tolist()]).reshape(-1, 4)
        exponents = np.where(tally, table[:, 2], _NO_EXPONENT)
        top = exponents.max(axis=1, keepdims=True, initial=_NO_EXPONENT)
        scale = np.ldexp(np.minimum(tally, 1.0), np.maximum(exponents - top, -200).astype(np.int32))
        scaled, a = scale * table[:, 0], np.zeros((len(states), width), dtype)
        a[:, levels] = np.where(np.abs(scaled) < 2.0**-100, 0, scaled)  # keeps subnormals out of BLAS
        fields, roundings = self._patterns.pull(a.ravel().take(cells), neurons)
        scale *= tally
        fields += states[:, neurons] * (scale @ table[:, 1:2]).astype(dtype)
        mass = scale @ np.abs(table[:, :2]).sum(axis=1, keepdims=True)
        # With u half of eps: a weight starts within 2u of its value, or within 2^−99 where it was cut off,
        # beside a mass that is 0 or at least 1/2. A term then meets `roundings` + 2 roundings, or those of
        # the float64 sum of b. The bound is twice all that. Integers of a mass below 1/u never round at all.
        eps = float(np.finfo(dtype).eps)
        bound = mass * ((roundings + 4) * eps + self._patterns.count * 2.0**-52)
        exact = table[:, 3].all() & (np.ldexp(mass, np.clip(top, 0, 64).astype(np.int32)) < 1 / eps)
        return fields, np.where(exact, 0, bound).astype(dtype)

    def may_be_least(self, levels: Overlaps, counts: Overlaps) -> NDArray[np.intp]:
        """The rows of `counts` that may have the least Σ count·a(level).

        Each round leaves out the levels at which the remaining rows agree, so that smaller terms show.
        """
        rows = np.arange(len(counts))
        mantissas, _, exponents, _ = np.array([self._weight(o) for o in levels.tolist()]).T
        while (live := (differences := counts[rows] - counts[rows[0]]).any(axis=0)).any():
            shifts = np.maximum(exponents[live] - exponents[live].max(), -200).astype(np.int32)
            a, terms = np.ldexp(mantissas[live], shifts), differences[:, live].astype(np.float64)
            # A weight is within 2u of its value, or within 2^−199, and a term meets len(a) roundings.
            sums, bounds = terms @ a, np.abs(terms) @ (np.abs(a) * (len(a) + 4) * 2.0**-52 + 2.0**-190)
            if (kept := sums - bounds <= (sums + bounds).min()).all():
                break
            rows = rows[kept]
        return rows

    @cached_property
    def _small_weights(self) -> Doubles | None:
        """`rule.weights` in columns that an overlap indexes, a negative one from the end."""
        count, n, function = self._patterns.count, self._patterns.neurons, self._function
        # |a| + |b| is at most 6·n^degree.
        if not isinstance(function, Power) or 6 * count * n ** min(function.degree, 53) >= 2**53:
            return None
        overlaps = np.concatenate([np.arange(n + 1), np.arange(-n, 0)])
        return np.array(self._rule(lambda x: function.at(np.clip(x, -n, n)), overlaps), np.float64)

    def _weight(self, overlap: int) -> tuple[float, float, int, bool]:
        """`rule.weights` as two floats below 1 with a shared exponent, and whether both are integers."""
        if overlap not in self._weights:
            exact = self._rule(self._function.within(self._patterns.neurons), overlap)
            parts = [split(w) for w in exact]
            top = max((e for m, e in parts if m), default=_NO_EXPONENT)
            a, b = (m and m * 2.0 ** max(e - top, -200) for m, e in parts)
            self._weights[overlap] = a, b, top, all(isinstance(w, int) for w in exact)
        return self._weights[overlap]
