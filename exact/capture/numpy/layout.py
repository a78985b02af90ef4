"""The rules for functions that make arrays, move elements or write in place.

Most need no rule of their own: run on arrays that hold their own places, they say what to gather.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from exact.capture.numpy.computing import INTEGER, Rule
from exact.capture.numpy.selections import is_mask_of, selecting, whole_of
from exact.capture.numpy.trace import NUMBERS, dtype_of, is_bool, is_fixed, is_traced, shape_of
from exact.capture.numpy.tracer import Tracer
from exact.rational.reading import is_float

_MOVES = {
    "arrange", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "column_stack", "delete",
    "diag", "diagflat", "diagonal", "dsplit", "dstack", "flip", "fliplr", "flipud", "getitem", "hsplit",
    "hstack", "lib.sliding_window_view", "matrix_transpose", "pad", "ravel", "repeat", "reshape", "roll",
    "rollaxis", "rot90", "take", "take_along_axis", "tile", "tril", "triu", "unstack", "vsplit", "vstack",
}  # fmt: skip
"""Their first argument has the elements. They may add zeros."""
_END = np.iinfo(np.int64).max


def _move(t: Tracer, name: str, function: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
    if name not in _MOVES or not args or (name == "pad" and not _pads_by_moving(*args[2:], **options)):
        return NotImplemented
    parts: list[Any] = []

    def numbered(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return list(map(numbered, x))
        start = 1 + sum(np.size(part._example) for part in parts)
        parts.append(x := t.lift(x))
        t.pin_shape(x)
        places = np.empty_like(np.asarray(x._example), np.int64)  # in the same order in memory
        places[...] = np.arange(start, start + places.size).reshape(places.shape)
        return places

    if "dtype" in options:
        return NotImplemented
    found = function(numbered(args[0]), *t.plain(args[1:]), **t.plain(options))
    dtype = np.result_type(*map(dtype_of, parts))
    flat = [t.node("Reshape", t.cast(x, dtype), [-1]) for x in (np.zeros(1, dtype), *parts)]
    pool = t.node("Concat", *flat, axis=0)
    if isinstance(found, list | tuple):
        return [t.node("Gather", pool, t.cast(places, INTEGER)) for places in found]
    return t.node("Gather", pool, t.cast(found, INTEGER))


def _pads_by_moving(mode: Any = "constant", *, pad_width: Any = None, **others: Any) -> bool:
    return not others and mode in ("constant", "edge", "reflect", "symmetric", "wrap")


def _pad(t: Tracer, out: Any, a: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any) -> Any:
    if shape_of(constant_values := t.lift(constant_values)):
        return NotImplemented
    inside = np.pad(np.ones(shape_of(a), bool), t.plain(pad_width))
    return np.where(inside, np.pad(a, pad_width), constant_values.astype(out.dtype))


def _size(t: Tracer, n: Any) -> Any:
    """A size of an array stays traced. Any other integer is read, since it decides a shape."""
    return n if is_traced(n) and type(n._example) is int else t.plain(n)


def _sizes(t: Tracer, shape: Any) -> list[Any]:
    if not isinstance(shape, list | tuple):
        shape = _size(t, shape)
        shape = [shape] if is_traced(shape) else np.ravel(shape).tolist()
    return [_size(t, n) for n in shape]


def _reshape(t: Tracer, out: Any, a: Any, shape: Any = -1, order: str = "C") -> Any:
    if order != "C":
        return NotImplemented
    return t.node("Reshape", a, _sizes(t, shape) if t.sizes else np.shape(out), allowzero=1)


def _transpose(t: Tracer, out: Any, a: Any, axes: Any = None) -> str:
    ndim = len(shape_of(a))
    order = range(ndim)[::-1] if axes is None else axes
    return t.node("Transpose", a, perm=normalize_axis_tuple(order, ndim))


def _permuting(function: Callable[..., Any]) -> Rule:
    def rule(t: Tracer, out: Any, a: Any, *args: Any, **options: Any) -> str:
        axes = np.empty(range(len(shape_of(a))))  # axis i has size i, so it holds nothing
        return _transpose(t, out, a, function(axes, *t.plain(args), **t.plain(options)).shape)

    return rule


def _squeeze(t: Tracer, out: Any, a: Any, axis: Any = None) -> str:
    if axis is None:
        axis = [i for i, n in enumerate(a.shape) if n == 1]
    return t.node("Squeeze", a, normalize_axis_tuple(axis, a.ndim))


def _concatenate(t: Tracer, out: Any, arrays: Any, axis: Any = 0) -> str:
    parts = [np.ravel(x) if axis is None else x for x in map(t.lift, arrays)]
    return t.node("Concat", *(t.cast(x, out.dtype) for x in parts), axis=t.plain(axis) or 0)


def _rejoined(t: Tracer, out: Any, arrays: Any, axis: int) -> Any:
    fits = all(len(shape_of(t.lift(x))) == out.ndim for x in arrays)
    return _concatenate(t, out, arrays, axis) if fits else NotImplemented


def _stack(t: Tracer, out: Any, arrays: Any, axis: Any = 0) -> str:
    parts = (t.node("Unsqueeze", t.cast(t.lift(x), out.dtype), [t.plain(axis)]) for x in arrays)
    return t.node("Concat", *parts, axis=t.plain(axis))


def _split(t: Tracer, out: Any, a: Any, parts: Any, axis: int = 0) -> Any:
    if type(parts) is int:
        parts = [a.shape[axis] // parts * i for i in range(1, parts)]
    lead = (slice(None),) * normalize_axis_index(axis, len(shape_of(a)))
    cuts = [None, *_sizes(t, parts), None]
    return [a[(*lead, slice(*cuts[i : i + 2]))] for i in range(len(out))]


def _broadcast_arrays(t: Tracer, out: Any, *arrays: Any) -> list[str]:
    found = [t.name(x) for x in map(t.lift, arrays)]
    for shape in [t.shape(t.lift(x)) for x in arrays]:
        found = [t.node("Expand", name, shape) for name in found]
    return found


def _triangle(upper: int) -> Rule:
    def rule(t: Tracer, out: Any, m: Any, k: Any = 0) -> Any:
        if len(shape_of(m)) < 2:
            return NotImplemented
        return t.node("Trilu", t.lift(m), [_size(t, k)], upper=upper)

    return rule


def _is_integers(x: Any) -> bool:
    has_dtype = is_traced(x) or isinstance(x, np.ndarray | np.generic)
    return dtype_of(x).kind in "iu" if has_dtype else type(x) is int


def _getitem(t: Tracer, out: Any, a: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if parts and all(map(_is_integers, parts)) and any(map(shape_of, parts)):
        if len(parts) == 1:
            return t.node("Gather", t.lift(a), t.cast(parts[0], INTEGER))
        rows = np.stack(np.broadcast_arrays(*map(t.lift, parts)), -1)
        return t.node("GatherND", t.lift(a), t.cast(rows, INTEGER))
    name, axis = t.name(t.lift(a)), 0
    for part in parts:
        if part is None:
            name, axis = t.node("Unsqueeze", name, [axis]), axis + 1
        elif part is Ellipsis:
            axis += len(shape_of(a)) - sum(other is not None for other in parts) + 1
        elif _is_integers(part) and not shape_of(part):
            name = t.node("Gather", name, t.cast(part, INTEGER), axis=axis)
        elif not isinstance(part, slice):
            return NotImplemented
        else:
            step = t.plain(part.step) or 1
            if step < 0 and part.start is not None:  # Slice moves a start from before the beginning to it
                return NotImplemented
            first, last = (0, _END) if step > 0 else (-1, -_END)
            start = first if part.start is None else _size(t, part.start)
            stop = last if part.stop is None else _size(t, part.stop)
            if not _is_whole(part):
                name = t.node("Slice", name, [start], [stop], [axis], [step])
            axis += 1
    return name


def _is_whole(part: Any) -> bool:
    return part is Ellipsis or (isinstance(part, slice) and part.start is part.stop is part.step is None)


def _take(t: Tracer, out: Any, a: Any, indices: Any, axis: Any = None) -> str:
    source = np.ravel(t.lift(a)) if axis is None else t.lift(a)
    return t.node("Gather", source, t.cast(t.lift(indices), INTEGER), axis=t.plain(axis) or 0)


def _take_along_axis(t: Tracer, out: Any, arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None or np.delete(shape_of(arr), axis).tolist() != np.delete(shape_of(indices), axis).tolist():
        return NotImplemented
    return t.node("GatherElements", t.lift(arr), t.cast(indices, INTEGER), axis=axis)


def _setitem(t: Tracer, a: Any, index: Any, values: Any) -> None:
    if all(map(_is_whole, index if isinstance(index, tuple) else (index,))):
        t.write(a, None, values)
    elif is_mask_of(a, index) and (whole := whole_of(t, values, index)) is not None:
        t.write(a, None, np.where(index, t.lift(whole).astype(dtype_of(a)), a))
    elif is_traced(index) and is_bool(index) and not shape_of(values):
        mask = index[(..., *[None] * (a.ndim - index.ndim))]
        t.write(a, None, np.where(mask, t.lift(values).astype(dtype_of(a)), a))
    else:
        t.write(a, (*np.index_exp[t.plain(index)],), values)


def _at(t: Tracer, ufunc: np.ufunc, a: Any, index: Any, values: Any = None) -> None:
    how = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}.get(ufunc.__name__)
    if not (how and is_traced(a) and is_float(dtype_of(a))):
        t.refuse(f"calls {ufunc.__name__}.at in a way that has no rule")
    t.write(a, np.index_exp[t.plain(index)], values := t.lift(values), how)
    ufunc.at(a._example, t.plain(index), values._example)


def _converted(t: Tracer, out: Any, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> str:
    return t.cast(t.lift(a), dtype_of(out))


def _full(t: Tracer, out: Any, shape: Any, fill_value: Any, dtype: Any = None) -> str:
    value = t.cast(fill_value if type(fill_value) in NUMBERS else t.lift(fill_value), out.dtype, store=True)
    return t.node("Expand", value, shape if isinstance(shape, str) else _sizes(t, shape))


def _full_like(t: Tracer, out: Any, a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> str:
    return _full(t, out, t.shape(t.lift(a)) if shape is None else shape, fill_value)


def _filled(full: Rule, number: float) -> Rule:
    def rule(t: Tracer, out: Any, *args: Any, dtype: Any = None, order: Any = None, **options: Any) -> Any:
        out[...] = value = number if is_float(out.dtype) or number == number else 0
        return full(t, out, *args[:1], fill_value=value, **options)

    return rule


def _arange(t: Tracer, out: Any, *ends: Any, dtype: Any = None) -> Any:
    if not all(type(n._example if is_traced(n) else n) is int for n in ends) or all(map(is_fixed, ends)):
        t.plain(ends)
        return t.lift(out)
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    return t.converted(t.node("Range", *(t.cast(n, INTEGER) for n in (start, stop, step))), out.dtype)


def _constant(t: Tracer, out: Any, *args: Any, **options: Any) -> Any:
    t.plain((args, options))
    return t.lift(out)


_FILLS = {"zeros": 0, "ones": 1, "empty": np.nan}
"""An element that was never written has no value."""

# fmt: off
MAKERS: dict[str, Rule] = {
    **{name: _filled(_full, number) for name, number in _FILLS.items()},
    **{f"{name}_like": _filled(_full_like, number) for name, number in _FILLS.items()},
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray", "copy"), _converted),
    **dict.fromkeys(("eye", "identity", "tri"), _constant),
    "full": _full, "full_like": _full_like, "arange": _arange,
    "tril": _triangle(0), "triu": _triangle(1),
}
"""Their results are traced even if no argument is, so that the code can write into them."""

RULES: dict[str, Rule] = {
    **MAKERS,
    "move": _move, "getitem": _getitem, "setitem": _setitem, "at": _at, "selecting": selecting,
    "astype": _converted,
    "reshape": _reshape, "ravel": lambda t, out, a, order="C": _reshape(t, out, a, -1, order),
    "transpose": _transpose, "swapaxes": _permuting(np.swapaxes), "moveaxis": _permuting(np.moveaxis),
    "expand_dims": lambda t, out, a, axis: t.node("Unsqueeze", a, np.ravel(t.plain(axis))),
    "squeeze": _squeeze,
    "broadcast_to": lambda t, out, array, shape: t.node("Expand", t.lift(array), _sizes(t, shape)),
    "broadcast_arrays": _broadcast_arrays, "pad": _pad, "take": _take, "take_along_axis": _take_along_axis,
    "concatenate": _concatenate, "stack": _stack, "split": _split,
    "hstack": lambda t, out, tup: _rejoined(t, out, tup, int(out.ndim > 1)),
    "vstack": lambda t, out, tup: _rejoined(t, out, tup, 0),
    "append": lambda t, out, arr, values, axis=None: _concatenate(t, out, (arr, values), axis),
}
# fmt: on
