"""A float64 run of a graph, kept as the protocol's steps, each with the node that it came from.

Steps reach inside fused operators. Decisions (comparisons, orderings, indices) are not steps: a tape keeps
those that its run took.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from exact.arithmetic import Arithmetic, Doubles, Value, arrange
from exact.floats import Floats
from exact.formats import Format
from exact.nets.graph import Node
from exact.verify.reference import Reference, narrowest

PLAIN = Reference()
SUMS = frozenset({"dot", "sum", "prefix_sums"})
ROUNDING = SUMS | {"add", "multiply", "square", "divide", "power", "apply", "cast"}
"""The steps whose results need not fit a format, though their operands do."""


@dataclass(eq=False)
class Step:
    op: str
    """A method of the arithmetic, or "leaf", "move" or "cast"."""
    operands: tuple[int, ...]
    node: Node | None
    floats: Floats
    """The recipe that the reference allows here."""
    option: Any = None
    """A leaf's name, a move, a function's name, a selection's condition or a join's axis."""
    stored: bool = False
    """Whether it is an operator's result, which even fused operators round."""
    memo: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def format(self) -> Format:
        return narrowest(self.floats)

    @property
    def function(self) -> str:
        return str(self.option) if self.op == "apply" else ""

    def run(self, *operands: Doubles) -> Doubles:
        return np.asarray(self.under(PLAIN, *operands))

    def under(self, arithmetic: Arithmetic, *operands: Value) -> Value:
        if self.op == "move":
            return arrange(operands[0], self.option)
        if self.op == "cast":
            return operands[0]
        if self.op == "join":
            return arithmetic.join(operands, self.option)
        options = () if self.option is None else (self.option,)
        return getattr(arithmetic, self.op)(*options, *operands)


def ancestors(steps: Sequence[Step], last: int, first: int = 0) -> set[int]:
    """A step and those that it needs. The search ends at `first`."""
    needed = {last}
    for i in range(last, first, -1):
        if i in needed:
            needed.update(steps[i].operands)
    return needed


@dataclass
class Call:
    """One step as it is run again, for a change to read."""

    step: Step
    operands: list[Doubles]
    recorded: Doubles | None
    """Its result, if no operand has changed."""
    number: float = 0.0
    """The edit's fitted number, if it has one."""

    @cached_property
    def value(self) -> Doubles:
        return self.step.run(*self.operands) if self.recorded is None else self.recorded

    def given(self, place: int, operand: Doubles | float) -> Doubles:
        """The result with another operand in this place."""
        return self.step.run(*self.operands[:place], np.asarray(operand), *self.operands[place + 1 :])


Change: TypeAlias = Callable[[Call], Doubles]


@dataclass(frozen=True, eq=False)
class Tape:
    """The last step is the output, and needs every other."""

    steps: Sequence[Step]
    values: Sequence[Doubles]
    inputs: frozenset[str]
    """The names of the leaves that are the graph's inputs."""

    @property
    def output(self) -> Doubles:
        return self.values[-1].ravel()

    def call(self, i: int, number: float = 0.0) -> Call:
        return Call(self.steps[i], [self.values[j] for j in self.steps[i].operands], self.values[i], number)

    def edited(self, changes: Mapping[int, Change], number: float = 0.0) -> "Tape":
        """Only the steps that the changes reach are run again."""
        values, reached = list(self.values), set[int]()
        for i in range(min(changes, default=len(values)), len(values)):
            step = self.steps[i]
            moved = not reached.isdisjoint(step.operands)
            if moved or i in changes:
                call = Call(step, [values[j] for j in step.operands], None if moved else values[i], number)
                result = np.asarray(changes[i](call) if i in changes else call.value)
                same_shape = result.shape == values[i].shape
                values[i] = result if same_shape else np.broadcast_to(result, values[i].shape)
                reached.add(i)
        return replace(self, values=values)

    def source(self, i: int) -> int:
        """The step whose result this one only moves, casts or negates."""
        while self.steps[i].op in ("move", "cast", "negate"):
            (i,) = self.steps[i].operands
        return i

    @cached_property
    def readers(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.steps]
        for i, step in enumerate(self.steps):
            for j in step.operands:
                found[j].append(i)
        return found

    @cached_property
    def given(self) -> list[bool]:
        """For each step, whether it is a leaf, or a leaf that was only moved."""
        found: list[bool] = []
        for step in self.steps:
            found.append(step.op == "leaf" or (step.op == "move" and found[step.operands[0]]))
        return found

    @cached_property
    def varies(self) -> list[bool]:
        """For each step, whether it depends on an array that is an input."""
        found: list[bool] = []
        for step, value in zip(self.steps, self.values, strict=True):
            own = step.op == "leaf" and step.option in self.inputs and value.size > 1
            found.append(own or any(found[j] for j in step.operands))
        return found

    @cached_property
    def live(self) -> list[bool]:
        """For each step, whether its gradient is kept: a given value's only if a pointwise step reads it."""

        def enters(i: int) -> bool:
            readers = [self.steps[j] for j in self.readers[i] if not self.given[j]]
            return any(step.op != "dot" or i not in step.operands[:2] for step in readers)

        return [not given or enters(i) or not self.readers[i] for i, given in enumerate(self.given)]

    @cached_property
    def numbers(self) -> set[float]:
        """The magnitudes of its scalar constants."""
        pairs = zip(self.steps, self.values, strict=True)
        return {abs(value.item()) for step, value in pairs if step.op == "leaf" and value.size == 1}

    @cached_property
    def sums(self) -> list[int]:
        return [i for i, step in enumerate(self.steps) if step.op in ("dot", "sum")]

    def bias_place(self, i: int) -> int | None:
        """Which operand of a step is a given vector that is added to every row."""
        step = self.steps[i]
        if step.op == "dot":
            return 2 if len(step.operands) == 3 else None
        for place, j in enumerate(step.operands if step.op == "add" else ()):
            other, own = step.operands[1 - place], self.values[j]
            vector = 1 < own.size == max(own.shape, default=0) and self.steps[self.source(j)].op == "leaf"
            if vector and not self.given[other] and self.values[other].size == self.values[i].size:
                return place
        return None

    def is_last(self, i: int) -> bool:
        """Whether the output is its result, but for moves and casts."""
        return self.source(i) == self.source(len(self.steps) - 1)

    @cached_property
    def least_precision(self) -> int:
        return min((step.format.precision for step in self.steps if step.op in ROUNDING), default=53)

    @cached_property
    def precision_after(self) -> list[int]:
        """For each step, the least precision that the reference allows from there to its last cast."""
        found = [64] * len(self.steps)
        for i, step in reversed(list(enumerate(self.steps))):
            rounds = step.op in ROUNDING and not (step.op == "cast" and self.is_last(i))
            found[i] = min([step.format.precision if rounds else 64, *(found[j] for j in self.readers[i])])
        return found

    @cached_property
    def widest(self) -> int:
        return max(value.size for value, live in zip(self.values, self.live, strict=True) if live) or 1

    @cached_property
    def work(self) -> int:
        """About the cost of one run, in elements."""
        pairs = zip(self.steps, self.values, self.given, strict=True)
        return 1 + sum(
            2**10 + value.size * (1 + self._terms(step) // 32) for step, value, given in pairs if not given
        )

    def _terms(self, step: Step) -> int:
        return self.values[step.operands[0]].shape[-1] if step.op == "dot" else 0
