"""The update rule's formulas, each written once.

They take integers, arrays and SymPy symbols alike, and the theorems in `proofs/` run these very functions.
A neuron is +1 (a hit) or −1 (a miss); `xi` is a memory's value at a neuron and `v` the state's.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

Tie: TypeAlias = Literal["hit", "miss", "keep"]
TIES: tuple[Tie, ...] = ("hit", "miss", "keep")


def outcomes(v: Any, xi: Any) -> tuple[Any, Any, Any, Any]:
    """Whether the state, read as a prediction of the memory, is a TP, an FP, a TN or an FN here."""
    return (v > 0) & (xi > 0), (v > 0) & (xi < 0), (v < 0) & (xi < 0), (v < 0) & (xi > 0)


def agreement(tp: Any, fp: Any, tn: Any, fn: Any) -> Any:
    """X, from the counts over the other neurons."""
    return tp + tn - fp - fn


def vote(f: Callable[[Any], Any], x: Any, xi: Any) -> Any:
    """Y, one memory's share of a neuron's field."""
    return f(x + xi) - f(x - xi)


def weights(f: Callable[[Any], Any], overlap: Any) -> tuple[Any, Any]:
    """The a and b for which 2Y = a·xi + b·v at every neuron, so that a step is two matrix products."""
    below, at, above = f(overlap - 2), f(overlap), f(overlap + 2)
    return above - below, (at - above) + (at - below)


def cue_weights(f: Callable[[Any], Any], overlap: Any) -> tuple[Any, Any]:
    """The same for a neuron whose value is unknown. It has no part in the overlap, which is therefore X."""
    return (y := vote(f, overlap, 1)) + y, 0


def energy(total: Callable[[Any], Any], overlaps: Any) -> Any:
    """E, where `total` sums F over the memories' overlaps."""
    return -total(overlaps)


def flipped(overlap: Any, v: Any, xi: Any) -> Any:
    """A memory's overlap once one neuron has changed from v to −v."""
    return overlap - 2 * v * xi


def decide(sign: Any, v: Any, tie: Tie) -> Any:
    """A neuron's new value, from the sign of its field."""
    return np.sign(2 * sign + {"hit": 1, "miss": -1, "keep": v}[tie]).astype(np.int8)
