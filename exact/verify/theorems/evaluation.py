"""Runs a graph on the scalars of a field, where a comparison that is not decided gives a symbolic mask.

Truth values and integers that are known are NumPy's arrays, as under every arithmetic. The others are held as
real numbers, and only for as long as their dtype is shown to hold them, so none is ever taken not to wrap.
"""

import operator
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from flint import fmpq

from exact.arithmetic import Value
from exact.errors import DomainError, ExactError, GuardError
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended, special_of
from exact.nets.operators.guard import CONDITION, guard
from exact.nets.operators.operands import aligned, is_discrete, view
from exact.symbolic.algebra import Algebra
from exact.symbolic.arrays import Entrywise, Symbols
from exact.symbolic.cases import vanishes_in_every_case
from exact.symbolic.field import Field, Stuck
from exact.symbolic.reals import Real, maximum, real, truth

_RELATIONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("And", "BitwiseAnd", "Mul", "Min"), operator.and_),
    **dict.fromkeys(("Or", "BitwiseOr", "Add", "Max"), operator.or_),
    **dict.fromkeys(("Xor", "BitwiseXor"), lambda a, b: a & ~b | ~a & b),
    **dict.fromkeys(("Not", "BitwiseNot"), operator.invert),
}
"""What these operators mean on truth values."""
_AS_REALS = {
    "Abs", "Add", "Clip", "CumProd", "CumSum", "Einsum", "MatMul", "Max", "Min", "Mul", "Neg", "ReduceMax",
    "ReduceMin", "ReduceProd", "ReduceSum", "Relu", "ScatterElements", "ScatterND", "Sub", "Where",
}  # fmt: skip
"""On integers that do not wrap, these give what they give on reals."""
_INDEXED = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")


def run(graph: Graph, field: Field, inputs: Mapping[str, Symbols]) -> list[Value]:
    """The outputs, with their sample axis. Raises `Stuck`, which begins with the place, or `GuardError`."""
    values = {
        **graph.constants,
        **{name: view(inputs[name], (1, *inputs[name].shape)) for name in graph.inputs},
    }
    for node, spent in zip(graph.nodes, graph.spent, strict=True):
        with at_node(node):
            values.update(zip(node.outputs, node_results(node, values, graph, field), strict=True))
        for name in set(spent) - set(graph.outputs):
            values.pop(name, None)
    return [values[name] for name in graph.outputs]


@contextmanager
def at_node(node: Node) -> Iterator[None]:
    try:
        yield
    except GuardError:
        raise
    except ExactError as error:
        place = node.source and f"({os.path.basename(node.source.file)}, line {node.source.line}) "
        raise Stuck(f"{place or ''}{error if isinstance(error, Stuck) else f'stops at {error}'}") from None


def node_results(node: Node, values: Mapping[str, Value], graph: Graph, field: Field) -> tuple[Value, ...]:
    """As `evaluate.apply`. `values` has the node's inputs."""
    ar, op, discrete = Entrywise(field), node.op, graph.discrete
    masked = [i for i, name in enumerate(node.inputs) if name in discrete and not is_discrete(values[name])]
    decides = op in (*_RELATIONS, "Sign") or (op in ("Cast", "CastLike") and node.outputs[0] in discrete)
    if node.operator.measures or not (masked or (decides and node.inputs[0] not in discrete)):
        return apply(node, values, graph.constants, ar)
    xs = [values[name] for name in node.inputs if name]
    xs = [
        view(x, (1, *x.shape)) if name in graph.constants else x
        for name, x in zip(filter(None, node.inputs), xs, strict=True)
    ]
    dtypes = [graph.dtypes[name] for name in node.outputs]
    if op == "Guard":
        return (_guarded(ar, xs[0], xs[1], node.attributes.get("reads", "a value")),)
    if op in _RELATIONS:
        found = [_compared(ar, _RELATIONS[op], *aligned(*xs))]
    elif op == "Sign":
        signed = (lambda x: x.apply("side")) if node.attributes.get("kink") else lambda x: (x > 0) - (x < 0)
        found = [ar.each(signed, _finite(xs[0], "takes the sign of an infinity", field))]
    elif op in ("Cast", "CastLike"):
        x = _finite(xs[0], "casts an infinity to an integer", field)
        found = [ar.apply("trunc", x) if dtypes != ["bool"] and node.inputs[0] not in discrete else x]
    elif op in _LOGIC and dtypes == ["bool"]:
        found = [ar.each(_LOGIC[op], *aligned(*xs))]
    elif op == "Where" and 0 in masked:
        found = [_selected(ar, *aligned(*xs))]
    elif op == "Pow" and node.inputs[0] not in discrete:
        found = [ar.power(*aligned(*xs))]
    else:
        found = list(_as_reals(node, values, graph, ar, masked))
    return tuple(_typed(y, dtype, ar) for y, dtype in zip(found, dtypes, strict=True))


