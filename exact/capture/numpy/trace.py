"""A run of NumPy code, written down as a graph while NumPy itself computes it on an example.

So every shape, dtype and view is NumPy's own. A step either becomes nodes, or leaves a guard on the value
that Python read, or stops the trace: no value that depends on an input gets out unseen.
"""

import os
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from exact.capture.holders import OURS
from exact.errors import ExactError
from exact.files.drafts import Draft
from exact.nets.graph import Source
from exact.nets.operators.discrete import TYPE_NUMBERS
from exact.rational import array
from exact.rational.reading import is_float

NUMPY = os.path.dirname(np.__file__) + os.sep
NUMBERS = (bool, int, float, Fraction, Decimal)
"""Python's own. They have no dtype, and take that of the array that they meet."""


class Untraceable(ExactError):
    """The code runs on NumPy's arrays, and does something that a graph cannot hold."""


@dataclass(eq=False)
class Memory:
    """An array's elements, which its views share. `name` is the graph's value for all of them at present."""

    example: Any
    name: str
    fixed: bool
    """Whether they are the same for all inputs."""
    writes: int = 0
    shown: bool = False
    """Whether another array may stand for them, here or at other sizes, and would miss a write."""
    whole: bool = False
    """Whether these floats may be integers in a real run, as `max(x, 0)` and `round(x)` are."""
    plain: bool = False
    """Whether it may be one of Python's own numbers in a real run, as `max(x, 0)` and its comparisons may."""
    indices: list["Value"] = field(default_factory=list)
    """The integers that said where a view of them lies."""


class Value:
    """An array or a scalar of the run: `_example` is what NumPy computed, and `_name` the graph's value."""

    __slots__ = ("_example", "_fixed", "_memory", "_name", "_selected", "_trace", "_writes")

    def __init__(self, trace: "Trace", example: Any, name: str, fixed: bool, memory: Memory | None) -> None:
        self._trace, self._example, self._name, self._fixed = trace, example, name, fixed
        self._memory = memory or Memory(example, name, fixed)
        self._writes = self._memory.writes
        self._selected: tuple[Value, Value] | None = None
        """A mask and the array that it selects this from, for as long as it has no name of its own."""


def is_traced(x: object) -> bool:
    return issubclass(type(x), Value)


def is_selection(x: Any) -> bool:
    return is_traced(x) and x._selected is not None


def is_fixed(x: Any) -> bool:
    return not is_traced(x) or (x._fixed and x._memory.fixed)


def is_surely_float(x: Any) -> bool:
    return is_float(dtype_of(x)) and not (is_traced(x) and x._memory.whole)


def dtype_of(x: Any) -> np.dtype[Any]:
    return np.asarray(x._example if is_traced(x) else x).dtype


def is_bool(x: Any) -> bool:
    return dtype_of(x).kind == "b"


def shape_of(x: Any) -> tuple[int, ...]:
    """In this run."""
    return tuple(np.shape(x._example if is_traced(x) else x))


