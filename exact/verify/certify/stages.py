"""A network as numbered variables: first its inputs, then each stage's results, which read earlier ones.

A stage may add a noise, of which only the size is known. Each run that the stages stand for is one choice of
the noises. docs/bounds.md derives them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Doubles
from exact.floats import Floats
from exact.functions import ScalarFunction
from exact.verify.bounds import functions

Indices: TypeAlias = NDArray[np.intp]

INPUT, AFFINE, RELU, CURVE = range(4)
BIAS, FLOOR, UNIT, RELATIVE, LIMIT = range(5)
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

    @cached_property
    def reads(self) -> Indices:
        """Each of `sources` once."""
        return np.flatnonzero(np.bincount(self.sources.ravel()))

    @cached_property
    def norms(self) -> Doubles:
        return np.asarray(np.abs(self.weights).sum(1))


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
    """[variable, BIAS to LIMIT]: those fields of `Affine`."""
    gamma: float
    """Four times the relative error of the longest float64 sum that a kernel takes."""


@dataclass(frozen=True, eq=False)
class Stages:
    inputs: int
    stages: tuple[Stage, ...]
    outputs: Indices
    """The variables that hold the network's outputs."""
    backward_only: bool = False
    """Leaves `readers` and `spread` out of the tables, which saves most of the time to build them."""

    @property
    def size(self) -> int:
        return int(span(self.stages[-1]).stop)

    @property
    def work(self) -> int:
        """Multiplications in one pass."""
        return len(self.tables.terms.weights) + self.size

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
        numbers, lengths = np.zeros((size, 5)), np.zeros(size, np.intp)
        entries: list[tuple[NDArray[np.uint32], Doubles, Doubles]] = []
        for stage in self.stages:
            own = span(stage)
            if isinstance(stage, Activation):
                kind[own], source[own] = CURVE if stage.function else RELU, stage.sources
                feeds[stage.sources] = np.maximum(feeds[stage.sources], kind[own])
                continue
            finite = (np.abs(stage.weights) + stage.spread < LARGEST).all(1)  # or even a zero may give NaN
            kind[own] = AFFINE
            numbers[own, BIAS], numbers[own, FLOOR] = stage.bias, np.where(finite, stage.floor, np.inf)
            numbers[own, UNIT:] = stage.unit, stage.relative, min(stage.limit, LARGEST)
            dense = (np.diff(stage.sources) == 1).all(1, keepdims=True)
            kept = dense | (stage.weights != 0) | (stage.spread != 0)
            lengths[own] = kept.sum(1)
            entries.append((stage.sources[kept].astype(np.uint32), stage.weights[kept], stage.spread[kept]))
        columns, weights, spread = map(np.concatenate, zip(*entries, strict=True))
        del entries
        terms, reads = _sparse(lengths, columns, weights), np.bincount(columns, minlength=size)
        gamma = (size + int(lengths.max()) + int(reads.max()) + 16) / 2**51
        if self.backward_only:
            readers, spread = _sparse(np.zeros_like(reads), columns[:0], np.zeros(0)), np.zeros(0)
        else:
            rows, order = np.arange(size, dtype=np.uint32).repeat(lengths), np.argsort(columns, kind="stable")
            readers, spread = _sparse(reads, rows[order], weights[order]), spread[order]
        return Tables(self.inputs, kind, source, feeds, terms, readers, spread, numbers, gamma)


def _sparse(lengths: Indices, columns: NDArray[np.uint32], weights: Doubles) -> Sparse:
    """From the length of each row, and the entries row by row."""
    starts = np.concatenate([[0], np.cumsum(lengths)])
    jumps = np.zeros(len(columns) + 1, np.int32)  # [k]: among the first k entries
    np.cumsum(np.diff(columns) != 1, out=jumps[2:])
    consecutive = lengths > 4
    consecutive[consecutive] = jumps[starts[1:][consecutive]] == jumps[starts[:-1][consecutive] + 1]
    return Sparse(starts.astype(np.uint64), columns, weights, consecutive)
