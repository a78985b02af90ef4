"""`Layer` and `Net`: a network is data, and the arithmetic passed to `forward` gives it meaning."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.evaluate import evaluate
from exact.nets.graph import Graph, Node
from exact.rational import Array, array, rationals

ACTIVATIONS = {"relu": "Relu"}


def constant(values: object, place: str) -> Value:
    """Values of any arithmetic stay as they are; anything else becomes an exact array."""
    try:
        return values if hasattr(values, "arrange") else array(values)
    except ExactError as error:
        raise type(error)(f"{place}: {error}") from None


class Layer:
    """out[j] = bias[j] + Σ_i weights[j, i]·x[i]."""

    def __init__(self, weights: object, bias: object = None) -> None:
        self.weights: Value = constant(weights, "weights")
        if len(self.weights.shape) != 2:
            raise ExactError(f"weights has shape {self.weights.shape}; give a matrix, weights[out, in]")
        self.constants: tuple[Value, ...] = (self.weights,)
        """The weights, and the bias if there is one."""
        if bias is not None:
            self.constants += (constant(bias, "bias"),)
            if self.bias.shape != self.weights.shape[:1]:
                raise ExactError(
                    f"bias has shape {self.bias.shape} but weights has {self.weights.shape[0]} rows; "
                    "give one bias for each row of weights[out, in]"
                )

    @property
    def bias(self) -> Value:
        """Zeros if the layer has none."""
        return self.constants[1] if len(self.constants) > 1 else array(np.zeros(self.weights.shape[0]))

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        return Net([self]).forward(x, arithmetic)

    def __repr__(self) -> str:
        return "<Layer: {1} inputs, {0} outputs>".format(*self.weights.shape)


class Net:
    """A graph of operators. A list of layers and activation names is the short way to write one."""

    def __init__(self, steps: "Iterable[Layer | str] | Graph") -> None:
        self.graph = steps if isinstance(steps, Graph) else _chain(list(steps))

    @classmethod
    def from_flat(cls, numbers: object, sizes: Sequence[int]) -> "Net":
        """Layer by layer: the weights, one run per neuron, and then the biases."""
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
        """The layout that `from_flat` reads."""
        parts = [arrange(part, np.ravel) for layer in self.layers for part in (layer.weights, layer.bias)]
        return array(rationals.join(parts, 0))

    @property
    def layers(self) -> list[Layer]:
        """The dense layers, in order."""
        constants = self.graph.constants
        dense = (node for node in self.graph.nodes if node.op == "Dense")
        return [Layer(*(constants[name] for name in node.inputs[1:])) for node in dense]

    def forward(self, x: object, arithmetic: Arithmetic | None = None) -> Any:
        """The outputs for one input or a batch: exact, unless another arithmetic is given."""
        arithmetic = arithmetic or self._own_arithmetic(x)
        ((name, shape),) = self.graph.inputs.items()
        values = arithmetic.lift(x)
        single = tuple(values.shape) == shape
        if not single and tuple(values.shape[1:]) != shape:
            raise ExactError(f"the input has shape {values.shape}; give {shape}, or a batch of that shape")
        (y,) = evaluate(self.graph, {name: reshape(values, (1, *shape)) if single else values}, arithmetic)
        return arithmetic.lower(reshape(y, y.shape[1:]) if single else y)

    def flatten(self, arithmetic: Arithmetic | None = None) -> "Net":
        """The network with each run of affine steps collapsed, computed in the given arithmetic."""
        from exact.nets.flatten import flatten

        return Net(flatten(self.graph, arithmetic or self._own_arithmetic()))

    def _own_arithmetic(self, *more: object) -> Arithmetic:
        """Symbolic values name the arithmetic that they need."""
        values = (*more, *self.graph.constants.values())
        return next((v.arithmetic for v in values if hasattr(v, "arithmetic")), rationals)


def _chain(steps: Sequence[Layer | str]) -> Graph:
    layers = [step for step in steps if isinstance(step, Layer)]
    if not layers:
        raise ExactError("a Net needs at least one Layer")
    for i, (before, after) in enumerate(pairwise(layers)):
        if before.weights.shape[0] != after.weights.shape[1]:
            raise ExactError(
                f"layer {i} has {before.weights.shape[0]} outputs but layer {i + 1} takes "
                f"{after.weights.shape[1]} inputs; weights are indexed [out, in]"
            )
    nodes, constants, value = [], {}, "input"
    for i, step in enumerate(steps):
        if isinstance(step, Layer):
            own = dict(zip((f"{i}.weight", f"{i}.bias"), step.constants, strict=False))
            constants.update(own)
            nodes.append(Node("Dense", (value, *own), (f"dense{i}",), name=f"dense{i}"))
        elif isinstance(step, str) and step.lower() in ACTIVATIONS:
            name = f"{step.lower()}{i}"
            nodes.append(Node(ACTIVATIONS[step.lower()], (value,), (name,), name=name))
        else:
            raise ExactError(f"step {i} is {step!r}; give a Layer or one of: {', '.join(ACTIVATIONS)}")
        (value,) = nodes[-1].outputs
    return Graph({"input": (layers[0].weights.shape[1],)}, tuple(nodes), constants, (value,))
