"""The protocol's functions in float64, their ranges over intervals, and what libraries are allowed.

The ranges assume that this machine's float64 exp, log, tanh, pow and erfc are right to 2^-40, which is
4,096 ulps; libraries are within a few. The square root is correctly rounded by IEEE 754.
"""

import math
from collections.abc import Callable

import numpy as np

from exact.arithmetic import Function
from exact.formats import Format
from exact.verify.bounds.interval import Doubles, Interval

LIBM = 2.0**-40
LIBM_UNDERFLOW = 2.0**-1000

RELATIVE_ALLOWANCE = 64
"""In units of the accumulator's u. Vectorised exponentials are built to 20 ulps, which is 40 u."""
ABSOLUTE_ALLOWANCE = 16
"""In units of u too. Approximations that saturate at 0 or ±1 have absolute errors only."""
TRANSFORM_ALLOWANCE = 64
"""In units of u·‖window‖·‖filter‖."""


def _erf(x: Doubles, complement: bool = False) -> Doubles:
    from exact.verify.bounds.kernels import erf

    return erf(np.array(x, dtype=np.float64).ravel(), complement).reshape(np.shape(x))


def _sigmoid(x: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-x)))


IN_FLOAT64: dict[Function, Callable[[Doubles], Doubles]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    # 1 + erf(z) = erfc(−z) and 1 + tanh(z) = 2·sigmoid(2z), and neither cancels.
    "gelu": lambda x: x * (_erf(-x * math.sqrt(0.5), complement=True) / 2),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
}


def image(function: Function, x: Interval) -> Interval:
    """An interval around the exact function's values."""
    ends = x.map(IN_FLOAT64[function])
    if function in ("gelu", "gelu_tanh"):
        # Both forms fall to one minimum, which is above −0.1701 and lies in (−0.76, −0.74), and then rise.
        dips = (x.lower < -0.74) & (x.upper > -0.76) & (x.lower < x.upper)
        least = np.where(dips, -0.1701, np.minimum(ends.lower, ends.upper))
        ends = Interval(least, np.maximum(ends.lower, ends.upper))
    ends = ends.widen(0.0) if function == "sqrt" else ends.widen(LIBM, LIBM_UNDERFLOW)
    if function in ("exp", "sigmoid", "sqrt"):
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


def allowance(function: Function, x: Doubles, y: Doubles, accumulate: Format) -> Doubles:
    """How far a library's function may be from a value of size y, at an argument of size x."""
    u = library_unit(accumulate)
    if function == "exp":  # 2^(x·log₂e) rounds its argument, and kernels clamp or flush at the normal range
        clamped = 2.0 ** (min(accumulate.emin, -126) + 2)
        return np.asarray((RELATIVE_ALLOWANCE + 2 * np.minimum(x, 750)) * u * y + clamped)
    scale = x if function in ("gelu", "gelu_tanh") else 1.0
    return np.asarray(u * (RELATIVE_ALLOWANCE * y + ABSOLUTE_ALLOWANCE * scale))
