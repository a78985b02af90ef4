"""One node's own definition, run on the cells of arrays with axes of any length.

That is right for a node that works entry by entry. A node that also sums or maximises along some axes runs
under an arithmetic that binds their indices.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from exact.arithmetic import Value, reshape
from exact.nets.evaluate import apply
from exact.nets.graph import Graph, Node
from exact.nets.infinities import Extended, special_of
from exact.nets.operators.traits import is_real_type
from exact.symbolic.algebra import Term
from exact.symbolic.arrays import Entrywise, Symbols
from exact.symbolic.indices import Index
from exact.symbolic.polynomials import Polynomial
from exact.symbolic.reals import Condition, Real, maximum
from exact.symbolic.sums import Sums
from exact.symbolic.tensors import Axis, Tensor, is_unrolled, unrolled, volume
from exact.verify.theorems.evaluation import node_results


def tensor(sums: Sums, value: Value, axes: Sequence[Axis] | None = None) -> Tensor:
    """Without `axes`, it is held entry by entry."""
    cells, special = Symbols.of(sums, getattr(value, "finite", value)).entries, special_of(value)
    cells = np.where(special == 0, cells, special.astype(object)) if special.any() else cells
    return Tensor(sums, tuple(map(unrolled, cells.shape) if axes is None else axes), cells)


@dataclass(frozen=True)
class Binding(Entrywise):
    """The last axis of what it sums or maximises has the cells of these axes of `x`."""

    field: Sums
    x: Tensor
    axes: Sequence[int]

    def _bound(self, x: Value, bind: Callable[[Term, Sequence[Index]], Term]) -> Symbols:
        places = np.ndindex(*(self.x.cells.shape[a] for a in self.axes))
        indices = np.fromiter((self.x.indices(place, self.axes) for place in places), object)
        each = np.frompyfunc(lambda cell, own: Real(self.field, bind(cell.value, own)), 2, 1)
        return Symbols(self.field, each(self.lift(x).entries, indices))

    def sum(self, x: Value) -> Value:
        return super().sum(self._bound(x, self.field.sum_over))

    def greatest(self, x: Value) -> Value:
        return self.lift(np.frompyfunc(maximum, 2, 1).reduce(self._bound(x, self.field.max_over).entries, -1))

    def average(self, x: Value) -> Value:
        count = volume(self.x.lengths[a] for a in self.axes)
        return self.divide(self.sum(x), Real(self.field, Term(count)))


@dataclass(frozen=True)
class Step:
    sums: Sums
    node: Node
    types: tuple[str, ...]
    """Of its inputs. An integer that is given as "" is taken as a real number."""

    def on_cells(self, xs: Sequence[Any], axes: Any = None, binding: Binding | None = None) -> list[Tensor]:
        """The results, which have these axes."""
        node = replace(self.node, inputs=tuple(f"#{i}" if x else "" for i, x in enumerate(xs)))
        given = [(name, x, dtype) for name, x, dtype in zip(node.inputs, xs, self.types, strict=False) if x]
        values = {name: self._value(x.cells[None], dtype) for name, x, dtype in given}
        if binding is None:
            types = {name: dtype for name, _, dtype in given}
            graph = Graph(dict.fromkeys(values, ()), (node,), {}, node.outputs, types)
            found = node_results(node, values, graph, self.sums)
        elif any(isinstance(x, Extended) for x in values.values()):
            self.refuse("an infinity")
        else:
            found = apply(node, values, (), binding)
        return [tensor(self.sums, reshape(y, y.shape[1:]), axes) for y in found]

    def _value(self, cells: Any, dtype: str) -> Value:
        special = np.array([x if isinstance(x, float) else 0 for x in cells.flat], np.float32)
        if (special := special.reshape(cells.shape)).any():
            return Extended(Symbols.of(self.sums, np.where(special == 0, cells, 0)), special)
        known = (x.decided() if isinstance(x, Condition) else self.sums.rational(x.value) for x in cells.flat)
        if is_real_type(dtype) or None in (numbers := list(known)):
            return Symbols(self.sums, cells)
        return np.array(list(map(int, numbers)), dtype).reshape(cells.shape)  # type: ignore[arg-type]

    def holds_sizes(self, x: Tensor) -> bool:
        """Whether its entries are polynomials in the named sizes."""
        monomials = (m for cell in x.cells.flat for m in cell.value.polynomial)
        return all(map(is_unrolled, x.axes)) and all(g in self.sums.ring.sizes for m in monomials for g in m)

    def sizes(self, x: Tensor | None) -> list[Polynomial]:
        if x and not self.holds_sizes(x):
            self.refuse("an array of indices")
        return [cell.value.polynomial for cell in x.cells.flat] if x else []

    def numbers(self, x: Tensor | None) -> list[int]:
        if any(map(any, found := self.sizes(x))):
            self.refuse("an axis or a step that is a size")
        return [int(p.get((), 0)) for p in found]

    def vector(self, sizes: Sequence[Polynomial]) -> Tensor:
        return tensor(
            self.sums, np.fromiter((Real(self.sums, Term(p, self.sums.ring.signs(p))) for p in sizes), object)
        )

    def refuse(self, operand: str) -> NoReturn:
        self.sums.stuck(f"applies {self.node.op} to {operand}, which has no form for every size")
