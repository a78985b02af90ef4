"""A sample of a layer's sums, term by term, and how far honest orders stray on each of them.

Two estimates are joined, because each fails alone. Independent rounding errors have a deviation σ that the
partial sums give. Errors that pile up one way, on constant data or beside a large term, show in emulation.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from exact.floats import Floats, Order
from exact.formats import Format
from exact.rational import array
from exact.verify.bounds.interval import Doubles, doubles, rounded
from exact.verify.bounds.recipe import alignment_bits
from exact.verify.check.products import Operands, Reading, read
from exact.verify.residuals import Mask, Places, gaps, rms, same

SIGMAS = 7
"""A normal deviate passes this once in 4·10^11 draws, and the σ used is that of the worst order."""
LANES = (2, 3, 4, 8, 16, 32, 64)
PILING_ORDERS = (
    "sequential",
    "reversed",
    "descending",
    "pairwise",
    "split:2",
    *(f"lanes:{n}" for n in LANES),
)


@dataclass(frozen=True)
class Terms:
    """Sum i is bias[i] + Σ x[i]·w[i], with the operands as the kernel reads them."""

    floats: Floats
    x: Doubles
    w: Doubles
    bias: Doubles | None

    @staticmethod
    def of(operands: Operands, reading: Reading, floats: Floats) -> "Terms":
        x, w = doubles(read(operands.x, reading[0])), doubles(read(operands.w, reading[1]))
        return Terms(
            floats, x, w, None if operands.bias is None else doubles(read(operands.bias, reading[2]))
        )

    def __getitem__(self, which: Places | Mask) -> "Terms":
        return Terms(
            self.floats, self.x[which], self.w[which], None if self.bias is None else self.bias[which]
        )

    @property
    def length(self) -> int:
        return int(self.x.shape[1])

    @cached_property
    def products(self) -> Doubles:
        return self.x * self.w

    @cached_property
    def addend(self) -> Doubles:
        return np.zeros(len(self.x)) if self.bias is None else self.bias

    @cached_property
    def size(self) -> Doubles:
        return np.asarray(np.abs(self.products).sum(1) + np.abs(self.addend))

    @cached_property
    def total(self) -> Doubles:
        """Exact to well within the accumulator's rounding: float64 serves unless that is the accumulator."""
        operands = self.x, self.w, self.addend
        if self.floats.accumulate.precision > 32 and all(np.isfinite(v).all() for v in operands):
            sums = array(self.x[:, None]).dot(array(self.w[:, None])).reshape(-1)
            return doubles((sums + array(self.addend)).round("float64"))
        return np.asarray(self.products.sum(1) + self.addend)

    @cached_property
    def container(self) -> Format:
        """The declared format if it holds the operands, and otherwise one that does."""
        for format in self.floats.format, Format.of("float32"):
            if all(same(rounded(v, format), v).all() for v in (self.x, self.w)):
                return format
        return Format.of("float64")

    @cached_property
    def _packed(self) -> tuple[Doubles, Doubles]:
        dtype = Format.of("float32" if self.container.precision <= 24 else "float64").dtype
        return self.x.astype(dtype)[:, None], self.w.astype(dtype)[:, None]

    def lanes(self, count: int) -> Doubles:
        """[sum, j]: the total of the products whose number is j modulo `count`."""
        padded = np.pad(self.products, [(0, 0), (0, -self.length % count)])
        return np.asarray(padded.reshape(len(padded), -1, count).sum(1))

    def run(self, recipe: Floats, bias: bool = True) -> Doubles:
        addend = self.bias[:, None, None] if bias and self.bias is not None else None
        return doubles(recipe.dot(*self._packed, addend)).ravel()

    def gaps(self, observed: Doubles, predicted: Doubles | None = None) -> Doubles:
        """As `residuals.gaps`, whether the bias comes before the cast or after it."""
        predicted = self.total if predicted is None else predicted
        least, output, mode = (
            gaps(observed, predicted, self.floats),
            self.floats.output,
            self.floats.cast_mode,
        )
        if self.bias is None or output.holds(self.floats.accumulate) or not least.any():
            return least
        bare = predicted - self.bias
        for cast in (
            rounded(bare, output, "down"),
            rounded(bare, output, "up"),
            rounded(observed - self.bias, output),
        ):
            sums = cast + self.bias
            twice = rounded(rounded(sums, self.floats.accumulate, mode), output, mode)
            gap = gaps(cast, bare, self.floats)
            leads_there = same(twice, observed) | same(rounded(sums, output, mode), observed)
            least = np.where(leads_there & (np.abs(gap) < np.abs(least)), gap, least)
        return least


@dataclass(frozen=True)
class Yardstick:
    sigma: Doubles
    errors: Doubles
    """[order, sum]: before the final cast."""

    @staticmethod
    def of(terms: Terms, strides: tuple[int, ...] = (), flush: bool = False) -> "Yardstick":
        """`strides` are further numbers of lanes that a kernel would find natural."""
        floats, n = terms.floats, terms.length
        accumulate = floats.accumulate.variant(subnormals=False) if flush else floats.accumulate
        inputs = Format.of("float32" if terms.container.precision <= 24 else "float64")
        inputs = inputs.variant(subnormals=not flush)
        base = Floats(inputs, accumulate, accumulate, rounding=floats.rounding)
        orders = (*PILING_ORDERS, *(f"lanes:{count}" for count in strides))
        recipes = [replace(base, order=Order(order), fma=i % 2 == 1) for i, order in enumerate(orders)]
        recipes += [replace(base, fma=True, bias="last")]
        if floats.order.text != "sequential" and floats.order.table is None:
            recipes += [replace(floats, output=floats.accumulate, bias=bias) for bias in ("first", "last")]
        errors = np.array([terms.run(recipe) for recipe in recipes]) - terms.total

        bits = min(accumulate.precision, alignment_bits(floats) or 53)
        unit = 2.0**-bits * (1 if floats.rounding.startswith("nearest") else 2)
        underflow = floats.accumulate.smallest * (0.25 + 0.3 * np.sqrt(n))
        return Yardstick(0.5 * unit * _partial_sums(terms, (1, *LANES, *strides)) + underflow, errors)

    @cached_property
    def reach(self) -> Doubles:
        """The error past which a sum is suspect."""
        piled = np.where(np.isfinite(self.errors), np.abs(self.errors), 0).max(0)
        return np.asarray(np.maximum(SIGMAS * self.sigma, 2 * piled + 3 * self.sigma))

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
