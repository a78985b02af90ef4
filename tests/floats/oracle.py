"""One output of a recipe, a scalar at a time, straight from the definitions in docs/recipes.md."""

import math
from fractions import Fraction
from functools import reduce

import numpy as np

from exact.floats import BIAS, ZERO
from tests.formats.oracle import rounded


class Product:
    """Not yet rounded. `value` is a Fraction, or a float if it is a zero, infinite or NaN."""

    def __init__(self, x, w):
        ordinary = x and w and math.isfinite(x) and math.isfinite(w)
        self.value = Fraction(x) * Fraction(w) if ordinary else x * w


def exact_sum(values, mode):
    values = [v.value if isinstance(v, Product) else v for v in values]
    if specials := [v for v in values if isinstance(v, float) and not math.isfinite(v)]:
        return sum(specials)
    if total := sum(map(Fraction, values)):
        return total
    signs = {math.copysign(1, v) if v == 0 else 1 if v > 0 else -1 for v in values}
    return -0.0 if signs == {-1} or (mode == "down" and signs != {1}) else 0.0


class Scalar:
    def __init__(self, floats):
        self.floats, self.mode = floats, floats.rounding

    def round(self, values, format=None):
        return rounded(exact_sum(values, self.mode), format or self.floats.accumulate, self.mode)

    def settle(self, value, format=None):
        return self.round([value], format) if isinstance(value, Product) else value

    def add(self, a, b, format=None, fused=None):
        if not (self.floats.fma if fused is None else fused):
            a, b = self.settle(a), self.settle(b)
        elif isinstance(b, Product):
            a = self.settle(a, format)
        return self.round([a, b], format)

    def subtract(self, a, b, format=None, fused=None):
        return self.add(a, -self.settle(b), format, fused)

    def tree(self, tree, leaves):
        return (
            self.add(*(self.tree(side, leaves) for side in tree)) if isinstance(tree, tuple) else leaves[tree]
        )

    def steps(self, steps, products, bias):
        """Without a bias, its leaf holds the zero that changes nothing."""
        values = {**dict(enumerate(products)), ZERO: 0.0}
        values[BIAS] = bias if bias is not None else 0.0 if self.mode == "down" else -0.0
        for number, (op, operands, format, fused) in enumerate(steps, len(products)):
            operands = [values[i] for i in operands]
            binary = op in ("add", "subtract")
            values[number] = (
                getattr(self, op)(*operands, format, fused) if binary else self.round(operands, format)
            )
        return values[len(products) + len(steps) - 1]

    def kahan(self, products, bias):
        total, lost = bias if bias is not None else 0.0, 0.0
        for product in products:
            term = self.subtract(product, lost)
            total, before = self.add(total, term), total
            lost = self.subtract(self.subtract(total, before), term)
        return total

    def dot(self, x, w, bias):
        floats, order, mode = self.floats, str(self.floats.order), self.floats.cast_mode
        products = [
            Product(*(rounded(v, floats.format, mode) for v in pair)) for pair in zip(x, w, strict=True)
        ]
        bias = bias if bias is None else rounded(bias, floats.accumulate, mode)
        first = bias if floats.bias == "first" else None
        if "bias" in order:
            total, bias = self.steps(floats.order.steps(), products, bias), None
        elif order == "kahan":
            total = self.kahan(products, first)
        elif order == "exact":
            total = self.round(products + [first] * (first is not None))
        else:
            tree = tree_of(order, list(range(len(x))), products)
            tree = tree if first is None else with_bias(tree)
            total = self.tree(tree, {**dict(enumerate(products)), "bias": first})
        if bias is not None and floats.bias == "last":
            total = self.add(total, bias)
        total = rounded(self.settle(total), floats.output, mode)
        if bias is not None and floats.bias == "after":
            total = rounded(exact_sum([total, bias], mode), floats.output, mode)
        return total


def with_bias(tree):
    return (with_bias(tree[0]), tree[1]) if isinstance(tree, tuple) else ("bias", tree)


def tree_of(order, items, products=None):
    """Nested pairs for a named order, or for names joined by "/"."""
    stage, _, inner = order.partition("/")
    name, _, count = stage.partition(":")
    count, inner, size = int(count or 0), inner or "sequential", len(items)
    if size == 1:
        return items[0]
    if name in ("sequential", "reversed"):
        return reduce(lambda a, b: (a, b), items if name == "sequential" else items[::-1])
    if name == "pairwise":
        return tree_of(name, items[: size // 2]), tree_of(name, items[size // 2 :])
    if name == "halving":
        return tree_of(name, items[::2]), tree_of(name, items[1::2])
    if name in ("ascending", "descending"):
        sizes = {i: magnitude(products[i].value) for i in items}
        return tree_of(inner, sorted(items, key=sizes.get, reverse=name == "descending"), products)
    if name == "tail":
        body = size // count * count
        return tree_of(
            "sequential", ([tree_of(inner, items[:body], products)] if body else []) + items[body:]
        )
    parts = {
        "lanes": [items[i::count] for i in range(count)],
        "split": [part.tolist() for part in np.array_split(items, count)],
        "blocks": [items[i : i + count] for i in range(0, size, count)],
    }[name]
    return tree_of("sequential", [tree_of(inner, part, products) for part in parts if part])


def magnitude(value):
    """What a sorted order compares: the size of the product in float64, with NaN last."""
    try:
        return (value != value, abs(float(value)) if value == value else 0)
    except OverflowError:
        return False, math.inf


def layer(floats, x, w, bias=None):
    biases = [None] * len(w) if bias is None else np.asarray(bias, float).tolist()
    x, w = np.asarray(x, float).tolist(), np.asarray(w, float).tolist()
    return [[Scalar(floats).dot(row, *pair) for pair in zip(w, biases, strict=True)] for row in x]
