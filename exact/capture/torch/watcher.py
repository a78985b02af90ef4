"""Sees what passes from tensors to Python without the dispatcher: their elements, and their sizes.

A size that Python only adds, multiplies or hands back to PyTorch decides nothing. Any other use is noted,
so two runs at different sizes that note the same have taken the path that every size takes.
"""

import operator
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from exact.capture.torch.aten.private import tree_map_only
from exact.capture.torch.dispatch import tensors_in
from exact.capture.torch.recorder import Recorder
from exact.capture.torch.whole import WHOLE

_T = torch.Tensor
_READS = {
    **dict.fromkeys((_T.item, _T.__bool__, _T.__float__, _T.__int__, _T.__index__, _T.__complex__), "item"),
    _T.numpy: "numpy",
    _T.tolist: "tolist",
    _T.__array__: "NumPy",
    _T.__dlpack__: "DLPack",
}
_CONSTRUCTORS = (torch.tensor, torch.as_tensor, torch.asarray, _T.new_tensor, _T.new)
"""They read the tensors in a list as numbers."""
_SIZES = (_T.size, _T.shape.__get__, _T.numel, _T.nelement, torch.numel)
_MEASURES = (_T.__len__, _T.stride, _T.storage_offset, _T.nbytes.__get__)
_TORCH = os.path.dirname(torch.__file__) + os.sep


class Size(torch.SymInt):  # type: ignore[misc]
    """A size that notes how it is used. PyTorch's functions accept a SymInt without asking for its value."""

    def __init__(self, value: int, looked: list[object], positive: bool = True) -> None:
        self.value, self.looked = value, looked
        self.positive = positive and value > 0
        """Whether it is above 0 at every size."""

    __class__ = int  # type: ignore[assignment]

    def seen(self) -> int:
        self.looked.append(self.value)
        return self.value


def _binary(name: str, reflected: bool) -> Callable[[Size, Any], Any]:
    function = getattr(operator, f"__{name}__", divmod)

    def method(size: Size, other: Any) -> Any:
        if isinstance(other, torch.Tensor):
            return NotImplemented
        literal, other = type(other) is int, plain(other)
        a, b = (other, size.value) if reflected else (size.value, other)
        if type(other) is not int or name not in (*_RING, *_ORDER, "floordiv", "mod"):
            size.looked.append((size.value, other if type(other) is int else None))
        elif name not in _RING and not (name in _ORDER and size.positive and literal and other <= 0):
            # Where a − b or the remainder is the same at several sizes, that polynomial is constant.
            size.looked.append(a - b if name in _ORDER else a % b)
        result: Any = function(a, b)
        if type(other) is not int or name not in (*_RING, "floordiv"):
            return result
        return Size(result, size.looked, positive=size.positive and literal and other > 0 and name == "mul")

    return method


def _unary(name: str) -> Callable[..., Any]:
    return lambda size, *args: getattr(size.seen(), name)(*args)


_RING, _ORDER = ("add", "sub", "mul"), ("eq", "ne", "lt", "le", "gt", "ge")
for _name in (*_RING, "floordiv", "mod", "truediv", "pow", "divmod", "lshift", "rshift", "and", "or", "xor"):
    setattr(Size, f"__{_name}__", _binary(_name, False))
    setattr(Size, f"__r{_name}__", _binary(_name, True))
for _name in _ORDER:
    setattr(Size, f"__{_name}__", _binary(_name, False))
for _name in ("index", "int", "float", "bool", "hash", "repr", "str", "format", "abs", "neg", "round"):
    setattr(Size, f"__{_name}__", _unary(f"__{_name}__"))


def plain(value: Any) -> Any:
    """With an int for each Size."""
    kind = type(value)
    if kind is Size:
        return value.value
    if kind is slice:
        return slice(*plain((value.start, value.stop, value.step)))
    if kind is dict:
        return {key: plain(part) for key, part in value.items()}
    return kind(list(map(plain, value))) if kind in (tuple, list, torch.Size) else value


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder, sizes: bool) -> None:
        super().__init__()
        self.recorder, self.sizes = recorder, sizes

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder = self.recorder
        args, kwargs = plain((args, kwargs or {})) if self.sizes else (args, kwargs or {})
        if seen := _tensors_read(function, args, kwargs):
            with recorder.paused():
                recorder.locate()
                for tensor in seen:
                    recorder.pin(tensor, _READS.get(function, function.__name__), function is _T.__bool__)
                if function in _READS:
                    return function(*args, **kwargs)
        elif function in (_T.__getitem__, _T.__setitem__):
            recorder.looked += _sizes_sliced(args[0].shape, args[1])
        recorder.depth += 1
        try:
            result = function(*args, **kwargs)
        finally:
            recorder.depth -= 1
        if function in WHOLE and "out" not in kwargs:
            self._note_whole(result, *WHOLE[function](*args, **kwargs))
        elif function in _MEASURES:
            recorder.looked.append(result)
        elif self.sizes and function in _SIZES and not sys._getframe(1).f_code.co_filename.startswith(_TORCH):
            if isinstance(result, int):
                return Size(result, recorder.looked)
            return torch.Size([Size(size, recorder.looked) for size in result])
        return result

    def _note_whole(self, result: Any, op: Any, args: tuple[Any, ...]) -> None:
        """The steps that PyTorch made of it are then needed only by gradients. Autocast's are kept."""
        recorder = self.recorder
        if all(tensor.dtype == result.dtype for tensor in tensors_in(args)):
            with recorder.paused():
                given = tree_map_only(torch.Tensor, recorder.read, args)
                recorder.assign(result, recorder.program.add(op, *given, shape=result.shape))


def _tensors_read(function: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The tensors whose elements a function may read without calling an operator."""
    if function in _CONSTRUCTORS:
        return tensors_in([part for part in (*args, *kwargs.values()) if isinstance(part, list | tuple)])
    if function in (torch.tensor_split, _T.tensor_split):
        return tensors_in((args[1:], {name: part for name, part in kwargs.items() if name != "input"}))
    return [args[0]] if function in _READS else []


def _sizes_sliced(shape: tuple[int, ...], index: Any) -> list[object]:
    """A slice that reaches past an axis's end is dropped before the dispatcher sees it."""

    def axes(part: Any) -> int:
        if part is None or part is Ellipsis or isinstance(part, bool):
            return 0
        return int(part.ndim) if str(getattr(part, "dtype", "")).endswith("bool") else 1

    parts = index if isinstance(index, tuple) else (index,)
    axis, found = 0, list[object]()
    for part in parts:
        if isinstance(part, slice) and isinstance(part.stop, int) and axis < len(shape):
            found.append(shape[axis] - part.stop)
        axis += len(shape) - sum(map(axes, parts)) if part is Ellipsis else axes(part)
    return found
