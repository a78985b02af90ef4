"""The ranges of the scalar functions over intervals, and what libraries are allowed.

The ranges assume that this machine's float64 functions are right to LIBM, as their records say.
"""

import numpy as np

from exact.formats import Format
from exact.functions import ScalarFunction
from exact.functions.record import LIBM, LIBM_UNDERFLOW
from exact.verify.bounds.interval import Doubles, Interval

TRANSFORM_ALLOWANCE = 64
"""In units of u·‖window‖·‖filter‖."""


def image(function: ScalarFunction, x: Interval) -> Interval:
    """An interval around the exact function's values."""
    ends = Interval(*function.image(x.lower, x.upper))
    if not function.whole:
        ends = ends.widen(LIBM, LIBM_UNDERFLOW) if function.allowance else ends.widen(0.0)
    if function.values.lower == 0:
        ends = ends.map(lambda end: np.maximum(end, 0.0))
    return ends.unknown_where(np.isnan(x.lower))


def library_unit(accumulate: Format) -> float:
    """No library evaluates a function in less than float32, whatever it casts the result to."""
    return min(accumulate.unit_roundoff, 2.0**-24)


def transform_allowance(x: Doubles, w: Doubles, accumulate: Format) -> Doubles:
    """A Winograd or FFT convolution mixes neighbouring windows, so its error follows the largest of them."""
    window = np.sqrt(np.square(x).sum(-1).max(initial=0))
    norms = np.sqrt(np.square(w).sum(-1))
    return np.asarray(
        TRANSFORM_ALLOWANCE
        * library_unit(accumulate)
        * window
        * (norms if w.ndim == 2 else norms[..., None, :])
    )


def allowance(function: ScalarFunction, x: Doubles, y: Doubles, accumulate: Format, unit: float) -> Doubles:
    """How far a library's function may be from a value of size y, at an argument of size x.

    `unit` is the unit roundoff of the steps, should it be written out as a formula.
    """
    if function.allowance is None:
        return np.zeros_like(y)
    clamped = 2.0 ** (min(accumulate.emin, -126) + 2)  # kernels clamp or flush at the normal range
    unfused = 2 * unit * function.intermediate(x, y) if function.intermediate else 0
    return np.asarray(library_unit(accumulate) * function.allowance(x, y) + clamped + unfused)
