"""The arrays and scalars that the user's code sees while it is traced. They behave as NumPy's do."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.capture.numpy.trace import (
    NUMBERS,
    OURS,
    Memory,
    Trace,
    Value,
    dtype_of,
    is_bool,
    is_fixed,
    is_selection,
    is_traced,
    shape_of,
)
from exact.functions import FUNCTIONS
from exact.nets.operators.discrete import TYPE_NUMBERS
from exact.rational import Array, array
from exact.rational.reading import is_float
from exact.symbolic.arithmetic import Symbolic

ACTIVE: "ContextVar[Tracer | None]" = ContextVar("tracer", default=None)
"""The trace that new arrays belong to, in this thread."""

_signature = cache(inspect.signature)


class Tracer(Trace):
    """`rules` has a rule for each function, by its name.

    A rule takes the tracer, NumPy's result on the example, and the function's arguments. It returns a value's
    name, or a traced value, or a list of them; or NotImplemented, for the row "move" to be tried.
    """

    def __init__(self, rules: Mapping[str, Callable[..., Any]], sizes: bool) -> None:
        super().__init__(sizes)
        self.rules = rules

    def wrap(self, example: Any, name: str, fixed: bool = False) -> "Traced":
        return Traced(self, example, name, fixed, None)

    def lift(self, x: Any) -> Any:
        """A traced value for any number, array or nested list."""
        if is_traced(x := self._operand(x)):
            return x
        if isinstance(x, list | tuple):
            parts = [self.lift(part) for part in x]
            return np.stack(parts) if any(map(is_traced, leaves(x))) else self.lift(np.array(x))
        example = np.array(example_of(x))
        return self.wrap(example, self.cast(x, example.dtype, store=True), fixed=True)

    def plain(self, x: Any, how: str = "an index or a size") -> Any:
        """With each traced value read by Python."""
        return _mapped(lambda part: self.pin(part, how) if is_traced(part) else part, x)

    def call(self, name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        """Runs a function on the example, and adds its nodes."""
        given = args, options = _mapped(self._operand, (args, options))
        token = ACTIVE.set(None)
        try:
            out = function(*_mapped(example_of, args), **_mapped(example_of, options))
        finally:
            ACTIVE.reset(token)
        operands = list(leaves(given))
        for x in operands:
            if example_of(x) is out and type(out) is np.ndarray:
                return x
        if not options and (selected := self.rules["selecting"](self, name, function, out, args)) is not None:
            return selected
        for x in filter(is_selection, operands):
            self.name(x)
        found = NotImplemented
        if all(np.asarray(y).dtype.name in TYPE_NUMBERS for y in leaves(out)):
            found = self._by_rule(name, function, out, args, options)
        if found is NotImplemented:
            if not all(map(is_fixed, operands)):
                kinds = {np.asarray(y).dtype.name for y in leaves(out)} - {*TYPE_NUMBERS, "object"}
                what = f"computes with {kinds.pop()}, which is not a real number" if kinds else ""
                how = f" with {min(options)}=" if options and name in self.rules else ""
                self.refuse(what or f"calls {name}{how}, which has no rule")
            for x in filter(is_traced, operands):
                x._memory.shown |= any(np.may_share_memory(y, x._example) for y in leaves(out))
            return out
        if isinstance(out, list | tuple):
            return type(out)(self._result(y, own, operands) for y, own in zip(out, found, strict=True))
        return self._result(out, found, operands)

    def _by_rule(self, name: str, function: Any, out: Any, args: Any, options: dict[str, Any]) -> Any:
        rule = self.rules.get(name)
        try:
            _signature(rule).bind(self, out, *args, **options)  # type: ignore[arg-type]
        except TypeError:
            rule = None
        found = rule(self, out, *args, **options) if rule else NotImplemented
        return self.rules["move"](self, name, function, args, options) if found is NotImplemented else found

    def _result(self, out: Any, found: Any, operands: list[Any]) -> "Traced":
        if is_traced(found) and shape_of(found) != shape_of(out):
            self.refuse("calls a function in a way that has no rule")
        name = found if isinstance(found, str) else self.cast(found, dtype_of(out))
        fixed, arrays = (
            all(map(is_fixed, operands)),
            [x for x in operands if type(example_of(x)) is np.ndarray],
        )
        base = next((x for x in arrays if np.may_share_memory(out, example_of(x))), None)
        if not is_traced(base):
            return Traced(self, out, name, fixed, Memory(out, name, fixed, shown=base is not None))
        steering = [x for x in operands if not is_fixed(x) and not shape_of(x) and x is not base]
        base._memory.steering += steering  # type: ignore[union-attr]
        return Traced(self, out, name, base._fixed and not steering, base._memory)  # type: ignore[union-attr]

    def _operand(self, x: Any) -> Any:
        """Exact arrays are traced at once, since NumPy cannot compute with them."""
        if type(x) is np.ndarray and x.dtype == object and all(type(n) in NUMBERS for n in x.flat):
            x = array(x.tolist())
        if is_traced(x):
            return x
        if isinstance(x, Array):
            example = x.round("float64")
            return self.wrap(example if x.shape else float(example), self.exactly(x), fixed=True)
        if (
            hasattr(x, "__array__")
            and not isinstance(x, type | np.generic)
            and type(x) not in (np.ndarray, np.memmap)
        ):
            self.refuse(f"computes with a {type(x).__name__}; give it NumPy's plain arrays")
        return x


def example_of(x: Any) -> Any:
    return x._example if is_traced(x) else float(x) if type(x) in NUMBERS[3:] else x


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    kind = type(x)
    if kind is slice:
        return slice(*_mapped(function, (x.start, x.stop, x.step)))
    if kind is dict:
        return {key: _mapped(function, part) for key, part in x.items()}
    return kind(_mapped(function, part) for part in x) if kind in (list, tuple) else function(x)


def leaves(x: Any) -> Iterator[Any]:
    found: list[Any] = []
    _mapped(found.append, x)
    return iter(found)


_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot", "max",
    "mean", "min", "nonzero", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes",
    "take", "trace", "var",
}  # fmt: skip
"""Each takes the arguments of NumPy's function of that name."""


