"""Edits of a reference that dequantizes by hand. Codes are values of 8 bits or fewer that reach a product."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from exact.nets.graph import Node
from exact.quantization import Scheme
from exact.verify.bounds.interval import rounded
from exact.verify.edits.edit import Edit, Problem, of_node
from exact.verify.edits.quantized_edits import ACTIVATIONS, QUANTIZED_ACTIVATIONS

CODES = ("int8", "uint8", "float8", "float4")
"""How the names of their dtypes begin."""


def _behind(problem: Problem, name: str) -> list[str]:
    """The leaves that a value comes from, other than through a product."""
    needed = {name}
    for node in reversed(problem.graph.nodes):
        if not needed.isdisjoint(node.outputs) and not node.operator.factors:
            needed.update(node.inputs)
    return [leaf for leaf in problem.leaves if leaf in needed]


def misread_codes(problem: Problem, node: Node) -> Iterator[Edit]:
    """At a product with a factor that comes from codes."""
    graph, leaves = problem.graph, problem.leaves
    if not node.operator.factors or not any(dtype.startswith(CODES) for dtype in graph.dtypes.values()):
        return
    sources = [_behind(problem, name) for name in node.inputs[:2]]
    codes = [
        [name for name in own if graph.dtypes[name].startswith(CODES) and leaves[name].size > 1]
        for own in sources
    ]
    for own, others, plain in zip(codes, codes[::-1], sources[::-1], strict=False):
        if not own:
            continue
        yield from _of_codes(problem, node, max(own, key=lambda name: leaves[name].size))
        reals = [name for name in plain if name not in graph.discrete and leaves[name].size > 1]
        if not others and len(reals) == 1:
            yield from _of_activations(problem, node, reals[0])
    beside = {name for own, found in zip(sources, codes, strict=True) if found for name in own}
    for name, reader in problem.first_readers.items() if beside else ():
        value = leaves.get(name)
        invertible = value is not None and value.dtype.kind == "f" and value.all()
        if invertible and (leaves[name].size == 1 or name in beside):
            make = partial(problem.with_leaves, {name: 1 / leaves[name]})
            yield of_node(reader, "inverted scale", f"The reciprocal of {name} is used", 1, make)


def _of_codes(problem: Problem, node: Node, name: str) -> Iterator[Edit]:
    graph, value = problem.graph, problem.leaves[name]
    swaps = [value.take(np.arange(n) ^ 1, axis, mode="clip") for axis, n in enumerate(value.shape) if n > 1]
    if name in graph.discrete and int(value.max()) - int(value.min()) > 15:  # two codes to a byte
        swaps = [(value.view(np.uint8) << 4 | value.view(np.uint8) >> 4).view(value.dtype)]
    for swapped in swaps[-2:]:
        make = partial(problem.with_leaves, {name: swapped})
        yield of_node(node, "swapped nibbles", f"Each pair of codes in {name} is swapped", 1, make)
    for cast in graph.nodes:
        converts = cast.op == "Cast" and cast.outputs[0] not in graph.discrete
        of_codes = converts and cast.inputs[0] in graph.discrete and name in _behind(problem, cast.inputs[0])
        for step in (1, -1) if of_codes else ():
            detail = f"The zero points of {name} act as if they were {'greater' if step > 0 else 'less'} by 1"
            make = partial(problem.passed_through, cast.outputs[0], "Sub", np.array(float(step)))
            yield of_node(cast, "zero point off by one", detail, 1, make)


def _of_activations(problem: Problem, node: Node, name: str) -> Iterator[Edit]:
    def quantized(scheme: Scheme) -> Problem:
        return problem.with_leaves({name: rounded(scheme.quantize(problem.leaves[name]), "float64")})

    for text in (*ACTIVATIONS, "int8,block=32,division=inverse", "int8,block=64", "int8,block=128"):
        detail = f"The kernel quantizes {name} to {text}. If that is meant, write it into the reference"
        yield of_node(node, QUANTIZED_ACTIVATIONS, detail, 2, partial(quantized, Scheme(text)))
