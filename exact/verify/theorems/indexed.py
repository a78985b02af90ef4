"""Runs a graph on arrays with axes of any length. Sizes are polynomials in their names.

A row takes the step, then the inputs, then the attributes by name. An operator with no row must work entry by
entry, or on numeric sizes alone; any other stops the run.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from flint import fmpq

from exact.nets.graph import Graph, Node
from exact.nets.operators.einsum import parsed
from exact.nets.operators.traits import is_real_type
from exact.symbolic import polynomials as poly
from exact.symbolic.arrays import Symbols
from exact.symbolic.polynomials import ONE, Polynomial
from exact.symbolic.reals import Condition, truth
from exact.symbolic.sums import Sums
from exact.symbolic.tensors import Tensor, aligned, ends_of, is_unrolled, joined, unrolled, volume
from exact.verify.theorems.cells import Binding, Step, tensor
from exact.verify.theorems.evaluation import at_node

_ON_SIZES = ("Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Pow", "Sub", "Where")
_MOST_FACTOR, _MOST_POWER = 2**31, 3
"""Past these, a library's int64 would wrap at everyday sizes."""


def run(
    graph: Graph, sums: Sums, inputs: Mapping[str, Tensor], guard: Callable[[Condition, str], None]
) -> list[Tensor]:
    """The outputs. `guard` is given each condition that the code asked about, and what it read."""
    values = {**{name: tensor(sums, value) for name, value in graph.constants.items()}, **inputs}
    types, masks = graph.dtypes, set()
    for node in graph.nodes:
        with at_node(node):
            for condition in values[node.inputs[1]].cells.flat if node.op == "Guard" else ():
                guard(truth(condition), node.attributes.get("reads", "a value"))
            counts = node.op == "ReduceSum" and node.inputs[0] in masks  # such a sum cannot wrap
            step = Step(sums, node, ("", "int64") if counts else tuple(types.get(n, "") for n in node.inputs))
            found = _results(step, *(values.get(name) for name in node.inputs))
        values.update(zip(node.outputs, found, strict=True))
        if node.op == "Cast" and step.types == ("bool",) and types[node.outputs[0]] == "int64":
            masks.add(node.outputs[0])
    return [values[name] for name in graph.outputs]


def _results(step: Step, *xs: Any) -> list[Tensor]:
    node, operator, given = step.node, step.node.operator, [x for x in xs if x]
    if node.op in ("Guard", "Identity"):
        return [xs[0]]
    if node.op in _ON_SIZES and step.types[operator.typed] == "int64" and all(map(step.holds_sizes, given)):
        return [_on_sizes(step, *given)]
    if operator.moves:
        data = len(xs) if node.op == "Concat" else 1
        step = replace(step, types=("",) * data + step.types[data:])
    fixed = not any(any(p) for i, x in enumerate(xs) if i in operator.static for p in step.sizes(x))
    if fixed and all(is_unrolled(axis) for x in given for axis in x.axes):
        return step.on_cells(xs)
    if node.op not in _ROWS and operator.kind != "elementwise":
        step.refuse("named sizes")
    row: Callable[..., Any] = _ROWS.get(node.op, _elementwise)
    found = row(step, *xs, **{**operator.defaults, **node.attributes})
    return found if isinstance(found, list) else [found]


def _apply(step: Step, op: str, *xs: Tensor | float, **attributes: Any) -> Tensor:
    """Another operator, on real numbers."""
    operands = [x if isinstance(x, Tensor) else tensor(step.sums, np.array(x)) for x in xs]
    return _results(Step(step.sums, Node(op, (), ("y",), attributes), ("",) * len(xs)), *operands)[0]


def _on_sizes(step: Step, *xs: Tensor) -> Tensor:
    """As Python's integers, which do not wrap."""
    if not any(any(p) for x in xs for p in step.sizes(x)):
        return step.on_cells(xs)[0]
    if step.node.op in ("Div", "Mod"):
        a, b = aligned(xs)
        exact = [_quotient(step, *pair) for pair in zip(step.sizes(a), step.sizes(b), strict=True)]
        return step.vector([q if step.node.op == "Div" else {} for q in exact]).regrouped(a.axes)
    (y,) = replace(step, types=tuple(dtype.replace("int64", "") for dtype in step.types)).on_cells(xs)
    if not step.holds_sizes(y) or not all(map(_is_modest, step.sizes(y))):
        step.refuse(" and ".join(str(step.sums.shown(p)) for x in xs for p in step.sizes(x)))
    return y


