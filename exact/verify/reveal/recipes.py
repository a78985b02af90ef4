"""Writes what the probes found as an order that the one engine runs."""

from exact.floats import ZERO, Floats, Order, Step
from exact.formats import FORMATS
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.steps import Program


def order_of(program: Program, base: Floats, from_zero: bool) -> Order:
    """`from_zero`: a +0 joins the sum. It changes only a sum of −0s, so its place in the tree is free."""
    wider = FORMATS["float32" if base.format.precision < 24 else "float64"]
    if program.wide and base.format.precision >= wider.precision:
        raise NotATreeError("it accumulates in a format wider than float64, which no recipe can hold")
    n, steps = program.shape.terms, list[Step]()
    value, narrow = list(range(n)), None if base.accumulate == base.format else base.format

    def emit(step: Step) -> int:
        steps.append(step)
        return n + len(steps) - 1

    for node, (a, b) in enumerate(program.shape.pairs, n):
        # The running sum comes first and a fused product last, so that chains print as runs.
        if a < n and (b >= n or (a in program.fused and b not in program.fused)):
            a, b = b, a
        wide = node in program.wide or node in program.cast
        fused = True if b in program.fused else None
        if a < n and a not in program.fused:
            if from_zero:
                value[a], from_zero = emit(Step("add", (ZERO, a), narrow, fused)), False
            elif wide and fused:
                value[a] = emit(Step("round", (a,)))
        elif from_zero and wide and a < n:  # before any cast, which may underflow to −0
            value[a], from_zero = emit(Step("add", (ZERO, a), wider, True)), False
        if a in program.fused and not wide:
            total = emit(Step("exact", (a, b)))
        else:
            total = emit(Step("add", (value[a], value[b]), wider if wide else narrow, fused))
        value.append(emit(Step("round", (total,), narrow)) if node in program.cast else total)
    lone = n == 1 and base.output != base.format  # only a product that was not rounded can be wide
    if from_zero:
        wide = lone or len(value) - 1 in program.wide
        emit(Step("add", (value[-1], ZERO), wider if wide else narrow, lone or None))
    elif lone:
        emit(Step("round", (0,), wider))
    return Order.from_steps(steps, n)
