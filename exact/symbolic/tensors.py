"""Arrays with axes of any length. A few cells, each a formula in indices, stand for all the entries.

An axis is a row-major product of factors, and a factor is ranges laid end to end: (n + m)·d is
(("n", "m"), ("d",)). There is a cell for each choice of ranges. A range of length 1 needs no index, so an
axis of these alone is held entry by entry. An index is named for its axis, counted from the last, so indices
meet just as axes do in broadcasting.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Term
from exact.symbolic.indices import Family, Index, Names
from exact.symbolic.polynomials import ONE, Polynomial
from exact.symbolic.reals import Condition, Real
from exact.symbolic.sums import Sums

Factor: TypeAlias = tuple[str, ...]
Axis: TypeAlias = tuple[Factor, ...]

UNIT, SMALL = "1", 16
_ENDLESS = 2**62


def terms(cells: NDArray[Any]) -> list[Term]:
    """All that the cells are made of. An infinity is a plain float."""
    reals = (x for x in cells.flat if isinstance(x, Real))
    return [t for x in reals for t in ([t for t, _ in x.clauses] if isinstance(x, Condition) else [x.value])]


def mapped(cells: NDArray[Any], change: Callable[[Term], Term]) -> NDArray[Any]:
    def changed(x: Any) -> Any:
        if isinstance(x, Condition):
            return Condition(x.field, tuple((change(test), signs) for test, signs in x.clauses))
        return Real(x.field, change(x.value)) if isinstance(x, Real) else x

    return np.fromiter(map(changed, cells.flat), object, cells.size).reshape(cells.shape)


def _contents(x: Any) -> Any:
    if isinstance(x, Condition):
        return [(test.polynomial, signs) for test, signs in x.clauses]
    return x.value.polynomial if isinstance(x, Real) else x


def volume(lengths: Iterable[Polynomial]) -> Polynomial:
    return reduce(poly.product, lengths, poly.constant(ONE))


def ends_of(lengths: Sequence[Polynomial]) -> list[Polynomial]:
    """Of ranges that are laid end to end, from 0."""
    return [poly.total(lengths[:k]) for k in range(len(lengths) + 1)]


def length(sums: Sums, axis: Axis) -> Polynomial:
    return volume(poly.total(map(sums.length, factor)) for factor in axis)


def is_unrolled(axis: Axis) -> bool:
    return all(range_ == UNIT for factor in axis for range_ in factor)


def unrolled(size: int) -> Axis:
    return ((UNIT,) * size,) if size != 1 else ()


def axis_of(terms: Sequence[Sequence[str]], most: int) -> Axis:
    """For one product, or a sum of multiples of names. Numbers up to `most` are held entry by entry."""

    def factor(name: str) -> Factor:
        return (UNIT,) * int(name) if name.isdecimal() and int(name) <= most else (name,)

    if len(terms) == 1:
        return _plain(tuple(map(factor, terms[0])))
    return (tuple(r for *times, name in terms for r in factor(name) * math.prod(map(int, times))),)


def _count(axis: Axis) -> int:
    return math.prod(map(len, axis))


def _plain(axis: Axis) -> Axis:
    """The one form of an axis: a factor that is held entry by entry just repeats the next."""
    factors: list[Factor] = []
    for factor in axis:
        factors.append(factor * len(factors.pop()) if factors and is_unrolled((factors[-1],)) else factor)
    return tuple(factor for factor in factors if factor != (UNIT,))


def _places(axes: Sequence[Axis]) -> list[tuple[Factor, tuple[int, int]]]:
    """The factors that have indices, and where they are."""
    every = ((factor, (a - len(axes), f)) for a, axis in enumerate(axes) for f, factor in enumerate(axis))
    return [(factor, place) for factor, place in every if not is_unrolled((factor,))]


@dataclass(frozen=True, eq=False)
class Tensor:
    sums: Sums
    axes: tuple[Axis, ...]
    cells: NDArray[Any]

    @classmethod
    def variable(cls, sums: Sums, name: str, axes: Sequence[Axis]) -> "Tensor":
        x = cls(sums, tuple(map(_plain, axes)), np.empty(list(map(_count, axes)), object))
        for cell in np.ndindex(x.cells.shape):
            g = sums.ring.member(Family("entry", name, x.layout(cell)), x.indices(cell))
            x.cells[cell] = Real(sums, Term({(g,): ONE}))
        return x

    @classmethod
    def blank(cls, sums: Sums, lengths: Sequence[Polynomial]) -> "Tensor":
        """Zeros. An axis whose length is no product of names is one range, named by that length."""
        axes = []
        for p in lengths:
            if sums.ring.signs(p) != sign.POSITIVE:
                sums.stuck(f"makes an axis of length {sums.shown(p)}, which may be empty")
            if not any(p):
                axes.append(axis_of([[str(p[()])]], SMALL))
            elif list(p.values()) == [ONE]:
                axes.append(tuple((sums.ring.sizes[g],) for g in poly.leading(p)))
            else:
                sums.lengths[name := str(sorted(poly.key(p)))] = p
                axes.append(((name,),))
        return cls(
            sums, tuple(axes), np.full(list(map(_count, axes)), Real(sums, Term({}, sign.ZERO)), object)
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.sums.shown, self.lengths))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def lengths(self) -> list[Polynomial]:
        return [length(self.sums, axis) for axis in self.axes]

    def indices(self, cell: Sequence[int], axes: Iterable[int] | None = None) -> list[Index]:
        """Those of a cell, whose place is given along these axes."""
        return [
            Index(range_, "axis", (a - self.ndim, f))
            for a, k in zip(range(self.ndim) if axes is None else axes, cell, strict=True)
            for f, range_ in enumerate(_ranges(self.axes[a], k))
            if range_ != UNIT
        ]

    def layout(self, cell: Sequence[int]) -> tuple[tuple[Any, ...], ...]:
        """Where a cell lies, as `Family.layout` has it."""
        return tuple(_layout(self.sums, *pair) for pair in zip(self.axes, cell, strict=True))

    def _renamed(self, names: Names) -> NDArray[Any]:
        if not (names := {old: new for old, new in names.items() if old != new}):
            return self.cells
        return mapped(self.cells, lambda x: Term(self.sums.ring.renamed(x.polynomial, names), x.signs))

    def _moved(self, moves: Iterable[tuple[Factor, tuple[int, int], tuple[int, int]]]) -> NDArray[Any]:
        return self._renamed(
            {Index(r, "axis", old): Index(r, "axis", new) for factor, old, new in moves for r in factor}
        )

    def regrouped(self, axes: Sequence[Axis]) -> "Tensor":
        """The same factors in the same order, shared out among other axes."""
        axes = tuple(map(_plain, axes))
        pairs = zip(_places(self.axes), _places(axes), strict=True)
        cells = self._moved((factor, old, new) for (factor, old), (_, new) in pairs)
        return Tensor(self.sums, axes, cells.reshape(list(map(_count, axes))))

    def placed(self, targets: Sequence[int], ndim: int) -> "Tensor":
        """Axis a becomes axis targets[a] of ndim. Axes that go to one place give their diagonal."""
        axes = dict(zip(targets, self.axes, strict=True))
        if any(axes[target] != axis for target, axis in zip(targets, self.axes, strict=True)):
            self.refuse("takes a diagonal of")
        cells = self._moved((factor, (a, f), (targets[a] - ndim, f)) for factor, (a, f) in _places(self.axes))
        result = tuple(axes.get(a, ()) for a in range(ndim))
        grid = np.indices(list(map(_count, result)), sparse=True)
        picked = cells[tuple(grid[target] for target in targets)] if targets else cells
        return Tensor(self.sums, result, picked.reshape(list(map(_count, result))))

    def reshaped(self, lengths: Sequence[Polynomial]) -> "Tensor":
        pending = [part for axis in self.axes for factor in axis for part in _periods(factor)][::-1]
        axes = []
        for wanted in lengths:
            axis: Axis = ()
            while (own := length(self.sums, axis)) != wanted:
                if not pending or not (rest := poly.quotient(wanted, own)):
                    self.refuse("cuts across the axes of")
                factor = pending.pop()
                if is_unrolled((factor,)):  # only as much of it as the axis has room for
                    part = math.gcd(len(factor), *(int(c.p) for c in rest.values()))
                    pending += [(UNIT,) * (len(factor) // part)] if part < len(factor) else []
                    factor = (UNIT,) * part if part > 1 else self.refuse("cuts across the axes of")
                axis += (factor,)
            axes.append(axis)
        return self.refuse("changes the size of") if pending else self.regrouped(axes)

    def fitted(self, a: int, axis: Axis) -> "Tensor":
        """With axis a broadcast to this one, or laid out as it is. Nothing may vary along it."""
        if (own := self.axes[a]) == axis:
            return self
        if own and (self.varies(a) or length(self.sums, own) != length(self.sums, axis)):
            self.refuse(f"lines up an axis of {self.sums.shown(length(self.sums, axis))} with")
        return self._with(a, axis, self.cells.take([0] * _count(axis), a))

    def varies(self, a: int) -> bool:
        free = self.sums.ring.free(m for x in terms(self.cells) for m in x.polynomial)
        first, *others = ([*map(_contents, part.flat)] for part in np.moveaxis(self.cells[..., None], a, 0))
        return any(i.place[0] == a - self.ndim for i in free) or any(part != first for part in others)

    def cut(self, a: int, start: Polynomial, stop: Polynomial) -> "Tensor":
        """A slice whose ends lie between ranges at every size, or the first or last entry of a range."""
        lead, *rest = self.axes[a] or ((UNIT,),)
        ends = ends_of([length(self.sums, ((range_,), *rest)) for range_ in lead])
        start, stop = (self._within(end, ends[-1]) for end in (start, stop))
        each = _count(tuple(rest))
        if start in ends and stop in ends and (i := ends.index(start)) < (j := ends.index(stop)):
            part = self._with(a, (lead[i:j], *rest), self.cells.take(range(i * each, j * each), a))
            return part.regrouped(part.axes)
        if stop != poly.total([start, {(): ONE}]) or (start not in ends[:-1] and stop not in ends[1:]):
            self.refuse(f"slices from {self.sums.shown(start)} to {self.sums.shown(stop)} in")
        k, place = (ends.index(start) * each, 0) if start in ends else (ends.index(stop) * each - 1, -1)
        cells = self._renamed({i: Index(i.range, "fixed", (place,)) for i in self.indices([k], [a])})
        return self._with(a, (), cells.take([k], a))

    def _within(self, end: Polynomial, size: Polynomial) -> Polynomial:
        """A slice's end, as Python counts and clips it."""
        signs = self.sums.ring.signs
        if signs(end) == sign.NEGATIVE:
            end = poly.total([end, size])
            return {} if end.get((), 0) <= -_ENDLESS or sign.within(signs(end), sign.NONPOSITIVE) else end
        beyond = sign.within(signs(poly.minus(end, size)), sign.NONNEGATIVE)
        return size if beyond or (not any(end) and end.get((), 0) >= _ENDLESS) else end

    def _with(self, a: int, axis: Axis, cells: NDArray[Any]) -> "Tensor":
        return replace(self, axes=(*self.axes[:a], axis, *self.axes[a + 1 :]), cells=cells)

    def refuse(self, action: str) -> NoReturn:
        self.sums.stuck(f"{action} an array of shape {self.shape}, which has no form for every size")


