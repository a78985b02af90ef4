"""One call in a trace: NumPy computes it on the example, and a rule adds its nodes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np

from exact.capture.numpy.trace import (
    NUMBERS,
    Memory,
    Trace,
    Value,
    dtype_of,
    is_fixed,
    is_selection,
    is_surely_float,
    is_traced,
    shape_of,
)
from exact.capture.trees import flattened, mapped
from exact.nets.operators.discrete import TYPE_NUMBERS
from exact.rational import Array, array

ACTIVE: "ContextVar[Tracer | None]" = ContextVar("tracer", default=None)
"""The trace that new arrays belong to, in this thread."""

_signature = cache(inspect.signature)
_VIEWING = ("reshape", "ravel", "asarray", "asanyarray", "ascontiguousarray")
"""Where these copy an array for its layout, they may make a view of it at other sizes."""


@contextmanager
def tracing(tracer: "Tracer | None") -> Iterator[None]:
    token = ACTIVE.set(tracer)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        ACTIVE.reset(token)


class Tracer(Trace):
    """`rules` has a rule for each function, by its name.

    A rule takes the tracer, NumPy's result on the example, and the function's arguments. It returns a value's
    name, or a traced value, or a list of them; or NotImplemented, for the row "move" to be tried.
    """

    def __init__(self, rules: Mapping[str, Callable[..., Any]], kind: type[Value], sizes: bool) -> None:
        super().__init__(sizes)
        self.rules, self.kind = rules, kind

    def wrap(self, example: Any, name: str, fixed: bool = False) -> Any:
        return self.kind(self, example, name, fixed, None)

    def lift(self, x: Any) -> Any:
        """A traced value for any number, array or nested list."""
        if is_traced(x := self._operand(x)):
            return x
        if isinstance(x, list | tuple):
            traced = any(map(is_traced, flattened(x)))
            return np.stack([self.lift(part) for part in x]) if traced else self.lift(np.array(x))
        example = np.array(example_of(x))
        return self.wrap(example, self.cast(x, example.dtype, store=True), fixed=True)

    def plain(self, x: Any, how: str = "an index or a size") -> Any:
        """With each traced value read by Python."""
        return mapped(lambda part: self.pin(part, how) if is_traced(part) else part, x)

    def on_example(self, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        """An error here may depend on the example's values, so it must not pick a path."""
        try:
            with tracing(None):
                return function(*mapped(example_of, args), **mapped(example_of, options))
        except Exception as error:
            self.refuse(f"raises {type(error).__name__} on some of its arrays: {error}")

    def call(self, name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        """Runs a function on the example, and adds its nodes."""
        given = args, options = mapped(self._operand, (args, options))
        out, operands = self.on_example(function, args, options), flattened(given)
        same = [x for x in operands if example_of(x) is out and type(out) is np.ndarray]
        if same and name.startswith(("as", "array")):  # nothing to convert
            return same[0]
        if not options and (selected := self.rules["selecting"](self, name, function, out, args)) is not None:
            return selected
        for x in filter(is_selection, operands):
            self.name(x)
        if name in ("add", "invert") and type(out) is np.bool_ and _are_plain(operands):
            self.refuse(
                "adds or inverts truth values that may be Python's integers; use np.maximum or np.minimum"
            )
        found = NotImplemented
        if all(np.asarray(y).dtype.name in TYPE_NUMBERS for y in flattened(out)):
            found = self._by_rule(name, function, out, args, options)
        if found is NotImplemented:
            if same or not all(map(is_fixed, operands)):
                kinds = {np.asarray(y).dtype.name for y in flattened(out)} - {*TYPE_NUMBERS, "object"}
                what = f"computes with {kinds.pop()}, which is not a real number" if kinds else ""
                how = f" with {min(options)}=" if options and name in self.rules else ""
                self.refuse(what or f"calls {name}{how}, which has no rule")
            for x in filter(is_traced, operands):
                x._memory.shown |= any(np.may_share_memory(y, x._example) for y in flattened(out))
            return out
        if isinstance(out, list | tuple):
            return type(out)(self._result(y, own, operands) for y, own in zip(out, found, strict=True))
        result, source = self._result(out, found, operands), operands[0]
        if self.sizes and (name in _VIEWING or "copy" in options) and is_traced(source):
            copied = source._memory is not result._memory and type(source._example) is np.ndarray
            if copied and not options.get("copy") and source.dtype == result.dtype:
                source._memory.shown = result._memory.shown = True
        return result

    def _by_rule(self, name: str, function: Any, out: Any, args: Any, options: dict[str, Any]) -> Any:
        rule = self.rules.get(name)
        try:
            _signature(rule).bind(self, out, *args, **options)
        except TypeError:
            rule = None
        found = rule(self, out, *args, **options) if rule else NotImplemented
        return self.rules["move"](self, name, function, args, options) if found is NotImplemented else found

    def _result(self, out: Any, found: Any, operands: list[Any]) -> Any:
        if is_traced(found) and shape_of(found) != shape_of(out):
            self.refuse("calls a function in a way that has no rule")
        name = found if isinstance(found, str) else self.cast(found, dtype_of(out))
        fixed = all(map(is_fixed, operands))
        arrays = [x for x in operands if type(example_of(x)) is np.ndarray]
        base = next((x for x in arrays if np.may_share_memory(out, example_of(x))), None)
        if not is_traced(base):
            whole = any(is_traced(x) and x._memory.whole for x in operands) and not any(
                is_surely_float(x) or type(x) in (type, str) or isinstance(x, np.dtype) for x in operands
            )
            memory = Memory(out, name, fixed, shown=base is not None, whole=whole, plain=_are_plain(operands))
            return self.kind(self, out, name, fixed, memory)
        indices = [x for x in operands if not is_fixed(x) and not shape_of(x) and x is not base]
        base._memory.indices += indices  # type: ignore[union-attr]
        return self.kind(self, out, name, base._fixed and not indices, base._memory)  # type: ignore[union-attr]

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


def _are_plain(operands: list[Any]) -> bool:
    traced = [x for x in operands if is_traced(x)]
    return bool(traced) and all(x._memory.plain for x in traced)


def example_of(x: Any) -> Any:
    return x._example if is_traced(x) else float(x) if type(x) in NUMBERS[3:] else x