def _is_modest(p: Polynomial) -> bool:
    power = max((m.count(g) for m in p for g in m), default=0)
    return power <= _MOST_POWER and all(c.q == 1 and abs(c) <= _MOST_FACTOR for c in p.values())


def _quotient(step: Step, a: Polynomial, b: Polynomial) -> Polynomial:
    q = poly.quotient(a, b) if b and min(b.values()) > 0 else None
    if q is None or any(c.q != 1 for c in q.values()):
        step.sums.stuck(f"divides {step.sums.shown(a)} by {step.sums.shown(b)}, which may leave a remainder")
    return q


def _elementwise(step: Step, *xs: Any, **_: Any) -> list[Tensor]:
    lined = aligned([x for x in xs if x])
    own = iter(lined)
    return step.on_cells([x and next(own) for x in xs], lined[0].axes)


def _along(step: Step, *xs: Tensor, axis: int, **_: Any) -> list[Tensor]:
    """Softmax works along one axis, and a normalisation along all from that one on."""
    if len(step.node.outputs) > 1:
        step.refuse("named sizes, for its statistics")
    x = (lined := aligned(xs))[0]
    axes = range(x.ndim)[axis:][: 1 if "Softmax" in step.node.op else None]
    return step.on_cells(lined, x.axes, Binding(step.sums, x, axes))


def _reduction(
    step: Step, x: Tensor, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int
) -> Tensor:
    node, dtype = step.node, step.types[0]
    if not (is_real_type(dtype) or node.op in ("ReduceMax", "ReduceMin")):
        step.refuse("integers")
    chosen = sorted({a % x.ndim for a in step.numbers(axes)}) or range(x.ndim * (not noop_with_empty_axes))
    kept = Step(step.sums, replace(node, attributes={**node.attributes, "keepdims": 1}), ("", "int64"))
    result = [() if a in chosen else axis for a, axis in enumerate(x.axes)]
    (y,) = kept.on_cells([x, axes], result, Binding(step.sums, x, chosen))
    y = replace(y, cells=np.frompyfunc(truth, 1, 1)(y.cells)) if dtype == "bool" else y
    return y if keepdims else y.regrouped([axis for a, axis in enumerate(x.axes) if a not in chosen])


def _batch_norm(step: Step, x: Tensor, *channels: Tensor, training_mode: int, **_: Any) -> Tensor:
    """With each cell as a channel of its own."""
    if training_mode:
        step.refuse("the statistics of a batch")
    x, *lined = aligned([x, *(c.placed([1], x.ndim) for c in channels)])
    flat = [replace(x, cells=x.cells.reshape(1, -1)), *(replace(c, cells=c.cells.ravel()) for c in lined)]
    return replace(x, cells=step.on_cells(flat)[0].cells.reshape(x.cells.shape))


def _einsum(step: Step, *xs: Tensor, equation: str) -> Tensor:
    if not all(map(is_real_type, step.types)) or any(isinstance(c, float) for x in xs for c in x.cells.flat):
        step.refuse("integers or infinities")
    terms, result = parsed(equation, [x.ndim for x in xs])
    labels = list(dict.fromkeys([*(k for term in terms for k in term if k not in result), *result]))
    lined = aligned(
        [x.placed([*map(labels.index, own)], len(labels)) for x, own in zip(xs, terms, strict=True)]
    )
    gone = len(labels) - len(result)
    ar = Binding(step.sums, lined[0], range(gone))
    products = reduce(ar.multiply, (Symbols(step.sums, x.cells) for x in lined))
    total = ar.sum(products.arrange(lambda a: np.moveaxis(a.reshape(-1, *a.shape[gone:]), 0, -1)))
    return Tensor(step.sums, lined[0].axes[gone:], total.entries)