def aligned(tensors: Sequence[Tensor], apart: int | None = None) -> list[Tensor]:
    """Broadcast to the same axes, but for one that is left `apart`."""
    ndim = max(x.ndim for x in tensors)
    tensors = [x.regrouped([*[()] * (ndim - x.ndim), *x.axes]) for x in tensors]
    for a in set(range(ndim)) - {apart}:
        if len(axes := {x.axes[a] for x in tensors} - {()}) > 1:
            axes = {x.axes[a] for x in tensors if x.varies(a)} or axes
        tensors = [x.fitted(a, max(axes, default=())) for x in tensors]
    return list(tensors)


def joined(tensors: Sequence[Tensor], a: int) -> Tensor:
    first, *_ = tensors = aligned(tensors, apart=a)
    axes = [x.axes[a] or ((UNIT,),) for x in tensors]
    if len({axis[1:] for axis in axes}) > 1:
        first.refuse("joins a merged axis to")
    lead = tuple(range_ for axis in axes for range_ in axis[0])
    whole = first._with(a, (lead, *axes[0][1:]), np.concatenate([x.cells for x in tensors], a))
    return whole.regrouped(whole.axes)


def _ranges(axis: Axis, k: int) -> tuple[str, ...]:
    """Of the cell at place k."""
    return tuple(factor[i] for factor, i in zip(axis, _unravelled(axis, k), strict=True))


def _unravelled(axis: Axis, k: int) -> list[int]:
    return [k // _count(axis[f + 1 :]) % len(factor) for f, factor in enumerate(axis)]


def _periods(factor: Factor) -> list[Factor]:
    """As the count of its repeats, and what is repeated."""
    n = next(n for n in range(1, len(factor) + 1) if factor[:n] * (len(factor) // n) == factor)
    return [part for part in ((UNIT,) * (len(factor) // n), factor[:n]) if part != (UNIT,)]


def _layout(sums: Sums, axis: Axis, k: int) -> tuple[Any, ...]:
    start: Polynomial = {}
    steps = []
    for f, i in enumerate(_unravelled(axis, k)):
        start = poly.total([start, length(sums, (axis[f][:i], *axis[f + 1 :]))])
        steps += [sums.shown(length(sums, axis[f + 1 :]))] if axis[f][i] != UNIT else []
    return sums.shown(start), *steps
