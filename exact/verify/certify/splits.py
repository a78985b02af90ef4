"""Which input or activation to split. No proof rests on the choice."""

from typing import Any

import numpy as np
from numba import uint64

from exact.arithmetic import Doubles
from exact.compiled import bare
from exact.verify.certify.kernels import UNDERFLOW, add_row, fill
from exact.verify.certify.relaxation import Relaxation, opening
from exact.verify.certify.stages import CURVE, RELU, Indices, Tables


def best_splits(found: Relaxation, boxes: Indices, a: Doubles, free: Indices) -> Indices:
    """For each box a variable, or −1 if none can be split. `a` has the multipliers of its weakest bound.

    These `boxes` get one of the `free` inputs, or if there are none an activation. Failing that, and in the
    other boxes, it is the widest input.
    """
    tables, inputs = found.stages.tables, found.stages.inputs
    activations = np.flatnonzero(tables.kind >= RELU)
    gaps, lower, upper = _gaps(found, activations), found.ends[:, 0, :inputs], found.ends[:, 1, :inputs]
    middle = lower / 2 + upper / 2
    widths = np.where((lower < middle) & (middle < upper), upper / 2 - lower / 2, 0)
    if len(free):
        scores = 0.6 * widths.take(free, 1) * np.abs(a.take(free, 1))
        scratch = np.zeros((len(free), found.stages.size)), np.zeros(len(free))
        _share_losses(tables, free, boxes, (found.ends, found.lines, a), activations, gaps, scratch, scores)
        best = _greatest(np.where(widths[:, free] > 0, scores, 0), free)
    else:  # what each relaxation costs the bound; a ReLU's lower line costs less than its chord
        own = a[:, activations]
        discounts = np.where((own > 0) & (tables.kind[activations] == RELU), 0.25, 1.0)
        best = _greatest(np.abs(own) * gaps * discounts, activations)
    return np.where(best >= 0, best, _greatest(widths, np.arange(inputs)))


def _gaps(found: Relaxation, activations: Indices) -> Doubles:
    """[box, activation]: how far apart its lines are in the middle; 0 where a split would gain nothing."""
    tables = found.stages.tables
    lower, upper = found.ends.take(tables.source[activations], 2).swapaxes(0, 1)
    lines = found.lines.take(activations, 1)
    gaps = np.where((lower < 0) & (upper > 0), lines[..., 3], 0.0)
    if found.stages.curves:
        middle = lower / 2 + upper / 2
        apart = np.where((lower < middle) & (middle < upper), opening(lines, middle), 0.0)
        np.copyto(gaps, apart, where=tables.kind[activations] == CURVE)
    return gaps


def _greatest(scores: Doubles, choices: Indices) -> Indices:
    """For each row, the first choice with the greatest score; or −1 if none is positive."""
    padded = np.zeros((len(scores), 1 + len(choices)))
    np.fmax(scores, 0, out=padded[:, 1:])
    return np.asarray(np.append(-1, choices)[padded.argmax(1)])


@bare
def _share_losses(
    t: Tables, free: Any, boxes: Any, arrays: Any, activations: Any, gaps: Any, scratch: Any, scores: Any
) -> None:
    """What each relaxation costs the bound is shared among the inputs, by how far each moves its argument.

    The rest of an argument's width comes from earlier relaxations, so it is shared as those were.
    """
    (ends, lines, a), (moves, earlier) = arrays, scratch
    for box in boxes:
        for k in range(len(free)):
            v, d = moves[k], free[k]  # how far each variable changes across the box, along the upper lines
            fill(v, 0.0, len(v))
            v[d], earlier[k] = ends[box, 1, d] - ends[box, 0, d], 0.0
            for i in range(uint64(len(v))):
                if t.kind[i] >= RELU:
                    v[i] = v[t.source[i]] * lines[box, i, 2]
                if v[i] != 0:
                    add_row(t.readers, i, v[i], v)
        weights = UNDERFLOW
        for j in range(len(activations)):
            activation, gap = activations[j], gaps[box, j]
            if gap > 0:
                z, moved = t.source[activation], 0.0
                for k in range(len(free)):
                    moved += abs(moves[k, z])
                width = max(ends[box, 1, z] - ends[box, 0, z], moved)
                for k in range(len(free)):
                    share = (abs(moves[k, z]) + (width - moved) * earlier[k] / weights) / width
                    scores[box, k] += abs(a[box, activation]) * gap * share
                    earlier[k] += gap / width * share
                weights += gap / width
