"""Two networks side by side, as functions from one flat vector to another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.capture.sources import as_net, is_module
from exact.errors import ExactError
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.net import Net, alone, outputs_of
from exact.nets.shapes import discrete_inputs, filled, shapes_of


def sample_shapes(nets: Sequence[Net], input_shape: Sequence[int] | None) -> dict[str, Shape]:
    """The shape of each input, under the first network's names."""
    first = nets[0]
    for net in nets:
        if whole := discrete_inputs(net.graph):
            raise ExactError(f"input {', '.join(whole)} holds integers; compare the part after the embedding")
        if len(net.graph.inputs) != len(first.graph.inputs):
            raise ExactError(
                f"one network's inputs are {', '.join(first.graph.inputs)} and the other's are "
                f"{', '.join(net.graph.inputs)}; give networks with the same inputs"
            )
    if input_shape is not None:
        if len(first.graph.inputs) > 1 or not _sizes(input_shape):
            raise ExactError(
                f"input_shape is {input_shape!r}; give the positive sizes of a network's one input"
            )
        return dict.fromkeys(first.graph.inputs, tuple(input_shape))
    shapes = {}
    for name in first.graph.inputs:
        offered = [_in_order(net.input_shapes, list(first.graph.inputs))[name] for net in nets]
        if not (known := [shape for shape in offered if None not in shape]):
            raise ExactError(
                f"input {name} has shape {offered[0]}, with sizes left open; give input_shape (--input-shape)"
            )
        shapes[name] = max(known, key=lambda shape: (prod(shape), len(shape)))
    return shapes


