"""Planned hallucinations: the fewest extra memories that make a script happen.

A plan is returned only after an exact replay. That no smaller one exists rests on the solver.
"""

import time
from dataclasses import dataclass, replace
from fractions import Fraction
from importlib.util import find_spec
from typing import Literal

import numpy as np

from exact.errors import ExactError, LimitError
from exact.nets.hopfield import rule
from exact.nets.hopfield.cells import Signs
from exact.nets.hopfield.core import Core, Patterns
from exact.nets.hopfield.layout import Layout, Neuron
from exact.nets.hopfield.numbers import Number, sign
from exact.nets.hopfield.runs import Step
from exact.nets.hopfield.script import Script, parse
from exact.records import Outcome, Record

MOST_TERMS = 2_000_000


@dataclass(frozen=True, eq=False)
class Plan(Record, subject="hopfield"):
    status: Literal["found", "impossible", "out of time"]
    """`impossible` is for up to `most` additions. `out of time` says nothing about `at_least` or more."""
    layout: Layout
    script: str
    given: int
    """The number of memories before the additions."""
    most: int
    demanded: Fraction
    at_least: int
    """Every smaller number of additions was shown not to work."""
    additions: Signs
    """Rows of ±1."""
    states: Signs
    """The start, and the replay's state after each move."""
    moves: tuple[Neuron | None, ...] = ()
    """The neuron of each move, or None for a lockstep update."""
    steps: tuple[Step, ...] = ()
    margin: Number = None
    """The least size of any field in the replay, checks for fixed points included."""

    def __bool__(self) -> bool:
        return self.status == "found"

    @property
    def outcome(self) -> Outcome:
        return "holds" if self else "fails" if self.status == "impossible" else "undecided"


def extended(core: Core, additions: Signs) -> Core:
    patterns = Patterns(np.concatenate([core.patterns.signs, additions]), core.layout)
    return Core(patterns, core.function, core.tie)


def plan(
    core: Core, start: Signs, text: str, most: int, margin: Fraction, seconds: float, steps: int
) -> Plan:
    deadline = time.monotonic() + seconds
    script = parse(text, core.layout, steps)
    given, neurons = core.patterns.signs.shape
    if script.named > given + most:
        raise ExactError(
            f"the script names memory {script.named - 1}, but {given} memories and at most {most} additions "
            f"end at memory {given + most - 1}; name another, or allow more additions"
        )
    if find_spec("ortools") is None:
        raise ExactError(
            "planning needs OR-Tools; install it with: pip install ortools (the extra named plan)"
        )
    from exact.nets.hopfield.solver import Model, OutOfTime, Table

    nothing = np.empty((0, neurons), np.int8)
    answer = Plan("impossible", core.layout, text, given, most, margin, most + 1, nothing, start[None])
    for added in range(max(script.named - given, 0), most + 1):
        if not added:
            if found := _replay(core, script, replace(answer, at_least=0)):
                return found
            continue
        updates = len(script.moves) + len(script.rests) + len(script.held)
        if (given + added) * neurons * updates > MOST_TERMS:
            raise LimitError(
                f"{given + added} memories × {neurons} neurons × {updates} updates is past the planner's "
                f"limit of {MOST_TERMS}; use fewer memories or a shorter script"
            )
        table = Table(core, added)
        try:
            for cautious in (True, False) if table.error else (False,):
                if time.monotonic() >= deadline:
                    raise OutOfTime
                model = Model(core, start, script, added, margin, table, cautious)
                while (additions := model.solve(deadline - time.monotonic())) is not None:
                    if found := _replay(core, script, replace(answer, at_least=added, additions=additions)):
                        return found
                    if cautious or not table.error:
                        raise RuntimeError("a plan failed its exact replay; please report this bug")
                    model.exclude(additions)
        except OutOfTime:
            return replace(answer, status="out of time", at_least=added)
    return answer


def _replay(given: Core, script: Script, draft: Plan) -> Plan | None:
    """Completes the draft if its additions make the script happen. Every field is an exact number."""
    core = extended(given, draft.additions)
    memories, names = core.patterns.signs, core.layout.names
    sizes: list[Number] = []

    def move(state: Signs, neuron: int | None) -> tuple[Signs, list[int]]:
        (overlaps,), after = core.patterns.overlaps(state[None]), state.copy()
        neurons = range(len(state)) if neuron is None else [neuron]
        margins = {i: core.margin(overlaps, state, i) for i in neurons}
        for i, margin in margins.items():
            after[i] = rule.decide(state[i] * sign(margin), state[i], core.tie)
        sizes.extend(map(abs, margins.values()))
        return after, [i for i, margin in margins.items() if not margin]

    states, steps = [draft.states[0]], []
    for count, neuron in enumerate(script.moves, 1):
        state, ties = move(states[-1], neuron)
        energy = core.energy(core.patterns.overlaps(state[None])[0])
        steps.append(Step(count, names(np.flatnonzero(state != states[-1])), names(ties), energy))
        states.append(state)
    resting = [*(states[t] for t in script.rests), *memories[script.held]]
    if not (
        all(states[t][i] == value for t, i, value in script.values)
        and all((states[t] == memories[memory]).all() for t, memory in script.visits)
        and all((move(state, None)[0] == state).all() for state in resting)
        and _events_happen(script, states)
        and min(sizes) >= draft.demanded
    ):
        return None
    moves = tuple(None if neuron is None else core.layout.name(neuron) for neuron in script.moves)
    return replace(
        draft, status="found", states=np.array(states), moves=moves, steps=tuple(steps), margin=min(sizes)
    )


def _events_happen(script: Script, states: list[Signs]) -> bool:
    when = 0
    for event in script.events:
        times = range(max(when + event.gap, 1), event.by + 1)
        turns = (t for t in times if -states[t - 1][event.neuron] == states[t][event.neuron] == event.value)
        if not (when := next(turns, 0)) or any(states[when - 1][i] != value for i, value in event.once):
            return False
    return True
