"""A script as a CP-SAT model whose unknowns are the bits of the added memories and of the states.

CP-SAT works in 64-bit integers. Where F's values fit, the model is exact. Where they do not, they are
rounded, and there are two models: every solution of the cautious one is a plan, and every plan is a solution
of the generous one.
"""

import math
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from ortools.sat.python import cp_model

from exact.nets.hopfield import rule
from exact.nets.hopfield.cells import Signs
from exact.nets.hopfield.core import Core
from exact.nets.hopfield.numbers import ExpSum, split
from exact.nets.hopfield.script import Script

Bit: TypeAlias = Any
"""A literal of the model, or a bool that is already known. True is a hit."""


class OutOfTime(Exception):
    pass


class Table:
    """F at every overlap as integers, each within `error` of scale·F."""

    def __init__(self, core: Core, added: int) -> None:
        n = core.patterns.neurons
        room = 2**58 // ((n + 1) * (core.patterns.count + added) * 4)
        exact = {x: core.function(x) for x in range(-n, n + 1, 2)}
        if not isinstance(exact[n], ExpSum):
            self.scale = Fraction(math.lcm(*(value.denominator for value in exact.values())))
            if max(map(abs, exact.values())) * self.scale <= room:
                self.error, self._values = 0, {x: int(value * self.scale) for x, value in exact.items()}
                return
        parts = {x: split(value) for x, value in exact.items()}
        shift = min(room.bit_length() - 1, 40) - max(e for m, e in parts.values() if m)
        self.scale, self.error = Fraction(2) ** shift, 1
        self._values = {x: round(math.ldexp(m, max(e + shift, -2))) for x, (m, e) in parts.items()}

    def __call__(self, x: int) -> int:
        return self._values.get(x, 0)  # what lies beyond the last overlap cancels


