"""Random pairs of programs over named sizes. The second is the first, rewritten rightly or wrongly.

`python -m tests.verify.theorems.indexed_programs FIRST STOP` checks a range of seeds.
"""

import math
import random
import re
import sys
from collections import Counter
from contextlib import suppress
from fractions import Fraction
from functools import cache
from itertools import product

import numpy as np

from exact.symbolic.field import Stuck
from exact.symbolic.sizes import terms_of
from exact.symbolic.sums import Sums
from exact.symbolic.tensors import Tensor, axis_of
from exact.verify.theorems import indexed
from exact.verify.theorems.claim import Claim
from exact.verify.theorems.sides import Side
from exact.verify.theorems.sizes import NotProved, for_all_sizes

SHAPES = {
    "s": (),
    "u": ("n",),
    "v": ("m",),
    "z": ("n+m",),
    "w": (2, "n"),
    "a": ("n", "n"),
    "b": ("n", "m"),
    "c": ("m", "m"),
    "t": ("n", "n", "n"),
}
LENGTHS = {"n": "u.shape[0]", "m": "v.shape[0]", "n+m": "z.shape[0]", "n*m": "b.size", 1: "1", 2: "2"}
SIZES = [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2), (2, 3), (3, 3)]

# Each row has a form, forms that equal it, and forms that are easily taken to. K is the length of axis 0,
# over which x and y vary and p does not.
REDUCTIONS = [
    ("(x + y).sum(0)", ["x.sum(0) + y.sum(0)"], ["x.sum(0) + y.mean(0)"]),
    ("(x + p).sum(0)", ["x.sum(0) + K * p"], ["x.sum(0) + p"]),
    ("(x * p).mean(0)", ["x.sum(0) * p / K"], ["x.sum(0) * p"]),
    ("(x * y).sum(0)", ["np.einsum('i...,i...->...', y, x)"], ["x.sum(0) * y.sum(0)", "x.sum(0) * y[0]"]),
    ("x.sum(0) * y.sum(0)", ["(x[None] * y[:, None]).sum((0, 1))"], ["(x * y).sum(0)", "(x * y).sum(0) * K"]),
    ("(x * y.sum(0)).sum(0)", ["(y * x.sum(0)).sum(0)"], ["(x * y).sum(0) * K"]),
    ("(x + p).max(0)", ["x.max(0) + p", "p - (-x).min(0)"], ["x.min(0) + p", "x[-1] + p"]),
    ("(x * p * p).max(0)", ["x.max(0) * p * p"], ["(x * p).max(0) * p"]),
    ("(x + y).max(0)", ["(y + x).max(0)"], ["x.max(0) + y.max(0)"]),
    ("np.maximum(x, 0).max(0)", ["np.maximum(x.max(0), 0)"], ["abs(x.max(0))"]),
    (
        "abs(x - y).sum(0)",
        ["abs(y - x).sum(0)", "(2 * np.maximum(x, y) - x - y).sum(0)"],
        ["abs((x - y).sum(0))"],
    ),
    (
        "(x / (1 + y * y)).sum(0)",
        ["(x - x * y * y / (1 + y * y)).sum(0)"],
        ["x.sum(0) / (1 + (y * y).sum(0))"],
    ),
    (
        "(x / (1 + (y * y).sum(0))).sum(0)",
        ["x.sum(0) / (1 + (y * y).sum(0))"],
        ["(x / (1 + K * y * y)).sum(0)"],
    ),
    ("((x - x.mean(0)) ** 2).mean(0)", ["(x * x).mean(0) - x.mean(0) ** 2"], ["((x - x[0]) ** 2).mean(0)"]),
    ("np.concatenate([x, y]).mean(0)", ["(x + y).mean(0) / 2"], ["(x + y).sum(0) / 2"]),
    ("np.concatenate([x, p[None]]).mean(0)", ["(x.sum(0) + p) / (K + 1)"], ["(x.mean(0) + p) / 2"]),
    ("np.concatenate([x, y])[K:].sum(0)", ["y.sum(0)"], ["x.sum(0)"]),
    ("np.where(x > y, x, y).sum(0)", ["np.maximum(y, x).sum(0)"], ["np.maximum(x.sum(0), y.sum(0))"]),
    ("(x * (x > 0).sum(0)).sum(0)", ["(x.sum(0) * (x > 0)).sum(0)"], ["np.maximum(x, 0).sum(0)"]),
    ("x[0] + y[-1]", ["np.concatenate([x, y])[0] + np.concatenate([x, y])[-1]"], ["x[-1] + y[0]"]),
]
ENTRYWISE = [
    ("x * (y + p)", ["x * y + p * x"], ["x * y + p"]),
    ("np.maximum(x, y)", ["y + np.maximum(x - y, 0)"], ["np.maximum(x, p)"]),
    ("x - y / (2 + p * p)", ["(x * (2 + p * p) - y) / (2 + p * p)"], ["x - y / 2"]),
]


