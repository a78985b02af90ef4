"""Collapses runs of affine steps, in any arithmetic, and says what it left and why.

In exact arithmetic the result is the same function as the graph that was given. That function is over the
reals, so casts between float types are dropped.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from exact.arithmetic import Arithmetic, reshape
from exact.nets.affine import Merger, held
from exact.nets.evaluate import apply
from exact.nets.graph import Graph
from exact.nets.operators import OPERATORS
from exact.nets.regions import as_one_layer, obstacle, regions
from exact.nets.simplify import with_dense_layers


@dataclass(frozen=True)
class Collapse:
    graph: Graph
    merged: Mapping[str, tuple[str, ...]]
    """For each layer that is new, by its label, the steps that it stands for."""
    left: Mapping[str, tuple[str, ...]]
    """For each reason, the steps that it kept from being collapsed."""


def collapse(graph: Graph, arithmetic: Arithmetic) -> Collapse:
    merger = Merger(_precomputed(graph.untyped(), arithmetic), arithmetic)
    graph, sources, left = merger.result(), merger.sources, defaultdict[str, list[str]](list)
    merged_pairs = graph
    for region in (region for region in regions(merged_pairs) if len(region.work) > 1):
        layer = as_one_layer(merged_pairs, region, arithmetic)
        if isinstance(layer, str):
            left[layer] += [node.label for node in region.work]
            continue
        steps = [label for node in region.work for label in sources[node.outputs[0]]]
        sources.update({node.outputs[0]: steps if node.op == "Dense" else [] for node in layer.nodes})
        at = next(i for i, node in enumerate(graph.nodes) if region.output in node.outputs)
        old = graph.nodes[at]
        # A Split may make other values as well, and goes on making them.
        kept = replace(old, outputs=tuple(f"{v}.unused" if v == region.output else v for v in old.outputs))
        nodes = (*graph.nodes[:at], kept, *layer.nodes, *graph.nodes[at + 1 :])
        graph = replace(graph, nodes=nodes, constants={**graph.constants, **layer.constants})
    graph = graph.pruned()
    for reason, label in _barriers(graph):
        left[reason].append(label)
    merged = {n.label: tuple(steps) for n in graph.nodes if len(steps := sources.get(n.outputs[0], [])) > 1}
    return Collapse(graph, merged, {reason: tuple(dict.fromkeys(labels)) for reason, labels in left.items()})


def _precomputed(graph: Graph, arithmetic: Arithmetic) -> Graph:
    """With the arithmetic on weights alone carried out, such as W + B·A."""
    constants, nodes = dict(graph.constants), []
    for node in graph.nodes:
        is_constant = all(name in constants for name in node.inputs if name)
        if is_constant and set(graph.outputs).isdisjoint(node.outputs):
            results = zip(node.outputs, apply(node, constants, constants, arithmetic), strict=True)
            constants.update({name: held(reshape(value, value.shape[1:]), name) for name, value in results})
        else:
            nodes.append(node)
    graph = replace(graph, nodes=tuple(nodes), constants=constants)
    return with_dense_layers(graph) if any(node.op in ("Gemm", "MatMul") for node in nodes) else graph


def _barriers(graph: Graph) -> list[tuple[str, str]]:
    """The reason at each node where one run of affine steps ends and another could have begun."""
    discrete, found = graph.discrete, []
    runs = {node.outputs[0]: region for region in regions(graph) for node in region.nodes}
    ends = {region.output for region in runs.values() if region.work}
    for node in graph.nodes:
        if node.outputs[0] in discrete or (OPERATORS[node.op].moves and not obstacle(node, graph)):
            continue
        if reason := obstacle(node, graph):
            found.append((reason, node.label))
        elif node.outputs[0] not in runs:
            found.append(("it joins branches that are not affine in one value", node.label))
        elif runs[node.outputs[0]].source in ends:
            found.append(("the value before it is needed elsewhere too", node.label))
    return found
