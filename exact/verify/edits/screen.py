"""Scores every edit of a step to first order, from one backward pass.

The pass carries the weighted residual, and copies of it with random signs. An edit's effect on the first says
how well the result follows it. Its effect on the others says how large that would be by chance.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from exact.arithmetic import Doubles
from exact.verify.edits import catalogue, sum_edits, sum_steps
from exact.verify.edits.edit import Edit
from exact.verify.edits.evidence import Evidence
from exact.verify.edits.scores import Scored, effects_of
from exact.verify.edits.slopes import finite, gradients
from exact.verify.edits.tape import Call

LEAST_COPIES, MOST_COPIES, GRADIENT_ELEMENTS = 5, 47, 2**19
"""There are as many copies as keep the widest gradients within so many elements."""
ORDER_TERMS = 2**25
"""The terms that may be added up, in all, to try orders of addition."""
NUDGE = 2.0**-17
"""A slope is taken over this share of a fitted number's unit."""


def _gradients(evidence: Evidence) -> Iterator[tuple[int, Doubles]]:
    tape = evidence.tape
    spread = evidence.spread(tape.output, evidence.own_level)
    copies = min(max(GRADIENT_ELEMENTS // tape.widest - 1, LEAST_COPIES), MOST_COPIES)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (copies, len(spread)))
    return gradients(tape, finite(np.vstack([evidence.residual(tape.output) / spread, signs]) / spread))


def screened(evidence: Evidence, subtle: bool) -> list[Scored]:
    """The edits of steps and sums, best first. Of those that have the same effect, the cheapest stays."""
    tape, found, families = evidence.tape, list[Scored](), defaultdict[Hashable, list[Scored]](list)
    terms: dict[int, Doubles] = {}
    for i, gradient in _gradients(evidence):
        gradient = np.ascontiguousarray(gradient)
        edits = (edit for entry in catalogue.OF_STEPS for edit in entry(tape, i))
        for edit in (edit for edit in edits if edit.subtle or not subtle):
            number = edit.fitted.start + NUDGE * edit.fitted.unit if edit.fitted else 0.0
            change = edit.steps[i](tape.call(i, number)) - tape.values[i]
            found.append(Scored(edit, effects_of(gradient, change)))
            for family in edit.families:
                families[family].append(found[-1])
        if sum_steps.length(tape, i):
            terms[i] = sum_steps.term_effects(tape, i, gradient)
        entries = catalogue.OF_BIASES if tape.bias_place(i) is not None else ()
        if tape.steps[i].op == "dot" and i in terms and not subtle:
            entries += catalogue.OF_FACTORS
        found += sum_steps.of_step(tape, i, gradient, entries) if entries and tape.values[i].size else ()
    found += sum_steps.of_terms(tape, terms, catalogue.OF_TERMS)
    joint = {frozenset(members): members for members in families.values() if len(members) > 1}
    return _ranked([*found, *map(_together, joint.values()), _truncated(evidence)])


def screened_orders(evidence: Evidence) -> list[Scored]:
    tape, found = evidence.tape, list[Scored]()
    for i, gradient in _gradients(evidence):
        if (n := sum_steps.length(tape, i)) > 1:
            count = ORDER_TERMS // (len(tape.sums) * (tape.values[i].size * n + 2**16))
            found += sum_steps.of_step(tape, i, np.ascontiguousarray(gradient), catalogue.OF_ORDERS, count)
    return _ranked(found)


def _ranked(found: list[Scored]) -> list[Scored]:
    kept: dict[Hashable, Scored] = {}
    earliest_first = found[::-1]
    for each in sorted(earliest_first, key=lambda each: each.edit.cost):
        edit, size = each.edit, float(np.linalg.norm(each.effects))
        if 0 < size < math.inf:
            # A fitted number may go either way, and take any size.
            unit = math.copysign(size, each.effects[-1]) if edit.fitted else size
            direction = np.round(each.effects / unit, 4).tobytes()
            magnitude = None if edit.fitted else f"{size:.4g}"
            kept.setdefault((direction, magnitude, len(edit.steps), edit.name), each)
    return sorted(kept.values(), key=lambda each: -each.score)


def _together(members: Sequence[Scored]) -> Scored:
    edits = sorted((each.edit for each in reversed(members)), key=lambda edit: edit.cost)
    first, steps = edits[0], {i: change for edit in edits for i, change in edit.steps.items()}
    alike = first.fitted or all(edit.detail == first.detail for edit in edits)
    detail = first.detail if alike else f"{first.detail}, as are {len(edits) - 1} other values"
    nodes, subtle = tuple(node for edit in edits for node in edit.nodes), all(edit.subtle for edit in edits)
    # The slopes of a fitted number were taken over each edit's own unit.
    units = [each.edit.fitted.unit if each.edit.fitted else 1.0 for each in members]
    effects = np.sum([each.effects / unit for each, unit in zip(members, units, strict=True)], 0)
    joint = replace(first, detail=detail, cost=first.cost + 0.05, nodes=nodes, steps=steps, subtle=subtle)
    return Scored(joint, effects)


def _truncated(evidence: Evidence) -> Scored:
    tape = evidence.tape

    def change(call: Call) -> Doubles:
        guess = sum_edits.truncation(call.value.ravel(), evidence.observed, evidence.floats)
        return guess.predicted.reshape(call.value.shape)

    last, gradient = next(_gradients(evidence))
    edit = Edit(
        "truncating cast", sum_edits.TRUNCATION, 1, (tape.steps[-1].node,), {last: change}, rounds=True
    )
    return Scored(edit, effects_of(gradient, change(tape.call(last)) - tape.values[last]))
