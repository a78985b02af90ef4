"""Picks for each step the cheapest instruction that provably gives the once-rounded result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import instructions as I
from exact.floats.cores import floor_of, shape_of
from exact.floats.program import ADD, EXACT, FIRST_CORE, OPS, ROUND, SUBTRACT, Indices, Program
from exact.floats.schedule import schedule
from exact.formats import FORMATS, Format
from exact.formats.rule import NEAREST_EVEN, STOCHASTIC, TOWARD_ZERO, is_narrow, row_of

FLOAT64, FLOAT32, BFLOAT16 = (FORMATS[name] for name in ("float64", "float32", "bfloat16"))


@dataclass(frozen=True, eq=False)
class Code:
    rows: Indices
    table: NDArray[np.float64]
    slots: int
    result: int
    """The slot that ends up with the sum."""
    dtype: np.dtype[Any]
    large: bool
    """Whether it needs the larger build of the engine."""
    ends: Indices | None
    """If it is to be traced, the row that finishes each step."""


def fits(inner: Format, outer: Format) -> bool:
    """Whether every finite value of one format is a multiple of the other's spacing, and within its range."""
    return (
        inner.precision <= outer.precision
        and inner.emin - inner.precision >= outer.emin - outer.precision
        and inner.largest <= outer.largest
    )


def products_are_exact(inputs: Format, machine: Format) -> bool:
    return (
        2 * inputs.precision <= machine.precision
        and 2 * (inputs.emin - inputs.precision + 1) > machine.emin - machine.precision
        and 2 * (inputs.emax + 1) <= min(machine.emax, 900)
    )


@dataclass(frozen=True)
class _Machine:
    """The choices for slots of one format. An answer of None means that float32 slots cannot do the step."""

    slots: Format
    inputs: Format
    mode: int
    exact_products: bool

    def select(self, op: int, format: Format, a: Format | None, b: Format | None) -> tuple[int, int] | None:
        """An action and a method. a and b are the first and last operands' formats; None is a term."""
        single, nearest, narrow = self.slots is FLOAT32, self.mode == NEAREST_EVEN, is_narrow(format)
        native, method = nearest and format == self.slots, self.method(format)
        if single and not (fits(format, FLOAT32) and narrow):
            return None
        if op == ROUND and a:
            return I.KEEP, I.NOTHING if format.holds(a) else method
        if op == ROUND:
            # A bfloat16 product is inexact in float32 only below 2^−134, where both roundings give zero.
            harmless = format == BFLOAT16 and fits(self.inputs, BFLOAT16)
            if native or self.exact_products or harmless:
                return I.MULTIPLY, I.NOTHING if native else method
        elif op in (ADD, SUBTRACT):
            if native:
                return I.ADD if a and b else I.FUSED, I.NOTHING
            # Figueroa: a sum of two p-bit numbers may be rounded to nearest by way of 2p + 2 bits.
            short = nearest and narrow and 2 * format.precision + 2 <= self.slots.precision
            if short and a and b and fits(a, format) and fits(b, format):
                return I.ADD, method
            in_range = all(own.emax < 1000 if own else self.exact_products for own in (a, b))
            if narrow and not single and (in_range or (nearest and a and b)):
                return I.ADD_ODD, method
        if single:
            return None
        if op >= EXACT:
            return I.EXACT if op == EXACT else I.BLOCK, I.NOTHING
        return I.WIDE_MULTIPLY if op == ROUND else I.WIDE_ADD if a and b else I.WIDE_FUSED, I.NOTHING

    def method(self, format: Format) -> int:
        if not is_narrow(format):
            return I.BY_PARTS
        if self.mode != NEAREST_EVEN:
            return I.BY_CHANCE if self.mode == STOCHASTIC else I.BY_MODE
        if format == BFLOAT16 and self.slots is FLOAT32:
            return I.BY_BFLOAT16_BITS
        if self.slots is FLOAT32 and format.precision <= 22 and format.emin >= -100 and format.emax <= 100:
            return I.BY_ADDING
        return I.BY_FLOAT32_CAST if format == FLOAT32 else I.BY_NEAREST

    def row(self, op: int, format: Format, a: Format | None, method: int) -> list[float]:
        if op < FIRST_CORE:
            return [*row_of(format), method, self.mode, self.exact_products, 0, 0, 0]
        core = OPS[op]
        floor, (_, fraction) = floor_of(core, self.inputs, format), shape_of(core, self.inputs)
        if a and not fits(a, format):
            raise ExactError(f"order {core} adds in {format}, but its c is {a}; accumulate in {format}")
        method, mode = (I.BY_MODE, TOWARD_ZERO) if format == FLOAT32 else (I.BY_NEAREST, NEAREST_EVEN)
        kept = Format.custom(min(format.precision, fraction + 1), format.emin, format.emax)
        return [*row_of(kept)[:5], 0.0, method, mode, True, fraction, floor, self.inputs.emin]


