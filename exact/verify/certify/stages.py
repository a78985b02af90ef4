"""A network as numbered variables: first its inputs, then each stage's results, which read earlier ones.

A stage may add a noise, of which only the size is known. Each run that the stages stand for is one choice of
the noises. docs/bounds.md derives them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.floats import Floats
from exact.functions import ScalarFunction
from exact.verify.bounds import functions
from exact.verify.bounds.interval import Doubles

Indices: TypeAlias = NDArray[np.intp]

INPUT, AFFINE, RELU, CURVE = range(4)
LARGEST = 2.0**400
"""No claim is made where a weight or a value may reach this. Below it, our own underflow is harmless."""


@dataclass(frozen=True, eq=False)
class Affine:
    """Variable start + i is bias[i] + Σ_k weights[i, k]·v[sources[i, k]], and a noise in three parts."""

    start: int
    sources: Indices
    weights: Doubles
    bias: Doubles
    spread: Doubles
    floor: Doubles
    """The data is off by Σ_k spread[i, k]·|v[sources[i, k]]| + floor[i]."""
    unit: float = 0.0
    """Then each product and each addition, in any order, has this relative error."""
    relative: float = 0.0
    """And then the result has this one."""
    limit: float = LARGEST
    """Nothing is known once a partial sum may reach this."""


@dataclass(frozen=True, eq=False)
class Activation:
    """Variable start + i is function(v[sources[i]]). None is ReLU, which is exact."""

    start: int
    sources: Indices
    function: ScalarFunction | None = None
    floats: Floats | None = None
    """With a recipe, the function is a library's."""


Stage: TypeAlias = Affine | Activation


def span(stage: Stage) -> slice:
    """The variables that it defines."""
    return slice(stage.start, stage.start + len(stage.sources))


class Sparse(NamedTuple):
    """Row i has the entries from starts[i] to starts[i + 1]. Unsigned, so that Numba checks no signs."""

    starts: NDArray[np.uint64]
    columns: NDArray[np.uint32]
    weights: Doubles
    consecutive: NDArray[np.bool_]
    """Whether a row's columns follow one another, so that a loop over it can vectorise."""


class Tables(NamedTuple):
    """The stages as kernels read them: by variable."""

    inputs: int
    kind: NDArray[np.int8]
    source: Indices
    """Of an activation."""
    feeds: NDArray[np.int8]
    """The greatest kind of activation that reads a variable, or 0."""
    terms: Sparse
    readers: Sparse
    """The transpose of `terms`."""
    spread: Doubles
    """Beside `readers.weights`."""
    numbers: Doubles
    """[variable, (bias, floor, unit, relative, limit)]."""
    gamma: float
    """Four times the relative error of the longest float64 sum that a kernel takes."""


@dataclass(frozen=True, eq=False)
class Stages:
    inputs: int
    stages: tuple[Stage, ...]
    outputs: Indices
    """The variables that hold the network's outputs."""

    @property
    def size(self) -> int:
        return int(span(self.stages[-1]).stop)

    @cached_property
    def curves(self) -> list[Activation]:
        """The activations other than ReLU."""
        return [stage for stage in self.stages if isinstance(stage, Activation) and stage.function]

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What is taken for granted of library functions."""
        used = [(c.function.name, c.floats.accumulate) for c in self.curves if c.function and c.floats]
        return tuple(dict.fromkeys(line for name, own in used for line in functions.assumptions([name], own)))

    @cached_property
    def tables(self) -> Tables:
        size = self.size
        kind, feeds, source = np.zeros(size, np.int8), np.zeros(size, np.int8), np.zeros(size, np.intp)
        numbers, entries = np.zeros((size, 5)), []
        for stage in self.stages:
            own = span(stage)
            if isinstance(stage, Activation):
                kind[own], source[own] = CURVE if stage.function else RELU, stage.sources
                feeds[stage.sources] = np.maximum(feeds[stage.sources], kind[own])
                continue
            finite = (np.abs(stage.weights) + stage.spread < LARGEST).all(1)  # or even a zero may give NaN
            kind[own], numbers[own, 0], numbers[own, 1] = (
                AFFINE,
                stage.bias,
                np.where(finite, stage.floor, np.inf),
            )
            numbers[own, 2:] = stage.unit, stage.relative, min(stage.limit, LARGEST)
            dense = (np.diff(stage.sources) == 1).all(1, keepdims=True)
            kept = dense | (stage.weights != 0) | (stage.spread != 0)
            targets = np.broadcast_to(np.arange(own.start, own.stop)[:, None], kept.shape)
            entries.append([part[kept] for part in (targets, stage.sources, stage.weights, stage.spread)])
        rows, columns, weights, spread = map(np.concatenate, zip(*entries, strict=True))
        order = np.argsort(columns, kind="stable")
        terms = _sparse(size, rows, columns, weights)
        readers = _sparse(size, columns[order], rows[order], weights[order])
        longest = size + sum(int(np.diff(each.starts).max()) for each in (terms, readers)) + 16
        return Tables(
            self.inputs, kind, source, feeds, terms, readers, spread[order], numbers, longest / 2**51
        )


def _sparse(size: int, rows: Indices, columns: Indices, weights: Doubles) -> Sparse:
    """From entries that are sorted by row."""
    starts, consecutive = np.searchsorted(rows, np.arange(size + 1)), np.ones(size, bool)
    consecutive[rows[1:][(np.diff(columns) != 1) & (np.diff(rows) == 0)]] = False
    consecutive &= np.diff(starts) > 4
    return Sparse(starts.astype(np.uint64), columns.astype(np.uint32), weights, consecutive)
