"""A script as a CP-SAT model whose unknowns are the bits of the added memories and of the states.

CP-SAT works in 64-bit integers, so long values of F are cut into limbs and fields are compared with carries.
That is exact for every rational F. The exponential's values are rounded: a true tie is still a tie then, and
a `generous` model allows for the rounding, so that every plan is among its solutions.
"""

import math
import time
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from flint import arb
from ortools.sat.python import cp_model

from exact.hopfield import rule
from exact.hopfield.cells import Signs
from exact.hopfield.core import Core
from exact.hopfield.functions import Exponential, Function
from exact.hopfield.numbers import split
from exact.hopfield.script import Script
from exact.precision import working_precision

Bit: TypeAlias = Any
"""A literal of the model, or a bool that is already known. True is a hit."""

Limbs: TypeAlias = list[Any]
"""A number in base 2^LIMB, lowest first. Each is an int or a linear expression, of either sign."""

LIMB = 24
"""Small enough that the solver can multiply two of the model's coefficients in 64 bits."""


class OutOfTime(Exception):
    pass


def limbs_needed(function: Function, neurons: int) -> int:
    """Nearly, and without working out every value."""
    (_, high), (_, low) = split(function(neurons)), split(function(-neurons))
    return max(high - low + 64 if isinstance(function, Exponential) else high, 0) // LIMB + 1


