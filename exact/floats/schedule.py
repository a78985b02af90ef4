"""Puts steps in a running order and gives them slots. A tree of k terms needs only about log₂ k slots."""

from typing import Any

import numpy as np

from exact.compiled import inline, lazy
from exact.floats import instructions as I
from exact.floats.program import BIAS, SUBTRACT, Indices


def schedule(
    terms: int,
    ops: Indices,
    actions: Indices,
    rules: Indices,
    starts: Indices,
    counts: Indices,
    operands: Indices,
) -> tuple[Indices, int, Indices]:
    """The instructions, the number of slots, and the instruction that finishes each step."""
    work = np.zeros((6, len(ops) + 1), np.int32)
    count = _sequence(terms, starts, counts, operands, work)
    rows = np.empty((len(ops) + len(operands) + np.count_nonzero(ops == SUBTRACT), 4), np.int32)
    length, slots = _assign(terms, ops, actions, rules, starts, counts, operands, work, count, rows)
    rows.resize((length, 4), refcheck=False)
    return rows, slots, work[_END, :-1]


_ORDER, _USES, _NEED, _CURSOR, _STACK, _END = range(6)


def _seconds(terms: int, of_steps: Any, *_: Any) -> float:
    return 1e-5 * len(of_steps)


@lazy(_seconds)
def _sequence(terms: int, starts: Any, counts: Any, operands: Any, work: Any) -> int:
    """Depth first, and into the operand that needs more slots first (Sethi and Ullman)."""
    for step in range(starts.size):
        need = 0
        for place in range(starts[step], starts[step] + counts[step]):
            child = operands[place] - terms
            if child >= 0:
                work[_USES, child] += 1
                if work[_NEED, child] > need and counts[step] == 2:
                    work[_END, step] = place - starts[step]
                need = need + 1 if work[_NEED, child] == need else max(need, work[_NEED, child])
        work[_NEED, step] = max(need, 1)
    done, depth = 0, 1
    work[_STACK, 0] = starts.size - 1
    while depth:
        step = work[_STACK, depth - 1]
        cursor = work[_CURSOR, step]
        work[_CURSOR, step] += 1
        if cursor == counts[step]:
            work[_ORDER, done] = step
            done, depth = done + 1, depth - 1
            continue
        child = operands[starts[step] + (cursor ^ work[_END, step])] - terms
        if child >= 0:
            work[_STACK, depth] = child
            depth += work[_CURSOR, child] == 0
    return done


_SLOT, _FREE = _NEED, _STACK


@lazy(_seconds)
def _assign(
    terms: int,
    ops: Any,
    actions: Any,
    rules: Any,
    starts: Any,
    counts: Any,
    operands: Any,
    work: Any,
    count: int,
    rows: Any,
) -> tuple[int, int]:
    length, slots, free = 0, I.FIRST_SLOT, 0
    for step in work[_ORDER, :count]:
        action, start, end = actions[step], starts[step], starts[step] + counts[step]
        # The operand that the step overwrites: the one it must, or else one that nothing reads again.
        own = -1
        for place in range(start, start + 1 if action == I.BLOCK else start if action == I.EXACT else end):
            value = operands[place]
            if value < 0 or value >= terms:
                last_use = value >= terms and work[_USES, value - terms] == 1
                own = place if own < 0 or last_use or ops[step] == SUBTRACT else own
        value = operands[own] if own >= 0 else BIAS
        source = work[_SLOT, value - terms] if value >= terms else ~value  # BIAS_SLOT or ZERO_SLOT
        if value >= terms:
            work[_USES, value - terms] -= 1
        if value >= terms and work[_USES, value - terms] == 0:
            slot = source
        elif free:
            free -= 1
            slot = work[_FREE, free]
        else:
            slot, slots = slots, slots + 1
        if own >= 0 and slot != source:
            length = _put(rows, length, (I.COPY, slot, source, -1))
        if ops[step] == SUBTRACT:
            length = _put(rows, length, (I.NEGATE, slot, slot, -1))
        many, source, finish = action >= I.BLOCK, 0, length
        length += many
        for place in range(start, end):
            if place != own:
                value = operands[place]
                is_term = 0 <= value < terms
                source = value if is_term else work[_SLOT, value - terms] if value >= terms else ~value
                if value >= terms:
                    work[_USES, value - terms] -= 1
                    work[_FREE, free] = source
                    free += work[_USES, value - terms] == 0
                if many or (is_term and action == I.ADD_ODD):
                    kind = I.MULTIPLY if not many else I.TERM if is_term else I.SLOT
                    length, source = _put(rows, length, (kind, I.SPARE_SLOT, source, -1)), I.SPARE_SLOT
        if many:
            source = length - finish - 1
        else:
            finish, length = length, length + 1
        _put(rows, finish, (action, slot, source, rules[step]))
        work[_SLOT, step], work[_END, step] = slot, finish
    return length, slots


@inline
def _put(rows: Any, position: int, row: tuple[int, int, int, int]) -> int:
    rows[position, 0], rows[position, 1], rows[position, 2], rows[position, 3] = row
    return position + 1
