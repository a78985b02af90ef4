"""A graph cut down to some rows of its output, so that only the values which feed them are computed.

The choice of rows is passed back through each node that leaves those axes apart. Any other node is computed
whole, and its rows are then gathered, so the part always equals the whole graph's.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from exact.arithmetic import Value, arrange
from exact.nets.graph import Graph, Node, Shape, fresh
from exact.nets.operators.traits import Use, within_images

Picks: TypeAlias = tuple[tuple[int, tuple[int, ...]], ...]
"""For some axes, in order, the rising indices that are kept."""
_Chosen: TypeAlias = dict[int, tuple[int, ...]]


def restricted(graph: Graph, shapes: Mapping[str, Shape], picks: Picks) -> Graph:
    """The graph of these places of its one output. `shapes` are those at the input that it is meant for."""
    if not picks:
        return graph
    wanted: dict[str, dict[Picks, None]] = {graph.outputs[0]: {picks: None}}
    plans: dict[tuple[str, Picks], tuple[_Chosen, list[_Chosen]]] = {}
    for node in reversed(graph.nodes):
        for name in node.outputs:
            for own in wanted.get(name, ()):
                plans[name, own] = plan = _plan(graph, node, shapes, dict(own), name)
                for operand, chosen in zip(node.inputs, plan[1], strict=True):
                    wanted.setdefault(operand, {})[_frozen(chosen)] = None
    builder = _Builder(graph, shapes)
    for name in (*graph.inputs, *graph.constants):
        for own in wanted.get(name, ()):
            builder.names[name, own] = builder.gathered(name, dict(own))
    for node in graph.nodes:
        for name in node.outputs:
            for own in wanted.get(name, ()):
                builder.names[name, own] = builder.copy(node, name, dict(own), *plans[name, own])
    outputs = (builder.names[graph.outputs[0], picks],)
    return replace(graph, nodes=tuple(builder.nodes), constants=builder.constants, outputs=outputs).pruned()


def pregathered(graph: Graph, samples: Mapping[str, Value]) -> tuple[Graph, dict[str, Value]]:
    """With the gathers from inputs and constants done. `samples` has each input, with a sample axis of 1."""
    inputs, constants, types = dict(samples), dict(graph.constants), dict(graph.types)
    nodes = []
    for node in graph.nodes:
        given = inputs if node.inputs[0] in inputs else constants
        plain = node.op == "Gather" and node.inputs[0] in given and node.inputs[1] in graph.constants
        if not plain or node.outputs == graph.outputs:
            nodes.append(node)
            continue
        value, indices = given[node.inputs[0]], constants[node.inputs[1]]
        lead = given is inputs
        axis = node.attributes.get("axis", 0) % (len(value.shape) - lead) + lead
        given[node.outputs[0]] = arrange(value, lambda a, indices=indices, axis=axis: a.take(indices, axis))  # type: ignore[misc]
        types[node.outputs[0]] = graph.dtypes[node.outputs[0]]
    read = {name for node in nodes for name in node.inputs}
    inputs = {name: value for name, value in inputs.items() if name in read} or inputs
    shapes = {name: tuple(value.shape[1:]) for name, value in inputs.items()}
    rest = replace(graph, inputs=shapes, nodes=tuple(nodes), constants=constants, types=types)
    return rest.pruned(), inputs


def with_plain_attention(graph: Graph, shapes: Mapping[str, Shape]) -> tuple[Graph, dict[str, Shape]]:
    """With each Attention's causal mask and shared heads written out, so that any query can stand alone."""
    builder, shapes = _Builder(graph, shapes), dict(shapes)
    for node in graph.nodes:
        if node.op == "Attention" and _is_unpacked(graph, node, shapes):
            node = _written_out(builder, node, shapes)
        builder.nodes.append(node)
    shapes |= {name: tuple(value.shape) for name, value in builder.constants.items()}
    return replace(graph, nodes=tuple(builder.nodes), constants=builder.constants), shapes


def _is_unpacked(graph: Graph, node: Node, shapes: Mapping[str, Shape]) -> bool:
    alone = not any(node.inputs[4:]) and not any(graph.readers[name] for name in node.outputs[1:])
    return alone and all(len(shapes.get(name, ())) == 4 for name in node.inputs[:3])


