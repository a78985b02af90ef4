"""Arrays of affine forms, held so that a convolution's weights are stored once.

An atom is a number that names a real function of the network's input. An element of a `Form` is

    biases[bias] + Σ_k weights[row, k]·atoms[site, k]

for the weights and atoms of its block. A dense layer is one site; a convolution has a site for each window.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import getitem

import numpy as np

from exact.arithmetic import Arithmetic, Move, Value
from exact.threads import tiles
from exact.verify.equivalence.indices import Ints, distinct, gathered, groups, numbered, take

ABSENT = 0
"""The atom that is always 0: padding."""
ONE = 1
"""The atom that is always 1."""
NONE = -1
"""The block of an element that is constant, or the bias of one that has none."""


@dataclass(frozen=True, eq=False)
class Block:
    weights: Value
    atoms: Ints


@dataclass(frozen=True, eq=False)
class Cells:
    """Distinct elements, one to an entry of each array. Cell 0 is zero."""

    blocks: Sequence[Block]
    biases: Value
    block: Ints
    row: Ints
    site: Ints
    bias: Ints

    @cached_property
    def names(self) -> Ints:
        """A memo: the atom and the scale of each cell that has been named, and zeros for the others."""
        return np.zeros((len(self.block), 2), np.int64)


@dataclass(frozen=True, eq=False)
class Form:
    cells: Cells
    index: Ints

    @classmethod
    def of(cls, shape: tuple[int, ...], blocks: Sequence[Block], biases: Value, *columns: Ints) -> "Form":
        """From the block, row, site and bias of each element, in flat order."""
        zero = (NONE, 0, 0, NONE)
        padded = (np.concatenate([[first], column]) for first, column in zip(zero, columns, strict=True))
        return cls(Cells(blocks, biases, *padded), numbered(shape, 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.index.shape)

    def arrange(self, move: Move) -> "Form":
        return replace(self, index=np.asarray(move(self.index)))

    def columns(self, shape: tuple[int, ...] | None = None) -> tuple[Ints, Ints, Ints, Ints]:
        """The block, row, site and bias of each element, in flat order, after broadcasting."""
        cells, index = self.cells, np.broadcast_to(self.index, shape or self.shape).ravel()
        return cells.block[index], cells.row[index], cells.site[index], cells.bias[index]


@dataclass(frozen=True, eq=False)
class Piece:
    """Elements whose terms line up: at every site the atoms rise strictly, and none is absent."""

    make: Callable[[], Value]
    """Makes the weights. Each edge of a padded convolution has its own, so they are not all kept."""
    atoms: Ints
    elements: Ints
    """Flat positions in the form."""
    row: Ints
    site: Ints

    @cached_property
    def weights(self) -> Value:
        return self.make()

    def in_tiles(self) -> Iterator["Piece"]:
        """Split by rows, if the weights are large."""
        for rows in tiles(self.weights.shape):
            if rows is ...:
                yield self
                return
            inside = (rows.start <= self.row) & (self.row < rows.stop)
            row, site = self.row[inside] - rows.start, self.site[inside]
            yield Piece(partial(getitem, self.weights, rows), self.atoms, self.elements[inside], row, site)

    def keeping(self, live: np.ndarray) -> Iterator["Piece"]:
        """Split so that each row has only its live weights."""
        if live.all():
            yield self
            return
        _, kind = distinct(np.packbits(live, axis=1).astype(np.int64))
        for chosen in groups(kind[self.row, None]):
            rows, row = np.unique(self.row[chosen], return_inverse=True)
            sites, site = np.unique(self.site[chosen], return_inverse=True)
            (columns,) = np.nonzero(live[rows[0]])
            weights = partial(take, take(self.weights, rows, 0), columns, 1)
            yield Piece(weights, self.atoms[np.ix_(sites, columns)], self.elements[chosen], row, site)


def pieces(form: Form, coefficients: Arithmetic) -> Iterator[Piece]:
    """Every element once, without its bias. Constant elements make a piece with no columns."""
    block, row, site, _ = form.columns()
    for elements in groups(block[:, None]):
        if block[elements[0]] == NONE:
            first, no_weights = np.zeros_like(elements), partial(coefficients.lift, np.zeros((1, 0)))
            yield Piece(no_weights, np.zeros((1, 0), np.int64), elements, first, first)
            continue
        own = form.cells.blocks[block[elements[0]]]
        sites, place = np.unique(site[elements], return_inverse=True)
        atoms = own.atoms[sites]
        targets = _targets(atoms)
        patterns = list(groups(targets))
        pattern, local = np.empty((2, len(sites)), np.int64)
        for number, members in enumerate(patterns):
            pattern[members], local[members] = number, np.arange(len(members))
        for chosen in groups(pattern[place][:, None]):
            members = patterns[pattern[place[chosen[0]]]]
            target = targets[members[0]]
            values, source = np.unique(target, return_index=True)
            source = source[values >= 0]
            rows, at = np.unique(row[elements[chosen]], return_inverse=True)
            weights = partial(gathered, coefficients, take(own.weights, rows, 0), target, len(source))
            yield Piece(weights, atoms[np.ix_(members, source)], elements[chosen], at, local[place[chosen]])


def _targets(atoms: Ints) -> Ints:
    """Each atom's place among the distinct atoms of its site, in rising order; -1 where it is absent."""
    order = np.argsort(atoms, axis=1, kind="stable")
    rises = np.diff(np.take_along_axis(atoms, order, 1), axis=1, prepend=ABSENT) > 0
    targets = np.empty_like(order)
    np.put_along_axis(targets, order, np.cumsum(rises, axis=1) - 1, 1)
    return targets
