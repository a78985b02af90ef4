"""Guesses which neuron is which after a shuffle. The weights of each guess are compared afterwards.

Neurons are given as rows of weights, with the bias last.
"""

import numpy as np

from exact.arithmetic import Doubles


class Neurons:
    def __init__(self, vectors: Doubles) -> None:
        self.vectors, self.lengths = vectors, np.abs(vectors).sum(axis=1)
        self.directions, self.without_bias = _unit(vectors), _unit(vectors[:, :-1])


def distances(ours: Neurons, theirs: Neurons, elsewhere: np.ndarray, u: float) -> Doubles:
    """Least for a neuron that is the same but for rounding; then by the angle between weights.

    Ties go against a neuron from `elsewhere` in the network, then by the angle with the bias, then by length.
    """
    a, b = ours.lengths[:, None], theirs.lengths
    lengths, angles = np.nan_to_num(np.abs(a - b) / (a + b)), _angles(ours.directions, theirs.directions)
    same = (lengths < max(32 * u, 1e-6)) & (angles < max(32 * u, 1e-6) ** 2)
    rest = _angles(ours.without_bias, theirs.without_bias) + 1e-3 * angles + 1e-4 * elsewhere + 1e-7 * lengths
    return np.asarray(np.where(same, np.sqrt(np.abs(angles)) + lengths - 1, rest))


def factor(ours: Doubles, theirs: Doubles) -> float:
    """The multiple of one neuron that another is, by least squares; 1 if there is none."""
    used = slice(-1) if theirs[:-1].any() else slice(None)  # a bias may have cancelled
    unit = theirs[used] / np.abs(theirs[used]).max()
    estimate = float(ours[used] @ unit / (theirs[used] @ unit))
    return estimate if estimate and np.isfinite(estimate) else 1.0


def _unit(rows: Doubles) -> Doubles:
    rows = rows / np.abs(rows).max(axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True)))


def _angles(a: Doubles, b: Doubles) -> Doubles:
    """1 − cosine of unit rows, and 0 between rows of zeros."""
    both_zero = np.logical_and.outer(~a.any(axis=1), ~b.any(axis=1))
    return np.where(both_zero, 0, 1 - a @ b.T)
