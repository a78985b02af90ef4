"""The ranges of the scalar functions over intervals, and what libraries are allowed.

The ranges assume that this machine's float64 functions are right to LIBM, as their records say.
"""

import math
from collections.abc import Collection

import numpy as np

from exact.arithmetic import Doubles
from exact.formats import Format
from exact.functions import FUNCTIONS, ScalarFunction
from exact.functions.record import LIBM, LIBM_UNDERFLOW
from exact.functions.table import RELATIVE
from exact.verify.bounds.interval import Interval

POWER_LIMIT = f"({RELATIVE} + 8·|p|·(1 + |log x|))·u·|y|, for the exponent p"
RESCALING = 16
"""In units of u, for each term of a softmax that rescales its sums whenever its maximum rises."""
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


def power_limit(base: Interval, exponent: Interval, accumulate: Format) -> Doubles:
    """The relative error of 2^(y·log₂x), as POWER_LIMIT has it."""
    ends = np.clip(np.abs([base.lower, base.upper]), accumulate.smallest, accumulate.largest)
    logarithm = np.abs(np.log(ends)).max(0)
    return np.asarray(library_unit(accumulate) * (RELATIVE + 8 * exponent.magnitude * (1 + logarithm)))


def library_unit(accumulate: Format) -> float:
    """No library evaluates a function in less than float32, whatever it casts the result to."""
    return min(accumulate.unit_roundoff, 2.0**-24)


def transform_allowance(x: Doubles, w: Doubles, accumulate: Format) -> Doubles:
    """A Winograd or FFT convolution mixes neighbouring windows, so its error follows the largest of them."""
    window = np.sqrt(np.square(x).sum(-1).max(initial=0))
    norms = np.sqrt(np.square(w).sum(-1))
    filters = norms if w.ndim == 2 else norms[..., None, :]
    return np.asarray(TRANSFORM_ALLOWANCE * library_unit(accumulate) * window * filters)


def allowance(function: ScalarFunction, x: Doubles, y: Doubles, accumulate: Format, unit: float) -> Doubles:
    """How far a library's function may be from a value of size y, at an argument of size x.

    `unit` is the unit roundoff of the steps, should it be written out as a formula.
    """
    if function.allowance is None:
        return np.zeros_like(y)
    clamped = 2.0 ** (min(accumulate.emin, -126) + 2)  # kernels clamp or flush at the normal range
    unfused = 2 * unit * function.intermediate(x, y) if function.intermediate else 0
    return np.asarray(library_unit(accumulate) * function.allowance(x, y) + clamped + unfused)


def limit(function: ScalarFunction, x: Doubles, y: Doubles, accumulate: Format, unit: float) -> Doubles:
    """`allowance`, widened to hold a GPU's fast form, and a formula that cancels, as 1 + tanh does."""
    usual = allowance(function, x, y, accumulate, unit) + (2 * unit if function.intermediate else 0)
    if function.intrinsic is None or function.allowance is None:
        return np.asarray(usual)
    fast = function.intrinsic(x, y) - function.allowance(x, y)
    return np.asarray(usual + library_unit(accumulate) * fast)


def assumptions(used: Collection[str], accumulate: Format) -> tuple[str, ...]:
    """The limits, in words, for the functions and the "power" among these names."""
    limits = {name: str(f.limit) for name, f in FUNCTIONS.items() if name in used and f.limit}
    limits |= {"pow": POWER_LIMIT} if "power" in used else {}
    unit = f"u = 2^{math.log2(library_unit(accumulate)):.0f}"
    return tuple(f"{name} is within {text} of its true value y, with {unit}" for name, text in limits.items())
