"""Picks the measurement that suits a network with one output, and turns what it finds into a record."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError
from exact.floats import Floats
from exact.nets.batches import batch_size
from exact.nets.graph import Graph, Node
from exact.nets.net import Net
from exact.nets.shapes import BLANKS
from exact.verify.bounds.honest import typed_kernel
from exact.verify.check import arguments, containers, discrete, integers, summary
from exact.verify.check.decisions import decided_values, follows_open_order
from exact.verify.check.declaration import Declaration, is_cast_last, is_fp8, main_recipe
from exact.verify.check.findings import UNSORTED, Finding
from exact.verify.check.intermediates import widened
from exact.verify.check.network import measure_network
from exact.verify.check.products import sole_product
from exact.verify.check.quantized import NOT_LONE, measure_product
from exact.verify.check.records import SEVERITY, Check
from exact.verify.check.shortcuts import with_shortcuts
from exact.verify.check.verdicts import FLUSHED
from exact.verify.reference import Reference


def measure(
    net: Net,
    x: object,
    observed: object,
    declaration: Declaration,
    given: tuple[float, float] | None = None,
    name: str = "observed",
) -> tuple[Check, NDArray[Any]]:
    """The record for a network with one output, and the observed floats laid flat, if it has any."""
    result, flat = _measured(net, x, observed, declaration, given, name)
    if not result and follows_open_order(net, x):
        result = replace(result, verdict="inconclusive", reason=UNSORTED, explanations={})
    return result, flat


def _measured(
    net: Net,
    x: object,
    observed: object,
    declaration: Declaration,
    given: tuple[float, float] | None,
    name: str,
) -> tuple[Check, NDArray[Any]]:
    counts = net.graph.outputs[0] in net.graph.discrete
    unstated = declaration.format is None or declaration.recorded
    whole = not counts and unstated and integers.is_integer_product(net, x, observed)
    if counts or whole:
        values, floats = arguments.whole_values(observed, name), declaration.for_steps(net, x)
    else:
        values, floats = declaration.read(net, x, observed, name)
    if declaration.intermediates is not None:
        output = floats.output
        net = Net(widened(net.graph, declaration.intermediates, output))
        declaration = replace(declaration, format=None)
        floats = replace(declaration.for_steps(net, x), output=output)
    if not values.size and not batch_size(net.batch(x)):
        raise ExactError(f"{name} is empty, so there is nothing to check; give at least one input")
    with np.errstate(all="ignore"):
        _match_shapes(net, x, values, name)
        if not values.size:
            return discrete.empty(values.shape, floats), values
        if counts:
            result = discrete.measure_discrete(net, x, values, _unquantized(floats, net.graph))
            return integers.with_causes(result, net, x, values), np.zeros(0)
        if whole:
            return integers.measure_integers(net, x, values, floats), np.zeros(0)
        flat = values.reshape(-1)
        finding = _under_any_reading(net, x, flat, floats)

        def under(other: Declaration) -> tuple[Floats, Finding]:
            own = other.read(net, x, values, name)[1]
            return own, _under_any_reading(net, x, flat, own)

        floats, finding = with_shortcuts(net.graph, declaration, (floats, finding), under)
        if finding.conclusion.verdict != "rounding" and declaration.may_saturate(floats):
            floats, finding = _saturated(net, x, flat, floats) or (floats, finding)
        if finding.conclusion.verdict in ("suspect", "wrong"):
            conclusion = containers.printed(flat, finding, floats.output)
            finding = replace(finding, conclusion=conclusion) if conclusion else finding
        if finding.conclusion.verdict in ("suspect", "wrong") and not is_cast_last(net.graph):
            finding = _with_narrower(net, x, flat, floats, finding)
        return summary.record(finding, values, floats, given), flat


def _measurement(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    node, plain = sole_product(net), _unquantized(floats)
    if node and arguments.is_finite(net, x) and (own := _product_recipe(net.graph, node, plain)):
        return measure_product(net, node, x, observed, own, floats)
    return measure_network(net, x, observed, _unquantized(floats, net.graph))


def _unquantized(floats: Floats, graph: Graph | None = None) -> Floats:
    """A graph in which the recipe's schemes would act is refused."""
    if not floats.quantizes:
        return floats
    for node in graph.nodes if graph else ():
        multiplies = node.operator.factors or node.op in ("Attention", "GRU", "LSTM", "RNN")
        if graph and multiplies and node.inputs[0] not in graph.discrete:
            raise ExactError(NOT_LONE)
    return replace(floats, inputs=None, weights=None)


