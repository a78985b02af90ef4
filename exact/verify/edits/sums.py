"""Sums as the catalogue sees them: those of a lone product's sample, or of one step of any network."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.formats import Format
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.bounds.sums import contract
from exact.verify.edits.factors import Factor
from exact.verify.residuals import Mask, Places, gaps, same


@dataclass(frozen=True)
class Sums:
    """Σ x[..., i, :]·w[..., j, :] plus a bias. The bias and all results are flat."""

    floats: Floats
    x: Doubles
    w: Doubles
    bias: Doubles | None

    @property
    def length(self) -> int:
        return int(self.x.shape[-1])

    def dot(self, x: Doubles, w: Doubles) -> Doubles:
        """The sums of other factors, with no bias."""
        return contract(x, w).ravel()

    @cached_property
    def bare(self) -> Doubles:
        return self.dot(self.x, self.w)

    @cached_property
    def products(self) -> Doubles:
        """[sum, term]."""
        terms = self.x[..., None, :] * (self.w if self.w.ndim == 2 else self.w[..., None, :, :])
        return terms.reshape(math.prod(terms.shape[:-1]), self.length)

    @cached_property
    def addend(self) -> Doubles:
        return np.zeros(len(self.bare)) if self.bias is None else self.bias

    @cached_property
    def total(self) -> Doubles:
        return self.bare + self.addend

    @cached_property
    def size(self) -> Doubles:
        return np.asarray(np.abs(self.products).sum(1) + np.abs(self.addend))

    @cached_property
    def container(self) -> Format:
        """The declared format if it holds the operands, and otherwise one that does."""
        for format in self.floats.format, Format.of("float32"):
            if all(same(rounded(v, format), v).all() for v in (self.x, self.w)):
                return format
        return Format.of("float64")

    def run(self, recipe: Floats, bias: bool = True) -> Doubles:
        stack = np.broadcast_shapes(self.x.shape[:-2], self.w.shape[:-2])
        shape = (*stack, *self.x.shape[-2:-1], self.w.shape[-2])
        addend = self.bias.reshape(shape) if bias and self.bias is not None else None
        return doubles(recipe.dot(self.x, self.w, addend)).ravel()

    def gaps(self, observed: Doubles, predicted: Doubles | None = None) -> Doubles:
        """As `residuals.gaps`, whether the bias comes before the cast or after it."""
        predicted = self.total if predicted is None else predicted
        least = gaps(observed, predicted, self.floats)
        output, mode = self.floats.output, self.floats.cast_mode
        if self.bias is None or output.holds(self.floats.accumulate) or not least.any():
            return least
        bare = predicted - self.bias
        neighbours = rounded(bare, output, "down"), rounded(bare, output, "up")
        for cast in *neighbours, rounded(observed - self.bias, output):
            sums = cast + self.bias
            twice = rounded(rounded(sums, self.floats.accumulate, mode), output, mode)
            gap = gaps(cast, bare, self.floats)
            leads_there = same(twice, observed) | same(rounded(sums, output, mode), observed)
            least = np.where(leads_there & (np.abs(gap) < np.abs(least)), gap, least)
        return least


def lanes(terms: Doubles, count: int) -> Doubles:
    """[row, j]: the total of the terms whose number is j modulo `count`."""
    padded = np.pad(terms, [(0, 0), (0, -terms.shape[1] % count)])
    return np.asarray(padded.reshape(len(padded), -1, count).sum(1))


@dataclass(frozen=True)
class Guess:
    """A fault, and the sums that it gives before their cast."""

    name: str
    detail: str
    predicted: Doubles
    cost: float = 0.0
    """The bits that it takes to pick this variant of the fault from among all that are tried."""
    noise: Doubles | None = None
    """The gap that rounding explains in the faulty sums, if the guess is to be held to that."""
    about: Literal["rounding", "terms", "last term", "bias", "no bias", "tensor core"] = "rounding"

    @property
    def confining_cost(self) -> float:
        """The bits to say that it spares the other outputs. Edge tiles get indices wrong, seldom formats."""
        return 20.0 if self.about in ("rounding", "tensor core") else 10.0


Predictor: TypeAlias = Callable[[Sums], Iterator[Guess]]
"""One fault, in the variants that share its work."""


@dataclass(frozen=True)
class Biases:
    values: Doubles
    """The whole bias."""
    column: Places
    """Where in that each sum's own is."""
    row: Places


@dataclass(frozen=True)
class Seen:
    """What the kernel gave for each sum, where the sums are themselves the outputs."""

    values: Doubles
    off: Mask


@dataclass(frozen=True)
class Site:
    """Some sums, and what the result says about them. It steers the edits that have too many variants."""

    sums: Sums
    pick: Callable[[Doubles], Iterable[int]]
    """Given changes of the sums as [sum, variant], the variants that are worth trying."""
    biases: Biases | None = None
    seen: Seen | None = None
    strides: tuple[int, ...] = ()
    """The size of a convolution's kernel, if it has more than one tap."""
    factors: tuple[Factor, ...] = ()
    """The inputs and the weights, if either is quantized."""


OfSums: TypeAlias = Callable[[Site], Iterator[Predictor]]
"""An entry of the catalogue."""
