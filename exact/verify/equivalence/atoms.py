"""The table of atoms that two networks share. Equal numbers in it mean equal real functions.

A name is a pair (atom, scalar), and stands for their product. An atom is defined by the first element that
asks for it. A later element gets the same atom only if its key is the same, and a key holds everything
that determines the function, up to one factor that the name then carries.
"""

import operator
from collections.abc import Callable, Iterable
from fractions import Fraction

import numpy as np

from exact.functions import FUNCTIONS
from exact.verify.equivalence.forms import ONE
from exact.verify.equivalence.indices import Ints, Unsupported, combinations, distinct, groups, row_bytes
from exact.verify.equivalence.tape import Call, Greatest, Instruction

ZERO, UNIT = 0, 1
"""The scalars 0 and 1."""
ODD = {name for name, function in FUNCTIONS.items() if function.odd}
NEVER_NEGATIVE = {name for name, function in FUNCTIONS.items() if function.values.lower >= 0}


class Scalars:
    """Exact rationals by number, so that arrays of them sort and compare as integers."""

    def __init__(self) -> None:
        self.values = [Fraction(0), Fraction(1)]
        self._numbers = {(0, 1): ZERO, (1, 1): UNIT}

    def number(self, values: Iterable[Fraction]) -> Ints:
        found = []
        for value in values:
            found.append(self._numbers.setdefault(value.as_integer_ratio(), len(self.values)))
            if found[-1] == len(self.values):
                self.values.append(value)
        return np.array(found, np.int64)

    def map(self, function: Callable[..., Fraction], *operands: Ints) -> Ints:
        """Elementwise, with one call for each distinct combination."""
        arrays = np.broadcast_arrays(*operands)
        first, kinds = combinations(*(a.ravel() for a in arrays))
        columns = [[self.values[i] for i in a.ravel()[first].tolist()] for a in arrays]
        return self.number(map(function, *columns))[kinds].reshape(arrays[0].shape)

    def ranked(self, numbers: Ints) -> Ints:
        """Integers with the same signs and the same order as the values."""
        used, kinds = np.unique(np.append(numbers, ZERO), return_inverse=True)
        rank = np.argsort(sorted(range(len(used)), key=lambda i: self.values[used[i]]))
        return np.asarray(rank - rank[0])[kinds[:-1]].reshape(numbers.shape)