def leaf(rng, shape):
    """An argument with its axes summed, moved and broadcast to this shape."""
    name = rng.choice([k for k, own in SHAPES.items() if set(own) & set(shape)] or list(SHAPES))
    left = dict(enumerate(SHAPES[name]))
    places = []
    for size in shape:
        fitting = [a for a, own in left.items() if own == size]
        places.append(rng.choice(fitting) if fitting else None)
        left.pop(places[-1], None)
    kept = "".join("ijk"[a] for a in places if a is not None)
    text = f"np.einsum('{'ijk'[: len(SHAPES[name])]}->{kept}', {name})"
    new = tuple(i for i, a in enumerate(places) if a is None)
    sizes = "".join(f"{LENGTHS[size]}, " for size in shape)
    return f"np.broadcast_to(np.expand_dims({text}, {new}), ({sizes}))" if new else text


def pair(rng, shape, depth):
    if shape[:1] == ("n*m",):
        rest = "".join(f"{LENGTHS[size]}, " for size in shape[1:])
        return [f"({x}).reshape((-1, {rest}))" for x in pair(rng, ("n", "m", *shape[1:]), depth)]
    if not depth or "n*m" in shape:
        return [leaf(rng, shape)] * 2
    if len(shape) > 1 and rng.random() < 0.3:
        left, right = pair(rng, (shape[1], shape[0], *shape[2:]), depth - 1)
        forgotten = shape[0] == shape[1] and rng.random() < 0.3
        return f"np.swapaxes({left}, 0, 1)", right if forgotten else f"np.moveaxis({right}, 0, 1)"
    size = rng.choice(["n", "n", "n", "m", "m", "n+m", "n*m", 1, 2])
    reduces = len(shape) < 3 and rng.random() < 0.75
    form, right, wrong = rng.choice(REDUCTIONS if reduces else ENTRYWISE)
    wide = (size, *shape) if reduces else shape
    depths = [depth - 1, 0, 0]
    rng.shuffle(depths)
    parts = {k: pair(rng, own, d) for k, own, d in zip("xyp", (wide, wide, shape), depths, strict=True)}
    parts["K"] = [LENGTHS[size]] * 2
    forms = form, rng.choice(wrong if rng.random() < 0.2 else [form, *right, *right])
    return [re.sub(r"\b[xypK]\b", lambda m, i=i: f"({parts[m[0]][i]})", text) for i, text in enumerate(forms)]


def programs(seed):
    rng = random.Random(seed)
    shape = tuple(rng.choices(["n", "n", "m", "n+m", 2], k=rng.randint(0, 2)))
    return pair(rng, shape, rng.randint(1, 3))


class Exact(np.ndarray):
    """Fractions, which stay an array where NumPy would give a scalar."""

    def __array_wrap__(self, values, context=None, return_scalar=False):
        return np.asarray(values, object).view(Exact)

    def __getitem__(self, index):
        return np.asarray(super().__getitem__(index), object).view(Exact)


class ExactNumPy:
    def __getattr__(self, name):
        return lambda *args: np.asarray(getattr(np, name)(*args), object).view(Exact)


