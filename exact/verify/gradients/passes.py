"""The tape of a graph, and the reverse pass over it: on numbers, or on traced arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Value
from exact.capture.numpy.graphs import call
from exact.capture.numpy.trace import Untraceable
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended
from exact.nets.operators.guard import CONDITION
from exact.nets.operators.operands import is_discrete
from exact.verify.bounds.interval import rounded
from exact.verify.edits.recording import Recorded, Recorder, plain_value
from exact.verify.edits.slopes import Backward
from exact.verify.edits.tape import PLAIN

_SHIFTED = ("Softmax", "LogSoftmax", "ReduceLogSumExp", "Attention")
"""The maximum that each of these subtracts does not change its result."""
_SIDE = Node("Sign", ("x",), ("y",), {"kink": 1})
RESULT = Node("Identity", ("x",), ("y",), name="exact.gradient")
"""The last step of each traced gradient, by which a graph shows that it holds one."""


class Recording(Recorder):
    """The steps of a run on an example. Constants stay exact beside their floats."""

    greatest = prefix_sums = None  # so they are taken as maxima and sums of two

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph, examples: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(Floats("float64"))
        self.graph, self.leaves = graph, dict[int, Value]()
        self.moving = set(graph.inputs)
        """The graph's values that depend on an input."""
        self.choosing: Node | None = None
        """A node whose steps are those for this example only."""
        self.equalities: set[str] = set()
        """Of values with a slope. A guard on one stands for a number that Python read."""
        self.infinite = any(isinstance(x, Extended) for x in graph.constants.values())
        self.named: dict[str, Value] = dict(graph.constants)
        for name, x in examples.items():
            self.named[name] = x[None] if is_discrete(x) else self.lift(x[None])
        self.varying = {x.index for x in self.named.values() if isinstance(x, Recorded)}
        """The steps that may have a slope."""
        for node in graph.nodes:
            self._run(node)

    def _run(self, node: Node) -> None:
        self.node, graph = node, self.graph
        given = {name: self.named[name] for name in node.inputs if name}
        varies = any(isinstance(x, Recorded) and x.index in self.varying for x in given.values())
        if self.moving.intersection(given) and not node.operator.measures:
            self.moving.update(node.outputs)
        if node.op == "Equal" and varies:
            self.equalities.update(node.outputs)
        reads = node.attributes.get("reads")
        if node.op == "Guard" and node.inputs[1] in self.equalities and reads != CONDITION:
            raise Untraceable(f"differentiates a function that reads {reads}; keep to operations on arrays")
        if node.op == "Sign" or graph.discrete.issuperset(node.outputs):
            results = apply(node, {n: plain_value(x) for n, x in given.items()}, graph.constants, PLAIN)
        elif varies and node.op in ("Mod", "Range"):
            raise Untraceable(f"differentiates {node.op}, which has no rule; write it with floor")
        else:
            results = apply(node, self.named, graph.constants, self)
            steered = self.moving & graph.discrete & given.keys() and node.op not in ("Where", "Guard")
            overflows = node.op in _SHIFTED and not self.infinite and np.isinf(plain_value(results[0])).any()
            self.choosing = node if varies and (steered or overflows) else self.choosing
        if node.op == "Sign" or self.moving.intersection(node.outputs):  # a constant that is chosen, too
            results = tuple(y if is_discrete(y) else self.lift(y) for y in results)
        self.named.update(zip(node.outputs, results, strict=True))

    def lift(self, values: object, name: str = "") -> Recorded:
        found = super().lift(values)
        if found is not values:
            self.leaves[found.index] = values
        return found

    def step(self, op: str, *operands: Value, option: Any = None) -> Recorded:
        found = super().step(op, *operands, option=option)
        shift = op == "maximum" and self.node is not None and self.node.op in _SHIFTED
        if not shift and self.varying.intersection(self.steps[found.index].operands):
            self.varying.add(found.index)
        return found

    def power(self, base: Value, exponent: Value) -> Recorded:
        return self.step("power", base, exponent)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        self.choosing = self.node
        return super().argmax(x)


