"""Two networks side by side, as functions from one flat vector to another."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import prod
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic, Doubles, Value, arrange, reshape, squeezed
from exact.capture.sources import as_pair, is_code
from exact.errors import ExactError, LimitError
from exact.nets.batches import batch_size
from exact.nets.graph import Graph, Shape
from exact.nets.net import Net, alone, by_name, outputs_of
from exact.nets.operators.operands import is_discrete
from exact.nets.shapes import discrete_inputs, filled, shapes_of
from exact.verify.equivalence.integers import IntegerInput
from exact.verify.equivalence.labels import label_steps, with_outputs

VALUES = 1 << 21
"""About how many values one batch of trials may make."""
CHEAP = VALUES // 16
MOST_ROWS = 16
"""The largest batch at which networks that may mix rows get normal forms."""


def sample_shapes(
    nets: Sequence[Net], input_shape: Sequence[int] | None, example: Mapping[str, Value] | None = None
) -> dict[str, Shape]:
    """The shape of each input, under the first network's names. `example` is a batch for that network."""
    first = nets[0]
    for net in nets:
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
        offered = [in_order(net.input_shapes, list(first.graph.inputs))[name] for net in nets]
        if example is not None and None in offered[0]:
            offered = [tuple(example[name].shape[1:])]
        if not (known := [shape for shape in offered if None not in shape]):
            remedy = "input_shape (--input-shape)" if len(first.graph.inputs) == 1 else "example inputs"
            raise ExactError(f"input {name} has shape {offered[0]}, with sizes left open; give {remedy}")
        shapes[name] = max(known, key=lambda shape: (prod(shape), len(shape)))
    return shapes


