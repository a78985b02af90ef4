"""A few calls that say whether a kernel is worth probing, and what holds for all of its steps."""

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import Floats
from exact.formats import Format
from exact.verify.reveal.black_box import BlackBox
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.random_calls import differences

REPEATS = 4


def formats_of(box: BlackBox, random: np.random.Generator) -> Floats:
    """The kernel's recipe, all but its order."""
    format = box.format
    box.x[:] = random.standard_normal(box.x.shape)
    box.w[:] = 1 if box.sums else random.standard_normal(box.w.shape)
    x, w, y = box.x.astype(np.float64), box.w.astype(np.float64), box.call().copy()
    # Any sum worth the name is far nearer than this; a transposed or scaled one is not.
    share = 1 / 4 + 2 * box.terms**0.5 * format.unit_roundoff
    if not (abs(y - x @ w.T) <= np.sqrt(x**2 @ (w**2).T) * share).all():
        wanted = "the sum of each row of x" if box.sums else "x @ w.T"
        raise ExactError(f"the kernel's result is far from {wanted}; wrap it so that it computes just that")
    for _ in range(REPEATS):
        if changed := int(differences(y, box.call()).sum()):
            raise NotATreeError(f"{changed} of {y.size} outputs changed between two calls on the same input")

    if _one_term(box, 0.0).any():
        raise ExactError("the kernel does not give zeros for zeros; leave its bias out")
    full = float(box.dtype.type(4 / 3)) * (1 + 2 * format.unit_roundoff)
    if (_one_term(box, full) != (full := float(box.dtype.type(full)))).any():
        raise NotATreeError(f"it keeps fewer than {format.precision} bits of a lone term, as tf32 would")
    subnormals = bool(_one_term(box, 2.0 ** (format.emin - 1)).any())

    output = format
    if y.dtype.itemsize > box.dtype.itemsize:  # a wide result, or merely a Python float?
        box.x[:], box.w[:] = 2.0 ** max(-30, format.emin), 1
        box.x[:, 0] = 1
        results = np.append(y, box.call())
        output = format if (results.astype(box.dtype) == results).all() else Format.of(y.dtype)
    # `Floats.sum` returns the accumulator, so that of a plain sum is as wide as its result.
    return Floats(format, output if box.sums else format, output, subnormals=subnormals)


def starts_from_zero(box: BlackBox) -> NDArray[np.bool_]:
    """For each output, flat: only a sum that takes in a +0 can turn −0s into +0."""
    box.common.fill(1)
    box.lines.fill(-0.0)
    return np.asarray(~np.signbit(box.by_line(box.call()).ravel()))


def _one_term(box: BlackBox, value: float) -> NDArray[np.float64]:
    box.common.fill(1)
    box.lines.fill(0)
    box.lines[:, 0] = value
    return box.call().astype(np.float64)
