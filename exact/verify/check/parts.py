"""The rows of a large result that are examined closely, each as a small problem of its own.

Every output is first held against a float64 reference. The rows that look worst, and some drawn at random,
then get the bound, the imitated kernels and the edits. Further rows follow for as long as any has an error
beyond what those allowed.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from exact.arithmetic import Doubles, Value, arrange
from exact.floats import Floats
from exact.nets.batches import rows_of
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Node, Shape
from exact.nets.net import Net
from exact.nets.parts import Picks, pregathered, restricted, with_plain_attention
from exact.nets.shapes import shapes_of
from exact.rational import array
from exact.threads import spans, spread
from exact.verify.bounds.interval import doubles
from exact.verify.edits.edit import Problem
from exact.verify.reference import Reference
from exact.verify.residuals import Places, drawn, greatest

PART, PART_OUTPUTS, LEAST_ROWS = 2**16, 2**15, 8
"""A part has about this many elements in its widest value, and at most this many outputs."""
BLOCK = 2**19
"""Likewise for a block of the float64 reference."""


class _AsGiven(Reference):
    def lift(self, values: object) -> Value:
        return values if isinstance(values, np.ndarray) or hasattr(values, "arrange") else array(values)


@dataclass(frozen=True)
class Part:
    net: Net
    x: object
    places: Places
    """Of its outputs among all."""
    problem: Callable[[], Problem]
    """The same, for the edits, which may reach the inputs beyond it."""


def _sizes(graph: Graph, shapes: Mapping[str, Shape]) -> list[int]:
    """The elements in each value that is computed, for one sample. Attention holds a score for each key."""

    def size(node: Node) -> int:
        shape = shapes.get(node.outputs[0], ())
        keys = shapes.get(node.inputs[1], ())[-2:-1] if node.op == "Attention" else ()
        return math.prod(shape[:-1]) * max((*shape[-1:], *keys), default=1)

    computing = (node for node in graph.nodes if not node.operator.moves and node.op != "Cast")
    return [size(node) for node in computing if node.outputs[0] not in graph.discrete] or [1]


@dataclass(frozen=True)
class Whole:
    """A network with one output, at its input."""

    net: Net
    x: object
    main: Floats

    @cached_property
    def samples(self) -> dict[str, Value]:
        return self.net.samples(self.x, _AsGiven())

    @cached_property
    def count(self) -> int:
        """Of samples."""
        return int(next(iter(self.samples.values())).shape[0])

    @cached_property
    def _plain(self) -> tuple[Graph, dict[str, Shape]]:
        inputs = {name: value.shape[1:] for name, value in self.samples.items()}
        return with_plain_attention(self.net.graph, shapes_of(self.net.graph, inputs))

    @cached_property
    def width(self) -> int:
        return self.count * max(_sizes(*self._plain))

    @cached_property
    def shape(self) -> Shape:
        """Of the output, as the graph has it. It is () if the data decide it."""
        graph, shapes = self._plain
        return shapes.get(graph.outputs[0], ())

    @cached_property
    def lead(self) -> Shape:
        """The axes that run over the rows."""
        if self.count > 1:
            return (self.count,)
        return self.shape[:-1] if math.prod(self.shape[:-1]) > 1 else self.shape

    @cached_property
    def problem(self) -> Problem:
        return Problem.of(self.net, self.x, self.main)

    @cached_property
    def splits(self) -> bool:
        """Whether it is large, and a part of it is much less work."""
        if self.width <= 2 * PART or not self.shape or math.prod(self.lead) <= LEAST_ROWS:
            return False
        part = self.part(np.zeros(self.lead))
        return 2 * Whole(part.net, part.x, self.main).width <= self.width

    def reference(self) -> Doubles:
        """In float64: a block of rows at a time, which stays in cache, unless blocks share much work."""
        blocks = list(_blocks(self.lead, max(BLOCK * math.prod(self.lead) // self.width, LEAST_ROWS)))
        if self.count == 1 and len(blocks) > 1:
            first = Whole(*self.at(_picks(blocks[0], self.lead)), self.main)
            if len(blocks) * sum(_sizes(*first._plain)) <= 1.5 * sum(_sizes(*self._plain)):
                return np.concatenate(spread(partial(self._block, self._lifted), blocks))
        return doubles(self.net.forward(self.x, Reference())).ravel()

    def _block(self, inputs: dict[str, Value], block: Sequence[Places]) -> Doubles:
        graph, plain = restricted(*self._plain, _picks(block, self.lead)), Reference()
        return np.ravel(plain.lower(evaluate(graph, inputs, plain)[0]))

    @cached_property
    def _lifted(self) -> dict[str, Value]:
        return {name: self.problem.leaves[name] for name in self.samples}

    def at(self, picks: Picks) -> tuple[Net, dict[str, Value]]:
        """The network and the inputs for these places of a lone sample's output."""
        graph, inputs = pregathered(restricted(*self._plain, picks), self.samples)
        return Net(graph), {name: arrange(value, lambda a: a[0]) for name, value in inputs.items()}

    def part(self, ranks: Doubles) -> Part:
        """The rows of highest rank, and as many others."""
        rows, length = ranks.size, self.count * math.prod(self.shape) // ranks.size
        affordable = min(PART * rows // self.width, PART_OUTPUTS // max(length, 1))
        chosen = _chosen(ranks, max(affordable, LEAST_ROWS))
        starts = np.ravel_multi_index(np.ix_(*chosen), self.lead).reshape(-1, 1) * length
        places = (starts + np.arange(length)).ravel()
        if self.count > 1:
            x = rows_of(self.net.batch(self.x), chosen[0])
            return Part(self.net, x, places, lambda: Problem.of(self.net, x, self.main))
        picks = _picks(chosen, self.lead)
        return Part(*self.at(picks), places, lambda: replace(self.problem, picks=picks))

    def element(self, place: int) -> tuple[Net, object, int]:
        """A network and an input that give this output with the least work, and its place among their own."""
        if self.count > 1 and self.net.graph.outputs[0] in self._plain[1]:
            row, place = divmod(place, math.prod(self.shape))
            return Whole(self.net, rows_of(self.net.batch(self.x), np.array([row])), self.main).element(place)
        if self.width <= 2**8 or not self.shape:
            return self.net, self.x, place
        index = np.unravel_index(place, self.shape)
        return *self.at(tuple((axis, (int(i),)) for axis, i in enumerate(index))), 0


def _picks(chosen: Sequence[Places], shape: Shape) -> Picks:
    return tuple((axis, tuple(own.tolist())) for axis, own in enumerate(chosen) if len(own) < shape[axis])


def _blocks(shape: Shape, rows: int) -> Iterator[tuple[Places, ...]]:
    """Indices along each axis, for runs of about this many rows, in order."""
    lengths = [max(rows // math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return product(
        *([np.arange(n)[span] for span in spans(n, own)] for n, own in zip(shape, lengths, strict=True))
    )


def _chosen(ranks: Doubles, count: int) -> list[Places]:
    """Indices along each axis, for about `count` rows. The longest gets most, so that rows share work."""
    counts = {}
    for axis in np.argsort(ranks.shape, kind="stable")[::-1]:
        counts[axis] = min(ranks.shape[axis], count)
        count //= counts[axis]
    chosen = {}
    for axis in reversed(counts):
        worst = np.moveaxis(ranks, axis, 0).reshape(ranks.shape[axis], -1).max(1)
        if (wanted := counts[axis]) == len(worst):
            chosen[axis] = np.arange(len(worst))
        else:
            chosen[axis] = np.union1d(greatest(worst, -(-wanted // 2)), drawn(len(worst), wanted // 2))
        ranks = ranks.take(chosen[axis], axis)
    return [chosen[axis] for axis in range(ranks.ndim)]
