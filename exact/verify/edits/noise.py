"""What rounding may do at each step of a tape: scatter its result, and move all of it one way.

This is the most that the reference allows, with every step rounded to its node's format. A fused kernel
scatters far less.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from exact.arithmetic import Doubles
from exact.functions import FUNCTIONS
from exact.functions.table import RELATIVE
from exact.verify.bounds import functions
from exact.verify.bounds.interval import rounded
from exact.verify.bounds.recipe import alignment_bits
from exact.verify.bounds.sums import contract
from exact.verify.edits.slopes import finite, variances
from exact.verify.edits.tape import ROUNDING, SUMS, Call, Tape


def has_complement(number: float, numbers: set[float]) -> bool:
    """Whether 1 − number is there too, as in a running average."""
    return 0 < number < 1 and number != 0.5 and any(abs(number + other - 1) < 2.0**-40 for other in numbers)


def is_count(tape: Tape, i: int, divisor: int) -> bool:
    """Whether step i divides a sum by a whole number."""
    step, value = tape.steps[i], tape.values[divisor]
    if step.op != "divide" or divisor != step.operands[1] or value.size != 1 or value.item() % 1:
        return False
    top, bottom = (tape.steps[tape.source(j)].op for j in step.operands)
    return (top, bottom) == ("sum", "leaf")


@dataclass(frozen=True, eq=False)
class Noise:
    tape: Tape
    _known_squares: dict[int, Doubles] = field(default_factory=dict)

    @cached_property
    def scatter(self) -> list[Doubles | None]:
        """For each step, the deviation of its own rounding."""
        return [self._scatter(i) if live else None for i, live in enumerate(self.tape.live)]

    @cached_property
    def drift(self) -> list[Doubles | None]:
        """For each step, how far it may move all its results the same way."""
        return [self._drift(i) for i in range(len(self.tape.steps))]

    @cached_property
    def deviations(self) -> Doubles:
        """Of each output."""
        return np.sqrt(variances(self.tape, self.scatter.__getitem__))

    def _scatter(self, i: int) -> Doubles | None:
        tape, step = self.tape, self.tape.steps[i]
        if tape.given[i]:
            return self._conversion(i)
        if step.op not in ROUNDING or (step.op == "apply" and FUNCTIONS[step.option].whole):
            return None
        if step.op == "cast" and step.format.holds(tape.steps[tape.source(i)].format):
            return None
        operands, size = [tape.values[j] for j in step.operands], np.abs(finite(tape.values[i]))
        half, wide = step.format.unit_roundoff / 2, step.floats.accumulate
        if step.op == "add":  # (a + b)·c may be multiplied out
            size = np.abs(finite(operands[0])) + np.abs(finite(operands[1]))
        elif step.op in SUMS:
            norms = np.sqrt(self._squares(i))
            piling = math.sqrt(operands[0].shape[-1]) * wide.unit_roundoff / 2
            partial_sums = np.maximum(size, norms) + self._cancelled(i)
            return np.asarray((half + piling) * partial_sums + step.format.smallest / 2)
        elif step.op == "apply":
            record, x = FUNCTIONS[step.option], np.abs(finite(operands[0]))
            unfused = record.intermediate(x, size) if record.intermediate else 0
            return np.asarray(half * (size + unfused) + functions.allowance(record, x, size, wide, 0) / 6)
        return np.asarray(half * size + step.format.smallest / 2)

    def _squares(self, i: int) -> Doubles:
        """Σ terms² of each sum."""
        if i not in self._known_squares:
            step = self.tape.steps[i]
            factors = [np.square(finite(self.tape.values[j])) for j in step.operands[:2]]
            self._known_squares[i] = contract(*factors) if step.op == "dot" else step.run(*factors)
        return self._known_squares[i]

    def _conversion(self, i: int) -> Doubles | None:
        """A given value may be rounded to the format of a step that reads it."""
        tape, value = self.tape, finite(self.tape.values[i])
        readers = [j for j in tape.readers[i] if not tape.given[j]]
        formats = (tape.steps[j].format for j in readers)
        format = min(formats, key=lambda format: format.precision, default=tape.steps[i].format)
        error = np.abs(finite(rounded(value, format) - value))
        if value.size != 1:
            return np.abs(value) * (format.unit_roundoff / 2) if error.any() else None
        if any(is_count(tape, j, i) for j in readers):
            return np.maximum(error, np.abs(finite(1 / rounded(1 / value, format) - value))) / 2
        if has_complement(abs(value.item()), tape.numbers):  # 1 − β may be taken after β is rounded
            return np.full(value.shape, format.unit_roundoff / 2)
        # A factor may be merged with others, such as log₂e, before it is rounded.
        scales = any(tape.steps[j].op in ("multiply", "divide") for j in readers)
        return np.asarray(np.abs(value) * (format.unit_roundoff / 2) if scales else error / 2)

    def _drift(self, i: int) -> Doubles | None:
        tape, step = self.tape, self.tape.steps[i]
        if step.op not in ROUNDING:
            return None
        size, wide = np.abs(finite(tape.values[i])), step.floats.accumulate
        x = tape.values[step.operands[0]]
        if step.op == "apply":
            return functions.allowance(FUNCTIONS[step.option], np.abs(finite(x)), size, wide, 0)
        if step.op not in SUMS:
            return size * (wide.unit_roundoff * (RELATIVE if step.op == "power" else 2))
        n = x.shape[-1]
        # Equal terms round alike, and pile up an error of n·u/4. A tensor core cuts any terms toward zero.
        evenness = 4 if alignment_bits(step.floats) else finite(np.square(size) / (n * self._squares(i))) ** 2
        piled = size * wide.unit_roundoff * (2 + n / 4 * np.minimum(evenness, 4))
        return np.asarray(piled + self._absorbed(i))

    def _absorbed(self, i: int) -> Doubles:
        """A loop loses each term that is too small for its total, as in the tail of sorted probabilities."""
        step = self.tape.steps[i]
        factors = [finite(self.tape.values[j]) for j in step.operands[:2]]

        def tiny(terms: Doubles) -> Doubles:
            totals = terms.cumsum(-1) if step.op == "prefix_sums" else terms.sum(-1, keepdims=True)
            return np.where(np.abs(terms) < np.abs(totals) * step.floats.accumulate.unit_roundoff, terms, 0)

        if step.op != "dot":
            return np.abs(step.run(tiny(*factors)))
        x, w = factors
        return np.asarray(np.abs(contract(tiny(x), w)) + np.abs(contract(x, tiny(w))))

    def _cancelled(self, i: int) -> Doubles | float:
        """What cancels where Σ(x − μ)² is taken as Σx² − nμ²."""
        tape, step = self.tape, self.tape.steps[i]
        square = tape.steps[tape.source(step.operands[0])]
        if step.op != "sum" or square.op != "square":
            return 0.0
        difference = tape.steps[tape.source(square.operands[0])]
        if difference.op != "add":
            return 0.0
        terms, mean = sorted((finite(tape.values[j]) for j in difference.operands), key=np.size, reverse=True)
        if mean.size != tape.values[i].size or terms.size == mean.size:
            return 0.0
        return np.asarray(4 * (terms.size // mean.size) * np.square(mean).reshape(tape.values[i].shape))


def emulated(tape: Tape, every_step: bool) -> Tape:
    """The run of unfused code, which rounds each operator's result, or else every step and constant."""

    def cast(call: Call) -> Doubles:
        result = rounded(call.value, call.step.format)
        return np.where(np.isinf(result), call.value, result) if np.isinf(result).any() else result

    def rounds(i: int) -> bool:
        step = tape.steps[i]
        if step.op == "leaf":
            return every_step and tape.values[i].size == 1
        return step.op in ROUNDING and (every_step or step.stored)

    return tape.edited(dict.fromkeys(filter(rounds, range(len(tape.steps))), cast))
