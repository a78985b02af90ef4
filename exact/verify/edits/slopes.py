"""First-order passes over a tape: gradients backward, and independent variances forward.

An infinity has no slope here: a masked score moves no output, however it is changed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arithmetic import Arithmetic, Doubles, Value
from exact.nets.slopes import slope
from exact.verify.bounds.interval import rounded
from exact.verify.bounds.sums import contract
from exact.verify.edits.tape import PLAIN, Step, Tape

Gradient = tuple[int, Doubles]


def finite(values: Any) -> Doubles:
    """With zeros for infinities and NaNs."""
    values = np.asarray(values)
    return values if math.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0.0)


def _summed_to(gradient: Doubles, shape: tuple[int, ...]) -> Doubles:
    """Undoes broadcasting. The first axis runs over the gradients."""
    padded = (1,) * (gradient.ndim - 1 - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded, 1) if size != gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(len(gradient), *shape)


class Backward:
    """Reverse mode, by NumPy's functions alone, so that a subclass may run it on traced arrays."""

    arithmetic: Arithmetic = PLAIN

    def __init__(self, steps: Sequence[Step], values: Sequence[Doubles]) -> None:
        self.steps, self.values = steps, values

    def value(self, i: int) -> Doubles:
        return self.values[i]

    def factor(self, x: Value) -> Doubles:
        """A slope or a matrix, as a gradient is multiplied by it."""
        return finite(rounded(x, "float64"))

    def share(self, i: int) -> Any:
        """How much of a maximum's or a selection's gradient goes to its first operand."""
        step = self.steps[i]
        return step.option if step.op == "select" else np.greater_equal(*map(self.value, step.operands))

    def gathered(self, rows: Doubles, origins: NDArray[Any], size: int) -> Doubles:
        """For each origin under `size`, the sum of the columns that have it."""
        return np.array([np.bincount(origins, row, size) for row in rows])

    def slope(self, i: int, place: int) -> Any:
        """The derivative of a pointwise step by one of its operands."""
        step = self.steps[i]
        if step.op in ("cast", "negate", "add"):
            return -1.0 if step.op == "negate" else 1.0
        if step.op in ("maximum", "select"):
            return 1.0 - self.share(i) if place else self.share(i)
        operands = [self.value(j) for j in step.operands]
        return self.factor(slope(self.arithmetic, step.function or step.op, place, operands, self.value(i)))

    def sweep(self, waiting: dict[int, Doubles], live: Callable[[int, int], bool]) -> Iterator[Gradient]:
        """From the gradients of some steps, those of each earlier one. `live(i, j)` lets i pass one to j."""
        for i in reversed(range(len(self.steps))):
            if i not in waiting:
                continue
            gradient = waiting.pop(i)
            yield i, gradient
            for place, j in enumerate(self.steps[i].operands):
                if live(i, j):
                    part = self._passed_back(i, place, gradient)
                    waiting[j] = waiting[j] + part if j in waiting else part

    def _passed_back(self, i: int, place: int, gradient: Doubles) -> Any:
        step = self.steps[i]
        operands = [self.values[j] for j in step.operands]
        shape = operands[place].shape
        if step.op == "move":
            return self._moved_back(step, gradient, shape)
        if step.op == "sum":
            return np.broadcast_to(gradient[..., None], (len(gradient), *shape))
        if step.op == "prefix_sums":
            return gradient[..., ::-1].cumsum(-1)[..., ::-1]
        if step.op == "greatest":
            return gradient[..., None] * (np.arange(shape[-1]) == operands[0].argmax(-1, keepdims=True))
        if step.op == "join":
            axis = step.option % len(shape)
            start = sum(part.shape[axis] for part in operands[:place])
            return gradient[(*[slice(None)] * (axis + 1), slice(start, start + shape[axis]))]
        if step.op == "dot" and place < 2:
            turned = gradient.swapaxes(-1, -2) if place else gradient
            return _summed_to(turned @ self.factor(self.value(step.operands[1 - place])), shape)
        unchanged = step.op in ("add", "cast", "dot")
        return _summed_to(gradient if unchanged else gradient * self.slope(i, place), shape)

    def _moved_back(self, step: Step, gradient: Doubles, shape: tuple[int, ...]) -> Doubles:
        size = math.prod(shape)
        if "origins" not in step.memo:  # 0 stands for padding
            numbers = np.arange(1, size + 1)
            origins: NDArray[Any] = np.asarray(step.option(numbers.reshape(shape))).ravel()
            step.memo["origins"] = None if np.array_equal(origins, numbers) else origins
        rows = gradient.reshape(len(gradient), -1)
        if (origins := step.memo["origins"]) is not None:
            rows = self.gathered(rows, origins, size + 1)[:, 1:]
        return rows.reshape(len(gradient), *shape)


def gradients(tape: Tape, weights: Doubles) -> Iterator[Gradient]:
    """For each live step, from the last: the gradients of weights[k]·output by its result, as [k, ...]."""
    last = {len(tape.steps) - 1: weights.reshape(len(weights), *tape.values[-1].shape)}
    return Backward(tape.steps, tape.values).sweep(last, lambda i, j: tape.live[j] and not tape.given[i])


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
            return parts[place] * np.square(Backward(tape.steps, tape.values).slope(i, place))
        if place == 2:
            return parts[place]
        other = np.square(finite(operands[1 - place]))
        return contract(other, parts[1]) if place else contract(parts[0], other)

    return sum(share(place) for place, part in enumerate(parts) if part is not None)
