"""Runs a recipe's order over stacks of rows: compiles it once for each length, and handles the orders that
depend on the output or on the data."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats.lowering import Code, lower
from exact.floats.order import Order
from exact.floats.program import BIAS, FIRST_CORE, Indices, Program
from exact.floats.resolve import resolve
from exact.floats.tiling import fill
from exact.formats import Format, round_floats, widen
from exact.formats.rounding import mode_of
from exact.threads import spans, spread

if TYPE_CHECKING:
    from exact.floats.recipe import Floats

Values: TypeAlias = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Compiled:
    code: Code
    sorts: tuple[tuple[Indices, bool], ...]
    format: Format | None
    """That of the last step."""
    reads_bias: bool
    truncates: bool
    """A tensor core cuts float32 inputs to tf32."""
    program: Program | None
    """Kept only for a trace."""

    def operand(self, values: Values) -> Values:
        values = round_floats(values, "tf32", "toward-zero") if self.truncates else values
        return _as(widen(values), self.code.dtype)


def _as(values: Values, dtype: np.dtype[Any]) -> Values:
    """Values that both dtypes hold."""
    return values if values.dtype == dtype else round_floats(values, dtype)


def compiled(
    floats: "Floats", order: Order, terms: int, biased: bool, products: bool, traced: bool = False
) -> Compiled:
    make = _short if terms <= 1 << 12 else _middling if terms <= 1 << 16 else _long
    bias = floats.bias if biased and floats.bias != "after" else None
    inputs = floats.format if products else None
    return make(order, terms, inputs, floats.accumulate, floats.fma, bias, floats.rounding, traced)


def _compile(
    order: Order,
    terms: int,
    inputs: Format | None,
    accumulate: Format,
    fma: bool,
    bias: str | None,
    rounding: str,
    traced: bool,
) -> Compiled:
    program = order.program(terms, inputs)
    placed = BIAS in program.operands
    program = resolve(program, accumulate, fma, None if placed else bias)
    code = lower(
        program, inputs or accumulate, accumulate, mode_of(rounding), products=bool(inputs), traced=traced
    )
    truncates = (inputs or accumulate).precision == 24 and bool((program.ops >= FIRST_CORE).any())
    last = program.formats[program.format_at[-1]]
    return Compiled(code, program.sorts, last, placed or bool(bias), truncates, program if traced else None)


_short, _middling, _long = (lru_cache(maxsize=size)(_compile) for size in (512, 32, 1))


def run(
    floats: "Floats", plan: Compiled, x: Values, w: Values, bias: Values | None, seed: int, **log: Any
) -> Values:
    """x[s, m, k] and w[s, n, k] are operands of the plan; the bias broadcasts to the result, [s, m, n]."""
    out = np.empty((*x.shape[:2], w.shape[1]), plan.code.dtype)
    if plan.reads_bias:  # in place of a missing bias, the zero that leaves any value as it is
        out[...] = _as(bias, out.dtype) if bias is not None else 0.0 if floats.rounding == "down" else -0.0
    if not plan.sorts:
        fill(plan.code, x, w, out, plan.reads_bias, seed, **log)
        return out

    def sort_and_sum(span: slice) -> None:
        s, i, j = np.unravel_index(np.arange(span.start, span.stop), out.shape)
        a, b = x[s, i], w[s, j]
        picks = ranking(plan, a, b)
        picks += a.shape[1] * np.arange(len(a))[:, None]
        part = out.reshape(-1, 1, 1)[span]
        fill(
            plan.code,
            a.take(picks)[:, None],
            b.take(picks)[:, None],
            part,
            plan.reads_bias,
            seed ^ span.start,
            **log,
        )

    spread(sort_and_sum, spans(out.size, max((1 << 15) // x.shape[2], 16)))
    return out


def ranking(plan: Compiled, x: Values, w: Values) -> Indices:
    """For each pair of rows, the term that takes each place. Terms of one magnitude keep their order."""
    with np.errstate(all="ignore"):
        sizes = np.multiply(x, w, dtype=np.float64).view(np.int64)
    sizes &= 2**63 - 1
    terms = np.arange(x.shape[1])
    if len(plan.sorts) == 1 and np.array_equal(plan.sorts[0][0], [terms]):
        return _stable_order(sizes, plan.sorts[0][1])
    picks = np.tile(terms, (len(x), 1))
    for places, descending in plan.sorts:
        before = picks[:, places]
        order = _stable_order(np.take_along_axis(sizes[:, None], before, -1), descending)
        picks[:, places] = np.take_along_axis(before, order, -1)
    return picks


def _stable_order(sizes: Indices, descending: bool) -> Indices:
    """NumPy's fast sort is not stable, so each key's last bits give way to its position."""
    keys, mask = -sizes if descending else sizes, (1 << sizes.shape[-1].bit_length()) - 1
    packed = keys & ~mask
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    order: Indices = packed & mask
    if np.bitwise_or.reduce(keys, axis=None) & mask:
        packed ^= order
        unsure = (packed[..., 1:] == packed[..., :-1]).any(axis=-1)
        order[unsure] = np.argsort(keys[unsure], kind="stable")
    return order


def rectangles(order: Order, rows: int, columns: int) -> list[tuple[Order, Indices, Indices]]:
    """Sets of rows and columns whose outputs share one order."""
    table = order.table
    assert table is not None
    if table.shape[0] not in (1, rows) or table.shape[1] not in (1, columns):
        raise ExactError(
            f"the order names a choice for {table.shape[0]}×{table.shape[1]} outputs, but this product has "
            f"{rows}×{columns}; use inputs of that shape, or one output's order"
        )
    patterns, which = np.unique(table, axis=0, return_inverse=True)
    which, patterns = (
        np.broadcast_to(which.ravel(), rows),
        np.broadcast_to(patterns, (len(patterns), columns)),
    )
    return [
        (order.choices[choice], np.flatnonzero(which == i), np.flatnonzero(pattern == choice))
        for i, pattern in enumerate(patterns)
        for choice in np.unique(pattern)
    ]
