"""Quantizing by the definition, one block and one Fraction at a time."""

import math
from fractions import Fraction
from itertools import product

import numpy as np

from exact import Format
from exact.formats.integers import Integers
from tests.formats.oracle import rounded


def to(format, value):
    return Fraction(rounded(value, Format.of(format)))


def whole(value, mode):
    size, sign = abs(value), -1 if value < 0 else 1
    return {
        "nearest-even": round(value),
        "nearest-away": sign * math.floor(size + Fraction(1, 2)),
        "nearest-zero": sign * math.ceil(size - Fraction(1, 2)),
        "toward-zero": math.trunc(value),
        "up": math.ceil(value),
    }.get(mode, math.floor(value))


def element(format, value, mode):
    format = format.variant(overflow="saturate")
    if mode != "nearest-zero":
        return Fraction(rounded(value, format, mode))
    near = (Fraction(rounded(value, format, way)) for way in ("down", "up"))
    return min(near, key=lambda candidate: (abs(candidate - value), abs(candidate)))


def floor_log2(value):
    return next(k for k in range(math.frexp(value)[1], -9999, -1) if Fraction(2) ** k <= value)


def power_of_two(scheme, amax, largest, rule):
    if not amax:
        return Fraction(2) ** -127
    size = to(rule, amax / largest) if scheme.scale == "rceil" else amax
    own = scheme.element.bits - 1 if isinstance(scheme.element, Integers) else scheme.element.precision
    if scheme.scale.startswith("even"):
        format = Format.custom(max(own, 2) if scheme.scale == "even" else 2, -500, 500)
        exponent = floor_log2(Fraction(rounded(size, format, "nearest-away")))
    elif scheme.log2 == "float32":
        exponent = (math.floor if scheme.scale == "floor" else math.ceil)(to("float32", math.log2(size)))
    else:
        exponent = floor_log2(size) if scheme.scale == "floor" else -floor_log2(1 / size)
    exponent -= 0 if scheme.scale == "rceil" else floor_log2(largest)
    return Fraction(2) ** min(max(exponent, -127), 127)


def quantize_block(scheme, values, amax, dtype):
    work = dtype if scheme.working == "input" else scheme.working
    rule = {"input": dtype, "working": work}.get(scheme.scale_working, scheme.scale_working)
    kind, integers = scheme.element, isinstance(scheme.element, Integers)
    zero = kind.middle if integers else 0
    largest = Fraction(kind.largest - zero)
    least = kind.least - zero if integers else -largest
    values, amax = [to(work, value) for value in values], to(rule, to(work, amax))
    low, high = to(rule, min(*values, 0)), to(rule, max(*values, 0))
    size = max(high, -low, to(rule, scheme.least_amax))
    extent, steps = {
        "half-range": (size, (largest - least) / 2),
        "reduced-range": (size, Fraction(-least, 2)),
        "range": (to(rule, high - low), largest - least),
        "signed": (to(rule, max(values, key=abs)) if high == -low else max(low, high, key=abs), least),
        "signed-low": (max(low, high, key=abs), least),
    }.get(scheme.scale, (size, largest))
    powers = scheme.scale in ("floor", "ceil", "rceil", "even", "even-fp4")
    raw = power_of_two(scheme, size, largest, rule) if powers else to(rule, extent / steps)
    g = 1
    if scheme.global_scale == "multiplies" and amax:
        g = to(rule, amax / (448 * largest))
        raw = to(work, raw / to(work, g))
    elif scheme.global_scale == "divides" and amax:
        g = 1 / to(rule, 448 * largest * to(rule, 1 / amax))
        raw = to(work, raw * to(work, 1 / g))
    raw = to(rule, scheme.least_scale) if abs(raw) < scheme.least_scale else raw
    held = dtype if scheme.scale_format == "input" else scheme.scale_format
    stored = raw if held == "e8m0" else to(f"{held}+saturate", raw)
    used = to(work, raw if scheme.codes_from == "unrounded" else stored)
    if scheme.scale == "range" and raw:
        mode = "nearest-away" if scheme.rounding == "nearest-away" else "nearest-even"
        up, before = to(rule, -low / raw), scheme.zero_point == "before"
        zero = whole(to(rule, kind.least + up), mode) if before else kind.least + whole(up, mode)
        zero = min(max(zero, kind.least), kind.largest)

    def code(x):
        divides = scheme.global_scale == "divides"
        if scheme.division == "inverse":
            t = to(work, x * to(work, steps / extent))
        elif scheme.division == "divide":
            t = to(work, x / to(work, used / to(work, 1 / g) if divides else used * to(work, g)))
        else:
            t = to(work, x * to(work, to(work, 1 / (g if divides else to(work, g))) / used))
        if not integers:
            return element(kind, t, scheme.rounding)
        if scheme.rounding == "add-half":
            number = math.floor(to(work, t + zero + Fraction(1, 2)))
        elif scheme.zero_point == "before":
            number = whole(to(work, t + zero), scheme.rounding)
        else:
            number = whole(t, scheme.rounding) + zero
        return min(max(number, kind.least), kind.largest) - zero

    return [code(x) * stored * g if used and extent else 0 for x in values]


def quantize(scheme, x, block):
    """The exact values, as an array of Fractions."""
    out, amax = np.empty(x.shape, object), float(np.abs(x).max())
    for corner in product(*(range(0, n, size) for n, size in zip(x.shape, block, strict=True))):
        at = tuple(slice(start, start + size) for start, size in zip(corner, block, strict=True))
        values = quantize_block(scheme, x[at].astype(float).ravel().tolist(), amax, x.dtype.name)
        out[at] = np.reshape(np.array(values, object), x[at].shape)
    return out
