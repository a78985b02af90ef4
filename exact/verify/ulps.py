"""Two measures of a float's error: ulps from the exact value, and whole steps between two floats."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, UndecidedError
from exact.float_mode import check_float_mode
from exact.formats import Format, round_floats, round_scaled
from exact.rational import Array, array, as_numpy, bounds
from exact.rational.enclosure import Bounds, TooWide, real, settle
from exact.rational.reading import is_float


def ulps(observed: object, exact_values: object, format: "str | Format | None" = None) -> NDArray[np.float64]:
    """(observed − exact) in units of the format's spacing at the exact value: signed and fractional.

    The format defaults to `observed`'s dtype. The figure is the true one rounded to float64, or, where the
    exact value is irrational, within 2^−24 of itself or of an ulp. NaN and infinities stay as they are.
    """
    values, format = _floats(observed, format, "observed")
    reference = real(exact_values)
    if values.shape != reference.shape:
        raise ExactError(
            f"observed has shape {values.shape} but the exact values {reference.shape}; match them"
        )
    finite = np.isfinite(values)
    figures = settle(partial(_ulps, format), array(np.where(finite, values, 0)), reference)
    return np.where(finite, figures, values)


def ulps_between(values: object, reference: object, format: Format) -> NDArray[np.float64]:
    """`ulps` for finite values of any kind, for reports, which must not stop at one element.

    Where an enclosure cannot be parted from a power of two, as for tanh(1e5), the finer spacing is taken.
    """
    a, b = real(values), real(reference)
    try:
        return settle(partial(_ulps, format), a, b)
    except UndecidedError:
        lower, upper = bounds(b)
        finer = np.minimum(spacing_at(lower, format), spacing_at(upper, format))
        return quotient(bounds(a)[0] - upper, finer)


def _ulps(format: Format, a: Bounds, b: Bounds) -> NDArray[np.float64]:
    spacing, difference = spacing_at(b[1], format), a[0] - b[1]
    least = quotient(difference, spacing)
    if a[0] is a[1] and b[0] is b[1]:
        return least
    other = spacing_at(b[0], format)
    finest = np.where(b[0].sign() != b[1].sign(), spacing_at(array(0), format), np.minimum(spacing, other))
    with np.errstate(invalid="ignore", over="ignore"):
        doubt = quotient(a[1] - b[0] - difference, finest) + abs(least) * abs(np.exp2(spacing - other) - 1)
        wide = (doubt > 2.0**-24 * np.maximum(abs(least), 1)) | (np.isnan(doubt) & np.isfinite(least))
    if wide.any():
        raise TooWide(f"the error in ulps of element {np.argwhere(wide)[0].tolist()}")
    return least


def spacing_at(values: Array, format: Format) -> NDArray[np.int64]:
    """The exponent of an ulp at each value. Past the largest float it stays that of the last binade."""
    significands, exponents = values.scaled()
    binade = np.where(significands == 0, format.emin, exponents + 61)
    return np.asarray(np.clip(binade, format.emin, format.emax) - (format.precision - 1))


def quotient(values: Array, exponents: NDArray[np.int64]) -> NDArray[np.float64]:
    """values / 2^exponents, rounded once."""
    significands, own = values.scaled()
    return round_scaled(significands, np.asarray(own - exponents), Format.of("float64"))


def step_distance(a: object, b: object, format: "str | Format | None" = None) -> NDArray[np.uint64]:
    """How many times one must step to the next float to get from a to b. The two zeros are one place."""
    (first, own), (second, other) = _floats(a, format, "a"), _floats(b, format, "b")
    if own != other:
        raise ExactError(f"a is {own} but b is {other}; pass the format to count steps in")
    if first.shape != second.shape:
        raise ExactError(f"a has shape {first.shape} but b {second.shape}; match them")
    i, j = _places(first, own, "a"), _places(second, own, "b")
    # The difference can pass 2^63, and wraps round to the right unsigned value.
    return np.asarray(np.subtract(np.maximum(i, j), np.minimum(i, j))).view(np.uint64)


def _places(values: NDArray[np.float64], format: Format, name: str) -> NDArray[np.int64]:
    """Each float's signed position in the format's sequence."""
    strays = ~np.isfinite(values) | (round_floats(values, format).astype(np.float64) != values)
    if strays.any():
        raise ExactError(
            f"{name}{np.argwhere(strays)[0].tolist()} is {values[strays][0]}, which is no finite {format} "
            "value; use ulps for it"
        )
    binade = np.where(values == 0, format.emin, np.maximum(np.frexp(values)[1] - 1, format.emin))
    within = np.ldexp(abs(values), format.precision - 1 - binade).astype(np.int64)
    if not format.subnormals:
        within -= np.where(values == 0, 0, (1 << format.precision - 1) - 1)
    place = within + ((binade.astype(np.int64) - format.emin) << (format.precision - 1))
    return np.asarray(np.where(values < 0, -place, place))


def _floats(values: object, format: Any, name: str) -> tuple[NDArray[np.float64], Format]:
    check_float_mode()
    try:
        given = np.asarray(as_numpy(values))
    except ValueError as error:
        raise ExactError(f"{name} is not an array of floats ({error})") from None
    if not is_float(given.dtype) and (format is None or given.dtype.kind not in "iu"):
        raise ExactError(f"{name} holds {given.dtype}; give floats, or integers together with a format")
    if np.ma.is_masked(values):
        raise ExactError(f"{name} has masked elements; fill them first")
    if given.dtype.kind in "iu" and (array(given) != given.astype(np.float64)).any():
        raise ExactError(f"{name} has integers that no float holds; give floats")
    with np.errstate(invalid="ignore"):
        return given.astype(np.float64), Format.of(format or given.dtype)
