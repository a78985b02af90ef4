"""Finds how each step of a known tree rounds, with about one test a term and many tests a query.

Zeros change no sum, so a query can isolate one step. With u half an ulp of 1, take floats a and b whose
product is the tie fl(a·b) + u, where fl rounds down. The step adds a·b to about u/4, and its parent takes
away a, which leaves the low bits in view. Beyond fl(a·b) − a, what remains is

                     narrow step    wide step
    rounded product       0            u/4
    fused product        2u           5u/4

A narrow step with a wide operand may also be a wide addition and then a cast. That rounds twice, which
shows when the tie is broken by a term too small for the wide format.

Tests in disjoint subtrees share a query, whose answer is the sum of what remains. Each remainder is from 0 to
2u, so a sum at either end of its range settles them all. Otherwise they are asked one by one.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from exact.formats import Format
from exact.verify.reveal.black_box import Probe, in_batches
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.shape import Shape

_FUSED_AND_WIDE = {0: (False, False), 1: (False, True), 8: (True, False), 5: (True, True)}

_Terms: TypeAlias = Sequence[tuple[int, float]]
_Test: TypeAlias = tuple[int, _Terms, float]
"""A key that is equal only for tests in disjoint subtrees, the query, and its answer if nothing remains."""


@dataclass(frozen=True)
class Program:
    """A tree and its roundings. Each set holds nodes of `shape`."""

    shape: Shape
    fused: frozenset[int]
    """Terms whose product enters its step unrounded."""
    wide: frozenset[int]
    """Steps that add in a wider format than the inputs', and hand on the wide sum."""
    cast: frozenset[int]
    """Steps that add in the wider format, then round the sum to the inputs' format."""


def tie(precision: int) -> tuple[float, float]:
    """a and b: (1 + 2^−i)(1 + 2^−j) with i + j = precision is a tie, and the even neighbour is below."""
    return 1 + 2.0 ** -(precision // 2), 1 + 2.0 ** -(precision - precision // 2)


def find_steps(shape: Shape, slots: int, format: Format, sums: bool) -> Probe[Program]:
    """The common factor is a, or 1 for a kernel that only `sums`."""
    n, u, precision = shape.terms, format.unit_roundoff, format.precision
    tiny = 2.0 ** (-60 if format.emax > 15 else -26)  # too small for the wide format to add to 1
    a, b = (1.0, 1.0) if sums else tie(precision)
    leaf, height, sibling = list(range(n)), [0] * n, [-1] * (2 * n - 1)
    for left, right in shape.pairs:
        leaf.append(leaf[left])
        height.append(max(height[left], height[right]) + 1)
        sibling[left], sibling[right] = right, left

    def test(step: int, child: int, query: _Terms, result: float) -> _Test:
        if (other := sibling[step]) < 0:
            return -1 - child, query, result
        # Parents of one height are disjoint, and the key's low bits tell apart the tests under one parent.
        level = height[step] if height[step] > height[other] else height[other]
        key = 8 * level + 4 * (step < other) + 2 * (child < sibling[child]) + (child < n)
        return key, (*query, (leaf[other], -1.0)), result - a

    tested, tests, quarter = [], list[_Test](), u / 4
    for step, pair in enumerate(shape.pairs, n):
        products = () if sums else [child for child in pair if child < n]
        factor = b if products else 1.0
        for child in products or pair[:1]:
            query = (leaf[child], factor), (leaf[sibling[child]], quarter)
            tested.append((step, child))
            tests.append(test(step, child, query, a + (factor - 1)))
    fused, wide = set(), set()
    for (step, child), quarters in zip(tested, (yield from _remainders(tests, slots, format)), strict=True):
        if not quarters:
            continue
        if not abs(quarters) < 9 or round(quarters) not in _FUSED_AND_WIDE:
            raise NotATreeError(
                f"the step that joins terms {leaf[child]} and {leaf[sibling[child]]} does not round to "
                f"the nearest number of {precision} bits or more"
            )
        is_fused, is_wide = _FUSED_AND_WIDE[round(quarters)]
        if is_fused:
            fused.add(child)
        if is_wide:
            wide.add(step)

    doubtful, tests = [], []
    for step, pair in enumerate(shape.pairs if precision < 53 and (fused or wide) else (), n):
        child = pair[pair[1] in fused or pair[1] in wide]
        if (child in fused or child in wide) and step not in wide:
            halfway: _Terms = ((child, b),)
            if child >= n:  # a·1 + a·(b − 1) is the same tie, made inside the wide child
                left, right = shape.pairs[child - n]
                halfway = (leaf[left], 1.0), (leaf[right], u if sums else b - 1)
            doubtful.append(step)
            tests.append(test(step, child, (*halfway, (leaf[sibling[child]], tiny)), a + (b - 1)))
    remainders = yield from _remainders(tests, slots, format)
    cast = (step for step, quarters in zip(doubtful, remainders, strict=True) if not quarters)
    return Program(shape, frozenset(fused), frozenset(wide), frozenset(cast))


def _remainders(tests: Sequence[_Test], slots: int, format: Format) -> Probe[list[float]]:
    """What remains in each test, in units of u/4."""
    u, scale = format.unit_roundoff, 1 if format.emax > 15 else 2**13  # so that float16 holds a tiny term
    # So many times b − 1 is small enough for the narrow format to hold every multiple of u/4 up to it.
    sharing = min(2 ** (format.precision // 2 - 3), 256)
    alike = defaultdict[int, list[int]](list)
    for i, (key, _, _) in enumerate(tests):
        alike[key].append(i)
    groups = [own[i : i + sharing] for own in alike.values() for i in range(0, len(own), sharing)]
    found = [0.0] * len(tests)
    while groups:
        queries = [[term for i in group for term in tests[i][1]] for group in groups]
        if scale != 1:
            queries = [[(at, value * scale) for at, value in query] for query in queries]
        answers = yield from in_batches(queries, slots)
        asked, groups = groups, []
        for group, answer in zip(asked, answers, strict=True):
            quarters = (answer / scale - sum(tests[i][2] for i in group)) * 4 / u / len(group)
            if len(group) > 1 and quarters not in (0, 8):
                groups += ([i] for i in group)
            for i in group:
                found[i] = quarters
    return found
