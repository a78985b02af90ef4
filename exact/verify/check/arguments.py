"""Turns what users pass to `check` into a network and arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import squeezed
from exact.capture.trees import is_array, leaves, result_name
from exact.errors import ExactError, listed
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended
from exact.nets.net import Net, constant
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.bounds.interval import doubles


def inputs_of(x: object, count: int = 1) -> Any:
    """Arrays stay as they are, so that they may hold infinities. Anything else becomes exact, once."""
    if isinstance(x, Mapping):
        return {name: inputs_of(value) for name, value in x.items()}
    if count > 1 and isinstance(x, tuple | list):
        return [inputs_of(value) for value in x]
    x = as_numpy(x)
    if isinstance(x, np.ndarray) and not np.ma.is_masked(x) and (is_float(x.dtype) or x.dtype.kind in "biu"):
        return np.asarray(x)
    return constant(x, "x")


def arrays_of(x: object) -> list[Any]:
    """Those that `inputs_of` gave."""
    return list(x.values() if isinstance(x, dict) else x if isinstance(x, list) else [x])


def is_finite(net: Net, x: object) -> bool:
    """Whether all inputs and constants are."""
    finite = all(np.isfinite(v).all() for v in arrays_of(x) if isinstance(v, np.ndarray))
    return finite and not any(isinstance(value, Extended) for value in net.graph.constants.values())


def by_output(net: Net, observed: object, name: str) -> dict[str, object]:
    """The observed values of each output that was given: by name, or nested as the reference returns them."""
    outputs = net.graph.outputs
    if isinstance(observed, Mapping) and observed and set(observed) <= set(outputs):
        return {output: observed[output] for output in outputs if output in observed}
    arrays = {path: value for path, value in leaves(observed) if is_array(value)}
    by_name = {result_name(path): value for path, value in arrays.items()}
    if by_name.keys() == set(outputs):
        return by_name
    if isinstance(observed, tuple | list) and len(outputs) > 1 and len(observed) == len(outputs):
        return dict(zip(outputs, observed, strict=True))
    if len(arrays) == len(outputs) and not isinstance(observed, Mapping):  # onnxruntime lists even one
        return dict(zip(outputs, arrays.values(), strict=True))
    real = (
        outputs if len(outputs) == 1 else [output for output in outputs if output not in net.graph.discrete]
    )
    whole = len(outputs) == 1 or is_array(observed) or not arrays
    if len(real) == 1 and whole and not isinstance(observed, Mapping):
        return {real[0]: observed}
    given = listed([*map(str, observed)] if isinstance(observed, Mapping) else [*by_name], 12) or "none"
    raise ExactError(
        f"the model's outputs are {listed(outputs, 12)}, and {name} has {given}; "
        "give it as the model returns them, or as a dict of one or more"
    )


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    """Axes of size 1 do not count."""
    return squeezed(first) == squeezed(second)


def whole_values(observed: object, name: str) -> NDArray[Any]:
    """Integers, truth values or labels. Numbers that were read from text may be floats."""
    values = as_numpy(observed)
    values = np.asarray(values.round("float64") if hasattr(values, "arrange") else values)
    if values.dtype == object and all(isinstance(item, str) for item in values.flat):
        return values.astype(str)
    if values.dtype.kind not in "biuU" and not is_float(values.dtype):
        raise ExactError(
            f"{name} is {observed!r:.80}; give an array of the integers or labels that the model gave"
        )
    return doubles(values) if is_float(values.dtype) else values


def only(net: Net, output: str) -> Net:
    """The network of one output, without the widenings that a kernel may leave out."""
    graph = net.graph if len(net.graph.outputs) == 1 else replace(net.graph, outputs=(output,)).pruned()
    if any(node.attributes.get("optional") for node in graph.nodes):
        graph = replace(graph, nodes=tuple(_unwidened(graph, node) for node in graph.nodes))
    return net if graph is net.graph else Net(graph)


def _unwidened(graph: Graph, node: Node) -> Node:
    optional = node.attributes.get("optional") and graph.is_float_cast(node)
    return replace(node, op="Identity", attributes={}) if optional else node


def tolerance(atol: object, rtol: object) -> tuple[float, float] | None:
    if atol is None and rtol is None:
        return None
    for name, value in ("atol", atol), ("rtol", rtol):
        if value is not None and not (isinstance(value, int | float | np.floating) and 0 <= value < math.inf):
            raise ExactError(f"{name} is {value!r:.80}; give a finite number that is not negative")
    return float(atol or 0), float(rtol or 0)  # type: ignore[arg-type]
