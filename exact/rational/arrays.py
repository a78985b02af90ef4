"""`Array`: an immutable N-dimensional array of rationals. No operation on it rounds.

It keeps its values in whichever forms it has needed so far: the floats that it came from, digits for
bulk work, or cells for small work and unrelated denominators.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Move, arrange
from exact.errors import ExactError
from exact.float_mode import check_float_mode
from exact.rational import cells, contraction, operations
from exact.rational.limits import check_bytes
from exact.rational.reading import as_numpy, is_float, read
from exact.rational.text import to_fraction
from exact.rational.typesetting import Typeset, formatted
from exact.threads import spans, spread

if TYPE_CHECKING:
    from exact.formats import Format
    from exact.rational.digits import Digits

PIECE = 1 << 15
"""Elements that one thread rounds at a time."""

T = TypeVar("T")
Rows = TypeVar("Rows", "Array", NDArray[Any])
Scaled: TypeAlias = tuple[NDArray[np.int64], NDArray[np.int64]]


def array(values: object) -> "Array":
    """The exact values of numbers, text, nested lists, or NumPy, SymPy or PyTorch arrays.

    A float means its stored binary value, and text means its written value.
    """
    if isinstance(values, Array):
        return values
    given = as_numpy(values)
    return Array(
        read(given), given.dtype if isinstance(given, np.ndarray) and is_float(given.dtype) else None
    )


def as_rows(a: Rows, axis: int | None) -> Rows:
    """With this axis last, or laid flat for None."""
    if axis is None:
        return a.reshape(-1)
    if not isinstance(axis, int | np.integer) or not -a.ndim <= axis < a.ndim:
        raise ExactError(f"axis is {axis!r}, but the shape is {a.shape}; give one of its axes, or None")
    return cast(Rows, arrange(a, lambda values: np.moveaxis(values, axis, -1)))


def as_sympy(values: NDArray[Any]) -> Any:
    """SymPy's own container for an array of its expressions."""
    import sympy

    if values.ndim in (1, 2):
        return sympy.Matrix(*(*values.shape, 1)[:2], values.ravel().tolist())
    return sympy.Array(values.ravel().tolist(), values.shape) if values.ndim else values.item()


def _binary(operation: Callable[["Array", "Array"], T]) -> tuple[Callable[["Array", object], T], ...]:
    """An operator and its reflection. Values of other arithmetics get their own turn."""

    def forward(self: "Array", other: object) -> T:
        if other is None or (hasattr(other, "arrange") and not isinstance(other, Array)):
            return cast(T, NotImplemented)
        if self.size == 1 and getattr(other, "is_scalar", False) and not getattr(other, "is_Number", True):
            return cast(T, NotImplemented)  # a SymPy expression
        return operation(self, array(other))

    return forward, lambda self, other: operation(array(other), self)


def _comparison(
    test: Callable[[Any, Any], Any],
) -> Callable[["Array", object], NDArray[np.bool_]]:
    def compare(a: "Array", b: "Array") -> Any:
        if a.floats is not None and b.floats is not None and a.shape == b.shape:
            return test(a.floats, b.floats)
        if a.shape == b.shape and isinstance(a._form, np.ndarray) and isinstance(b._form, np.ndarray):
            return test(a.cells, b.cells)  # one is cells already, and digits would cost more to make
        return test((a - b).sign(), 0)

    return _binary(compare)[0]