@dataclass(frozen=True)
class Pair:
    a: Net
    b: Net
    shapes: dict[str, Shape]
    integers: dict[str, IntegerInput] = field(default_factory=dict)
    """The inputs that hold integers or truth values. They have their places in the flat vector too."""
    open: bool = False
    """Whether `shapes` is only one of those that both networks take."""
    mixes: bool = False
    """Whether a network of open batch size may mix the rows of its batch."""
    rows: int = 1
    """The rows of a batch that make one input: more than one only if it mixes them."""
    example: dict[str, Value] = field(default_factory=dict)
    """The user's batch for each of the first network's inputs, if there is one."""

    @classmethod
    def of(
        cls, a: object, b: object, input_shape: Sequence[int] | None = None, example: object = None
    ) -> "Pair":
        """`example`, an input or a batch, settles the sizes that both networks leave open."""
        first, second, example = as_pair(a, b, input_shape, example)
        batch = None if example is None else by_name(first.graph.inputs, first.batch(example))
        shapes = sample_shapes([first, second], input_shape, batch)
        leave_open = all(
            any(None in shape for shape in net.input_shapes.values()) or (is_code(given) and input_shape)
            for given, net in ((a, first), (b, second))
        )
        pair = cls(first, second, shapes, _integers(first, second, batch), leave_open, example=batch or {})
        zeros = np.zeros((2, pair.size))
        for net in (first, second):
            try:
                net.batch(pair.fed(net, zeros[:1]))
            except ExactError as error:
                raise ExactError(f"the networks do not take the same input: {error}") from None
        if all(net.separates(pair.fed(net, zeros)) for net in (first, second)):
            return pair
        rows = batch_size(batch) if batch else 1 if pair.guarded else 2  # a guard may be on the batch size
        return replace(pair, mixes=True, rows=min(max(rows, 1), MOST_ROWS))

    def other_sizes(self) -> Iterator["Pair"]:
        """If rows may mix: small batches, large ones, and those at an integer that only one network holds."""
        if not self.mixes or all(shape[:1] == (1,) for shape in self.b.graph.inputs.values()):
            return  # or the second network takes no other size
        named, each = _counts(self.a) ^ _counts(self.b), self._values(self.rows) // self.rows
        for rows in sorted({1, 2, 3, 8, 65, 1025, *named, *(n + 1 for n in named)} - {self.rows}):
            with suppress(LimitError):
                if rows <= 8 or (rows * each < CHEAP and self._values(rows) < CHEAP):
                    yield replace(self, rows=rows)

    def _values(self, rows: int) -> int:
        """How many values a batch makes in the network that makes more."""
        counts = []
        for graph in (self.a.graph, self.b.graph):
            shapes = {
                name: (rows, *shape) if None in graph.inputs[name][:1] else graph.inputs[name]
                for name, shape in in_order(self.shapes, list(graph.inputs)).items()
            }
            counts.append(_computed(replace(graph, inputs=shapes)))
        return max(counts)

    @property
    def nets(self) -> tuple[Net, Net]:
        return self.a, self.b

    @property
    def guarded(self) -> bool:
        return self.a.graph.guarded or self.b.graph.guarded

    @property
    def masks(self) -> list[str]:
        """The integer inputs that are not tokens."""
        return [name for name, own in self.integers.items() if not own.token]

    @property
    def casts(self) -> bool:
        """Whether either network casts between float types."""
        return any(net.graph.is_float_cast(node) for net in self.nets for node in net.graph.nodes)

    @property
    def shape_text(self) -> str:
        return " and ".join(map(str, self.shapes.values()))

    @property
    def size(self) -> int:
        return self.rows * sum(prod(shape) for shape in self.shapes.values())

    @cached_property
    def work(self) -> int:
        """About how many values one input makes in the first network."""
        return self.size + _computed(self.a.graph)

    @property
    def spans(self) -> dict[str, slice]:
        """Where each input lies in one row of the flat vector."""
        ends = pairwise([0, *accumulate(prod(shape) for shape in self.shapes.values())])
        return dict(zip(self.shapes, starmap(slice, ends), strict=True))

    def with_integers(self, x: Doubles, rng: np.random.Generator) -> Doubles:
        """x[trial, size], with integers drawn for the places that take them."""
        if not self.integers:
            return x
        rows = x.astype(float).reshape(len(x) * self.rows, -1)
        for name, own in self.integers.items():
            rows[:, self.spans[name]] = own.draw((len(rows), *self.shapes[name]), rng).reshape(len(rows), -1)
        return rows.reshape(x.shape)

    def fed(self, net: Net, x: Value, integers: Mapping[str, Value] | None = None) -> dict[str, Value]:
        """x[trial, size] as a batch for each of a network's inputs. `integers` stand in for parts of x."""
        rows = reshape(x, (x.shape[0] * self.rows, self.size // self.rows))
        parts = {
            name: reshape(_columns(rows, span), (rows.shape[0], *self.shapes[name]))
            for name, span in self.spans.items()
        }
        return in_order({**parts, **(integers or {})}, list(net.graph.inputs))

    def shown(self, x: Value) -> Any:
        """One flat input, as the first network's `forward` takes it."""
        parts = self.fed(self.a, reshape(x, (1, self.size)))
        if self.integers:
            parts = by_name(parts, self.a.batch(parts))
        if not self.mixes:
            parts = {name: reshape(part, part.shape[1:]) for name, part in parts.items()}
        return alone(parts)

    def run(self, net: Net, x: Value, arithmetic: Arithmetic) -> dict[str, Value]:
        """The outputs on x[trial, size], by name. Where rows mix, there is one trial."""
        return outputs_of(net, self.fed(net, x), arithmetic)

    def run_both(self, x: Value, arithmetic: Arithmetic) -> tuple[dict[str, Value], dict[str, Value]]:
        return self.run(self.a, x, arithmetic), self.run(self.b, x, arithmetic)

    def graph_at(self, net: Net, x: Value) -> Graph:
        """The one that `run` uses: code is captured again for a batch that takes another path."""
        return (net.at(self.fed(net, x))[0] if hasattr(net, "at") else net).graph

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
        for ours, theirs in zip(a.values(), in_order(b, list(a)).values(), strict=True):
            sizes = [squeezed(y.shape) for y in (ours, theirs)]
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
        a, b = self.a.graph, self.b.graph
        if len(a.outputs) != len(b.outputs):
            return self
        names, outputs = list(paired(a.outputs, b.outputs).items()), []
        for ours, theirs in names:
            (score, steps), (other_score, other_steps) = label_steps(a, ours), label_steps(b, theirs)
            outputs.append((score, other_score) if steps == other_steps else (ours, theirs))
        if outputs == names:
            return self
        first, second = zip(*outputs, strict=True)
        return replace(self, a=Net(with_outputs(a, first)), b=Net(with_outputs(b, second)))


def _integers(a: Net, b: Net, example: Mapping[str, Value] | None) -> dict[str, IntegerInput]:
    found = {}
    for ours, theirs in paired(a.graph.inputs, b.graph.inputs).items():
        uses = [(net.graph, name) for net, name in ((a, ours), (b, theirs))]
        uses = [(graph, name) for graph, name in uses if name in discrete_inputs(graph)]
        if len(uses) == 1:
            raise ExactError(
                f"input {ours} holds integers in one network and reals in the other; "
                "give networks with the same inputs"
            )
        if uses:
            found[ours] = IntegerInput.of(uses, None if example is None else example[ours])
    return found


def _counts(net: Net) -> set[int]:
    """The integers that could be batch sizes."""
    small = [value for value in net.graph.constants.values() if is_discrete(value) and value.size <= 8]
    return {int(n) for value in small if value.dtype.kind in "iu" for n in value.flat if 0 < n <= 4096}


def _sizes(shape: object) -> bool:
    return isinstance(shape, tuple | list) and all(isinstance(n, int | np.integer) and n > 0 for n in shape)


def _columns(x: Value, span: slice) -> Value:
    return x if span == slice(0, x.shape[1]) else arrange(x, lambda a: a[:, span])


def _computed(graph: Graph) -> int:
    """How many values a run holds, apart from the constants."""
    shapes = shapes_of(graph, filled(graph, 32))
    return sum(prod(shape) for name, shape in shapes.items() if name not in graph.constants)


def paired(ours: Iterable[str], theirs: Iterable[str]) -> dict[str, str]:
    return in_order({name: name for name in theirs}, list(ours))


def in_order(values: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Under other names: matched by name if the names are the same, and otherwise in order."""
    if set(values) == set(names):
        return {name: values[name] for name in names}
    return dict(zip(names, values.values(), strict=True))
