"""The operands of a lone product as matrices, where one is quantized, and the rows that some sums read."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles, Value, reshape
from exact.formats import Format
from exact.quantization import Quantized, Scheme
from exact.verify.bounds.interval import rounded
from exact.verify.residuals import Places


@dataclass(frozen=True)
class Parts:
    """What quantized values are made of. Each array is [sum, term], or broadcasts to that."""

    codes: Doubles
    zeros: Doubles
    scales: Doubles
    offsets: Doubles
    global_scale: float

    @property
    def values(self) -> Doubles:
        return ((self.codes - self.zeros) * self.scales + self.offsets) * self.global_scale


@dataclass(frozen=True)
class Factor:
    whole: Value
    rows: Places
    """One for each sum."""
    _readings: dict[Format, list[Doubles]] = field(default_factory=dict)

    def __getitem__(self, which: NDArray[Any]) -> "Factor":
        return Factor(self.whole, self.rows[which])

    @cached_property
    def blocks(self) -> tuple[Places, Places]:
        """The place of each term's block in the grid of scales."""
        height, width = self.whole.block
        return self.rows[:, None] // height, np.arange(self.whole.shape[1]) // width

    @cached_property
    def parts(self) -> Parts:
        q = self.whole
        grids = (q.zeros, q.scales, q.offsets)
        zeros, scales, offsets = (
            np.zeros(()) if g is None else g[self.blocks].astype(np.float64) for g in grids
        )
        return Parts(q.codes[self.rows].astype(np.float64), zeros, scales, offsets, float(q.global_scale))

    @cached_property
    def values(self) -> Doubles:
        """[sum, term]."""
        if isinstance(self.whole, Quantized):
            return self.parts.values
        return rounded(self.whole[self.rows], "float64")

    def readings(self, format: Format) -> list[Doubles]:
        """The values as given, and rounded if that changes them."""
        if format not in self._readings:
            narrow = rounded(self.values, format)
            self._readings[format] = [self.values, *[narrow] * (not np.array_equal(narrow, self.values))]
        return self._readings[format]

    def quantized(self, scheme: Scheme) -> "Factor":
        """Only the rows that are read, if no scale depends on the others."""
        if isinstance(scheme.block, str) or len(scheme.block) > 1 or scheme.global_scale != "none":
            return Factor(scheme.quantize(self.whole), self.rows)
        read, rows = np.unique(self.rows, return_inverse=True)
        return Factor(scheme.quantize(self.whole[read]), rows)

    def multiplied_out(self) -> list[Doubles]:
        """The scaled codes and what the zero points add to them, or nothing if they add nothing."""
        if not isinstance(self.whole, Quantized):
            return []
        parts = self.parts
        rest = (parts.offsets - parts.zeros * parts.scales) * parts.global_scale
        return [parts.codes * parts.scales * parts.global_scale, rest] if rest.any() else []


def as_matrix(x: Value) -> Value:
    """With its leading axes merged. A quantized array stays quantized."""
    rows = int(np.prod(x.shape[:-1]))
    if not isinstance(x, Quantized) or x.ndim == 2:
        return reshape(x, (rows, x.shape[-1]))
    blocks = np.ix_(*(np.arange(n) // size for n, size in zip(x.shape[:-1], x.block, strict=False)))
    scales, zeros, offsets = (
        g if g is None else g[blocks].reshape(rows, -1) for g in (x.scales, x.zeros, x.offsets)
    )
    given = {"global_scale": x.global_scale, "offsets": offsets, "element": x.element}
    return Quantized(x.codes.reshape(rows, -1), scales, zeros, (1, x.block[-1]), **given)
