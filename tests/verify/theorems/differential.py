"""Random pairs of expressions with masks, integers and sizes. Each verdict is held against real runs.

The pairs differ by rewrites that hold over the reals, and that a dtype, a tie or a size may break.
`python -m tests.verify.theorems.differential FIRST STOP` tries a range of seeds.
"""

import random
import sys
from collections import Counter

import numpy as np

import exact

LEAVES = ["x", "y", "(x > 0)", "(x == y)", "(y <= 1)", "cast(x > y, 'uint8')", "cast(y == 0, 'int8')"]
STEPS = [
    "(A + B)", "(A * B)", "(A - B)", "(A * 100)", "(A * 0.5)", "(A > B)", "(A == B)", "abs(A)",
    "m.maximum(A, B)", "m.where(A > 0, B, C)", "(A + B.sum())", "A.cumsum(0)", "m.flip(A, (0,))",
    "cast(A, 'int64')", "cast(A, 'bool')", "cast(A, 'float64')", "(A * x.shape[0])", "written(A, B)",
    "(A * B.max())", "m.floor(A * 1.0)",
]  # fmt: skip
REWRITES = [
    ("(A + A)", "(A * 2)"), ("((A + B) - B)", "A"), ("(A * 100 * 3)", "(A * 100.0 * 3)"),
    ("(A > B)", "(A >= B)"), ("(A > B)", "(A * 1.0 - B * 1.0 > 0)"), ("cast(A, 'int64')", "A"),
    ("(A * (B > 0))", "m.where(B > 0, A, A * 0)"), ("(A + m.einsum('i->', B))", "(A + B.sum())"),
    ("(A + B.cumsum(0)[-1])", "(A + B.sum())"), ("(A + (B * 1.0).mean() * x.shape[0])", "(A + B.sum())"),
    ("m.maximum(A, B)", "m.where(A > B, A, B)"), ("(A * (B + C))", "(A * B + A * C)"), ("written(A, B)", "B"),
    ("(A + B[:4].sum())", "(A + B.sum())"), ("(A * (x.shape[0] < 7))", "A"), ("(A * (len(x) % 5 > 0))", "A"),
    ("abs(A)", "m.maximum(A, -A)"), ("(A * A)", "A"), ("(A + B @ C)", "(A + (B * C).sum())"),
    ("(A + B.sum())", "(A + m.flip(B, (0,)).sum())"),
]  # fmt: skip


def pair(rng, depth):
    if not depth:
        return (rng.choice(LEAVES),) * 2
    left, right = rng.choice(REWRITES) if depth == 2 or rng.random() < 0.5 else (rng.choice(STEPS),) * 2
    for letter in "ABC":
        a, b = pair(rng, depth - 1 if letter == "A" else rng.randrange(depth))
        left, right = left.replace(letter, a), right.replace(letter, b)
    return left, right


def function(text, m):
    def cast(x, dtype):
        return x.astype(dtype) if m is np else x.to(getattr(m, dtype))

    def written(like, values):
        out = m.zeros_like(like)
        out[:] = values
        return out

    return eval(f"lambda x, y: cast({text}, 'float64')", {"m": m, "cast": cast, "written": written})


def verdict(seed, m=np):
    """The status, once it is confirmed; or None for expressions that the library itself refuses."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    texts, size = pair(rng, 2), rng.choice([2, 3, "n"])
    sides = [function(text, m) for text in texts]

    def values(x, y):
        with np.errstate(all="ignore"):
            return [np.asarray(side(m.asarray(x.copy()), m.asarray(y.copy()))) for side in sides]

    try:
        values(np.ones(3), np.ones(3))
    except (TypeError, RuntimeError):
        return None
    proof = exact.prove(*sides, {"x": (size,), "y": (size,)}, floats=None, time_limit=20)
    if proof.status == "refuted":
        left, right = values(*(proof.counterexample[name].round("float64") for name in "xy"))
        assert not np.array_equal(left, right), (seed, texts)
    elif proof.status != "unknown":
        for i in range(100):  # halves, so that ties and zeros are common
            left, right = values(*numbers.integers(-4, 5, (2, 1 + i % 10 if size == "n" else size)) / 2)
            assert np.allclose(left, right, 1e-6, 1e-6), (seed, texts)
    return proof.status


if __name__ == "__main__":
    import torch

    for library in np, torch:
        print(library.__name__, Counter(verdict(seed, library) for seed in range(*map(int, sys.argv[1:]))))
