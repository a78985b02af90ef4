"""Sees what passes from tensors to Python without the dispatcher: their elements, and their sizes.

A size that Python only adds, multiplies or hands back to PyTorch decides nothing. Any other use is noted,
so two runs at different sizes that note the same have taken the path that every size takes.
"""

import dis
import logging
import operator
import os
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType
from typing import Any

import torch

from exact.capture.arguments import Arguments
from exact.capture.torch.dispatch import SHARES, tensors_in
from exact.capture.torch.recorder import Recorder
from exact.capture.torch.whole import WHOLE
from exact.capture.trees import flattened, mapped

_T = torch.Tensor
_READS = {
    **dict.fromkeys((_T.item, _T.__bool__, _T.__float__, _T.__int__, _T.__index__, _T.__complex__), "item"),
    _T.numpy: "numpy",
    _T.tolist: "tolist",
    _T.__array__: "NumPy",
    _T.__dlpack__: "DLPack",
}
_TEXTS = (_T.__repr__, _T.__format__)
_PRINTERS = ("print", "debug", "info", "warning", "warn")
_MAY_COPY = (
    *(_T.reshape, _T.reshape_as, _T.contiguous, _T.flatten, _T.ravel),
    *(torch.reshape, torch.flatten, torch.ravel),
)
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, _T.new_tensor, _T.new)
"""They read the tensors in a list as numbers."""
SIZES = (_T.size, _T.shape.__get__, _T.numel, _T.nelement, torch.numel)
_MEASURES = (_T.__len__, _T.stride, _T.storage_offset, _T.nbytes.__get__)
_HOLDS_SIZES = (_T.is_same_size, torch.is_same_size, _T.untyped_storage, _T.storage)
_TORCH = os.path.dirname(torch.__file__) + os.sep


class Size(torch.SymInt):  # type: ignore[misc]
    """A size that notes how it is used. PyTorch's functions accept a SymInt without asking for its value."""

    def __init__(self, value: int, size_uses: list[object], positive: bool = True) -> None:
        self.value, self.size_uses = value, size_uses
        self.positive = positive and value > 0
        """Whether it is above 0 at every size."""

    __class__ = int  # type: ignore[assignment]

    def seen(self) -> int:
        self.size_uses.append(self.value)
        return self.value

    def passed(self) -> int:
        """The value, for one of PyTorch's functions."""
        return self.value


