"""Published models, against an independent evaluation and against onnxruntime."""

from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx, fmpq
from gmpy2 import mpq

import exact
from tests.files.onnx import oracle
from tests.files.onnx.sketch import runtime

DENSE = ["acasxu_1_1", "acasxu_sisl_test2", "mnist_leaky_5x20", "skl_mlp_identity"]
CONVOLUTIONAL = ["mnist_cntk_8", "mnist_cntk_opt"]
IRRATIONAL = ["dronet", "mnist_bn_affine", "mnist_keras_sigmoid", "mnist_softmax"]


def digits(data):
    with np.load(data / "patterns/mnist100.npz") as file:
        return np.float32(file["images"] / 255), file["labels"]


def loaded(data, name, count):
    """The path, the network, and inputs one by one in the shape that the model declares."""
    path = data / f"models/{name}.onnx"
    net = exact.load(path)
    (shape,) = net.graph.inputs.values()
    shape = (count, *(size or 1 for size in shape))
    x = digits(data)[0][:count] if "mnist" in name else np.random.default_rng(0).random(shape, np.float32)
    return path, net, x.reshape(shape)


@pytest.mark.parametrize("name", DENSE + CONVOLUTIONAL)
def test_rational_models_equal_a_plain_evaluation(data, name):
    path, net, inputs = loaded(data, name, 3 if name in DENSE else 2)
    for x in inputs:
        want = oracle.evaluate(path, x, Fraction if name in DENSE else mpq)
        assert net.forward(x).tolist() == want.tolist()


@pytest.mark.parametrize("name", IRRATIONAL)
def test_irrational_models_enclose_a_high_precision_evaluation(data, name):
    path, net, inputs = loaded(data, name, 1 if name == "dronet" else 3)
    for x in inputs:
        y = net.forward(x)
        with ctx.workprec(320):
            want = oracle.evaluate(path, x, arb)
            for low, value, high in zip(*map(np.ravel, (y.lower, want, y.upper)), strict=True):
                low, high = (arb(fmpq(bound.numerator, bound.denominator)) for bound in (low, high))
                assert low < value < high and high - low < abs(value) * 2.0**-64


@pytest.mark.parametrize("name", DENSE + CONVOLUTIONAL + IRRATIONAL)
def test_every_model_is_within_rounding_of_onnxruntime(data, name):
    path, net, inputs = loaded(data, name, 2)
    want = np.concatenate([runtime(path, **dict.fromkeys(net.graph.inputs, x))[0].ravel() for x in inputs])
    batch = inputs.reshape(-1, *net.input_shape)
    for got in (net.forward(batch).round("float64"), net.forward(batch, exact.Floats("float32"))):
        assert abs(got.ravel() - want).max() < 2**-17 * abs(want).max()


@pytest.mark.parametrize("name", ["skl_mlp_identity", "mnist_bn_affine"])
def test_affine_models_flatten_to_one_layer(data, name):
    _, net, x = loaded(data, name, 3)
    flat = net.flatten()
    assert len(flat.layers) == 1 and {node.op for node in flat.graph.nodes} <= {"Dense", "Reshape"}
    assert (flat.forward(x[:, 0]).round("float64") == net.forward(x[:, 0]).round("float64")).all()


def test_the_other_forms_load_through_the_same_call(data):
    images, labels = digits(data)
    scores = exact.load(data / "models/mnist_mlp.npz", activations="relu").forward(images)
    assert (scores.round("float64").argmax(1) == labels).mean() > 0.9
    written = exact.load(data / "models/acasxu_1_1.nnet", normalise=False)
    stored, x = exact.load(data / "models/acasxu_1_1.onnx"), ["0.1", "0.2", "0.3", "0.4", "-0.5"]
    assert written.forward(x).tolist() != stored.forward(x).tolist()
    assert written.stored(exact.Floats("float32")).forward(x).tolist() == stored.forward(x).tolist()