def _matmul(step: Step, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    if a.lengths[-1] != b.lengths[-1 - len(columns)]:  # where einsum would broadcast
        b.refuse("multiplies by")
    return _einsum(step, a, b, equation=f"...{rows}j,...j{columns}->...{rows}{columns}")


def _gemm(
    step: Step, a: Tensor, b: Tensor, c: Any = None, *, alpha: float, beta: float, **turn: int
) -> Tensor:
    y = _matmul(
        step, _transpose(step, a) if turn["transA"] else a, _transpose(step, b) if turn["transB"] else b
    )
    return _apply(step, "Add", _apply(step, "Mul", y, alpha), _apply(step, "Mul", c or 0, beta))


def _dense(step: Step, x: Tensor, w: Tensor, bias: Any = None) -> Tensor:
    return _gemm(step, x, w, bias, alpha=1, beta=1, transA=0, transB=1)


def _attention(
    step: Step, q: Tensor, k: Tensor, v: Tensor, mask: Any = None, *past: Any, scale: Any, **rest: Any
) -> Tensor:
    plain = all(value == step.node.operator.defaults[name] for name, value in rest.items())
    if past or not plain or q.ndim != 4 or len(step.node.outputs) > 1 or "bool" in step.types:
        step.refuse("a mask or an option")
    if scale is None:
        scale = _apply(step, "Pow", step.vector(q.lengths[-1:]), -0.5)
    scores = _apply(step, "Mul", _einsum(step, q, k, equation="bhid,bhjd->bhij"), scale)
    return _matmul(step, _apply(step, "Softmax", _apply(step, "Add", scores, mask or 0)), v)


def _transpose(step: Step, x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.placed(np.argsort([a % x.ndim for a in perm] or range(x.ndim)[::-1]).tolist(), x.ndim)


def _squeeze(step: Step, x: Tensor, axes: Any = None) -> Tensor:
    gone = {a % x.ndim for a in step.numbers(axes)}
    if axes is None or any(x.axes[a] for a in gone):
        x.refuse("squeezes")
    return x.regrouped([axis for a, axis in enumerate(x.axes) if a not in gone])


def _unsqueeze(step: Step, x: Tensor, axes: Tensor) -> Tensor:
    ndim = x.ndim + axes.cells.size
    new = {a % ndim for a in step.numbers(axes)}
    return x.placed([a for a in range(ndim) if a not in new], ndim)


def _reshape(step: Step, x: Tensor, shape: Tensor, *, allowzero: int) -> Tensor:
    sizes = [p if p or allowzero else x.lengths[a] for a, p in enumerate(step.sizes(shape))]
    if (unknown := poly.constant(-ONE)) in sizes:
        rest = _quotient(step, volume(x.lengths), volume([p for p in sizes if p != unknown]))
        sizes[sizes.index(unknown)] = rest
    return x.reshaped(sizes)


def _expand(step: Step, x: Tensor, shape: Tensor) -> Tensor:
    return aligned([x, Tensor.blank(step.sums, step.sizes(shape))])[0]


def _slice(
    step: Step, x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None
) -> Tensor:
    for i, (start, stop) in enumerate(zip(step.sizes(starts), step.sizes(ends), strict=True)):
        a, stride = step.numbers(axes)[i] % x.ndim if axes else i, step.numbers(steps)[i] if steps else 1
        if stride == 1:
            x = x.cut(a, start, stop)
        elif is_unrolled(x.axes[a]):
            size = x.cells.shape[a]
            x = _taken(
                x, a, range(size)[max(step.numbers(starts)[i], -size) : step.numbers(ends)[i] : stride]
            )
        else:
            x.refuse("takes steps in")
    return x


def _taken(x: Tensor, a: int, places: Sequence[int]) -> Tensor:
    if not places:
        x.refuse("takes nothing from")
    ends = ((poly.constant(fmpq(k)), x.lengths[a] if k == -1 else poly.constant(fmpq(k + 1))) for k in places)
    return joined([x.cut(a, start, stop) for start, stop in ends], a)


def _gather(step: Step, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    y = _taken(x, a := axis % x.ndim, step.numbers(indices))
    return y.regrouped([*x.axes[:a], *map(unrolled, indices.cells.shape), *x.axes[a + 1 :]])


def _split(step: Step, x: Tensor, lengths: Any = None, *, axis: int, **_: Any) -> list[Tensor]:
    ends = ends_of(step.sizes(lengths))
    if ends[-1] != x.lengths[axis]:
        x.refuse("splits")
    return [x.cut(axis % x.ndim, *pair) for pair in pairwise(ends)]


# fmt: off
_ROWS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceLogSumExp"), _reduction),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), _reduction),
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"), _along),
    "BatchNormalization": _batch_norm, "Attention": _attention,
    "Einsum": _einsum, "MatMul": _matmul, "Gemm": _gemm, "Dense": _dense,
    "Transpose": _transpose, "Squeeze": _squeeze, "Unsqueeze": _unsqueeze, "Reshape": _reshape,
    "Expand": _expand, "Slice": _slice, "Gather": _gather, "Split": _split,
    "Concat": lambda step, *xs, axis: joined(xs, axis % xs[0].ndim),
    "CastLike": lambda step, x, _: step.on_cells([x, tensor(step.sums, np.array(0))], x.axes),
    "Shape": lambda step, x, *, start, end: step.vector(x.lengths[start:end]),
    "Size": lambda step, x: step.vector([volume(x.lengths)]).regrouped([]),
}
# fmt: on
