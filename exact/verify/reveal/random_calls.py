"""Calls with random data. They sort the outputs into groups that add alike, and they confirm recipes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.verify.reveal.bench import Bench
from exact.verify.reveal.shape import Shape

Group: TypeAlias = NDArray[np.intp]
"""Outputs, as rising flat positions in [line, place]."""
Marks: TypeAlias = NDArray[np.uint64]
"""For each output, a hash of its bits over several calls."""
Draw: TypeAlias = Callable[[tuple[int, ...]], NDArray[np.float64]]

SORTING_TRIALS = 16
TAILORED_TRIALS = 48


def split(group: Group, marks: Marks) -> list[Group]:
    """The group's outputs, parted by their marks."""
    own = marks[group]
    if not group.size or (own == own[0]).all():
        return [group] * bool(group.size)
    order = np.argsort(own, kind="stable")
    return np.split(group[order], np.flatnonzero(np.diff(own[order])) + 1)


def sort_outputs(bench: Bench, random: np.random.Generator) -> list[Group]:
    """When every output adds the same products, those that share an order give the same bits."""
    marks = np.zeros(math.prod(bench.shape), np.uint64)
    for _ in range(SORTING_TRIALS if marks.size > 1 else 0):
        bench.common[:] = factors = _factors(bench, random)
        terms = random.standard_normal(bench.terms)
        terms = _cancelling(bench, random) if bench.narrow else terms - terms.mean() * 0.99
        bench.lines[:] = terms / factors
        marks = _mark(marks, bench.by_line(bench.call()).ravel())
    return split(np.arange(marks.size), marks)


def tailored(
    bench: Bench, claims: Sequence[tuple[NDArray[np.intp], Shape, Floats]], random: np.random.Generator
) -> tuple[Marks, list[np.uint64]]:
    """Each output's mark, and the mark that each claim (its lines, their tree, their recipe) predicts.

    Along a tree's leaves from left to right, the terms are differences d[k+1] − d[k]. Every partial sum is
    then as small as a term, so one wrong rounding anywhere is likely to reach the result.
    """
    bench.common[:] = factors = _factors(bench, random)
    steps = np.diff(random.standard_normal((TAILORED_TRIALS, bench.terms + 1)))
    steps[::2, -1] -= steps[::2].sum(axis=1) * 0.99
    steps *= random.uniform(1, 1 + 2.0**-10, steps.shape)
    if bench.narrow:
        steps[4:] = [_cancelling(bench, random) for _ in steps[4:]]
    patterns, predicted = [], []
    for _, shape, recipe in claims:
        patterns.append((steps[:, _places(shape)] / factors).astype(bench.dtype))
        mark = np.zeros(1, np.uint64)
        for result in recipe.dot(factors[None], patterns[-1]).reshape(-1, 1):
            mark = _mark(mark, result)
        predicted.append(mark[0])
    marks = np.zeros(math.prod(bench.shape), np.uint64)
    for trial in range(TAILORED_TRIALS):
        for (lines, *_), pattern in zip(claims, patterns, strict=True):
            bench.lines[lines] = pattern[trial]
        marks = _mark(marks, bench.by_line(bench.call()).ravel())
    return marks, predicted


def fresh(bench: Bench, random: np.random.Generator) -> Iterator[str]:
    """Loads inputs of one kind after another, with every row different, and names each."""
    bench.x[:] = bench.given[0]
    bench.w[:] = 1 if bench.sums else bench.given[1]
    yield "the given inputs"
    normal, least = random.standard_normal, 2.0**bench.format.emin

    def heavy(shape: tuple[int, ...]) -> NDArray[np.float64]:
        return normal(shape) * np.exp2(np.minimum(4 * normal(shape), bench.format.emax // 2 - 2))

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
    products = bench.x.size * len(bench.w)
    rounds = min(2**22 // products, max(4, min(2**12 // products, 32)))
    tiny: tuple[str, Draw, Draw] = "inputs near underflow", lambda shape: normal(shape) * least, normal
    for name, x, w in (
        kinds * rounds + [tiny] * -(-rounds // 4) or kinds[:2]
    ):  # subnormals are slow in hardware
        bench.x[:] = x(bench.x.shape)
        if not bench.sums:
            bench.w[:] = w(bench.w.shape)
        yield name
    for _ in range(max(4 * rounds, 2) * bench.narrow):
        twins = _twins(bench.terms, random)
        bench.x[:] = [_cancelling(bench, random, twins) for _ in bench.x]
        bench.w[:] = 1 if bench.sums else normal(bench.w.shape)[:, np.minimum(twins, np.arange(bench.terms))]
        yield "inputs that cancel"


def _twins(n: int, random: np.random.Generator) -> NDArray[np.intp]:
    """Each term's partner, in random pairs. One that is left over is its own."""
    order = random.permutation(n)
    return order[::-1][order.argsort()]


def _cancelling(bench: Bench, random: np.random.Generator, twins: Any = None) -> NDArray[np.float64]:
    """Terms of many sizes, in pairs of opposites, so that a sum is nothing but its own rounding errors.

    A 16-bit result shows those of float32 steps, which it would hide on ordinary inputs.
    """
    n, twins = bench.terms, _twins(bench.terms, random) if twins is None else twins
    values = random.standard_normal(n) * np.exp2(random.integers(-14, 9, n))
    return np.asarray(values[np.minimum(twins, np.arange(n))] * np.sign(twins - np.arange(n)))


def differences(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the bits differ. All NaNs are alike."""
    return np.asarray(~((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)))


def _factors(bench: Bench, random: np.random.Generator) -> NDArray[Any]:
    factors = 1 if bench.sums else random.uniform(1, 2, 1 if bench.narrow else bench.terms)  # twins share one
    return np.full(bench.terms, factors).astype(bench.dtype)


def _mark(marks: Marks, results: NDArray[Any]) -> Marks:
    """One-to-one in each argument, so a single differing result always changes the mark."""
    mixed: Marks = (marks ^ (results.astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(
        0x9E3779B97F4A7C15
    )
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
