"""An arithmetic on float64 arrays that stands in for an honest kernel.

No list of recipes holds every honest formula, so `Imitation` rounds as a kernel does but on a grid that is
scaled at random: round(c·v)/c. Its errors have the size of real ones, they repeat where the data repeats,
and they differ from run to run. Its sums go through the real float engine.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np

from exact.arithmetic import Doubles, Value
from exact.floats import Floats
from exact.formats import Format
from exact.functions import FUNCTIONS, function_named
from exact.verify.bounds import functions
from exact.verify.bounds.honest import typed_kernel
from exact.verify.bounds.interval import TINY, rounded
from exact.verify.bounds.recipe import alignment_bits
from exact.verify.bounds.sums import contract
from exact.verify.reference import Reference, narrowest


class Allowance(IntEnum):
    """What a kernel may do beyond choosing an order. Each takes in those before it."""

    NONE = 0
    STORES = 1
    """Round its operands, and each operator's result, to the narrow format."""
    STEPS = 2
    """Round every step inside an operator to it too."""
    ONE_PASS = 3
    FLUSH = 4
    TRANSFORM = 5
    FOLD = 6
    """Multiply the weights by a scale that follows the product, and round them again."""


ORDERS = ("sequential", "reversed", "lanes:2", "sequential", "lanes:8", "lanes:3")
OWN_SUMS = 64
"""At most so many of a row's running sums go through the engine."""


def is_algebraic(used: set[str]) -> bool:
    """Whether IEEE 754 governs all that a `Reference` has used, so that no allowance is assumed."""
    return "power" not in used and all(FUNCTIONS[name].allowance is None for name in used & FUNCTIONS.keys())


