from fractions import Fraction

import numpy as np
import pytest

import exact
from exact import Floats, Layer, Net, Order
from exact.report import loads, render


def network(*activations, sizes=(40, 24, 5), seed=0):
    random = np.random.default_rng(seed)
    steps = []
    for n, m, activation in zip(sizes, sizes[1:], [*activations, None], strict=False):
        weights = random.standard_normal((m, n + 1)).astype(np.float32) / np.float32(n**0.5)
        steps += [Layer(weights[:, 1:], weights[:, 0]), *filter(None, [activation])]
    return Net(steps), random.standard_normal((3, sizes[0])).astype(np.float32)


def test_an_argmax_flips_by_a_tie_that_rounding_made():
    study = exact.extremes(Layer(np.eye(2)), "bfloat16", [32, 32.0625])
    decision = study.decision()
    assert (decision.status, decision.exact, decision.found, decision.rounded_tie) == ("flips", 1, 0, True)
    assert "a tie made by rounding" in " ".join(str(study).split())


def test_each_kind_of_decision():
    layer = Layer([[1, 1, 1, 0], [0, 0, 0, 1]])
    x = [[1, 2, 3, 4], [2**24, -(2**24), 1, 0.5], [1, 2, 3, 6]]
    study = exact.extremes(layer, "float32", x)
    assert study.proved and [d.status for d in study.decisions] == ["stable", "flips", "tie"]
    assert study.decision(1).witness.replay(layer, x[1]).argmax() == 1 != study.decision(1).exact
    signs = exact.extremes(layer, "float32", x, decide="sign").decisions
    assert [d.status for d in signs] == ["stable", "stable", "flips", "stable", "stable", "stable"]


@pytest.mark.parametrize(
    ("activations", "recipe"),
    [
        (["relu"], "float32"),
        (["relu"], "bfloat16,accumulate=float32,fma,bias=last"),
        (["tanh", "softmax"], "float16"),
        (["relu"], "float32,rounding=stochastic"),
    ],
)
def test_every_result_replays_and_lies_in_the_enclosure(activations, recipe):
    net, x = network(*activations)
    study = exact.extremes(net, recipe, x, samples=4, searches=4)
    lower, upper = study.enclosure
    assert (lower <= study.least.value).all() and (study.greatest.value <= upper).all()
    assert (study.least.value <= study.sampled[0]).all() and (study.sampled[1] <= study.greatest.value).all()
    for row, column in np.ndindex(study.exact.shape):
        for reached in (study.least[row, column], study.greatest[row, column]):
            y = reached.replay(net, x[row]) if reached.orders else reached.replay(net, x)[row]
            assert y[column] == reached.value


def test_the_directed_search_finds_a_flip_that_sampling_misses():
    net, x = network("relu", sizes=(200, 32, 2))
    first, last = net.layers
    a, b = net.forward(x[0]).tolist()
    tuned = Net(
        [first, "relu", Layer(last.weights, last.bias + exact.array([Fraction(25, 10**7) + b - a, 0]))]
    )
    assert exact.extremes(tuned, "float32", x[0], searches=0).decision().status == "unknown"
    study = exact.extremes(tuned, "float32", x[0], searches=1)
    decision = loads(render(study, "json")).decision()
    assert (decision.status, decision.exact) == ("flips", 0)
    assert decision.witness.replay(tuned, x[0]).argmax() == 1


def test_a_stable_decision_survives_other_orders():
    net, _ = network("relu", sizes=(6, 4, 3))
    x = np.random.default_rng(3).standard_normal((400, 6))
    study = exact.extremes(net, "bfloat16", x, samples=0, searches=0)
    stable = np.array([decision.status == "stable" for decision in study.decisions])
    assert 0 < stable.sum() < 400
    for seed in range(20):
        y = net.forward(x, Floats("bfloat16", order=Order.random(seed), fma=seed % 2 == 1))
        assert (y.astype(float).argmax(1) == study.answers)[stable].all()


def test_a_convolutional_network(data):
    net = exact.load(data / "models" / "mnist_cntk_8.onnx")
    x = np.load(data / "patterns" / "mnist100.npz")["images"][:1].astype(np.float32) / 255
    study = exact.extremes(net, "float32", x, samples=2, searches=2)
    assert study.decision().status == "stable" and study.searched == (0,)
    assert (study.enclosure[0] <= study.least.value).all()
    widest = np.unravel_index((study.greatest.value - study.least.value).argmax(), study.exact.shape)
    assert study.least[widest].replay(net, x)[widest] == study.least.value[widest]


def test_the_extremes_of_a_layer_are_not_taken_for_those_of_its_input():
    net = Net([Layer([[1, 1], [-1, -1]])])
    study = exact.extremes(net, "float32", [3, 4], value=next(iter(net.graph.inputs)))
    assert study.least.value.tolist() == study.greatest.value.tolist() == [3, 4]