@dataclass(frozen=True)
class Pair:
    a: Net
    b: Net
    shapes: dict[str, Shape]
    rows: int = 1
    """The rows of a batch that make one input: more than one if a network may mix them."""

    @classmethod
    def of(
        cls, a: object, b: object, input_shape: Sequence[int] | None = None, example: object = None
    ) -> "Pair":
        """`example`, an input or a batch, settles the sizes that both networks leave open."""
        # A torch module does not know the shape of its input, so the other network is read first.
        if is_module(a) and not is_module(b):
            b = as_net(b)
            a = as_net(a, input_shape=input_shape or _closed(b))
        first = as_net(a, input_shape=input_shape)
        second = as_net(b, input_shape=input_shape or _closed(first))
        if (
            input_shape is None
            and example is not None
            and len(first.graph.inputs) == 1
            and not _closed(first)
        ):
            input_shape = tuple(first.batch(example).shape[1:])
        pair = cls(first, second, sample_shapes([first, second], input_shape))
        zeros = np.zeros((2, pair.size))
        for net in (first, second):
            try:
                net.batch(pair.fed(net, zeros[:1]))
            except ExactError as error:
                raise ExactError(f"the networks do not take the same input: {error}") from None
        separate = all(net.separates(pair.fed(net, zeros)) for net in (first, second))
        return pair if separate else replace(pair, rows=2)

    @property
    def size(self) -> int:
        return self.rows * sum(prod(shape) for shape in self.shapes.values())

    @property
    def work(self) -> int:
        """About how many values one input makes in the first network."""
        shapes = shapes_of(self.a.graph, filled(self.a.graph, 32))
        return self.size + sum(prod(s) for name, s in shapes.items() if name not in self.a.graph.constants)

    def fed(self, net: Net, x: Value) -> dict[str, Value]:
        """x[trial, size] as a batch for each of a network's inputs."""
        rows = reshape(x, (x.shape[0] * self.rows, self.size // self.rows))
        ends = pairwise([0, *accumulate(prod(shape) for shape in self.shapes.values())])
        parts = {
            name: reshape(_columns(rows, *span), (rows.shape[0], *shape))
            for (name, shape), span in zip(self.shapes.items(), ends, strict=True)
        }
        return _in_order(parts, list(net.graph.inputs))

    def shown(self, x: Value) -> Any:
        """One flat input, as the first network's `forward` takes it."""
        parts = self.fed(self.a, reshape(x, (1, self.size)))
        if self.rows == 1:
            parts = {name: reshape(part, part.shape[1:]) for name, part in parts.items()}
        return alone(parts)

    def run(self, net: Net, x: Value, arithmetic: Arithmetic) -> dict[str, Value]:
        """The outputs on x[trial, size], by name. Where rows mix, there is one trial."""
        return outputs_of(net, self.fed(net, x), arithmetic)

    def matched(
        self, a: Mapping[str, Value], b: Mapping[str, Value], trials: int
    ) -> list[tuple[Value, Value]]:
        """The two networks' outputs in pairs, each as [trial, element]."""
        if len(a) != len(b):
            raise ExactError(
                f"one network's outputs are {', '.join(a)} and the other's are {', '.join(b)}; "
                "give networks with the same outputs"
            )
        pairs = []
        for ours, theirs in zip(a.values(), _in_order(b, list(a)).values(), strict=True):
            sizes = [[n for n in y.shape if n != 1] for y in (ours, theirs)]
            flat = min(map(len, sizes)) <= 1 + (trials * self.rows > 1)
            if prod(ours.shape) != prod(theirs.shape) or (sizes[0] != sizes[1] and not flat):
                raise ExactError(
                    f"for the same batch the networks give shapes {tuple(ours.shape)} and "
                    f"{tuple(theirs.shape)}; give networks with the same outputs"
                )
            shape = (trials, prod(ours.shape) // trials)
            pairs.append((reshape(ours, shape), reshape(theirs, shape)))
        return pairs

    def scores(self) -> "Pair":
        """Where both networks turn a value into a label by the same steps, that value instead."""
        graphs = self.a.graph, self.b.graph
        outputs = [list(graphs[0].outputs), list(graphs[1].outputs)]
        if len(outputs[0]) != len(outputs[1]):
            return self
        outputs[1] = list(_in_order({name: name for name in outputs[1]}, outputs[0]).values())
        cuts = [
            [_label_steps(graph, name) for name in names]
            for graph, names in zip(graphs, outputs, strict=True)
        ]
        if not any(ours[1] and ours[1] == theirs[1] for ours, theirs in zip(*cuts, strict=True)):
            return self
        for i, (ours, theirs) in enumerate(zip(*cuts, strict=True)):
            if ours[1] == theirs[1]:
                outputs[0][i], outputs[1][i] = ours[0], theirs[0]
        a, b = (Net(_with_outputs(graph, names)) for graph, names in zip(graphs, outputs, strict=True))
        return replace(self, a=a, b=b)


def _sizes(shape: object) -> bool:
    return isinstance(shape, tuple | list) and all(isinstance(n, int | np.integer) and n > 0 for n in shape)


def _closed(net: Net) -> Shape | None:
    shapes = list(net.input_shapes.values())
    return shapes[0] if len(shapes) == 1 and None not in shapes[0] else None


def _columns(x: Value, start: int, stop: int) -> Value:
    return x if stop - start == x.shape[1] else arrange(x, lambda a: a[:, start:stop])


def _in_order(values: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Under other names: matched by name if the names are the same, and otherwise in order."""
    if set(values) == set(names):
        return {name: values[name] for name in names}
    return dict(zip(names, values.values(), strict=True))


def _label_steps(graph: Graph, name: str) -> tuple[str, list[object]]:
    """The real value that a discrete output is a function of, and a full description of that function."""
    discrete, makers = graph.discrete, {out: node for node in graph.nodes for out in node.outputs}
    value, steps = name, list[object]()
    while value in discrete:
        node = makers.get(value)
        if node is None or len(computed := [i for i in node.inputs if i and i not in graph.constants]) != 1:
            return name, []
        constants = [
            (i == "", i in graph.constants and np.asarray(graph.constants[i]).tolist()) for i in node.inputs
        ]
        types = [str(getattr(graph.constants.get(i), "dtype", "")) for i in node.inputs]
        steps.append((node.op, dict(node.attributes), node.outputs.index(value), constants, types))
        (value,) = computed
    return value, [*steps, shapes_of(graph, filled(graph, 32))[value]] if steps else []


def _with_outputs(graph: Graph, values: Sequence[str]) -> Graph:
    """Outputs with names that match by position, even where one value is given twice."""
    taken = graph.names
    names = [fresh(f"score {i}", taken) for i in range(len(values))]
    nodes = tuple(Node("Identity", (value,), (name,)) for value, name in zip(values, names, strict=True))
    return replace(graph, nodes=graph.nodes + nodes, outputs=tuple(names)).pruned()
