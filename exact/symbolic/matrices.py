"""Scalars, vectors and matrices of any size, as SymPy matrix expressions.

Only sums, matrix products, transposes and scalar factors have rules; anything else stops the run.
"""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import sympy
from numpy.lib.mixins import NDArrayOperatorsMixin

from exact.arithmetic import Move
from exact.symbolic.arithmetic import Symbolic
from exact.symbolic.sizes import Size, Sizes


def dimensions(shape: Sequence[Size | int]) -> tuple[Any, ...]:
    """A shape in SymPy's terms. Comparing these asks no `Size` a question."""
    return tuple(
        sympy.Symbol(n.name, integer=True, positive=True) if isinstance(n, Size) else n for n in shape
    )


class Matrix(NDArrayOperatorsMixin):
    """`expression` is a scalar for the shape (), a column for (n,), and a matrix for (m, n)."""

    def __init__(self, run: Sizes, shape: Sequence[Size | int], expression: Any) -> None:
        self.run, self.shape, self.expression = run, tuple(shape), expression
        self.ndim = len(self.shape)
        self._shared = False
        """Whether NumPy would have a view of its memory, which a write in place changes too."""

    @classmethod
    def variable(cls, run: Sizes, name: str, shape: Sequence[Size | int]) -> "Matrix":
        if len(shape) > 2:
            run.stuck(f"takes {name}, which has more than two axes")
        size = (*dimensions(shape), 1)[:2]
        return cls(run, shape, sympy.MatrixSymbol(name, *size) if shape else sympy.Symbol(name, real=True))

    @property
    def arithmetic(self) -> Symbolic:
        return Symbolic(self.lift, lambda name, _: self._refuse(name))

    def lift(self, value: Any) -> "Matrix":
        if isinstance(value, Matrix | Size):
            if value.run is not self.run:
                self._refuse("a value kept from an earlier call")
            return value if isinstance(value, Matrix) else Matrix(self.run, (), *dimensions([value]))
        if getattr(value, "ndim", 0):
            self._refuse("a constant array")
        c = self.run.number(value.item() if hasattr(value, "item") else value)
        return Matrix(self.run, (), sympy.Rational(int(c.p), int(c.q)))

    def expanded(self) -> Any:
        """A sum of products of the variables and their transposes."""
        now, before = self.expression, None
        while now != before:
            now, before = now.doit().expand(), now
            if self.ndim:  # a 1×1 variable is its own transpose
                now = now.replace(
                    lambda e: isinstance(e, sympy.Transpose) and e.shape == (1, 1), lambda e: e.arg
                )
        return now

    def is_zero(self) -> bool:
        expanded = self.expanded()
        return isinstance(expanded, sympy.ZeroMatrix) or expanded is sympy.S.Zero

    def arrange(self, move: Move) -> "Matrix":
        return self.lift(move(self))  # type: ignore[arg-type]

    def copy(self) -> "Matrix":
        return Matrix(self.run, self.shape, self.expression)

    def _view(self, shape: Sequence[Size | int], expression: Any) -> "Matrix":
        view = Matrix(self.run, shape, expression)
        self._shared = view._shared = True
        return view

    def transpose(self) -> "Matrix":
        return self._view(self.shape[::-1], self.expression.T) if self.ndim == 2 else self

    T = property(transpose)

    def swapaxes(self, a: int, b: int) -> "Matrix":
        return self if range(self.ndim)[a] == range(self.ndim)[b] else self.transpose()

    def reshape(self, *shape: Any) -> "Matrix":
        """Between a vector, a row and a column."""
        new = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        old, wanted = dimensions(self.shape), dimensions(new)
        if old == wanted:
            return self
        if self.ndim == 2 and 1 in old:
            row = old[0] == 1
            return self._view([self.shape[row]], self.expression.T if row else self.expression).reshape(new)
        if self.ndim == 1 and wanted == (-1,):
            return self
        if self.ndim == 1 and wanted in ((1, *old), (1, -1)):
            return self._view((1, *self.shape), self.expression.T)
        if self.ndim == 1 and wanted in ((*old, 1), (-1, 1)):
            return self._view((*self.shape, 1), self.expression)
        self._refuse(f"a reshape from {self.shape} to {new}")

    def __getitem__(self, index: Any) -> "Matrix":
        whole = slice(None)
        if self.ndim == 1 and index in (None, (None, whole), (None, ...), (whole, None), (..., None)):
            return self.reshape((1, -1) if np.index_exp[index][0] is None else (-1, 1))
        self._refuse("indexing")

    def sum(self, axis: int | None = None) -> "Matrix":
        if self.ndim != 2 or axis is None:
            self._refuse("a sum to one number")
        rows = self.swapaxes(axis, 1)
        return rows._matmul(self.lift(1)._broadcast(rows.shape[1:]))

    def _broadcast(self, shape: Sequence[Size | int]) -> "Matrix":
        wanted = (*dimensions(shape), 1)[:2]
        if not self.ndim:
            return Matrix(self.run, shape, self.expression * sympy.OneMatrix(*wanted)) if shape else self
        spread = self.expression.T if self.ndim < len(shape) else self.expression
        if spread.rows != wanted[0]:
            spread = sympy.OneMatrix(wanted[0], 1) * spread
        if spread.cols != wanted[1]:
            spread = spread * sympy.OneMatrix(1, wanted[1])
        return Matrix(self.run, shape, spread)

    def _add(self, other: "Matrix") -> "Matrix":
        shape, ndim = [], max(self.ndim, other.ndim)
        for pair in zip(*((1,) * (ndim - x.ndim) + x.shape for x in (self, other)), strict=True):
            a, b = dimensions(pair)
            if a != b and 1 not in (a, b):
                self._refuse(f"a sum of shapes {self.shape} and {other.shape}")
            shape.append(pair[a == 1])
        return Matrix(self.run, shape, self._broadcast(shape).expression + other._broadcast(shape).expression)

    def _matmul(self, other: "Matrix") -> "Matrix":
        if self.ndim + other.ndim < 3 or dimensions(self.shape[-1:]) != dimensions(other.shape[:1]):
            self._refuse(f"a product of shapes {self.shape} and {other.shape}")
        if self.ndim == 1:
            return other.transpose()._matmul(self)
        return Matrix(self.run, self.shape[:1] + other.shape[1:], self.expression * other.expression)

    def _multiply(self, other: "Matrix") -> "Matrix":
        if self.ndim and other.ndim:
            self._refuse("an entrywise product")
        return Matrix(self.run, self.shape or other.shape, self.expression * other.expression)

    def _divide(self, other: "Matrix") -> "Matrix":
        if other.ndim or not other.expression.is_nonzero:
            self._refuse("a division by a variable")
        return self._multiply(Matrix(self.run, (), 1 / other.expression))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> "Matrix":
        rules: dict[np.ufunc, Any] = {
            np.add: Matrix._add,
            np.subtract: lambda a, b: a._add(-b),
            np.negative: lambda a: a._multiply(a.lift(-1)),
            np.matmul: Matrix._matmul,
            np.multiply: Matrix._multiply,
            np.divide: Matrix._divide,
        }
        if options or method != "__call__" or ufunc not in rules:
            self._refuse(ufunc.__name__)
        result = self.lift(rules[ufunc](*map(self.lift, inputs)))
        if out is None or not (target := self.lift(out[0])).ndim:  # scalars are immutable
            return result
        if target._shared or dimensions(target.shape) != dimensions(result.shape):
            self._refuse(f"{ufunc.__name__} in place, on an array that has a view")
        target.expression = result.expression
        return target

    def __mul__(self, other: Any) -> Any:
        return np.multiply(self, self.lift(other))

    def __truediv__(self, other: Any) -> Any:
        return np.divide(self, self.lift(other))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function not in (np.transpose, np.swapaxes, np.reshape, np.sum, np.dot) or args[0] is not self:
            self._refuse(function.__name__)
        return getattr(self, function.__name__)(*args[1:], **options)

    def dot(self, other: Any) -> "Matrix":
        return self._matmul(self.lift(other))

    def _refuse(self, what: str = "single entries", *_: object, **__: object) -> NoReturn:
        self.run.stuck(f"uses {what if isinstance(what, str) else 'single entries'}")

    def __getattr__(self, name: str) -> NoReturn:
        """An array would have had it, so `getattr` with a default must not go on without it."""
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self._refuse(f".{name}")
        raise AttributeError(name)

    __bool__ = __float__ = __len__ = __iter__ = __array__ = __setitem__ = _refuse

    def __repr__(self) -> str:
        return f"Matrix({self.expression}, shape={self.shape})"
