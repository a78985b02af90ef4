"""Arrays of real scalars, and the arithmetic that takes them entry by entry."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value
from exact.errors import DomainError, ExactError
from exact.functions import FUNCTIONS
from exact.rational import Array
from exact.rational.arrays import as_sympy
from exact.rational.cells import each
from exact.symbolic import reals
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.display import expression
from exact.symbolic.field import Field, Stuck
from exact.symbolic.reals import Real, real


class Symbols:
    __slots__ = ("entries", "field", "shape")

    def __init__(self, field: Field, entries: NDArray[Any]) -> None:
        self.field, self.entries, self.shape = field, entries, entries.shape

    @classmethod
    def of(cls, field: Field, values: Any) -> "Symbols":
        if isinstance(values, Symbols):
            return values if values.field is field else cls.of(field, values.entries)
        if isinstance(values, Array):
            values = np.array(values.tolist(), object).reshape(values.shape)
        entries = np.asarray(values, None if isinstance(values, np.ndarray) else object)
        lifted = np.fromiter((real(field, x) for x in entries.flat), object, entries.size)
        return cls(field, lifted.reshape(entries.shape))

    @classmethod
    def variables(cls, algebra: Algebra, name: str, shape: Sequence[int]) -> "Symbols":
        entries = np.empty(shape, object)
        for index in np.ndindex(entries.shape):
            entries[index] = Real(algebra, Term(algebra.ring.variable(name, index)))
        return cls(algebra, entries)

    @property
    def arithmetic(self) -> "Entrywise":
        return Entrywise(self.field)

    def arrange(self, move: Move) -> "Symbols":
        return Symbols.of(self.field, np.asarray(move(self.entries), object))

    def __getitem__(self, index: Any) -> "Symbols":
        return self.arrange(lambda entries: entries[index])

    def to_sympy(self) -> Any:
        """A SymPy expression, matrix or N-dimensional array, by the number of axes."""
        if not isinstance(algebra := self.field, Algebra):
            self.field.stuck("calls to_sympy on numbers")
        return as_sympy(each(lambda x: expression(algebra.ring, x.value.polynomial), self.entries))

    def __repr__(self) -> str:
        return f"Symbols({np.array2string(self.entries, separator=', ', threshold=20)})"


@dataclass(frozen=True)
class Entrywise(Arithmetic):
    """A step that is known to be outside its domain is a DomainError, so that log 0 can be −∞."""

    field: Field

    def lift(self, values: object) -> Symbols:
        return Symbols.of(self.field, values)

    store = lower = lift  # type: ignore[assignment]

    def each(self, function: Callable[..., Any], *operands: Value) -> Symbols:
        entries = np.broadcast_arrays(*(self.lift(x).entries for x in operands))
        results = np.fromiter(map(function, *(x.flat for x in entries)), object, entries[0].size)
        return Symbols(self.field, results.reshape(entries[0].shape))

    def _folded(self, fold: Callable[..., Iterable[Real]], *operands: NDArray[Any]) -> Symbols:
        rows = np.broadcast_arrays(*operands)
        out = np.empty(rows[0].shape[:-1], object)
        for index in np.ndindex(out.shape):
            out[index] = Real(
                self.field, self.field.total([x.value for x in fold(*(r[index] for r in rows))])
            )
        return Symbols(self.field, out)

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        """One sum for each entry, so that the work grows with the number of products and not its square."""
        rows, columns = self.lift(x).entries[..., None, :], self.lift(w).entries
        columns = columns[..., None, :, :] if rows.ndim > 2 else columns
        products = self._folded(lambda row, column: map(reals.multiply, row, column), rows, columns)
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Value:
        return self._folded(iter, self.lift(x).entries)

    def add(self, a: Value, b: Value) -> Value:
        return self.each(reals.add, a, b)

    def negate(self, x: Value) -> Value:
        return self.each(operator.neg, x)

    def multiply(self, a: Value, b: Value) -> Value:
        return self.each(reals.multiply, a, b)

    def divide(self, a: Value, b: Value) -> Value:
        return self.multiply(a, self.each(lambda x: self._partial("invert", x, [(x.value, sign.NONZERO)]), b))

    def power(self, base: Value, exponent: Value) -> Value:
        return self.each(reals.power, base, exponent)

    def maximum(self, a: Value, b: Value) -> Value:
        return self.each(reals.maximum, a, b)

    def apply(self, function: str, x: Value) -> Value:
        domain = FUNCTIONS[function].domain
        return self.each(lambda y: self._partial(function, y, self.field.margins(y.value, domain)), x)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        """In Python: NumPy's own goes on to the next row after a comparison has raised an error."""
        rows = self.lift(x).entries
        found = [max(range(rows.shape[-1]), key=rows[i].__getitem__) for i in np.ndindex(rows.shape[:-1])]
        return np.array(found, np.int64).reshape(rows.shape[:-1])

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return Symbols(self.field, np.concatenate([self.lift(part).entries for part in parts], axis))

    def _partial(self, function: str, x: Real, margins: Iterable[tuple[Any, int]]) -> Real:
        """It has a value where each margin has one of its signs."""
        try:
            return x.apply(function)
        except Stuck:
            for margin, needed in margins:
                if not (signs := self.field.signs(margin)) & needed:
                    step = "divides by zero" if function == "invert" else f"takes the {function} of {x}"
                    raise DomainError(step) from None
                if not sign.within(signs, needed):
                    self.field.question = self.field.question or (margin, needed)
            raise


def symbols(**shapes: Sequence[int]) -> tuple[Symbols, ...]:
    """One array of free variables for each name. Only the arrays of one call can be combined."""
    algebra = Algebra()
    try:
        return tuple(Symbols.variables(algebra, name, shape) for name, shape in shapes.items())
    except (TypeError, ValueError):
        raise ExactError(f"the shapes are {shapes}; give tuples of sizes, such as w=(3, 4)") from None