class Imitation(Reference):
    def __init__(
        self, floats: Floats, allowance: Allowance, seed: int, allowances: bool = True, gain: int = 1
    ) -> None:
        """Without `allowances`, library functions only round. `gain` multiplies the rounding errors."""
        narrow = narrowest(floats)
        super().__init__(narrow if allowance >= Allowance.STORES and seed % 2 == 0 else None)
        self.allowance, self.seed, self.random = allowance, seed, np.random.default_rng(seed)
        self.wide = floats.accumulate
        if allowance >= Allowance.FLUSH:
            self.wide = self.wide.variant(subnormals=False)
        self.stores = narrow if allowance >= Allowance.STORES else None
        self.steps = self.wide
        if allowance >= Allowance.STEPS and narrow.precision < self.wide.precision:
            self.steps = Format.custom(narrow.precision, narrow.emin, max(narrow.emax, 127))
        self.mode, self.allowances = floats.rounding, allowances
        single = max(floats.format.precision, self.wide.precision) <= 24
        inputs = Format.of("float32" if single else "float64").variant(subnormals=self.wide.subnormals)
        order, fma = ORDERS[seed % len(ORDERS)], seed % 4 > 1
        self.adder = self.multiplier = Floats(inputs, self.wide, self.wide, order, fma, rounding=self.mode)
        if alignment_bits(floats):
            self.multiplier = replace(floats, output=floats.accumulate, bias="first")
        self.floats, self.gain = floats, gain
        self.difference: tuple[Doubles, Doubles] | None = None

    def typed(self, dtype: str) -> "Imitation":
        floats = typed_kernel(self.floats, dtype)
        return Imitation(floats, self.allowance, self.seed, self.allowances, self.gain)

    def _scale(self) -> float:
        return float(self.random.uniform(0.5, 1))

    def _rounded(self, values: Doubles, format: Format, scale: float | None = None) -> Doubles:
        scale = scale or self._scale()
        return self._amplified(rounded(np.asarray(values * scale), format, self.mode) / scale, lambda: values)

    def _amplified(self, result: Doubles, true: Callable[[], Doubles]) -> Doubles:
        if self.gain == 1:
            return np.asarray(result)
        return np.where(np.isfinite(result), result + (self.gain - 1) * (result - true()), result)

    def _converted(self, values: Doubles, format: Format) -> Doubles:
        """A value that the format holds is no result of an imitated step. It was only moved, and stays."""
        return np.where(rounded(values, format) == values, values, self._rounded(values, format))

    def cast_value(self, x: Value) -> Doubles:
        return self.store(self._converted(self._operand(x), self.wide))

    def _step(self, result: Doubles) -> Doubles:
        return self._rounded(result, self.steps)

    def store(self, x: Value) -> Doubles:
        stored = self._converted(self._operand(x), self.stores) if self.stores else self._operand(x)
        if self.difference and self.difference[0] is x:
            self.difference = stored, self.difference[1]
        return stored

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Doubles:
        scale, x = self._scale() if self.multiplier is self.adder else 1.0, self._operand(x)
        addend: Any = None if bias is None else self._operand(bias)
        late = self.stores is not None and self.seed % 3 == 2
        weights = self._operand(w) if self.format else w  # an exact array remembers its layout for the engine
        if self.allowance >= Allowance.FOLD and self.stores:
            weights = self._rounded(self._operand(w), self.stores)
        first = None if late or addend is None else addend * scale
        total = rounded(self.multiplier.dot(x * scale, weights, first), "float64") / scale
        total = self._amplified(
            total, lambda: contract(x, self._operand(w)) + (0 if first is None else addend)
        )
        if self.allowance >= Allowance.TRANSFORM:
            allowed = functions.transform_allowance(x, self._operand(w), self.wide)
            total += self._sign(total.shape) * allowed / 2
        return self.store(self.store(total) + addend if late and addend is not None else total)

    def sum(self, x: Value) -> Doubles:
        scale, terms = self._scale(), self._operand(x)
        total = rounded(self.adder.sum(terms * scale), "float64") / scale
        return self._step(self._amplified(total, lambda: terms.sum(-1)))

    def prefix_sums(self, x: Value) -> Doubles:
        """Evenly spaced ones are sums of their own, in this kernel's order. The others are a loop's, and take
        a share of the error of the next such sum."""
        terms = self._operand(x)
        finite, places = np.where(np.isfinite(terms), terms, 0), np.arange(terms.shape[-1])
        ends = places[:: -(len(places) // OWN_SUMS + 1)][::-1]
        scales = rounded(self.random.uniform(0.5, 1, len(ends)), "float32")
        own = rounded(self.adder.dot(finite, (places <= ends[:, None]) * scales[:, None]), "float64") / scales
        running, mass = self._running(finite), np.abs(finite).cumsum(-1) + TINY
        rates = (own - running[..., ends]) / mass[..., ends]
        totals = running + mass * rates[..., np.searchsorted(ends, places)] + (terms - finite).cumsum(-1)
        return self._step(self._amplified(totals, lambda: terms.cumsum(-1)))

    def _running(self, terms: Doubles) -> Doubles:
        """A loop's sums, with each addition's error taken as if those before had made none."""
        scale, totals = self._scale(), terms.cumsum(-1)
        added = rounded((totals - terms) * scale, self.wide, self.mode) + terms * scale
        return np.asarray(totals + (rounded(added, self.wide, self.mode) - added).cumsum(-1) / scale)

    def add(self, a: Value, b: Value) -> Doubles:
        """Its operands are rounded too, as when a kernel multiplies (a + b)·c out."""
        scale = self._scale()
        first, second = (self._rounded(self._operand(v), self.steps, scale) for v in (a, b))
        result = self._step(first + second)
        self.difference = result, np.abs(first) + np.abs(second)
        return result

    def square(self, x: Value) -> Doubles:
        result: Doubles = super().square(x)
        if self.allowance >= Allowance.ONE_PASS and self.difference and self.difference[0] is x:
            # Σx² and nμ² are each of the size (|x| + |μ|)²/4, and a plain loop errs by √n·u/4 of that.
            error = self.wide.unit_roundoff * (0.5 + 0.25 * np.sqrt(x.shape[-1]))
            squares = self.difference[1] ** 2
            result = result + self.random.uniform(-1, 1) * error * squares
            result = np.where(squares > self.wide.largest, np.nan, result)  # ∞ − ∞
        return result

    def apply(self, function: str, x: Value) -> Doubles:
        if (record := function_named(function)).whole:
            return np.asarray(record.float64(self._operand(x)))
        argument, result = np.abs(np.nan_to_num(self._operand(x))), super().apply(function, x)
        if record.allowance is None or not self.allowances:
            return np.asarray(self._step(result))
        unit = self.steps.unit_roundoff * (self.steps != self.wide)
        allowed = functions.allowance(record, argument, np.abs(result), self.wide, unit)
        # The test allows three times the greatest imitated error, so this share grants the whole allowance.
        error = 0.36 * self._sign(result.shape) * np.where(np.isfinite(result), allowed, 0)
        return np.asarray(result + error)

    def _sign(self, shape: tuple[int, ...]) -> Any:
        """An approximation may err one way throughout, or both ways."""
        return self.random.choice([-1.0, 1.0], shape) if self.seed % 2 else (-1.0) ** (self.seed // 2)