def _written_out(builder: "_Builder", node: Node, shapes: dict[str, Shape]) -> Node:
    inputs, attributes = [*node.inputs[:4]], dict(node.attributes)
    (_, heads, queries, _), (_, shared, keys, _) = shapes[inputs[0]], shapes[inputs[1]]
    for i in (1, 2) if shared != heads else ():
        whole = builder.add("Gather", inputs[i], np.arange(heads) // (heads // shared), like=node, axis=1)
        shapes[whole], inputs[i] = (shapes[inputs[i]][0], heads, *shapes[inputs[i]][2:]), whole
    if _is_banded(node) and not any(inputs[3:]):
        left, right = (attributes.pop(f"{side}_window_size", -1) for side in ("left", "right"))
        right = 0 if attributes.pop("is_causal", 0) else keys if right < 0 else right
        left = queries if left < 0 else left
        seen = np.tri(queries, keys, right, bool) & ~np.tri(queries, keys, -left - 1, bool)
        inputs[3:] = [builder.constant(seen)]
    return replace(node, inputs=tuple(inputs), attributes=attributes)


def _is_banded(node: Node) -> bool:
    windows = (node.attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    return bool(node.attributes.get("is_causal")) or max(windows) >= 0


def _frozen(chosen: _Chosen) -> Picks:
    return tuple(sorted(chosen.items()))


def _cut(shape: Shape, chosen: _Chosen) -> list[int]:
    return [len(chosen[axis]) if axis in chosen else size for axis, size in enumerate(shape)]


class _Builder:
    def __init__(self, graph: Graph, shapes: Mapping[str, Shape]) -> None:
        self.shapes, self.constants, self.taken = shapes, dict(graph.constants), graph.names
        self.nodes: list[Node] = []
        self.names: dict[tuple[str, Picks], str] = {("", ()): ""}
        self.numbers = count()

    def name(self) -> str:
        return fresh(f"part.{next(self.numbers)}", self.taken)

    def constant(self, value: Any) -> str:
        self.constants[name := self.name()] = np.asarray(value)
        return name

    def add(self, op: str, x: str, integers: Any, like: Node | None = None, **attributes: Any) -> str:
        node = Node(op, (x, self.constant(integers)), (self.name(),), attributes)
        self.nodes.append(replace(node, name=like.name, source=like.source) if like else node)
        return node.outputs[0]

    def gathered(self, name: str, chosen: _Chosen) -> str:
        for axis, indices in chosen.items():
            name = self.add("Gather", name, indices, axis=axis)
        return name

    def copy(self, node: Node, name: str, chosen: _Chosen, passed: _Chosen, asked: list[_Chosen]) -> str:
        """The node's result `name` at the chosen places. The operands already have the `passed` ones."""
        inputs = [self.names[operand, _frozen(own)] for operand, own in zip(node.inputs, asked, strict=True)]
        if passed and node.operator.kind == "reshape":
            return self._reshaped(node, inputs[0], chosen, asked[0])
        if passed and node.op == "Expand":
            inputs[1] = self.constant(_cut(self.shapes[name], passed))
        if (name, key := _frozen(passed)) not in self.names:
            outputs = tuple(self.name() for _ in node.outputs)
            self.nodes.append(replace(node, inputs=tuple(inputs), outputs=outputs, name=node.name or name))
            self.names.update({(old, key): new for old, new in zip(node.outputs, outputs, strict=True)})
        return self.gathered(self.names[name, key], {a: i for a, i in chosen.items() if a not in passed})

    def _reshaped(self, node: Node, x: str, chosen: _Chosen, cover: _Chosen) -> str:
        old, new = self.shapes[node.inputs[0]], self.shapes[node.outputs[0]]
        pairs = [(_flat(old, a, cover), _flat(new, b, chosen)) for a, b in _groups(old, new)]
        spare = {
            i: tuple(np.searchsorted(*pair)) for i, pair in enumerate(pairs) if len(pair[0]) != len(pair[1])
        }
        if spare:
            x = self.gathered(self.add("Reshape", x, [len(held) for held, _ in pairs], node), spare)
        return self.add("Reshape", x, _cut(new, chosen), node)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[range, range]]:
    """The runs of axes that hold the same elements before and after a reshape."""
    i = j = 0
    while i < len(old) and j < len(new):
        a, b = i + 1, j + 1
        while (left := math.prod(old[i:a])) != (right := math.prod(new[j:b])):
            a, b = (a + 1, b) if left < right else (a, b + 1)
        yield range(i, a), range(j, b)
        i, j = a, b


def _flat(shape: Shape, axes: range, chosen: _Chosen) -> Any:
    """The places that are kept, with these axes laid flat."""
    if chosen.keys().isdisjoint(axes):
        return range(math.prod(shape[axis] for axis in axes))
    places = np.zeros(1, np.intp)
    for axis in (axis for axis in axes if shape[axis] > 1):
        own = np.array(chosen[axis]) if axis in chosen else np.arange(shape[axis])
        places = (places[:, None] * shape[axis] + own).ravel()
    return places


def _plan(
    graph: Graph, node: Node, shapes: Mapping[str, Shape], chosen: _Chosen, name: str
) -> tuple[_Chosen, list[_Chosen]]:
    """The picks that the node lets pass, and what they ask of each operand."""
    asked: list[_Chosen] = [{} for _ in node.inputs]
    known = all(each in shapes and 0 not in shapes[each] for each in (*node.inputs, *node.outputs) if each)
    if not chosen or not known or node.operator.measures:
        return {}, asked
    if node.operator.kind == "reshape":
        old, new = shapes[node.inputs[0]], shapes[name]
        for before, after in [group for group in _groups(old, new) if not chosen.keys().isdisjoint(group[1])]:
            places = np.unravel_index(_flat(new, after, chosen), [old[axis] for axis in before])
            covers = {axis: tuple(np.unique(own).tolist()) for axis, own in zip(before, places, strict=True)}
            asked[0] |= {axis: own for axis, own in covers.items() if len(own) < old[axis]}
        return chosen, asked
    passed = {}
    for axis, indices in chosen.items():
        if (origins := _origins(graph, node, shapes, axis, name)) is not None:
            passed[axis] = indices
            for place, own in origins.items():
                if own >= 0 and shapes[node.inputs[place]][own] > 1:
                    asked[place][own] = indices
    return passed, asked


def _origins(
    graph: Graph, node: Node, shapes: Mapping[str, Shape], axis: int, name: str
) -> dict[int, int] | None:
    """For each operand that has it, the axis that becomes this one of the result. None if it is mixed."""
    operator, attributes = node.operator, {**node.operator.defaults, **node.attributes}
    ranks = {i: len(shapes[own]) for i, own in enumerate(node.inputs) if own and i not in operator.static}
    rank, first = len(shapes[name]), shapes[node.inputs[0]]
    aligned = {place: axis - rank + own for place, own in ranks.items()}
    if operator.kind == "elementwise" or node.op == "Expand":
        return aligned
    if node.op == "Transpose":
        return {0: (attributes["perm"] or range(rank)[::-1])[axis] % rank}
    if node.op == "Dense":
        return {0: axis} if axis < rank - 1 else None
    if node.op == "GatherElements":
        lined_up = axis != attributes["axis"] % rank and first[axis] == shapes[name][axis]
        return aligned if lined_up else None
    if node.op in ("MatMul", "Gemm"):
        if min(ranks[0], ranks[1]) < 2 or attributes.get("transA") or attributes.get("transB"):
            return None
        lacking = {rank - 1: 0, rank - 2: 1}.get(axis)  # columns are the second's alone, and rows the first's
        return {place: own for place, own in aligned.items() if place != lacking}
    if node.op == "Attention":
        shares_heads = first[1] != shapes[node.inputs[1]][1]
        if axis > 2 or not _is_unpacked(graph, node, shapes) or _is_banded(node) or shares_heads:
            return None
        queries_and_mask = {place: own for place, own in aligned.items() if place in (0, 3)}
        return aligned if axis < 2 else queries_and_mask
    static = {i: own for i, own in enumerate(node.inputs) if own and i in operator.static}
    if operator.mixes is None or any(own not in graph.constants for own in static.values()):
        return None
    integers = {i: graph.constants[own].ravel() for i, own in static.items()}
    if node.op.startswith("Reduce"):
        reduced = integers[1] % len(first) if len(integers.get(1, ())) else range(len(first))
        kept = [own for own in range(len(first)) if own not in reduced]
        if rank == len(first):
            return {0: axis} if axis in kept else None
        return {0: kept[axis]} if kept else None
    mixed = axis + 1 in operator.mixes(Use((1, *first), attributes, integers))
    if mixed or rank != len(first) or first[axis] != shapes[name][axis] or node.op.startswith("Arg"):
        return None
    if operator.parallel:
        return aligned
    if operator.mixes is within_images:  # a further result counts places, or sums, over the whole batch
        return {0: axis} if len(node.outputs) == 1 else None
    return {0: axis} if operator.indices or all(own < 0 for place, own in aligned.items() if place) else None
