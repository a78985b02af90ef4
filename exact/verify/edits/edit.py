"""What an edit is, and the reference that it is made to."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.nets.graph import Graph, Node, Shape, Source, fresh
from exact.nets.infinities import as_floats
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.nets.parts import Picks, restricted, with_plain_attention
from exact.nets.shapes import shapes_of
from exact.verify.bounds.interval import rounded
from exact.verify.edits.recording import record
from exact.verify.edits.tape import PLAIN, Change, Tape


@dataclass(frozen=True)
class Problem:
    """A graph with one output, at one input."""

    graph: Graph
    leaves: Mapping[str, NDArray[Any]]
    """The inputs, with their sample axis, and the constants. Reals are float64."""
    shapes: Mapping[str, Shape]
    """Those of the values whose shape does not depend on data."""
    floats: Floats
    """The recipe for the main format."""
    picks: Picks = ()
    """The part of the output that is looked at."""

    @staticmethod
    def of(net: Net, x: object, floats: Floats) -> "Problem":
        leaves = net.samples(x, PLAIN)
        shapes = shapes_of(net.graph, {name: value.shape[1:] for name, value in leaves.items()})
        graph, shapes = with_plain_attention(net.graph, shapes)
        for name, value in graph.constants.items():
            leaves[name] = value if is_discrete(value) else rounded(as_floats(value, PLAIN), "float64")
        return Problem(graph, leaves, shapes, floats)

    def record(self) -> Tape:
        graph = restricted(self.graph, self.shapes, self.picks)
        return record(graph, {**graph.constants, **self.leaves}, self.floats)

    @cached_property
    def makers(self) -> dict[str, Node]:
        return {name: node for node in self.graph.nodes for name in node.outputs}

    @cached_property
    def first_readers(self) -> dict[str, Node]:
        return {name: node for node in reversed(self.graph.nodes) for name in node.inputs}

    @cached_property
    def calls(self) -> dict[Source | None, list[list[Node]]]:
        """For each expression of the user's code, the nodes of each time that it ran."""
        found: dict[Source | None, list[list[Node]]] = {}
        for source, nodes in groupby(self.graph.nodes, lambda node: node.source):
            if source:
                found.setdefault(source, []).append(list(nodes))
        return found

    def with_leaves(self, changed: Mapping[str, NDArray[Any]]) -> "Problem":
        """Other values of the same shapes."""
        kept = {name: changed.get(name, value) for name, value in self.graph.constants.items()}
        return replace(self, graph=replace(self.graph, constants=kept), leaves={**self.leaves, **changed})

    def with_node(self, old: Node, **changes: Any) -> "Problem":
        nodes = (
            replace(old, **changes) if node.outputs == old.outputs else node for node in self.graph.nodes
        )
        return replace(self, graph=replace(self.graph, nodes=tuple(nodes)))

    def with_operand(self, old: Node, place: int, value: NDArray[Any]) -> "Problem":
        """The node reads a new constant in this place."""
        problem, name = self._with_constant(value)
        inputs = [*old.inputs, *[""] * (place + 1 - len(old.inputs))]
        return problem.with_node(old, inputs=(*inputs[:place], name, *inputs[place + 1 :]))

    def passed_through(
        self, name: str, op: str, operand: NDArray[Any], readers: list[Node] | None = None, **attributes: Any
    ) -> "Problem":
        """These readers of a value, or all and the output, get it through a node that keeps its shape."""
        problem, constant = self._with_constant(operand)
        graph, new = problem.graph, fresh(f"{name}.edited", problem.graph.names)
        chosen = {node.outputs for node in (graph.nodes if readers is None else readers)}
        nodes = [
            replace(node, inputs=tuple(new if own == name else own for own in node.inputs))
            if node.outputs in chosen
            else node
            for node in graph.nodes
        ]
        first = next((i for i, node in enumerate(nodes) if new in node.inputs), len(nodes))
        nodes.insert(first, Node(op, (name, constant), (new,), attributes))
        outputs = (new,) if readers is None and graph.outputs == (name,) else graph.outputs
        shapes = {**problem.shapes, new: self.shapes[name]}
        return replace(problem, graph=replace(graph, nodes=tuple(nodes), outputs=outputs), shapes=shapes)

    def _with_constant(self, value: NDArray[Any]) -> tuple["Problem", str]:
        name, value = fresh("edit", self.graph.names), np.asarray(value)
        graph = self.graph.with_constants({name: value})
        shapes, leaves = {**self.shapes, name: value.shape}, {**self.leaves, name: value}
        return replace(self, graph=graph, leaves=leaves, shapes=shapes), name


@dataclass(frozen=True)
class Fitted:
    """The number in an edit that is fitted to the result."""

    start: float
    """Its value in the reference."""
    unit: float
    """The size of a large change."""
    words: Callable[[float], str]
    """The edit's detail at this value."""
    others: tuple[float, ...] = ()
    """Values to start from, where the effect is too far from linear to lead there."""


@dataclass(frozen=True, eq=False)
class Edit:
    """It changes steps of the tape, or else the graph, as it must to change a decision or a layout."""

    name: str
    detail: str
    cost: float
    """The bits that it takes to pick it from all that are tried. Of equal fits the cheapest is first."""
    nodes: tuple[Node | None, ...]
    steps: Mapping[int, Change] = field(default_factory=dict)
    graph: Callable[[], Problem] | None = None
    fitted: Fitted | None = None
    families: tuple[Hashable, ...] = ()
    """The edits of a family are also tried together, as one fault in all those places."""
    subtle: bool = True
    """Whether it can hide among honest errors. Other edits are only tried on a result that is off."""
    rounds: bool = False
    """Whether it is a way of rounding, so that a slightly other value may get quite another error."""
    drops: bool = False
    """Whether it removes a small part of a value, as an addition does when it absorbs that part."""

    def describe(self, number: float) -> str:
        detail = self.fitted.words(number) if self.fitted else self.detail
        nodes = [node for node in self.nodes if node is not None]
        places = list(dict.fromkeys(str(node.source or node.label) for node in nodes))
        if not places:
            return detail
        start = detail[0] if detail[1].isupper() else detail[0].lower()  # GELU keeps its capital
        return f"{', '.join(places[:3])}{', …' * (len(places) > 3)}: {start}{detail[1:]}"


def of_node(
    node: Node, name: str, detail: str, cost: float, make: Callable[[], Problem], subtle: bool = False
) -> Edit:
    return Edit(name, detail, cost, (node,), graph=make, subtle=subtle)
