"""Edits of where values are read from: indices, shared heads and rotary pairs."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.nets.graph import Node, Shape
from exact.nets.operators.operands import is_discrete
from exact.verify.edits.edit import Edit, Problem, of_node
from exact.verify.edits.graph_edits import is_mask


def shifted_indices(problem: Problem, node: Node) -> Iterator[Edit]:
    """Of the leaves that this node is the first to read."""
    for place, name in enumerate(node.inputs):
        value = problem.leaves.get(name) if problem.first_readers[name] is node else None
        if value is None or value.dtype == bool or place in node.operator.static:
            continue
        shape, counts = problem.shapes[name], is_discrete(value) and value.dtype.kind in "iu"
        # A lone constant index picks a slice, as each turn of a loop does.
        for step in (1, -1) if counts and (shape or name in problem.graph.inputs) else ():
            make = partial(problem.with_leaves, {name: value + np.array(step).astype(value.dtype)})
            yield of_node(node, "index off by one", f"The indices in {name} are off by {step:+d}", 2, make)
        # Tables of one shape, as of cosines and sines, are read at one index.
        alike = [other for other in problem.leaves if problem.shapes.get(other) == shape]
        groups = [[name], *[alike] * (len(alike) > 1 and name == alike[0] and not counts)]
        cause = "mask off by one" if is_mask(value) else "index off by one"
        axes = [axis for axis in range(-len(shape), 0) if shape[axis] > 1]
        for names, axis, step, mode in product(groups, axes, (1, -1), ("wrap", "clip")):
            where = f"Along axis {axis + len(shape)} of {' and '.join(names)}"
            read = partial(np.take, indices=np.arange(shape[axis]) + step, axis=axis, mode=mode)
            detail = f"{where}, index i reads i {'+−'[step < 0]} 1"
            yield of_node(node, cause, detail, 5 + len(names) / 8, partial(_rebuilt, problem, names, read))
        if len(shape) > 1 and shape[-1] == shape[-2] > 1:
            make = partial(_rebuilt, problem, [name], partial(np.swapaxes, axis1=-1, axis2=-2))
            yield of_node(node, "transposed value", f"{name} is transposed", 4, make)


def _rebuilt(problem: Problem, names: list[str], move: Callable[[NDArray[Any]], NDArray[Any]]) -> Problem:
    return problem.with_leaves({name: move(problem.leaves[name]) for name in names})


def other_heads(problem: Problem, node: Node) -> Iterator[Edit]:
    """Shared heads repeated in runs (0, 0, 1, 1), or tiled (0, 1, 0, 1)."""
    repeats = [found for each in problem.graph.nodes if (found := _repeat(problem, each))]
    if not repeats or repeats[0][0] is not node:
        return

    def reordered() -> Problem:
        edited = problem
        for each, axis, order in repeats:
            edited = edited.passed_through(each.outputs[0], "Gather", order, axis=axis)
        return edited

    detail = "The shared heads are handed out in another order: tiled and repeated are swapped"
    yield of_node(node, "other head order", detail, 2, reordered)


def _differing_axes(first: Shape, second: Shape) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(first, second, strict=False)) if a != b]


def _repeat(problem: Problem, node: Node) -> tuple[Node, int, NDArray[Any]] | None:
    """If the node ends a repetition along one axis: that axis, and the order that gives the other kind."""
    first = problem.makers.get(node.inputs[0], node)
    while first.op in ("Identity", "Cast") and first.inputs[0] in problem.makers:
        first = problem.makers[first.inputs[0]]
    expanded = node.op == "Reshape" and first.op == "Expand"
    if not (expanded or node.op in ("Tile", "Gather")):
        return None
    before = problem.shapes.get((first if expanded else node).inputs[0], ())
    after = problem.shapes.get(node.outputs[0], ())
    runs = node.op != "Tile"
    if expanded:
        grown = _differing_axes(before, problem.shapes[first.outputs[0]])
        if len(grown) != 1 or len(before) != len(after) + 1:
            return None
        before = before[: grown[0]] + before[grown[0] + 1 :]
        runs = grown[0] > 0 and before[grown[0] - 1] != after[grown[0] - 1]
    axes = _differing_axes(before, after)
    if len(before) != len(after) or len(axes) != 1:
        return None
    few, many = before[axes[0]], after[axes[0]]
    if few < 2 or many % few:
        return None
    heads, group = np.arange(many), many // few
    return node, axes[0], heads % few * group if runs else heads // group


def other_pairs(problem: Problem, node: Node) -> Iterator[Edit]:
    """Rotary features paired as halves (i, i + d/2), or as neighbours (2i, 2i + 1)."""
    turns = [found for each in problem.graph.nodes if each.op == "Concat" and (found := _turn(problem, each))]
    if not turns or turns[0][0] is not node:
        return

    def paired(chosen: list[_Turn], neighbours: bool, whole: bool) -> Problem:
        edited = problem
        for _, x, halves, ends in chosen:
            order = np.arange(problem.shapes[x][-1]).reshape((-1, 2) if neighbours else (2, -1)).T.ravel()
            edited = edited.passed_through(x, "Gather", order, None if whole else halves, axis=-1)
            edited = edited.passed_through(ends[-whole], "Gather", np.argsort(order), axis=-1)
        return edited

    groups = [turns, *([turn] for turn in turns[:4] if turns[1:])]
    for chosen, neighbours, whole in product(groups, (True, False), (False, True)):
        kinds = ("interleaved neighbours", "halves")[:: 1 if neighbours else -1]
        detail = f"The rotary features are paired as {kinds[0]}, not as {kinds[1]}"
        make = partial(paired, chosen, neighbours, whole)
        cost, joins = 2 + (chosen is not turns), tuple(turn[0] for turn in chosen)
        yield Edit("other rotary pairs", detail, cost, joins, graph=make, subtle=False)


_Turn = tuple[Node, str, list[Node], list[str]]
"""A join; the value whose two halves it joins; the nodes that take those; and where the turn may end."""


def _turn(problem: Problem, join: Node) -> _Turn | None:
    shapes, size = problem.shapes, np.prod(problem.shapes.get(join.outputs[0], 0))
    entries: dict[str, list[Node]] = {}
    waiting, seen = [name for name in join.inputs if name in problem.makers], set[Hashable]()
    while waiting and len(seen) < 64 and len(join.inputs) == 2:
        node = problem.makers[waiting.pop()]
        for name in [name for name in node.inputs if name in shapes and (node.outputs, name) not in seen]:
            seen.add((node.outputs, name))
            if node.operator.moves and np.prod(shapes[name]) == size and shapes[name][-1] > 2:
                entries.setdefault(name, []).append(node)
            elif name in problem.makers:
                waiting.append(name)
    if len(entries) != 1 or join.inputs[0] == join.inputs[1]:
        return None
    ((x, halves),) = entries.items()
    after, ends = set(join.outputs), list[str]()
    for node in problem.graph.nodes:
        if node is join or not after.isdisjoint(node.inputs):
            after.update(node.outputs)
            is_next = not ends or (len(ends) == 1 and node.op == "Add")
            if is_next and shapes.get(node.outputs[0]) == shapes[x]:
                ends.append(node.outputs[0])
    return (join, x, halves, ends) if ends and shapes[x][-1] % 2 == 0 else None
