"""Comparisons, orderings and roundings to whole numbers, where a tiny error makes a large difference.

A result is compared with the reference under one set of such decisions at a time. So the tolerance stays that
of rounding, and a decision may go another way only where an imitated kernel took it that way.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.floats import Floats
from exact.functions import FUNCTIONS
from exact.nets.graph import Graph, Node
from exact.nets.infinities import as_floats
from exact.nets.net import Net
from exact.nets.operators.operands import aligned, is_discrete, position
from exact.nets.operators.sorting import top_k
from exact.verify.bounds import Honest
from exact.verify.bounds.interval import rounded
from exact.verify.check.imitation import Allowance, Imitation
from exact.verify.check.products import has_convolution
from exact.verify.reference import Reference, narrowest
from exact.verify.residuals import same, sizes

JUMPS = {"Mod", "Sign", *(function.operator for function in FUNCTIONS.values() if function.whole)}
"""The operators whose results are real, and jump."""
RUNS, GAIN = 32, 4
"""Decisions are drawn from this many runs. Most have GAIN times the errors, so that rare turns show up."""

TURNED = (
    "close decision",
    "A comparison, an ordering or a rounding to a whole number is so close that it went the other way.",
)

Decisions = dict[str, NDArray[Any]]
"""The values that were decided in one run, by name."""


def decided_values(graph: Graph) -> set[str]:
    """The values that jump as a real operand moves, and the places of sorted elements, which may be equal."""
    places = {name for node in graph.nodes if node.op == "TopK" for name in node.outputs[1:] if name}
    return places | {
        name
        for node in graph.nodes
        if not node.operator.measures and not graph.discrete.issuperset(filter(None, node.inputs))
        for name in node.outputs
        if name in graph.discrete or node.op in JUMPS
    }


@dataclass
class Decider:
    """Repeats the decisions that it is given, and records the others as a run takes them."""

    graph: Graph
    taken: Decisions = field(default_factory=dict)
    ties: np.random.Generator | None = None
    """If given, equal elements are sorted in a random order, as PyTorch leaves that open."""
    hint: NDArray[Any] | None = None
    """An order for equal elements to try first."""
    tied: bool = False
    """Whether such an order had a choice to make."""

    def __post_init__(self) -> None:
        self.names = decided_values(self.graph)

    @classmethod
    def following(cls, graph: Graph, observed: NDArray[Any]) -> "Decider":
        """It sorts equal elements as the result has them, if that is a sort's places."""
        hint = observed if observed.dtype.kind in "iu" else None
        return cls(graph, ties=np.random.default_rng(0), hint=hint)

    def run(self, net: Net, x: object, arithmetic: Reference) -> NDArray[Any]:
        if self.names:
            arithmetic.revise, arithmetic.positional = self._revised, True
        return np.asarray(net.forward(x, arithmetic))

    def _revised(
        self, node: Node, values: Mapping[str, Value], results: tuple[Value, ...]
    ) -> tuple[Value, ...]:
        revised = list(results)
        for i, name in enumerate(node.outputs):
            if name not in self.names:
                continue
            own = results[i] if is_discrete(results[i]) else rounded(results[i], "float64")
            if name not in self.taken:
                shuffles = node.op == "TopK" and self.ties is not None
                self.taken[name] = self._reordered(node, values, own) if shuffles else own
            revised[i] = self.taken[name]
            if node.op == "Mod":  # only the number of periods is decided
                period = aligned(own, self._operand(node.inputs[1], values))[1]
                turns = np.nan_to_num(np.rint((self.taken[name] - own) / period), posinf=0, neginf=0)
                revised[i] = np.where(turns == 0, own, own + turns * period)
        return tuple(revised)

    def _operand(self, name: str, values: Mapping[str, Value]) -> NDArray[Any]:
        value = values[name]
        value = np.asarray(value) if is_discrete(value) else rounded(as_floats(value, Reference()), "float64")
        return value[None] if name in self.graph.constants else value

    def _reordered(self, node: Node, values: Mapping[str, Value], places: NDArray[Any]) -> NDArray[Any]:
        """Other places of the same values."""
        assert self.ties is not None
        x = self._operand(node.inputs[0], values)
        axis = position(node.attributes.get("axis", -1), x.ndim)
        backward = x.shape[axis] - 1 - self._places(node, np.flip(x, axis), places.shape[axis])
        self.tied |= not np.array_equal(backward, places)
        if self.hint is not None and self.hint.size == places.size:
            hint = self.hint.reshape(places.shape).astype(np.int64).clip(0, x.shape[axis] - 1)
            equal = same(np.take_along_axis(x, hint, axis), np.take_along_axis(x, places, axis))
            unique = np.diff(np.sort(hint, axis), axis=axis).all(axis, keepdims=True)
            return np.where(unique & equal.all(axis, keepdims=True), hint, places)
        order = self.ties.permutation(x.shape[axis])
        return order[self._places(node, x.take(order, axis), places.shape[axis])]

    def _places(self, node: Node, x: NDArray[Any], count: int) -> NDArray[np.int64]:
        return np.asarray(top_k(Reference(), x, np.array(count), results=2, **node.attributes)[1])


