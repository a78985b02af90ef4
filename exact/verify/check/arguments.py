"""Turns what users pass to `check` into a network and arrays."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from exact.errors import ExactError
from exact.nets.net import Net, constant
from exact.rational import as_numpy
from exact.rational.reading import is_float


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


def by_output(net: Net, observed: object, name: str) -> dict[str, object]:
    """The observed values of each output that is made of real numbers."""
    outputs = net.graph.outputs
    real = (
        outputs
        if len(net.graph.nodes) == 1 == len(outputs) and net.layers
        else [output for output in outputs if output not in net.graph.discrete]
    )
    if not real:
        raise ExactError("the model's outputs are integers or labels, which do not round; check the logits")
    if len(outputs) > 1 and isinstance(observed, tuple | list) and len(observed) == len(outputs):
        observed = dict(zip(outputs, observed, strict=True))
    elif (
        isinstance(observed, tuple | list)
        and len(observed) == 1
        and np.ndim(getattr(observed[0], "shape", 0)) == 1
    ):
        observed = observed[0]  # onnxruntime returns a list of outputs
    if not isinstance(observed, Mapping):
        if len(real) > 1:
            raise ExactError(
                f"the model's outputs are {', '.join(real)}; give {name} as a dict of one or more"
            )
        return {real[0]: observed}
    if not set(observed) <= set(outputs) or not set(observed) & set(real):
        raise ExactError(
            f"{name} has {', '.join(map(str, observed))}; name some of the outputs: {', '.join(real)}"
        )
    return {output: observed[output] for output in real if output in observed}


def only(net: Net, output: str) -> Net:
    return net if len(net.graph.outputs) == 1 else Net(replace(net.graph, outputs=(output,)).pruned())


def tolerance(atol: object, rtol: object) -> tuple[float, float] | None:
    if atol is None and rtol is None:
        return None
    for name, value in ("atol", atol), ("rtol", rtol):
        if value is not None and not (isinstance(value, int | float | np.floating) and 0 <= value < math.inf):
            raise ExactError(f"{name} is {value!r:.80}; give a finite number that is not negative")
    return float(atol or 0), float(rtol or 0)  # type: ignore[arg-type]
