"""Shows that a piecewise function is zero, by taking each ReLU and step on and off in turn, at any depth.

A case is dropped only when its inequalities contradict each other with every monomial read as a free unknown,
so none that can occur is dropped. The one exception is the tie at a kink of a derivative.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.algebra import Algebra, Term
from exact.symbolic.field import Stuck
from exact.symbolic.polynomials import ONE, Monomial, Polynomial, Row
from exact.symbolic.ring import Ring

MOST_PIECES, MOST_CASES = 32, 2000
"""The ReLUs and steps in one entry's residual, and the ways in which they can be on and off."""

Fact: TypeAlias = tuple[Polynomial, int]
"""p has one of these signs."""
Values: TypeAlias = dict[int, Polynomial]


def vanishes_in_every_case(ring: Ring, p: Polynomial, assumed: Iterable[tuple[Polynomial, int]]) -> bool:
    if len(_pieces(ring, p)) > MOST_PIECES:
        return False
    read = ring.variables(p)
    rows = [row for q, signs in assumed if ring.variables(q) & read for row in _rows(ring, q, signs)]
    try:
        return _holds(_branch(ring), p, rows, iter(range(MOST_CASES)))
    except Stuck:
        return False


def answers(algebra: Algebra, assumed: list[Fact]) -> Iterator[tuple[Algebra, list[Fact]]]:
    """For each possible answer to the algebra's question, an algebra that knows it, and all its facts."""
    test, wanted = algebra.question or (Term({}), 0)
    rest = algebra.ring.split(test.polynomial, sign.POSITIVE)[1]
    alike = [test.polynomial, rest, *_same_sign(algebra, rest)]
    for signs in sign.ANY ^ wanted, wanted:
        inner, facts = _branch(algebra.ring), [*assumed, *((p, signs) for p in alike)]
        if not _impossible(inner.ring, [row for fact in facts for row in _rows(inner.ring, *fact)]):
            inner.readings = algebra.readings
            for p in alike:
                inner.ring.learn(p, signs)
            yield inner, facts


def _pieces(ring: Ring, p: Polynomial) -> list[int]:
    return sorted(g for g in ring.reached(p) if ring.generators[g].kind in ("relu", "step", "side"))


def _branch(ring: Ring) -> Algebra:
    algebra = Algebra()
    algebra.ring = ring.branch()
    return algebra


def _holds(algebra: Algebra, p: Polynomial, rows: list[Row], budget: Iterator[int]) -> bool:
    """Whether p is zero wherever the rows hold. The algebra is this case's own."""
    ring = algebra.ring
    if not (pieces := _pieces(ring, p)):
        # Functions that were built early may lack forms that came later.
        found = _is_zero(ring, p, rows) or ring.vanishes(algebra.rebuilt([p], {}, anew=True)[0])
        return found and next(budget, None) is not None
    # A kink goes first, so that no other piece brings up the tie at which it has no derivative.
    kinks = (g for g in pieces if ring.generators[g].kind == "side")
    g = next((g for g in kinks if not _pieces(ring, ring.generators[g].argument)), pieces[0])
    if factor := _unsigned_factor(ring, ring.generators[g].argument):  # relu(a·p) is simpler by a's sign
        g = ring.atom("step", {(factor,): ONE}, sign.NONNEGATIVE)
    anew = len(ring.generators[g].argument) == 1  # a sign is learnt that other pieces may have as a factor
    for values, case, signs in _cases(algebra, g, rows):
        inner = _branch(ring)
        inner.ring.learn(ring.generators[g].argument, signs)
        q, *moved = inner.rebuilt([p, *(row for row, _ in case)], values, anew)
        case = [(row, strict) for row, (_, strict) in zip(moved, case, strict=True)]
        if q and not _holds(inner, q, case, budget):
            return False
    return next(budget, None) is not None


def _unsigned_factor(ring: Ring, p: Polynomial) -> int:
    """A variable of either sign that is one of several factors of p, or else 0."""
    either = sign.NEGATIVE | sign.POSITIVE
    for g in poly.common(p) if len(p) > 1 or len(poly.leading(p)) > 1 else ():
        if ring.generators[g].kind == "variable" and ring.generators[g].signs & either == either:
            return g
    return 0