class Atoms:
    def __init__(self) -> None:
        self.scalars = Scalars()
        self.count = ONE + 1
        self.tape: list[Instruction] = []
        """How each atom is computed, in order."""
        self.calls: list[tuple[str, Ints]] = []
        """Every function that was applied, with its operands, whether or not that made a new atom."""
        self.ranked = False
        """Whether a ranking of atoms was made up, which is for `diff` and never for a proof."""
        self._tables: dict[str, dict[bytes, int]] = {}
        self._factors = np.full(1024, UNIT)
        self.signs = np.zeros(1024, np.int64)
        """1 for an atom known never to be negative, -1 for one never positive."""
        self.signs[ONE] = 1

    def fresh(self, count: int) -> Ints:
        self.count += count
        if self.count > len(self.signs):
            self._factors = np.pad(self._factors, (0, self.count), constant_values=UNIT)
            self.signs = np.pad(self.signs, (0, self.count))
        return np.arange(self.count - count, self.count)

    def label(self, kind: str, rows: Ints) -> Ints:
        """Numbers for rows of integers: equal for equal rows, in this call and in later ones."""
        table = self._tables.setdefault(kind, {})
        return np.array([table.setdefault(key, len(table)) for key in row_bytes(rows)], np.int64)

    def intern(self, kind: str, keys: Ints, factors: Ints) -> tuple[Ints, Ints]:
        """Names for factor × (the key's function), and the elements that defined new atoms."""
        table = self._tables.setdefault(kind, {})
        first, kinds = distinct(keys)
        packed = row_bytes(keys[first])
        atoms = np.array([table.get(key, 0) for key in packed], np.int64)
        (new,) = np.nonzero(atoms == 0)
        atoms[new] = self.fresh(len(new))
        table.update(zip([packed[i] for i in new.tolist()], atoms[new].tolist(), strict=True))
        self._factors[atoms[new]] = factors[first[new]]
        scales = self.scalars.map(operator.truediv, factors, self._factors[atoms[kinds]])
        return np.stack([atoms[kinds], scales], axis=1), first[new]

    def greatest(self, members: Ints) -> Ints:
        """Names for the maxima of members[element, member], which are names.

        A maximum ignores order and repeats, and max(s·a, s·b) = s·max(a, b) for s > 0.
        """
        atom, rank = members[..., 0], self.scalars.ranked(members[..., 1])
        sign, fixed = self.signs[atom] * np.sign(rank), atom == ONE
        floor = np.where(fixed, rank, np.iinfo(np.int64).min).max(axis=1, keepdims=True)
        drop = np.where(fixed, rank < floor, (sign < 0) & (floor >= 0))
        drop |= fixed & (rank <= 0) & (~fixed & (sign > 0)).any(axis=1, keepdims=True)
        last = np.iinfo(np.int64).max
        codes = np.where(drop, last, (atom << 32) + rank)
        order = np.argsort(codes, axis=1)
        codes = np.take_along_axis(codes, order, 1)
        keep = (codes != last) & (np.diff(codes, axis=1, prepend=-1) != 0)
        never_negative = ((sign > 0) | (fixed & (rank == 0))).any(axis=1)
        names = np.empty((len(members), 2), np.int64)
        for elements in groups(keep.sum(axis=1)[:, None]):
            columns = order[elements][keep[elements]].reshape(len(elements), -1)
            kept = members[elements[:, None], columns]
            if kept.shape[1] == 1:
                names[elements] = kept[:, 0]
                continue
            factors = self.scalars.map(abs, kept[:, -1, 1])  # not zero: the one constant sorts first
            ratios = self.scalars.map(operator.truediv, kept[..., 1], factors[:, None])
            names[elements], new = self.intern("max", np.hstack([kept[..., 0], ratios]), factors)
            self.signs[names[elements[new], 0]] = never_negative[elements[new]]
            self.tape.append(Greatest(names[elements[new], 0], kept[new]))
        return names

    def call(self, function: str, *operands: Ints) -> Ints:
        """Names for "multiply", "divide", "power" or a function of the protocol, applied to names."""
        members = np.stack(operands, axis=1)
        self.calls.append((function, members))
        keys, factors = members.copy(), np.full(len(members), UNIT)
        plain = np.zeros(len(members), bool)
        if function in ("multiply", "divide"):
            divides = function == "divide"
            if divides and (members[:, 1, 1] == ZERO).any():
                raise Unsupported("a network divides by a value that is always zero")
            factors = self.scalars.map(operator.truediv if divides else operator.mul, *members[..., 1].T)
            keys[..., 0] = members[..., 0] if divides else -np.sort(-members[..., 0], axis=1)
            keys[..., 1] = UNIT
            plain = (keys[:, 1, 0] == ONE) | (factors == ZERO)
        elif function in ODD:
            factors = self.scalars.map(lambda s: Fraction(-1 if s < 0 else 1), members[:, 0, 1])
            keys[:, 0, 1] = self.scalars.map(abs, members[:, 0, 1])
        names = np.stack([np.where(factors == ZERO, ONE, keys[:, 0, 0]), factors], axis=1)
        (elements,) = np.nonzero(~plain)
        flat = keys[elements].reshape(len(elements), 2 * len(operands))
        names[elements], new = self.intern(function, flat, factors[elements])
        self.signs[names[elements[new], 0]] = self._never_negative(function, members[elements[new]])
        self.tape.append(Call(names[elements[new], 0], members[elements[new]], function))
        return names

    def _never_negative(self, function: str, members: Ints) -> np.ndarray | bool:
        """A new atom is the first element that asked for it, with that element's factors."""
        if function == "multiply":
            return np.asarray((members[:, 0] == members[:, 1]).all(axis=1))
        if function == "power":
            even = self.scalars.map(lambda n: Fraction(n % 2 == 0), members[:, 1, 1]) == UNIT
            return np.asarray(even & (members[:, 1, 0] == ONE))
        return function in NEVER_NEGATIVE
