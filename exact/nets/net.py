"""`Layer` and `Net`: a network is data, and the arithmetic passed to `forward` gives it meaning."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from exact.arithmetic import Arithmetic, Value, reshape
from exact.errors import ExactError, listed
from exact.frozen import Frozen
from exact.nets.batches import Batch, Batching, as_vector, with_progress
from exact.nets.chain import ACTIVATIONS, chain
from exact.nets.evaluate import in_format, steps
from exact.nets.first_pass import FirstPass
from exact.nets.graph import Graph, Shape
from exact.nets.infinities import Extended, extended, real_numbers
from exact.nets.operators.operands import is_discrete, joined
from exact.nets.replay import replayable
from exact.nets.rounded import Roles, rounded
from exact.nets.typesetting import graph_latex
from exact.rational import Array, array, rationals
from exact.rational.reading import holds_expressions, is_float
from exact.rational.tiled import Tiled
from exact.rational.typesetting import Typeset
from exact.threads import tiles

if TYPE_CHECKING:
    from exact.floats import Floats
    from exact.nets.flatten import Collapse

_PLAIN = {"Flatten", "Reshape", *(op for op, _ in ACTIVATIONS.values())}


def constant(values: object, place: str) -> Value:
    """Values of any arithmetic stay as they are; anything else is held exactly."""
    try:
        return values if hasattr(values, "arrange") else _held(values)
    except ExactError as error:
        raise type(error)(f"{place}: {error}") from None


def _held(values: object) -> Value:
    return _expressions().lift(values) if holds_expressions(values) else array(values)


def _expressions() -> Arithmetic:
    from exact.symbolic.expressions import ExpressionArray

    return ExpressionArray.arithmetic


class Layer(Frozen, Typeset):
    """out[j] = bias[j] + Σ_i weights[j, i]·x[i]. It keeps its own copy of the numbers."""

    _reserved = ("weight",)  # as PyTorch spells it

    def __init__(self, weights: object, bias: object = None) -> None:
        matrix = constant(weights, "weights")
        if len(matrix.shape) != 2:
            raise ExactError(f"weights has shape {matrix.shape}; give a matrix, weights[out, in]")
        biases = () if bias is None else (constant(as_vector(bias, matrix.shape[:1]), "bias"),)
        self.constants: tuple[Value, ...] = (matrix, *biases)
        """The weights, and the bias if there is one."""
        if biases and biases[0].shape != matrix.shape[:1]:
            raise ExactError(
                f"bias has shape {biases[0].shape} but weights has {matrix.shape[0]} rows; "
                "give one bias for each row of weights[out, in]"
            )

    @property
    def weights(self) -> Value:
        """An exact array. In a layer with SymPy expressions, this and the bias are SymPy matrices."""
        return self._public(self.constants[0])

    @property
    def bias(self) -> Value:
        """Zeros if the layer has none."""
        weights, *biases = self.constants
        return self._public(biases[0] if biases else array(np.zeros(weights.shape[0])))

    def _public(self, value: Value) -> Value:
        return value.to_sympy().as_immutable() if any(hasattr(c, "subs") for c in self.constants) else value

    def subs(self, values: Mapping[Any, object]) -> "Layer":
        return self._net.subs(values).layers[0]

    def _latex(self, printer: Any = None) -> str:
        return self._net._latex()

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        return self._net.forward(x, arithmetic)

    @cached_property
    def _net(self) -> "Net":
        return Net([self])

    def __repr__(self) -> str:
        return "<Layer: {1} inputs, {0} outputs>".format(*self.weights.shape)


class Net(Frozen, Typeset):
    """A graph of operators. A list of layers and activation names is the short way to write one."""

    def __init__(self, steps: "Iterable[Layer | Net | str] | Graph") -> None:
        if not isinstance(steps, Graph | Iterable):
            raise ExactError(
                f"steps is of type {type(steps).__name__}; give a list of layers and activations"
            )
        self.graph = steps if isinstance(steps, Graph) else chain([_step(*each) for each in enumerate(steps)])
        self.origin: Graph | None = None
        """The graph that `flatten` collapsed, exactly, to make this one."""
        self._batching = Batching(self.graph)
        self._first_pass = FirstPass(self._batching)

    @classmethod
    def from_flat(cls, numbers: object, sizes: Sequence[int]) -> "Net":
        """Layer by layer: the weights, one run per neuron, and then the biases."""
        if len(sizes) < 2 or not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
            raise ExactError(f"sizes is {sizes!r}; give the number of inputs, then of each layer's neurons")
        flat = constant(numbers, "numbers")
        needed = sum((n + 1) * m for n, m in pairwise(sizes))
        if flat.shape != (needed,):
            raise ExactError(f"numbers has shape {flat.shape}; sizes {tuple(sizes)} take {needed} in a row")
        layers, start = [], 0
        for n, m in pairwise(sizes):
            middle = start + n * m
            layers.append(Layer(reshape(flat[start:middle], (m, n)), flat[middle : middle + m]))
            start = middle + m
        return cls(layers)

    def to_flat(self) -> Array:
        """The layout that `from_flat` reads. It holds the weights only, so activations are left out."""
        others = [node.label for node in self.graph.nodes if node.op not in {"Dense", *_PLAIN}]
        if others or not self.layers:
            raise ExactError(
                f"the flat layout holds dense layers only, not {', '.join(others)}; use exact.save"
            )
        parts = [array(part).reshape(-1) for layer in self.layers for part in (layer.weights, layer.bias)]
        return array(rationals.join(parts, 0))

    @property
    def layers(self) -> list[Layer]:
        """The dense layers, in order."""
        constants = self.graph.constants
        dense = (node for node in self.graph.nodes if node.op == "Dense")
        return [Layer(*(constants[name] for name in node.inputs[1:])) for node in dense]

    @property
    def input_shapes(self) -> dict[str, Shape]:
        """The shape of each input, without the batch axis. None is a size that the model leaves open."""
        return dict(self._batching.shapes)

    @property
    def input_shape(self) -> Shape:
        """The shape of one input, for a network that has only one."""
        if len(self.graph.inputs) != 1:
            raise ExactError(f"the model's inputs are {', '.join(self.graph.inputs)}; give an array for each")
        return next(iter(self._batching.shapes.values()))

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        """The outputs for one input or a batch: exact, unless another arithmetic is given.

        Several inputs go in as a dict by name, or in order, and several outputs come back as a dict. An
        output of integers or labels is a NumPy array under every arithmetic.
        """
        chosen = self._arithmetic(arithmetic, x)
        batch = self._bound(x, chosen)
        by_default = arithmetic is None and chosen is rationals
        estimates = self._first_pass.outputs(batch, self._outputs) if by_default else None
        return alone(estimates or self._outputs(batch, chosen))

    def _outputs(self, batch: Batch, arithmetic: Arithmetic) -> dict[str, Any]:
        # A recipe that draws random numbers, or whose order differs by row, must see the whole batch.
        chunks = [None] if getattr(arithmetic, "positional", False) else self._batching.spans(batch)
        parts = []
        for chunk in with_progress(chunks):
            inputs, count = self._fed(batch, chunk, arithmetic)
            results = replayable(self.graph, inputs, arithmetic)
            named = zip(self.graph.outputs, results, strict=True)
            parts.append([self._collected(name, y, count, arithmetic) for name, y in named])
        pieces = zip(self.graph.outputs, zip(*parts, strict=True), strict=True)
        return {
            name: self._returned(name, joined(arithmetic, own, 0), batch, arithmetic) for name, own in pieces
        }

    def trace(self, x: object, arithmetic: Arithmetic | None = None) -> dict[str, Any]:
        """The inputs and every computed value, by name and in order, each as `forward` would return it.

        All of them are held at once, so pass a large batch through `chunks`. An exact run leaves out the
        values that hold an infinity, such as masked scores.
        """
        arithmetic = self._arithmetic(arithmetic, x)
        batch = self._bound(x, arithmetic)
        inputs, count = self._fed(batch, None, arithmetic)
        values = {name: self._batching.collect(value, count) for name, value in inputs.items()}
        for node, results in steps(self.graph, inputs, arithmetic):
            for name, result in zip(node.outputs, results, strict=True):
                values[name] = self._collected(name, result, count, arithmetic)
        for name in self.graph.outputs:
            real_numbers(values[name], f"the output {name}")
        finite = {name: value for name, value in values.items() if not isinstance(value, Extended)}
        return {name: self._returned(name, value, batch, arithmetic) for name, value in finite.items()}

    def batch(self, x: object) -> Any:
        """The input as a batch of shape (count, *input_shape), or a dict of them. No value changes."""
        return alone(self._batching.bind(x, array).values)

    def samples(self, x: object, arithmetic: Arithmetic) -> dict[str, Value]:
        """The inputs as the graph's nodes read them: lifted, and with the axis over the samples."""
        return self._fed(self._bound(x, arithmetic), None, arithmetic)[0]

    def chunks(self, x: object, rows: int | None = None) -> Iterator[Any]:
        """`batch(x)` in parts that take bounded memory, and whose outputs join along their first axis.

        A model that may mix the rows of its batch gets it whole.
        """
        batch = self._batching.bind(x, array)
        return (alone(batch.rows(chunk)) for chunk in with_progress(self._batching.spans(batch, rows)))

    def separates(self, x: object) -> bool:
        """Whether it is established that each row of this batch is computed by itself."""
        return self._batching.independent(self._batching.bind(x, array))

    def flatten(self, arithmetic: Arithmetic | None = None) -> "Net":
        """The network with each run of affine steps collapsed, computed in the given arithmetic."""
        return self.collapse(arithmetic)[0]

    def collapse(self, arithmetic: Arithmetic | None = None) -> tuple["Net", "Collapse"]:
        """`flatten`'s network, and the account of what was merged and what was left."""
        from exact.nets.flatten import collapse

        if getattr(arithmetic, "quantizes", False):
            raise ExactError("layers cannot be merged across quantizers; leave weights= and inputs= out")
        if getattr(arithmetic, "layers", ()):
            raise ExactError("layers with recipes of their own cannot be merged; give one recipe for all")
        found = collapse(self.graph, self._arithmetic(arithmetic))
        flat = Net(found.graph)
        flat.origin = None if arithmetic else self.origin or self.graph
        return flat, found

    def stored(self, floats: "Floats") -> "Net":
        """With every constant rounded as the recipe rounds it, and held exactly."""

        floats = floats.of(floats)

        def roles_in(dtype: str) -> Roles:
            own = floats.typed(dtype) if dtype else floats
            factor, other = (partial(own.rounded, format=format) for format in (own.format, own.accumulate))
            return Roles(factor, factor if own.format == own.accumulate else other, other)

        return Net(rounded(self.graph, roles_in, lazily=not floats.stochastic))

    def subs(self, values: Mapping[Any, object]) -> "Net":
        """With these numbers or expressions in place of SymPy's symbols in the weights."""
        held = self.graph.constants.items()
        return Net(
            replace(self.graph, constants={k: c.subs(values) if hasattr(c, "subs") else c for k, c in held})
        )

    def _latex(self, printer: Any = None) -> str:
        return graph_latex(self.graph)

    def __repr__(self) -> str:
        return f"<Net: {listed([node.op for node in self.graph.nodes], 12)}>"

    def _bound(self, x: object, arithmetic: Arithmetic) -> Batch:
        mixed = any(map(self.graph.own_format, self.graph.inputs))  # then each waits for its own format
        batch = self._batching.bind(x, _held if mixed else arithmetic.lift)
        return replace(batch, raw=tuple(set(batch.values) - self.graph.discrete)) if mixed else batch

    def _fed(self, batch: Batch, chunk: slice | None, arithmetic: Arithmetic) -> tuple[dict[str, Value], int]:
        rows = batch.rows(chunk)
        for name in batch.raw:
            try:
                rows[name] = _lifted(rows[name], in_format(arithmetic, self.graph.own_format(name)))
            except ExactError as error:
                offset = f", counting from row {chunk.start}" if chunk and chunk.start else ""
                raise type(error)(f"{name if len(rows) > 1 else 'the input'}{offset}: {error}") from None
        count = next(iter(rows.values())).shape[0]
        return {name: self._batching.feed(value) for name, value in rows.items()}, count

    def _collected(self, name: str, value: Value, count: int, arithmetic: Arithmetic) -> Value:
        if isinstance(value, Array):  # it may be a constant that was only moved about
            value = in_format(arithmetic, self.graph.own_format(name)).store(value)
        return self._batching.collect(value, count)

    def _returned(self, name: str, value: Value, batch: Batch, arithmetic: Arithmetic) -> Any:
        value = self._batching.restore(value, batch.lead)
        return (
            value if is_discrete(value) else in_format(arithmetic, self.graph.own_format(name)).lower(value)
        )

    def _arithmetic(self, chosen: Arithmetic | None, x: object = None) -> Arithmetic:
        """The one chosen, or the one that symbolic values name, or else the exact one."""
        if chosen is not None:
            if not hasattr(chosen, "lift"):
                raise ExactError(
                    f"arithmetic is {chosen!r:.80}; give a recipe, such as exact.Floats('float32')"
                )
            return chosen
        given = x.values() if isinstance(x, Mapping) else x if isinstance(x, tuple) else (x,)
        values = (*given, *self.graph.constants.values())
        named = next((v.arithmetic for v in values if hasattr(v, "arithmetic")), None)
        return named or (_expressions() if holds_expressions(x) else rationals)


