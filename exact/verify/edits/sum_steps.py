"""Tries the catalogue's edits of sums on the steps of a tape that are sums."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.edits import thresholds
from exact.verify.edits.edit import Edit
from exact.verify.edits.scores import Scored, effects_of, scores
from exact.verify.edits.slopes import finite
from exact.verify.edits.step_edits import nearest_input
from exact.verify.edits.sums import Biases, Guess, OfSums, Predictor, Site, Sums
from exact.verify.edits.tape import Call, Tape


def length(tape: Tape, i: int) -> int:
    """The terms in each of a step's sums, or 0 if it is no sum."""
    step = tape.steps[i]
    sums = step.op in ("dot", "sum") and tape.values[i].size
    return int(tape.values[step.operands[0]].shape[-1]) if sums else 0


def _sums_of(bias_place: int | None, call: Call) -> Sums:
    """A sum is a product with ones, and the addition of a bias is a sum of one term."""
    step, operands = call.step, call.operands
    if step.op == "sum":
        *lead, n = operands[0].shape
        return Sums(step.floats, operands[0].reshape(math.prod(lead), n), np.ones((1, n)), None)
    bias = None if bias_place is None else np.broadcast_to(operands[bias_place], call.value.shape).ravel()
    if step.op == "dot":
        return Sums(step.floats, operands[0], operands[1], bias)
    return Sums(step.floats, operands[not bias_place].reshape(-1, 1), np.ones((1, 1)), bias)


def _site(tape: Tape, i: int) -> Site:
    place, shape, biases = tape.bias_place(i), tape.values[i].shape, None
    if place is not None:
        values = tape.values[tape.steps[i].operands[place]]
        column = np.broadcast_to(np.arange(values.size).reshape(values.shape), shape).ravel()
        biases = Biases(values.ravel(), column, np.arange(len(column)) // shape[-1])
    return Site(_sums_of(place, tape.call(i)), _promising, biases)


def _promising(changes: Doubles) -> list[int]:
    own = scores(changes)
    return [int(own.argmax())] if own.max(initial=0) > thresholds.PROMISING else []


def of_step(
    tape: Tape, i: int, gradient: Doubles, entries: Iterable[OfSums], most: int | None = None
) -> Iterator[Scored]:
    """Up to `most` faults at this step. Each is also offered, at its score, for sums that may share it."""
    site, summed = _site(tape, i), length(tape, i) > 0
    alike = _groups(tape, i) if summed else []
    for predictor in islice((predictor for entry in entries for predictor in entry(site)), most):
        for variant, guess in enumerate(predictor(site.sums)):
            if summed or guess.about in ("bias", "no bias"):
                effects = effects_of(gradient, guess.predicted.reshape(tape.values[i].shape) - tape.values[i])
                shared = guess.about in ("rounding", "terms", "last term")
                for group in alike if shared else [(i,)]:
                    yield Scored(_edit(tape, group, predictor, variant, guess), effects)


def term_effects(tape: Tape, i: int, gradient: Doubles) -> Doubles:
    """[copy, term]: the effect of each term of a step's sums."""
    x, *rest = (finite(tape.values[j]) for j in tape.steps[i].operands)
    if not rest:
        return np.asarray(gradient.reshape(len(gradient), -1) @ x.reshape(-1, x.shape[-1]))
    return np.asarray(((gradient @ rest[0]) * x).reshape(len(gradient), -1, x.shape[-1]).sum(1))


def of_terms(tape: Tape, effects: Mapping[int, Doubles], entries: Iterable[OfSums]) -> Iterator[Scored]:
    """A term's effects add up over the sums that share a fault, and are the terms of a few more sums."""
    for group in dict.fromkeys(group for i in effects for group in _groups(tape, i)):
        if len({length(tape, i) for i in group}) == 1 and all(i in effects for i in group):
            terms = np.sum([effects[i] for i in group], 0)
            sums = Sums(tape.steps[group[0]].floats, terms, np.ones((1, terms.shape[1])), None)
            for predictor in (predictor for entry in entries for predictor in entry(Site(sums, _promising))):
                for variant, guess in enumerate(predictor(sums)):
                    yield Scored(_edit(tape, group, predictor, variant, guess), guess.predicted - sums.total)


def _groups(tape: Tape, i: int) -> list[tuple[int, ...]]:
    """The sums that may share a fault with this one: none, or those of its expression, length or kind."""

    def traits(j: int) -> tuple[object, ...]:
        step = tape.steps[j]
        return j, step.node and step.node.source and (step.node.source, step.op), length(tape, j), step.op

    sums, own = [(j, traits(j)) for j in tape.sums if length(tape, j)], traits(i)
    groups = (
        tuple(j for j, other in sums if j == i or (trait and other[k] == trait))
        for k, trait in enumerate(own)
    )
    return list(dict.fromkeys(groups))


def _edit(tape: Tape, group: tuple[int, ...], predictor: Predictor, variant: int, guess: Guess) -> Edit:
    def change(bias_place: int | None, call: Call) -> Doubles:
        *_, own = islice(predictor(_sums_of(bias_place, call)), variant + 1)
        return own.predicted.reshape(call.value.shape)

    counts = guess.about in ("terms", "last term")
    origin = _last_origin(tape, group[0]) if guess.about == "last term" else ""
    detail = guess.detail.replace(" is ", f", which comes from {origin}, is ") if origin else guess.detail
    return Edit(
        guess.name,
        detail,
        1 + guess.cost / (1 + counts) + 0.05 * (len(group) > 1),
        tuple(tape.steps[j].node for j in group),
        {j: partial(change, tape.bias_place(j)) for j in group},
        rounds=guess.about in ("rounding", "tensor core"),
        drops=guess.about == "no bias",
    )


def _last_origin(tape: Tape, i: int) -> str:
    """The input that a sum's last term comes from, if it was joined to the others."""
    terms = tape.values[tape.steps[i].operands[0]].shape[-1]
    while (step := tape.steps[i]).operands and step.op != "join":
        i = max(step.operands, key=lambda j: tape.values[j].size)
        if tape.values[i].shape[-1:] != (terms,):
            return ""
    return nearest_input(tape, step.operands[-1]) if step.op == "join" else ""