class Meaning:
    """What normal forms stand for at given sizes and values, by the definitions of their generators."""

    def __init__(self, sums, sizes, values):
        self.sums, self.sizes, self.values = sums, sizes, values
        self.generator, self.number = cache(self.generator), cache(lambda e: int(e.subs(sizes)))

    def polynomial(self, p, at):
        def factor(g):
            value = self.generator(abs(g), frozenset((i, at[i]) for i in self.sums.ring.free([(g,)])))
            return value if g > 0 else 1 / Fraction(value)

        return sum(Fraction(int(c.p), int(c.q)) * math.prod(map(factor, m)) for m, c in p.items())

    def generator(self, g, at):
        ring, at = self.sums.ring, dict(at)
        if g in ring.sizes:
            return self.sizes[ring.sizes[g]]
        if g not in ring.members:
            x = self.polynomial(ring.generators[g].argument, at)
            return {"divisor": x, "relu": max(x, 0), "step": int(x > 0)}[ring.generators[g].kind]
        family, indices = ring.members[g]
        places = [self.range(i)[i.place[0]] if i.role == "fixed" else at[i] for i in indices]
        if family.kind == "entry":
            return np.asarray(self.values[family.name])[self.place(family.layout, places)]
        names = (*family.slots, *family.bound)
        every = (
            dict(zip(names, (*places, *own), strict=True)) for own in product(*map(self.range, family.bound))
        )
        return {"sum": sum, "max": max}[family.kind](self.polynomial(family.body, own) for own in every)

    def range(self, index):
        return range(int(self.polynomial(self.sums.length(index.range), {})))

    def place(self, layout, places):
        places = iter(places)
        return tuple(
            self.number(start) + sum(self.number(n) * next(places) for n in steps) for start, *steps in layout
        )

    def array(self, x):
        found = np.empty([int(self.polynomial(p, {})) for p in x.lengths], object)
        for cell in np.ndindex(x.cells.shape):
            for own in product(*map(self.range, indices := x.indices(cell))):
                value = self.polynomial(x.cells[cell].value.polynomial, dict(zip(indices, own, strict=True)))
                found[self.place(x.layout(cell), own)] = value
        return found


def normal_form(claim):
    """Of the left side, if it has one."""
    example = {name: np.ones(shape) for name, shape in claim.at({"n": 3, "m": 4}).shapes.items()}
    sums = Sums()
    axes = {name: [axis_of(terms_of(size), 1) for size in shape] for name, shape in SHAPES.items()}
    inputs = {name: Tensor.variable(sums, name, own) for name, own in axes.items()}
    with suppress(Stuck):
        return indexed.run(
            Side.of(claim.left, example, "NumPy", sizes=SHAPES).graph, sums, inputs, lambda *_: None
        )[0]


def verdict(seed):
    """Raises AssertionError if a normal form has another value than its program, or a falsehood is proved."""
    texts = programs(seed)
    left, right = (eval(f"lambda {', '.join(SHAPES)}: {text}", {"np": np}) for text in texts)
    claim, rng, equal = Claim.of(left, right, SHAPES, None), np.random.default_rng(seed), True
    form = normal_form(claim)
    for n, m in SIZES:
        sizes = {"n": n, "m": m}
        drawn = {k: rng.integers(-9, 10, shape) for k, shape in claim.at(sizes).shapes.items()}
        values = {
            k: np.asarray(x.astype(object) * Fraction(1, 4), object).view(Exact) for k, x in drawn.items()
        }
        first, second = (eval(text, {"np": ExactNumPy(), **values}) for text in texts)
        assert not form or np.array_equal(Meaning(form.sums, sizes, values).array(form), first), texts[0]
        equal &= np.array_equal(first, second)
    try:
        for_all_sizes(claim)
    except NotProved as found:
        return "false" if not equal else f"missed: {found}"
    assert equal, texts
    return "proved"


if __name__ == "__main__":
    tally = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        tally[(found := verdict(seed)).partition(":")[0]] += 1
        if found.startswith("missed"):
            print(seed, found[:200])
    print(dict(tally))
