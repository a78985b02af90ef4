"""The arithmetic whose values are normal forms. Any network runs under it, so no operator is written twice.

Affine steps are multiplied out. The operands of any other step are given names, and its result is an atom.
Every value is the same real function of the input as the step that made it, wherever that step is defined.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value, arrange, reshape
from exact.rational import Enclosure
from exact.verify.equivalence import linear
from exact.verify.equivalence.atoms import ZERO, Atoms
from exact.verify.equivalence.forms import NONE, ONE, Block, Form
from exact.verify.equivalence.indices import Ints, Unsupported, check_size, numbered, take

BUDGET = 1 << 21
"""Past this many terms that share no weights, a sum is named as it stands instead of being multiplied out."""

Namer = Callable[[Form], Ints]
"""Gives the name of each element of a one-dimensional form."""


@dataclass(frozen=True, eq=False)
class Maxima:
    """Maxima that are kept open, so that a ReLU and a max pool give one atom in either order."""

    members: Ints
    """Names, as members[maximum, member]. Maximum 0 is zero."""
    index: Ints

    @classmethod
    def of(cls, members: Ints) -> "Maxima":
        """From names as members[..., member]."""
        zero = np.broadcast_to([ONE, ZERO], (1, *members.shape[-2:]))
        flat = members.reshape(-1, *members.shape[-2:])
        return cls(np.concatenate([zero, flat]), numbered(members.shape[:-2], 1))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.index.shape)

    def arrange(self, move: Move) -> "Maxima":
        return replace(self, index=np.asarray(move(self.index)))


def _computed(*values: Value) -> bool:
    return any(isinstance(value, Form | Maxima) for value in values)


@dataclass(frozen=True)
class NormalForms(Arithmetic):
    coefficients: Arithmetic
    atoms: Atoms
    namer: Namer

    def variables(self, atoms: Ints) -> Form:
        return self.named(np.stack([atoms, np.ones_like(atoms)], axis=-1))

    def names(self, x: Value) -> Ints:
        """The (atom, scalar) of each element, along a new last axis."""
        if isinstance(x, Maxima):
            used, places = np.unique(x.index, return_inverse=True)
            return self.atoms.greatest(x.members[used])[places.reshape(x.shape)]
        form = self.form(x)
        known = form.cells.names
        known[0] = ONE, ZERO
        wanted = np.zeros(len(known), bool)
        wanted[form.index] = True
        if len(missing := np.flatnonzero(wanted & (known[:, 0] == 0))):
            known[missing] = self.namer(Form(form.cells, missing))
        return known[form.index]

    def named(self, names: Ints) -> Form:
        atom, scalar = names.reshape(-1, 2).T
        used, row = np.unique(scalar, return_inverse=True)
        scales = self.coefficients.lift([self.atoms.scalars.values[i] for i in used.tolist()])
        block, fixed = Block(reshape(scales, (len(used), 1)), atom[:, None]), atom == ONE
        bias = np.where(fixed & (scalar != ZERO), row, NONE)
        columns = np.where(fixed, NONE, 0), row, np.arange(len(atom)), bias
        form = Form.of(names.shape[:-1], [block], scales, *columns)
        form.cells.names[1:] = names.reshape(-1, 2)
        return form

    def form(self, x: Value) -> Form:
        if isinstance(x, Maxima):
            return self.as_atoms(x)
        return x if isinstance(x, Form) else linear.constant(self._constant(x))

    def lift(self, values: object) -> Value:
        return values if _computed(values) else self._constant(values)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        if not _computed(x, w):
            products = self.coefficients.dot(self._constant(x), self._constant(w))
        elif not _computed(w):
            products = self._stacked(self.form(x), self._constant(w))
        elif len(x.shape) == 1:
            products = arrange(self.dot(reshape(x, (1, *x.shape)), w), lambda a: a[..., 0, :])
        elif not _computed(x):
            products = arrange(self._stacked(self.form(w), self._constant(x)), np.matrix_transpose)
        else:
            rows, columns = arrange(x, lambda a: a[..., None, :]), arrange(w, lambda a: a[..., None, :, :])
            products = self.sum(self.multiply(rows, columns))
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Value:
        ones = self.coefficients.lift(np.ones((1, x.shape[-1])))
        return reshape(self.dot(x, ones), x.shape[:-1])

    def add(self, a: Value, b: Value) -> Value:
        if not _computed(a, b):
            return self.coefficients.add(self._constant(a), self._constant(b))
        a, b = self.form(a), self.form(b)
        try:
            return linear.add(self.coefficients, a, b, BUDGET)
        except linear.TooManyTerms:
            return linear.add(self.coefficients, self.as_atoms(a), self.as_atoms(b), inf)

    def negate(self, x: Value) -> Value:
        return self.multiply(x, self.coefficients.lift(-1))

    def multiply(self, a: Value, b: Value) -> Value:
        if not _computed(a, b):
            return self.coefficients.multiply(self._constant(a), self._constant(b))
        if _computed(a) and _computed(b):
            return self._call("multiply", a, b)
        x, factors = (a, b) if _computed(a) else (b, a)
        return linear.scale(self.form(x), self._constant(factors), self.coefficients.multiply)

    def divide(self, a: Value, b: Value) -> Value:
        if _computed(b):
            return self._call("divide", a, b)
        if _computed(a):
            return linear.scale(self.form(a), self._constant(b), self.coefficients.divide)
        return self.coefficients.divide(self._constant(a), self._constant(b))

    def power(self, base: Value, exponent: Value) -> Value:
        return self._evaluate(self.coefficients.power, "power", base, exponent)

    def apply(self, function: str, x: Value) -> Value:
        return self._evaluate(lambda value: self.coefficients.apply(function, value), function, x)

    def maximum(self, a: Value, b: Value) -> Value:
        if not _computed(a, b):
            return self.coefficients.maximum(self._constant(a), self._constant(b))
        shape = np.broadcast_shapes(tuple(a.shape), tuple(b.shape))
        sides = [self._members(x) for x in (a, b)]
        check_size(*shape, sides[0].shape[-2] + sides[1].shape[-2])
        members = [np.broadcast_to(side, (*shape, *side.shape[-2:])) for side in sides]
        return Maxima.of(np.concatenate(members, -2))

    def select(self, condition: NDArray[np.bool_], a: Value, b: Value) -> Value:
        """A maximum stays open through it, so that a masked one has one form however it is taken."""
        if isinstance(a, Form) and isinstance(b, Form) and a.cells is b.cells:  # so that each is named once
            return Form(a.cells, np.where(condition, a.index, b.index))
        if not (isinstance(a, Maxima) or isinstance(b, Maxima)):
            return super().select(condition, a, b)
        sides = [self._members(x) for x in (a, b)]
        count = max(side.shape[-2] for side in sides)
        repeated = [side.take(range(count), -2, mode="wrap") for side in sides]
        return Maxima.of(np.where(condition[..., None, None], *repeated))

    def _members(self, x: Value) -> Ints:
        return x.members[x.index] if isinstance(x, Maxima) else self.names(x)[..., None, :]

    def argmax(self, x: Value) -> Any:
        if not _computed(x):
            return self.coefficients.argmax(self._constant(x))
        raise Unsupported("a comparison or an argmax of computed values steers the network")

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        if not _computed(*parts):
            return self.coefficients.join([self._constant(part) for part in parts], axis)
        return linear.join(self.coefficients, [self.form(part) for part in parts], axis)

    def factor(self, rows: Form) -> Form:
        """What a matrix product multiplies out, given its input."""
        return rows

    def _constant(self, values: object) -> Value:
        lifted = self.coefficients.lift(values)
        if isinstance(lifted, Enclosure):
            raise Unsupported(
                "some weights are enclosures, and enclosures that overlap prove nothing; "
                "exact.diff compares such weights to within rounding"
            )
        return lifted

    def _evaluate(self, on_constants: Callable[..., Value], function: str, *operands: Value) -> Value:
        """An irrational constant, such as BatchNorm's square root, is an atom like any other."""
        if not _computed(*operands):
            result = on_constants(*map(self._constant, operands))
            if not isinstance(result, Enclosure):
                return result
        return self._call(function, *operands)

    def _call(self, function: str, *operands: Value) -> Form:
        shape = np.broadcast_shapes(*(tuple(x.shape) for x in operands))
        check_size(*shape, 8)
        names = [np.broadcast_to(self.names(x), (*shape, 2)).reshape(-1, 2) for x in operands]
        return self.named(self.atoms.call(function, *names).reshape(*shape, 2))

    def as_atoms(self, x: Form | Maxima, narrow: bool = False) -> Form:
        """The same values as multiples of single atoms. Unless `narrow`, one term is left as it is."""
        if isinstance(x, Form) and not narrow and all(block.atoms.shape[1] == 1 for block in x.cells.blocks):
            return x
        used, places = np.unique(x.index, return_inverse=True)
        return cast(Form, take(self.named(self.names(replace(x, index=used))), places.reshape(x.shape)))

    def _stacked(self, x: Form, w: Value) -> Value:
        """x against each matrix of the stack w in turn."""
        n, k = w.shape[-2:]
        if len(w.shape) == 2:
            rows = self.factor(reshape(x, (prod(x.shape[:-1]), k)))
            try:
                products = linear.dot(self.coefficients, rows, w, BUDGET)
            except linear.TooManyTerms:
                products = linear.dot(self.coefficients, self.as_atoms(rows), w, inf)
            return reshape(products, (*x.shape[:-1], n))
        lead = np.broadcast_shapes(x.shape[:-2], tuple(w.shape[:-2]))
        index = np.broadcast_to(x.index, (*lead, *x.shape[-2:])).reshape(prod(lead), *x.shape[-2:])
        which = np.broadcast_to(numbered(tuple(w.shape[:-2])), lead).ravel()
        stack = reshape(w, (prod(w.shape[:-2]), n, k))
        parts = [
            self._stacked(Form(x.cells, index[which == i]), take(stack, i, 0)) for i in range(stack.shape[0])
        ]
        whole = parts[0] if len(parts) == 1 else self.join(parts, 0)
        return reshape(take(whole, np.argsort(np.argsort(which, kind="stable")), 0), (*lead, x.shape[-2], n))
