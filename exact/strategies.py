"""Hypothesis strategies. Each builds its values, filters none, and shrinks to a tiny case."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias, TypeVar

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from exact import hard_inputs
from exact.arguments import whole_number
from exact.capture.sources import as_net
from exact.errors import ExactError
from exact.floats import Floats, Order
from exact.floats.order import SIMPLE_ORDERS
from exact.formats import FORMATS, ROUNDINGS, Format, round_floats
from exact.hopfield import Hopfield
from exact.nets.net import Layer, Net
from exact.rational import Array, array

T = TypeVar("T")
Choice: TypeAlias = T | st.SearchStrategy[T]
"""A value, or a strategy for one."""
Operands: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
"""x[rows, length] and w[outputs, length], for a kernel that computes x @ w.T."""

_COMMON = ("float32", "float64", "float16", "bfloat16")


def rationals() -> st.SearchStrategy[Fraction]:
    """Small integers, fractions with unrelated denominators, and values far outside any float's range."""
    return st.one_of(
        st.builds(Fraction, st.integers(-9, 9)),
        st.builds(Fraction, st.integers(-999, 999), st.integers(1, 999)),
        st.builds(lambda n, e: n * Fraction(2) ** e, st.integers(-(2**64), 2**64), st.integers(-80, 16)),
        st.builds(lambda n, e: n * Fraction(10) ** e, st.integers(-9, 9), st.integers(-400, 400)),
    )


@st.composite
def arrays(
    draw: st.DrawFn, shape: Choice[Sequence[int]], elements: st.SearchStrategy[Any] | None = None
) -> Array:
    """Exact arrays, of `rationals` by default."""
    sizes = tuple(_pick(draw, shape))
    count = math.prod(sizes)
    each = rationals() if elements is None else elements
    return array(draw(st.lists(each, min_size=count, max_size=count))).reshape(sizes)


@st.composite
def networks(
    draw: st.DrawFn,
    *,
    max_layers: int = 3,
    max_width: int = 4,
    activations: Sequence[str] = ("relu",),
    elements: st.SearchStrategy[Any] | None = None,
) -> Net:
    """Dense layers, with or without biases and activations. `activations=()` gives affine networks."""
    _at_least(1, max_layers=max_layers, max_width=max_width)
    # The structure is drawn before any weight, so that shrinking a width leaves the rest of it as it is.
    widths = st.integers(1, max_width)
    layers = st.tuples(widths, st.sampled_from([None, *activations]), st.booleans())
    n = draw(widths)
    steps: list[Layer | str] = []
    for m, activation, biased in draw(st.lists(layers, min_size=1, max_size=max_layers)):
        if steps and activation:
            steps.append(activation)
        steps.append(Layer(draw(arrays((m, n), elements)), draw(arrays((m,), elements)) if biased else None))
        n = m
    return Net(steps)


def inputs(
    net: object, *, max_batch: int = 3, elements: st.SearchStrategy[Any] | None = None
) -> st.SearchStrategy[Array]:
    """Batches for this network. A size that it leaves open is 1."""
    _at_least(1, max_batch=max_batch)
    shape = [size or 1 for size in as_net(net).input_shape]
    return arrays(st.integers(1, max_batch).map(lambda count: (count, *shape)), elements)


def formats(*, custom: bool = True) -> st.SearchStrategy[Format]:
    """The named formats, and small ones whose overflow and underflow are easy to reach."""
    named = st.sampled_from(list(dict.fromkeys([*_COMMON, *FORMATS]))).map(Format.of)
    small = st.builds(Format.custom, st.integers(2, 24), st.integers(-20, 0), st.integers(1, 20))
    return named | small if custom else named


def orders(terms: int | None = None) -> st.SearchStrategy[Order]:
    """Orders that add two at a time. With `terms`, also every explicit tree over that many."""
    plain = st.sampled_from(SIMPLE_ORDERS).map(Order.of)
    counts = st.integers(2, 16)
    named = st.one_of(
        plain,
        st.builds(Order.lanes, counts, inner=plain, combine=plain),
        st.builds(Order.split, counts, inner=plain, combine=plain),
        st.builds(Order.random, st.integers(0, 2**16)),
    )
    if terms is None:
        return named
    _at_least(1, terms=terms)
    return named | _trees(terms) if terms > 1 else named


@st.composite
def _trees(draw: st.DrawFn, terms: int) -> Order:
    parts: list[Any] = list(range(terms))
    while len(parts) > 1:
        first = parts.pop(draw(st.integers(0, len(parts) - 1)))
        parts.insert(0, (first, parts.pop(draw(st.integers(0, len(parts) - 1)))))
    return Order.tree(parts[0])


@st.composite
def recipes(
    draw: st.DrawFn, format: Choice[Any] = None, *, roundings: Sequence[str] = ("nearest-even",)
) -> Floats:
    """Recipes as kernels have them: the accumulator is the format, or a float32 or float64 that holds it."""
    own = Format.of(_pick(draw, st.sampled_from(_COMMON) if format is None else format))
    if not roundings or not set(roundings) <= set(ROUNDINGS):
        raise ExactError(f"roundings is {roundings!r}; give some of: {', '.join(ROUNDINGS)}")
    wider = [wide for wide in map(Format.of, ("float32", "float64")) if wide.holds(own)]
    return Floats(
        own,
        accumulate=draw(st.sampled_from([own, *wider])),
        order=draw(orders()),
        fma=draw(st.booleans()),
        bias=draw(st.sampled_from(["first", "last"])),
        rounding=draw(st.sampled_from(roundings)),
    )