def _guarded(ar: Entrywise, x: Value, condition: Value, reads: str) -> Value:
    conditions = ar.lift(condition).entries.ravel()
    if reads != CONDITION and None in (c.decided() for c in conditions):
        ar.field.stuck(f"reads {reads}; keep to operations on arrays")
    return guard(ar, x, np.array([bool(c) for c in conditions]), reads=reads)


def _as_reals(
    node: Node, values: Mapping[str, Value], graph: Graph, ar: Entrywise, masked: list[int]
) -> tuple[Value, ...]:
    steering = {*node.operator.static, *[1] * (node.op in _INDEXED), *[0] * (node.op == "Where")}
    if steering.intersection(masked):
        ar.field.stuck("indexes by an integer that depends on the arguments")
    if not (node.operator.moves or node.op in _AS_REALS) or node.attributes.get("reduction") == "mean":
        ar.field.stuck(f"applies {node.op} to integers or truth values that depend on the arguments")
    data = [name for i, name in enumerate(node.inputs) if name and i not in steering]
    own = {name: values[name] for name in node.inputs if name} | {
        name: ar.lift(values[name]) for name in data
    }
    if node.op in ("ReduceMin", "ReduceMax") and graph.dtypes[node.outputs[0]] == "bool":
        # As products, `all` keeps its comparisons, which a side condition needs.
        turned = operator.invert if node.op == "ReduceMax" else truth
        own[data[0]] = ar.each(turned, own[data[0]])
        (y,) = apply(Node("ReduceProd", node.inputs, node.outputs, node.attributes), own, graph.constants, ar)
        return (ar.each(lambda x: turned(truth(x)), y),)
    return apply(node, own, graph.constants, ar)


def _finite(x: Value, action: str, field: Field) -> Value:
    return field.stuck(action) if isinstance(x, Extended) else x


def _compared(ar: Entrywise, relation: Callable[[Any, Any], Any], a: Value, b: Value) -> Value:
    """Beside an infinity or a NaN, any finite number compares as 0 does."""
    for x in (a, b):
        if isinstance(x, Extended) and x.undefined and np.isnan(x.special).any():
            raise DomainError(x.undefined)
    found = ar.each(relation, *(getattr(x, "finite", x) for x in (a, b)))
    first, second = special_of(a), special_of(b)
    special = (first != 0) | (second != 0)
    return ar.select(special, relation(first, second), found) if special.any() else found


def _selected(ar: Entrywise, test: Value, a: Value, b: Value) -> Value:
    """The test must be decided wherever it chooses whether there is a finite number."""
    decided = np.array([truth(x).decided() for x in test.entries.flat], object).reshape(test.shape)
    first, second = special_of(a), special_of(b)
    tests, needed = np.broadcast_arrays(test.entries, first != second)
    for x in tests[needed]:
        bool(x)
    found = ar.each(
        lambda t, x, y: y + truth(t).gate(x - y), test, *(getattr(x, "finite", x) for x in (a, b))
    )
    special = np.where(decided.astype(bool), first, second)
    reason = next((x.undefined for x in (a, b) if isinstance(x, Extended) and x.undefined), "")
    return Extended(found, special, reason) if special.any() else found


def _typed(x: Value, dtype: str, ar: Entrywise) -> Value:
    """As a value of this dtype."""
    if dtype == "bool":
        x = ar.each(truth, x)
        known = [entry.decided() for entry in x.entries.flat]
    elif "int" in dtype:
        x, ends = ar.lift(x), np.iinfo(dtype)
        if not all(_is_within(entry, ends.min, ends.max) for entry in x.entries.flat):
            ar.field.stuck(
                f"computes an integer that may not fit {dtype}; cast to a float or a wider type first"
            )
        numbers = (ar.field.rational(entry.value) for entry in x.entries.flat)
        known = [None if c is None else int(c.p) for c in numbers]
    else:
        return x
    return x if None in known else np.array(known, dtype).reshape(x.shape)


def _is_within(x: Real, least: int, most: int) -> bool:
    if ((x >= least) & (x <= most)).decided():
        return True
    if not isinstance(algebra := x.field, Algebra):
        return False
    ring, p = algebra.ring, x.value.polynomial
    if all(g > 0 and ring.generators[g].kind == "step" for m in p for g in m):  # each monomial is 0 or 1
        low, high = (p.get((), fmpq(0)) + sum(c for m, c in p.items() if m and c * s > 0) for s in (-1, 1))
        if least <= low and high <= most:
            return True
    zero = real(algebra, 0)
    excess = maximum(x - most, zero) + maximum(least - x, zero)
    return vanishes_in_every_case(ring, excess.value.polynomial, ())
