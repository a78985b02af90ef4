"""Seeded data of the kinds that stress exact arrays, and the plain Fraction view of it."""

from fractions import Fraction

import numpy as np

import exact

fraction = np.frompyfunc(Fraction, 2, 1)


def _rare(rng, shape):
    """Normal float32 values with a few tiny and a few large ones."""
    return (rng.normal(size=shape) * rng.choice([1, 1e-37, 1e9], shape, p=[0.99, 0.007, 0.003])).astype("f4")


def _ratios(rng, shape, denominators):
    return fraction(rng.integers(-999, 999, shape).astype(object), np.asarray(denominators).astype(object))


KINDS = {
    "float32": lambda rng, shape: rng.normal(size=shape).astype("f4"),
    "float64": lambda rng, shape: rng.normal(size=shape),
    "rare": _rare,
    "far apart": lambda rng, shape: rng.normal(size=shape) * rng.choice([1e-300, 1, 1e300], shape),
    "ends": lambda rng, shape: rng.choice(
        [5e-324, -3e-310, 0, np.finfo(float).max, -np.finfo(float).max], shape
    ),
    "small integers": lambda rng, shape: rng.integers(-2, 3, shape),
    "zeros": lambda rng, shape: np.zeros(shape),
    # Every digit at the edge of its range, and of one sign, so that no sum cancels.
    "full digits": lambda rng, shape: np.full(
        shape, rng.choice([2.0**41 - 2**20 - 1, -(2.0**41) + 1, 2.0**52 - 2**31])
    ),
    "thirds": lambda rng, shape: _ratios(rng, shape, rng.choice([1, 3, 10, 1000], shape)),
    "unrelated": lambda rng, shape: _ratios(rng, shape, rng.integers(1, 2**62, shape)),
}


def sample(kind, shape, seed):
    size = int(np.prod(shape))
    return np.asarray(KINDS[kind](np.random.default_rng(seed), (size,))).reshape(shape)


def plain(values):
    values = np.asarray(values)
    return np.array([Fraction(v) for v in values.ravel().tolist()], object).reshape(values.shape)


def same(found, expected):
    expected = np.asarray(expected, object)
    return (
        isinstance(found, exact.Array)
        and found.shape == expected.shape
        and found.tolist() == expected.tolist()
    )
