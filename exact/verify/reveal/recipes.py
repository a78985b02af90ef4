"""Writes what the probes found as an order that the one engine runs."""

from exact.floats import ZERO, Order, Step
from exact.formats import FORMATS
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.steps import Program

WIDE = FORMATS["float64"]


def order_of(program: Program, precision: int, from_zero: bool) -> Order:
    """`from_zero`: a +0 joins the sum. It changes only a sum of −0s, so its place in the tree is free."""
    if program.wide and precision >= WIDE.precision:
        raise NotATreeError("it accumulates in a format wider than float64, which no recipe can hold")
    n, steps = program.shape.terms, list[Step]()
    value = list(range(n))

    def emit(step: Step) -> int:
        steps.append(step)
        return n + len(steps) - 1

    for node, pair in enumerate(program.shape.pairs, n):
        # The running sum comes first and a fused product last, so that chains print as runs.
        a, b = sorted(pair, key=lambda child: (child < n, child in program.fused))
        wide = node in program.wide or node in program.cast
        fused = True if b in program.fused else None
        if a < n and a not in program.fused:
            if from_zero:
                value[a], from_zero = emit(Step("add", (ZERO, a), None, fused)), False
            elif wide and fused:
                value[a] = emit(Step("round", (a,)))
        if a in program.fused and not wide:
            total = emit(Step("exact", (a, b)))
        else:
            total = emit(Step("add", (value[a], value[b]), WIDE if wide else None, fused))
        value.append(emit(Step("round", (total,))) if node in program.cast else total)
    if from_zero:
        emit(Step("add", (value[-1], ZERO), WIDE if len(value) - 1 in program.wide else None))
    return Order.from_steps(steps, n)
