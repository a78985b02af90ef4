"""The operands that an honest kernel of a lone product may really multiply, where quantization is involved.

A recipe may declare that the kernel quantizes an operand. Its codes may then go either way within rounding of
a tie, and it may also use the operand as given, which is more precise. A 16-bit kernel may round its scales,
and its sums before it scales them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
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
from exact.verify.bounds.interval import doubles, rounded
from exact.verify.check.arguments import arrays_of
from exact.verify.check.findings import CONSISTENT, FAR, Conclusion, Finding
from exact.verify.check.layer import USUAL, measure_sums
from exact.verify.check.products import fed_input, read, survey
from exact.verify.edits.quantized_edits import QUANTIZED_ACTIVATIONS, conventions

Causes = dict[str, str]
NOT_LONE = (
    "a recipe that quantizes can be checked on one dense layer only; "
    "check the model a layer at a time, or write the quantization into the reference"
)
SCALED_LATE = {
    "scale after the cast": "Each sum is rounded and then scaled, as `(x @ codes.T) * scales` does."
}


def measure_product(
    net: Net, node: Node, x: Any, observed: NDArray[Any], floats: Floats, declared: Floats
) -> Finding:
    """`floats` is the product's own recipe, and `declared` has the schemes. The first operands are shown."""
    found = []
    choices = product(
        _inputs(net, node, x, floats, declared.inputs), _weights(net, node, floats, declared.weights)
    )
    for (own, first), (edited, second) in choices:
        found.append(finding := measure_sums(edited, node, own, observed, floats))
        if (conclusion := finding.conclusion).verdict in ("rounding", "inconclusive"):
            return replace(finding, conclusion=replace(conclusion, causes=first | second | conclusion.causes))
    shown = next((finding for finding in found if finding.conclusion.causes), found[0])
    seen = doubles(observed)
    for low, high in _scaled_late(net, node, x, floats):
        if ((low <= seen) & (seen <= high) & np.isfinite(seen)).all():
            ends = (*shown.worst.bound, float(low[shown.worst.place]), float(high[shown.worst.place]))
            worst = replace(shown.worst, bound=(min(ends), max(ends)))
            atol = float(np.abs([low - shown.reference, high - shown.reference]).max())
            return replace(
                shown, conclusion=Conclusion("rounding", CONSISTENT, SCALED_LATE), worst=worst, atol=atol
            )
    if shown.conclusion.verdict == "wrong" and any(each.conclusion.verdict != "wrong" for each in found):
        return replace(shown, conclusion=replace(shown.conclusion, verdict="suspect", reason=FAR))
    return shown


def _scaled_late(net: Net, node: Node, x: Any, floats: Floats) -> Iterator[Any]:
    """Each output's least and greatest value, if its sum is cast before the scale that its row shares.

    Only the sum has a tolerance. The later steps are monotone, and are replayed in each way.
    """
    graph, q = net.graph, net.graph.constants.get(name := node.inputs[1])
    if node.op != "Dense" or not isinstance(q, Quantized) or not 8 <= floats.output.precision < 24:
        return
    scales, inner = np.full(len(q), float(q.global_scale)), q.replaced(global_scale=Fraction(1))
    if q.scales.shape[1] == 1 and q.offsets is None:
        scales *= q.scales.astype(float)[np.arange(len(q)) // q.block[0], 0]
        inner = inner.replaced(scales=np.ones(q.scales.shape))
    biases = [graph.constants.get(each) for each in node.inputs[2:]] or [np.zeros(len(q))]
    if (scales == 1).all() or biases[0] is None:
        return
    nodes = tuple(replace(node, inputs=node.inputs[:2]) if each is node else each for each in graph.nodes)
    bare = Net(replace(graph, nodes=nodes, constants={**graph.constants, name: inner}).pruned())
    conversion, cast = (floats.format, floats.cast_mode), partial(rounded, format=floats.output)
    sums = survey(bare, x, (conversion, conversion, None)).arrange(np.ravel)
    noise = 4 * USUAL * 2.0**-24 * np.maximum(np.sqrt(sums.terms) * np.abs(sums.total), sums.size)
    ends, rows = cast(sums.total + [[-1], [1]] * noise), sums.place % len(q)
    for scale, bias in product((scales, cast(scales)), (rounded(biases[0], "float32"), cast(biases[0]))):
        scaled = rounded(ends * scale[rows], "float32")
        yield from (np.sort(cast(rounded(own + bias[rows], "float32")), 0) for own in (scaled, cast(scaled)))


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
        named = x if isinstance(x, dict) else dict(zip(net.graph.inputs, arrays_of(x), strict=True))
        for q in _quantized(named[name], floats, scheme):
            yield named | {name: q}, {QUANTIZED_ACTIVATIONS: f"The inputs are quantized to {q.scheme}."}
    yield x, {}


def _weights(net: Net, node: Node, floats: Floats, scheme: Scheme | None) -> Iterator[tuple[Net, Causes]]:
    name, graph = node.inputs[1], net.graph

    def having(weights: Value) -> Net:
        return Net(graph.with_constants({name: weights}))

    if scheme is not None:
        if node.op != "Dense":
            raise ExactError(NOT_LONE)
        for q in _quantized(graph.constants[name], floats, scheme):
            yield having(q), {"quantized weights": f"The weights are quantized to {q.scheme}."}
    yield net, {}
    stored = graph.constants.get(name)
    if isinstance(stored, Quantized) and 8 <= floats.format.precision < 24 and stored.offsets is None:
        scales, g = stored.scales.astype(np.float64), np.array(float(stored.global_scale))
        narrow = partial(rounded, format=floats.format, rounding=floats.cast_mode)
        for own in [narrow(scales * g), *[narrow(scales) * narrow(g)] * bool(g != 1)]:
            with suppress(ExactError):  # they may overflow
                q = Quantized(stored.codes, own, stored.zeros, stored.block, element=stored.element)
                if (own != scales * g).any():
                    yield having(q), {"narrow scales": f"The weights' scales are rounded to {floats.format}."}
