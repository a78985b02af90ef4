"""The arrays and scalars that the user's code sees while it is traced. They behave as NumPy's do."""

import fractions
import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Move
from exact.capture.holders import OURS
from exact.capture.numpy.arithmetic import OnArrays
from exact.capture.numpy.trace import (
    NUMBERS,
    Value,
    dtype_of,
    is_bool,
    is_fixed,
    is_selection,
    is_traced,
)
from exact.capture.numpy.tracer import Tracer, example_of
from exact.capture.trees import mapped
from exact.functions import FUNCTIONS
from exact.nets.operators.guard import CONDITION
from exact.rational.reading import is_float

_METHODS = {
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot", "max",
    "mean", "min", "nonzero", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum", "swapaxes",
    "take", "trace", "var",
}  # fmt: skip
"""Each takes the arguments of NumPy's function of that name."""


class Traced(Value):
    __slots__ = ()
    _trace: Tracer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So `isinstance` takes the path that it takes on the example.

        This library is told the truth, and so is a Fraction, which would round itself to meet a float.
        """
        caller = sys._getframe(1)
        caller = sys._getframe(2) if caller.f_code.co_name == "__instancecheck__" else caller
        file, number = caller.f_code.co_filename, type(self._example) in NUMBERS
        if file.startswith(OURS) or (file == fractions.__file__ and not number):
            return Traced
        if number:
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
    def arithmetic(self) -> OnArrays:
        """For `Layer` and `Net`, which then add their own steps to the trace."""

        def applied(function: str, x: Any) -> Any:
            record = FUNCTIONS[function]
            how = {} if record.operator else {"approximate": "tanh" if "tanh" in function else "none"}
            out = np.asarray(record.float64(np.asarray(x._example, np.float64))).astype(dtype_of(x))
            return self._trace.wrap(out, self._trace.node(record.operator or "Gelu", x, **how), is_fixed(x))

        return OnArrays(self._trace.lift, applied)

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
        if name in ("shape", "ndim", "size") and len(args) == 1 and not options:
            return getattr(self, name) if type(self._example) not in NUMBERS else function(0)
        if name in ("result_type", "can_cast", "iscomplexobj", "isrealobj"):
            return function(*mapped(example_of, args), **options)
        if name == "copyto" and len(args) == 2 and not options:
            self._into(*args)
            return None
        if name == "fill_diagonal" and len(args) == 2 and not options and args[0].ndim == 2:
            args[0][np.diag_indices(min(args[0].shape))] = args[1]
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
        result, chosen = self._trace.lift(result), out._selected
        if chosen and is_selection(result) and result._selected[0] is chosen[0] and result.dtype == out.dtype:
            out._selected = result._selected
        else:
            self._trace.write(out, None, result)
        self._trace.on_example(np.copyto, (out, result), {})
        return out

    def __getitem__(self, index: Any) -> Any:
        return self._call("getitem", operator.getitem, self, index)

    def __setitem__(self, index: Any, values: Any) -> None:
        values = values if type(values) in NUMBERS else self._trace.lift(values)
        self._trace.rules["setitem"](self._trace, self, index, values)
        self._trace.on_example(operator.setitem, (self, index, values), {})

    def __len__(self) -> int:
        len(self._example)
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __bool__(self) -> bool:
        bool(self._example)
        return bool(self._trace.pin(self if is_bool(self) else np.not_equal(self, 0), CONDITION))

    def __round__(self, digits: Any = None) -> Any:
        return self._whole("Round", round) if digits is None else np.round(self, digits)

    def __floor__(self) -> Any:
        return self._whole("Floor", math.floor)

    def __ceil__(self) -> Any:
        return self._whole("Ceil", math.ceil)

    def _whole(self, op: str, function: Callable[[Any], int]) -> Any:
        """Python's integers do not wrap, so it is held as a float. One that sets a size is read."""
        if type(self._example) in NUMBERS and self._trace.sizes:
            return function(self._trace.pin(self, f"a value by {function.__name__}()"))
        name = self._trace.node(op, self._trace.cast(self, np.dtype(np.float64)))
        found = self._trace.wrap(float(function(self._example)), name, is_fixed(self))
        found._memory.whole = True
        return found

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
