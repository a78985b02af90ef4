"""Calls with random data. They group the outputs that add alike, and they confirm recipes."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.verify.reveal.black_box import BlackBox
from exact.verify.reveal.shape import Shape

Group: TypeAlias = NDArray[np.intp]
"""Outputs, as rising flat positions in [line, place]."""
Hashes: TypeAlias = NDArray[np.uint64]
"""For each output, a hash of its bits over several calls."""
Draw: TypeAlias = Callable[[tuple[int, ...]], NDArray[np.float64]]

GROUPING_TRIALS = 16
TAILORED_TRIALS = 48


def split(group: Group, hashes: Hashes) -> list[Group]:
    """The group's outputs, split by their hashes."""
    own = hashes[group]
    if not group.size or (own == own[0]).all():
        return [group] * bool(group.size)
    order = np.argsort(own, kind="stable")
    return np.split(group[order], np.flatnonzero(np.diff(own[order])) + 1)


def group_outputs(box: BlackBox, random: np.random.Generator) -> list[Group]:
    """When every output adds the same products, those that share an order give the same bits."""
    hashes = np.zeros(math.prod(box.shape), np.uint64)
    for _ in range(GROUPING_TRIALS if hashes.size > 1 else 0):
        box.common[:] = factors = _factors(box, random)
        terms = random.standard_normal(box.terms)
        terms = _cancelling(box, random) if box.narrow else terms - terms.mean() * 0.99
        box.lines[:] = terms / factors
        hashes = _hashed(hashes, box.by_line(box.call()).ravel())
    return split(np.arange(hashes.size), hashes)


def tailored(
    box: BlackBox, guesses: Sequence[tuple[NDArray[np.intp], Shape, Floats]], random: np.random.Generator
) -> tuple[Hashes, list[np.uint64]]:
    """Each output's hash, and the one that each guess (its lines, their tree, their recipe) predicts.

    Along a tree's leaves from left to right, the terms are differences d[k+1] − d[k]. Every partial sum is
    then as small as a term, so one wrong rounding anywhere is likely to reach the result.
    """
    box.common[:] = factors = _factors(box, random)
    steps = np.diff(random.standard_normal((TAILORED_TRIALS, box.terms + 1)))
    steps[::2, -1] -= steps[::2].sum(axis=1) * 0.99
    steps *= random.uniform(1, 1 + 2.0**-10, steps.shape)
    if box.narrow:
        steps[4:] = [_cancelling(box, random) for _ in steps[4:]]
    patterns, predicted = [], []
    for _, shape, recipe in guesses:
        patterns.append((steps[:, _places(shape)] / factors).astype(box.dtype))
        results = recipe.dot(factors[None], patterns[-1]).reshape(-1, 1)
        predicted.append(reduce(_hashed, results, np.zeros(1, np.uint64))[0])
    hashes = np.zeros(math.prod(box.shape), np.uint64)
    for trial in range(TAILORED_TRIALS):
        for (lines, *_), pattern in zip(guesses, patterns, strict=True):
            box.lines[lines] = pattern[trial]
        hashes = _hashed(hashes, box.by_line(box.call()).ravel())
    return hashes, predicted


def fresh(box: BlackBox, random: np.random.Generator) -> Iterator[str]:
    """Loads inputs of one kind after another, with every row different, and names each."""
    box.x[:] = box.given[0]
    box.w[:] = 1 if box.sums else box.given[1]
    yield "the given inputs"
    normal, least = random.standard_normal, 2.0**box.format.emin

    def heavy(shape: tuple[int, ...]) -> NDArray[np.float64]:
        return normal(shape) * np.exp2(np.minimum(4 * normal(shape), box.format.emax // 2 - 2))

    def sparse(shape: tuple[int, ...]) -> NDArray[np.float64]:
        return normal(shape) * (random.random(shape) < 0.6)

    kinds: list[tuple[str, Draw, Draw]] = [
        ("normal inputs", normal, normal),
        ("heavy-tailed inputs", heavy, heavy),
        ("positive inputs", random.random, random.random),
        ("inputs with zeros in x", sparse, normal),
        ("inputs with zeros in w", normal, sparse),
    ]
    # A small kernel shows few outputs a call, and two orders often agree on one.
    products = box.x.size * len(box.w)
    rounds = min(2**22 // products, max(4, min(2**12 // products, 32)))
    tiny: tuple[str, Draw, Draw] = "inputs near underflow", lambda shape: normal(shape) * least, normal
    tiny_rounds = math.ceil(rounds / 4)  # subnormals are slow in hardware
    for name, x, w in kinds * rounds + [tiny] * tiny_rounds if rounds else kinds[:2]:
        box.x[:] = x(box.x.shape)
        if not box.sums:
            box.w[:] = w(box.w.shape)
        yield name
    for _ in range(max(4 * rounds, 2) * box.narrow):
        partners = _partners(box.terms, random)
        box.x[:] = [_cancelling(box, random, partners) for _ in box.x]
        box.w[:] = 1 if box.sums else normal(box.w.shape)[:, np.minimum(partners, np.arange(box.terms))]
        yield "inputs that cancel"


def _partners(n: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Each term's partner, in random pairs. One that is left over is its own."""
    order = random.permutation(n)
    return order[::-1][order.argsort()]


def _cancelling(box: BlackBox, random: np.random.Generator, partners: Any = None) -> NDArray[np.float64]:
    """Terms of many sizes, in pairs of opposites, so that a sum is nothing but its own rounding errors.

    A 16-bit result shows those of float32 steps, which it would hide on ordinary inputs.
    """
    n, partners = box.terms, _partners(box.terms, random) if partners is None else partners
    values = random.standard_normal(n) * np.exp2(random.integers(-14, 9, n))
    return np.asarray(values[np.minimum(partners, np.arange(n))] * np.sign(partners - np.arange(n)))


def differences(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the bits differ. All NaNs are alike."""
    return np.asarray(~((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)))


def _factors(box: BlackBox, random: np.random.Generator) -> NDArray[Any]:
    factors = 1 if box.sums else random.uniform(1, 2, 1 if box.narrow else box.terms)  # partners share one
    return np.full(box.terms, factors).astype(box.dtype)


def _hashed(hashes: Hashes, results: NDArray[Any]) -> Hashes:
    """One-to-one in each argument, so a single differing result always changes the hash."""
    bits = (results.astype(np.float64) + 0.0).view(np.uint64)
    mixed: Hashes = (hashes ^ bits) * np.uint64(0x9E3779B97F4A7C15)
    return mixed ^ (mixed >> np.uint64(32))


def _places(shape: Shape) -> list[int]:
    """How many leaves lie to the left of each term."""
    n = shape.terms
    size, place = [1] * n, [0] * (2 * n - 1)
    for left, right in shape.pairs:
        size.append(size[left] + size[right])
    for node in range(2 * n - 2, n - 1, -1):
        left, right = shape.pairs[node - n]
        place[left], place[right] = place[node], place[node] + size[left]
    return place[:n]
