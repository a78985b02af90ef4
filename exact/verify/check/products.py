"""Reads a network that is one matrix product or convolution as what it is: one sum for each output.

One pass gives every sum's value and size in floats. A second picks out the terms of a few of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Move, Value, arrange
from exact.formats import Format, round_floats, widen
from exact.nets.graph import Node
from exact.nets.net import Net
from exact.nets.operators.operands import BLANK
from exact.quantization import Quantized
from exact.rational import array, rationals
from exact.threads import tiles
from exact.verify.bounds.interval import doubles, floats_of, rounded
from exact.verify.bounds.sums import contract
from exact.verify.residuals import Places

Conversion: TypeAlias = tuple[Format, str] | None
"""A format and a rounding mode, or None for a value that is used as it is given."""
Reading: TypeAlias = tuple[Conversion, Conversion, Conversion]
"""How a kernel takes its inputs, its weights and its bias."""

PRODUCTS = {"Conv", "Dense", "Gemm", "MatMul"}
LAYOUT = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
TWICE = "through float32"
"""A conversion's mode: to nearest, by way of float32, as a kernel rounds the weights that it dequantizes."""


def sole_product(net: Net) -> Node | None:
    working = [node for node in net.graph.nodes if node.op not in LAYOUT]
    if len(working) != 1 or (node := working[0]).op not in PRODUCTS:
        return None
    return node if node.attributes.get("alpha", 1) == 1 and node.attributes.get("beta", 1) in (0, 1) else None


def fed_input(net: Net, node: Node) -> str | None:
    """The input that is the product's first factor, with its elements in their order."""
    name, makers = node.inputs[0], {each.outputs[0]: each for each in net.graph.nodes}
    while name in makers and makers[name].op != "Transpose":
        name = makers[name].inputs[0]
    plain = node.op != "Conv" and not node.attributes.get("transA")
    return name if plain and name in net.graph.inputs else None


def has_convolution(net: Net) -> bool:
    return any(node.op == "Conv" for node in net.graph.nodes)


def read(values: Value, conversion: Conversion) -> NDArray[Any]:
    """As float32 where that loses nothing, and otherwise as float64."""
    if conversion and conversion[1] == TWICE:
        return read(read(values, (Format.of("float32"), "nearest-even")), (conversion[0], "nearest-even"))
    if (floats := floats_of(values)) is None:
        return rounded(values, *(conversion or ("float64", "nearest-even")))
    return widen(round_floats(floats, *conversion) if conversion else floats)


@dataclass(frozen=True)
class Totals:
    total: Doubles
    size: NDArray[Any]
    """Σ|terms|, roughly. It only guides the choice of the sums to examine."""
    place: Places
    """The rank of each sum in the order of their computation."""
    terms: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.total.shape)

    def arrange(self, move: Move) -> "Totals":
        return Totals(move(self.total), move(self.size), move(self.place), self.terms)


@dataclass(frozen=True)
class Operands:
    """One row for each picked sum, as the values were given."""

    x: Value
    w: Value
    bias: Value | None
    biases: Doubles
    """The layer's whole bias."""
    column: Places
    """Where in that each sum's own is."""
    row: Places


class _Pass:
    """The part of an arithmetic that one product and some layout need."""

    holds_infinities = True

    def __init__(self) -> None:
        self.done = 0

    def lift(self, values: object) -> Value:
        return values if floats_of(values) is not None or hasattr(values, "arrange") else array(values)

    def store(self, x: Value) -> Value:
        return x

    lower = cast_value = store

    def typed(self, dtype: str) -> "_Pass":
        return self


def _magnitudes(values: NDArray[Any]) -> NDArray[Any]:
    """In float32 where their products stay in its range, since that is twice as fast."""
    sizes = np.abs(values)
    return (
        sizes.astype(np.float32, copy=False) if 2.0**-40 < sizes.max(initial=0) < 2.0**40 else doubles(sizes)
    )


class _Survey(_Pass):
    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self.reading = reading

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Totals:
        inputs = read(x, self.reading[0])
        inputs, magnitudes = doubles(inputs), _magnitudes(inputs)

        def moments(tile: Value) -> tuple[Doubles, NDArray[Any]]:
            weights = read(tile, self.reading[1])
            return contract(inputs, doubles(weights)), contract(magnitudes, _magnitudes(weights))

        found = [moments(w if rows is ... else w[rows]) for rows in tiles(w.shape)]
        total, size = (np.concatenate(parts, -1) for parts in zip(*found, strict=True))
        if bias is not None:
            total += (addend := read(bias, self.reading[2]))
            size += np.abs(addend)
        start, self.done = self.done, self.done + total.size
        return Totals(total, size, np.arange(start, self.done).reshape(total.shape), x.shape[-1])

    def join(self, parts: Sequence[Totals], axis: int) -> Totals:
        fields = zip(*((part.total, part.size, part.place) for part in parts), strict=True)
        total, size, place = (np.concatenate(arrays, axis) for arrays in fields)
        return Totals(total, size, place, parts[0].terms)


class _Picker(_Pass):
    def __init__(self, places: Places) -> None:
        super().__init__()
        self.places = places
        self.found: list[tuple[Any, ...]] = []
        self.biases: Doubles = np.zeros(0)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        stack = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
        shape = (*stack, x.shape[-2], w.shape[-2])
        start, self.done = self.done, self.done + math.prod(shape)
        (which,) = np.nonzero((start <= self.places) & (self.places < self.done))
        if len(which):
            *outer, row, column = index = np.unravel_index(self.places[which] - start, shape)

            def rows(a: NDArray[Any], inner: Places) -> NDArray[Any]:
                return np.asarray(np.broadcast_to(a, (*stack, *a.shape[-2:]))[(*outer, inner)])

            def own(a: NDArray[Any]) -> NDArray[Any]:
                return np.asarray(np.broadcast_to(a, shape)[index])

            addends = None
            if bias is not None:
                addends, self.biases = arrange(bias, own), doubles(read(bias, None)).ravel()
            slot = column if bias is None else own(np.arange(self.biases.size).reshape(bias.shape))
            packed = isinstance(w, Quantized) and w.ndim == 2  # to arrange it would expand it all
            weights = w[column] if packed else arrange(w, partial(rows, inner=column))
            factors = arrange(x, partial(rows, inner=row)), weights
            self.found.append((which, *factors, addends, slot, row))
        return np.empty(shape, BLANK)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return np.concatenate(parts, axis)


def survey(net: Net, x: object, reading: Reading) -> Totals:
    return cast(Totals, net.forward(x, cast(Arithmetic, _Survey(reading))))


def pick(net: Net, x: object, places: Places) -> Operands:
    """The operands of the sums with these `Totals.place`s, in that order."""
    picker = _Picker(places)
    net.forward(x, cast(Arithmetic, picker))
    which, *fields = zip(*picker.found, strict=True)
    order = np.argsort(np.concatenate(which))

    def joined(parts: Sequence[Value]) -> Value:
        if parts[0] is None:
            return None
        plain = [part if isinstance(part, np.ndarray) else floats_of(part) for part in parts]
        whole = (
            rationals.join(parts, 0) if any(p is None for p in plain) else np.concatenate(cast(Any, plain))
        )
        return arrange(whole, lambda a: a[order])

    xs, ws, bias, column, row = map(joined, fields)
    return Operands(xs, ws, bias, picker.biases, column, row)
