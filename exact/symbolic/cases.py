"""Shows that a piecewise polynomial is zero, by taking each ReLU and step on and off in turn.

A case is dropped only when its inequalities contradict each other with every monomial read as a free unknown,
so none that can occur is dropped.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from exact.symbolic import polynomials as poly
from exact.symbolic import signs as sign
from exact.symbolic.polynomials import ONE, Monomial, Polynomial
from exact.symbolic.ring import Ring

MOST_PIECES, MOST_CASES = 32, 2000
"""The ReLUs and steps in one entry's residual, and the ways in which they can be on and off."""
_MOST_ROWS = 400

Row: TypeAlias = tuple[Polynomial, bool]
"""p > 0 if the flag is set, and otherwise p ≥ 0."""


def vanishes_in_every_case(ring: Ring, p: Polynomial, assumed: Iterable[tuple[Polynomial, int]]) -> bool:
    pieces: set[int] = set()
    pending = [p]
    while pending and len(pieces) <= MOST_PIECES:
        found = {g for m in pending.pop() for g in m if g > 0 and ring.generators[g].kind in ("relu", "step")}
        pending += [ring.generators[g].argument for g in found - pieces]
        pieces |= found
    if len(pieces) > MOST_PIECES:
        return False
    read = ring.variables(p)
    rows = [row for q, signs in assumed if ring.variables(q) & read for row in _rows(q, signs)]
    cases = _cases(ring, sorted(pieces), {}, rows)
    return all(
        count < MOST_CASES and _is_zero(ring, _substitute(ring, p, values), case)
        for count, (values, case) in enumerate(cases)
    )


def _cases(
    ring: Ring, pieces: Sequence[int], values: dict[int, Polynomial], rows: list[Row]
) -> Iterator[tuple[dict[int, Polynomial], list[Row]]]:
    """The value of each piece, and where it has it. A piece's argument holds earlier pieces only."""
    if not pieces:
        yield values, rows
        return
    g, *later = pieces
    argument = _substitute(ring, ring.generators[g].argument, values)
    on: Polynomial = argument if ring.generators[g].kind == "relu" else {(): ONE}
    for signs, value in ((sign.POSITIVE, on), (sign.NONPOSITIVE, {})):
        if not _impossible(ring, case := [*rows, *_rows(argument, signs)]):
            yield from _cases(ring, later, {**values, g: value}, case)


def _is_zero(ring: Ring, p: Polynomial, rows: list[Row]) -> bool:
    """Either by algebra, or because the inequalities pin it, as x ≥ 0 and x ≤ 0 pin w·x."""
    if ring.vanishes(p):
        return True
    bounded = {g for row, _ in rows for m in row for g in m}
    groups: dict[Monomial, Polynomial] = defaultdict(dict)
    for m, c in p.items():
        groups[tuple(g for g in m if g not in bounded)][tuple(g for g in m if g in bounded)] = c
    sides = (sign.POSITIVE, sign.NEGATIVE)
    return all(_impossible(ring, [*rows, *_rows(q, side)]) for q in groups.values() for side in sides)


def _substitute(ring: Ring, p: Polynomial, values: Mapping[int, Polynomial]) -> Polynomial:
    parts = []
    for m, c in p.items():
        part = {tuple(g for g in m if g not in values): c}
        for g in filter(values.__contains__, m):
            part = ring.product(part, values[g])
        parts.append(part)
    return poly.total(parts)


def _rows(p: Polynomial, signs: int) -> list[Row]:
    strict = not signs & sign.ZERO
    sides = ((p, sign.NEGATIVE), (poly.scale(p, -ONE), sign.POSITIVE))
    return [(q, strict) for q, ruled_out in sides if not signs & ruled_out]


def _impossible(ring: Ring, rows: list[Row]) -> bool:
    """Fourier–Motzkin elimination: a positive combination of the rows says that 0 > 0, or worse."""
    monomials = sorted({m for p, _ in rows for m in p if m})
    rows = rows + [row for m in monomials for row in _rows({m: ONE}, ring.signs_of(m))]
    while len(rows) <= _MOST_ROWS:
        if any(not any(p) and (p[()] < 0 if p else strict) for p, strict in rows):
            return True
        if not (uses := Counter(m for p, _ in rows for m in p if m)):
            break
        m = min(uses, key=uses.__getitem__)
        above, below = ([(p, strict) for p, strict in rows if p.get(m, 0) * side > 0] for side in (1, -1))
        rows = [row for row in rows if m not in row[0] and any(row[0])]
        for p, p_strict in above:
            for q, q_strict in below:
                rows.append(
                    (poly.total([poly.scale(p, 1 / p[m]), poly.scale(q, -1 / q[m])]), p_strict or q_strict)
                )
        rows = list({(poly.key(p), strict): (p, strict) for p, strict in rows}.values())
    return False
