"""Sums and maxima over ranges of any length, in a normal form. All scalar rules are `Algebra`'s.

A sum is split over its terms, and each term into the groups of factors that its indices connect. A sum within
a sum becomes one sum over both indices. What does not depend on an index stands outside.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import sympy
from flint import fmpq

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.display import brief
from exact.symbolic.indices import Family, Index, IndexedRing
from exact.symbolic.polynomials import ONE, Monomial, Polynomial

_MOST_OPENED = 3


class Sums(Algebra):
    ring: IndexedRing

    def __init__(self, taken: Collection[str] = ()) -> None:
        """No index is shown under a name that is `taken`."""
        super().__init__()
        self.ring = IndexedRing(self.stuck)
        self.lengths: dict[str, Polynomial] = {}
        """Of the ranges, by name."""
        self._fresh, self._taken = count(), taken

    def length(self, range_: str) -> Polynomial:
        """A name that is new stands for any whole number from 1 up."""
        if range_.isdecimal():
            return poly.constant(fmpq(int(range_)))
        if range_ not in self.lengths:
            self.ring.sizes[n := self.ring.member(Family("entry", range_), (), sign.POSITIVE)] = range_
            self.lengths[range_] = {(n,): ONE}
        return self.lengths[range_]

    def sum_over(self, x: Term, indices: Collection[Index]) -> Term:
        if not indices:
            return x
        signs = self.signs(x)
        parts = [poly.scale(self._sum(m, indices), c) for m, c in self.ring.reduce(x.polynomial).items()]
        return Term(poly.total(parts), sign.SUM[signs][signs])

    def _sum(self, m: Monomial, indices: Collection[Index]) -> Polynomial:
        ring, bound, pending = self.ring, set(indices), list(m)
        outside: list[int] = []
        groups: list[tuple[frozenset[Index], list[int]]] = []
        for g in pending:
            if not (own := ring.free([(g,)]) & bound):
                outside.append(g)
            elif self._is(g, "sum"):
                (body,), inner = self._open(g)
                pending += body
                bound |= {*inner}
            else:
                met = [group for group in groups if group[0] & own]
                groups = [group for group in groups if group not in met]
                groups.append((own.union(*(i for i, _ in met)), [g, *(h for _, part in met for h in part)]))
        for own, factors in groups:
            signs = ring.signs_of(inside := poly.monomial(poly.powers(tuple(factors))))
            outside.append(ring.bind("sum", {inside: ONE}, own, sign.SUM[signs][signs]))
            bound -= own
        result = {poly.monomial(poly.powers(tuple(outside))): ONE}
        for unused in bound:
            result = ring.product(result, self.length(unused.range))
        return result

    def max_over(self, x: Term, indices: Collection[Index]) -> Term:
        """max(c + s·p) = c + s·max p, for c and s ≥ 0 that do not depend on the indices."""
        ring, signs = self.ring, self.signs(x)
        p = ring.reduce(x.polynomial)
        if not (moving := {m: c for m, c in p.items() if not ring.free([m]).isdisjoint(indices)}):
            return x
        factor = poly.monomial(
            {
                g: e
                for g, e in poly.common(moving).items()
                if ring.free([(g,)]).isdisjoint(indices)
                and sign.within(ring.signs_of((g,) * abs(e)), sign.NONNEGATIVE)
            }
        )
        rest = ring.reduce(poly.scale(moving, by=poly.reciprocal(factor)))
        lead = abs(rest[poly.leading(rest)]) if rest else ONE
        top = poly.scale(self._max(poly.scale(rest, 1 / lead), indices), lead, factor)
        return Term(poly.total([{m: c for m, c in p.items() if m not in moving}, top]), signs)

    def _max(self, p: Polynomial, indices: Collection[Index]) -> Polynomial:
        if not (bound := self.ring.free(p).intersection(indices)):
            return p
        if len(m := poly.leading(p)) == 1 and p == {m: ONE} and (inner := self.ring.generators.get(m[0])):
            if self._is(m[0], "max"):
                body, more = self._open(m[0])
                return self._max(body, [*bound, *more])
            if inner.kind in ("relu", "exp"):  # they never fall
                top = self.max_over(Term(inner.argument), bound)
                return (self.exp(top) if inner.kind == "exp" else self.maximum(top, Term({}))).polynomial
        return {(self.ring.bind("max", p, bound, self.ring.signs(p)),): ONE}

    def _is(self, g: int, kind: str) -> bool:
        return g in self.ring.members and self.ring.members[g][0].kind == kind

    def _open(self, g: int) -> tuple[Polynomial, list[Index]]:
        bound = [Index(i.range, "fresh", (next(self._fresh),)) for i in self.ring.members[g][0].bound]
        return self.ring.opened(g, bound), bound

    def vanishes_by_terms(
        self, p: Polynomial, vanishes: Callable[[Polynomial], bool], depth: int = 0
    ) -> bool:
        """Whether p vanishes, or is a sum whose every term does. Denominators meet only inside one sum."""
        if vanishes(p):
            return True
        p = self.ring.reduce(p)
        ranges = {i.range for m in p for g in m if self._is(g, "sum") for i in self.ring.members[g][0].bound}
        return depth < _MOST_OPENED and any(
            self.vanishes_by_terms(self._term(p, range_), vanishes, depth + 1) for range_ in sorted(ranges)
        )

    def _term(self, p: Polynomial, range_: str) -> Polynomial:
        """A q(i) with Σ_i q(i) = n·p, where n is the length of the range."""
        index, parts = Index(range_, "fresh", (next(self._fresh),)), []
        for m, c in p.items():
            ways = list(self._exposed(m, index))  # each one sums to m, and so does their mean
            whole = self.ring.product(poly.total(ways), self.length(range_)) if ways else {m: ONE}
            parts.append(poly.scale(whole, c / max(len(ways), 1)))
        return poly.total(parts)

    def _exposed(self, m: Monomial, index: Index) -> Iterator[Polynomial]:
        for k, g in enumerate(m):
            (body,), bound = self._open(g) if self._is(g, "sum") else ([()], [])
            for i in (i for i in bound if i.range == index.range):
                (inside,) = self.ring.renamed({body: ONE}, {i: index})
                yield poly.scale(self._sum(inside, {*bound} - {i}), by=(*m[:k], *m[k + 1 :]))

    def show(self, x: Term) -> str:
        return str(self.shown(x.polynomial))

    def shown(self, p: Polynomial, free: Sequence[Index] = ()) -> Any:
        """For reading, as `brief` is. The indices in `free` get the first letters."""
        return self._shown(p, self._lettered({}, dict.fromkeys([*free, *sorted(self.ring.free(p))])))

    def _lettered(self, letters: Mapping[Any, Any], indices: Collection[Index]) -> dict[Any, Any]:
        taken = {*map(str, letters.values()), *self._taken}
        names = (f"{letter}{n or ''}" for n in count() for letter in "ijklpqrst")
        unused = (sympy.Symbol(name) for name in names if name not in taken)
        return {**letters, **dict(zip(indices, unused, strict=False))}

    def _shown(self, p: Polynomial, letters: Mapping[Any, Any]) -> Any:
        short = brief(self.ring, p)
        members = (symbol for symbol in short.free_symbols if symbol.name.startswith("#"))
        return short.xreplace({symbol: self._member(int(symbol.name[1:]), letters) for symbol in members})

    def entry(self, name: str, layout: Sequence[Any], indices: Sequence[Index], letters: Any = None) -> Any:
        letters = letters or self._lettered({}, indices)
        ends = {i: -i.place[0] * (self.shown(self.length(i.range)) - 1) for i in indices if i.role == "fixed"}
        places = (ends[i] if i in ends else letters[i] for i in indices)
        index = tuple(start + sum(step * next(places) for step in steps) for start, *steps in layout)
        return sympy.IndexedBase(name)[index] if index else sympy.Symbol(name)

    def _member(self, g: int, letters: Mapping[Any, Any]) -> Any:
        family, indices = self.ring.members[g]
        if family.kind == "entry":
            return self.entry(family.name, family.layout, indices, letters)
        body, bound = self._open(g)
        shown = self._shown(body, letters := self._lettered(letters, bound))
        if family.kind == "max":
            return sympy.Function("max_" + "".join(str(letters[i]) for i in bound))(shown)
        return sympy.Sum(shown, *((letters[i], 0, self.shown(self.length(i.range)) - 1) for i in bound))
