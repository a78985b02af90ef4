"""A recipe's dot products and sums, for operands of any rank."""

import math
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from exact.arithmetic import stack_of
from exact.errors import ExactError
from exact.floats import elementwise, inputs, sums
from exact.floats.order import Order
from exact.floats.sums import Values
from exact.formats import Format, widen
from exact.formats.rounding import FEW
from exact.threads import spans, spread, tiles, workers

if TYPE_CHECKING:
    from exact.floats.recipe import Floats


_PIECE = 1 << 19
"""How many operands and results are held at the engine's width at a time."""


def dot(floats: "Floats", x: Any, w: Any, bias: Any) -> Values:
    floats = floats.for_one_call()
    x, w = _factor(floats, x), w if hasattr(w, "cached") else floats.lift(w)
    bias = None if bias is None else floats.working(bias, floats.accumulate)
    if len(w.shape) < 2:
        raise ExactError(f"the weights have shape {w.shape}; give a matrix, with one row for each output")
    if not x.ndim or x.shape[-1] != w.shape[-1]:
        raise ExactError(
            f"inputs of shape {x.shape} do not fit weights of shape {w.shape}; the last sizes must agree"
        )
    if len(w.shape) > 2:
        return _stacked(floats, x, _factor(floats, w), bias)
    shape = (*x.shape[:-1], w.shape[0])
    # Random draws, and an order for each output, go by the place in the whole product.
    if getattr(w, "in_tiles", False) and not floats.stochastic and floats.order.table is None:
        each = None if bias is None else _spread_bias(bias, shape)
        parts = [dot(floats, x, w[r].floats, each if each is None else each[..., r]) for r in tiles(w.shape)]
        return np.concatenate(parts, -1)
    rows = math.prod(shape[:-1])
    if bias is not None and bias.shape != shape[-1:]:
        bias = _spread_bias(bias, shape).reshape(1, rows, shape[-1])
    return _sums(floats, x.reshape(1, rows, x.shape[-1]), w, bias, True).reshape(shape)


def total(floats: "Floats", x: Any) -> Values:
    floats = floats.for_one_call()
    x = floats.working(x, floats.accumulate)
    if not x.ndim:
        raise ExactError("one number has no axis to sum over; give an array")
    rows = x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])
    return _sums(floats, rows, np.ones((1, x.shape[-1]), x.dtype), None, False).reshape(x.shape[:-1])


def _factor(floats: "Floats", values: Any) -> Values:
    if hasattr(values, "cached"):
        return floats.working(values, floats.format)
    return inputs.rounded(values, floats.format, floats.cast_mode, floats.seed)


def _spread_bias(bias: Values, shape: tuple[int, ...]) -> Values:
    try:
        return np.broadcast_to(bias, shape)
    except ValueError:
        raise ExactError(
            f"a bias of shape {bias.shape} does not fit outputs of shape {shape}; give one for each"
        ) from None


def _stacked(floats: "Floats", x: Values, w: Values, bias: Values | None) -> Values:
    """An axis along which only x varies joins its rows, and likewise for w, so that neither is repeated."""
    if x.ndim == 1:
        bias = None if bias is None else np.atleast_1d(bias)[..., None, :]
        return _stacked(floats, x[None], w, bias)[..., 0, :]
    stack = stack_of(x, w)
    rank, terms, shape = len(stack), x.shape[-1], (*stack, x.shape[-2], w.shape[-2])
    x, w = (a[(None,) * (rank + 2 - a.ndim)] for a in (x, w))
    both = [i for i in range(rank) if x.shape[i] == w.shape[i]]
    left, right = ([i for i in range(rank) if a.shape[i] != 1 and i not in both] for a in (x, w))
    groups = both, [*left, rank], [*right, rank + 1]
    axes = [axis for group in groups for axis in group]
    s, m, n = (math.prod(shape[axis] for axis in group) for group in groups)
    x, w = (
        a.transpose(*both, *left, *right, rank, rank + 1).reshape(s, size, terms)
        for a, size in ((x, m), (w, n))
    )
    if bias is not None:
        bias = _spread_bias(bias, shape).transpose(axes).reshape(s, m, n)
    return _sums(floats, x, w, bias, True).reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))


