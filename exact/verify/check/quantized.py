"""The operands that an honest kernel of a lone product may really multiply, where quantization is involved.

A recipe may declare that the kernel quantizes an operand. Its codes may then go either way within rounding of
a tie, and it may also use the operand as given, which is more precise. A 16-bit kernel may round its scales.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.graph import Node
from exact.nets.net import Net
from exact.quantization import Quantized, Scheme
from exact.verify.bounds.interval import rounded
from exact.verify.check.findings import FAR, Finding
from exact.verify.check.layer import try_layer
from exact.verify.check.products import fed_input, read
from exact.verify.edits.quantized_edits import QUANTIZED_ACTIVATIONS, conventions

Causes = dict[str, str]
NOT_LONE = (
    "a recipe that quantizes can be checked on one dense layer only; "
    "check the model a layer at a time, or write the quantization into the reference"
)


def try_product(
    net: Net, node: Node, x: Any, observed: NDArray[Any], floats: Floats, declared: Floats
) -> Finding:
    """`floats` is the product's own recipe, and `declared` has the schemes. The first operands are shown."""
    found = []
    choices = product(
        _inputs(net, node, x, floats, declared.inputs), _weights(net, node, floats, declared.weights)
    )
    for (own, first), (edited, second) in choices:
        found.append(finding := try_layer(edited, node, own, observed, floats))
        if (conclusion := finding.conclusion).verdict in ("rounding", "inconclusive"):
            return replace(finding, conclusion=replace(conclusion, causes=first | second | conclusion.causes))
    shown = next((finding for finding in found if finding.conclusion.causes), found[0])
    if shown.conclusion.verdict == "wrong" and any(each.conclusion.verdict != "wrong" for each in found):
        return replace(shown, conclusion=replace(shown.conclusion, verdict="suspect", reason=FAR))
    return shown


def _quantized(values: Value, floats: Floats, scheme: Scheme) -> Iterator[Quantized]:
    """By each convention that gives other codes."""
    given, made = read(values, (floats.format, floats.cast_mode)), list[Quantized]()
    for q in (each.quantize(given) for each in conventions(scheme)):
        if not any(np.array_equal(q.codes, other.codes) for other in made):
            made.append(q)
            yield q


def _inputs(
    net: Net, node: Node, x: Any, floats: Floats, scheme: Scheme | None
) -> Iterator[tuple[Any, Causes]]:
    if scheme is not None:
        if (name := fed_input(net, node)) is None:
            raise ExactError(NOT_LONE)
        named = (
            x
            if isinstance(x, dict)
            else dict(zip(net.graph.inputs, x if isinstance(x, list) else [x], strict=True))
        )
        for q in _quantized(named[name], floats, scheme):
            yield named | {name: q}, {QUANTIZED_ACTIVATIONS: f"The inputs are quantized to {q.scheme}."}
    yield x, {}


def _weights(net: Net, node: Node, floats: Floats, scheme: Scheme | None) -> Iterator[tuple[Net, Causes]]:
    name, graph = node.inputs[1], net.graph

    def having(weights: Value) -> Net:
        return Net(replace(graph, constants={**graph.constants, name: weights}))

    if scheme is not None:
        if node.op != "Dense":
            raise ExactError(NOT_LONE)
        for q in _quantized(graph.constants[name], floats, scheme):
            yield having(q), {"quantized weights": f"The weights are quantized to {q.scheme}."}
    yield net, {}
    stored = graph.constants.get(name)
    if isinstance(stored, Quantized) and 8 <= floats.format.precision < 24 and stored.offsets is None:
        scales = stored.scales.astype(np.float64) * float(stored.global_scale)
        narrow = rounded(scales, floats.format, floats.cast_mode)
        if (narrow != scales).any():
            with suppress(ExactError):  # they may overflow
                q = Quantized(stored.codes, narrow, stored.zeros, stored.block, element=stored.element)
                yield having(q), {"narrow scales": f"The weights' scales are rounded to {floats.format}."}
