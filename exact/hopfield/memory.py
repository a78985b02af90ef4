"""`Hopfield`: users' patterns in, exact decisions out, in the shape and kind that were given."""

import copy
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from exact.arguments import whole_number
from exact.errors import ExactError
from exact.floats import Floats
from exact.frozen import Frozen
from exact.hopfield import rule
from exact.hopfield.cells import Cells, Signs
from exact.hopfield.core import Core
from exact.hopfield.explain import Row, Update, explain, roc
from exact.hopfield.functions import Power, function_of, rational
from exact.hopfield.layout import Neuron
from exact.hopfield.patterns import Patterns
from exact.hopfield.planner import Plan, extended, plan
from exact.hopfield.rounded import RoundedUpdate, compare, decisions
from exact.hopfield.runs import trajectories
from exact.hopfield.stability import (
    LowestDegree,
    Stability,
    capacity,
    capacity_curve,
    lowest_degree,
    stability,
)

if TYPE_CHECKING:
    from exact.hopfield.continuous import Continuous
    from exact.nets.net import Net


class Hopfield(Frozen):
    """A dense associative memory. Neuron i becomes the sign of Σ F(X + ξ_i) − F(X − ξ_i) over the
    memories ξ, where X is a memory's overlap with the state at the other neurons.

    `function` is "rectified" (max(x, 0)^degree), "polynomial" (x^degree), "exponential" (e^(beta·x)) or
    your own from an int to a number. The degree is 3 and beta 1 unless given. A field of 0 is a tie, and the
    neuron then follows `tie`: "hit", "miss" or "keep".

    Cells are `hit` and `miss`; left out, they are 1 and −1, 1 and 0, or True and False, as the memories are.
    With the predicate `is_hit`, cells are any objects, and `hit` and `miss` may be functions of the old one.

    A method that takes a state also takes a batch of them, unless it says "one state".
    """

    _reserved = ("memories", "degree", "hit", "miss", "function", "beta", "tie", "is_hit")

    def __init__(
        self,
        memories: object,
        degree: int | None = None,
        hit: object = None,
        miss: object = None,
        *,
        function: str | Callable[[int], object] = "rectified",
        beta: object = None,
        tie: rule.Tie = "hit",
        is_hit: Callable[[Any], object] | None = None,
    ) -> None:
        if tie not in rule.TIES:
            raise ExactError(f"tie is {tie!r}; give one of: {', '.join(rule.TIES)}")
        self.cells = Cells(memories, hit, miss, is_hit)
        patterns = Patterns(self.cells.memories, self.cells.layout)
        self.core = Core(patterns, function_of(function, degree, beta), tie)

    @staticmethod
    def continuous(memories: object, beta: object = 1) -> "Continuous":
        """The memory over real numbers, as a `Net`: step(state) = softmax(beta·memories·state)·memories."""
        from exact.hopfield.continuous import Continuous

        return Continuous(memories, beta)

    capacity_curve = staticmethod(capacity_curve)

    def __len__(self) -> int:
        return self.core.patterns.count

    def __repr__(self) -> str:
        formula = self.core.function.formula
        return f"<Hopfield: {len(self)} memories of {self.neurons} neurons, F(x) = {formula}>"

    @property
    def neurons(self) -> int:
        return self.core.patterns.neurons

    def step(self, state: object, floats: Floats | str | None = None) -> Any:
        """Updates all neurons at once: exactly, or as a float recipe computes the published formula."""
        states, single = self.cells.read(state)
        if floats is None:
            after = rule.decide(self.core.signs(states), states, self.core.tie)
        else:
            after = decisions(self.core, states, floats)
        return self.cells.write(state, after, single)

    def update(self, state: object, neuron: Neuron) -> Any:
        """Updates one neuron, and returns the new state."""
        (states, single), i = self.cells.read(state), self.core.layout.index(neuron)
        after = np.zeros_like(states)
        for span, overlaps in self.core.patterns.slices(states):
            signs = self.core.signs_at(overlaps, states[span], slice(i, i + 1))
            after[span, i] = rule.decide(signs[:, 0], states[span, i], self.core.tie)
        return self.cells.write(state, after, single)

    def complete(self, cue: object, unknown: object = "?") -> Any:
        """Decides every `unknown` cell at once, by its field from the known cells, which stay as they are."""
        cues, single = self.cells.read_cues(cue, unknown)
        return self.cells.write(cue, self.core.completed(cues) * (cues == 0), single)

    def ties(self, state: object) -> Any:
        """The neurons whose field is exactly 0."""
        states, single = self.cells.read(state)
        ties = [self.core.layout.names(np.flatnonzero(signs == 0)) for signs in self.core.signs(states)]
        return ties[0] if single else ties

    def energy(self, state: object) -> Any:
        """−Σ F(overlap): an int, a Fraction, or for the exponential an `ExpSum`."""
        states, single = self.cells.read(state)
        slices = self.core.patterns.slices(states)
        energies = [self.core.energy(o) for _, overlaps in slices for o in overlaps]
        return energies[0] if single else energies

    def run(
        self, state: object, schedule: str | Iterable[Neuron] = "lockstep", sweeps: int = 1000, seed: int = 0
    ) -> Any:
        """A `Run` to a fixed point or a cycle, in at most this many `sweeps`.

        The schedule is "lockstep", or one neuron at a time: "sequential" (reading order), "random" (a new
        seeded order each sweep) or a list of neurons.
        """
        states, single = self.cells.read(state)
        runs = [run.finish() for run in trajectories(self.core, states, schedule, sweeps, seed)]
        return runs[0] if single else runs

    def recall(
        self, state: object, schedule: str | Iterable[Neuron] = "lockstep", sweeps: int = 1000, seed: int = 0
    ) -> Any:
        """The last state of `run`, which also says whether that is a fixed point."""
        states, single = self.cells.read(state)
        found = trajectories(self.core, states, schedule, sweeps, seed)
        last = np.array([run.states[-1] for run in found], np.int8).reshape(-1, self.neurons)
        return self.cells.write(state, last, single)

    def roc(self, state: object, neuron: Neuron) -> tuple[Row, ...]:
        """For one state, a row for each memory: `.tp .fp .tn .fn` over the other neurons, `.xi .x .y`."""
        return roc(self.core, self._one(state), self.core.layout.index(neuron))

    def explain(self, state: object, neuron: Neuron) -> Update:
        """For one state: the ROC table, the exact field and margin, and the memories that decide."""
        return explain(self.core, self._one(state), self.core.layout.index(neuron))

    def capacity(self) -> int:
        """How many random memories the formula allows for these neurons at this degree."""
        if not isinstance(self.core.function, Power):
            raise ExactError("the capacity formula is for polynomials; measure this memory with stability()")
        return capacity(self.neurons, self.core.function.degree)

    def stability(self) -> Stability:
        """Which memories are fixed points and by what margin, with `lowest_degree` and the capacity."""
        return stability(self.core)

    def lowest_degree(self) -> LowestDegree:
        """The lowest degree that holds every memory strictly, or the pair that prevents any from doing so."""
        return lowest_degree(self.core)

    def to_net(self) -> "Net":
        """The network from a flat state of ±1 to the fields. Its value "overlaps" is the hidden layer."""
        from exact.hopfield.network import graph_of
        from exact.nets.net import Net

        return Net(graph_of(self.core))

    def fields(self, state: object) -> Any:
        """Every field in reading order: an exact array, or for the exponential an enclosure."""
        return self.to_net().forward(self.signs(state))

    def compare(self, state: object, floats: Floats | str) -> RoundedUpdate:
        """The neurons that a lockstep update decides otherwise under a float recipe, and why."""
        return compare(self.core, self.cells.read(state)[0], floats)

    def plan(
        self,
        start: object,
        script: str,
        *,
        most: int = 3,
        margin: object = 0,
        time_limit: float = 60,
        steps: int = 4,
    ) -> Plan:
        """The fewest added memories, up to `most`, that make a script happen from one state.

        Every field on the way must be at least `margin` in size, so a positive margin rules out ties.
        A script without moves gets `steps` lockstep updates.
        """
        if not isinstance(script, str):
            raise ExactError(f'script is a {type(script).__name__}; give text, such as "(0,4) comes on"')
        if (least := Fraction(rational(margin, "margin"))) < 0:
            raise ExactError("margin is negative; give 0 to allow ties, or more to rule them out")
        if not isinstance(time_limit, int | float) or not time_limit >= 0:
            raise ExactError(f"time_limit is {time_limit!r}; give a number of seconds, 0 or more")
        most, steps = whole_number(most, "most"), whole_number(steps, "steps", 1)
        return plan(self.core, self._one(start), script, most, least, time_limit, steps)

    def extended(self, plan: Plan) -> "Hopfield":
        """This memory with a plan's additions."""
        if not plan or plan.layout != self.core.layout:
            raise ExactError(
                f"this plan ({plan.status}) has no additions for this memory; give one that was found for it"
            )
        memory = copy.copy(self)
        vars(memory)["core"] = extended(self.core, plan.additions)
        return memory

    def signs(self, state: object) -> Signs:
        """A state as a flat array of ±1, as records hold it."""
        states, single = self.cells.read(state)
        return states[0] if single else states

    def written(self, signs: object) -> Any:
        """Undoes `signs`: a pattern in the shape and kind of memory 0, or a list of them."""
        rows = np.asarray(signs)
        if rows.ndim not in (1, 2) or rows.shape[-1] != self.neurons or not np.isin(rows, (-1, 1)).all():
            raise ExactError(
                f"signs has shape {rows.shape}; give rows of {self.neurons} values, each 1 or -1"
            )
        batch = np.atleast_2d(rows).astype(np.int8)
        patterns = [self.cells.write(self.cells.first, row, True) for row in batch]
        return patterns[0] if rows.ndim == 1 else patterns

    def _one(self, state: object) -> Signs:
        states, single = self.cells.read(state)
        if not single:
            raise ExactError(f"this is a batch of {len(states)} states; give one state")
        return np.asarray(states[0])
