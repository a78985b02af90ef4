"""Exact runs of a whole graph, whose enclosures refine themselves from the inputs and keep nothing between.

A deep network loses bits at every layer. A run that becomes too wide stops there, and the next has as many
spare bits as that rate of loss would take by the end. Those choices affect the time only, never a bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from exact.arithmetic import Arithmetic, Value
from exact.errors import UndecidedError
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph
from exact.nets.infinities import Extended
from exact.rational import Enclosure, Rationals, bounds
from exact.rational.balls import Ball
from exact.rational.enclosure import MOST_PRECISION, PRECISION, Bounds, Derivation

SHORTEST_JUMP, LONGEST_JUMP = 1.25, 16
"""The factors by which one estimate may raise the precision."""


def replayable(graph: Graph, inputs: Mapping[str, Value], arithmetic: Arithmetic) -> list[Value]:
    """`evaluate`, in the memory of the values that are alive at one time."""
    if not isinstance(arithmetic, Rationals):
        return evaluate(graph, inputs, arithmetic)
    runs = _Runs(graph, inputs, arithmetic)
    return [
        Enclosure(y.lower, y.upper, arithmetic.precision, Derivation(partial(runs.again, i), ()))
        if isinstance(y, Enclosure)
        else y
        for i, y in enumerate(runs.outputs(arithmetic.precision))
    ]


class _Runs:
    def __init__(self, graph: Graph, inputs: Mapping[str, Value], arithmetic: Rationals) -> None:
        self.graph, self.inputs, self.arithmetic = graph, inputs, arithmetic
        self.spare = 0
        """The bits that the graph is expected to lose."""
        self.latest: tuple[int, list[Value]] = (0, [])
        """A precision and its outputs, where there are several to share one run."""

    def again(self, output: int, precision: int) -> Bounds:
        reached, outputs = self.latest
        if reached < precision:
            outputs = self.outputs(precision)
            if len(outputs) > 1:
                self.latest = precision, outputs
        return bounds(outputs[output])

    def outputs(self, precision: int) -> list[Value]:
        while True:
            bits, progress = precision + self.spare, _Progress(len(self.graph.nodes))
            for value in (*self.inputs.values(), *self.graph.constants.values()):
                if isinstance(finite := value.finite if isinstance(value, Extended) else value, Enclosure):
                    finite.refine(bits)
            arithmetic = replace(self.arithmetic, precision=bits, refines=False)
            try:
                return evaluate(self.graph, self.inputs, arithmetic, progress.note)
            except UndecidedError:
                if bits >= MOST_PRECISION:
                    raise
                self.spare = min(progress.needed(bits), MOST_PRECISION) - precision


@dataclass
class _Progress:
    """How far a run came."""

    left: int
    inexact: int = 0
    last: Enclosure | None = None

    def note(self, result: Value) -> None:
        self.left -= 1
        if isinstance(result, Enclosure):
            self.inexact, self.last = self.inexact + 1, result

    def needed(self, bits: int) -> int:
        """The bits for the next run, given that this many ran out here."""
        if self.last is None or Ball.of(bounds(self.last)).accuracy > bits // 2:
            return 2 * bits  # a close call, and no steady loss
        stretch = (self.inexact + self.left) / self.inexact
        return int(bits * min(max(stretch, SHORTEST_JUMP), LONGEST_JUMP)) + PRECISION
