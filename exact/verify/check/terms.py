"""A sample of a layer's sums, term by term, and how far honest orders stray on each of them.

Two estimates are joined, because each fails alone. Independent rounding errors have a deviation σ that the
partial sums give. Errors that pile up one way, on constant data or beside a large term, show in emulation.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats, Order
from exact.formats import Format
from exact.rational import array
from exact.verify.bounds.interval import doubles
from exact.verify.bounds.recipe import alignment_bits
from exact.verify.check.products import Operands, Reading, read
from exact.verify.edits import thresholds
from exact.verify.edits.sums import Sums
from exact.verify.residuals import Mask, Places, rms

LANES = (2, 3, 4, 8, 16, 32, 64)
ONE_LANE = ("sequential", "reversed", "descending", "pairwise", "split:2")


@dataclass(frozen=True)
class Terms(Sums):
    """Sum i is bias[i] + Σ x[i]·w[i], with the operands as the kernel reads them."""

    @staticmethod
    def of(operands: Operands, reading: Reading, floats: Floats) -> "Terms":
        x, w = doubles(read(operands.x, reading[0])), doubles(read(operands.w, reading[1]))
        bias = None if operands.bias is None else doubles(read(operands.bias, reading[2]))
        return Terms(floats, x, w, bias)

    def __getitem__(self, which: Places | Mask) -> "Terms":
        bias = None if self.bias is None else self.bias[which]
        return Terms(self.floats, self.x[which], self.w[which], bias)

    def dot(self, x: Doubles, w: Doubles) -> Doubles:
        return np.asarray(np.einsum("ij,ij->i", x, w))

    @cached_property
    def products(self) -> Doubles:
        return self.x * self.w

    @cached_property
    def addend(self) -> Doubles:
        return np.zeros(len(self.x)) if self.bias is None else self.bias

    @cached_property
    def total(self) -> Doubles:
        """Exact to well within the accumulator's rounding: float64 serves unless that is the accumulator."""
        operands = self.x, self.w, self.addend
        if self.floats.accumulate.precision > 32 and all(np.isfinite(v).all() for v in operands):
            sums = array(self.x[:, None]).dot(array(self.w[:, None])).reshape(-1)
            return doubles((sums + array(self.addend)).round("float64"))
        return np.asarray(self.products.sum(1) + self.addend)

    @property
    def native(self) -> Format:
        """The NumPy float type that holds the operands."""
        return Format.of("float32" if self.container.precision <= 24 else "float64")

    @cached_property
    def _packed(self) -> tuple[Doubles, Doubles]:
        dtype = self.native.dtype
        return self.x.astype(dtype)[:, None], self.w.astype(dtype)[:, None]

    def run(self, recipe: Floats, bias: bool = True) -> Doubles:
        addend = self.bias[:, None, None] if bias and self.bias is not None else None
        return doubles(recipe.dot(*self._packed, addend)).ravel()


@dataclass(frozen=True)
class HonestErrors:
    sigma: Doubles
    errors: Doubles
    """[order, sum]: before the final cast."""

    @staticmethod
    def of(terms: Terms, strides: tuple[int, ...] = (), flush: bool = False) -> "HonestErrors":
        """`strides` are further numbers of lanes that a kernel would find natural."""
        floats, n = terms.floats, terms.length
        accumulate = floats.accumulate.variant(subnormals=False) if flush else floats.accumulate
        inputs = terms.native.variant(subnormals=not flush)
        base = Floats(inputs, accumulate, accumulate, rounding=floats.rounding)
        orders = (*ONE_LANE, *(f"lanes:{count}" for count in (*LANES, *strides)))
        recipes = [replace(base, order=Order(order), fma=i % 2 == 1) for i, order in enumerate(orders)]
        recipes += [replace(base, fma=True, bias="last")]
        if floats.order.text != "sequential" and floats.order.table is None:
            recipes += [replace(floats, output=floats.accumulate, bias=bias) for bias in ("first", "last")]
        errors = np.array([terms.run(recipe) for recipe in recipes]) - terms.total

        bits = min(accumulate.precision, alignment_bits(floats) or 53)
        unit = 2.0**-bits * (1 if floats.rounding.startswith("nearest") else 2)
        underflow = floats.accumulate.smallest * (0.25 + 0.3 * np.sqrt(n))
        return HonestErrors(0.5 * unit * _partial_sums(terms, (1, *LANES, *strides)) + underflow, errors)

    @cached_property
    def reach(self) -> Doubles:
        """The error past which a sum is suspect."""
        piled = np.where(np.isfinite(self.errors), np.abs(self.errors), 0).max(0)
        return np.asarray(np.maximum(thresholds.SIGMAS * self.sigma, 2 * piled + 3 * self.sigma))

    @property
    def overflows(self) -> Mask:
        return np.asarray(~np.isfinite(self.errors).all(0))


def _partial_sums(terms: Terms, lanes: tuple[int, ...]) -> Doubles:
    """√Σs² over the values s that get rounded, for the worst order. Rounding s errs by about u·|s|/2."""
    n, scale = terms.length, np.where(terms.size > 0, terms.size, 1.0)
    shares = (terms.products / scale[:, None]).astype(np.float32)
    squares, whole = np.einsum("ij,ij->i", shares, shares), shares.sum(1)
    # A shuffled sum has n·(Σt²/6 + y²/3) on average; this leaves room for orders that no list names.
    most = n / 2 * np.maximum(squares, whole * whole)
    for count in [count for count in lanes if count < n]:
        running = np.cumsum(shares[:, : n // count * count].reshape(len(shares), -1, count), 1)
        joining = np.cumsum(running[:, -1], 1)
        most = np.maximum(most, np.einsum("ijk,ijk->i", running, running) + np.square(joining).sum(1))
        if count == 1:  # the same sum from its other end
            most = np.maximum(most, n * rms(whole[:, None] - running[..., 0]) ** 2)
    return np.asarray(scale * np.sqrt(most + squares + n * np.square(terms.addend / scale)))
