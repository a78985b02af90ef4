"""Follows a scheme's settings step by step, rounding each step as a real quantizer's floats do."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, located
from exact.formats import FORMATS, Format, round_floats, widen
from exact.formats.format import dtype_named
from exact.formats.integers import Integers
from exact.formats.kernels import layout_of
from exact.formats.rounding import mode_of
from exact.formats.rule import row_of
from exact.quantization import blocks, kernels
from exact.quantization.quantized import Quantized
from exact.quantization.settings import POWERS, Settings
from exact.rational import Enclosure, array, as_numpy
from exact.rational.reading import read
from exact.threads import spans, spread

Doubles: TypeAlias = NDArray[np.float64]
Rounder: TypeAlias = Callable[[Any], Doubles]

_SPAN = 1 << 18
"""Elements in one thread's job."""


def floats_of(x: object) -> NDArray[Any]:
    """Floats as they are stored, and other numbers as float64, rounded to odd so that they round right."""
    x = as_numpy(x)
    if type(x) is np.ndarray and x.dtype.name in FORMATS and x.dtype.isnative:
        return x
    exact = x if isinstance(x, Enclosure) else array(x)
    stored = getattr(exact, "stored", None)
    return exact.round(stored.name if stored is not None and stored.name in FORMATS else "float64", "odd")


@np.errstate(all="ignore")
def quantize(
    scheme: Settings, given: object, scales: object, zeros: object, second: object
) -> dict[str, Any]:
    """The fields of a `Quantized`."""
    with located("x"):
        x = floats_of(given)
    own = x.dtype.name if x.itemsize > 1 else "float32"
    working = Format.of(own if scheme.working == "input" else scheme.working)
    names = {"input": own, "working": working.name}
    block = blocks.fitted(scheme.block, x.shape)
    rows = blocks.as_rows(x if working.holds(Format.of(x.dtype)) else round_floats(x, working), block)
    low, high = _extremes(rows)
    if not np.isfinite(low + high).all():
        with located("x"):
            read(x)
        raise ExactError(f"x overflows {working}, in which the scheme works; give it a wider working=")

    work, rule = _rounder(working.name), _rounder(names.get(scheme.scale_working, scheme.scale_working))
    extent, steps = _extent(scheme, rows, rule(low), rule(high), rule)
    factor = _global_scale(scheme, extent, steps, rule, second)
    divides = scheme.global_scale == "divides"
    g = work(float(1 / factor if divides else factor))
    if scales is None:
        raw = _power_of_two(scheme, extent, steps, rule) if scheme.scale in POWERS else rule(extent / steps)
        raw = raw if scheme.global_scale == "none" else work(raw * g if divides else raw / g)
        raw = np.where(np.abs(raw) < scheme.least_scale, rule(scheme.least_scale), raw)
        stored = _stored(raw, names.get(scheme.scale_format, scheme.scale_format))
        used = raw if scheme.codes_from == "unrounded" else stored.astype(np.float64)
        points = _zero_points(scheme, rule(rule(low) / raw), rule) if zeros is None else None
    elif zeros is None and scheme.scale == "range":
        raise ExactError("scales are given, but this scheme has zero points too; give zeros=")
    else:
        points = _zero_points(scheme, np.zeros(len(rows)), rule)
    if scales is not None or zeros is not None:  # checked and shaped as a user's own parts are
        parts = Quantized(np.zeros(x.shape, np.int8), stored if scales is None else scales, zeros, block)
        points = points if parts.zeros is None else parts.zeros.ravel()
        if scales is not None:
            stored, used = parts.scales.ravel(), parts.scales.astype(np.float64).ravel()

    used = work(used)
    if scheme.division == "inverse" and scales is None:
        factors = work(steps / extent)
    elif scheme.division == "divide":
        factors = used if factor == 1 else work(used / g if divides else used * g)
    else:
        factors = work((g if divides else work(1 / g)) / used)
    # A block with no scale to speak of, or whose reciprocal overflows, gets the code of zero.
    usable = np.isfinite(factors) & (factors != 0)
    factors = np.where(usable, factors, np.inf if scheme.division == "divide" else 0)
    codes = _encode(scheme, rows, factors, points, working)
    grid = blocks.grid_of(x.shape, block)
    return {
        "codes": blocks.from_rows(codes, block, x.shape),
        "scales": stored.reshape(grid),
        "zeros": None if points is None else points.reshape(grid),
        "offsets": None,
        "global_scale": factor,
        "block": block,
        "element": scheme.element,
    }


def _rounder(format: str) -> Rounder:
    return lambda values: widen(round_floats(np.asarray(values, np.float64), format)).astype(
        np.float64, copy=False
    )


