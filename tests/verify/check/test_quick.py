"""A verdict that the screen gives has the same details as one that was measured at once."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import exact
from exact import report
from exact.verify.check.declaration import Declaration
from exact.verify.check.measure import measure


def problem(rows=4):
    rng = np.random.default_rng(0)
    x, w = (rng.normal(size=shape).astype(np.float32) for shape in [(rows, 48), (12, 48)])
    return exact.Net([exact.Layer(w), "tanh"]), x / 8, np.tanh(x / 8 @ w.T)


@pytest.mark.parametrize("use", [lambda r: r, replace, lambda r: pickle.loads(pickle.dumps(r))])
def test_details_are_those_of_the_arrays_as_they_were_given(use):
    net, x, y = problem()
    wanted, result = measure(net, x, y, Declaration(None, None, None))[0], exact.check(net, x, y)
    assert result and "worst" not in vars(result)
    x[:], y[:] = 1, 0
    assert report.render(use(result), "json") == report.render(wanted, "json")
    assert result.assumptions and not hasattr(result, "first")


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("exact.verify.check.quick.PART", 2**17)


@pytest.mark.parametrize("row", [0, 5000, 11999])
def test_one_output_that_is_off_in_any_part_does_not_hold(row, small_parts):
    net, x, y = problem(12000)
    assert "worst" not in vars(exact.check(net, x, y))
    y[row, 3] += 1e-3
    assert exact.check(net, x, y).verdict == "wrong"


def test_rows_that_depend_on_each_other_are_not_screened_apart(small_parts):
    torch = pytest.importorskip("torch")
    x = torch.randn(512, 512, generator=torch.Generator().manual_seed(0))
    net = exact.load(torch.nn.Softmax(0), input_shape=(512,))
    assert exact.check(net, x, x.softmax(0))
    assert not exact.check(net, x, torch.cat([half.softmax(0) for half in x.chunk(2)]))
    assert not exact.check(net, x, torch.cat([half.double().softmax(0).float() for half in x.chunk(2)]))


def test_a_loss_of_any_size_is_screened(monkeypatch):
    monkeypatch.setattr("exact.verify.check.quick.MANY", 100)
    x = np.random.default_rng(0).normal(size=(40, 50)).astype(np.float32)

    def loss(x):
        return (x * x).mean()

    assert "worst" not in vars(result := exact.check(loss, x, loss(x)))
    assert result.worst.exact == exact.array(x * x.astype(float)).sum() / x.size
    assert exact.check(loss, x, (x * x).sum() / np.float32(x.size - 1)).verdict == "wrong"
