"""Weights that are taken in tiles give the same results, and are never converted whole."""

import numpy as np
import pytest

import exact
from exact.rational.tiled import Tiled
from exact.report import saved


def network(activation, dtype, order="C"):
    rng = np.random.default_rng(0)
    w, head = (rng.normal(size=shape).astype(dtype, order) for shape in ((30, 20), (70, 30)))
    return exact.Net([exact.Layer(w, w[:, 0]), *activation, exact.Layer(head, head[:, 1])])


X = np.random.default_rng(1).normal(size=(3, 20)).astype("f4")
RECIPES = ["float64", "float32,order=pairwise,bias=first", "bfloat16,accumulate=float32,bias=after"]


@pytest.mark.parametrize(
    ("net", "recipes"),
    [
        (network(["relu"], "f4"), RECIPES),
        (network([], "f8", "F"), RECIPES),
        (network(["sigmoid"], "f2"), RECIPES),
        (network(["relu"], "f4"), ["bfloat16,rounding=stochastic,seed=1"]),
        (exact.Net([exact.Layer(np.eye(20) * -1e6)]), ["float16", "float32"]),
    ],
)
def test_a_comparison_does_not_depend_on_the_tiles(net, recipes, monkeypatch):
    whole = saved.dumps(exact.compare(net, X, recipes), None)
    monkeypatch.setattr("exact.threads.TILE", 256)
    assert saved.dumps(exact.compare(net, X, recipes), None) == whole


@pytest.mark.parametrize("activation", ["relu", "sigmoid"])
def test_a_comparison_never_converts_a_large_matrix_whole(activation, monkeypatch):
    monkeypatch.setattr("exact.threads.TILE", 1024)
    monkeypatch.setattr(Tiled, "_form", property(lambda _: pytest.fail("a whole matrix was made")))
    assert exact.compare(network([activation], "f4"), X, RECIPES)
