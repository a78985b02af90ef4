"""Whether a model with an open batch size treats each row by itself, so that a batch may be split.

True is established for every batch size; False only means that it was not. The graph is probed with 2 and 3
rows. Each value that depends on the input must have one axis of size k·N·m, which read as [k, N, m] has the
row in the middle, and no operator may work along that axis. An integer that depends on N must be a monomial
in N (so that two sizes settle it), and may only serve as the target shape of Reshape or Expand.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from exact.arithmetic import Value
from exact.nets.graph import Graph, Node, Shape
from exact.nets.operators.operands import is_discrete
from exact.nets.operators.traits import Use, from_its_axis, its_axis, no_axis, within_images
from exact.nets.shapes import filled, probe, shapes_of


def row_axes(graph: Graph, samples: Mapping[str, Shape]) -> dict[str, tuple[int, int]] | None:
    """For each value that depends on the input, the axis of its rows and k. None if rows may be mixed."""
    few, more = (probe(graph, {name: (n, *shape) for name, shape in samples.items()}) for n in (2, 3))
    rows, rounds, sizes = dict.fromkeys(samples, 1), dict.fromkeys(samples, 1), set[str]()
    for node in graph.nodes:
        if any(name not in few or name not in more for name in node.outputs):
            return None
        sized = {i for i, name in enumerate(node.inputs) if name in sizes}
        has_rows = not rows.keys().isdisjoint(node.inputs) or (node.op == "Expand" and 1 in sized)
        if node.operator.measures or (sized and not has_rows):
            if not _keeps_monomials(node, sized, few, more):
                return None
            sizes.update(name for name in node.outputs if not np.array_equal(few[name], more[name]))
        elif has_rows:
            if sized - ({1} if node.op in ("Reshape", "Expand") else set()):
                return None
            for name in node.outputs:
                if (axis := _growing_axis(few[name].shape, more[name].shape)) is None:
                    return None
                rows[name] = axis
            if not _leaves_rows_apart(node, rows, few) or not (k := _rounds(node, rows, rounds, few)):
                return None
            rounds.update(dict.fromkeys(node.outputs, k))
    return {name: (axis - 1, rounds[name]) for name, axis in rows.items()}


def independent(graph: Graph, samples: Mapping[str, Shape]) -> bool:
    """Whether the outputs for a batch are those for its parts, joined along their first axis."""
    axes = row_axes(graph, samples)
    return axes is not None and all(axes.get(name) == (0, 1) for name in graph.outputs)


def sure_shape(graph: Graph, name: str) -> Shape | None:
    """A value's shape for every input, with None at its row axis, if that is established."""
    shapes = graph.inputs.values()
    if all(isinstance(size, int) for shape in shapes for size in shape):
        return shapes_of(graph, graph.inputs).get(name)
    if not all(shape[:1] == (None,) and all(isinstance(size, int) for size in shape[1:]) for shape in shapes):
        return None
    before = replace(graph, outputs=(name,)).pruned()
    rows = row_axes(before, {name: shape[1:] for name, shape in graph.inputs.items()}) or {}
    if name not in rows:
        return None
    return tuple(
        None if i == rows[name][0] else n for i, n in enumerate(shapes_of(before, filled(graph, 2))[name])
    )


def _growing_axis(few: Shape, more: Shape) -> int | None:
    if len(few) != len(more):
        return None
    axes = [i for i, (a, b) in enumerate(zip(few, more, strict=True)) if a != b]
    return axes[0] if len(axes) == 1 and 3 * few[axes[0]] == 2 * more[axes[0]] else None


def _keeps_monomials(
    node: Node, sized: set[int], few: Mapping[str, Value], more: Mapping[str, Value]
) -> bool:
    result = few[node.outputs[0]]
    if not is_discrete(result):
        return False
    if node.op == "Equal" and sized == {0}:  # exporters look for the −1 in a shape
        shape, other = (few[name] for name in node.inputs)
        return bool(((shape == more[node.inputs[0]]) | ((shape > 0) & (other < 0))).all())
    return (
        node.operator.measures
        or node.op in ("Concat", "Mul")
        or ((node.operator.moves or node.op == "ReduceProd") and sized == {0})
        or (node.op == "Where" and 0 not in sized)
        or (node.op == "Cast" and result.dtype in (np.int32, np.int64))
    )


def _rounds(node: Node, rows: Mapping[str, int], rounds: Mapping[str, int], few: Mapping[str, Value]) -> int:
    """The k of a node's results, or 0 if they have none."""
    given = {rounds[name] for name in node.inputs if name in rows} or {1}
    if len(given) > 1 or node.operator.kind != "reshape":
        return given.pop() if len(given) == 1 else 0
    # Laid flat, the elements are [before, N, after] on both sides of a reshape.
    old, new = (math.prod(few[name].shape[: rows[name]]) for name in (node.inputs[0], node.outputs[0]))
    k, rest = divmod(old * given.pop(), new or 1)
    return k if k and not rest and few[node.outputs[0]].shape[rows[node.outputs[0]]] % (2 * k) == 0 else 0


def _leaves_rows_apart(node: Node, rows: Mapping[str, int], values: Mapping[str, Value]) -> bool:
    """Given that each result has a row axis. Axes count the sample axis."""
    operator, first = node.operator, node.inputs[0]
    others = {i for i, name in enumerate(node.inputs) if i and name in rows}
    if operator.mixes is None or (operator.mixes is within_images and len(node.outputs) > 1):
        return False  # such a further result counts places, or sums, over the whole batch
    if first not in rows:
        return operator.mixes is no_axis or others == {operator.indices}  # each row looks up a table
    if others and not operator.parallel:
        return False
    from_the_end = {len(values[name].shape) - rows[name] for name in node.inputs if name in rows}
    if len(from_the_end) > 1 and operator.mixes is not no_axis:
        return False  # another input has its rows along an axis that may be mixed
    integers = {
        i: values[name].ravel() for i, name in enumerate(node.inputs) if name and i in operator.static
    }
    use = Use(values[first].shape, {**operator.defaults, **node.attributes}, integers)
    return rows[first] not in operator.mixes(use)


def along_last_axis(graph: Graph) -> bool:
    """Whether every step acts on vectors alone, so that any axes may be put before them."""

    def acts_on_vectors(node: Node) -> bool:
        operator = node.operator
        if node.op == "Dense":
            return node.inputs[0] not in graph.constants
        by_axis = operator.mixes in (its_axis, from_its_axis) and operator.indices is None
        last = by_axis and {**operator.defaults, **node.attributes}["axis"] == -1
        constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
        flat = all(len(value.shape) < 2 for value in constants) and not (
            last and operator.parallel and constants
        )
        return flat and (last or operator.kind == "elementwise" or node.op == "Identity")

    return len(graph.inputs) == 1 and all(map(acts_on_vectors, graph.nodes))
