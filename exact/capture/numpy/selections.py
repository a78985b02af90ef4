"""`x[mask]`, where the mask depends on the inputs, and so does the result's size.

It is held as the mask and a whole array. Elementwise steps, a sum and a write back through the same mask
work on that array, and need no guard. Any other use pins the mask.
"""

import sys
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from exact.capture.numpy.trace import dtype_of, is_bool, is_fixed, is_selection, is_traced, shape_of
from exact.capture.numpy.tracer import Tracer
from exact.rational.reading import is_float


def selecting(t: Tracer, name: str, function: Callable[..., Any], out: Any, args: Any) -> Any:
    """The result of a call that makes a selection or takes one, or else None."""
    chosen = [x._selected for x in args if is_selection(x)]
    if name == "getitem" and not chosen and is_mask_of(*args):
        return _selection(t, out, args[1].copy(), args[0].copy())
    if not chosen or not is_float(dtype_of(out)):
        return None
    mask = chosen[0][0]
    if name == "sum" and len(args) == 1:
        return np.where(mask, chosen[0][1], 0).sum()
    ufunc = getattr(np, name, None) or getattr(sys.modules.get("scipy.special"), name, None)
    wholes = [whole_of(t, x, mask) for x in args]
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and all(x is not None for x in wholes):
        return _selection(t, out, mask, t.call(name, function, wholes, {}))
    return None


def is_mask_of(a: Any, index: Any) -> bool:
    return (
        is_traced(index) and is_bool(index) and not is_fixed(index) and shape_of(index) == shape_of(a) != ()
    )


def whole_of(t: Tracer, x: Any, mask: Any) -> Any:
    """What x is selected from by this mask; or x, if it is a scalar; or else None."""
    if is_selection(x):
        return x._selected[1] if _is_same(t, t.name(x._selected[0]), t.name(mask)) else None
    return None if isinstance(x, list | tuple) or shape_of(x) else x


def _selection(t: Tracer, out: Any, mask: Any, whole: Any) -> Any:
    x = t.wrap(out, "")
    x._selected = mask, whole
    return x


def _is_same(t: Tracer, a: str, b: str, depth: int = 6) -> bool:
    """Whether two values are computed alike, as `x < 0` is each time that it is written."""
    if a == b:
        return True
    x, y = (cast(Any, t.draft.constants.get(name)) for name in (a, b))
    if x is not None or y is not None:
        return isinstance(x, np.ndarray) and x.dtype == getattr(y, "dtype", None) and np.array_equal(x, y)
    m, n = (next((node for node in reversed(t.draft.nodes) if node.outputs == (v,)), None) for v in (a, b))
    if not (depth and m and n):
        return False
    alike = (m.op, m.attributes, len(m.inputs)) == (n.op, n.attributes, len(n.inputs))
    return alike and all(_is_same(t, x, y, depth - 1) for x, y in zip(m.inputs, n.inputs, strict=True))
