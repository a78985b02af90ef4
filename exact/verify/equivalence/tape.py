"""How each atom is computed from earlier ones, in plain float64.

This only guides the search for a counterexample. Nothing that it computes is trusted.
Values are held as values[atom, trial]; `scalars` holds the float value of each numbered scalar.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from exact.arithmetic import Doubles
from exact.functions import FUNCTIONS
from exact.nets.slopes import slope
from exact.rational import Array
from exact.verify.equivalence.indices import Ints
from exact.verify.reference import Reference

_PLAIN = Reference()

IN_FLOAT64: dict[str, Callable[..., Any]] = {
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    **{name: function.float64 for name, function in FUNCTIONS.items()},
}


@dataclass(frozen=True, eq=False)
class Linear:
    """atoms[i] = Σ weights[row[i]]·inputs[site[i]] + bias[i]."""

    atoms: Ints
    weights: Array
    inputs: Ints
    row: Ints
    site: Ints
    bias: Ints

    @cached_property
    def _floats(self) -> Doubles:
        return self.weights.round("float64")

    @property
    def _sparse(self) -> bool:
        return len(self.inputs) * len(self.weights) > len(self.atoms) * int(self.inputs.shape[1])

    def forward(self, values: Doubles, scalars: Doubles) -> Doubles:
        if self._sparse:
            sums = np.einsum("ek,ekt->et", self._floats[self.row], values[self.inputs[self.site]])
        else:
            sums = (self._floats @ values[self.inputs])[self.site, self.row]
        return np.asarray(sums + scalars[self.bias, None])

    def backward(self, values: Doubles, scalars: Doubles, slopes: Doubles, leak: float) -> None:
        own = slopes[self.atoms]
        if self._sparse:
            np.add.at(slopes, self.inputs[self.site], self._floats[self.row][..., None] * own[:, None])
        else:
            spread = np.zeros((len(self.inputs), len(self.weights), own.shape[1]))
            np.add.at(spread, (self.site, self.row), own)
            np.add.at(slopes, self.inputs, self._floats.T @ spread)


@dataclass(frozen=True, eq=False)
class _OnNames:
    atoms: Ints
    members: Ints

    @property
    def inputs(self) -> Ints:
        return self.members[..., 0]

    @property
    def site(self) -> Ints:
        return np.arange(len(self.atoms))

    def operands(self, values: Doubles, scalars: Doubles) -> Doubles:
        return values[self.inputs] * scalars[self.members[..., 1:]]


class Greatest(_OnNames):
    def forward(self, values: Doubles, scalars: Doubles) -> Doubles:
        return np.asarray(self.operands(values, scalars).max(axis=1))

    def backward(self, values: Doubles, scalars: Doubles, slopes: Doubles, leak: float) -> None:
        """A member that loses still gets the share `leak`, so that a search can leave a flat region."""
        share = np.where(self.operands(values, scalars) == values[self.atoms, None], 1, leak)
        np.add.at(slopes, self.inputs, share * scalars[self.members[..., 1:]] * slopes[self.atoms, None])


@dataclass(frozen=True, eq=False)
class Call(_OnNames):
    function: str

    def forward(self, values: Doubles, scalars: Doubles) -> Doubles:
        return np.asarray(IN_FLOAT64[self.function](*self.operands(values, scalars).swapaxes(0, 1)))

    def backward(self, values: Doubles, scalars: Doubles, slopes: Doubles, leak: float) -> None:
        operands = list(self.operands(values, scalars).swapaxes(0, 1))
        for i in range(len(operands)):
            own = np.nan_to_num(_PLAIN.lower(slope(_PLAIN, self.function, i, operands, values[self.atoms])))
            np.add.at(slopes, self.inputs[:, i], own * scalars[self.members[:, i, 1:]] * slopes[self.atoms])


Instruction: TypeAlias = Linear | Greatest | Call
