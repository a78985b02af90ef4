"""`extremes`: checks the arguments, and studies one sum or a network."""

from dataclasses import replace
from typing import Any, overload

from exact.arguments import checked_seed, whole_number
from exact.capture.sources import is_network, with_inputs
from exact.errors import ExactError, LimitError
from exact.floats import Floats
from exact.nets.net import Layer, Net
from exact.verify.orders.records import Extremes, NetExtremes, Question
from exact.verify.orders.tracing import operands_of
from exact.verify.repeatable import repeatable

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
        return study_sum(recipe, *operands_of(recipe, terms, x, bias), samples, seed, whole_trace)

    from exact.verify.orders.networks import study_net

    if x is None or bias is not None or whole_trace:
        raise ExactError("a network takes its input as x, and no bias or trace; those are for one sum")
    net, x = with_inputs(terms, x)
    return study_net(
        net, x, recipe, question=decide, value=value, samples=samples, searches=searches, seed=seed
    )