@st.composite
def memories(
    draw: st.DrawFn, *, max_memories: int = 4, max_neurons: int = 8, max_degree: int = 5
) -> Hopfield:
    """Hopfield memories over ±1 neurons."""
    _at_least(1, max_memories=max_memories, max_neurons=max_neurons, max_degree=max_degree)
    patterns = st.lists(_signs(draw(st.integers(1, max_neurons))), min_size=1, max_size=max_memories)
    return Hopfield(np.array(draw(patterns)), draw(st.integers(1, max_degree)))


def states(memory: Hopfield) -> st.SearchStrategy[NDArray[np.int8]]:
    """States of a memory over a row of ±1 neurons."""
    return _signs(memory.neurons)


def awkward_lengths(most: int = 1025) -> st.SearchStrategy[int]:
    """Lengths at and beside the edges of lanes and blocks, where a kernel handles a tail."""
    _at_least(1, most=most)
    edges = {base * 2**e + d for base in (1, 3) for e in range(most.bit_length() + 1) for d in (-1, 0, 1)}
    return st.sampled_from(sorted(n for n in edges if 1 <= n <= most))


@st.composite
def exact_inputs(
    draw: st.DrawFn, format: Choice[Any] = "float32", length: Choice[int] | None = None, *, max_rows: int = 3
) -> Operands:
    """Integers on which no sum rounds, in any order: an honest kernel gives x @ w.T exactly.

    The last product is never zero, so a dropped tail shows.
    """
    own, rng, shapes = _operands(draw, format, length, max_rows)
    k, room = shapes[0][1], int(min(2**own.precision, own.largest))
    most = draw(st.integers(1, max(math.isqrt(room // k), 1)))  # Σ|w·x| ≤ k·most² ≤ room
    x, w = (rng.integers(1, most + 1, shape) * rng.choice([1, -1], shape) for shape in shapes)
    x[:, rng.permutation(k - 1)[: max(k - room, 0)]] = 0
    return round_floats(x.astype(float), own), round_floats(w.astype(float), own)


@st.composite
def cancelling_inputs(
    draw: st.DrawFn, format: Choice[Any] = "float32", length: Choice[int] | None = None, *, max_rows: int = 3
) -> Operands:
    """Products that cancel in pairs but for one or two small ones, so that the result shows the order."""
    own, rng, shapes = _operands(draw, format, length, max_rows)
    k = shapes[0][1]
    pairs = (k - 1) // 2
    x, w = (rng.uniform(1, 1.5, shape) * rng.choice([1, -1], shape) for shape in shapes)
    x[:, pairs : 2 * pairs], w[:, pairs : 2 * pairs] = x[:, :pairs], -w[:, :pairs]
    w[:, 2 * pairs :] *= max(2.0 ** -draw(st.integers(1, own.precision)), own.smallest)
    order = rng.permutation(k)
    return round_floats(x.take(order, 1), own), round_floats(w.take(order, 1), own)


def like(*example: Any) -> st.SearchStrategy[tuple[Any, ...]]:
    """Hard arguments for a kernel that takes these: peaked, with outliers, offset, tied, and strided.

    Each float tensor or array is drawn with its shape, dtype and scale. Integers, masks and plain values stay
    as they are, since only you know which of them are valid.
    """
    if not any(map(hard_inputs.is_drawn, example)):
        raise ExactError("no argument holds floats to draw; give the kernel's arguments, as in like(q, k, v)")
    kinds = st.sampled_from(list(hard_inputs.VALUES))
    layouts, seeds = st.sampled_from(hard_inputs.LAYOUTS), st.integers(0, 2**32)

    def one(i: int, given: Any, values: st.SearchStrategy[str]) -> st.SearchStrategy[Any]:
        if not hard_inputs.is_drawn(given):
            return st.just(given)
        own_seeds = seeds.map(lambda seed: seed * len(example) + i)  # q and k differ, however far they shrink
        return st.builds(hard_inputs.hard_like, st.just(given), values, layouts, own_seeds)

    def each(values: st.SearchStrategy[str]) -> st.SearchStrategy[tuple[Any, ...]]:
        return st.tuples(*(one(i, given, values) for i, given in enumerate(example)))

    return kinds.flatmap(lambda kind: each(st.just(kind))) | each(kinds)


def _operands(
    draw: st.DrawFn, format: Choice[Any], length: Choice[int] | None, max_rows: int
) -> tuple[Format, np.random.Generator, list[tuple[int, int]]]:
    """Long rows come from a seed, since Hypothesis bounds how much one example may draw."""
    own, k = Format.of(_pick(draw, format)), _pick(draw, awkward_lengths() if length is None else length)
    _at_least(1, length=k, max_rows=max_rows)
    if not own.smallest <= 1 <= own.largest:
        raise ExactError(f"{own} does not hold the number 1; give a format that does")
    shapes = [(draw(st.integers(1, max_rows)), k) for _ in "xw"]
    return own, np.random.default_rng(draw(st.integers(0, 2**32))), shapes


def _signs(count: int) -> st.SearchStrategy[NDArray[np.int8]]:
    signs = st.lists(st.sampled_from([1, -1]), min_size=count, max_size=count)
    return signs.map(lambda drawn: np.array(drawn, np.int8))


def _pick(draw: st.DrawFn, choice: Choice[T]) -> T:
    return draw(choice) if isinstance(choice, st.SearchStrategy) else choice


def _at_least(least: int, **arguments: object) -> None:
    for name, value in arguments.items():
        whole_number(value, name, least)
