"""Running sums in either direction, and loops that absorb a long tail of small terms."""

from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest

import exact
from exact.verify.bounds.honest import Honest


def probabilities(seed, shape):
    """Sorted, as for nucleus sampling."""
    weights = np.exp(4 * np.random.default_rng(seed).normal(size=shape))
    return -np.sort(-weights / weights.sum(-1, keepdims=True)).astype(np.float32)


def running(x):
    return x.cumsum(-1)


def backwards(x):
    return np.stack([x[:, i::-1].cumsum(-1)[:, -1] for i in range(x.shape[1])], -1)


@pytest.mark.parametrize("seed", range(4))
def test_an_absorbed_tail_is_rounding(seed):
    x, rows = probabilities(seed, (1, 1500)), probabilities(seed, (200, 4000))
    assert exact.check(running, x, running(x)).verdict == "rounding"
    assert exact.check(running, x[:, ::-1], backwards(x[:, ::-1])).verdict == "rounding"
    assert exact.check(lambda x: x.sum(-1), rows, running(rows)[:, -1]).verdict == "rounding"
    v = np.abs(np.random.default_rng(seed).normal(size=(8, 4000))).astype(np.float32)
    looped = np.tanh(running(rows[:, None] * v)[..., -1])
    assert exact.check(lambda x, v: np.tanh(x @ v.T), (rows, v), looped).verdict == "rounding"


def test_faults_in_a_long_scan_are_found():
    x = np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)
    exclusive = exact.check(running, x, running(x) - x)
    assert (exclusive.verdict, exclusive.causes[0]) == ("wrong", "index off by one")
    y = running(x)
    y[2, 4000] += 0.02
    assert not exact.check(running, x, y)


def test_the_bound_on_each_running_sum_holds_that_of_a_plain_sum_and_little_more():
    x = np.random.default_rng(0).normal(size=(1, 300)).astype(np.float32)
    honest = Honest(exact.Floats("float32"))
    shared = honest.prefix_sums(x)
    for i, true in enumerate(accumulate(map(Fraction, x[0].tolist()))):
        own, lower, upper = honest.sum(x[:, : i + 1]), shared.lower[0, i], shared.upper[0, i]
        assert lower <= own.lower[0] + 1e-13 < true < own.upper[0] - 1e-13 <= upper
        assert upper - lower < 1.07 * (own.upper[0] - own.lower[0])
