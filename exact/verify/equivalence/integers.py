"""Inputs that hold integers: tokens, which only pick rows of tables, and masks or others, which steer.

A lookup is a one-hot row times the table. With free variables in place of that row it is a dense layer, so
every row of the table is compared, and what holds for all real rows holds for all tokens.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.nets.graph import Graph, Node, fresh
from exact.nets.operators.operands import is_discrete, scalar
from exact.nets.shapes import discrete_inputs
from exact.verify.equivalence.indices import Ints

MOST_NUMBERS = 8


@dataclass(frozen=True, eq=False)
class IntegerInput:
    lowest: int
    highest: int
    """The range that is drawn from."""
    token: bool
    """Whether both networks only move it about and look it up."""
    example: Ints | None = None
    special: tuple[int, ...] = ()
    """Values in the range that a network compares or combines it with, and their neighbours."""
    beyond: tuple[int, ...] = ()
    """Such values past the range, where only the example gave that; and those that overflow a byte."""

    @classmethod
    def of(cls, uses: Sequence[tuple[Graph, str]], example: NDArray[np.int64] | None) -> "IntegerInput":
        """`uses` has each graph with its name for this input."""
        traced = [_uses(*use) for use in uses]
        largest = min(_largest(discrete_inputs(graph)[name]) for graph, name in uses)
        rows = [size for use in traced for size in use.tables]
        lowest, highest = 0, min(min(rows) - 1, largest) if rows else 1
        if not rows and example is not None and example.size:
            lowest, highest = min(int(example.min()), 0), max(int(example.max()), 1)
        near = {n + step for use in traced for n in use.numbers for step in (-1, 0, 1)}
        special = tuple(sorted(n for n in near if lowest <= n <= highest))
        counts = not rows and highest > 1  # it is neither a token nor a mask
        beyond = tuple(n for n in sorted({*near, 128, 256}) if counts and highest < n <= largest)
        return cls(lowest, highest, bool(rows) and all(use.only for use in traced), example, special, beyond)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Ints:
        """For a batch. A mask has ones first, so that no row of attention is empty, and is often padded."""
        values = rng.integers(self.lowest, self.highest, shape, endpoint=True)
        if self.special and self.highest > 1:  # a padding token, say, is too rare to be left to chance
            values = np.where(rng.random(shape) < 0.25, rng.choice(self.special, shape), values)
        if (self.lowest, self.highest) != (0, 1) or self.token or len(shape) < 2 or not values.size:
            return values
        lengths = rng.integers(1, shape[-1], (*shape[:-1], 1), endpoint=True)
        values[..., 0] = 1
        return np.where(rng.random(lengths.shape) < 0.5, np.arange(shape[-1]) < lengths, values)

    def fullest(self, shape: tuple[int, ...]) -> Ints:
        """The values under which most of a network counts: a mask of ones, or else the example."""
        if self.highest == 1 or self.example is None:
            return np.minimum(np.arange(1, np.prod(shape) + 1).reshape(shape), self.highest)
        return np.resize(self.example, shape)


def with_free_lookups(graph: Graph, selectors: Callable[[int], Value]) -> Graph:
    """Each lookup by an input as selectors[index mod m] × table. `selectors` gives m rows of a width."""
    varying, taken = reached(graph, graph.inputs), graph.names
    nodes, constants = [], dict(graph.constants)
    for node in graph.nodes:
        if not is_lookup(node, graph) or node.inputs[1] not in varying:
            nodes.append(node)
            continue
        table, index = node.inputs
        parts = ("selectors", "m", "index", "row", "product", "zero")
        rows, count, reduced, row, product, zero = (fresh(f"{node.outputs[0]} {n}", taken) for n in parts)
        free = selectors(constants[table].shape[0])
        constants |= {rows: free, count: np.array(free.shape[0]), zero: scalar(0)}
        nodes += [
            Node("Mod", (index, count), (reduced,)),
            Node("Gather", (rows, reduced), (row,)),
            Node("MatMul", (row, table), (product,)),
            Node("Add", (product, zero), node.outputs),  # a bias tells it from half of a LoRA branch
        ]
    return replace(graph, nodes=tuple(nodes), constants=constants)


def _largest(dtype: str) -> int:
    return 1 if dtype == "bool" else int(np.iinfo(dtype).max)


def is_lookup(node: Node, graph: Graph) -> bool:
    table = graph.constants.get(node.inputs[0])
    matrix = table is not None and not is_discrete(table) and len(table.shape) == 2
    return node.operator.indices == 1 and matrix and node.attributes.get("axis", 0) in (0, -2)


def _readers(graph: Graph, values: set[str]) -> Iterator[Node]:
    """The nodes that read more than the shape of these values. The caller may add to them meanwhile."""
    return (n for n in graph.nodes if not values.isdisjoint(n.inputs) and not n.operator.measures)


def reached(graph: Graph, inputs: Iterable[str]) -> set[str]:
    found = set(inputs)
    for node in _readers(graph, found):
        found.update(node.outputs)
    return found


@dataclass
class _Uses:
    tables: list[int]
    """The rows of each table in which an input is looked up as it is."""
    numbers: set[int]
    """The integers that other steps read beside it."""
    only: bool
    """Whether it is looked up and has no other use."""


def _uses(graph: Graph, name: str) -> _Uses:
    carriers, found = {name}, _Uses([], set(), True)
    for node in _readers(graph, carriers):
        operator = node.operator
        moved = [n in carriers for i, n in enumerate(node.inputs) if n and i not in operator.static]
        sizing = any(n in carriers for i, n in enumerate(node.inputs) if i in operator.static)
        guarded = node.op == "Guard" and moved == [True, False]
        if is_lookup(node, graph):
            found.tables.append(graph.constants[node.inputs[0]].shape[0])
        elif guarded or (operator.moves and moved == [True] and not sizing):
            carriers.update(node.outputs)
        else:
            found.only = False
            for other in map(graph.constants.get, node.inputs):
                if other is not None and is_discrete(other) and other.dtype.kind in "iu":
                    found.numbers.update(other.ravel()[:MOST_NUMBERS].tolist())
            if node.op == "Cast":  # the same integers in another width still show the range
                carriers.update(node.outputs)
    return replace(found, only=found.only and carriers.isdisjoint(graph.outputs))