class OnNumbers(Backward):
    """A slope that is infinite or has no value gives what IEEE 754 gives."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording.steps, recording.values)
        self.recording = recording

    def gradients(self, names: list[str], seeds: list[Any]) -> list[Any]:
        named, graph, varying = self.recording.named, self.recording.graph, self.recording.varying
        outputs = [named[name] for name in graph.outputs if name not in graph.discrete]
        if (wanted := [y.shape[1:] for y in outputs]) != (given := [tuple(dy.shape) for dy in seeds]):
            raise ExactError(
                f"dy has shape {', '.join(map(str, given))} and the result {', '.join(map(str, wanted))}; "
                "pass the gradient by each array of the result after the arguments, or give its name, "
                'as in gradient(f, "dout")'
            )
        waiting: dict[int, Any] = {}
        for y, dy in zip(outputs, seeds, strict=True):
            if isinstance(y, Recorded) and y.index in varying:
                waiting[y.index] = waiting.get(y.index, 0) + self.factor(dy)[None, None]
        places = {named[name].index: name for name in names}
        found = {places[i]: g[0, 0] for i, g in self.sweep(waiting, lambda _, j: j in varying) if i in places}
        return [self.returned(found.get(name, np.zeros(graph.inputs[name]))) for name in names]

    def returned(self, y: Any) -> Any:
        return np.array(y)

    def factor(self, x: Value) -> Doubles:
        return rounded(x, "float64")

    def slope(self, i: int, place: int) -> Any:
        step = self.steps[i]
        if step.op != "power" or place or self.values[step.operands[1]].all():
            return super().slope(i, place)
        a, b = (self.factor(self.value(j)) for j in step.operands)
        return b * a ** np.where(b == 0, 0, b - 1)  # a⁰ is level at a = 0 too

    def share(self, i: int) -> Any:
        """A tie is shared equally, but for a ReLU at 0, which passes nothing."""
        if (step := self.steps[i]).op == "select":
            return step.option
        a, b = map(self.value, step.operands)
        return (a > b) + (a == b) * (0.0 if step.node and step.node.op == "Relu" else 0.5)


class OnTraced(OnNumbers):
    """Holds for all inputs, or refuses. A tie of a maximum is marked as a kink."""

    def __init__(self, recording: Recording, arrays: Mapping[str, Any], arithmetic: Arithmetic) -> None:
        super().__init__(recording)
        if node := recording.choosing:
            raise Untraceable(
                f"differentiates {node.op}, whose choice of elements depends on the arguments; use a mask"
            )
        self.arithmetic, graph = arithmetic, recording.graph
        lifted = {name: arithmetic.lift(x) for name, x in arrays.items()}
        lifted |= {name: x.astype(np.float64) for name, x in lifted.items() if name not in graph.discrete}
        names = [name for node in graph.nodes for name in node.outputs if name in recording.moving]
        results = call(replace(graph, outputs=tuple(names)), lifted)
        self.traced = lifted | dict(zip(names, results, strict=True))
        recorded = ((recording.named[name], x) for name, x in self.traced.items())
        self.known = recording.leaves | {y.index: x[None] for y, x in recorded if isinstance(y, Recorded)}

    def value(self, i: int) -> Any:
        if i not in self.known:
            self.known[i] = self.steps[i].under(self.arithmetic, *map(self.value, self.steps[i].operands))
        return self.known[i]

    def returned(self, y: Any) -> Any:
        """It waits for the function's own results, so it has a value only where they have."""
        for name in self.traced.keys() & self.recording.graph.outputs:
            y = np.where(np.isnan(self.traced[name]).any(), y, y)
        return _step(RESULT, y)

    def factor(self, x: Value) -> Any:
        return np.reshape(self.arithmetic.lift(x), np.shape(x)).astype(np.float64)

    def share(self, i: int) -> Any:
        step = self.steps[i]
        if step.op == "select":
            test = step.node.inputs[0] if step.node and step.node.op == "Where" else ""
            return self.traced[test].reshape(step.option.shape) if test in self.traced else step.option
        a, b = (self.factor(self.value(j)) for j in step.operands)
        infinite = np.isinf(a) | np.isinf(b) if self.recording.infinite else False
        side = _step(_SIDE, np.where(infinite, 1, a - b))
        return np.where(infinite, a > b, (1 + side) / 2) if self.recording.infinite else (1 + side) / 2

    def gathered(self, rows: Doubles, origins: NDArray[Any], size: int) -> Any:
        sums = self.factor(np.zeros(size))
        np.add.at(sums, origins, rows[0])
        return sums[None]


def _step(node: Node, x: Any) -> Any:
    return call(Graph({"x": x.shape}, (node,), {}, ("y",)), {"x": x})[0]
