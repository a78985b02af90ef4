"""The rules for NumPy's and SciPy's functions that compute. Operands are cast as NumPy promotes them."""

import math
import string
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from exact.capture.numpy.trace import NUMBERS, dtype_of, is_bool, is_traced, shape_of
from exact.capture.numpy.tracer import Tracer, example_of
from exact.functions import FUNCTIONS
from exact.rational.reading import is_float

Rule: TypeAlias = Callable[..., Any]
INTEGER = np.dtype(np.int64)


def _operands(t: Tracer, dtype: np.dtype[Any], *xs: Any) -> list[str]:
    return [t.cast(x if type(x) in NUMBERS else t.lift(x), dtype) for x in xs]


def _computed(t: Tracer, out: Any, op: str, xs: Any, *more: Any, **attributes: Any) -> str:
    """In the result's dtype. NumPy's sums and products of truth values say whether the count is above 0."""
    names = _operands(t, dtype := dtype_of(out), *xs)
    if dtype.kind != "b":
        return t.node(op, *names, *more, **attributes)
    counts = (t.converted(name, INTEGER) for name in names)
    return t.converted(t.node(op, *counts, *more, **attributes), dtype)


def _node(op: str, on_bools: str = "", **attributes: Any) -> Rule:
    def rule(t: Tracer, out: Any, *xs: Any, dtype: Any = None) -> str:
        if on_bools and is_bool(out):
            return t.node(on_bools, *_operands(t, dtype_of(out), *xs))
        return _computed(t, out, op, xs, **attributes)

    return rule


def _comparison(op: str, negated: bool = False) -> Rule:
    def rule(t: Tracer, out: Any, *xs: Any) -> str:
        examples = (example_of(x) for x in xs)
        dtype = np.result_type(*(x if type(x) in NUMBERS else np.asarray(x) for x in examples))
        # A Python integer may lie outside a narrow dtype, and is still compared by its value.
        name = t.node(op, *_operands(t, dtype if is_float(dtype) or dtype == np.uint64 else INTEGER, *xs))
        return t.node("Not", name) if negated else name

    return rule


def _formula(body: Callable[..., Any]) -> Rule:
    """The body is NumPy code on the operands, in the result's dtype."""

    def rule(t: Tracer, out: Any, *xs: Any, dtype: Any = None) -> Any:
        operands = (_array(t, x) for x in xs)
        return body(*(x if type(x) in NUMBERS else x.astype(dtype_of(out)) for x in operands))

    return rule


def _array(t: Tracer, x: Any) -> Any:
    """A traced Python number has none of an array's methods, so it becomes an array."""
    if is_traced(x) and type(x._example) in NUMBERS:
        return t.wrap(np.asarray(x._example), t.name(x), x._fixed)
    return x if type(x) in NUMBERS else t.lift(x)


def _ignoring_nan(join: np.ufunc) -> Rule:
    return _formula(lambda a, b: join(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)))


def _floor_divide(t: Tracer, out: Any, a: Any, b: Any) -> str:
    if np.isinf(example_of(b)).any():
        t.refuse("divides by an infinity with //, which gives 0 or −1; divide by a finite number")
    if is_float(dtype_of(out)):
        return t.node("Floor", _computed(t, out, "Div", (a, b)))
    x, y = _operands(t, dtype_of(out), a, b)
    # Div truncates, which is one too high where the two remainders differ. x − x mod y could wrap.
    rounded_up = t.node("Not", t.node("Equal", t.node("Mod", x, y), t.node("Mod", x, y, fmod=1)))
    return t.node("Sub", t.node("Div", x, y), t.converted(rounded_up, dtype_of(out)))


def _reciprocal(t: Tracer, out: Any, x: Any) -> Any:
    return _computed(t, out, "Reciprocal", [x]) if is_float(dtype_of(out)) else NotImplemented


