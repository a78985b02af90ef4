"""Every result of every tree, in Fractions. Nothing here assumes that rounding is monotone."""

import math
from functools import cache
from itertools import combinations

from tests.floats.oracle import Product, Scalar
from tests.formats.oracle import rounded


def splits(items):
    """Each way to cut a tuple in two, in both orders."""
    for size in range(1, len(items)):
        for part in combinations(items, size):
            yield part, tuple(item for item in items if item not in part)


def trees(items):
    """All (2n − 3)!! trees, as nested pairs."""
    if len(items) == 1:
        yield items[0]
    for first, second in splits(items):
        if items[0] in first:
            yield from ((a, b) for a in trees(first) for b in trees(second))


def results(floats, x, w, bias=None):
    """The set of outputs. `math.nan` is one object, so it is in the set once."""
    scalar = Scalar(floats)
    leaves = [Product(a, b) for a, b in zip(x, w, strict=True)] + [bias] * (bias is not None)

    @cache
    def reach(items):
        if len(items) == 1:
            return {leaves[items[0]]}
        return {scalar.add(a, b) for left, right in splits(items) for a in reach(left) for b in reach(right)}

    found = (scalar.settle(value) for value in reach(tuple(range(len(leaves)))))
    cast = (rounded(value, floats.output, floats.rounding) for value in found)
    return {math.nan if math.isnan(value) else value for value in cast}