class Table:
    """F at every overlap as integers, each within `error` of scale·F."""

    def __init__(self, function: Function, neurons: int) -> None:
        overlaps = range(-neurons, neurons + 1, 2)
        self.error = int(isinstance(function, Exponential))
        if isinstance(function, Exponential):
            shift = 64 - split(function(-neurons))[1]
            self.scale = 2**shift
            with working_precision(shift + split(function(neurons))[1] + 64):
                beta = arb(function.beta.numerator) / function.beta.denominator
                balls = [(beta * x).exp() * self.scale + 0.5 for x in overlaps]
                values = [int(ball.mid().floor().unique_fmpz()) for ball in balls]
        else:
            self.scale = math.lcm(*(function(x).denominator for x in overlaps))
            values = [int(function(x) * self.scale) for x in overlaps]
        self.largest = max(map(abs, values))
        self._values = dict(zip(overlaps, values, strict=True))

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
        generous: bool,
        stop: float,
    ) -> None:
        self._model, self._tie, self._n = cp_model.CpModel(), core.tie, core.patterns.neurons
        self._stop = stop
        self._added = [[self._model.new_bool_var("") for _ in range(self._n)] for _ in range(added)]
        self._memories: list[list[Bit]] = [*(core.patterns.signs > 0).tolist(), *self._added]
        self._differs: dict[tuple[int, int], Bit] = {}
        self._limbs = (4 * table.largest).bit_length() // LIMB + 1
        overlaps = range(self._n, -self._n - 1, -2)
        self._a, self._b = map(self._cut, zip(*(rule.weights(table, o) for o in overlaps), strict=True))
        self._votes = self._cut([rule.vote(table, o - 1, 1) for o in overlaps[:-1]])
        terms = 2 * len(self._memories)  # a field is a sum of this many values of F
        least = min(math.ceil(margin * table.scale), terms * (table.largest + table.error) + 1)
        self._least = least - terms * table.error if generous else least or None
        self._follow(script, (start > 0).tolist())

    def solve(self) -> Signs | None:
        """The added memories of one solution, or None if there is none.

        A solution gets replayed, but "none" cannot be, and CP-SAT 9.15's presolve has called a model with
        32-bit limbs infeasible when it was not. So that answer must come again without presolve.
        """
        for presolve in (True, False):
            solver = cp_model.CpSolver()
            solver.parameters.max_time_in_seconds = self._seconds_left()
            solver.parameters.num_workers = 1  # the same plan on every run
            solver.parameters.cp_model_presolve = presolve
            # The model is mostly XORs and look-ups, where relaxations and probing cost more than they find.
            solver.parameters.linearization_level = solver.parameters.cp_model_probing_level = 0
            status = solver.solve(self._model)
            if status == cp_model.MODEL_INVALID:
                raise RuntimeError(f"CP-SAT refused the model: {self._model.validate()}")
            if status == cp_model.UNKNOWN:
                raise OutOfTime
            if status != cp_model.INFEASIBLE:
                bits = [[solver.boolean_value(bit) for bit in memory] for memory in self._added]
                return np.where(bits, 1, -1).astype(np.int8).reshape(-1, self._n)
        return None

    def exclude(self, added: Signs) -> None:
        bits = (bit for memory in self._added for bit in memory)
        self._model.add_bool_or(list(map(_is, bits, (-added).ravel().tolist())))

    def _seconds_left(self) -> float:
        if (left := self._stop - time.monotonic()) <= 0:
            raise OutOfTime
        return left

    def _follow(self, script: Script, start: list[Bit]) -> None:
        states, distances = [start], [self._distances(start)]
        # The added memories that the script does not name can stand in any order, so fix one.
        free = distances[0][max(script.named, len(self._memories) - len(self._added)) :]
        for nearer, farther in pairwise(free):
            self._model.add(nearer <= farther)
        # So can the neurons that it does not name and that start alike in the state and every given memory.
        alike: dict[tuple[Bit, ...], Any] = {}
        for i in sorted(set(range(self._n)) - script.neurons):
            kind = (start[i], *(memory[i] for memory in self._memories[: -len(self._added)]))
            bits = sum(memory[i] * 2**place for place, memory in enumerate(self._added[:16]))
            if kind in alike:
                self._model.add(alike[kind] <= bits)
            alike[kind] = bits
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
        for t, neuron, value in script.values:
            self._model.add_bool_or([_is(states[t][neuron], value)])
        for t, memory in script.visits:
            self._model.add(distances[t][memory] == 0)
        for t in script.rests:
            self._lockstep(states[t], distances[t], states[t])
        for pattern in (self._memories[memory] for memory in script.held):
            self._lockstep(pattern, self._distances(pattern), pattern)
        self._events(script, states)

    def _events(self, script: Script, states: list[list[Bit]]) -> None:
        model, previous = self._model, 0
        for event in script.events:
            when, fires = model.new_int_var(1, event.by, ""), []
            for t in range(1, event.by + 1):
                if script.moves[t - 1] in (None, event.neuron):
                    before, after = states[t - 1], states[t]
                    turn = [_is(before[event.neuron], -event.value), _is(after[event.neuron], event.value)]
                    early, fire = model.new_bool_var(""), model.new_bool_var("")
                    model.add(when <= t).only_enforce_if([*turn, ~early])
                    model.add(previous + event.gap > t).only_enforce_if(early)
                    model.add(when == t).only_enforce_if(fire)
                    conditions = [_is(before[i], v) for i, v in event.once]
                    model.add_bool_and(turn + conditions).only_enforce_if(fire)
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

    def _cut(self, values: Sequence[int]) -> list[list[int]]:
        """A table for each limb. The last limb takes all that is left."""
        sizes, tables = [abs(value) for value in values], []
        for left in reversed(range(self._limbs)):
            parts = (size % 2**LIMB if left else size for size in sizes)
            tables.append([part if value > 0 else -part for part, value in zip(parts, values, strict=True)])
            sizes = [size >> LIMB for size in sizes]
        return tables

    def _look_up(self, tables: list[list[int]], distance: Any) -> Limbs:
        if isinstance(distance, int):
            return [table[distance] for table in tables]
        limbs = [self._model.new_int_var(min(table), max(table), "") for table in tables]
        for table, limb in zip(tables, limbs, strict=True):
            self._model.add_element(distance, table, limb)
        return limbs

    def _signed(self, bit: Bit, value: Any) -> Any:
        """±value, for one limb."""
        if isinstance(bit, bool) or isinstance(value, int):
            return value * (2 * bit - 1)
        product = self._model.new_int_var(-(2**LIMB), 2**LIMB, "")
        self._model.add(product == value).only_enforce_if(bit)
        self._model.add(product == -value).only_enforce_if(~bit)
        return product

    def _pull(self, i: int, weights: list[Limbs]) -> Limbs:
        """Σ ξ_i·weight over the memories."""
        bits = [memory[i] for memory in self._memories]
        return [sum(map(self._signed, bits, limb)) for limb in zip(*weights, strict=True)]

    def _update(self, i: int, old: Bit, distances: list[Any], new: Bit) -> list[Any]:
        """Gives the distances afterwards."""
        pairs = zip(self._memories, distances, strict=True)
        apart = [self._named(d - self._differ(memory[i], old), self._n - 1) for memory, d in pairs]
        field = self._pull(i, [self._look_up(self._votes, d) for d in apart])
        self._decide(lambda v: field, 1, old, new)
        pairs = zip(self._memories, apart, strict=True)
        return [self._named(d + self._differ(memory[i], new), self._n) for memory, d in pairs]

    def _lockstep(self, state: list[Bit], distances: list[Any], after: list[Bit]) -> None:
        a, b = ([self._look_up(tables, d) for d in distances] for tables in (self._a, self._b))
        own = [sum(limb) for limb in zip(*b, strict=True)]
        for i, (old, new) in enumerate(zip(state, after, strict=True)):
            pairs = list(zip(self._pull(i, a), own, strict=True))
            fields = {v: [pull + v * weight for pull, weight in pairs] for v in (-1, 1)}
            self._decide(fields.__getitem__, 2, old, new)

    def _decide(self, field: Callable[[int], Limbs], times: int, old: Bit, new: Bit) -> None:
        """`field(v)` is this many times the field of a neuron whose value is v."""
        self._seconds_left()  # a large model takes long to build
        most = 4 * len(self._memories) + 4
        carries = [self._model.new_int_var(-most, most, "") for _ in range(self._limbs - 1)]
        for v, w in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
            case = [_is(old, v), _is(new, w)]
            if any(bit is False for bit in case):
                continue
            least = int(rule.decide(0, v, self._tie) != w) if self._least is None else self._least
            # A number is at least 0 exactly if some carries make each limb, plus its carry in, cover its
            # carry out, with none out of the last.
            rows = zip(field(v), self._cut([times * least]), [0, *carries], [*carries, 0], strict=True)
            for limb, (bound,), carry_in, carry_out in rows:
                self._model.add(w * limb - bound + carry_in >= carry_out * 2**LIMB).only_enforce_if(case)


def _is(bit: Bit, value: int) -> Bit:
    """The bit that says that this one has this value of ±1."""
    return bit if value > 0 else not bit if isinstance(bit, bool) else ~bit
