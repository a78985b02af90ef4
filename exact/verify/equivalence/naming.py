"""Exact names for affine forms: two forms get one atom only if one is a rational multiple of the other.

A row of weights is filed under a fingerprint that scaling leaves alone. The fingerprint only finds a
candidate: every match is then confirmed weight by weight, in exact arithmetic.
"""

import operator
from fractions import Fraction

import numpy as np

from exact.rational import Array, array, rationals
from exact.verify.equivalence.atoms import ZERO, Atoms
from exact.verify.equivalence.forms import NONE, ONE, Form, Piece, pieces
from exact.verify.equivalence.indices import Ints, groups, take
from exact.verify.equivalence.tape import Linear


class ExactNames:
    def __init__(self, atoms: Atoms) -> None:
        self.atoms = atoms
        self._matrices: list[Array] = []
        self._filed: dict[tuple[int, Fraction], tuple[int, int]] = {}
        """The matrix and the row that first had each width and fingerprint."""

    def __call__(self, form: Form) -> Ints:
        used, places = np.unique(form.columns()[3], return_inverse=True)
        only_none = (used == NONE).all()
        values = [Fraction(0)] if only_none else take(form.cells.biases, used).tolist()
        bias = self.atoms.scalars.number(values)[places]
        names = np.empty((len(bias), 2), np.int64)
        for piece in (tile for whole in pieces(form, rationals) for tile in whole.in_tiles()):
            for part in piece.keeping(piece.weights.sign() != 0):
                names[part.elements] = self._name(part, bias[part.elements])
        return names

    def _name(self, piece: Piece, bias: Ints) -> Ints:
        atoms, scalars, width = self.atoms, self.atoms.scalars, piece.atoms.shape[1]
        if not width:
            return np.stack([np.full_like(bias, ONE), bias], axis=1)
        pivots = piece.weights[:, 0].tolist()
        pivot = scalars.number(pivots)[piece.row]
        names = np.stack([piece.atoms[piece.site, 0], pivot], axis=1)  # right for one term and no bias
        (sums,) = np.nonzero((bias != ZERO) | (width > 1))
        if not len(sums):
            return names
        row, site, bias = piece.row[sums], piece.site[sums], bias[sums]
        # The element is pivot·(Σ template·support + bias/pivot), where the template starts with 1.
        template, support = self._templates(piece.weights, pivots), atoms.label("support", piece.atoms)
        keys = np.column_stack(
            [template[row], support[site], scalars.map(operator.truediv, bias, pivot[sums])]
        )
        names[sums], new = atoms.intern("sum", keys, pivot[sums])
        if len(new):
            row, site, bias, fresh = row[new], site[new], bias[new], names[sums[new], 0]
            signs = piece.weights.sign()
            direction = np.where((signs == signs[:, :1]).all(axis=1), signs[:, 0], 0)[row]
            never_negative = atoms.signs[piece.atoms].min(axis=1)[site] > 0
            atoms.signs[fresh] = direction * (never_negative & (direction * scalars.ranked(bias) >= 0))
            atoms.tape.append(Linear(fresh, piece.weights, piece.atoms, row, site, bias))
        return names

    def _templates(self, weights: Array, pivots: list[Fraction]) -> Ints:
        """For each row, the (matrix, row) of a stored row that it is proved to be a multiple of."""
        count, width = weights.shape
        if width == 1:
            return np.full((count, 2), NONE)
        probe = array(np.random.default_rng(width).integers(1, 1 << 20, (1, width)).astype(float))
        prints = weights[...].dot(probe)[:, 0].tolist()  # a view, so that its digits are not kept
        own = np.column_stack([np.full(count, len(self._matrices)), np.arange(count)])
        found = np.array(
            [
                self._filed.setdefault((width, value / pivot), (len(self._matrices), row))
                for row, (value, pivot) in enumerate(zip(prints, pivots, strict=True))
            ]
        )
        self._matrices.append(weights)
        (claimed,) = np.nonzero((found != own).any(axis=1))
        for chosen in groups(found[claimed, :1]):
            rows = claimed[chosen]
            wrong = rows[~_proportional(weights[rows], self._matrices[found[rows[0], 0]][found[rows, 1]])]
            found[wrong] = own[wrong]
        if len(claimed) == count and (found != own).any(axis=1).all():
            self._matrices.pop()
        return found


def _proportional(a: Array, b: Array) -> np.ndarray:
    """Row by row. No entry is zero."""
    if a.floats is not None and b.floats is not None and np.array_equal(a.floats, b.floats):
        return np.ones(len(a), bool)
    if (a[:, 0] == b[:, 0]).all():
        return np.asarray((a == b).all(axis=1))
    return np.asarray((a * b[:, :1] == b * a[:, :1]).all(axis=1))
