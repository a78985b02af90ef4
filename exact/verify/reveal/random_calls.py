"""Calls with random data. They sort the outputs into groups that add alike, and they confirm recipes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.formats import Format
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
        bench.lines[:] = (terms - terms.mean() * 0.99) / factors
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
    normal, least = random.standard_normal, 2.0 ** Format.of(bench.dtype).emin

    def heavy(shape: tuple[int, ...]) -> NDArray[np.float64]:
        return normal(shape) * np.exp2(4 * normal(shape))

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


def differences(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Where the bits differ. All NaNs are alike."""
    return np.asarray(~((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b)))


def _factors(bench: Bench, random: np.random.Generator) -> NDArray[Any]:
    return (np.ones(bench.terms) if bench.sums else random.uniform(1, 2, bench.terms)).astype(bench.dtype)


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
