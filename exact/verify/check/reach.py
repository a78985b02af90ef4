"""How far an honest kernel may stray at each output of a network, from a few imitated runs.

A handful of runs says little about one output, so they are pooled under a guess at the errors' shape: the
greatest error relative to the shape sets its size. Any shape gives a safe envelope, only a poor one gives a
loose envelope, so the least of several is taken.
"""

from collections.abc import Iterable

import numpy as np

from exact.verify.bounds.interval import Doubles
from exact.verify.edits import thresholds


def reach_of(errors: Doubles, shapes: Iterable[Doubles]) -> Doubles:
    """`errors` is [run, output]. Where a run gave infinity or NaN, anything goes."""
    finite = np.isfinite(errors)
    sizes = np.abs(errors, where=finite, out=np.zeros_like(errors))
    # An output's own runs bound it too, with a margin that a normal deviate passes once in 10^7 draws.
    # A run with no error at all shows a clamp, as by a ReLU, and then they say nothing.
    reach = np.where(sizes.all(0), sizes.max(0) * (8 if len(errors) > 16 else 32), np.inf)
    for shape in shapes:
        most = (relative := sizes / shape).max()
        margin = thresholds.MARGIN if (relative > most / 3).sum() >= 16 else thresholds.THIN_MARGIN
        reach = np.fmin(reach, shape * most * margin)
    return np.where(finite.all(0), reach, np.inf)
