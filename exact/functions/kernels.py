"""NumPy has no error function."""

import math

import numpy as np

from exact.arithmetic import Doubles
from exact.compiled import kernel


@kernel
def erf(x: Doubles, complement: bool) -> Doubles:
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = math.erfc(x[i]) if complement else math.erf(x[i])
    return out
