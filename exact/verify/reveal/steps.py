"""Finds how each step of a known tree rounds, with one query a term and a few more.

Zeros change no sum, so a query can isolate one step. With u half an ulp of 1, take floats a and b whose
product is the tie fl(a·b) + u, where fl rounds down. The step adds a·b to about u/4, and its parent takes
away a, which leaves the low bits in view. Beyond fl(a·b) − a, what remains is

                     narrow step    wide step
    rounded product       0            u/4
    fused product        2u           5u/4

A narrow step with a wide operand may also be a wide addition and then a cast. That rounds twice, which
shows when the tie is broken by a term too small for the wide format.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from exact.verify.reveal.bench import Asker, Query
from exact.verify.reveal.errors import NotATreeError
from exact.verify.reveal.shape import Shape

_FUSED_AND_WIDE = {0: (False, False), 1: (False, True), 8: (True, False), 5: (True, True)}
_BELOW_FLOAT64 = 2.0**-60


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


def find_steps(shape: Shape, slots: int, precision: int, sums: bool) -> Asker[Program]:
    """The common factor is a, or 1 for a kernel that only `sums`."""
    n, u = shape.terms, 2.0**-precision
    a, b = (1.0, 1.0) if sums else tie(precision)
    leaf, sibling = list(range(n)), {}
    for left, right in shape.pairs:
        leaf.append(leaf[left])
        sibling[left], sibling[right] = right, left

    tested, queries = [], list[Query]()
    for step, pair in enumerate(shape.pairs, n):
        cancel = ((leaf[sibling[step]], -1.0),) if step in sibling else ()
        products = [] if sums else [child for child in pair if child < n]
        for child in products or pair[:1]:
            factor = b if products else 1.0
            tested.append((step, child, (a + (factor - 1)) - a * len(cancel)))
            queries.append(((leaf[child], factor), (leaf[sibling[child]], u / 4), *cancel))
    fused, wide = set(), set()
    for (step, child, base), answer in zip(tested, (yield from _in_turns(queries, slots)), strict=True):
        quarters = (answer - base) * 4 / u
        if not abs(quarters) < 9 or round(quarters) not in _FUSED_AND_WIDE:
            raise NotATreeError(
                f"the step that joins terms {leaf[child]} and {leaf[sibling[child]]} does not round to "
                f"the nearest number of {precision} bits or more"
            )
        is_fused, is_wide = _FUSED_AND_WIDE[round(quarters)]
        fused.update([child] * is_fused)
        wide.update([step] * is_wide)

    doubtful, queries = [], []
    for step, pair in enumerate(shape.pairs, n):
        child = pair[pair[1] in fused or pair[1] in wide]
        if (child in fused or child in wide) and step not in wide and precision < 53:
            halfway: Query = ((child, b),)
            if child >= n:  # a·1 + a·(b − 1) is the same tie, made inside the wide child
                left, right = shape.pairs[child - n]
                halfway = (leaf[left], 1.0), (leaf[right], u if sums else b - 1)
            doubtful.append(step)
            queries.append((*halfway, (leaf[sibling[child]], _BELOW_FLOAT64)))
    answers = yield from _in_turns(queries, slots)
    cast = (step for step, answer in zip(doubtful, answers, strict=True) if answer == a + (b - 1))
    return Program(shape, frozenset(fused), frozenset(wide), frozenset(cast))


def _in_turns(queries: Sequence[Query], slots: int) -> Asker[list[float]]:
    answers: list[float] = []
    for start in range(0, len(queries), slots):
        answers += yield queries[start : start + slots]
    return answers
