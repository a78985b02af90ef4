"""Each rule that judges the errors together catches a fault before any one output is far off."""

import numpy as np
import pytest

import exact
from exact.verify.check import findings
from tests.verify.check.test_layers import dense


def first_objection(net, x, pattern):
    """Why a growing error of this pattern is first found suspect."""
    true = net.forward(x).round("float64")
    for size in 2.0 ** np.arange(-22, -10, 0.5):
        result = exact.check(net, x, (true + size * pattern(true)).astype(np.float32))
        if not result:
            assert result.verdict == "suspect"
            return result.reason
    return None


def signs(values):
    return np.random.default_rng(0).choice([-1, 1], values.shape)


def even_sums():
    """All sums have the same terms but for their signs, so that their errors are of one size."""
    x, w = np.random.default_rng(0).uniform(1, 1.1, (2, 12, 64)).astype(np.float32)
    return exact.Layer(w * np.float32([1, -1] * 6)[:, None]), x


def test_errors_of_sums_that_are_too_large_together():
    assert first_objection(*even_sums(), signs) == findings.SPREAD


@pytest.mark.parametrize("direction", [np.sign, np.ones_like], ids=["outward", "up"])
def test_errors_of_sums_that_drift(direction):
    assert first_objection(*even_sums(), direction) == findings.DRIFT


def test_errors_of_a_network_that_are_too_large_together():
    layer, x, w, _ = dense()
    net = exact.Net([layer, exact.Layer(w[:, :30] / 16)])
    assert first_objection(net, x, signs) == findings.SPREAD
