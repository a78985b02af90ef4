from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import Layer, Net, largest_difference, region_map
from tests.verify.equivalence.samples import chain, mlp, normal, random_graph

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def test_the_paper_network_with_its_second_neuron_inactive():
    net = mlp([([[1, 2], ["-0.5", "0.4"]], ["0.1", "-0.2"]), ([[3, 1]], ["0.05"])])
    layer = region_map(net, ["0.5", "-0.2"])
    assert (layer.weights.tolist(), layer.bias.tolist()) == ([[3, 6]], [Fraction(7, 20)])


def test_a_relu_at_zero_is_off():
    assert region_map([Layer([[1]]), "relu"], [0]).weights.tolist() == [[0]]


@settings(max_examples=30)
@given(seeds)
def test_the_map_is_the_network_near_the_input(rng):
    net, x = random_graph(rng), exact.array(rng.standard_normal((2, 3, 4)))
    near = x + rng.standard_normal((3, 2, 3, 4)) * 2.0**-70
    assert (region_map(net, x).forward(near.reshape(3, -1)) == net.forward(near).reshape(3, -1)).all()


def test_the_map_of_a_convolutional_network(data):
    net = exact.load(data / "models" / "mnist_cntk_8.onnx")
    x, step = exact.array(np.random.default_rng(0).random((2, 784)))
    near = x + step * 2.0**-60
    assert (region_map(net, x).forward(near) == net.forward(near)).all()


@given(seeds)
def test_the_largest_difference_is_the_largest_over_the_corners(rng):
    a = Net([Layer(normal(rng, 4, 3), normal(rng, 4)), Layer(normal(rng, 2, 4))])
    b = Layer(normal(rng, 2, 3), normal(rng, 2))
    lower, upper = np.sort(rng.integers(-3, 4, (2, 3)), axis=0)
    corners = list(product(*zip(lower.tolist(), upper.tolist(), strict=True)))
    gaps = np.abs(np.subtract(*(np.asarray(net.forward(corners, exact.fractions)) for net in (a, b))))
    found = largest_difference(a, b, lower, upper)
    assert (found.value, found.per_output.tolist()) == (gaps.max(), gaps.max(axis=0).tolist())
    assert gaps[corners.index(tuple(found.corner.tolist())), found.output] == found.value


def test_irrational_weights_give_an_enclosure():
    norm = chain((1, 1), ("BatchNormalization", [1.0], [0.0], [0.0], [2.0], {"epsilon": 0.0}))
    value = largest_difference(norm, Layer([[0]]), 0, 2).value
    assert value.lower.item() ** 2 < 2 < value.upper.item() ** 2 < 2 + Fraction(1, 2**80)


def test_what_has_no_answer_is_refused():
    one = Layer([[1]])
    with pytest.raises(exact.ExactError, match="ReLU"):
        exact.diff([one, "relu"], one, box=(0, 1))
    with pytest.raises(exact.ExactError, match="empty"):
        largest_difference(one, one, 1, 0)
    with pytest.raises(exact.ExactError, match="lower has shape"):
        largest_difference(one, one, [1, 2], 3)
    with pytest.raises(exact.ExactError, match="tanh"):
        region_map([one, "tanh"], [1])
    with pytest.raises(exact.ExactError, match="one input"):
        region_map(one, [[1], [2]])