def _round(t: Tracer, out: Any, a: Any, decimals: Any = 0) -> Any:
    if (decimals := t.plain(decimals)) < 0:
        return NotImplemented
    if not is_float(dtype_of(a)):
        return a
    return np.rint(a * 10**decimals) / 10**decimals if decimals else np.rint(a)


def _where(t: Tracer, out: Any, condition: Any, yes: Any, no: Any) -> str:
    return t.node("Where", *_operands(t, np.dtype(bool), condition), *_operands(t, dtype_of(out), yes, no))


def _clip(
    t: Tracer, out: Any, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    (name,) = _operands(t, dtype_of(out), a)
    for op, limit in (("Max", a_min), ("Max", min), ("Min", a_max), ("Min", max)):
        if type(limit) is int and dtype_of(out).kind in "iu":
            limit = int(np.clip(limit, np.iinfo(out.dtype).min, np.iinfo(out.dtype).max))
        name = name if limit is None else t.node(op, name, *_operands(t, dtype_of(out), limit))
    return name


def _axes(t: Tracer, a: Any, axis: Any) -> tuple[int, ...]:
    ndim = len(shape_of(a))
    return tuple(range(ndim)) if axis is None or not ndim else normalize_axis_tuple(t.plain(axis), ndim)


def _reduction(op: str, default: int | None = None) -> Rule:
    def rule(
        t: Tracer, out: Any, a: Any, axis: Any = default, dtype: Any = None, *, keepdims: bool = False
    ) -> Any:
        if op == "ReduceMean" and not is_float(dtype_of(out)):
            return NotImplemented
        how = {"keepdims": int(keepdims), "noop_with_empty_axes": 1}
        if op in ("ReduceMax", "ReduceMin"):
            return t.node(op, *_operands(t, dtype_of(out), a), _axes(t, a, axis), **how)
        return _computed(t, out, op, [a], _axes(t, a, axis), **how)

    return rule


def _extreme(op: str, join: np.ufunc) -> Rule:
    def rule(
        t: Tracer, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None
    ) -> Any:
        found = t.wrap(out, _reduction(op)(t, out, a, axis, keepdims=keepdims))
        return found if initial is None else join(found, initial)

    return rule


def _cumulative(op: str, default: int | None = None) -> Rule:
    def rule(t: Tracer, out: Any, a: Any, axis: Any = default, dtype: Any = None) -> str:
        return _computed(t, out, op, [np.ravel(a) if axis is None else a], [t.plain(axis) or 0])

    return rule


def _running(join: np.ufunc) -> Rule:
    def rule(t: Tracer, out: Any, a: Any, axis: int = 0) -> Any:
        found = list(np.moveaxis(a, axis, 0))
        for i in range(1, len(found)):
            found[i] = join(found[i - 1], found[i])
        return np.stack(found, axis)

    return rule


def _arg_extreme(op: str) -> Rule:
    def rule(t: Tracer, out: Any, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        if axis is None:
            return t.node("Reshape", t.node(op, np.ravel(a)), np.shape(out))
        return t.node(op, a, axis=t.plain(axis), keepdims=int(keepdims))

    return rule


def _sorted(result: int) -> Rule:
    def rule(t: Tracer, out: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        a, axis = (np.ravel(a), 0) if axis is None else (a, t.plain(axis))
        if result == 1 and out.size and (stable or str(kind).lower() in ("stable", "mergesort")):
            return np.moveaxis(_stable_order(np.moveaxis(a, axis, -1)), -1, axis)
        names = [t.draft.name(role) for role in ("sorted", "order")]
        t.node("TopK", a, [a.shape[axis]], outputs=names, axis=axis, largest=0)
        return names[result]

    return rule


def _stable_order(rows: Any) -> Any:
    """A check lets TopK take equal elements in any order, so each run of them is put in order again."""
    order, count = np.argsort(rows), rows.shape[-1]
    values = np.take_along_axis(rows, order, -1)
    before = np.concatenate([values[..., :1], values[..., :-1]], -1)
    starts = (values != before) & ((values == values) | (before == before))  # NaNs tie too
    return np.sort(np.cumsum(starts, -1) * count + order) % count


def _var(
    t: Tracer, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    if not is_float(dtype_of(out)):
        return NotImplemented
    a = a.astype(dtype_of(out))
    squares = np.square(a - a.mean(axis, keepdims=True))
    if not is_traced(ddof) and not ddof:
        return squares.mean(axis, keepdims=keepdims)
    count = math.prod(a.shape[i] for i in _axes(t, a, axis))
    return squares.sum(axis, keepdims=keepdims) / (count - ddof if is_traced(count) else max(count - ddof, 0))


def _std(
    t: Tracer, out: Any, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False
) -> Any:
    variance = _var(t, out, a, axis, ddof=ddof, keepdims=keepdims)
    return variance if variance is NotImplemented else np.sqrt(variance)


def _average(
    t: Tracer, out: Any, a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False
) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if not isinstance(axis, int | None):
        return NotImplemented
    a, w = (t.lift(x).astype(dtype_of(out)) for x in (a, weights))
    w = w if w.ndim == a.ndim else np.moveaxis(w[(..., *[None] * (a.ndim - 1))], 0, axis or 0)
    return (a * w).sum(axis, keepdims=keepdims) / w.sum(axis, keepdims=keepdims)


def _norm(t: Tracer, out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    orders: dict[Any, str] = {None: "ReduceL2", "fro": "ReduceL2"}
    if len(_axes(t, x, axis)) == 1:
        orders |= {1: "ReduceL1", 2: "ReduceL2"}
        if ord == np.inf:
            return abs(x.astype(dtype_of(out))).max(axis, keepdims=keepdims)
    return _reduction(orders[ord])(t, out, x, axis, keepdims=keepdims) if ord in orders else NotImplemented


def _log_sum_exp(t: Tracer, out: Any, a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    if b is None:
        return _reduction("ReduceLogSumExp")(t, out, a, axis, keepdims=keepdims)
    return np.log(np.sum(b * np.exp(t.lift(a)), axis, keepdims=keepdims))


def _softmax(op: str) -> Rule:
    def rule(t: Tracer, out: Any, x: Any, axis: Any = None) -> Any:
        if not is_float(dtype := dtype_of(x := t.lift(x))) and dtype != INTEGER:
            return NotImplemented  # SciPy subtracts the maximum in that dtype, where it may wrap
        if len(axes := _axes(t, x, axis)) == 1:
            return _computed(t, out, op, [x], axis=axes[0])
        shifted = x - x.max(axes, keepdims=True)
        total = np.exp(shifted).sum(axes, keepdims=True)
        return np.exp(shifted) / total if op == "Softmax" else shifted - np.log(total)

    return rule


def _einsum(t: Tracer, out: Any, equation: Any, *xs: Any, optimize: Any = False, dtype: Any = None) -> Any:
    """An optimized one takes its operands a few at a time, in their own dtypes, where a count may wrap."""
    narrow = optimize and not all(is_float(own := dtype_of(t.lift(x))) or own == dtype_of(out) for x in xs)
    if narrow or not isinstance(equation, str):
        return NotImplemented
    return _computed(t, out, "Einsum", xs, equation=equation)


def _tensordot(t: Tracer, out: Any, a: Any, b: Any, axes: Any = 2) -> Any:
    m, n = len(shape_of(a := t.lift(a))), len(shape_of(b := t.lift(b)))
    axes = (range(m - axes, m), range(axes)) if isinstance(axes, int) else axes
    left, right = list(string.ascii_letters[:m]), list(string.ascii_letters[m : m + n])
    for i, j in zip(normalize_axis_tuple(axes[0], m), normalize_axis_tuple(axes[1], n), strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return _einsum(t, out, "{},{}->{}".format(*map("".join, (left, right, kept))), a, b)


def _dot(t: Tracer, out: Any, a: Any, b: Any) -> Any:
    m, n = len(shape_of(a := t.lift(a))), len(shape_of(b := t.lift(b)))
    return np.multiply(a, b) if not m * n else np.matmul(a, b) if n < 3 else np.tensordot(a, b, (-1, -2))


def _kron(a: Any, b: Any) -> Any:
    ndim = max(a.ndim, b.ndim)
    a, b = (x[(None,) * (ndim - x.ndim)] for x in (a, b))
    pairs = a[(slice(None), None) * ndim] * b[(None, slice(None)) * ndim]
    return pairs.reshape([m * n for m, n in zip(a.shape, b.shape, strict=True)])


def _convolve(t: Tracer, out: Any, a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = sorted((np.ravel(t.lift(x)) for x in (a, v)), key=len, reverse=True)
    k = len(v) - 1
    ends = {"full": (k, k), "same": (k - k // 2, k // 2), "valid": (0, 0)}[mode]
    return np.lib.stride_tricks.sliding_window_view(np.pad(a, ends), k + 1) @ v[::-1]


def _correlate(t: Tracer, out: Any, a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = t.lift(a), t.lift(v)
    return np.convolve(a, v[::-1], mode) if len(a) >= len(v) else np.convolve(v, a[::-1], mode)[::-1]


def _diff(t: Tracer, out: Any, a: Any, n: int = 1, axis: int = -1) -> Any:
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if is_bool(a) else a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _nan_to_num(
    t: Tracer, out: Any, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    most = np.finfo(out.dtype).max if is_float(out.dtype) else 0
    ends = np.where(x > 0, most if posinf is None else posinf, -most if neginf is None else neginf)
    return np.where(np.isnan(x), nan, np.where(np.isinf(x), ends, x)) if most else x


def _log_add_exp(t: Tracer, out: Any, a: Any, b: Any) -> Any:
    """log(exp a + exp b), as one step, which takes −∞ too."""
    a, b = np.broadcast_arrays(*(t.lift(x).astype(dtype_of(out)) for x in (a, b)))
    return _log_sum_exp(t, out, np.stack([a, b]), 0)


def _normal_cdf(t: Tracer, out: Any, x: Any) -> str:
    scaled = -_array(t, x).astype(out.dtype) / np.sqrt(t.lift(2).astype(out.dtype))
    return t.node("Div", t.node("Erfc", scaled), t.exactly(2.0))


def _outer(ufunc: np.ufunc) -> Rule:
    return lambda t, out, a, b: ufunc(t.lift(a)[(..., *[None] * len(shape_of(t.lift(b))))], t.lift(b))


_SPELLINGS = {
    "round": "rint",
    "sigmoid": "expit",
    **{f"a{f}": f"arc{f}" for f in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
}

# fmt: off
RULES: dict[str, Rule] = {
    **{_SPELLINGS.get(f.name, f.name): _node(f.operator) for f in FUNCTIONS.values() if f.operator},
    "add": _node("Add", "Or"), "subtract": _node("Sub"), "multiply": _node("Mul", "And"),
    "divide": _node("Div"), "power": _node("Pow"), "float_power": _node("Pow"), "floor_divide": _floor_divide,
    "remainder": _node("Mod"), "fmod": _node("Mod", fmod=1),
    "negative": _node("Neg"), "positive": _node("Identity"), "conjugate": _node("Identity"),
    "absolute": _node("Abs"), "fabs": _node("Abs"), "sign": _node("Sign"), "reciprocal": _reciprocal,
    "maximum": _node("Max", "Or"), "minimum": _node("Min", "And"),
    "square": _formula(lambda x: x * x),
    "fmax": _ignoring_nan(np.maximum), "fmin": _ignoring_nan(np.minimum),
    "hypot": _formula(lambda a, b: np.sqrt(a * a + b * b)),
    "heaviside": _formula(lambda x, tie: np.where(x == 0, tie, x > 0)),
    "logaddexp": _log_add_exp,
    "logaddexp2": _formula(lambda a, b: np.log2(np.exp2(a) + np.exp2(b))),
    "logit": _formula(lambda p: np.log(p / (1 - p))),
    "log_expit": _formula(lambda x: -np.logaddexp(0, -x)),
    "ndtr": _normal_cdf,
    "round": _round, "around": _round, "clip": _clip, "where": _where, "nan_to_num": _nan_to_num,

    "less": _comparison("Less"), "less_equal": _comparison("LessOrEqual"), "equal": _comparison("Equal"),
    "greater": _comparison("Greater"), "greater_equal": _comparison("GreaterOrEqual"),
    "not_equal": _comparison("Equal", True), "isnan": _comparison("IsNaN"), "isinf": _comparison("IsInf"),
    "isfinite": lambda t, out, x: ~(np.isnan(x) | np.isinf(x)),
    "isneginf": lambda t, out, x: x == -np.inf, "isposinf": lambda t, out, x: x == np.inf,
    "logical_and": _node("", "And"), "logical_or": _node("", "Or"),
    "logical_xor": _node("", "Xor"), "logical_not": _node("", "Not"),
    "bitwise_and": _node("BitwiseAnd", "And"), "bitwise_or": _node("BitwiseOr", "Or"),
    "bitwise_xor": _node("BitwiseXor", "Xor"), "invert": _node("BitwiseNot", "Not"),

    "sum": _reduction("ReduceSum"), "prod": _reduction("ReduceProd"), "mean": _reduction("ReduceMean"),
    "max": _extreme("ReduceMax", np.maximum), "amax": _extreme("ReduceMax", np.maximum),
    "min": _extreme("ReduceMin", np.minimum), "amin": _extreme("ReduceMin", np.minimum),
    "any": _reduction("ReduceMax"), "all": _reduction("ReduceMin"),
    "add.reduce": _reduction("ReduceSum", 0), "multiply.reduce": _reduction("ReduceProd", 0),
    "maximum.reduce": _reduction("ReduceMax", 0), "minimum.reduce": _reduction("ReduceMin", 0),
    "logaddexp.reduce": _reduction("ReduceLogSumExp", 0),
    "count_nonzero": lambda t, out, a, axis=None, *, keepdims=False: np.sum(a != 0, axis, keepdims=keepdims),
    "ptp": lambda t, out, a, axis=None: a.max(axis) - a.min(axis),
    "cumsum": _cumulative("CumSum"), "cumprod": _cumulative("CumProd"),
    "add.accumulate": _cumulative("CumSum", 0), "multiply.accumulate": _cumulative("CumProd", 0),
    **{f"{f.__name__}.accumulate": _running(f) for f in (np.maximum, np.minimum, np.logaddexp)},
    "var": _var, "std": _std, "average": _average, "linalg.norm": _norm, "diff": _diff,
    "argmax": _arg_extreme("ArgMax"), "argmin": _arg_extreme("ArgMin"),
    "sort": _sorted(0), "argsort": _sorted(1),
    "logsumexp": _log_sum_exp, "softmax": _softmax("Softmax"), "log_softmax": _softmax("LogSoftmax"),

    "matmul": _node("MatMul"), "einsum": _einsum, "tensordot": _tensordot, "dot": _dot,
    "convolve": _convolve, "correlate": _correlate,
    "kron": _formula(_kron), "vdot": _formula(lambda a, b: np.ravel(a) @ np.ravel(b)),
    "inner": lambda t, out, a, b: np.tensordot(a, b, (-1, -1) if shape_of(a) and shape_of(b) else 0),
    "vecdot": _formula(lambda a, b: (a * b).sum(-1)),
    "outer": _formula(lambda a, b: np.ravel(a)[:, None] * np.ravel(b)),
    **{f"{f.__name__}.outer": _outer(f) for f in (np.add, np.subtract, np.multiply)},
    "trace": lambda t, out, a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1),
}
# fmt: on
