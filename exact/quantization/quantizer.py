"""Follows a scheme's settings step by step, rounding each step as a real quantizer's floats do."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.errors import ExactError, located
from exact.formats import FORMATS, Format, round_floats, widen
from exact.formats.format import dtype_named
from exact.formats.integers import Integers
from exact.formats.kernels import layout_of
from exact.formats.rounding import mode_of
from exact.formats.rule import row_of
from exact.quantization import blocks, kernels
from exact.quantization.quantized import each_block
from exact.quantization.settings import POWERS, Settings
from exact.rational import Enclosure, array, as_numpy
from exact.rational.reading import read
from exact.threads import spans, spread

Rounder: TypeAlias = Callable[[Any], Doubles]

_SPAN = 1 << 19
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
def quantize(scheme: Settings, given: object, calibrated: dict[str, Any]) -> dict[str, Any]:
    """A `Quantized`'s fields. `calibrated` has `scales`, `zeros` and `global_scale`; each may be None."""
    with located("x"):
        x = floats_of(given)
    scheme = _resolved(scheme, x.dtype.name if x.itemsize > 1 else "float32")
    working, block = Format.of(scheme.working), blocks.fitted(scheme.block, x.shape)
    rows = blocks.as_rows(x if working.holds(Format.of(x.dtype)) else round_floats(x, working), block)
    low, high = _extremes(rows)
    if not np.isfinite(low + high).all():
        with located("x"):
            read(x)
        raise ExactError(f"x overflows {working}, in which the scheme works; give it a wider working=")
    factor = _global_scale(scheme, max(-low.min(initial=0), high.max(initial=0)), calibrated["global_scale"])
    scales, zeros = (
        None if (part := calibrated[name]) is None else each_block(name, part, x.shape, block).ravel()
        for name in ("scales", "zeros")
    )
    if zeros is not None and (not isinstance(scheme.element, Integers) or (zeros.astype(float) % 1).any()):
        raise ExactError("zeros: give whole numbers, and only to a scheme of integers")
    if scales is not None and zeros is None and scheme.scale == "range":
        raise ExactError("scales are given, but this scheme has zero points too; give zeros=")
    codes = np.empty(rows.shape, scheme.element.dtype)

    @np.errstate(all="ignore")
    def job(span: slice) -> tuple[Any, Any]:
        ends = low[span].astype(np.float64), high[span].astype(np.float64)
        own = None if scales is None else scales[span]
        stored, factors, points = _scales(scheme, rows[span], *ends, factor, own)
        points = points if zeros is None else zeros[span]
        _encode(scheme, _readable(rows[span]), factors, points, codes[span])
        return stored, points

    grid, parts = blocks.grid_of(x.shape, block), spread(job, _spans(rows) or [slice(0)])
    stored, points = (
        None if each[0] is None else np.concatenate(each).reshape(grid) for each in zip(*parts, strict=True)
    )
    made = {"codes": blocks.from_rows(codes, block, x.shape), "scales": stored, "zeros": points}
    return made | {"offsets": None, "global_scale": factor, "block": block, "element": scheme.element}


def _resolved(scheme: Settings, dtype: str) -> Settings:
    """With a format's name in place of "input" and "working"."""
    names: dict[Any, Any] = {
        "input": dtype,
        "working": dtype if scheme.working == "input" else scheme.working,
    }
    own = {key: value for key, value in vars(scheme).items() if key != "name"}
    return Settings(**{key: names.get(value, value) for key, value in own.items()})


def _scales(
    scheme: Settings, rows: NDArray[Any], low: Doubles, high: Doubles, factor: Fraction, given: Any
) -> tuple[NDArray[Any], Doubles, NDArray[Any] | None]:
    """For each block: the stored scale, the divisor or factor of its elements, and the zero point."""
    work, rule = rounder(scheme.working), rounder(scheme.scale_working)
    if not Format.of(scheme.scale_working).holds(Format.of(rows.dtype)):
        low, high = rule(low), rule(high)
    extent, steps = _extent(scheme, rows, low, high, rule)
    divides = scheme.global_scale == "divides"
    g = work(float(1 / factor if divides else factor))
    if given is None:
        raw = _power_of_two(scheme, extent, steps, rule) if scheme.scale in POWERS else rule(extent / steps)
        raw = raw if scheme.global_scale == "none" else work(raw * g if divides else raw / g)
        if scheme.least_scale:
            raw = np.where(np.abs(raw) < scheme.least_scale, rule(scheme.least_scale), raw)
        stored = _stored(raw, scheme.scale_format)
    else:
        stored, raw = given, given.astype(np.float64)
    used = work(raw if scheme.codes_from == "unrounded" else stored)
    if scheme.division == "inverse" and given is None:
        factors = work(steps / extent)
    elif scheme.division == "divide":
        factors = used if factor == 1 else work(used / g if divides else used * g)
    else:
        factors = work((g if divides else work(1 / g)) / used)
    # A block with no scale to speak of, or whose reciprocal overflows, gets the code of zero.
    factors[~np.isfinite(factors) | (factors == 0)] = np.inf if scheme.division == "divide" else 0
    return stored, factors, _zero_points(scheme, low, raw, rule)