class Traced(Value):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So `isinstance` takes the path that it takes on the example. This library is told the truth."""
        caller = sys._getframe(1)
        caller = sys._getframe(2) if caller.f_code.co_name == "__instancecheck__" else caller
        if caller.f_code.co_filename.startswith(OURS):
            return Traced
        if type(self._example) in NUMBERS:
            self._trace.pin(self, "the type of a size")
        return type(self._example)

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes, trace = self._example.shape, self._trace
        if self._selected:
            trace.name(self)
        if not trace.sizes or is_fixed(self):
            return tuple(sizes)
        measured = trace.shape(self)
        axes = (trace.cast(i, np.dtype(np.int64)) for i in range(len(sizes)))
        return tuple(
            trace.wrap(n, trace.node("Gather", measured, i)) for n, i in zip(sizes, axes, strict=True)
        )

    size = property(lambda self: math.prod(self.shape))
    T = property(lambda self: np.transpose(self))
    mT = property(lambda self: np.swapaxes(self, -1, -2))
    real = property(lambda self: self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._example, name):
            raise AttributeError(f"{type(self._example).__name__!r} object has no attribute {name!r}")
        if name in ("dtype", "ndim", "itemsize", "device"):
            return getattr(self._example, name)
        if name in _METHODS:
            return partial(getattr(np, name), self)
        if name in ("item", "tolist") or type(self._example) in NUMBERS:
            return getattr(self._trace.pin(self, f"a value by .{name}"), name)
        self._trace.refuse(f"uses .{name}, which has no rule")

    def _call(self, name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        return self._trace.call(name, function, args, options)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self._call("astype", lambda x, dtype, **own: x.astype(dtype, **own), self, dtype, **options)

    def copy(self, order: Any = "C") -> Any:
        return self._call("copy", lambda x: x.copy(order), self)

    def flatten(self, order: Any = "C") -> Any:
        return np.ravel(self.copy("K"), order).copy()

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return np.reshape(self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __copy__(self, memo: object = None) -> Any:
        return self.copy("K") if type(self._example) is np.ndarray else self

    __deepcopy__ = __copy__

    @property
    def arithmetic(self) -> Symbolic:
        """For `Layer` and `Net`, which then add their own steps to the trace."""

        def applied(function: str, x: Any) -> Any:
            record = FUNCTIONS[function]
            how = {} if record.operator else {"approximate": "tanh" if "tanh" in function else "none"}
            out = np.asarray(record.float64(np.asarray(x._example, np.float64))).astype(dtype_of(x))
            return self._trace.wrap(out, self._trace.node(record.operator or "Gelu", x, **how), is_fixed(x))

        return Symbolic(self._trace.lift, applied)

    def arrange(self, move: Move) -> Any:
        if self._trace.sizes:
            return move(self)  # type: ignore[arg-type]
        return self._call("arrange", lambda x: np.array(move(np.asarray(x))), self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name, (out, *_) = ufunc.__name__, options.pop("out", [None])
        if not any(
            vars(sys.modules.get(home, sys)).get(name) is ufunc for home in ("numpy", "scipy.special")
        ):
            self._trace.refuse(f"calls {name}, a ufunc that is not NumPy's; write it as a plain function")
        if method == "at":
            return self._trace.rules["at"](self._trace, ufunc, *inputs)
        name += "" if method == "__call__" else f".{method}"
        return self._into(out, self._call(name, getattr(ufunc, method), *inputs, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name, options = function.__name__, dict(options)
        if name in ("shape", "ndim", "size") and len(args) == 1:
            return getattr(self, name) if type(self._example) not in NUMBERS else function(0)
        if name in ("result_type", "can_cast", "iscomplexobj", "isrealobj"):
            return function(*_mapped(example_of, args), **options)
        if name == "copyto" and len(args) == 2 and not options:
            self._into(*args)
            return None
        if name in ("copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"):
            self._trace.refuse(f"calls {name}, which has no rule")
        out = options.pop("out", None)
        name = name if function.__module__ == "numpy" else f"{function.__module__.split('.')[1]}.{name}"
        return self._into(out, self._trace.call(name, function, args, options))

    def _into(self, out: Any, result: Any) -> Any:
        if out is None:
            return result
        if not is_traced(out):
            self._trace.refuse("writes into an array that was made outside; write into np.array(...) of it")
        if (
            is_selection(result := self._trace.lift(result))
            and is_selection(out)
            and result.dtype == out.dtype
            and result._selected[0] is out._selected[0]
        ):
            out._selected = result._selected
        else:
            self._trace.write(out, None, result)
        np.copyto(out._example, result._example)
        return out

    def __getitem__(self, index: Any) -> Any:
        return self._call("getitem", operator.getitem, self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        values = values if type(values) in NUMBERS else self._trace.lift(values)
        self._trace.rules["setitem"](self._trace, self, index, values)
        self._example[_mapped(example_of, index)] = example_of(values)

    def __len__(self) -> int:
        len(self._example)
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        bool(self._example)
        return bool(self._trace.pin(self if is_bool(self) else self != 0, "a condition"))

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            return np.round(self, digits)
        return self._trace.pin(np.round(self).astype(np.int64), "a value by round()").item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if is_float(dtype_of(self)) and not is_fixed(self):
            self._trace.refuse(
                "hands an argument to code that cannot be followed, such as a method of an array that was "
                "made outside; use NumPy's functions and operators, as in `w @ x`"
            )
        found = np.array(self._trace.pin(self, "an array of integers"), dtype)
        if not copy:
            self._memory.shown, found.flags.writeable = True, False
        return found


def _operator(name: str, function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Traced, *others: Any) -> Any:
        if any(x is None or isinstance(x, str) for x in others):
            return NotImplemented
        return self._call(name, function, *((*others, self) if reflected else (self, *others)))

    return method


def _in_place(plain: str) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        result = getattr(self, plain)(other)
        return self._into(self, result) if type(self._example) is np.ndarray else result

    return method


def _read(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Traced, *args: Any) -> Any:
        result = function(self._example, *args)
        self._trace.pin(self, f"a value by {function.__name__}()")
        return result

    return method


# fmt: off
_BINARY = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "power", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "left_shift", "rshift": "right_shift",
}
_OTHERS = {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert",
}
# fmt: on
for _sign, _name in (_BINARY | _OTHERS).items():
    _function = getattr(operator, f"__{_sign}__")
    setattr(Traced, f"__{_sign}__", _operator(_name, _function))
    if _sign in _BINARY:
        setattr(Traced, f"__r{_sign}__", _operator(_name, _function, reflected=True))
        setattr(Traced, f"__i{_sign}__", _in_place(f"__{_sign}__"))
for _function in (float, int, complex, hash, repr, str, format, operator.index):
    setattr(Traced, f"__{_function.__name__}__", _read(_function))
