"""Sparse Laurent polynomials with rational coefficients. Equal polynomials are equal dicts.

A monomial lists only the generators that it has. SymPy's and FLINT's rings give every monomial one exponent
for each generator of the ring, and a small network already has thousands.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from flint import fmpq

Monomial: TypeAlias = tuple[int, ...]
"""Sorted generator numbers, repeated for a power. −g is the reciprocal of g, and never stands beside it."""

Polynomial: TypeAlias = dict[Monomial, fmpq]
"""No coefficient is zero. A polynomial is never changed once it is built."""

Key: TypeAlias = frozenset[tuple[Monomial, int, int]]

Row: TypeAlias = tuple[Polynomial, bool]
"""p > 0 if the flag is set, and otherwise p ≥ 0."""

ONE = fmpq(1)
_MOST_ROWS = 400


def powers(m: Monomial) -> dict[int, int]:
    found: dict[int, int] = {}
    for g in m:
        found[abs(g)] = found.get(abs(g), 0) + (1 if g > 0 else -1)
    return found


def monomial(exponents: Mapping[int, int]) -> Monomial:
    return tuple(sorted(g if e > 0 else -g for g, e in exponents.items() for _ in range(abs(e))))


def reciprocal(m: Monomial) -> Monomial:
    return tuple(-g for g in reversed(m))


def times(a: Monomial, b: Monomial) -> Monomial:
    kept = list(a)
    for g in b:
        if -g in kept:
            kept.remove(-g)
        else:
            kept.append(g)
    return tuple(sorted(kept))


def constant(c: fmpq) -> Polynomial:
    return {(): c} if c else {}


def total(parts: Iterable[Polynomial]) -> Polynomial:
    result: Polynomial = {}
    for part in parts:
        if result.keys().isdisjoint(part):
            result.update(part)
            continue
        for m, c in part.items():
            if c := result.get(m, 0) + c:
                result[m] = c
            else:
                del result[m]
    return result


def minus(p: Polynomial, q: Polynomial) -> Polynomial:
    return total([p, scale(q, -ONE)])


def scale(p: Polynomial, c: fmpq = ONE, by: Monomial = ()) -> Polynomial:
    """c·by·p, for a non-zero c."""
    if by:
        return product({by: c}, p)
    return p if c == ONE else {m: a * c for m, a in p.items()}


def product(p: Polynomial, q: Polynomial) -> Polynomial:
    if len(p) > len(q):
        p, q = q, p
    result: Polynomial = {}
    for by, c in p.items():
        cancelling = {-g for g in by}
        for m, a in q.items():
            m = tuple(sorted(m + by)) if cancelling.isdisjoint(m) else times(m, by)
            result[m] = result[m] + a * c if m in result else a * c
    return result if len(p) == 1 else {m: c for m, c in result.items() if c}


def leading(p: Polynomial) -> Monomial:
    return max(p, key=lambda m: (len(m), m))


def common(p: Polynomial) -> dict[int, int]:
    """The least exponent of each generator over all terms, where that is not zero."""
    terms = iter(p)
    least = dict(powers(next(terms, ())))
    for m in terms:
        if least or (m and m[0] < 0):
            own = powers(m)
            least = {g: e for g in {*least, *own} if (e := min(least.get(g, 0), own.get(g, 0)))}
    return least


def quotient(p: Polynomial, q: Polynomial) -> Polynomial | None:
    """p / q if long division by a non-zero q leaves nothing, and needs no reciprocal that p lacks."""
    top, steps = leading(q), len(p)
    result: list[Polynomial] = []
    while p and len(result) < steps:
        m = leading(p)
        if not Counter(top) <= Counter(m):
            return None
        factor, c = times(m, reciprocal(top)), p[m] / q[top]
        result.append({factor: c})
        p = total([p, scale(q, -c, factor)])
    return None if p else total(result)


def key(p: Polynomial) -> Key:
    return frozenset((m, int(c.p), int(c.q)) for m, c in p.items())


def contradictory(rows: list[Row]) -> bool:
    """Fourier–Motzkin elimination: a positive combination of the rows says that 0 > 0, or worse."""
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
                rows.append((total([scale(p, 1 / p[m]), scale(q, -1 / q[m])]), p_strict or q_strict))
        rows = list({(key(p), strict): (p, strict) for p, strict in rows}.values())
    return False