def _under_any_reading(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Finding:
    finding = _measurement(net, x, observed, floats)
    for graph in net.graph.other_readings() if finding.conclusion.verdict != "rounding" else ():
        other = _measurement(Net(graph), x, observed, floats)
        if SEVERITY[other.conclusion.verdict] < SEVERITY[finding.conclusion.verdict]:
            note = (
                "ONNX's specification has two readings of a node here, and this is judged by the other one."
            )
            finding = replace(other, notes=(*other.notes, note))
    return finding


def _product_recipe(graph: Graph, node: Node, floats: Floats) -> Floats | None:
    """The recipe of a lone product, unless the casts around it round its operands or its result further."""
    main = main_recipe(graph, floats)
    dtypes = {graph.own_format(name) for name, dtype in graph.dtypes.items() if "float" in dtype}
    recipes = {own: typed_kernel(main, own) if own else main for own in dtypes | {graph.working_format(node)}}
    recipe = recipes[graph.working_format(node)]
    plain = recipe.output == floats.output and all(r.format.holds(recipe.format) for r in recipes.values())
    return recipe if plain else None


def _match_shapes(net: Net, x: object, values: NDArray[Any], name: str) -> None:
    graph = net.graph
    by_values = graph.guarded or decided_values(graph) or any(node.operator.sizing for node in graph.nodes)
    wanted = tuple(net.forward(x, Reference() if by_values else BLANKS).shape)
    if not arguments.same_shape(wanted, values.shape) and values.shape != (math.prod(wanted),):
        remedy = "put its axes in that order" if sorted(wanted) == sorted(values.shape) else "match them"
        raise ExactError(f"{name} has shape {values.shape} but the network gives {wanted}; {remedy}")


def _saturated(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> tuple[Floats, Finding] | None:
    """The result under a cast that stops at the largest value, if that is rounding."""
    clamping = replace(floats, output=floats.output.variant(overflow="saturate"))
    finding = _measurement(net, x, observed, clamping)
    if finding.conclusion.verdict != "rounding":
        return None
    detail = f"Results past ±{floats.output.largest:g} are clamped to that."
    conclusion = finding.conclusion.with_cause("saturating cast", detail)
    return clamping, replace(finding, conclusion=conclusion)


def _with_narrower(net: Net, x: object, observed: NDArray[Any], floats: Floats, finding: Finding) -> Finding:
    """Names a narrower format in which the result would be rounding. The verdict stays as it is."""
    for narrower in containers.narrower_formats(observed, floats.output)[:2]:
        recipe = Floats(narrower, "float32")
        narrow = _measurement(net, x, observed, recipe).conclusion
        if narrow.verdict != "rounding" or FLUSHED in narrow.causes:  # flushing allows much
            continue
        option = recipe if is_fp8(narrower) else narrower
        words = (
            f"Every value fits {narrower}, and as {narrower} the verdict would be rounding. "
            f'If the result is meant to be {narrower}, declare format="{option}" (--format {option}).'
        )
        if not containers.is_widened(observed, narrower):
            return replace(finding, notes=(*finding.notes, words))
        return replace(finding, conclusion=finding.conclusion.with_cause(f"{narrower} result", words))
    return finding
