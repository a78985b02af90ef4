"""The order study of one sum or dot product."""

import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from exact.errors import ExactError, LimitError
from exact.floats import Floats, Order
from exact.rational import array
from exact.verify.bounds import Bounds
from exact.verify.orders import search
from exact.verify.orders.decisions import Decisions
from exact.verify.orders.records import Decision, Extremes, Reached
from exact.verify.orders.tracing import trace_of

MOST_TERMS, MOST_TRACED_TERMS = 2**21, 2**17
TRACE_LINES = 40


@np.errstate(all="ignore")
def study_sum(
    floats: Floats, x: Any, w: Any, bias: Any, samples: int | None, seed: int, whole_trace: bool
) -> Extremes:
    if x.size > MOST_TERMS:
        raise LimitError(f"the sum has {x.size:,} terms, over the limit of {MOST_TERMS:,}; study it in parts")
    samples = min(max(2**21 // x.size, 4), search.SAMPLES) if samples is None else samples
    plain = replace(floats, order=Order("sequential"))
    total = search.Sum.of(plain, x, w, bias)
    bounds = Bounds(plain).dot(total.x, total.w[None], total.bias)
    enclosure = float(bounds.lower.item()), float(bounds.upper.item())
    named = [total.reach(order) for order in search.NAMED]
    drawn = [total.under(recipe) for recipe in search.sampled(plain, samples, seed)]
    if (proof := search.exhaustive(total)) is not None:
        least, greatest, nan = proof
    else:
        directed = [search.directed(total, -1), search.directed(total, 1)]
        directed += [search.split_by_sign(total)] if math.isnan(enclosure[0]) else []
        found = [*named, *drawn, *(total.reach(order) for order in directed if order)]
        numbers = [reached for reached in found if not math.isnan(reached.value)] or found
        least, greatest = (pick(numbers, key=lambda reached: reached.value) for pick in (min, max))
        nan = next((reached for reached in found if math.isnan(reached.value)), None)

    given, exact = total.under(floats), _exact(x, w, bias)
    ends = (least.value, greatest.value) if proof else enclosure
    trace = None
    if whole_trace or len(total.x) <= MOST_TRACED_TERMS:
        trace = trace_of(floats, total.x, total.w, total.bias, None if whole_trace else TRACE_LINES)
    return Extremes(
        len(total.x),
        given,
        least,
        greatest,
        proof is not None,
        nan,
        enclosure,
        {str(reached.order): reached.value for reached in named},
        np.array([reached.value for reached in drawn]),
        exact,
        _exact(total.x, total.w, total.bias),
        _sign(exact, [given, *named, least, greatest, *filter(None, [nan])], ends),
        trace,
    )


def _exact(x: Any, w: Any, bias: Any) -> Fraction | None:
    try:
        return (array(x) @ array(w)).item() + (0 if bias is None else array(bias).item())
    except ExactError:  # an operand is infinite or NaN
        return None


def _sign(exact: Fraction | None, results: list[Reached], ends: tuple[float, float]) -> Decision:
    if exact is None:
        return Decision("sign", "unknown", None)
    decisions = Decisions("sign", array([[exact]]))
    sign = (exact > 0) - (exact < 0)
    if flip := next((reached for reached in results if not reached.value * sign > 0), None):
        decisions.observe(np.array([[flip.value]]), flip)
    decisions.enclose(*np.reshape(ends, (2, 1, 1)))
    return decisions.first()
