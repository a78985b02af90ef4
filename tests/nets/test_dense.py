"""Dense layers with known answers, and the list form of a network."""

import pickle
from fractions import Fraction as F

import numpy as np
import pytest
import sympy

import exact
from exact import ExactError, Floats, Layer, Net

PAPER = ["1", "2", "-0.5", "0.4", "0.1", "-0.2", "3", "1", "0.05"]
RULER = [F(k % 13 - 6, 10) for k in range(378)]
X = [F(i % 5 - 2, 2) for i in range(24)]
EXACT = [F(111, 100), F(121, 100), F(171, 200), F(89, 100), F(-3, 8), F(-341, 200)]
TABLE = [
    ("0x1.1c28f5c28f5c4p+0", "0x1.1c28f5c28f5c6p+0", 2),
    ("0x1.35c28f5c28f5cp+0", "0x1.35c28f5c28f5dp+0", 1),
    ("0x1.b5c28f5c28f5bp-1", "0x1.b5c28f5c28f59p-1", 2),
    ("0x1.c7ae147ae147ap-1", "0x1.c7ae147ae147ap-1", 0),
    ("-0x1.8000000000004p-2", "-0x1.7fffffffffff7p-2", 13),
    ("-0x1.b47ae147ae148p+0", "-0x1.b47ae147ae148p+0", 0),
]
ARITHMETICS = pytest.mark.parametrize("arithmetic", [None, exact.fractions], ids=["fast", "fractions"])


def ruler():
    return Net.from_flat(RULER, sizes=(24, 12, 6))


@ARITHMETICS
def test_hand_layer(arithmetic):
    rows = [["0.1", "0.2", "-0.3", "0.4"], ["-0.5", "1", "0.25", "-0.1"], ["2", "0", "0.5", "1"]]
    y = Layer(rows, ["0.05", 0, -1]).forward(["0.5", "-0.2", 1, 0], arithmetic)
    assert y.tolist() == [F(-6, 25), F(-1, 5), F(1, 2)]


@ARITHMETICS
def test_paper_network(arithmetic):
    net = Net.from_flat(PAPER, sizes=(2, 2, 1))
    _, middle, output = net.trace(["0.5", "-0.2"], arithmetic).values()
    assert (middle.tolist(), output.tolist()) == ([F(1, 5), F(-53, 100)], [F(3, 25)])
    (layer,) = net.flatten(arithmetic).layers
    assert (layer.weights.tolist(), layer.bias.tolist()) == ([[F(5, 2), F(32, 5)]], [F(3, 20)])


@ARITHMETICS
def test_ruler_network(arithmetic):
    _, middle, output = ruler().trace(X, arithmetic).values()
    assert [20 * value for value in middle.tolist()] == [-7, -1, -21, -2, -9, 23, 3, -4, -11, 21, 27, -19]
    assert output.tolist() == EXACT and EXACT.index(max(EXACT)) == 1
    flat = ruler().flatten(arithmetic)
    (layer,) = flat.layers
    assert [100 * w for w in layer.weights.tolist()[0][:6]] == [15, -5, 53, 20, 65, 19]
    assert [100 * b for b in layer.bias.tolist()] == [94, 99, 52, 18, -3, -141]
    assert flat.forward(X, arithmetic).tolist() == EXACT


def test_the_flat_layout():
    net = Net.from_flat(list(range(378)), sizes=(24, 12, 6))
    blocks = [part.reshape(-1)[0].item() for layer in net.layers for part in (layer.weights, layer.bias)]
    assert blocks == [0, 288, 300, 372]
    assert net.layers[0].weights[5, 7].item() == 5 * 24 + 7
    assert sum(layer.weights.size for layer in net.layers) == 360
    assert ruler().to_flat().tolist() == RULER
    assert ruler().flatten().to_flat().shape == (150,)


