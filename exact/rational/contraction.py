"""x·wᵀ + bias for exact arrays of any rank: picks BLAS or FLINT, and walks stacks of matrices."""

import math
from typing import TYPE_CHECKING

import numpy as np

from exact.arithmetic import stack_of
from exact.errors import ExactError
from exact.rational import cells, operations
from exact.threads import tiles

if TYPE_CHECKING:
    from exact.rational.arrays import Array

TERMS_PER_ELEMENT = 32
"""FLINT multiplies and adds this many terms in the time that one Python object takes."""

SMALL_MATRIX = 1 << 17
"""Terms for each matrix of a stack, below which one call for the whole stack is faster than one for each."""


def dot(x: "Array", w: "Array", bias: "Array | None") -> "Array":
    if not x.ndim or w.ndim < 2 or x.shape[-1] != w.shape[-1]:
        raise ExactError(
            f"inputs of shape {x.shape} do not fit weights of shape {w.shape}; the last sizes must agree"
        )
    if bias is not None and (w.ndim > 2 or bias.shape != w.shape[:1]):
        return dot(x, w, None) + bias
    if w.ndim > 2:
        return _stacked(x, w) if x.ndim > 1 else _stacked(x[None], w)[..., 0, :]
    shape = (*x.shape[:-1], len(w))
    if x.ndim != 2:
        return dot(x.reshape(math.prod(shape[:-1]), x.shape[-1]), w, bias).reshape(shape)
    if w.in_tiles and len(tiles(w.shape)) > 1:
        return in_tiles(x, w, bias)
    if not x.size or not w.size:
        zeros = type(x)(np.zeros(shape))
        return zeros if bias is None else zeros + bias
    if pair := operations.bulk(x.size * len(w) // TERMS_PER_ELEMENT, x, w):
        from exact.rational import product

        if min(len(side.planes) for side in pair) <= product.MOST_PLANES:
            sides = product.factors(pair[0]), w.cached("factors", lambda: product.factors(pair[1]))
            if bias is None or bias.digits is not None:
                return type(x)(product.dot(*sides, None if bias is None else bias.digits))
            return type(x)(product.dot(*sides)) + bias
    operations.check_growth(x, w, math.prod(shape))
    out = cells.product(cells.matrix(x.cells), w.cached("columns", lambda: cells.matrix(w.cells.T)))
    return type(x)(out if bias is None else out + bias.cells)


def in_tiles(x: "Array", w: "Array", bias: "Array | None" = None) -> "Array":
    """`dot`, keeping no digits of w: they would take twice the memory of the weights themselves."""
    parts = [dot(x, w[rows], None if bias is None else bias[rows]) for rows in tiles(w.shape)]
    return type(x)(operations.join(parts, -1))


def _stacked(x: "Array", w: "Array") -> "Array":
    """One product for each matrix of w. Matrices of x that share it are multiplied together."""
    stack = stack_of(x, w)
    if not x.size or not w.size:
        return type(x)(np.zeros((*stack, x.shape[-2], w.shape[-2])))
    work = math.prod(stack) * x.shape[-2] * w.shape[-2] * w.shape[-1]
    if work <= SMALL_MATRIX * math.prod(w.shape[:-2]) and (pair := operations.bulk(work, x, w)):
        from exact.rational import product

        if x.shape[-1] <= product.LONGEST and min(len(side.planes) for side in pair) <= product.MOST_PLANES:
            return type(x)(product.stacked(*pair))
    rank = len(stack) + 2
    x, rows = (a[(None,) * (rank - a.ndim)] for a in (x, w))
    axes = [axis for axis in range(rank - 2) if rows.shape[axis] > 1]
    front = list(range(len(axes)))
    sizes = [stack[axis] for axis in axes]
    x = x.arrange(lambda a: np.moveaxis(np.broadcast_to(a, (*stack, *a.shape[-2:])), axes, front))
    matrices = w.cached("matrices", lambda: list(w.reshape(math.prod(sizes), *w.shape[-2:])))
    parts = [
        dot(x[index], matrix, None)[None] for index, matrix in zip(np.ndindex(*sizes), matrices, strict=True)
    ]
    joined = type(x)(operations.join(parts, 0))
    return joined.arrange(lambda a: np.moveaxis(a.reshape((*sizes, *a.shape[1:])), front, axes))
