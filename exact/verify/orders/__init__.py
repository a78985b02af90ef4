"""Order studies: what every other order of addition would have given.

An enclosure is proved for every order. A result that was reached comes with an order that replays to it.
"""

from dataclasses import replace
from typing import Any, overload

import numpy as np

from exact.arguments import checked_seed, whole_number
from exact.arithmetic import reshape
from exact.capture.sources import is_network, with_inputs
from exact.errors import ExactError, LimitError
from exact.floats import Floats
from exact.nets.net import Layer, Net, constant
from exact.rational import as_numpy
from exact.verify.orders.records import (
    Decision,
    Extremes,
    NetExtremes,
    Question,
    Reached,
    Stability,
    Trace,
)
from exact.verify.orders.tracing import trace_of
from exact.verify.repeatable import repeatable

__all__ = ["Decision", "Extremes", "NetExtremes", "Reached", "Stability", "Trace", "extremes", "trace"]

MOST_SAMPLES = 100_000


@overload
def extremes(terms: Net | Layer, floats: object = ..., x: object = ..., **options: Any) -> NetExtremes: ...
@overload
def extremes(terms: object, floats: object = ..., x: object = ..., **options: Any) -> Extremes: ...
@repeatable  # type: ignore[misc]
def extremes(
    terms: object,
    floats: object = "float32",
    x: object = None,
    *,
    bias: object = None,
    rounding: str | None = None,
    decide: Question | None = None,
    value: str | None = None,
    samples: int | None = None,
    searches: int = 16,
    seed: int = 0,
    whole_trace: bool = False,
) -> Extremes | NetExtremes:
    """The results over all orders of a sum of `terms`, of bias + terms·x, or of a network on input x.

    `floats` is a format or a recipe. `samples` counts random trees and `searches` a network's directed
    searches. `decide` is the question to ask of a network, and `value` names the value to ask it of.
    """
    recipe, seed = Floats.of(floats).restarted(), checked_seed(seed)
    recipe = replace(recipe, rounding=rounding) if rounding else recipe
    for name, count in {"samples": 0 if samples is None else samples, "searches": searches}.items():
        if whole_number(count, name) > MOST_SAMPLES:
            raise LimitError(f"{name} is {count:,}, over the limit of {MOST_SAMPLES:,}; ask for fewer")
    if decide not in (None, "argmax", "sign"):
        raise ExactError(f"decide is {decide!r:.80}; choose from: argmax, sign")
    if not is_network(terms):
        from exact.verify.orders.sums import study_sum

        if decide == "argmax" or value:
            raise ExactError("one sum has no argmax and no named value; give a Layer or a Net")
        return study_sum(recipe, *_operands(recipe, terms, x, bias), samples, seed, whole_trace)

    from exact.verify.orders.networks import study_net

    if x is None or bias is not None or whole_trace:
        raise ExactError("a network takes its input as x, and no bias or trace; those are for one sum")
    net, x = with_inputs(terms, x)
    return study_net(
        net, x, recipe, question=decide, value=value, samples=samples, searches=searches, seed=seed
    )


def trace(terms: object, floats: object = "float32", x: object = None, *, bias: object = None) -> Trace:
    """Every step of one sum, or of bias + terms·x, in the recipe's own order."""
    recipe = Floats.of(floats).restarted()
    return trace_of(recipe, *_operands(recipe, terms, x, bias), None)


def _operands(floats: Floats, terms: object, x: object, bias: object) -> tuple[Any, Any, Any]:
    """As inputs, weights and bias. A plain sum has weights of one."""
    first = _numbers(floats, terms, "terms")
    if len(first.shape) != 1 or not first.shape[0]:
        raise ExactError(f"terms has shape {first.shape}; give one row of numbers, or a Layer for many rows")
    if x is None and not floats.restarted().lift(1.0) == 1:
        raise ExactError(f"{floats.format} cannot hold 1, the weight of a plain sum; use a format that can")
    second = np.ones(first.shape) if x is None else _numbers(floats, x, "x")
    if second.shape != first.shape:
        raise ExactError(f"terms has shape {first.shape} but x has {second.shape}; give rows of one length")
    if bias is not None:
        if (own := _numbers(floats, bias, "bias")).size != 1:
            raise ExactError(f"bias has shape {own.shape}; one sum takes one bias")
        bias = reshape(own, ())
    return (first, second, bias) if x is None else (second, first, bias)


def _numbers(floats: Floats, values: object, place: str) -> Any:
    """Exact values; or, if some are infinite or NaN, the floats that the recipe makes of them."""
    try:
        return constant(values, place)
    except ExactError as error:
        try:
            format = floats.accumulate if place == "bias" else floats.format
            return floats.restarted().rounded(as_numpy(values), format)
        except ExactError:
            raise error from None