def _cases(algebra: Algebra, g: int, rows: list[Row]) -> Iterator[tuple[Values, list[Row], int]]:
    """The values that a piece brings, the rows that then hold, and the signs of its argument."""
    ring = algebra.ring
    kind, argument = ring.generators[g].kind, ring.generators[g].argument
    cases: dict[int, Values] = {sign.POSITIVE: {g: argument if kind == "relu" else {(): ONE}}}
    if kind == "relu":
        cases[sign.NONPOSITIVE] = {g: {}}
    else:
        cases[sign.NEGATIVE] = {g: {(): -ONE} if kind == "side" else {}}
        cases[sign.ZERO] = {g: {}, **_solved(ring, argument)}
    alike, possible = [argument, *_same_sign(algebra, argument)], False
    # A floor is level between its jumps, so a tie that involves one may fill a region.
    level = any(ring.generators[h].kind in ("floor", "round") for h in ring.reached(argument))
    for signs, values in cases.items():
        if kind == "side" and signs == sign.ZERO and possible and not level:
            return
        case = [*rows, *(row for q in alike for row in _rows(ring, q, signs))]
        if signs & ring.signs(argument) and not _impossible(ring, case):
            possible = True
            yield values, case, signs


def _same_sign(algebra: Algebra, p: Polynomial) -> Iterator[Polynomial]:
    """a − b has the sign of log a − log b, which is simpler where a and b are exponentials."""
    ring = algebra.ring
    if len(p) == 2 and any(map(ring.exponents, p)) and all(ring.signs_of(m) == sign.POSITIVE for m in p):
        (b, low), (a, high) = sorted(p.items(), key=lambda term: term[1])
        if low < 0 < high:
            yield algebra.log(Term({poly.times(a, poly.reciprocal(b)): -high / low})).polynomial


def _solved(ring: Ring, p: Polynomial) -> Values:
    """One variable's value where p = 0, if p gives it."""
    for m, c in p.items():
        rest = {other: -a / c for other, a in p.items() if other != m}
        if len(m) == 1 and m[0] in ring.variables({m: c}) - ring.variables(rest):
            return {m[0]: rest}
    return {}


def _is_zero(ring: Ring, p: Polynomial, rows: list[Row]) -> bool:
    """Either by algebra, or because the inequalities pin it, as x ≥ 0 and x ≤ 0 pin w·x."""
    if ring.vanishes(p):
        return True
    bounded = {g for row, _ in rows for m in row for g in m}
    groups: dict[Monomial, Polynomial] = defaultdict(dict)
    for m, c in p.items():
        groups[tuple(g for g in m if g not in bounded)][tuple(g for g in m if g in bounded)] = c
    sides = (sign.POSITIVE, sign.NEGATIVE)
    return all(_impossible(ring, [*rows, *_rows(ring, q, side)]) for q in groups.values() for side in sides)


def _rows(ring: Ring, p: Polynomial, signs: int) -> list[Row]:
    strict = not signs & sign.ZERO
    sides = ((p, sign.NEGATIVE), (poly.scale(p, -ONE), sign.POSITIVE))
    rows = [q for q, ruled_out in sides if not signs & ruled_out]
    if strict and p and ring.is_whole(poly.scale(p, 1 / (unit := abs(p[poly.leading(p)])))):
        return [(poly.minus(q, {(): unit}), False) for q in rows]  # an integer over 0 is at least 1
    return [(q, strict) for q in rows]


def _impossible(ring: Ring, rows: list[Row]) -> bool:
    monomials = sorted({m for p, _ in rows for m in p if m})
    known = [({m: ONE}, ring.signs_of(m)) for m in monomials]
    known += [fact for m in monomials if len(m) == 1 for fact in ring.bounds.get(m[0], ())]
    return poly.contradictory(rows + [row for fact in known for row in _rows(ring, *fact)])
