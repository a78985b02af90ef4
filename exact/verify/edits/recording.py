"""The arithmetic that writes a tape, and the run of a graph under it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Move, Value
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node
from exact.nets.operators.operands import is_discrete
from exact.verify.bounds.honest import typed_kernel
from exact.verify.bounds.interval import rounded
from exact.verify.edits.tape import PLAIN, Step, Tape, ancestors


@dataclass(frozen=True, eq=False)
class Recorded:
    """A value of the arithmetic that records."""

    recorder: "Recorder"
    index: int
    shape: tuple[int, ...]

    def settled(self) -> Doubles:
        return self.recorder.values[self.index]

    def specials(self) -> Doubles:
        return np.where(np.isfinite(self.settled()), 0.0, self.settled())

    def arrange(self, move: Move) -> "Recorded":
        return self.recorder.step("move", self, option=move)


def _recorded(op: str) -> Any:
    """The method of this name, which only records its step."""
    return lambda self, *operands: self.step(op, *operands)


class Recorder(Arithmetic):
    def __init__(self, floats: Floats) -> None:
        self.steps: list[Step] = []
        self.values: list[Doubles] = []
        self.node: Node | None = None
        self.floats = floats

    @property
    def holds_infinities(self) -> bool:
        return True

    def _kept(self, step: Step, value: Doubles) -> Recorded:
        self.steps.append(step)
        self.values.append(value)
        return Recorded(self, len(self.steps) - 1, value.shape)

    def lift(self, values: object, name: str = "") -> Recorded:
        if isinstance(values, Recorded):
            return values
        return self._kept(Step("leaf", (), self.node, self.floats, name), rounded(values, "float64"))

    def step(self, op: str, *operands: Value, option: Any = None) -> Recorded:
        indices = tuple(self.lift(x).index for x in operands if x is not None)
        step = Step(op, indices, self.node, self.floats, option)
        return self._kept(step, step.run(*(self.values[i] for i in indices)))

    def store(self, x: Value) -> Recorded:
        recorded = self.lift(x)
        step = self.steps[recorded.index]
        while step.op in ("move", "negate") and step.node is self.node:
            step = self.steps[step.operands[0]]
        step.stored |= step.node is self.node
        return recorded

    def cast_value(self, x: Value) -> Recorded:
        return self.store(self.step("cast", x))

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Recorded:
        return self.store(self.step("dot", x, w, bias))

    sum, prefix_sums, greatest = map(_recorded, ("sum", "prefix_sums", "greatest"))
    add, negate, maximum = map(_recorded, ("add", "negate", "maximum"))
    multiply, square, divide = map(_recorded, ("multiply", "square", "divide"))

    def power(self, base: Value, exponent: Value) -> Recorded:
        power = self.lift(exponent).settled()
        squares = power.size == 1 and power.item() == 2
        return self.step("square", base) if squares else self.step("power", base, exponent)

    def apply(self, function: str, x: Value) -> Recorded:
        return self.step("apply", x, option=function)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        return PLAIN.argmax(self.lift(x).settled())

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Recorded:
        return self.step("select", a, b, option=condition)

    def join(self, parts: Sequence[Value], axis: int) -> Recorded:
        return self.step("join", *parts, option=axis)


def record(graph: Graph, leaves: Mapping[str, NDArray[Any]], floats: Floats) -> Tape:
    """`leaves` has the inputs, with their sample axis, and the constants. `floats` is for the main format."""
    recorder, recipes = Recorder(floats), {"": floats}

    def enter(node: Node | None, own: str) -> None:
        if own not in recipes:
            recipes[own] = typed_kernel(floats, own)
        recorder.node, recorder.floats = node, recipes[own]

    values: dict[str, Value] = {}
    for name in (*graph.inputs, *graph.constants):
        enter(None, graph.own_format(name))
        values[name] = leaves[name] if is_discrete(leaves[name]) else recorder.lift(leaves[name], name)
    for node in graph.nodes:
        enter(node, graph.working_format(node))
        if graph.discrete.issuperset(node.outputs) or node.op == "Mod":
            plain = {name: plain_value(values[name]) for name in node.inputs if name}
            results = apply(node, plain, graph.constants, PLAIN)
        else:
            results = apply(node, values, graph.constants, recorder)
        for name, result in zip(node.outputs, results, strict=True):
            values[name] = result if is_discrete(result) else recorder.lift(result)
    if is_discrete(output := values[graph.outputs[0]]):
        raise ExactError("its output is no real number, so it has no rounding to judge")
    return _needed(recorder, output.index, graph.inputs)


def plain_value(value: Value) -> Value:
    return value.settled() if isinstance(value, Recorded) else value


def _needed(recorder: Recorder, last: int, inputs: Iterable[str]) -> Tape:
    places = {old: new for new, old in enumerate(sorted(ancestors(recorder.steps, last)))}
    for old in places:
        recorder.steps[old].operands = tuple(places[j] for j in recorder.steps[old].operands)
    tape = Tape([recorder.steps[i] for i in places], [recorder.values[i] for i in places], frozenset(inputs))
    recorder.values.clear()  # the recorded values refer to the recorder, and moves may hold on to them
    return tape
