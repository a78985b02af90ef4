"""Tracks each coefficient once for every format in AFTER, so that each tensor gets the bound of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from exact.arithmetic import Move, Value
from exact.formats import Format
from exact.verify.diff.storage import Storage
from exact.verify.diff.tolerance import Tolerances, Tracked
from exact.verify.diff.weight_origins import Origins
from exact.verify.equivalence.tape import Reals


@dataclass(frozen=True, eq=False)
class Coefficients:
    each: tuple[Tracked, ...]
    """The finest format first."""

    @property
    def value(self) -> Value:
        return self.each[0].value

    @property
    def size(self) -> Reals:
        return self.each[0].size

    @property
    def origin(self) -> Origins:
        return self.each[0].origin

    @property
    def shape(self) -> tuple[int, ...]:
        return self.each[0].shape

    def settled(self) -> Value:
        """For a cast to integers, as when a router counts its tokens in floats."""
        return self.value

    def arrange(self, move: Move) -> "Coefficients":
        return Coefficients(tuple(x.arrange(move) for x in self.each))


class PerFormat:
    """An arithmetic: it takes each step under every one of its `Tolerances`."""

    holds_infinities = False

    def __init__(self, storage: Storage, long_sums: bool = True) -> None:
        self.storage = storage
        self.each = [Tolerances(format, long_sums) for format in storage.formats]
        self.numbering, self.u = self.each[0].numbering, max(own.u for own in self.each)

    def judged_in(self, format: Format, origin: Origins) -> np.ndarray:
        chosen = np.zeros(origin.shape, bool)
        for tensor in self.numbering.tensors(origin):
            if self.storage.of(tensor.sources) == format:
                chosen |= tensor.holds(origin)
        return chosen

    def __getattr__(self, step: str) -> Callable[..., Any]:
        def run(*operands: Any) -> Any:
            results = [getattr(own, step)(*_part(operands, i)) for i, own in enumerate(self.each)]
            return Coefficients(tuple(results)) if isinstance(results[0], Tracked) else results[0]

        return run


def _part(operand: Any, i: int) -> Any:
    if isinstance(operand, Sequence) and any(isinstance(x, Coefficients | list) for x in operand):
        return [_part(x, i) for x in operand]
    return operand.each[i] if isinstance(operand, Coefficients) else operand
