"""SymPy's own expressions as weights and inputs. It computes and shows, and proves nothing.

Numbers keep their exact values: a float means its binary value, and text is never given to SymPy to parse.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import sympy
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Move, Value
from exact.errors import DomainError, ExactError, UndecidedError
from exact.functions import function_named
from exact.rational import array
from exact.rational.arrays import as_sympy
from exact.rational.cells import each
from exact.rational.reading import as_objects, holds_expressions

_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "ceil": sympy.ceiling,
    "trunc": lambda x: sympy.sign(x) * sympy.floor(abs(x)),
    "round": lambda x: sympy.ceiling((2 * x - 1) / 4) + sympy.floor((2 * x + 1) / 4),  # ties go to even
}
"""Any other has SymPy's name, or a definition."""


class Expressions(Arithmetic):
    """`forward` returns a SymPy matrix, or an N-dimensional array past two axes."""

    cannot_overflow = True

    def lift(self, values: Any) -> "ExpressionArray":
        if isinstance(values, ExpressionArray):
            return values
        if not holds_expressions(values):
            return ExpressionArray(each(lambda c: sympy.Rational(int(c.p), int(c.q)), array(values).cells))
        if isinstance(values, sympy.MatrixExpr):
            if not all(size.is_Integer for size in sympy.Tuple(*values.shape)):
                raise ExactError(f"{values} has open sizes; give it fixed ones, or use exact.prove")
            values = values.as_explicit()
        return ExpressionArray(each(_entry, as_objects(values)))

    def lower(self, x: Value) -> Any:
        return self.lift(x).to_sympy()

    def _each(self, step: Callable[..., Any], *values: Value) -> "ExpressionArray":
        return ExpressionArray(np.frompyfunc(step, len(values), 1)(*(self.lift(v).entries for v in values)))

    def dot(self, x: Value, w: Value, bias: Value | None = None) -> Value:
        products = ExpressionArray(self.lift(x).entries @ self.lift(w).entries.mT + sympy.S.Zero)
        return products if bias is None else self.add(products, bias)

    def sum(self, x: Value) -> Value:
        return ExpressionArray(self.lift(x).entries.sum(-1, initial=sympy.S.Zero))

    def add(self, a: Value, b: Value) -> Value:
        return self._each(operator.add, a, b)

    def negate(self, x: Value) -> Value:
        return self._each(operator.neg, x)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._each(operator.mul, a, b)

    def divide(self, a: Value, b: Value) -> Value:
        return self.multiply(a, self.power(b, -1))

    def power(self, base: Value, exponent: Value) -> Value:
        return self._each(lambda a, b: _real(a**b), base, exponent)

    def maximum(self, a: Value, b: Value) -> Value:
        return self._each(sympy.Max, a, b)

    def apply(self, function: str, x: Value) -> Value:
        return self._each(lambda value: _real(_Term(value).apply(function).value), x)

    def argmax(self, x: Value) -> NDArray[np.int64]:
        rows = self.lift(x).entries
        places = [_argmax(rows[at]) for at in np.ndindex(rows.shape[:-1])]
        return np.array(places, np.int64).reshape(rows.shape[:-1])

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return ExpressionArray(np.concatenate([self.lift(part).entries for part in parts], axis))


class ExpressionArray:
    arithmetic = Expressions()

    def __init__(self, entries: Any) -> None:
        self.entries: NDArray[Any] = np.asarray(entries, object)
        self.shape = self.entries.shape

    def arrange(self, move: Move) -> "ExpressionArray":
        return ExpressionArray(each(sympy.S.Zero.__add__, np.asarray(move(self.entries), object)))  # pads

    def __getitem__(self, index: Any) -> "ExpressionArray":
        return ExpressionArray(self.entries[index])

    def to_sympy(self) -> Any:
        return as_sympy(self.entries)

    def subs(self, values: Mapping[Any, object]) -> Value:
        """An exact array, once only rational numbers are left."""
        for symbol in values:
            if not isinstance(symbol, sympy.Expr):
                raise ExactError(f"{symbol!r:.60} is not a SymPy symbol; give a dict from symbols to values")
        table = {symbol: _entry(value) for symbol, value in values.items()}
        entries = each(lambda entry: _entry(entry.xreplace(table)), self.entries)
        return ExpressionArray(entries) if holds_expressions(entries) else array(entries)

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise ExactError("the weights hold SymPy expressions; put rational numbers in their place with subs")


def _entry(value: Any) -> Any:
    if not isinstance(value, sympy.Expr) or value.is_Number:
        return array(array(value).item()).to_sympy()
    if not value.is_commutative or value.has(sympy.I, sympy.oo, -sympy.oo, sympy.zoo, sympy.nan):
        raise ExactError(f"{str(value)[:60]} is not a finite real number; give one for each element")
    return _real(value.xreplace({number: _entry(number) for number in value.atoms(sympy.Float)}))


def _real(value: Any) -> Any:
    if value is sympy.nan or (value.is_number and value.is_real is False):
        raise DomainError(f"a step gives {str(value)[:60]}, which is no real number; avoid this input")
    return value


def _argmax(row: NDArray[Any]) -> int:
    """The first that SymPy knows to be greater than those before it, and no less than the rest."""
    for i, value in enumerate(row):
        gaps = ((value - other, j) for j, other in enumerate(row) if j != i)
        if all(gap.is_positive if j < i else gap.is_nonnegative for gap, j in gaps):
            return i
    raise UndecidedError("a comparison depends on the symbols; give numbers, or symbols with known signs")


def _sign(step: Callable[[Any, Any], Any]) -> Callable[["_Term", Any], "_Term"]:
    return lambda self, other: _Term(step(self.value, self.constant(other).value))


class _Term:
    """An expression, with what a scalar function's definition asks of its argument."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def constant(self, number: Any) -> "_Term":
        return number if isinstance(number, _Term) else _Term(_entry(number))

    def pi(self) -> "_Term":
        return _Term(sympy.pi)

    def apply(self, name: str) -> "_Term":
        definition = function_named(name).definition
        if definition is None or hasattr(sympy, name):
            return _Term((_FUNCTIONS.get(name) or getattr(sympy, name))(self.value))
        return self.constant(definition(self))

    def __neg__(self) -> "_Term":
        return _Term(-self.value)

    __add__ = __radd__ = _sign(operator.add)
    __mul__ = __rmul__ = _sign(operator.mul)
    __sub__, __truediv__, __pow__ = map(_sign, (operator.sub, operator.truediv, operator.pow))
    __rsub__, __rtruediv__ = _sign(lambda a, b: b - a), _sign(lambda a, b: b / a)
