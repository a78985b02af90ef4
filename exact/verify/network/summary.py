"""The errors of one array of outputs, in ulps and in units of u·Σ|w·x|."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import place_of_greatest
from exact.errors import UndecidedError
from exact.formats import Format
from exact.rational import Enclosure, array, bounds
from exact.rational.enclosure import Real
from exact.verify.network.records import Element, Summary
from exact.verify.summaries import histogram
from exact.verify.ulps import quotient, ulps_between


def summarise(
    values: "NDArray[Any] | Real",
    exact: Real,
    scale: NDArray[np.float64],
    format: Format,
    output: str,
    first: int,
) -> tuple[Summary, NDArray[np.float64]]:
    """The summary, and every element's units. `first` is the first row's place in the whole batch."""
    if isinstance(values, np.ndarray):
        observed = values.astype(np.float64)
        finite = np.isfinite(observed)
        values = array(np.where(finite, observed, 0))
    else:
        observed, finite = bounds(values)[0].round("float64"), np.ones(values.shape, bool)
    ulps = np.where(finite, ulps_between(values, exact, format), observed)
    # Below the normal range the spacing stops shrinking, and so does the unit.
    mantissas, exponents = np.frexp(np.maximum(scale, 2.0**format.emin))
    difference = bounds(values)[0] - bounds(exact)[0]
    with np.errstate(over="ignore"):
        units = quotient(difference, exponents.astype(np.int64) - format.precision) / mantissas
    units = np.where(finite, units, np.inf)
    measured = np.isfinite(units)
    correct, undecided = _correctly_rounded(observed, exact, format)
    errors = np.where(finite, abs(difference.round("float64")), np.inf)

    def greatest(sizes: NDArray[np.float64]) -> Element:
        at = place_of_greatest(sizes)
        index = (at[0] + first, *at[1:]) if at else ()
        figures = (float(figure[at]) for figure in (ulps, units, errors))
        return Element(output, index, float(observed[at]), detached(exact[at]), *figures)

    summary = Summary(
        greatest(abs(units)),
        float(abs(ulps[finite]).max(initial=0)),
        units.size,
        correct,
        undecided,
        int((~finite).sum()),
        _exact_sum(units[measured]),
        histogram(ulps[finite]),
        0 if finite.all() else int((~finite & _fits(exact, format)).sum()),
        greatest(errors),
    )
    return summary, units


def _fits(exact: Real, format: Format) -> NDArray[np.bool_]:
    """Whether each value may lie within the format's range."""
    lower, upper = bounds(exact)
    return np.asarray((lower <= format.largest) & (upper >= -format.largest))


def _exact_sum(units: NDArray[np.float64]) -> Any:
    """Of the units, each first rounded to a multiple of 2^−40 so that the sum stays short."""
    small = abs(units) < 2.0**12
    return array(np.rint(units[small] * 2.0**40)).sum().item() / 2**40 + array(units[~small]).sum().item()


def _correctly_rounded(observed: NDArray[np.float64], exact: Real, format: Format) -> tuple[int, int]:
    def ends() -> list[NDArray[np.float64]]:
        lower, upper = bounds(exact)
        distinct = [lower] if lower is upper else [lower, upper]
        return [end.round(format).astype(np.float64) for end in distinct]

    rounded = ends()
    if not np.array_equal(rounded[0], rounded[-1]):  # two NaNs may be overflows on opposite sides
        with contextlib.suppress(UndecidedError):
            exact.round(format)  # refines it
        rounded = ends()
    low, high = observed == rounded[0], observed == rounded[-1]
    return int((low & high).sum()), int((low != high).sum())


def detached(value: Real) -> Real:
    """A copy that keeps neither the array that it was cut from, nor the steps that made it, alive."""
    lower, upper = (bound.arrange(np.copy) for bound in bounds(value))
    return Enclosure(lower, upper) if isinstance(value, Enclosure) else lower