def rounder(format: str) -> Rounder:
    return lambda values: widen(round_floats(np.asarray(values, np.float64), format)).astype(np.float64)


def _spans(rows: NDArray[Any]) -> list[slice]:
    return spans(len(rows), _SPAN // rows.shape[1])


def _readable(rows: NDArray[Any]) -> NDArray[Any]:
    part = np.ascontiguousarray(widen(rows)).view()
    part.setflags(write=False)  # one compiled signature serves both kinds of array
    return part


def _extremes(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of each row and zero. As unsigned integers the bits put negative floats last, and as signed, first."""
    found = np.empty((2, len(rows)), widen(rows[:0]).dtype)

    def job(span: slice) -> None:
        part = _readable(rows[span])
        for kind, out in zip((f"u{part.itemsize}", f"i{part.itemsize}"), found, strict=True):
            kernels.greatest(part.view(kind), out[span].view(kind))

    spread(job, _spans(rows))
    return np.minimum(found[0], 0), np.maximum(found[1], 0)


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
    if scheme.scale.startswith("signed"):
        excess = -low - high  # +0 at a tie, which so goes to the negative one
        extent, tied = np.copysign(np.maximum(high, -low), -excess), np.flatnonzero(excess == 0)
        if scheme.scale == "signed" and tied.size:  # of two elements of the greatest magnitude, the first
            both = widen(rows[tied])
            extent[tied] = rule(both[np.arange(len(tied)), np.abs(both).argmax(1)])
        return extent, least
    amax = np.maximum(np.maximum(high, -low), rule(scheme.least_amax)) + 0.0
    steps = {"half-range": (largest - least) / 2, "reduced-range": -least / 2}
    return amax, steps.get(scheme.scale, largest)


def _global_scale(scheme: Settings, amax: float, given: object) -> Fraction:
    """The factor of the whole tensor, which brings the greatest block's scale to 448."""
    if given is not None:
        with located("global_scale"):
            if scheme.global_scale == "none" or not 2**-126 <= (factor := array(given).item()) <= 2**126:
                raise ExactError("give one only to a scheme that has one, and from 2^-126 to 2^126")
        return factor
    if scheme.global_scale == "none":
        return Fraction(1)
    element, rule = scheme.element, rounder(scheme.scale_working)
    top, reach = rule(amax), 448 * (element.largest - getattr(element, "middle", 0))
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
        biased: NDArray[Any] = np.clip(np.frexp(scales)[1] + 126, 0, 254).astype(np.uint8)
        return biased.view(dtype_named("float8_e8m0fnu"))
    largest = Format.of(format).largest
    return round_floats(np.clip(scales, -largest, largest), format)


def _zero_points(scheme: Settings, low: Doubles, scales: Doubles, rule: Rounder) -> NDArray[Any] | None:
    element = scheme.element
    if not isinstance(element, Integers) or (element.signed and scheme.scale != "range"):
        return None
    if scheme.scale != "range":
        return np.full(len(low), element.middle, element.dtype)
    steps = np.nan_to_num(rule(-low / scales))
    start = element.least if scheme.zero_point == "before" else 0
    steps = rule(start + steps)
    away = scheme.rounding == "nearest-away"
    whole = np.where(away & (np.abs(steps) % 1 == 0.5), steps + np.copysign(0.5, steps), np.rint(steps))
    return np.asarray(np.clip(whole + (element.least - start), element.least, element.largest), element.dtype)


def _encode(
    scheme: Settings, rows: NDArray[Any], factors: Doubles, points: NDArray[Any] | None, out: NDArray[Any]
) -> None:
    element, working, none = scheme.element, Format.of(scheme.working), np.empty(0)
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
    dtype = np.float64 if scheme.working == "float64" else np.float32
    steps = factors.astype(dtype), scheme.division == "divide", before.astype(dtype), after
    codes = out.reshape(-1).view(f"i{out.itemsize}")
    kernels.encode(rows.reshape(-1), rows.shape[1], *steps, settings, codes)
