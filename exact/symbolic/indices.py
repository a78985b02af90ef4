"""A ring whose generators carry indices, such as x[i, j] or Σ_k w[i, k]·x[k].

An index stands for any place in its range, and no range is empty. So whatever is known of a polynomial holds
under other names for its indices too, whether or not those differ from each other.

A sum's body is closed, and the sum is applied to its free indices as a function is to its arguments. Renaming
never enters a body, so it cannot capture a bound index.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby, islice, permutations, product
from typing import Any, Literal, NamedTuple, NoReturn, Self, TypeAlias

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.polynomials import ONE, Monomial, Polynomial
from exact.symbolic.ring import Generator, Kind, Ring

_MOST_NAMINGS = 720
"""Past this many ways to name its indices, equal sums may keep different forms."""
_BLOCK = 2**32


class Index(NamedTuple):
    """Only a `fixed` index is never renamed: it is one place, such as the first."""

    range: str
    role: Literal["axis", "fixed", "fresh", "slot", "bound"]
    place: tuple[int, ...]


Names: TypeAlias = Mapping[Index, Index]


@dataclass(frozen=True, eq=False)
class Family:
    """Generators that differ only in their indices: an argument's entries, or one sum or maximum."""

    kind: Literal["entry", "sum", "max"]
    name: str = ""
    layout: tuple[tuple[Any, ...], ...] = ()
    """For showing an entry: each of its axes, as (offset, stride, stride, ...) over the indices in turn."""
    body: Polynomial = field(default_factory=dict)
    slots: tuple[Index, ...] = ()
    bound: tuple[Index, ...] = ()
    symmetries: tuple[tuple[int, ...], ...] = ()
    """The orders of its indices that leave its value as it is."""


