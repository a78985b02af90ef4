"""Planned hallucinations: the fewest extra memories that make a script happen.

A plan is returned only after an exact replay. That no smaller one exists rests on the solver.
"""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from importlib.util import find_spec
from typing import Literal, TypeAlias

import numpy as np

from exact.errors import ExactError, LimitError
from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.core import Core
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.numbers import Number, sign
from exact.hopfield.patterns import Patterns
from exact.hopfield.runs import Transition
from exact.hopfield.script import Script, parse
from exact.records import Outcome, Record

MOST_TERMS = 2_000_000
Status: TypeAlias = Literal["found", "impossible", "out of time"]

_FIRST_TURN, _AHEAD = 2.0, 3


@dataclass(frozen=True, eq=False)
class Plan(Record, subject="hopfield"):
    """True if it holds a replayed plan. After `out of time` it may, though one with fewer may exist."""

    status: Status
    """`found`: no fewer additions work. `impossible`: none up to `most` do."""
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
    steps: tuple[Transition, ...] = ()
    margin: Number = None
    """The least size of any field in the replay, checks for fixed points included."""

    def __bool__(self) -> bool:
        return len(self.states) > 1

    @property
    def outcome(self) -> Outcome:
        return "holds" if self.status == "found" else "fails" if self.status == "impossible" else "undecided"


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
    nothing = np.empty((0, neurons), np.int8)
    best = draft = Plan("out of time", core.layout, text, given, most, margin, 0, nothing, start[None])
    if script.named <= given and (found := _replay(core, script, draft)):
        return replace(found, status="found")
    from exact.hopfield.solver import OutOfTime, limbs_needed

    updates = len(script.moves) + len(script.rests) + len(script.held)
    limbs = limbs_needed(core.function, neurons)
    room = MOST_TERMS // (neurons * updates * limbs) - given

    # The counts take turns, with more time each round, so that one hard count does not hide an easy plan.
    fewest, turn, ruled_out = max(script.named - given, 1), _FIRST_TURN, set()
    while fewest <= most and time.monotonic() < deadline:
        if fewest > room:
            raise LimitError(
                f"{given + fewest} memories × {neurons} neurons × {updates} updates × {limbs} words for F is "
                f"past the planner's limit of {MOST_TERMS}; use fewer memories or moves, or a lower degree"
            )
        for added in range(fewest, min(most, room, fewest + _AHEAD) + 1):
            if (now := time.monotonic()) >= deadline or added > most:
                break
            if added in ruled_out:
                continue
            with suppress(OutOfTime):
                share = turn * (6 if added == fewest else 1)
                stop = deadline if fewest == most else min(now + share, deadline)
                if found := _search(core, script, draft, added, stop):
                    best, most = found, added - 1
                else:
                    ruled_out.add(added)
            while fewest in ruled_out:
                fewest += 1
        turn *= 4
    status: Status = "out of time" if fewest <= most else "found" if best else "impossible"
    return replace(best, status=status, at_least=fewest)


def _search(core: Core, script: Script, draft: Plan, added: int, stop: float) -> Plan | None:
    """A replayed plan with just this many additions, or None if there is none."""
    from exact.hopfield.solver import Model, Table

    table = Table(core.function, core.patterns.neurons)
    for generous in (False, True) if table.error else (False,):
        model = Model(core, draft.states[0], script, added, draft.demanded, table, generous, stop)
        while (additions := model.solve()) is not None:
            if found := _replay(core, script, replace(draft, additions=additions)):
                return found
            if not table.error:
                raise RuntimeError("a plan failed its exact replay; please report this bug")
            model.exclude(additions)
    return None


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
        steps.append(Transition(count, names(np.flatnonzero(state != states[-1])), names(ties), energy))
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
    return replace(draft, states=np.array(states), moves=moves, steps=tuple(steps), margin=min(sizes))


def _events_happen(script: Script, states: list[Signs]) -> bool:
    when = 0
    for event in script.events:
        times = range(max(when + event.gap, 1), event.by + 1)
        turns = (t for t in times if -states[t - 1][event.neuron] == states[t][event.neuron] == event.value)
        if not (when := next(turns, 0)) or any(states[when - 1][i] != value for i, value in event.once):
            return False
    return True