class Model:
    def __init__(
        self,
        core: Core,
        start: Signs,
        script: Script,
        added: int,
        margin: Fraction,
        table: Table,
        cautious: bool,
    ) -> None:
        self._model, self._tie, self._n = cp_model.CpModel(), core.tie, core.patterns.neurons
        self._added = [[self._model.new_bool_var("") for _ in range(self._n)] for _ in range(added)]
        self._memories: list[list[Bit]] = [*(core.patterns.signs > 0).tolist(), *self._added]
        self._differs: dict[tuple[int, int], Bit] = {}
        overlaps = range(self._n, -self._n - 1, -2)
        self._weights = list(zip(*(rule.weights(table, o) for o in overlaps), strict=True))
        self._votes = [rule.vote(table, o - 1, 1) for o in overlaps[:-1]]
        # A field is a sum of two values of F for each memory, and no larger than `beyond`.
        error, beyond = (
            2 * len(self._memories) * table.error,
            len(self._memories) * max(map(abs, self._votes)),
        )
        least = min(math.ceil(margin * table.scale), beyond + 2 * error + 2)
        self._least = least if not error else max(least, 1) + error if cautious else least - 1 - error
        self._ties_matter = not error and not least
        self._follow(script, (start > 0).tolist())

    def solve(self, seconds: float) -> Signs | None:
        """The added memories of one solution, or None if there is none."""
        solver = cp_model.CpSolver()
        solver.parameters.max_time_in_seconds = max(seconds, 0)
        solver.parameters.num_workers = 1  # the same plan on every run
        status = solver.solve(self._model)
        if status == cp_model.MODEL_INVALID:
            raise RuntimeError(f"CP-SAT refused the model: {self._model.validate()}")
        if status == cp_model.UNKNOWN:
            raise OutOfTime
        if status == cp_model.INFEASIBLE:
            return None
        bits = [[solver.boolean_value(bit) for bit in memory] for memory in self._added]
        return np.where(bits, 1, -1).astype(np.int8).reshape(-1, self._n)

    def exclude(self, added: Signs) -> None:
        bits = (bit for memory in self._added for bit in memory)
        self._model.add_bool_or([_is(bit, -value) for bit, value in zip(bits, added.flat, strict=True)])

    def _follow(self, script: Script, start: list[Bit]) -> None:
        states, distances = [start], [self._distances(start)]
        # The added memories that the script does not name can stand in any order, so fix one.
        free = distances[0][max(script.named, len(self._memories) - len(self._added)) :]
        for nearer, farther in pairwise(free):
            self._model.add(nearer <= farther)
        for neuron in script.moves:
            state = list(states[-1])
            if neuron is None:
                state = [self._model.new_bool_var("") for _ in state]
                self._lockstep(states[-1], distances[-1], state)
                distances.append(self._distances(state))
            else:
                state[neuron] = self._model.new_bool_var("")
                distances.append(self._update(neuron, states[-1][neuron], distances[-1], state[neuron]))
            states.append(state)
        for time, neuron, value in script.values:
            self._model.add_bool_or([_is(states[time][neuron], value)])
        for time, memory in script.visits:
            self._model.add(distances[time][memory] == 0)
        for time in script.rests:
            self._lockstep(states[time], distances[time], states[time])
        for pattern in (self._memories[memory] for memory in script.held):
            self._lockstep(pattern, self._distances(pattern), pattern)
        self._events(script, states)

    def _events(self, script: Script, states: list[list[Bit]]) -> None:
        model, previous = self._model, 0
        for event in script.events:
            when, fires = model.new_int_var(1, event.by, ""), []
            for time in range(1, event.by + 1):
                if script.moves[time - 1] in (None, event.neuron):
                    before, after = states[time - 1], states[time]
                    turn = [_is(before[event.neuron], -event.value), _is(after[event.neuron], event.value)]
                    early, fire = model.new_bool_var(""), model.new_bool_var("")
                    model.add(when <= time).only_enforce_if([*turn, ~early])
                    model.add(previous + event.gap > time).only_enforce_if(early)
                    model.add(when == time).only_enforce_if(fire)
                    model.add_bool_and([*turn, *(_is(before[i], v) for i, v in event.once)]).only_enforce_if(
                        fire
                    )
                    fires.append(fire)
            model.add_exactly_one(fires)
            model.add(when >= previous + event.gap)
            previous = when

    def _differ(self, a: Bit, b: Bit) -> Bit:
        if isinstance(a, bool) or isinstance(b, bool):
            known, other = (a, b) if isinstance(a, bool) else (b, a)
            return _is(other, -1 if known else 1)
        if (key := (a.index, b.index)) not in self._differs:
            self._differs[key] = self._model.new_bool_var("")
            self._model.add_bool_xor([a, b, ~self._differs[key]])
        return self._differs[key]

    def _named(self, expression: Any, most: int) -> Any:
        if isinstance(expression, int):
            return expression
        variable = self._model.new_int_var(0, most, "")
        self._model.add(variable == expression)
        return variable

    def _distances(self, state: list[Bit]) -> list[Any]:
        return [self._named(sum(map(self._differ, memory, state)), self._n) for memory in self._memories]

    def _look_up(self, table: Any, distance: Any) -> Any:
        if isinstance(distance, int):
            return table[distance]
        value = self._model.new_int_var(min(table), max(table), "")
        self._model.add_element(distance, table, value)
        return value

    def _signed(self, bit: Bit, value: Any, table: Any) -> Any:
        """±value, where value is an entry of the table."""
        if isinstance(bit, bool) or isinstance(value, int):
            return value * (2 * bit - 1)
        most = max(map(abs, table))
        product = self._model.new_int_var(-most, most, "")
        self._model.add(product == value).only_enforce_if(bit)
        self._model.add(product == -value).only_enforce_if(~bit)
        return product

    def _update(self, i: int, old: Bit, distances: list[Any], new: Bit) -> list[Any]:
        """Gives the distances afterwards."""
        bits = [memory[i] for memory in self._memories]
        apart = [
            self._named(d - self._differ(bit, old), self._n - 1)
            for bit, d in zip(bits, distances, strict=True)
        ]
        votes = (self._look_up(self._votes, d) for d in apart)
        field = sum(self._signed(bit, vote, self._votes) for bit, vote in zip(bits, votes, strict=True))
        self._decide(lambda v: field, 1, old, new)
        return [self._named(d + self._differ(bit, new), self._n) for bit, d in zip(bits, apart, strict=True)]

    def _lockstep(self, state: list[Bit], distances: list[Any], after: list[Bit]) -> None:
        a, b = ([self._look_up(table, d) for d in distances] for table in self._weights)
        own = sum(b)
        for i, (old, new) in enumerate(zip(state, after, strict=True)):
            pull = sum(
                self._signed(m[i], w, self._weights[0]) for m, w in zip(self._memories, a, strict=True)
            )
            self._decide(lambda v, pull=pull: pull + v * own, 2, old, new)

    def _decide(self, field: Any, times: int, old: Bit, new: Bit) -> None:
        """`field(v)` is this many times the field of a neuron whose value is v."""
        for v in (-1, 1):
            for w in (-1, 1):
                case = [_is(old, v), _is(new, w)]
                if not any(bit is False for bit in case):
                    least = int(rule.decide(0, v, self._tie) != w) if self._ties_matter else self._least
                    self._model.add(w * field(v) >= times * least).only_enforce_if(case)


def _is(bit: Bit, value: int) -> Bit:
    """The bit that says that this one has this value of ±1."""
    return bit if value > 0 else not bit if isinstance(bit, bool) else ~bit
