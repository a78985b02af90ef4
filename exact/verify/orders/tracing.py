"""One sum step by step: the engine's value for each rounding, beside the exact value that it rounded."""

import heapq
import math
from fractions import Fraction
from itertools import accumulate

from exact.floats import BIAS, ZERO, Floats, Step
from exact.formats import Format
from exact.rational import array
from exact.threads import spans
from exact.verify.orders.records import Line, Trace

DRIFT_POINTS = 256


def trace_of(floats: Floats, x: object, w: object, bias: object, lines: int | None) -> Trace:
    """`lines` is how many steps to keep, the largest errors first. None keeps all."""
    run = floats.trace(x, w, bias)
    n, values, plain = len(run.x), run.values.tolist(), bool((run.w == 1).all())
    known = [
        Fraction(a) * Fraction(b) if math.isfinite(a) and math.isfinite(b) else None
        for a, b in zip(run.x.tolist(), run.w.tolist(), strict=True)
    ]
    known += [Fraction(v) if math.isfinite(v) else None for v in (*values, 0.0, run.bias)]  # ZERO, BIAS last
    names = {BIAS: "bias", ZERO: "0"}
    shown: list[tuple[Step, int, Fraction | None]] = []
    errors, overflow = list[Fraction](), None
    for s, step in enumerate(run.steps):
        exact, value = _unrounded(step, known), known[n + s]
        if (
            step.op == "round"
            and 0 <= step.operands[0] < n
            and exact == value is not None
            and s < len(values) - 1
        ):
            names[n + s] = f"{'term' if plain else 'product'} {step.operands[0]}"  # it needed no rounding
            continue
        if (
            overflow is None
            and exact is not None
            and _overflows(exact, values[s], step.format, floats.rounding)
        ):
            overflow = len(shown)
        names[n + s] = f"step {len(shown)}"
        shown.append((step, n + s, exact))
        errors.append(Fraction(0) if exact is None or value is None else value - exact)

    def line(number: int) -> Line:
        step, node, exact = shown[number]
        format, value = step.format or floats.accumulate, values[node - n]
        operands = [known[i] or Fraction(0) for i in step.operands]
        lost = cancelled = 0
        if exact and math.isfinite(value):
            lowest = (exact.numerator & -exact.numerator).bit_length() - exact.denominator.bit_length()
            last_place = max(_exponent(exact), format.emin) - format.precision + 1
            lost = min(max(last_place - lowest, 0), _exponent(exact) - lowest + 1)
            cancelled = max(_exponent(max(map(abs, operands))) - _exponent(exact), 0)
        elif exact == 0 and any(operands):
            cancelled = format.precision
        labels = tuple(names.get(i) or f"{'term' if plain else 'product'} {i}" for i in step.operands)
        absorbed = bool(errors[number]) and len(operands) > 1 and known[node] in operands
        return Line(number, step.op, labels, format.name, exact, value, lost, cancelled, absorbed)

    kept = set(heapq.nlargest(lines or len(shown), range(len(shown)), key=lambda s: abs(errors[s])))
    kept |= set() if overflow is None else {overflow}
    totals = list(accumulate(errors))
    points = [span.stop - 1 for span in spans(len(shown), -(-len(shown) // DRIFT_POINTS))]
    drift = array([totals[s] for s in points]).round("float64").tolist()
    return Trace(
        floats,
        values[-1],
        len(shown),
        sum(map(bool, errors)),
        tuple(map(line, sorted(kept))),
        None if overflow is None else line(overflow),
        tuple(zip(points, drift, strict=True)),
    )


def _unrounded(step: Step, known: list[Fraction | None]) -> Fraction | None:
    first, *rest = (known[i] for i in step.operands)
    for operand in rest:
        if first is None or operand is None:
            return None
        first = first - operand if step.op == "subtract" else first + operand
    return first


def _exponent(value: Fraction) -> int:
    """⌊log₂ |value|⌋, for a denominator that is a power of two."""
    return value.numerator.bit_length() - value.denominator.bit_length()


def _overflows(exact: Fraction, value: float, format: Format | None, rounding: str) -> bool:
    """As IEEE 754 has it: rounding with no limit on the exponent would pass the largest number."""
    if format is None or abs(value) < format.largest:
        return False
    if not math.isfinite(value) or _exponent(exact) > format.emax:
        return True
    scale, free = Fraction(2) ** format.emax, Format.custom(format.precision, -8, 8)
    return abs(float(array(exact / scale).round(free, rounding))) > Fraction(format.largest) / scale