class Array(Typeset):
    """Make one with `exact.array`. Operators and indexing follow NumPy."""

    __array_ufunc__ = None  # so that ndarray + Array comes here
    in_tiles = False
    """Whether products take these weights some rows at a time."""

    def __init__(self, form: "NDArray[Any] | Digits", stored: np.dtype[Any] | None = None) -> None:
        check_float_mode()
        self._form, self.stored = form, stored
        """The dtype of the float array that these values came in, if they did."""
        self._memo: dict[Hashable, Any] = {}
        self.shape: tuple[int, ...] = form.shape
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self._form, self.stored)

    @property
    def floats(self) -> NDArray[Any] | None:
        """The floats that this array was made from, if it was. Do not change them."""
        return self._form if isinstance(self._form, np.ndarray) and self._form.dtype != object else None

    @cached_property
    def cells(self) -> cells.Cells:
        if not isinstance(self._form, np.ndarray):
            check_bytes(self.size * (64 + 3 * len(self._form.planes)))
            return self._form.cells()
        return self._form if self._form.dtype == object else cells.from_floats(self._form)

    @cached_property
    def digits(self) -> "Digits | None":
        """None where the denominators are unrelated."""
        from exact.rational import digits

        if not isinstance(self._form, np.ndarray):
            return self._form
        if self.floats is not None:
            return digits.from_floats(self._form)
        common = cells.over_one_denominator(self._form)
        return common and digits.from_integers(*common)

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keeps what is derived from these values, such as their rounding, for as long as they live."""
        if key not in self._memo:
            self._memo[key] = make()
        return cast(T, self._memo[key])

    def arrange(self, move: Move) -> "Array":
        if not isinstance(self._form, np.ndarray):
            return Array(self._form.arrange(move))
        if self.floats is None:
            return Array(cells.arrange(self._form, move))
        return Array(np.asarray(move(self._form), self._form.dtype), self.stored)

    def reshape(self, *shape: int | Sequence[int]) -> "Array":
        return self.arrange(lambda a: a.reshape(*shape))  # type: ignore[arg-type]

    @property
    def T(self) -> "Array":
        return self.arrange(np.transpose)

    def __getitem__(self, index: Any) -> "Array":
        return self.arrange(lambda a: a[index])

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a single number has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[i] for i in range(len(self)))

    __add__, __radd__ = _binary(lambda a, b: Array(operations.add(a, b, 1)))
    __sub__, __rsub__ = _binary(lambda a, b: Array(operations.add(a, b, -1)))
    __mul__, __rmul__ = _binary(lambda a, b: Array(operations.multiply(a, b)))
    __truediv__, __rtruediv__ = _binary(lambda a, b: a * Array(operations.reciprocal(b)))
    __matmul__, __rmatmul__ = _binary(lambda a, b: a._matmul(b))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (np.less, np.less_equal, np.greater, np.greater_equal))
    __eq__, __ne__ = map(_comparison, (np.equal, np.not_equal))  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self) -> "Array":
        return self.times_units(np.array(-1, np.int8))

    def __abs__(self) -> "Array":
        return self.times_units(self.sign())

    def __pow__(self, exponent: int) -> "Array":
        if not isinstance(exponent, int | np.integer):
            raise ExactError(f"the exponent is {exponent!r}; an exact array takes whole powers only")
        if exponent < 0:
            return (1 / self) ** -exponent
        if not exponent:
            return array(np.ones(self.shape))
        return operations.whole_power(self, exponent, operator.mul, lambda a: a * a)

    def _matmul(self, other: "Array") -> "Array":
        if not self.ndim or not other.ndim or self.shape[-1] != other.shape[-min(other.ndim, 2)]:
            raise ExactError(
                f"cannot multiply shapes {self.shape} and {other.shape}; the inner sizes must agree"
            )
        if other.ndim == 1:
            return self.dot(other[None])[..., 0]
        return self.dot(other.cached("rows", lambda: other.arrange(np.matrix_transpose)))

    def dot(self, w: "Array", bias: "Array | None" = None) -> "Array":
        """self·wᵀ + bias: a dense layer, with the weights one row to a neuron."""
        return contraction.dot(self, w, bias)

    def times_units(self, units: NDArray[Any]) -> "Array":
        """The product with booleans or signs that broadcast to this shape."""
        if self.floats is not None:
            return Array(
                np.asarray(self.floats * units.astype(self.floats.dtype) + self.floats.dtype.type(0))
            )
        if isinstance(self._form, np.ndarray):
            return Array(np.asarray(self._form * units.astype(np.int8).astype(object), object))
        return Array(self._form.times_units(units))

    def sign(self) -> NDArray[np.int8]:
        if not isinstance(self._form, np.ndarray):
            return self._form.sign()
        return np.asarray(np.asarray(self._form > 0, np.int8) - np.asarray(self._form < 0, np.int8))

    def maximum(self, other: object) -> "Array":
        other = array(other)
        if other.ndim == 0 and not other.cells.item():
            return self.times_units(self.sign() > 0)
        if self.floats is not None and other.floats is not None:
            operations.broadcast(self, other)
            return Array(np.asarray(np.maximum(self.floats, other.floats)))
        return (self - other).maximum(0) + other

    def sum(self, axis: int | None = None) -> "Array":
        if axis is None:
            return self.reshape(-1).sum(0)
        return Array(operations.total(self, np.lib.array_utils.normalize_axis_index(axis, self.ndim)))

    def mean(self, axis: int | None = None) -> "Array":
        rows = as_rows(self, axis)
        if not rows.shape[-1]:
            raise ExactError("an empty axis has no mean; give at least one value")
        return rows.sum(-1) / rows.shape[-1]

    def max(self, axis: int | None = None) -> "Array":
        places = self.argmax(axis)[..., None]
        return as_rows(self, axis).arrange(lambda a: np.take_along_axis(a, places, -1)[..., 0])

    def min(self, axis: int | None = None) -> "Array":
        return -(-self).max(axis)

    def argmin(self, axis: int | None = None) -> NDArray[np.int64]:
        """The first index of the least value."""
        return (-self).argmax(axis)

    def argmax(self, axis: int | None = None) -> NDArray[np.int64]:
        """The first index of the greatest value."""
        rows = as_rows(self, axis)
        if not (count := rows.shape[-1]):
            raise ExactError("an empty axis has no greatest element; give at least one value")
        if rows.floats is not None:
            return np.asarray(rows.floats.argmax(-1), np.int64)
        index = np.broadcast_to(np.arange(count), rows.shape)

        def pick(places: NDArray[np.int64]) -> Array:
            return rows.arrange(lambda a: np.take_along_axis(a, places, -1))

        while index.shape[-1] > 1:  # a knock-out between neighbours, so that the first of equals wins
            even = index.shape[-1] // 2 * 2
            left, right = index[..., 0:even:2], index[..., 1:even:2]
            index = np.concatenate([np.where(pick(left) >= pick(right), left, right), index[..., even:]], -1)
        return np.array(index[..., 0], np.int64)

    def scaled(self) -> Scaled:
        """Each value as significand·2^exponent: 62 bits rounded to odd, or 0."""
        if isinstance(self._form, np.ndarray) and self.floats is None:
            return cells.scaled(self._form)
        return cast("Digits", self.digits).scaled()

    def round(
        self, format: "str | Format", rounding: str = "nearest-even", seed: int | None = None
    ) -> NDArray[Any]:
        """A NumPy array, each element rounded once. Without a seed, stochastic calls draw afresh."""
        from exact.formats import round_floats, round_scaled
        from exact.formats.draws import seed_for

        seed = seed_for(rounding, seed)
        if self.floats is not None:
            rounded = round_floats(self.floats, format, rounding, seed)
            return rounded.copy() if np.may_share_memory(rounded, self.floats) else rounded
        if self.size <= PIECE or rounding == "stochastic":  # whose draws go by position in the whole array
            return round_scaled(*self.scaled(), format, rounding, seed)
        flat = self.reshape(-1)
        pieces = spread(lambda span: flat[span].round(format, rounding, seed), spans(self.size, PIECE))
        return np.concatenate(pieces).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Fractions; or, for a float dtype, the correctly rounded values."""
        if dtype is not None and np.dtype(dtype).kind in "fV":
            return self.round(np.dtype(dtype).name)
        return np.asarray(cells.each(to_fraction, self.cells), dtype)

    def tolist(self) -> Any:
        """Nested lists of Fractions."""
        return self.__array__().tolist()

    def to_text(self) -> Any:
        """Nested lists of `p/q`, which `exact.array` reads back."""
        return cells.each(str, self.cells).tolist()

    def to_sympy(self) -> Any:
        """A SymPy matrix (a column for a vector), a Rational for one number, or an N-dimensional array."""
        import sympy

        return as_sympy(cells.each(lambda cell: sympy.Rational(int(cell.p), int(cell.q)), self.cells))

    def _sympy_(self) -> Any:
        """SymPy asks for this first, and would otherwise take `__float__`."""
        return array(self.item()).to_sympy()

    def item(self) -> Fraction:
        if self.size != 1:
            raise ExactError(f"an array of shape {self.shape} is not one number; index it, or use tolist()")
        return to_fraction(self.cells.item())

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        """As for floats, such as ".3f", with each element rounded once."""
        if not specification:
            return str(self)
        texts = cells.each(lambda value: formatted(value, specification), np.asarray(self))
        return np.array2string(texts, separator=", ", formatter={"all": str})

    def __repr__(self) -> str:
        if self.size > 64:
            return f"<exact array of shape {self.shape}>"
        return f"exact.array({self.to_text()!r})"