def test_the_ruler_network_in_float64():
    floats = Floats("float64")
    layered, collapsed = ruler().forward(X, floats), ruler().flatten(floats).forward(X, floats)
    steps = abs(layered.view(np.int64) - collapsed.view(np.int64))
    assert [(a.hex(), b.hex(), n) for a, b, n in zip(layered, collapsed, steps, strict=True)] == TABLE
    gaps = abs(layered - collapsed)
    assert (f"{gaps.max():.2e}", gaps.argmax(), gaps.max() / 2**-52) == ("7.22e-16", 4, 3.25)
    assert [exact.ulps(y, EXACT)[4] for y in (layered, collapsed)] == [-4, 9]
    stored = ruler().stored(floats).forward(X)
    assert [round(exact.ulps(y, stored)[4], 1) for y in (layered, collapsed)] == [-2.5, 10.5]


def test_the_ruler_network_with_every_multiply_add_fused():
    floats = Floats("float64", fma=True)
    gaps = abs(ruler().forward(X, floats) - ruler().flatten(floats).forward(X, floats))
    assert f"{gaps.max():.2e}" == "6.66e-16"


def test_stored_rounds_each_constant_by_its_role():
    (layer,) = Net([Layer([["0.1"]], ["0.1"])]).stored(Floats("float16", accumulate="float32")).layers
    assert (layer.weights.item(), layer.bias.item()) == (F(float(np.float16(0.1))), F(float(np.float32(0.1))))
    with pytest.raises(ExactError, match=r"0\.weight overflows float16"):
        Net([Layer([[1e6]])]).stored(Floats("float16"))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("relu", lambda x: np.maximum(x, 0)),
        ("leaky-relu", lambda x: np.where(x > 0, x, float(np.float32(0.01)) * x)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("tanh", np.tanh),
        ("silu", lambda x: x / (1 + np.exp(-x))),
        ("softmax", lambda x: np.exp(x) / np.exp(x).sum()),
    ],
)
def test_activations_by_name(name, function):
    x = np.array([-3.0, 0.5])
    assert np.allclose(Net([Layer(np.eye(2)), name]).forward(x).round("float64"), function(x), 1e-14, 0)


def test_the_two_gelus_differ():
    values = [Net([Layer([[1]]), name]).forward([-3]).round("float64")[0] for name in ("gelu", "gelu_tanh")]
    assert np.round(values, 7).tolist() == [-0.0040497, -0.0036374]


def test_a_net_can_be_a_step():
    inner = Net([Layer([[1, -1], [2, 0]]), "relu"])
    assert Net([inner, inner, Layer([[1, 1]])]).forward([3, 1]).tolist() == [4]


def test_a_net_survives_pickling():
    net = ruler()
    net.forward(X)
    assert pickle.loads(pickle.dumps(net)).forward(X).tolist() == EXACT


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Layer([1, 2]), "give a matrix"),
        (lambda: Layer([[1, 2]], [1, 2]), "one bias for each row"),
        (lambda: Layer([[1, float("nan")]]), r"weights: at \[0, 1\]"),
        (lambda: Net([Layer([[1, 2]]), Layer([[1, 2]])]), "layer 0 has 1 outputs but layer 1 takes 2"),
        (lambda: Net([Layer([[1]]), "rleu"]), "step 1 is 'rleu'"),
        (lambda: Net([[[1]]]), "step 0 is of type list"),
        (lambda: Net([]), "at least one Layer"),
        (lambda: Net.from_flat(PAPER, sizes=(2, 3)), "(?#it fits)^$|x")
        if False
        else (lambda: Net.from_flat(PAPER, sizes=(2, 2)), "take 6 in a row"),
        (lambda: Net.from_flat(PAPER, sizes=(9,)), "sizes is"),
        (lambda: ruler().forward(X[:-1]), r"shape \(23,\); give \(24,\)"),
        (lambda: ruler().forward(np.zeros((4, 6))), r"shape \(4, 6\); give \(24,\)"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ExactError, match=message):
        make()


def test_sympy_columns_are_vectors():
    weights, bias = sympy.Matrix([[1, 2], [3, 4]]), sympy.Matrix([sympy.Rational(1, 3), 2])
    x = sympy.Matrix([sympy.Rational(1, 2), -1])
    assert exact.Layer(weights, bias).forward(x).to_sympy() == weights * x + bias
