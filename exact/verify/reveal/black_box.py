"""A black-box kernel, with inputs that we may overwrite, laid out in memory as the user's were.

One operand carries a pattern in each of its rows (the *lines*) and the other holds one row throughout, so
every output of a line adds the same products, and one call asks a different question on every line.
"""

import math
import sys
from collections.abc import Callable, Generator, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, LimitError
from exact.files.scripts import place_of
from exact.formats import Format
from exact.rational import as_numpy
from exact.verify.reveal.errors import NotATreeError

MOST_TERMS, MOST_NARROW_TERMS = 2**18, 2**14
FORMATS = ("bfloat16", "float16", "float32", "float64")

T = TypeVar("T")
Query: TypeAlias = Sequence[tuple[int | slice, float]]
"""The (position or run, value) pairs in which a line differs from the background."""
Probe: TypeAlias = Generator[Sequence[Query], list[float], T]
"""Yields the queries for one call, is sent their answers, and returns what it has learnt."""
Slot: TypeAlias = tuple[int, int]
"""An output, as its line and its place in that line."""


class BlackBox:
    def __init__(self, kernel: Callable[..., Any], x: object, w: object | None) -> None:
        self.given = [_operand(x, "x"), *([] if w is None else [_operand(w, "w")])]
        self.dtype, self.terms = self.given[0].dtype, self.given[0].shape[-1]
        if any((a.dtype, a.shape[-1]) != (self.dtype, self.terms) for a in self.given):
            shown = " but w is ".join(f"{a.dtype}{list(a.shape)}" for a in self.given)
            raise ExactError(f"x is {shown}; give x[batch, n] and w[out, n] in one format")
        self.format, self.narrow = Format.of(self.dtype), self.dtype.itemsize == 2
        if self.terms > (most := MOST_NARROW_TERMS if self.narrow else MOST_TERMS):
            raise LimitError(f"x has {self.terms:,} terms a sum; reveal takes at most {most:,}")
        buffers = [_clone(a) for a in self.given]
        self.x = np.atleast_2d(buffers[0])
        self.w = np.ones((1, self.terms), self.dtype) if w is None else np.atleast_2d(buffers[1])
        self.shape = len(self.x), len(self.w)
        self.calls, self.sums = 0, w is None
        """`sums`: the kernel multiplies by nothing, so w stays all ones."""
        self._kernel, self._buffers, self._overwrites = kernel, buffers, False
        self._scalar: type | None = None
        self._wrappers = [_wrapper(a) for a in (x, w)][: len(buffers)]
        self._arguments = [wrap(a) for wrap, a in zip(self._wrappers, buffers, strict=True)]
        self._preflight()
        self._by_w = not self.sums and len(self.w) >= len(self.x)
        self.lines: NDArray[Any] = self.w if self._by_w else self.x
        self.common: NDArray[Any] = self.x if self._by_w else self.w

    def call(self) -> NDArray[Any]:
        """The kernel's result for what `x` and `w` now hold, as [batch, out]."""
        return np.reshape(self._result(), self.shape)

    def _result(self) -> Any:
        """As an array or a NumPy scalar, with the outputs in row-major order."""
        self.calls += 1
        arguments = self._arguments
        if self._overwrites:
            arguments = [wrap(_clone(a)) for wrap, a in zip(self._wrappers, self._buffers, strict=True)]
        try:
            y = self._kernel(*arguments)
        except Exception as error:
            raise ExactError(
                f"the kernel raised {type(error).__name__} ({error}) on call {self.calls}{place_of(error)}; "
                "it must take kernel(x, w), or kernel(x) for a sum, for any finite values"
            ) from error
        if type(y) is self._scalar:  # checked before, which costs more than a small kernel's call
            return y
        result = _to_numpy(y, "the kernel's result")
        if result.shape != self.shape and (result.size != math.prod(self.shape) or min(self.shape) > 1):
            raise ExactError(f"the kernel's result has shape {result.shape}; x @ w.T has shape {self.shape}")
        if isinstance(y, np.generic):
            self._scalar = type(y)
        return result

    def by_line(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """Turns [batch, out] into [line, place], and back."""
        return outputs.T if self._by_w else outputs

    def ask(
        self, tasks: Sequence[tuple[Sequence[Slot], Probe[T]]], factor: float, background: float
    ) -> list[T | NotATreeError]:
        """Runs probes side by side. Each has slots on lines of its own, and asks one query a slot."""
        self.common.fill(factor)
        self.lines.fill(background)
        found: list[Any] = [None] * len(tasks)

        def serve(number: int, slots: Sequence[Slot], probe: Probe[T]) -> Generator[bool, Any, None]:
            """Writes the queries, waits for a call, and takes them out again. Yields whether it waits."""
            lines = [self.lines[line] for line, _ in slots]
            outputs = [self._flat_output(*slot) for slot in slots]
            answers: Any = None
            try:
                while True:  # plain loops, since a small kernel's call costs no more than these lines do
                    queries = probe.send(answers)
                    for k, query in enumerate(queries):
                        for position, value in query:
                            lines[k][position] = value
                    y, answers = (yield True), []
                    for k, query in enumerate(queries):
                        answers.append(y.item(outputs[k]) if y.ndim else float(y))
                        for position, _ in query:
                            lines[k][position] = background
            except StopIteration as stop:
                found[number] = stop.value
            except NotATreeError as error:
                found[number] = error
            yield False

        waiting, y = [serve(number, *task).send for number, task in enumerate(tasks)], None
        while len(waiting) > 1:
            waiting = [resume for resume in waiting if resume(y)]
            y = self._result() if waiting else None
        for resume in waiting:  # the last one, without the cost of a list for each call
            while resume(y):
                y = self._result()
        return found

    def _flat_output(self, line: int, place: int) -> int:
        row, column = (place, line) if self._by_w else (line, place)
        return row * self.shape[1] + column

    def _preflight(self) -> None:
        """Does the kernel write to its inputs? Given a w of ones, does it read it?"""
        plain_sum = self.sums or (len(self.w) == 1 and bool((self.given[1] == 1).all()))
        self.x.fill(3)
        self.w.fill(1 if self.sums else 2)
        before = [a.copy() for a in self._buffers]
        self.call()
        self._overwrites = not all(map(np.array_equal, before, self._buffers))
        if plain_sum and not self.sums:
            self.x[:, 1:] = 0
            self.sums = bool((self.call() == 3).all())


def in_batches(queries: Sequence[Query], slots: int) -> Probe[list[float]]:
    answers: list[float] = []
    for start in range(0, len(queries), slots):
        answers += yield queries[start : start + slots]
    return answers


def _to_numpy(values: object, name: str) -> NDArray[Any]:
    try:
        found = np.asarray(as_numpy(values))
    except (TypeError, ValueError) as error:
        raise ExactError(f"{name} is not an array of floats ({error})") from None
    if not _is_probed(found.dtype):
        raise ExactError(f"{name} holds {found.dtype}; reveal probes kernels in {', '.join(FORMATS)}")
    return found


@cache
def _is_probed(dtype: np.dtype[Any]) -> bool:
    """Remembered, as NumPy takes microseconds to name a dtype."""
    return dtype.name in FORMATS


def _operand(values: object, name: str) -> NDArray[Any]:
    found = _to_numpy(values, name)
    if found.ndim not in (1, 2) or not found.size:
        raise ExactError(f"{name} has shape {found.shape}; give a vector or a matrix that is not empty")
    return found


def _wrapper(given: Any) -> Callable[[NDArray[Any]], Any]:
    """A kernel gets the kind of array that the user gave: NumPy's, or a tensor on the same memory."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(given, torch.Tensor):
        return lambda a: a
    if given.device.type != "cpu":
        raise ExactError(f"a tensor is on {given.device}; give CPU tensors, and move them inside the kernel")
    return as_tensor


def as_tensor(a: NDArray[Any]) -> Any:
    """On the same memory. PyTorch does not read ml_dtypes' bfloat16."""
    from_numpy, bfloat16 = sys.modules["torch"].from_numpy, sys.modules["torch"].bfloat16
    return from_numpy(a.view(np.int16)).view(bfloat16) if a.dtype.kind == "V" else from_numpy(a)


def _clone(a: NDArray[Any]) -> NDArray[Any]:
    """A copy with the same strides and the same address modulo 64: libraries pick kernels by both."""
    extent = a.itemsize
    for stride, size in sorted(zip(map(abs, a.strides), a.shape, strict=True)):
        if size > 1 and stride < extent:  # broadcast or overlapping elements cannot hold a pattern
            return a.copy()
        extent += stride * (size - 1)
    first = sum(-stride * (size - 1) for stride, size in zip(a.strides, a.shape, strict=True) if stride < 0)
    memory = np.zeros(extent + 64, np.uint8)
    first += (a.ctypes.data - memory.ctypes.data - first) % 64
    clone: NDArray[Any] = np.ndarray(a.shape, a.dtype, memory, first, a.strides)
    clone[...] = a
    return clone