def follows_open_order(net: Net, x: object) -> bool:
    """Whether the result changes with the order of a top-k that need not be sorted."""
    unsorted = [node for node in net.graph.nodes if node.op == "TopK" and node.attributes.get("sorted") == 0]
    if not unsorted:
        return False

    def rotated(node: Node, values: Mapping[str, Value], results: tuple[Value, ...]) -> tuple[Value, ...]:
        if not any(node.outputs == each.outputs for each in unsorted):
            return results
        return tuple(np.roll(y, 1, position(node.attributes.get("axis", -1), y.ndim)) for y in results)

    other = Reference()
    other.revise, other.positional = rotated, True
    with np.errstate(all="ignore"):
        first, second = (np.asarray(net.forward(x, each)) for each in (Reference(), other))
        if is_discrete(first):
            return not np.array_equal(first, second)
        noise = 2.0**-40 * sizes(first).max(initial=0)  # a sum over the k rounds in another order
        return not (same(first, second) | (np.abs(first - second) <= noise)).all()


def proved(net: Net, x: object, floats: Floats) -> Any:
    """The bound on the output, or None if rounding, a tie or a NaN leaves one of its decisions open."""
    sorts = (node for node in net.graph.nodes if node.op == "TopK" and node.outputs[1:])
    if any(net.graph.readers[node.outputs[-1]] for node in sorts):
        sorter = Decider(net.graph, ties=np.random.default_rng(0))
        sorter.run(net, x, Reference())
        if sorter.tied:
            return None
    try:
        return net.forward(x, Honest(floats, has_convolution(net)))
    except ExactError:
        return None


def outcomes(
    net: Net, x: object, floats: Floats, first: Decisions, result: NDArray[Any], observed: NDArray[Any]
) -> tuple[list[Decisions], NDArray[Any]]:
    """The sets of decisions that honest kernels take, and the reference under each, as [set, output].

    They begin with the reference's own, which give `result`.
    """
    graph, ties = net.graph, np.random.default_rng(0)
    runs = [(Decider.following(graph, observed), Reference(format)) for format in (None, narrowest(floats))]
    runs.append((Decider(graph), Reference(narrowest(floats))))
    for seed in range(RUNS):
        imitation = Imitation(floats, Allowance.STEPS, seed, gain=GAIN if seed % 4 else 1)
        runs.append((Decider(graph, {}, ties), imitation))
    found, results = [first], [result]
    for decider, arithmetic in runs:
        with suppress(ExactError):  # another decision may index past an end
            decider.run(net, x, arithmetic)
            other = decider.run(net, x, Reference())
            if other.shape == result.shape and not any(np.array_equal(other, seen) for seen in results):
                found.append(decider.taken)
                results.append(other)
    return found, np.array(results).reshape(len(results), -1)


def is_between(observed: NDArray[Any], results: NDArray[Any]) -> bool:
    """Whether decisions move each output, and some mix of them that was not tried might give it."""
    least, most = results.min(0), results.max(0)
    return bool(((least < most) & (least <= observed) & (observed <= most)).all())
