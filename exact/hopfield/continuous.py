"""The continuous memory of Ramsauer et al., whose step is attention with the memories as keys and values.

It is a `Net`, so its exact results are enclosures, and it runs under any recipe.
"""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from exact.arguments import whole_number
from exact.errors import ExactError, LimitError, located
from exact.floats import Floats
from exact.hopfield.functions import checked_beta
from exact.nets.graph import Graph, Node
from exact.nets.net import Net
from exact.rational import array
from exact.rational.enclosure import Bounds, TooWide, settle
from exact.records import Record

MOST_STEPS = 32


def _nodes(*rows: tuple[str, ...]) -> tuple[Node, ...]:
    return tuple(Node(op, tuple(inputs), (name,), name=name) for name, op, *inputs in rows)


_SCORES = _nodes(("overlaps", "Dense", "state", "memories"), ("scores", "Mul", "overlaps", "beta"))
STEP = _SCORES + _nodes(("weights", "Softmax", "scores"), ("next", "MatMul", "weights", "memories"))
_ENERGY = _SCORES + _nodes(
    ("total", "ReduceLogSumExp", "scores"),
    ("pull", "Div", "total", "beta"),
    ("squares", "ReduceSumSquare", "state"),
    ("half", "Div", "squares", "two"),
    ("energy", "Sub", "half", "pull"),
)


@dataclass(frozen=True, eq=False)
class Retrieval(Record, subject="retrieval"):
    """Exact steps from some states. Each float errs by at most 2^−50·max(1, |value|)."""

    beta: Fraction
    count: int
    shape: tuple[int, ...]
    """Of one memory, as it was given."""
    first: NDArray[np.float64]
    last: NDArray[np.float64]
    """Both as [state, neuron]."""
    energies: NDArray[np.float64]
    """As [state, the start and each step]."""
    moved: NDArray[np.float64]
    """The most that a neuron of each state changed in the last step."""
    nearest: NDArray[np.int64]
    weights: NDArray[np.float64]
    """For each state, a memory with the greatest softmax weight in the last step, and that weight."""


class Continuous(Net):
    """step(state) = softmax(beta·memories·state)·memories, for a flat state or a batch of them."""

    _reserved = ("memories", "beta")

    def __init__(self, memories: object, beta: object = 1) -> None:
        with located("memories"):
            held = array(memories)
        if held.ndim < 2 or not held.size:
            raise ExactError(f"memories has shape {held.shape}; give a row of numbers for each memory")
        self._shape, self._beta, rows = held.shape, checked_beta(beta), held.reshape(len(held), -1)
        constants = {"memories": rows, "beta": array(self._beta)}
        super().__init__(Graph({"state": rows.shape[1:]}, STEP, constants, ("next",)))

    def step(self, state: object, floats: Floats | str | None = None) -> Any:
        """An enclosure of the next state; or that state as a recipe computes it."""
        return self.forward(state, Floats.of(floats, quantizing=True, layered=True) if floats else None)

    def weights(self, state: object) -> Any:
        """Each memory's share in the next state."""
        return self._until(STEP[:-1]).forward(state)

    def energy(self, state: object) -> Any:
        """½·|state|² − log Σ exp(beta·overlap) / beta, which no step raises."""
        return self._until(_ENERGY).forward(state)[..., 0]

    def run(self, state: object, steps: int = 4) -> Retrieval:
        """This many exact steps. A state only approaches its fixed point, so `moved` says how near it is."""
        if whole_number(steps, "steps", 1) > MOST_STEPS:
            raise LimitError(f"steps is past the limit of {MOST_STEPS}; go on from the run's last states")
        if not len((states := [self.batch(state)])[0]):
            raise ExactError("the batch is empty; give at least one state")
        for _ in range(steps):
            states.append(self.step(states[-1]))
        first, before, last, weights = map(_floats, [states[0], *states[-2:], self.weights(states[-2])])
        energies = np.transpose([_floats(self.energy(each)) for each in states])
        ends = abs(last - before).max(1), weights.argmax(1), weights.max(1)
        return Retrieval(self._beta, self._shape[0], self._shape[1:], first, last, energies, *ends)

    def _until(self, nodes: tuple[Node, ...]) -> Net:
        constants = {**self.graph.constants, "two": array(2)}
        return Net(Graph(self.graph.inputs, nodes, constants, nodes[-1].outputs).pruned())


def _floats(values: Any) -> NDArray[np.float64]:
    def narrow(bounds: Bounds) -> NDArray[np.float64]:
        near, width = bounds[0].round("float64"), (bounds[1] - bounds[0]).round("float64")
        if (width > 2.0**-52 * np.maximum(abs(near), 1)).any():
            raise TooWide("a state of the run")
        return near

    return settle(narrow, values)
