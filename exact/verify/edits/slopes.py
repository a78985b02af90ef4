"""First-order passes over a tape: gradients backward, and independent variances forward.

An infinity has no slope here: a masked score moves no output, however it is changed.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.functions import FUNCTIONS
from exact.nets.operators.formulas import Formula
from exact.verify.bounds.interval import Doubles, rounded
from exact.verify.bounds.sums import contract
from exact.verify.edits.tape import PLAIN, Step, Tape

Slope = Callable[[], Any]


def finite(values: Any) -> Doubles:
    """With zeros for infinities and NaNs."""
    values = np.asarray(values)
    return values if math.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0.0)


def _slope(tape: Tape, i: int, place: int) -> Any:
    """The derivative of a pointwise step by one of its operands."""
    step, y = tape.steps[i], tape.values[i]
    a, b = (tape.values[j] for j in (step.operands[0], step.operands[-1]))
    rules: dict[str, tuple[Slope, ...]] = {
        "cast": (lambda: 1.0,),
        "negate": (lambda: -1.0,),
        "add": (lambda: 1.0, lambda: 1.0),
        "multiply": (lambda: b, lambda: a),
        "square": (lambda: 2 * a,),
        "divide": (lambda: 1 / b, lambda: -y / b),
        "power": (lambda: b * a ** (b - 1), lambda: y * np.log(np.abs(a))),
        "maximum": (lambda: a >= b, lambda: a < b),
        "select": (lambda: step.option, lambda: ~step.option),
        "apply": (lambda: y if step.option == "exp" else _derivative(step.option, a),),
    }
    return finite(rules[step.op][place]())


def _derivative(function: str, x: Doubles) -> Doubles:
    return rounded(FUNCTIONS[function].derivative(Formula(PLAIN, x)).value, "float64")


def _summed_to(gradient: Doubles, shape: tuple[int, ...]) -> Doubles:
    """Undoes broadcasting. The first axis runs over the gradients."""
    padded = (1,) * (gradient.ndim - 1 - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded, 1) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(len(gradient), *shape)


def _moved_back(step: Step, gradient: Doubles, shape: tuple[int, ...]) -> Doubles:
    size = math.prod(shape)
    if "origins" not in step.memo:  # 0 stands for padding
        numbers = np.arange(1, size + 1)
        origins: NDArray[Any] = np.asarray(step.option(numbers.reshape(shape))).ravel()
        step.memo["origins"] = None if np.array_equal(origins, numbers) else origins
    rows = gradient.reshape(len(gradient), -1)
    if (origins := step.memo["origins"]) is not None:
        rows = np.array([np.bincount(origins, row, size + 1)[1:] for row in rows])
    return rows.reshape(len(gradient), *shape)


def _is_greatest(x: Doubles) -> NDArray[np.bool_]:
    return np.asarray(np.arange(x.shape[-1]) == x.argmax(-1, keepdims=True))


def _passed_back(tape: Tape, i: int, place: int, gradient: Doubles) -> Doubles:
    step = tape.steps[i]
    operands = [tape.values[j] for j in step.operands]
    shape = operands[place].shape
    if step.op == "move":
        return _moved_back(step, gradient, shape)
    if step.op == "sum":
        return np.broadcast_to(gradient[..., None], (len(gradient), *shape))
    if step.op == "prefix_sums":
        return gradient[..., ::-1].cumsum(-1)[..., ::-1]
    if step.op == "greatest":
        return gradient[..., None] * _is_greatest(operands[0])
    if step.op == "join":
        axis = step.option % len(shape)
        start = sum(part.shape[axis] for part in operands[:place])
        return gradient[(*[slice(None)] * (axis + 1), slice(start, start + shape[axis]))]
    if step.op == "dot" and place < 2:
        turned = gradient.swapaxes(-1, -2) if place else gradient
        return _summed_to(turned @ finite(operands[1 - place]), shape)
    return _summed_to(
        gradient if step.op in ("add", "cast", "dot") else gradient * _slope(tape, i, place), shape
    )


def gradients(tape: Tape, weights: Doubles) -> Iterator[tuple[int, Doubles]]:
    """For each live step, from the last: the gradients of weights[k]·output by its result, as [k, ...]."""
    waiting = {len(tape.steps) - 1: weights.reshape(len(weights), *tape.values[-1].shape)}
    for i in reversed(range(len(tape.steps))):
        if i not in waiting:
            continue
        gradient = waiting.pop(i)
        yield i, gradient
        for place, j in enumerate(() if tape.given[i] else tape.steps[i].operands):
            if tape.live[j]:
                part = _passed_back(tape, i, place, gradient)
                waiting[j] = waiting[j] + part if j in waiting else part


def variances(tape: Tape, own: Callable[[int], Doubles | None]) -> Doubles:
    """Of each output, if each step adds noise of deviation `own`, and no two paths meet the same noise."""
    found: list[Doubles | None] = []
    for i, step in enumerate(tape.steps):
        parts = [found[j] for j in step.operands]
        total = _passed_on(tape, i, parts) if any(part is not None for part in parts) else None
        if (noise := own(i)) is not None:
            total = np.square(noise) if total is None else total + np.square(noise)
        found.append(None if total is None else np.broadcast_to(finite(total), tape.values[i].shape))
    return np.zeros(tape.output.size) if found[-1] is None else found[-1].ravel()


def _passed_on(tape: Tape, i: int, parts: list[Any]) -> Any:
    step = tape.steps[i]
    operands = [tape.values[j] for j in step.operands]
    if step.op in ("move", "sum", "prefix_sums", "join"):
        return step.run(
            *(np.zeros(x.shape) if v is None else v for x, v in zip(operands, parts, strict=True))
        )
    if step.op == "greatest":
        return np.take_along_axis(parts[0], operands[0].argmax(-1, keepdims=True), -1)[..., 0]

    def share(place: int) -> Any:
        if step.op != "dot":
            return parts[place] * np.square(_slope(tape, i, place))
        if place == 2:
            return parts[place]
        other = np.square(finite(operands[1 - place]))
        return contract(other, parts[1]) if place else contract(parts[0], other)

    return sum(share(place) for place, part in enumerate(parts) if part is not None)