def lower(
    program: Program, inputs: Format, accumulate: Format, mode: int, *, products: bool, traced: bool
) -> Code:
    """`program` is resolved. Its terms are products of two inputs, or else inputs times one."""
    starts, formats = program.starts, [*program.formats, accumulate, None]
    for op in np.unique(program.ops[program.ops >= FIRST_CORE]):
        if program.counts[program.ops == op].max() > 1 + (length := shape_of(OPS[op], inputs)[0]):
            raise ExactError(f"a step of {OPS[op]} has too many terms; for {inputs} a block takes {length}")
    # Steps that agree in op, format and operands' formats are decided together.
    size = len(formats)
    of_value = np.concatenate(
        [np.full(program.terms, size - 1, np.int32), program.format_at, [size - 2] * 2], dtype="i4"
    )
    ends = (of_value[program.operands[place]] for place in (starts, starts + program.counts - 1))
    shape = len(OPS), size, size, size
    keys = np.ravel_multi_index((program.ops, program.format_at, *ends), shape)
    distinct = np.flatnonzero(np.bincount(keys)) if size < 32 else np.unique(keys)
    rules = np.searchsorted(distinct, keys).astype(np.int32)
    cases: list[Any] = [
        (op, *(formats[i] for i in at)) for op, *at in np.transpose(np.unravel_index(distinct, shape))
    ]
    single = mode == NEAREST_EVEN and fits(inputs, FLOAT32) and fits(accumulate, FLOAT32)
    for slots in [FLOAT32] * single + [FLOAT64]:
        machine = _Machine(slots, inputs, mode, not products or products_are_exact(inputs, slots))
        if None not in (chosen := [machine.select(*case) for case in cases]):
            break
    kinds, methods = np.array(chosen, np.int8).T
    table = np.array(
        [machine.row(op, f, a, method) for (op, f, a, _), method in zip(cases, methods, strict=True)]
    )
    actions, operands = kinds[rules], program.operands.copy()
    if not traced:
        _merge_products(program, operands, actions, methods[rules] == I.NOTHING)
    rows, count, finishes = schedule(
        program.terms, program.ops, actions, rules, starts, program.counts, operands
    )
    rare = np.isin(kinds, [I.WIDE_MULTIPLY, I.WIDE_FUSED, I.WIDE_ADD, I.BLOCK, I.EXACT]) | (
        methods >= I.BY_MODE
    )
    return Code(
        rows,
        table,
        count,
        int(rows[finishes[-1], 1]),
        slots.dtype,
        bool(rare.any()),
        finishes if traced else None,
    )


def _merge_products(program: Program, operands: Indices, actions: Indices, unrounded: Indices) -> None:
    """A hardware product and the one hardware addition that takes it become one instruction."""
    starts, uses = (
        program.starts,
        np.bincount(operands[operands >= program.terms], minlength=program.result + 1),
    )
    is_product = np.zeros(program.result + 3, bool)
    is_product[program.terms : -2] = (actions == I.MULTIPLY) & unrounded & (uses[program.terms :] == 1)
    for side in (1, 0):
        (steps,) = np.nonzero((actions == I.ADD) & unrounded & (program.ops == ADD))
        steps = steps[is_product[operands[starts[steps] + side]]]
        places = starts[steps] + side
        operands[places] = operands[starts[operands[places] - program.terms]]
        actions[steps] = I.MULTIPLY_ADD
