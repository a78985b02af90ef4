"""Guesses which neuron is which after a shuffle. The weights of each guess are compared afterwards.

Neurons are given as rows of weights, with the bias last.
"""

import numpy as np

from exact.verify.equivalence.tape import Reals


def distances(ours: Reals, theirs: Reals, elsewhere: np.ndarray, u: float) -> Reals:
    """Least for a neuron that is the same but for rounding; then by the angle between weights.

    Ties go against a neuron from `elsewhere` in the network, then by the angle with the bias, then by length.
    """
    a, b = np.abs(ours).sum(axis=1)[:, None], np.abs(theirs).sum(axis=1)
    lengths, angles = np.nan_to_num(np.abs(a - b) / (a + b)), _angles(ours, theirs)
    same = (lengths < max(32 * u, 1e-6)) & (angles < max(32 * u, 1e-6) ** 2)
    rest = _angles(ours[:, :-1], theirs[:, :-1]) + 1e-3 * angles + 1e-4 * elsewhere + 1e-7 * lengths
    return np.asarray(np.where(same, np.sqrt(np.abs(angles)) + lengths - 1, rest))


def factor(ours: Reals, theirs: Reals) -> float:
    """The multiple of one neuron that another is, by least squares; 1 if there is none."""
    used = slice(-1) if theirs[:-1].any() else slice(None)  # a bias may have cancelled
    unit = theirs[used] / np.abs(theirs[used]).max()
    estimate = float(ours[used] @ unit / (theirs[used] @ unit))
    return estimate if estimate and np.isfinite(estimate) else 1.0


def _angles(a: Reals, b: Reals) -> Reals:
    """1 − cosine, and 0 between rows of zeros."""
    a, b = (v / np.abs(v).max(axis=1, keepdims=True) for v in (a, b))
    a, b = (np.nan_to_num(v / np.linalg.norm(v, axis=1, keepdims=True)) for v in (a, b))
    return np.where(~a.any(axis=1)[:, None] & ~b.any(axis=1), 0, 1 - a @ b.T)