def _binary(name: str, reflected: bool) -> Callable[[Size, Any], Any]:
    function = getattr(operator, f"__{name}__", divmod)

    def method(size: Size, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        literal, other = type(other) is int, plain(other)
        a, b = (other, size.value) if reflected else (size.value, other)
        if type(other) is not int or name not in (*_RING, *COMPARISONS, "floordiv", "mod"):
            size.size_uses.append((size.value, other if type(other) is int else None))
        elif name not in _RING and not (name in COMPARISONS and size.positive and literal and other <= 0):
            # Where a − b or the remainder is the same at several sizes, that polynomial is constant.
            size.size_uses.append(a - b if name in COMPARISONS else a % b)
        result: Any = function(a, b)
        if type(other) is not int or name not in (*_RING, "floordiv"):
            return result
        return Size(
            result, size.size_uses, positive=size.positive and literal and other > 0 and name == "mul"
        )

    return method


def _unary(name: str) -> Callable[..., Any]:
    return lambda size, *args: getattr(size.seen(), name)(*args)


_RING, COMPARISONS = ("add", "sub", "mul"), ("eq", "ne", "lt", "le", "gt", "ge")
for _name in (*_RING, "floordiv", "mod", "truediv", "pow", "divmod", "lshift", "rshift", "and", "or", "xor"):
    setattr(Size, f"__{_name}__", _binary(_name, False))
    setattr(Size, f"__r{_name}__", _binary(_name, True))
for _name in COMPARISONS:
    setattr(Size, f"__{_name}__", _binary(_name, False))
for _name in ("index", "int", "float", "bool", "hash", "repr", "str", "format", "abs", "neg", "round"):
    setattr(Size, f"__{_name}__", _unary(f"__{_name}__"))


def plain(value: Any) -> Any:
    """With an int for each Size."""
    return mapped(lambda size: size.passed(), value, Size)


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder, sizes: bool) -> None:
        super().__init__()
        self.recorder, self.sizes = recorder, sizes

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder = self.recorder
        given = (args, kwargs or {})
        args, kwargs = plain(given) if self.sizes else given
        if function in _TEXTS and _is_printing(sys._getframe(1)):
            with recorder.paused():
                return function(*args, **kwargs)
        if seen := _tensors_read(function, args, kwargs):
            with recorder.paused():
                recorder.locate()
                how = "str" if function in _TEXTS else _READS.get(function, function.__name__)
                for tensor in map(torch.func.debug_unwrap, seen):
                    recorder.pin(tensor, how, function is _T.__bool__)
                if function in _READS or function in _TEXTS:
                    result = function(*args, **kwargs)
                    if function in SHARES:
                        recorder.show(args[0])
                    return result
        elif function in (_T.__getitem__, _T.__setitem__):
            self._slicing(args[0], args[1])
        recorder.depth += 1
        try:
            result = function(*args, **kwargs)
        finally:
            recorder.depth -= 1
        if function in WHOLE and "out" not in kwargs:
            self._note_whole(result, *WHOLE[function](*args, **kwargs))
        elif function in _MEASURES:
            recorder.size_uses.append(result)
        elif self.sizes:
            return self._sized(function, given, result, sys._getframe(1).f_code)
        return result

    def _slicing(self, x: Any, index: Any) -> None:
        """A slice that reaches past an axis's end is dropped before the dispatcher sees it."""
        self.recorder.size_uses += [x.shape[axis] - stop for axis, stop in slice_stops(x.shape, index)]

    def _sized(self, function: Any, given: Any, result: Any, caller: CodeType) -> Any:
        """The result, with its sizes watched. Notes those that reach Python in another way."""
        size_uses = self.recorder.size_uses
        if function in SIZES and not caller.co_filename.startswith(_TORCH):
            if _may_test_type(caller):
                size_uses.append(result)
            elif isinstance(result, int):
                return Size(result, size_uses)
            else:
                return torch.Size([Size(size, size_uses) for size in result])
        elif function in _MAY_COPY:
            self.recorder.pair(tensors_in(given)[0], result)
        elif function in _HOLDS_SIZES:
            size_uses += [tensor.shape for tensor in tensors_in(given)]
        elif isinstance(result, int | float) and function not in SIZES:  # as from torch.sym_max
            size_uses += [size.value for size in flattened(given, Size)]
        return result

    def _note_whole(self, result: Any, op: Any, args: tuple[Any, ...]) -> None:
        """The steps that PyTorch made of it are then needed only by gradients. Autocast's are kept."""
        recorder = self.recorder
        if all(tensor.dtype == result.dtype for tensor in tensors_in(args)):
            with recorder.paused():
                given = mapped(recorder.read, args, torch.Tensor)
                recorder.assign(result, recorder.program.add(op, *given, shape=result.shape))


def _tensors_read(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors whose elements a function may read without calling an operator."""
    if function in _CONSTRUCTORS:
        return tensors_in([part for part in (*args, *kwargs.values()) if isinstance(part, list | tuple)])
    if function in (torch.tensor_split, _T.tensor_split):
        return tensors_in((args[1:], {name: part for name, part in kwargs.items() if name != "input"}))
    return [args[0]] if function in _READS or function in _TEXTS else []


def _is_printing(frame: Any) -> bool:
    """Whether a call of print or of a logger is under way, so that a text decides nothing."""
    while frame is not None and frame.f_code is not Arguments.passed_to.__code__:
        if frame.f_code.co_filename == logging.__file__ or frame.f_lasti in _within_print(frame.f_code):
            return True
        frame = frame.f_back
    return False


@lru_cache(256)
def _within_print(code: CodeType) -> frozenset[int]:
    """The offsets from each mention of print, or of a logger's method, to the end of its statement."""
    found, start = set[int](), None
    for step in dis.get_instructions(code):
        if step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST" and step.argval in _PRINTERS:
            start = step.offset
        elif start is not None and step.opname == "POP_TOP":
            found.update(range(start, step.offset))
        if step.opname.startswith(("POP_", "STORE_", "RETURN_")):
            start = None
    return frozenset(found)


@lru_cache(256)
def _may_test_type(code: CodeType) -> bool:
    """`type(n) is int` is the one test that a Size cannot pass, or notice."""
    return {"type", "int"} <= {s.argval for s in dis.get_instructions(code) if s.opname == "LOAD_GLOBAL"}


def slice_stops(shape: tuple[int, ...], index: Any) -> list[tuple[int, int]]:
    """The axis and the stop of each slice that has one."""

    def axes(part: Any) -> int:
        if part is None or part is Ellipsis or isinstance(part, bool):
            return 0
        return int(part.ndim) if str(getattr(part, "dtype", "")).endswith("bool") else 1

    parts = index if isinstance(index, tuple) else (index,)
    axis, found = 0, []
    for part in parts:
        if isinstance(part, slice) and isinstance(part.stop, int) and axis < len(shape):
            found.append((axis, part.stop))
        axis += len(shape) - sum(map(axes, parts)) if part is Ellipsis else axes(part)
    return found