def _in_spans(rows: NDArray[Any], job: Callable[[NDArray[Any], slice], None]) -> None:
    def run(span: slice) -> None:
        part = np.ascontiguousarray(widen(rows[span])).view()
        part.setflags(write=False)  # one compiled signature serves both kinds of array
        job(part, span)

    spread(run, spans(len(rows), _SPAN // rows.shape[1]))


def _extremes(rows: NDArray[Any]) -> tuple[Doubles, Doubles]:
    low, high = np.empty((2, len(rows)))
    _in_spans(rows, lambda part, span: kernels.extremes(part, low[span], high[span]))
    return low, high


def _extent(
    scheme: Settings, rows: NDArray[Any], low: Doubles, high: Doubles, rule: Rounder
) -> tuple[Doubles, float]:
    """What each block has to cover, and the distance between codes that covers it. A scale is their ratio."""
    element = scheme.element
    if isinstance(element, Integers):
        least, largest = float(element.least - element.middle), float(element.largest - element.middle)
    else:
        least, largest = -element.largest, element.largest
    if scheme.scale == "range":
        return rule(high - low), largest - least
    if scheme.scale == "signed":  # of two elements of the greatest magnitude, the first
        extent, tied = np.where(high > -low, high, low), np.flatnonzero(high == -low)
        both = widen(rows[tied])
        extent[tied] = rule(both[np.arange(len(tied)), np.abs(both).argmax(1)])
        return extent, least
    amax = np.maximum(np.maximum(high, -low), rule(scheme.least_amax)) + 0.0
    return amax, (largest - least) / 2 if scheme.scale == "half-range" else largest


def _global_scale(scheme: Settings, amax: Doubles, steps: float, rule: Rounder, given: object) -> Fraction:
    """The factor of the whole tensor, which brings the greatest block's scale to 448."""
    if given is not None:
        with located("global_scale"):
            if scheme.global_scale == "none" or not 2**-126 <= (factor := array(given).item()) <= 2**126:
                raise ExactError("give one only to a scheme that has one, and from 2^-126 to 2^126")
        return factor
    if scheme.global_scale == "none":
        return Fraction(1)
    top, reach = amax.max(initial=0), 448 * steps
    divides = scheme.global_scale == "divides"
    # PyTorch divides a number by a tensor as a product with the reciprocal.
    g = float(rule(reach * rule(1 / top)) if divides else rule(top / reach))
    return Fraction(g) ** (-1 if divides else 1) if 0 < g < np.inf else Fraction(1)


def _power_of_two(scheme: Settings, amax: Doubles, largest: float, rule: Rounder) -> Doubles:
    emax = int(np.frexp(largest)[1]) - 1
    size = rule(amax / largest) if scheme.scale == "rceil" else amax
    if scheme.log2 == "float32" and not scheme.scale.startswith("even"):
        logarithm = np.log2(size).astype(np.float32)
        exponent = np.floor(logarithm) if scheme.scale == "floor" else np.ceil(logarithm)
    else:
        own = scheme.element.bits - 1 if isinstance(scheme.element, Integers) else scheme.element.precision
        # The least fraction, in [1/2, 1], that takes the exponent above floor(log2 size).
        starts = {"floor": 1.0, "even": 1 - 2.0 ** -(own + 1), "even-fp4": 0.875}
        fraction, above = np.frexp(size)
        exponent = above - (fraction < starts.get(scheme.scale, np.nextafter(0.5, 1)))
    exponent = np.where(size > 0, exponent - (0 if scheme.scale == "rceil" else emax), -127)
    return np.asarray(np.ldexp(1.0, np.clip(exponent, -127, 127).astype(np.int32)))


def _stored(scales: Doubles, format: str) -> NDArray[Any]:
    """A scale that overflows its format saturates."""
    if format == "e8m0":
        return np.clip(np.frexp(scales)[1] + 126, 0, 254).astype(np.uint8).view(dtype_named("float8_e8m0fnu"))
    largest = Format.of(format).largest
    return round_floats(np.clip(scales, -largest, largest), format)


def _zero_points(scheme: Settings, lowest: Doubles, rule: Rounder) -> NDArray[Any] | None:
    """`lowest` is each block's least element, in units of its scale."""
    element = scheme.element
    if not isinstance(element, Integers) or (element.signed and scheme.scale != "range"):
        return None
    if scheme.scale != "range":
        return np.full(len(lowest), element.middle, element.dtype)
    lowest = np.nan_to_num(lowest)
    before = scheme.zero_point == "before"
    points = np.rint(rule(element.least - lowest)) if before else element.least - np.rint(lowest)
    return np.asarray(np.clip(points, element.least, element.largest).astype(element.dtype))


def _encode(
    scheme: Settings, rows: NDArray[Any], factors: Doubles, points: NDArray[Any] | None, working: Format
) -> NDArray[Any]:
    element, none = scheme.element, np.empty(0)
    zeros = none if points is None else points.astype(np.float64)
    before, after = (zeros, none) if scheme.zero_point == "before" else (none, zeros)
    if scheme.rounding == "add-half":
        before, after = np.full(len(rows), 0.5) + (0 if points is None else zeros), none
    # One step down in float64 turns a tie into less than a tie, and more than a tie into a tie at least.
    nudge = 1 - 2.0**-53 if scheme.rounding == "nearest-zero" else 1.0
    mode = mode_of({"nearest-zero": "nearest-away", "add-half": "down"}.get(scheme.rounding, scheme.rounding))
    if isinstance(element, Integers):
        grid, layout, least = element.grid, np.empty(0, np.int64), element.least
    else:
        grid, layout, least = element.variant(overflow="saturate"), layout_of(element), 0
    settings = row_of(working), row_of(grid), layout, mode, nudge, float(least), float(element.largest)
    out, divide = np.empty(rows.shape, f"i{element.dtype.itemsize}"), scheme.division == "divide"

    def job(part: NDArray[Any], span: slice) -> None:
        own = factors[span], divide, before[span], after[span]
        kernels.encode(part.reshape(-1), rows.shape[1], *own, settings, out[span].reshape(-1))

    _in_spans(rows, job)
    return out.view(element.dtype)
