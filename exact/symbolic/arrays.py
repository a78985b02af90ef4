"""Arrays of real scalars that behave as NumPy's do, views and writes in place included."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import sympy
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.errors import ExactError
from exact.rational import Array
from exact.symbolic import functions
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.arithmetic import Symbolic
from exact.symbolic.display import expression
from exact.symbolic.field import Field
from exact.symbolic.reals import REMEDY, Condition, Real, real


class Symbols(NDArrayOperatorsMixin):
    """NumPy moves the entries about, and calls their own operators in `einsum`, `kron` and the like."""

    __slots__ = ("entries", "field")

    def __init__(self, field: Field, entries: NDArray[Any]) -> None:
        self.field, self.entries = field, entries

    @classmethod
    def of(cls, field: Field, values: Any) -> "Symbols":
        if isinstance(values, Symbols):
            return values if values.field is field else cls.of(field, values.entries)
        if isinstance(values, Array):
            values = np.array(values.tolist(), object).reshape(values.shape)
        entries = np.array(values, None if isinstance(values, np.ndarray) else object)
        lifted = np.fromiter((real(field, x) for x in entries.flat), object, entries.size)
        return cls(field, lifted.reshape(entries.shape))

    @classmethod
    def variables(cls, algebra: Algebra, name: str, shape: Sequence[int]) -> "Symbols":
        entries = np.empty(shape, object)
        for index in np.ndindex(entries.shape):
            entries[index] = Real(algebra, Term(algebra.ring.variable(name, index)))
        return cls(algebra, entries)

    @property
    def arithmetic(self) -> Symbolic:
        return Symbolic(self._lift, lambda name, x: self._map(functions.ELEMENTWISE[name], x))

    def arrange(self, move: Move) -> "Symbols":
        return self._lift(np.asarray(move(self.entries), object))

    def to_sympy(self) -> Any:
        """A SymPy expression, matrix or N-dimensional array, by the number of axes."""
        if not isinstance(algebra := self.field, Algebra):
            self.field.stuck("calls to_sympy on an argument")
        flat = [expression(algebra.ring, real(algebra, x).value.polynomial) for x in self.entries.flat]
        if self.ndim in (1, 2):
            return sympy.Matrix(*(*self.shape, 1)[:2], flat)
        return sympy.Array(flat, self.shape) if self.ndim else flat[0]

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """Widening to float64 changes no value. A narrower cast rounds, unless it is of zeros and ones."""
        if (masks := _is_mask(self.entries)) and np.dtype(dtype) == np.bool_:
            return self.copy()
        if _is_wide(dtype) or (masks and (np.dtype(dtype).kind == "f" or np.dtype(dtype) == np.int64)):
            return self._map(lambda x: +x, self) if copy or masks else self
        self.field.stuck(f"casts to {np.dtype(dtype)}, which rounds; a proof is about real numbers")

    def _lift(self, values: Any) -> "Symbols":
        return Symbols.of(self.field, values)

    def _map(self, function: Callable[..., Any], *operands: Any) -> Any:
        each = np.frompyfunc(lambda *xs: function(*(real(self.field, x) for x in xs)), len(operands), 1)
        return self._wrap(each(*(self._lift(x).entries for x in operands)))

    def _wrap(self, result: Any) -> Any:
        if isinstance(result, np.ndarray) and result.dtype == object:
            return Symbols(self.field, result) if result.ndim else real(self.field, result[()])
        return type(result)(map(self._wrap, result)) if type(result) in (list, tuple) else result

    def _unwrap(self, value: Any) -> Any:
        """Float arrays are lifted too, so that no product or sum of their entries is rounded."""
        if isinstance(value, Symbols | Real) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
            return self._lift(value).entries
        return type(value)(map(self._unwrap, value)) if type(value) in (list, tuple) else value

    def _call(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        if options.get("out") is not None and np.asarray(options["out"]).dtype != object:
            self.field.stuck(f"writes into a float array; {REMEDY}")
        return self._wrap(function(*self._unwrap(args), **{k: self._unwrap(v) for k, v in options.items()}))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> Any:
        name, operands = ufunc.__name__, [self._lift(x).entries for x in inputs]
        if "dtype" in options and _is_wide(options["dtype"]) and not any(map(_is_mask, operands)):
            del options["dtype"]
        if not any(
            getattr(sys.modules.get(home), name, None) is ufunc for home in ("numpy", "scipy.special")
        ):
            self.field.stuck(f"calls {name}, a ufunc that is not NumPy's; write it as a plain function")
        elif method == "reduce" and name in functions.FOLDS and set(options) <= {"axis", "keepdims"}:
            result = self._wrap(functions.fold(self.field, name, operands[0], **options))
        elif method != "__call__" or options or name not in ("matmul", *functions.ELEMENTWISE):
            called = name if method == "__call__" else f"{name}.{method}"
            self.field.stuck(
                f"calls {called}{f' with {min(options)}=' if options else ''}, which has no rule"
            )
        elif name == "matmul":
            result = self._wrap(functions.matmul(self.field, *operands))
        elif name not in functions.LOGICAL and all(_is_mask(x) for x in operands):
            self.field.stuck(f"calls {name} on comparisons; use &, | or astype(float)")
        else:
            result = self._map(functions.ELEMENTWISE[name], *inputs)
        if out is None:
            return result
        if np.asarray(out[0]).dtype != object or _is_mask(np.asarray(out[0])) != _is_mask(np.asarray(result)):
            self.field.stuck(f"writes into an array of another type; {REMEDY}")
        np.copyto(np.asarray(out[0]), self._lift(result).entries)
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.where and len(args) == 3:
            return self._map(functions.select, *args)
        if function is np.astype or function.__name__ in functions.COMPOSED:
            return getattr(self._lift(args[0]), function.__name__)(*args[1:], **options)
        if function in (np.array, np.asarray):  # called with like=
            return self._converted(function is np.array, *args, **options)
        if function in (np.zeros, np.ones, np.empty, np.eye):  # called with like=
            made = (np.zeros if function is np.empty else function)(*args, **options)
            return self._lift(made) if _is_wide(made.dtype) else made
        if options.get("dtype") is not None and _is_wide(options["dtype"]):
            options = {**options, "dtype": object}
        return self._call(function, *args, **options)

    def _converted(self, copy: bool, values: Any, dtype: Any = None) -> Any:
        values = self._lift(values)
        return (values.copy() if copy else values) if dtype is None else values.astype(dtype, copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in functions.COMPOSED:
            return partial(functions.COMPOSED[name], self)
        found = getattr(self.entries, name)
        return partial(self._call, found) if callable(found) else self._wrap(found)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.entries, dtype, copy=copy)

    def __getitem__(self, index: Any) -> Any:
        found = self.entries[_decided(index)]
        return self._wrap(found) if isinstance(found, np.ndarray) else real(self.field, found)

    def __setitem__(self, index: Any, values: Any) -> None:
        values = self._lift(values)
        if _is_mask(self.entries) != _is_mask(values.entries):
            values = values.astype(float) if _is_mask(values.entries) else values != 0
        if (
            isinstance(index, Symbols)
            and _is_mask(index.entries)
            and index.shape == self.shape
            and not values.ndim
        ):
            index, values = ..., np.where(index, values, self)
        self.entries[(*np.index_exp[_decided(index)],)] = values.entries if values.ndim else values[()]

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __copy__(self) -> "Symbols":
        return Symbols(self.field, self.entries.copy())

    def __deepcopy__(self, memo: object) -> "Symbols":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"Symbols({np.array2string(self.entries, separator=', ', threshold=20)})"


Real.array_of = Symbols.of


def symbols(**shapes: Sequence[int]) -> tuple[Symbols, ...]:
    """One array of free variables for each name. Only the arrays of one call can be combined."""
    algebra = Algebra()
    try:
        return tuple(Symbols.variables(algebra, name, shape) for name, shape in shapes.items())
    except (TypeError, ValueError):
        raise ExactError(f"the shapes are {shapes}; give tuples of sizes, such as w=(3, 4)") from None


def _is_wide(dtype: Any) -> bool:
    return np.dtype(dtype) in (np.float64, object)


def _is_mask(entries: NDArray[Any]) -> bool:
    return bool(entries.size) and all(isinstance(x, Condition) for x in entries.flat)


def _decided(index: Any) -> Any:
    """An index with its masks as booleans. One that depends on a symbol stops the run."""
    if isinstance(index, tuple):
        return tuple(map(_decided, index))
    if isinstance(index, Symbols) and _is_mask(index.entries):
        return index.entries.astype(bool)
    return index
