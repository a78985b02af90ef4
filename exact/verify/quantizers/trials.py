"""Tries schemes against what a quantizer gave: quickly on a sample of the elements, or on all of them.

An element's value depends on itself, its block's extremes and the tensor's greatest magnitude. So a sample
with those beside each element is quantized exactly as the whole tensor is, under any scheme.
"""

from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.formats import Format, round_floats, widen
from exact.quantization import Quantized, Scheme, blocks
from exact.rational import array

SAMPLE = 256


class Decoding(NamedTuple):
    """How floats follow from codes and scales. The scale and the product may be rounded to `steps` first."""

    format: Format | None
    steps: Format | None = None

    def of(self, q: Quantized) -> Any:
        if self.steps is not None:
            exact = array(q.scales) if q.global_scale == 1 else array(q.scales) * q.global_scale
            scales = exact.round(f"{self.steps}+saturate")
            products = q.replaced(scales=scales, global_scale=Fraction(1)).round(self.steps)
            return round_floats(products, self.format)
        return q if self.format is None else q.round(self.format)

    def __str__(self) -> str:
        if self.steps is None:
            return "" if self.format is None else f"rounded once to {self.format}"
        cast = "" if self.format == self.steps else f", then cast to {self.format}"
        return f"multiplied out in {self.steps}{cast}"


class Trials:
    def __init__(self, x: NDArray[Any], observed: Any, formats: list[Format], given: dict[str, Any]) -> None:
        """`formats` are those that observed floats may be decoded in, and `given` has calibrated parts."""
        self.x, self.observed, self._given = x, observed, given
        self._decodings = [
            Decoding(own, steps)
            for own in formats
            for steps in dict.fromkeys([None, Format.of("float32"), own])
        ] or [Decoding(None)]
        self._values = widen(x)
        self._amax = np.abs([self._values.min(), self._values.max()]).max()
        self._rng, self._places = np.random.default_rng(0), np.empty(0, np.int64)
        self._reproduced: dict[Scheme, Decoding | None] = {}
        self._include(x.size)

    def _include(self, places: Any) -> None:
        count = min(places if isinstance(places, int) else len(places), SAMPLE)
        self._places = np.union1d(self._places, self._rng.choice(places, count, replace=False))
        self._index = np.unravel_index(self._places, self.x.shape)
        self._seen = _doubles(self.observed[self._index])
        self._tables: dict[blocks.Shape, NDArray[Any]] = {}
        self._scores: dict[Scheme, list[float]] = {}

    def _table(self, block: blocks.Shape) -> NDArray[Any]:
        """Rows of a block's first element of greatest magnitude, its extremes and one sampled element."""
        if block not in self._tables:
            homes = tuple(i // size for i, size in zip(self._index, block, strict=True))
            flat = np.ravel_multi_index(homes, blocks.grid_of(self.x.shape, block))
            used, back = np.unique(flat, return_inverse=True)
            rows = blocks.as_rows(self._values, block)[used]
            ends = [rows[np.arange(len(rows)), np.abs(rows).argmax(1)], rows.min(1), rows.max(1)]
            table = np.stack([*(end[back] for end in ends), self._values[self._index]], 1)
            self._tables[block] = np.vstack([table, np.full((1, 4), self._amax)]).astype(self.x.dtype)
        return self._tables[block]

    def score(self, scheme: Scheme) -> float:
        """0 if it reproduces the sample. The power is low, so that near misses lead a search on."""
        if scheme not in self._scores:
            self._scores[scheme] = [np.inf] * len(self._decodings)
            with suppress(ExactError), np.errstate(all="ignore"):
                given = dict(self._given)
                for name in {"scales", "zeros"} & given.keys():
                    own = self.observed.spread(given[name])[self._index]
                    given[name] = np.append(own, own[:1])
                table = self._table(blocks.fitted(scheme.block, self.x.shape))
                q = Scheme(scheme, block=4).quantize(table, **given)
                q = q.replaced(codes=q.codes[:, 3:], block=(1, 1))
                gaps = (_doubles(way.of(q))[:-1, 0] - self._seen for way in self._decodings)
                sizes = (np.nan_to_num(np.abs(gap) ** 0.125, nan=1, posinf=1) for gap in gaps)
                self._scores[scheme] = [size.sum() for size in sizes]
        return min(self._scores[scheme])

    def compare(self, scheme: Scheme) -> tuple[Any, NDArray[np.bool_]]:
        """All the values, decoded in the way that fits best, and where the observed ones differ."""
        least, q, found = self.score(scheme), scheme.quantize(self.x, **self._given), []
        best = [way for way, own in zip(self._decodings, self._scores[scheme], strict=True) if own == least]
        for way in best:
            values = way.of(q)
            differs = q != self.observed if way.format is None else widen(values) != widen(self.observed)
            found.append((values, differs))
            self._reproduced[scheme] = None if differs.any() else way
            if least or not differs.any():
                break
        values, differs = min(found, key=lambda each: each[1].sum())
        if differs.any():
            self._include(np.flatnonzero(differs))
        return values, differs

    def reproduces(self, scheme: Scheme) -> Decoding | None:
        """The decoding by which it gives every element. Elements that it misses join the sample."""
        if scheme not in self._reproduced and not self.score(scheme):
            self.compare(scheme)
        return self._reproduced.get(scheme)


def _doubles(values: Any) -> NDArray[np.float64]:
    return np.asarray(values, np.float64)
