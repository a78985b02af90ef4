"""MPFR's form of each scalar function."""

import gmpy2
import numpy as np


def sigmoid(x):
    return 1 / (1 + gmpy2.exp(-x))


class Oracles(dict):
    def __missing__(self, name):
        return getattr(gmpy2, name)


ORACLES = Oracles(
    sigmoid=sigmoid,
    gelu=lambda x: x * gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2,
    gelu_tanh=lambda x: x * sigmoid(gmpy2.sqrt(8 / gmpy2.const_pi()) * (x + x**3 * 44715 / 10**6)),
    round=gmpy2.rint,
    floor=gmpy2.rint_floor,
    ceil=gmpy2.rint_ceil,
    trunc=gmpy2.rint_trunc,
)


def inside(function, x):
    """The values, moved to where the function is defined."""
    domain = function.domain
    if np.isfinite(domain.upper):
        return x / (1 + np.abs(x))
    return np.abs(x) + x.dtype.type(domain.lower) if np.isfinite(domain.lower) else x
