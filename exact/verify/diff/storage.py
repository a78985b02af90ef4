"""The format that a network's weights were saved in, and the recipe that would run it."""

import numpy as np

from exact.floats import Floats
from exact.formats import Format
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.rational import Array

NO_ACCIDENT = 32
"""So many distinct weights do not all fit a narrower format by chance."""


def formats_of(net: Net) -> tuple[Format, Format]:
    """The coarsest dtype among the weights (float64 if they have none), and the format that they really use.

    The two differ for a model that was rounded and then widened, as bfloat16 ones are for export.
    """
    constants = [value for value in net.graph.constants.values() if not is_discrete(value)]
    weights = [value for value in constants if value.size > 1] or constants
    floats = [w for w in weights if isinstance(w, Array) and w.floats is not None]
    dtypes = [Format.of(w.stored) for w in floats if w.stored is not None]
    declared = min(dtypes, key=lambda format: format.precision, default=Format.of("float64"))
    for narrow in map(Format.of, ("bfloat16", "float16", "float32")):
        if narrow.precision < declared.precision and len(floats) == len(weights) and _uses(floats, narrow):
            return declared, narrow
    return declared, declared


def _uses(weights: list[Array], format: Format) -> bool:
    if not weights or not all((w.round(format).astype(float) == w.floats).all() for w in weights):
        return False
    sample = np.unique(np.concatenate([w.reshape(-1)[:4096].round("float64") for w in weights]))
    # Small whole numbers fit too, so some weight must have bits below the last one of the largest.
    step = np.ldexp(1.0, np.frexp(np.abs(sample).max(initial=0))[1] - format.precision - 1)
    return len(sample) >= NO_ACCIDENT and bool((sample % step).any())


def recipe_for(format: Format) -> Floats:
    """Real kernels accumulate narrow formats in float32, and widen the narrowest first."""
    if format.precision >= 24:
        return Floats(format)
    return Floats(format if format.precision >= 8 else "bfloat16", accumulate="float32")