def _sums(floats: "Floats", x: Values, w: Any, bias: Values | None, products: bool) -> Values:
    """x is [s, m, k]. w is [s, n, k], or a matrix, which may be an exact array."""
    shape, format = (*x.shape[:2], w.shape[-2]), floats.output if products else floats.accumulate
    if not x.size or not shape[2]:
        if bias is not None and floats.bias != "first":  # an empty sum is +0
            bias = widen(floats.add(0.0, bias))
        return floats.rounded(np.full(shape, 0.0 if bias is None else bias), format)
    if floats.order.table is None:
        return _one_order(floats, floats.order, x, w, bias, products, format, floats.seed)
    out, w = np.empty(shape, format.dtype), _factor(floats, w) if products else w
    for order, rows, columns in sums.rectangles(floats.order, *shape[1:]):
        part = slice(None), rows[:, None], columns
        own = None if bias is None else np.broadcast_to(bias, shape)[part]
        seed = floats.seed ^ (int(rows[0]) * shape[2] + int(columns[0]))
        out[part] = _one_order(floats, order, x[:, rows], w[..., columns, :], own, products, format, seed)
    return out


def _one_order(
    floats: "Floats",
    order: Order,
    x: Values,
    w: Any,
    bias: Values | None,
    products: bool,
    format: Format,
    seed: int,
) -> Values:
    plan = sums.compiled(floats, order, x.shape[2], bias is not None, products)
    (stacks, rows, terms), columns = x.shape, w.shape[-2]
    if stacks == 1:
        w = _weights(floats, plan, w)

    def part(x: Values, w: Values, bias: Values | None, salt: int) -> Values:
        x, w = plan.operand(x), w if stacks == 1 else plan.operand(w)
        out = sums.run(floats, plan, x, w, bias, seed ^ salt)
        return finish(floats, plan, out, bias, format)[-1]

    if rows * stacks * (terms + columns) <= _PIECE:
        return part(x, w, bias, 0)
    whole = np.empty((stacks, rows, columns), format.dtype)
    row_spans = spans(rows, max(_PIECE // (terms + columns), 256))
    stack_spans = spans(stacks, _PIECE // (rows * (terms + columns) + columns * terms))

    def fill(at: tuple[slice, slice]) -> None:
        own = bias[at] if bias is not None and bias.ndim == 3 else bias
        whole[at] = part(x[at], w[at[0]], own, (at[0].start * rows + at[1].start) << 24)

    # Threads go to the pieces if there are enough of those, and otherwise to the tiles within each.
    pieces = list(product(stack_spans, row_spans))
    for group in [pieces] if len(pieces) >= workers() else [[piece] for piece in pieces]:
        spread(fill, group)
    return whole


def _weights(floats: "Floats", plan: sums.Compiled, w: Any) -> Values:
    """One matrix as a stack for the engine. A constant is kept term by term, as the engine reads it."""
    if isinstance(w, np.ndarray):
        return plan.operand(w.reshape(1, *w.shape[-2:]))
    key = "columns", floats.format.name, plan.code.dtype.char, plan.truncates
    return inputs.remembered(
        w, key, floats.cast_mode, lambda: np.asfortranarray(plan.operand(floats.lift(w)))[None]
    )


def finish(
    floats: "Floats", plan: sums.Compiled, out: Values, bias: Values | None, format: Format
) -> list[Values]:
    """The cast of the sums; and then, if the bias comes after it, the result of adding that."""
    if out.size <= FEW and format is plan.format and format.overflow == "infinity":
        cast = out.astype(format.dtype, copy=False)  # the last step has rounded them already
    else:
        cast = floats.rounded(out, format)
    if bias is None or plan.reads_bias:
        return [cast]
    return [cast, elementwise.compute("add", widen(cast), bias, format, floats.cast_mode, floats.seed)]