def _lifted(values: Value, arithmetic: Arithmetic) -> Value:
    """An input may be a mask of −∞. An exact `lift` refuses any other number that is not finite."""
    exact = isinstance(values, np.ndarray) and is_float(values.dtype) and not arithmetic.holds_infinities
    if exact and (values == -np.inf).any() and (values < np.inf).all():
        return extended(values, arithmetic.lift)
    return arithmetic.lift(values)


def in_tiles(net: Net) -> Net:
    """The same network, but that its runs keep no converted copy of a large matrix."""
    held = {name: w for name, w in net.graph.constants.items() if type(w) is Array and tiles(w.shape)[1:]}
    large = {name: Tiled(w.floats, w.stored) for name, w in held.items() if w.floats is not None}
    if not large or type(net) is not Net or net.origin:
        return net
    return Net(net.graph.with_constants(large))


def outputs_of(net: Net, x: object, arithmetic: Arithmetic | None = None) -> dict[str, Any]:
    """`forward`'s outputs by name, even if there is only one."""
    return by_name(net.graph.outputs, net.forward(x, arithmetic))


def by_name(names: Iterable[str], values: Any) -> dict[str, Any]:
    """Undoes `alone`."""
    return dict(values) if isinstance(values, dict) else {next(iter(names)): values}


def alone(values: Mapping[str, Any]) -> Any:
    """One input or output stands by itself, and several stay a dict."""
    return next(iter(values.values())) if len(values) == 1 else values


def _step(i: int, step: object) -> tuple[Value, ...] | str | Graph:
    if not isinstance(step, Layer | Net | str):
        raise ExactError(
            f"step {i} is of type {type(step).__name__}; give a Layer, a Net or an activation's name"
        )
    return step.constants if isinstance(step, Layer) else step.graph if isinstance(step, Net) else step
