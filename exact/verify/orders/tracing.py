"""One sum step by step: the engine's value for each rounding, beside the exact value that it rounded."""

import heapq
import math
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np

from exact.arithmetic import reshape
from exact.errors import ExactError
from exact.floats import BIAS, ZERO, Floats, Step
from exact.formats import Format
from exact.nets.net import constant
from exact.rational import array, as_numpy
from exact.threads import spans
from exact.verify.orders.records import Line, Trace

DRIFT_POINTS = 256


def trace(terms: object, floats: object = "float32", x: object = None, *, bias: object = None) -> Trace:
    """Every step of one sum, or of bias + terms·x, in the recipe's own order."""
    recipe = Floats.of(floats).restarted()
    return trace_of(recipe, *operands_of(recipe, terms, x, bias), None)


def operands_of(floats: Floats, terms: object, x: object, bias: object) -> tuple[Any, Any, Any]:
    """As inputs, weights and bias. A plain sum has weights of one."""
    first = _numbers(floats, terms, "terms")
    if len(first.shape) != 1 or not first.shape[0]:
        raise ExactError(f"terms has shape {first.shape}; give one row of numbers, or a Layer for many rows")
    if x is None and not floats.restarted().lift(1.0) == 1:
        raise ExactError(f"{floats.format} cannot hold 1, the weight of a plain sum; use a format that can")
    second = np.ones(first.shape) if x is None else _numbers(floats, x, "x")
    if second.shape != first.shape:
        raise ExactError(f"terms has shape {first.shape} but x has {second.shape}; give rows of one length")
    if bias is not None:
        if (own := _numbers(floats, bias, "bias")).size != 1:
            raise ExactError(f"bias has shape {own.shape}; one sum takes one bias")
        bias = reshape(own, ())
    return (first, second, bias) if x is None else (second, first, bias)


def _numbers(floats: Floats, values: object, place: str) -> Any:
    """Exact values; or, if some are infinite or NaN, the floats that the recipe makes of them."""
    try:
        return constant(values, place)
    except ExactError as error:
        try:
            format = floats.accumulate if place == "bias" else floats.format
            return floats.restarted().rounded(as_numpy(values), format)
        except ExactError:
            raise error from None


def trace_of(floats: Floats, x: object, w: object, bias: object, lines: int | None) -> Trace:
    """`lines` is how many steps to keep, the largest errors first. None keeps all."""
    steps = _Steps(floats, x, w, bias)
    errors, overflow = steps.errors, steps.first_overflow()
    kept = heapq.nlargest(lines or len(errors), range(len(errors)), key=lambda s: abs(errors[s]))
    totals = list(accumulate(errors))
    points = [span.stop - 1 for span in spans(len(errors), -(-len(errors) // DRIFT_POINTS))]
    drift = array([totals[s] * steps.unit for s in points]).round("float64").tolist()
    return Trace(
        floats,
        steps.values[-1],
        len(errors),
        sum(map(bool, errors)),
        tuple(map(steps.line, sorted({*kept, *([] if overflow is None else [overflow])}))),
        None if overflow is None else steps.line(overflow),
        tuple(zip(points, drift, strict=True)),
    )


class _Steps:
    """Exact values are whole multiples of `unit`, or None where they are not finite."""

    def __init__(self, floats: Floats, x: object, w: object, bias: object) -> None:
        run = floats.restarted().trace(x, w, bias)
        self.floats, self.terms, self.values = floats, len(run.x), run.values.tolist()
        self.word = "term" if (run.w == 1).all() else "product"
        formats = {floats.format, floats.accumulate, *(step.format or floats.format for step in run.steps)}
        self.places = 2 * max(0, *(format.precision - format.emin for format in formats))
        self.unit = Fraction(1, 1 << self.places)
        products = zip(*(map(self._units, factors.tolist()) for factors in (run.x, run.w)), strict=True)
        self.known = [None if a is None or b is None else a * b >> self.places for a, b in products]
        self.known += map(self._units, (*self.values, 0.0, run.bias))  # ZERO and BIAS count from the end
        self.names, self.errors = {BIAS: "bias", ZERO: "0"}, list[int]()
        self.shown: list[tuple[Step, int, int | None]] = []
        for node, step in enumerate(run.steps, self.terms):
            exact, value, first = self._unrounded(step), self.known[node], step.operands[0]
            idle = step.op == "round" and 0 <= first < self.terms and exact == value is not None
            if idle and node < len(self.known) - 3:  # unless it is the result, it is not worth a line
                self.names[node] = self._name(first)
                continue
            self.names[node] = f"step {len(self.shown)}"
            self.shown.append((step, node, exact))
            self.errors.append(0 if exact is None or value is None else value - exact)

    def _units(self, value: float) -> int | None:
        if not math.isfinite(value):
            return None
        numerator, denominator = value.as_integer_ratio()
        return numerator << self.places + 1 - denominator.bit_length()

    def _unrounded(self, step: Step) -> int | None:
        total = self.known[step.operands[0]]
        for i in step.operands[1:]:
            if total is None or (operand := self.known[i]) is None:
                return None
            total = total - operand if step.op == "subtract" else total + operand
        return total

    def _name(self, node: int) -> str:
        return self.names.get(node) or f"{self.word} {node}"

    def first_overflow(self) -> int | None:
        """As IEEE 754 has it: rounding with no limit on the exponent would pass the largest number."""
        for number, (step, node, exact) in enumerate(self.shown):
            format, value = step.format or self.floats.accumulate, self.values[node - self.terms]
            if exact is None or abs(value) < format.largest:
                continue
            scale, free = Fraction(2) ** format.emax, Format.custom(format.precision, -8, 8)
            mode = self.floats.rounding if self.floats.rounding != "stochastic" else "toward-zero"
            unlimited = abs(float(array(exact * self.unit / scale).round(free, mode)))
            if not math.isfinite(value) or unlimited > format.largest / scale:
                return number
        return None

    def line(self, number: int) -> Line:
        step, node, exact = self.shown[number]
        format, value = step.format or self.floats.accumulate, self.values[node - self.terms]
        operands = [self.known[i] or 0 for i in step.operands]
        lost = cancelled = 0
        if exact and math.isfinite(value):
            length, zeros = exact.bit_length(), (exact & -exact).bit_length() - 1
            last_place = max(length - 1, format.emin + self.places) - format.precision + 1
            lost = max(min(last_place, length) - zeros, 0) if value else length - zeros
            cancelled = max(max(operand.bit_length() for operand in operands) - length, 0)
        elif exact == 0 and any(operands):
            cancelled = format.precision
        absorbed = bool(self.errors[number]) and len(operands) > 1 and self.known[node] in operands
        labels, whole = tuple(map(self._name, step.operands)), None if exact is None else exact * self.unit
        return Line(number, step.op, labels, format.name, whole, value, lost, cancelled, absorbed)