class IndexedRing(Ring):
    """Generators that differ only in their indices are numbered in one block.

    So renaming keeps the order of monomials, and a function picks the same leading term under any names.
    """

    def __init__(self, stuck: Callable[[str], NoReturn]) -> None:
        super().__init__(stuck)
        self.members: dict[int, tuple[Family, tuple[Index, ...]]] = {}
        self.sizes: dict[int, str] = {}
        """The generators that stand for whole numbers from 1 up, with their names."""
        self._numbers: dict[tuple[Family, tuple[Index, ...]], int] = {}
        self._families: dict[Hashable, Family] = {}
        self._free: dict[int, frozenset[Index]] = {}
        self._blocks: dict[Hashable, int] = {}
        self._counts: Counter[int] = Counter()
        self._general: dict[Hashable, dict[Hashable, tuple[Polynomial, int]]] | None = {}
        """What was learnt of polynomials with indices, filed by their terms without those."""
        self._recalled: set[Hashable] = set()

    def branch(self) -> Self:
        """What holds in one case holds at that case's indices only, so the copy renames nothing."""
        other = super().branch()
        other._general = None
        return other

    def free(self, p: Iterable[Monomial]) -> frozenset[Index]:
        return frozenset().union(*(self._free[abs(g)] for m in p for g in m))

    def member(self, family: Family, indices: Sequence[Index] = (), signs: int = sign.ANY) -> int:
        own = min((tuple(indices[k] for k in order) for order in family.symmetries), default=tuple(indices))
        if not (g := self._numbers.get((family, own), 0)):
            g = self._numbers[family, own] = self._next(family, (i for i in own if i.role != "fixed"))
            self.members[g] = family, own
            self.generators[g] = Generator("variable", {}, sign.ANY, f"#{g}")
            self._recall({(g,): ONE})
        self.narrow(g, signs)
        return g

    def _number(self, kind: Kind, argument: Polynomial) -> int:
        terms = Counter((_blocks_in(m), int(c.p), int(c.q)) for m, c in argument.items())
        return self._next((kind, frozenset(terms.items())), self.free(argument))

    def _next(self, key: Hashable, free: Iterable[Index]) -> int:
        block = self._blocks.setdefault(key, len(self._blocks) + 1)
        self._counts[block] += 1
        self._free[g := block * _BLOCK + self._counts[block]] = frozenset(free)
        return g

    def renamed(self, p: Polynomial, names: Names) -> Polynomial:
        """With all these indices replaced at once."""
        done: dict[int, int] = {}

        def generator(g: int) -> int:
            if self._free[g].isdisjoint(names):
                return g
            if g not in done:
                old = self.generators[g]
                if g in self.members:
                    family, indices = self.members[g]
                    done[g] = self.member(family, [names.get(i, i) for i in indices], old.signs)
                elif any(argument := polynomial(old.argument)):
                    done[g] = self.atom(old.kind, argument, old.signs)
                else:
                    self._stuck("takes a diagonal on which a function's argument is constant")
            return done[g]

        def polynomial(q: Polynomial) -> Polynomial:
            terms = ((tuple(generator(g) if g > 0 else -generator(-g) for g in m), c) for m, c in q.items())
            return poly.total({poly.monomial(poly.powers(m)): c} for m, c in terms)

        return polynomial(p) if names else p

    def bind(self, kind: Literal["sum", "max"], body: Polynomial, bound: Iterable[Index], signs: int) -> int:
        """The one generator for this sum or maximum: that of the least body, over all namings."""
        bound = set(bound)
        namings = []
        for outer, inner in islice(product(_orders(self.free(body) - bound), _orders(bound)), _MOST_NAMINGS):
            slots = tuple(Index(i.range, "slot", (k,)) for k, i in enumerate(outer))
            own = tuple(Index(i.range, "bound", (k,)) for k, i in enumerate(inner))
            closed = self.renamed(body, dict(zip((*outer, *inner), (*slots, *own), strict=True)))
            namings.append((sorted(poly.key(closed)), outer, closed))
        least, indices, closed = min(namings, key=lambda naming: naming[0])
        symmetries = {tuple(map(indices.index, outer)) for key, outer, _ in namings if key == least}
        family = Family(kind, body=closed, slots=slots, bound=own, symmetries=tuple(symmetries))
        return self.member(self._families.setdefault((kind, *least), family), indices, signs)

    def opened(self, g: int, bound: Sequence[Index]) -> Polynomial:
        """The body of a sum or maximum, with these names for its bound indices."""
        family, indices = self.members[g]
        names = zip((*family.slots, *family.bound), (*indices, *bound), strict=True)
        return self.renamed(family.body, dict(names))

    def instances(self, p: Polynomial, indices: Iterable[Index]) -> Iterator[Polynomial]:
        """p, with its indices replaced by these in every way."""
        own, indices = sorted(self.free(p)), sorted(indices)
        choices = product(*([i for i in indices if i.range == j.range] or [j] for j in own))
        for chosen in islice(choices, _MOST_NAMINGS):
            if len(set(chosen)) == len(own):
                yield self.renamed(p, dict(zip(own, chosen, strict=True)))

    def learn(self, p: Polynomial, signs: int) -> None:
        super().learn(p, signs)
        if self._general is None or signs == sign.ANY or not self.free(p):
            return
        self._general.setdefault(terms := _terms(p), {})[poly.key(p), signs] = p, signs
        if len(terms) == 1 and len(m := min(terms)) == 1:  # a generator's signs are read without asking
            for k in range(self._counts[m[0]]):
                self._recall({(m[0] * _BLOCK + k + 1,): ONE})

    def signs(self, p: Polynomial) -> int:
        self._recall(p)
        found = super().signs(p)
        if all(g in self.sizes for m in p for g in m):  # then p = p(1, …, 1) + Σ c·(m − 1), with each m ≥ 1
            bound = sign.of(sum(p.values()))
            for side in {sign.of(c) for m, c in p.items() if m}:
                bound = sign.SUM[bound][side | sign.ZERO]
            found &= bound
        return found

    def _recall(self, p: Polynomial) -> None:
        """Learns, under the names that p has, what is known of its like under others."""
        for key, (q, signs) in list(self._general.get(_terms(p), {}).items()) if self._general else ():
            if (use := (key, indices := self.free(p))) not in self._recalled:
                self._recalled.add(use)
                for instance in self.instances(q, indices):
                    super().learn(instance, signs)


def _blocks_in(m: Monomial) -> Monomial:
    """The blocks of its generators."""
    return tuple(g // _BLOCK for g in m)


def _terms(p: Polynomial) -> frozenset[Monomial]:
    return frozenset(_blocks_in(m) for m in p if m)


def _orders(indices: Iterable[Index]) -> list[tuple[Index, ...]]:
    """Every order in which the ranges stay sorted."""
    groups = [list(group) for _, group in groupby(sorted(indices), lambda i: i.range)]
    each = (islice(permutations(group), _MOST_NAMINGS) for group in groups)
    return [tuple(chain(*choice)) for choice in islice(product(*each), _MOST_NAMINGS)]
