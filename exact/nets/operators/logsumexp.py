"""log Σ eˣ, which cannot overflow."""

from exact.arithmetic import Arithmetic, Value
from exact.nets.operators.formulas import minus
from exact.nets.operators.logic import is_inf
from exact.nets.operators.operands import along
from exact.nets.operators.reductions import greatest


def log_sum_exp(ar: Arithmetic, x: Value) -> Value:
    top = greatest(ar, x)
    if not x.shape[-1]:
        return top
    powers = ar.apply("exp", minus(ar, x, along(top, len(top.shape), None)))
    found, infinite = ar.add(top, ar.apply("log", ar.sum(powers))), is_inf(ar, top)
    return ar.select(infinite, top, found) if infinite.any() else found  # ∞ − ∞ has no value