class Trace:
    def __init__(self, sizes: bool) -> None:
        self.draft, self.sizes = Draft({}, {}), sizes
        """With `sizes`, the graph measures its inputs, so it holds at all sizes that its guards allow."""
        self.guards = ""
        """The last of the chain of guards, which every output waits for."""
        self.refusal = ""
        """Why the trace stopped. It is kept here, because the user's `except` may swallow the error."""
        self._stored: dict[int, tuple[NDArray[Any], str]] = {}

    def refuse(self, reason: str) -> NoReturn:
        """The reason completes "It ..."."""
        source = _source()
        self.refusal = f"({os.path.basename(source.file)}, line {source.line}) {reason}" if source else reason
        raise Untraceable(self.refusal)

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a traced value, a value's name, or integers such as axes, which may be traced sizes."""
        names = [
            x if isinstance(x, str) else self.name(x) if is_traced(x) else self._vector(x) for x in inputs
        ]
        self.draft.place, self.draft.source = f"step{len(self.draft.nodes)}", _source()
        return self.draft.add(op, *names, **attributes)

    def name(self, x: Any) -> str:
        """The graph's value for what x holds at present."""
        memory = x._memory
        if x._trace is not self:
            if not is_fixed(x):
                self.refuse("uses a value kept from another call; make it depend on its arguments only")
            return self._constant(np.asarray(x._example))
        if x._selected:
            (mask, whole), x._selected = x._selected, None
            places = self._constant(np.flatnonzero(self.pin(mask, "how many elements a mask selects")))
            x._name = memory.name = self.node("Gather", self.node("Reshape", whole, [-1]), places)
        if x._writes != memory.writes:
            whole = x._example is memory.example
            flat = "" if whole else self.node("Reshape", memory.name, [-1])
            x._name = memory.name if whole else self.node("Gather", flat, self._constant(self.places(x)))
            x._writes = memory.writes
        return str(x._name)

    def cast(self, x: Any, dtype: np.dtype[Any], store: bool = False) -> str:
        """x in this dtype. In float arithmetic a Python number stays exact, unless it is to be stored."""
        if dtype.name not in TYPE_NUMBERS:
            self.refuse(f"computes with {dtype}, which is not a real number")
        if is_traced(x) or type(x) not in NUMBERS:
            name = self.name(x) if is_traced(x) else self._constant(np.asarray(x))
            return name if dtype_of(x) == dtype else self.converted(name, dtype)
        if not is_float(dtype):
            return self._constant(np.array(x, dtype))
        is_double = isinstance(x, float) or (isinstance(x, int) and abs(x) <= 2**53)
        name = self.exactly(np.float64(x) if is_double else array(x))
        return self.converted(name, dtype) if store else name

    def converted(self, name: str, dtype: np.dtype[Any]) -> str:
        return self.node("Cast", name, to=TYPE_NUMBERS[dtype.name])

    def exactly(self, values: Any) -> str:
        """A real constant with no dtype of its own."""
        name = self.draft.name(f"number{len(self.draft.constants)}")
        self.draft.constants[name] = values if hasattr(values, "arrange") else np.asarray(values)
        return name

    def shape(self, x: Any) -> str:
        return self.node("Shape", x) if self.sizes and not is_fixed(x) else self._vector(shape_of(x))

    def guard(self, condition: str, reads: str) -> None:
        self.guards = self.node("Guard", self.guards or condition, condition, reads=reads)

    def pin(self, x: Any, how: str) -> Any:
        """The example, for Python to read. The graph then holds only where x has this value."""
        if not is_fixed(x):
            self.pin_shape(x)
            if is_bool(x) and np.size(x._example) == 1:
                self.guard(self.name(x) if x._example else self.node("Not", x), how)
            else:
                self.guard(self.node("Equal", x, self._constant(np.asarray(x._example))), how)
        return x._example

    def pin_shape(self, x: Any) -> None:
        if self.sizes and not is_fixed(x) and shape_of(x):
            self.guard(self.node("Equal", self.shape(x), shape_of(x)), "the sizes of an array")

    def places(self, x: Any) -> NDArray[np.int64]:
        """For each element of a view, its place in its memory laid flat."""
        memory = x._memory
        self.pin_shape(Value(self, memory.example, memory.name, memory.fixed, None))
        while memory.indices:
            self.pin(memory.indices.pop(), "an index")
        addresses = _addresses(memory.example).ravel()
        order = np.argsort(addresses)
        return np.asarray(order[np.searchsorted(addresses, _addresses(x._example), sorter=order)], np.int64)

    def write(self, target: Any, index: Any, values: Any, reduction: str = "none") -> None:
        """target[index] = values, in the graph alone. An index of None stands for all of it."""
        self.name(target)
        memory, name = target._memory, self.cast(values, dtype_of(target), store=True)
        if memory.shown or target._trace is not self:
            self.refuse("writes into an array that other code holds too; write into np.array(...) of it")
        if memory.whole and is_surely_float(values):
            self.refuse("writes floats into an array that may be of integers; give it a float dtype")
        if extra := max(len(shape_of(values)) - len(shape_of(target)), 0) * (index is None):
            name = self.node("Squeeze", name, range(extra))
        if index is None and target._example is memory.example:
            memory.name = self.node("Expand", name, self.shape(target))
        else:
            places = np.asarray(self.places(target)[... if index is None else index])
            lead = [1] * (len(shape_of(values)) - extra - places.ndim)
            updates = self.node("Reshape", self.node("Expand", name, [*lead, *places.shape]), [-1])
            flat, rows = self.node("Reshape", memory.name, [-1]), self._constant(places.reshape(-1, 1))
            how = {} if reduction == "none" else {"reduction": reduction}
            written = self.node("ScatterND", flat, rows, updates, **how)
            memory.name = self.node("Reshape", written, memory.example.shape, allowzero=1)
        memory.writes += 1
        memory.fixed &= is_fixed(values)

    def _vector(self, sizes: Sequence[Any]) -> str:
        if not any(map(is_traced, sizes)):
            return self._constant(np.array(sizes, np.int64))
        parts = [self.node("Unsqueeze", self.cast(n, np.dtype(np.int64)), [0]) for n in sizes]
        return self.node("Concat", *parts, axis=0)

    def _constant(self, values: NDArray[Any]) -> str:
        """A copy, since the code may go on to change the array. Weights that are used twice are held once."""
        kept, name = self._stored.get(id(values), (None, ""))
        if kept is None or _contents(kept) != _contents(values):
            kept, name = values.copy(), self.draft.name(f"constant{len(self.draft.constants)}")
            self.draft.weights(name, kept)
            self._stored[id(values)] = kept, name
        return name


def _contents(x: NDArray[Any]) -> object:
    return x.dtype, x.shape, x.tobytes()


def _addresses(x: NDArray[Any]) -> NDArray[np.int64]:
    indices: Sequence[NDArray[Any]] = np.indices(x.shape, sparse=True)
    steps = (index * stride for index, stride in zip(indices, x.strides, strict=True))
    return np.asarray(sum(steps, np.full(x.shape, x.ctypes.data)))


def _source() -> Source | None:
    """The nearest line of the user's code."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith((OURS, NUMPY, threading.__file__)):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno, frame.f_lasti)
