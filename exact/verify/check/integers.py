"""Products of whole numbers with integer results. Those must be equal, and a fault gets its causes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Value
from exact.errors import ExactError
from exact.floats import Floats
from exact.formats.integers import Integers
from exact.nets.net import Net
from exact.nets.operators.operands import is_discrete
from exact.quantization import Quantized
from exact.rational import array, as_numpy
from exact.verify.bounds.interval import floats_of
from exact.verify.check import discrete
from exact.verify.check.arguments import arrays_of
from exact.verify.check.findings import Conclusion
from exact.verify.check.layer import measure_sums
from exact.verify.check.products import sole_product, survey
from exact.verify.check.records import Check

FLOAT64 = Floats("float64")


def is_integer_product(net: Net, x: object, observed: object) -> bool:
    """Whether a network over the reals is one product of whole numbers, and `observed` has integers."""
    values = as_numpy(observed)
    if not (isinstance(values, np.ndarray) and values.dtype.kind in "iu" and sole_product(net)):
        return False
    plain = not any(map(net.graph.own_format, net.graph.dtypes))
    return plain and all(map(_is_whole, (*arrays_of(x), *net.graph.constants.values())))


def _is_whole(value: Value) -> bool:
    if isinstance(value, Quantized):
        parts = (part for part in (value.scales, value.zeros, value.offsets) if part is not None)
        whole = isinstance(value.element, Integers) and value.global_scale.denominator == 1
        return whole and not any((part.astype(np.float64) % 1).any() for part in parts)
    floats = floats_of(value)
    return is_discrete(value) or (floats is not None and bool((np.trunc(floats) == floats).all()))


def measure_integers(net: Net, x: object, observed: NDArray[Any], floats: Floats) -> Check:
    """For an `is_integer_product`. Float64 adds whole numbers exactly up to 2^53."""
    sums = survey(net, x, (None, None, None))
    if not sums.size.max() < 2**52:
        raise ExactError(
            "its sums may pass 2^52, which is too large to compare as integers; declare a format"
        )
    exact = sums.total.astype(np.int64).ravel()
    off = observed.ravel() != exact
    conclusion = (
        Conclusion("wrong", discrete.DIFFERS) if off.any() else Conclusion("rounding", discrete.EQUAL)
    )
    result = discrete.record_of(conclusion, floats, observed, exact, off)
    return replace(result, explanations=_causes(net, x, observed)) if off.any() else result


def with_causes(result: Check, net: Net, x: object, observed: NDArray[Any]) -> Check:
    """For a network of integers. If it is one product, that over the reals shows what is wrong."""
    graph = net.graph
    if result.verdict != "wrong" or not sole_product(net) or not graph.discrete.issuperset(graph.inputs):
        return result
    sizes = {each.inputs[i] for each in graph.nodes for i in each.operator.static if i < len(each.inputs)}
    constants = {name: value if name in sizes else array(value) for name, value in graph.constants.items()}
    nodes = tuple(
        replace(each, op="Identity", attributes={}) if each.op == "Cast" else each for each in graph.nodes
    )
    real = Net(replace(graph, nodes=nodes, constants=constants, types={}, format=""))
    if not np.array_equal(survey(real, x, (None, None, None)).total, net.forward(x)):  # a cast or a sum wraps
        return result
    return replace(result, explanations=_causes(real, x, observed))


def _causes(net: Net, x: object, observed: NDArray[Any]) -> dict[str, str]:
    node = sole_product(net)
    assert node is not None
    return measure_sums(
        net, node, x, observed.astype(np.float64).ravel(), FLOAT64, integers=True
    ).conclusion.causes
