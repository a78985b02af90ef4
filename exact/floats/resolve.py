"""Applies a recipe to a program: places the bias, fixes every format, and makes each rounding a step.

In the result, an operand that is a term always means the exact product.
"""

from dataclasses import replace

import numpy as np

from exact.floats.program import ADD, BIAS, EXACT, ROUND, SUBTRACT, ZERO, Indices, Program
from exact.formats import Format


def resolve(program: Program, accumulate: Format, fma: bool, bias: str | None) -> Program:
    """`bias` is "first" or "last", or None if the program is to get none."""
    if bias == "first":
        program = _bias_first(program)
    elif bias == "last":
        program = _append(program, ADD, [program.result, BIAS])
    elif not len(program.ops):
        program = _append(program, ROUND, [0])
    program = _round_products(program, fma)
    return replace(program, formats=tuple(format or accumulate for format in program.formats))


def _bias_first(program: Program) -> Program:
    if not len(program.ops):
        return _append(program, ADD, [BIAS, 0])
    starts, operands = program.starts, program.operands.copy()
    # Pointer doubling follows first operands from the result down to the step that reads the leftmost leaf.
    below = operands[starts] - program.terms
    below = np.where(below < 0, np.arange(len(below), dtype=np.int32), below)
    while below[below[-1]] != below[-1]:
        below = below[below]
    step = below[-1]
    place, op = starts[step], program.ops[step]
    if operands[place] == ZERO:
        operands[place] = BIAS
        return replace(program, operands=operands)
    if op == EXACT:
        counts = program.counts.copy()
        counts[step] += 1
        return replace(program, operands=np.insert(operands, place, BIAS), counts=counts)
    format_at = program.format_at[step] if op != ROUND else 0
    pair = np.array([[BIAS, operands[place]]])
    return _prepend(program, np.array([place]), ADD, pair, np.array([format_at]), program.fused[step])


def _round_products(program: Program, fma: bool) -> Program:
    (steps,) = np.nonzero(program.ops <= SUBTRACT)
    places = program.starts[steps]
    first, second = ((i >= 0) & (i < program.terms) for i in (program.operands[places + j] for j in (0, 1)))
    fused = (program.fused[steps] == 1) | ((program.fused[steps] < 0) & fma)
    adds = program.ops[steps] == ADD
    # Where two products meet, the first is rounded. A product that is subtracted is never fused.
    first &= ~fused | (second & adds)
    second &= ~(fused & adds)
    places = np.concatenate([places[first], places[second] + 1])
    format_at = np.concatenate([(program.format_at[steps] * fused)[first], np.zeros(second.sum(), np.int32)])
    program = _prepend(program, places, ROUND, program.operands[places, None], format_at, -1)
    return replace(program, fused=np.full(len(program.ops), -1, np.int8))


def _append(program: Program, op: int, operands: list[int]) -> Program:
    return _joined(program, False, op, np.array([operands]), np.array([0]), -1)


def _prepend(
    program: Program, places: Indices, op: int, operands: Indices, format_at: Indices, fused: int
) -> Program:
    """New steps, ahead of all others, whose results replace the operands at `places`."""
    old = program.operands + np.int32(len(places)) * (program.operands >= program.terms)
    old[places] = program.terms + np.arange(len(places), dtype=np.int32)
    return _joined(replace(program, operands=old), True, op, operands, format_at, fused)


def _joined(
    program: Program, ahead: bool, op: int, operands: Indices, format_at: Indices, fused: int
) -> Program:
    steps, count = operands.shape
    new = {"ops": op, "format_at": format_at, "fused": fused, "counts": count}
    columns = {name: np.broadcast_to(value, steps) for name, value in new.items()} | {
        "operands": operands.ravel()
    }
    for name, column in columns.items():
        old = getattr(program, name)
        columns[name] = np.concatenate([column, old] if ahead else [old, column], dtype=old.dtype)
    return replace(program, **columns)  # type: ignore[arg-type]
