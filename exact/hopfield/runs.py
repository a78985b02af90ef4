"""Schedules: updates repeated until the state rests or repeats, with the exact energy at each step."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arguments import whole_number
from exact.errors import ExactError
from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.core import Core
from exact.hopfield.explain import confusion
from exact.hopfield.layout import Layout, Neuron
from exact.hopfield.numbers import Number
from exact.hopfield.patterns import Overlaps
from exact.records import Outcome, Record

SCHEDULES = ("lockstep", "sequential", "random")
End: TypeAlias = Literal["fixed point", "cycle", "settled", "limit"]

_LOOK_AHEAD = 16


@dataclass(frozen=True)
class Transition(Record, subject="hopfield"):
    """One lockstep update, or one single update that flipped its neuron or was a tie."""

    sweep: int
    """Counted from 1. `Run.states[sweep]` is the state at the end of it."""
    flips: tuple[Neuron, ...]
    ties: tuple[Neuron, ...]
    energy: Number
    """After the step."""


@dataclass(frozen=True, eq=False)
class Run(Record, subject="hopfield"):
    layout: Layout
    schedule: str
    states: Signs
    """Rows of ±1: the start, and the state after each sweep. A run that rests ends on an idle sweep."""
    start_energy: Number
    steps: tuple[Transition, ...]
    end: End
    """`settled`: a schedule that leaves some neurons out changes nothing more, but those would change."""
    sweeps: int
    """How many sweeps it took to reach that end."""
    period: int
    """1 for a fixed point, the length of a cycle, and otherwise 0."""
    nearest: int
    """The first of the memories nearest to the last state."""
    distance: int
    """The number of neurons in which that memory differs from it."""
    counts: NDArray[np.int64]
    """TP, FP, TN and FN over all the neurons, as [first or last state, memory, count]."""

    @property
    def energies(self) -> tuple[Number, ...]:
        return (self.start_energy, *(step.energy for step in self.steps))

    @property
    def outcome(self) -> Outcome:
        return "undecided" if self.end == "limit" else "holds"


class Trajectory:
    """A run in progress."""

    def __init__(self, core: Core, schedule: str, start: Signs, overlaps: Overlaps) -> None:
        self.core, self.schedule, self.states, self.overlaps = core, schedule, [start], overlaps
        self.start_energy = core.energy(overlaps)
        self.steps: list[Transition] = []
        self.period = 0
        self._seen = {start.tobytes(): 0}

    def lockstep(self, signs: Signs, state: Signs, overlaps: Overlaps) -> None:
        """Records a step that was computed with others."""
        self.overlaps = overlaps
        self._note(np.flatnonzero(state != self.states[-1]), np.flatnonzero(signs == 0))
        self._close(state)

    def sweep(self, order: NDArray[np.intp]) -> None:
        """Updates these neurons one at a time. Until one flips, the fields of the next few stand."""
        core, state, reach = self.core, self.states[-1].copy(), _LOOK_AHEAD
        while len(order):
            ahead = order[:reach]
            (signs,) = core.signs_at(self.overlaps[None], state[None], ahead)
            flips = np.flatnonzero(rule.decide(signs, state[ahead], core.tie) != state[ahead])
            first = int(flips[0]) if len(flips) else len(ahead)
            for neuron in ahead[:first][signs[:first] == 0]:
                self._note([], [neuron])
            if len(flips):
                neuron = ahead[first]
                self.overlaps = rule.flipped(self.overlaps, state[neuron], core.patterns.columns[neuron])
                state[neuron] *= -1
                self._note([neuron], [] if signs[first] else [neuron])
            order, reach = order[first + bool(len(flips)) :], _LOOK_AHEAD if len(flips) else 2 * reach
        self._close(state)

    def end(self) -> End:
        if self.period != 1:
            return "cycle" if self.period else "limit"
        if self.schedule == "listed":
            last = self.states[-1][None]
            if (rule.decide(self.core.signs(last), last, self.core.tie) != last).any():
                return "settled"
        return "fixed point"

    def sweeps(self) -> int:
        return len(self.states) - 1 - self.period

    def nearest(self) -> tuple[int, int]:
        """The nearest memory, and its distance."""
        return int(self.overlaps.argmax()), (self.core.patterns.neurons - int(self.overlaps.max())) // 2

    def finish(self) -> Run:
        core, end = self.core, self.end()
        return Run(
            core.layout,
            self.schedule,
            np.array(self.states),
            self.start_energy,
            tuple(self.steps),
            end,
            self.sweeps(),
            0 if end == "settled" else self.period,
            *self.nearest(),
            np.array([confusion(core.patterns, self.states[i]) for i in (0, -1)]),
        )

    def _note(self, flips: Any, ties: Any) -> None:
        names = self.core.layout.names
        energy = self.core.energy(self.overlaps)
        self.steps.append(Transition(len(self.states), names(flips), names(ties), energy))

    def _close(self, state: Signs) -> None:
        # A repeat is a true cycle under any schedule here. Lockstep is one fixed map; and single updates
        # never come back to a state that they left, since a flip lowers the energy or obeys the tie rule.
        self.period = len(self.states) - self._seen.setdefault(state.tobytes(), len(self.states))
        self.states.append(state)


def trajectories(core: Core, states: Signs, schedule: Any, sweeps: int, seed: int) -> Iterator[Trajectory]:
    """Each state's run, of at most this many `sweeps`."""
    most, seed = whole_number(sweeps, "sweeps", 1), whole_number(seed, "seed")
    if isinstance(schedule, str) and schedule not in SCHEDULES:
        raise ExactError(
            f"schedule is {schedule!r}; give a list of neurons or one of: {', '.join(SCHEDULES)}"
        )
    if not isinstance(schedule, str):
        if not isinstance(schedule, Iterable) or not (order := [core.layout.index(n) for n in schedule]):
            raise ExactError(f"schedule is {schedule!r}; give a list of the neurons to update, in order")
        schedule = np.array(order)
    name = schedule if isinstance(schedule, str) else "listed"
    for span, overlaps in core.patterns.slices(states):
        batch = [Trajectory(core, name, state, o) for state, o in zip(states[span], overlaps, strict=True)]
        if name == "lockstep":
            _lockstep(core, batch, most)
        else:
            for run in batch:
                orders = _orders(schedule, core.patterns.neurons, seed)
                while not run.period and len(run.states) <= most:
                    run.sweep(next(orders))
        yield from batch


def _lockstep(core: Core, batch: list[Trajectory], most: int) -> None:
    while batch := [run for run in batch if not run.period and len(run.states) <= most]:
        states = np.array([run.states[-1] for run in batch])
        signs = core.signs_at(np.array([run.overlaps for run in batch]), states, slice(None))
        states = rule.decide(signs, states, core.tie)
        for run, *step in zip(batch, signs, states, core.patterns.overlaps(states), strict=True):
            run.lockstep(*step)


def _orders(schedule: Any, neurons: int, seed: int) -> Iterator[NDArray[np.intp]]:
    if not isinstance(schedule, str):
        return repeat(schedule)
    if schedule == "sequential":
        return repeat(np.arange(neurons))
    return map(np.random.default_rng(seed).permutation, repeat(neurons))
