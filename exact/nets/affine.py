"""Merges neighbouring affine steps by their algebra, which keeps layers and convolutions as they are.

Two dense layers need nothing but `dot` and a transpose, so they merge over symbolic sizes too.
"""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from exact.arithmetic import Arithmetic, Value, arrange, reshape
from exact.errors import ExactError
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.infinities import Extended
from exact.nets.operators import OPERATORS
from exact.nets.operators.norms import root
from exact.nets.operators.operands import broadcast, is_discrete, scalar
from exact.nets.shapes import outlines
from exact.rational import array

ChannelStep: TypeAlias = tuple[Literal["add", "multiply", "divide"], Value]
"""One operation with a constant for each channel."""


def held(value: Value, name: str) -> Value:
    """A result as a network's constant."""
    try:
        return value if hasattr(value, "arrange") or is_discrete(value) else array(value)
    except ExactError:
        raise ExactError(f"{name} overflows as it is collapsed; choose a wider format") from None


class Merger:
    """Takes the nodes in order, and merges each with those before it where it can."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic) -> None:
        self.graph, self.ar = graph, arithmetic
        self.constants, self.readers, self.taken = dict(graph.constants), Counter(graph.readers), graph.names
        self.nodes: dict[str, Node] = {}
        self.sources: dict[str, list[str]] = {}
        """For each node, by its first output, the labels of the steps that went into it."""
        for node in graph.nodes:
            self.sources[node.outputs[0]] = [node.label]
            while merged := self._merged(node):
                node = merged
            self.nodes[node.outputs[0]] = node

    def result(self) -> Graph:
        return replace(self.graph, nodes=tuple(self.nodes.values()), constants=self.constants).pruned()

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        return outlines(self.graph)

    def _merged(self, node: Node) -> Node | None:
        return self._after(node) or self._before(node) or self._chained(node) or self._joined(node)

    def _is_layer(self, node: Node) -> bool:
        real = (name in self.constants and not is_discrete(self.constants[name]) for name in node.inputs[1:])
        return node.op in ("Dense", "Conv") and all(real)

    def _sole(self, name: str) -> Node | None:
        """The node that makes a value, if one reader alone needs it."""
        return self.nodes.get(name) if self.readers[name] == 1 else None

    def _parts(self, layer: Node) -> tuple[Value, Value | None]:
        weights, *bias = (self.constants[name] for name in layer.inputs[1:])
        return weights, bias[0] if bias else None

    def _layer(self, model: Node, last: Node, gone: list[Node], x: str, w: Value, b: Value | None) -> Node:
        """A layer like `model` on x, which stands for the nodes `gone` and `last`."""
        output, names = last.outputs[0], []
        for part, value in (("weight", w), ("bias", b))[: 1 + (b is not None)]:
            names.append(name := fresh(f"{model.name or output}.{part}", self.taken))
            self.taken.add(name)
            self.constants[name] = held(value, name)
        self.sources[output][:0] = [label for node in gone for label in self.sources.pop(node.outputs[0])]
        for node in gone:
            del self.nodes[node.outputs[0]]
        return replace(model, inputs=(x, *names), outputs=(output,))

    def _chained(self, node: Node) -> Node | None:
        first = self._sole(node.inputs[0])
        if not first or not first.op == node.op == "Dense":
            return None
        (w1, b1), (w2, b2) = self._parts(first), self._parts(node)
        # (x·W₁ᵀ + b₁)·W₂ᵀ + b₂ = x·(W₂W₁)ᵀ + (b₁·W₂ᵀ + b₂)
        w = self.ar.dot(w2, arrange(w1, np.transpose))
        b = b2 if b1 is None else self.ar.dot(b1, w2, b2)
        return self._layer(node, node, [first], first.inputs[0], w, b)

    def _joined(self, node: Node) -> Node | None:
        """The sum of two dense layers on one value, as in LoRA, or of a layer and that value."""
        if node.op != "Add":
            return None
        layers = [layer for name in node.inputs if (layer := self._sole(name)) and layer.op == "Dense"]
        for first in layers:
            x, (w, b) = first.inputs[0], self._parts(first)
            if x in node.inputs and isinstance(w.shape[0], int) and w.shape[0] == w.shape[1]:
                gone, other, extra = [first], array(np.eye(w.shape[0])), None
            elif len(layers) == 2 and layers[1] is not first and layers[1].inputs[0] == x:
                gone, (other, extra) = layers, self._parts(layers[1])
            else:
                continue
            if other.shape == w.shape:
                self.readers[x] -= 1
                b = extra if b is None else b if extra is None else self.ar.store(self.ar.add(b, extra))
                return self._layer(first, node, gone, x, self.ar.store(self.ar.add(w, other)), b)
        return None

    def _after(self, node: Node) -> Node | None:
        """Scales and shifts of a layer's outputs: s·(Wx + b) + t = (sW)x + (sb + t)."""
        value = self._operand(node)
        layer = self._sole(value) if value else None
        if not layer or not self._is_layer(layer):
            return None
        w, b = self._parts(layer)
        if not (steps := self._channel_steps(node, w.shape[0], len(w.shape) - 2)):
            return None
        for operation, c in steps:
            run = getattr(self.ar, operation)
            if operation != "add":
                w = run(w, reshape(c, (*c.shape, *[1] * (len(w.shape) - 1))))
            b = run(b, c) if b is not None else c if operation == "add" else None
        return self._layer(layer, node, [layer], layer.inputs[0], *self._stored(layer, w, b))

    def _before(self, layer: Node) -> Node | None:
        """Scales and shifts of a layer's inputs: W(sx + t) + b = (Ws)x + (Wt + b)."""
        first = self._sole(layer.inputs[0])
        x = self._operand(first) if first else None
        if not first or not x or not self._is_layer(layer) or layer.attributes.get("group", 1) != 1:
            return None
        w, b = self._parts(layer)
        kernel = len(w.shape) - 2
        steps = self._channel_steps(first, w.shape[1], kernel)
        pads = any(layer.attributes.get("pads", ())) or "SAME" in layer.attributes.get("auto_pad", "")
        if not steps or (pads and "add" in dict(steps)):  # padding is not shifted
            return None
        shape = self.shapes.get(x, ())
        if shape[-1 - kernel :][:1] != w.shape[1:2] or (kernel and len(shape) != kernel + 2):
            return None  # the constant widens x
        for operation, c in reversed(steps):
            c = reshape(c, (*c.shape, *[1] * kernel))
            if operation == "add":
                taps = arrange(broadcast(c, w.shape[1:]), np.ravel)
                b = self.ar.dot(taps, reshape(w, (w.shape[0], *taps.shape)), b)
            else:
                w = getattr(self.ar, operation)(w, c)
        return self._layer(layer, layer, [first], x, *self._stored(layer, w, b))

    def _stored(self, layer: Node, *parts: Value | None) -> list[Value | None]:
        """A part that did not change stays as it was given."""
        pairs = zip(parts, self._parts(layer), strict=True)
        return [new if new is old else self.ar.store(new) for new, old in pairs]

    def _operand(self, node: Node) -> str | None:
        """The one computed input of a node that scales or shifts it by constants."""
        if any(isinstance(self.constants.get(name), Extended) for name in node.inputs):
            return None
        computed = [name for name in node.inputs if name not in self.constants]
        if len(computed) != 1:
            return None
        on_either_side = node.op in ("Add", "Mul", "Neg", "Sub")
        as_first = node.op in ("BatchNormalization", "Div") and not node.attributes.get("training_mode")
        return computed[0] if on_either_side or (as_first and computed[0] == node.inputs[0]) else None

    def _channel_steps(self, node: Node, channels: int, kernel: int) -> list[ChannelStep]:
        """What the node does to each channel, which has `kernel` axes after it. Empty if it does more."""
        ar, x = self.ar, self._operand(node) or ""
        given = [self.constants[name] for name in node.inputs if name != x]
        if node.op == "BatchNormalization":
            if len(self.shapes.get(x, ())) != kernel + 2 or any(v.shape != (channels,) for v in given):
                return []
            scale, bias, mean, variance = given
            epsilon = {**OPERATORS[node.op].defaults, **node.attributes}["epsilon"]
            return [
                ("add", ar.negate(mean)),
                ("multiply", ar.divide(scale, root(ar, variance, epsilon))),
                ("add", bias),
            ]
        turn: ChannelStep = ("multiply", broadcast(scalar(-1), (channels,)))
        if node.op == "Neg":
            return [turn]
        (c,) = given
        sizes = [1] * (kernel + 1) + list(c.shape)
        if sizes.pop(-1 - kernel) not in (1, channels) or any(size != 1 for size in sizes):
            return []
        if len(c.shape) > 1 and len(c.shape) > len(self.shapes.get(x, ())):
            return []
        c = broadcast(arrange(c, np.ravel), (channels,))
        if node.op == "Sub":
            return [("add", ar.negate(c))] if x == node.inputs[0] else [turn, ("add", c)]
        return [("add" if node.op == "Add" else "multiply" if node.op == "Mul" else "divide", c)]
