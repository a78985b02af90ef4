"""Stochastic calls draw afresh, a seed replays them all, and results start from the seed."""

import pickle

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import exact
from exact import Floats, report
from exact.verify.orders import trace

RECIPE = "float16,rounding=stochastic,seed=3"
RNG = np.random.default_rng(0)
X, W, V = RNG.normal(size=(20, 12)), RNG.normal(size=(6, 12)), RNG.normal(size=(3, 6))
NET = exact.Net([exact.Layer(W), exact.Layer(V), "relu"])


def walk(step):
    """A thousand steps of 0.25 from 2048, where floats lie 2 apart: 2298, give or take 21."""
    totals = [2048.0]
    for _ in range(1000):
        totals.append(float(np.asarray(step(totals[-1])).item()))
    return totals


STEPS = {
    "add": lambda floats, x: floats.add(x, 0.25),
    "sum": lambda floats, x: floats.sum([x, 0.25]),
    "dot": lambda floats, x: floats.dot([x, 0.25], [[1, 1]]),
    "store": lambda floats, x: floats.store(np.float64(x + 0.25)),
    "forward": lambda floats, x, layer=exact.Layer([[1]], [0.25]): layer.forward([x], floats),  # noqa: B008
    "derived": lambda floats, x: floats.derived(order="pairwise").add(x, 0.25),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_loop_does_not_stall_and_its_seed_replays_it(name):
    floats, again = Floats.parse(RECIPE), Floats.parse(RECIPE)
    totals = walk(lambda x: STEPS[name](floats, x))
    assert abs(totals[-1] - 2298) < 90
    assert [float(STEPS[name](again, x).item()) for x in totals[:100]] == totals[1:101]


@pytest.mark.parametrize(
    "step",
    [
        lambda x: exact.array(x + 0.25).round("float16", "stochastic"),
        lambda x: (exact.array(x) + "1/4").round("float16", "stochastic"),
    ],
)
def test_rounding_without_a_seed_draws_afresh(step):
    assert abs(walk(step)[-1] - 2298) < 130


def test_an_enclosure_draws_afresh_unless_seeded():
    y = exact.Net([exact.Layer(np.ones((64, 1))), "sigmoid"]).forward([1])
    assert (y.round("float16", "stochastic") != y.round("float16", "stochastic")).any()
    assert (y.round("float16", "stochastic", 5) == y.round("float16", "stochastic", 5)).all()


@pytest.mark.parametrize("recipe", [RECIPE, "float16,cast=stochastic"])
def test_every_operation_draws_afresh_and_no_rounding_of_a_constant_is_kept(recipe):
    floats, thirds = Floats.parse(recipe), exact.array([["1/3"]] * 64)
    calls = [
        lambda: floats.dot([1], thirds),
        lambda: floats.multiply(thirds, 1),
        lambda: floats.divide(thirds, 1),
        lambda: floats.power(thirds, 3),
        lambda: floats.apply("log", thirds),
    ]
    assert all((call() != call()).any() for call in calls)
    assert set(Floats("float16").dot([1], thirds).tolist()) == {np.float16(1 / 3)}


def test_a_pickled_recipe_goes_on_and_a_restarted_one_begins_again():
    floats = Floats.parse(RECIPE)
    first = floats.lift(X)
    copy = pickle.loads(pickle.dumps(floats))
    assert copy == floats == Floats.parse(RECIPE) and hash(copy) == hash(floats)
    assert (floats.restarted().lift(X) == first).all() and (copy.lift(X) == floats.lift(X)).all()


def test_a_product_in_many_pieces_does_not_depend_on_the_threads():
    x, results = np.random.default_rng(1).normal(size=(40_000, 16)), []
    for count in 1, 3:
        floats = Floats("bfloat16", "float32", bias="after", rounding="stochastic")
        with threadpool_limits(count):
            results.append([floats.dot(x, x[:16], x[0]).tobytes() for _ in range(2)])
    assert results[0] == results[1] and results[0][0] != results[0][1]


def test_a_trace_is_the_product_that_would_have_come_next():
    tracing, running = Floats.parse(RECIPE), Floats.parse(RECIPE)
    for x in X:
        assert tracing.trace(x, W[0], 0.1).values[-1] == running.dot(x, exact.array(W[:1]), [0.1]).item()


RESULTS = {
    "run": lambda floats: exact.run(NET, X, floats),
    "compare": lambda floats: exact.compare(exact.Net([exact.Layer(W), "relu"]), X, [floats]),
    "check": lambda floats: exact.check(NET, X, NET.forward(X, Floats.parse(RECIPE)), format=floats),
    "diff": lambda floats: exact.diff(NET, NET, X, floats=floats),
    "sum": lambda floats: exact.extremes(X[0], floats, W[0], samples=4),
    "network": lambda floats: exact.extremes(NET, floats, X[0], samples=4),
    "trace": lambda floats: trace(X[0], floats),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_starts_from_the_seed_and_leaves_the_recipe_alone(name):
    fresh, used = Floats.parse(RECIPE), Floats.parse(RECIPE)
    used.lift(X)
    assert report.render(RESULTS[name](fresh), "json") == report.render(RESULTS[name](used), "json")
    assert (fresh.lift(X) == fresh.restarted().lift(X)).all()


@pytest.mark.parametrize("recipe", [RECIPE, "float16,cast=stochastic"])
def test_what_a_study_reached_replays_every_time(recipe):
    study = exact.extremes(NET, recipe, X[0], samples=8)
    assert (study.given == NET.forward(X[0], Floats.parse(recipe))).all()
    for i in [0, 1, 2] * 2:
        assert study.greatest[i].replay(NET, X[0])[i] == study.greatest.value[i]


def test_what_the_study_of_a_sum_reached_replays_on_a_layer():
    x, w = np.float16(X.ravel()), np.float16(X.ravel()[::-1])
    study, layer = exact.extremes(w, RECIPE, x, samples=8), exact.Layer([w])
    for reached in study.given, study.least, study.greatest:
        assert reached.replay(layer, x) == reached.recipe.restarted().dot(x, [w]) == reached.value


def test_a_report_splits_the_error_at_the_weights_that_it_ran():
    """Products by 1 and a wide output are exact, so all the error is that of storing."""
    net = exact.Net([exact.Layer(W.reshape(-1, 1)), "relu"])
    result = exact.compare(net, np.ones((30, 1)), "bfloat16,output=float32,cast=stochastic")
    assert result.confirmed and result.recipes[0].arithmetic.worst.units == 0
    assert result.recipes[0].storage.worst.units != 0 and result.details[0].by_layer == (0, 0)
