"""Turns what users pass to `check` into a network, arrays and declared formats."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.errors import ExactError, located
from exact.floats import Floats, Order
from exact.floats.cores import CORES
from exact.formats import FORMATS, Format, round_floats, widen
from exact.nets.net import Net, constant
from exact.nets.simplify import discrete_values
from exact.rational import as_numpy
from exact.rational.reading import is_float
from exact.verify.check.findings import same

FLOAT32 = FORMATS["float32"]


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
        else [output for output in outputs if output not in discrete_values(net.graph)]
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


def fits(values: NDArray[Any], format: Format) -> bool:
    """A few values are tried first, since they settle most cases."""
    flat = values.reshape(-1)
    if not format.has_nan and np.isnan(widen(flat)).any():
        return False
    return all(
        same(widen(round_floats(part, format)), widen(part)).all()
        for part in (flat[:: len(flat) // 64 + 1], flat)
    )


def declared(
    net: Net, observed: object, name: str, format: object, accumulate: object, tensor_core: str | None
) -> tuple[NDArray[Any], Floats]:
    """The observed values as floats, and the recipe that stands for what the user declared."""
    recipe = (
        Floats.of(format)
        if isinstance(format, Floats) or (isinstance(format, str) and re.search(r",|\.json$", format))
        else None
    )
    stated = recipe.output if recipe else None if format is None else Format.of(format)
    values = as_numpy(observed)
    if isinstance(values, np.ndarray | np.generic) and is_float(values.dtype) and not np.ma.is_masked(values):
        values = np.asarray(values)
        own = Format.of(values.dtype)
        if stated and own.precision > 32 > stated.precision and not recipe and accumulate is None:
            own = FLOAT32 if stated.name == "tf32" else stated  # doubles that were read from text
            values = round_floats(values, own)
    elif stated is None:
        raise ExactError(f'{name} has no float dtype to give its format; declare one, as in format="float32"')
    else:
        own = FLOAT32 if stated.name == "tf32" else stated
        with located(name):
            values = Floats(own).lift(values)
    if not values.size:
        raise ExactError(f"{name} is empty, so there is nothing to check; give at least one output")

    if recipe:
        if accumulate is not None or tensor_core is not None:
            raise ExactError(
                "a recipe states its own accumulator and order; leave out accumulate and tensor_core"
            )
        if not fits(values, recipe.output):
            raise ExactError(f"{name} has values that {recipe.output} lacks; give the recipe output={own}")
        return values, _narrowest_sums(recipe)
    if stated is None:  # a model in mixed precision says so in its types
        types = [FORMATS[dtype] for dtype in net.graph.types.values() if dtype in FORMATS]
        types = [kind for kind in types if kind.precision >= 8] if own in types else []
        inputs, output = min([own, *types], key=lambda f: f.precision), own
    else:  # values that the declared format lacks show that only the inputs were in it
        inputs, output = (
            stated,
            stated if stated.name != "tf32" and (own == stated or fits(values, stated)) else own,
        )
    wide = Format.of(accumulate) if accumulate is not None else inputs if inputs.precision >= 24 else FLOAT32
    if tensor_core is None:
        return values, Floats(inputs, wide, output)
    if tensor_core not in CORES:
        raise ExactError(f"tensor_core is {tensor_core!r:.80}; choose from: {', '.join(CORES)}")
    return values, Floats("tf32" if inputs == FLOAT32 else inputs, wide, output, tensor_core)


def _narrowest_sums(recipe: Floats) -> Floats:
    """An order may hold some partial sums in a format of its own. The bound takes all to be that narrow."""
    if not re.search(r"@|:[a-z]", recipe.order.text):
        return recipe
    steps = (step for order in recipe.order.choices for step in order.steps(order.terms or 64, recipe.format))
    formats = {recipe.accumulate, *(step.format for step in steps if step.format)}
    if all(format.holds(recipe.accumulate) for format in formats):
        return recipe
    common = next((f for f in formats if all(other.holds(f) for other in formats)), None) or Format.custom(
        min(f.precision for f in formats), max(f.emin for f in formats), min(f.emax for f in formats)
    )
    return replace(
        recipe,
        accumulate=common,
        order=recipe.order.at(recipe.accumulate) if recipe.order.table is None else Order("sequential"),
    )


def tolerance(atol: object, rtol: object) -> tuple[float, float] | None:
    if atol is None and rtol is None:
        return None
    for name, value in ("atol", atol), ("rtol", rtol):
        if value is not None and not (isinstance(value, int | float | np.floating) and 0 <= value < math.inf):
            raise ExactError(f"{name} is {value!r:.80}; give a finite number that is not negative")
    return float(atol or 0), float(rtol or 0)  # type: ignore[arg-type]
