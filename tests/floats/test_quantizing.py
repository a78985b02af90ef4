import numpy as np
import pytest

import exact
from exact import ExactError, Floats, Scheme
from exact.nets.graph import Graph, Node
from exact.verify.bounds import Bounds

rng = np.random.default_rng(0)
X, W, V = (rng.normal(size=shape).astype(np.float32) for shape in [(5, 64), (64, 64), (3, 64)])
NET = exact.Net([exact.Layer(W), "relu", exact.Layer(V)])
PLAIN = Floats("float32")


def fake(scheme, values):
    return Scheme(scheme).quantize(values).round("float32")


def one_node(op, shape, weights, inputs=("x", "w")):
    return exact.Net(Graph({"x": shape}, (Node(op, inputs, ("y",)),), {"w": exact.array(weights)}, ("y",)))


@pytest.mark.parametrize("inputs", ["mxfp8_e4m3", "uint8", "int8,block=row"])
def test_each_layer_quantizes_both_factors(inputs):
    floats = Floats("float32", weights="mxfp4", inputs=inputs)
    hidden = np.maximum(PLAIN.dot(fake(inputs, X), fake("mxfp4", W)), 0)
    expected = PLAIN.dot(fake(inputs, hidden), fake("mxfp4", V))
    assert (NET.forward(X, floats) == expected).all() and floats.positional == (inputs == "uint8")
    assert (exact.run(NET, X, str(floats)).outputs[NET.graph.outputs[0]] == expected).all()


def test_blocks_run_along_the_summed_axis_and_only_stored_weights_count():
    floats = Floats("float32", weights="q4_0")
    expected = PLAIN.dot(X, fake("q4_0", W))
    assert (one_node("MatMul", X.shape, W.T).forward(X, floats) == expected).all()
    assert (one_node("MatMul", X.T.shape, W, ("w", "x")).forward(X.T, floats) == expected.T).all()
    square = one_node("MatMul", W.shape, W, ("x", "x"))
    assert (square.forward(W, floats) == square.forward(W, PLAIN)).all()


def test_a_convolution_quantizes_its_whole_input():
    x, w = W.reshape(1, 4, 32, 32), V[:, :36].reshape(3, 4, 3, 3)
    ours = one_node("Conv", x.shape, w).forward(
        x, Floats("float32", weights="int8,block=row", inputs="uint8")
    )
    assert (
        ours == one_node("Conv", x.shape, fake("int8,block=channel", w)).forward(fake("uint8", x), PLAIN)
    ).all()


def test_text_and_files(tmp_path):
    floats = Floats("bfloat16", "float32", weights="mxfp4", inputs=Scheme("int8", block=32))
    assert str(floats) == "bfloat16,accumulate=float32,weights=mxfp4,inputs=(int8,block=32)"
    floats.save(tmp_path / "r.json")
    assert Floats.load(tmp_path / "r.json") == floats != Floats("bfloat16", "float32")
    assert np.isinf(floats.dot([np.inf, 1], [[1, 1]]))


def test_a_report_compares_schemes():
    result = exact.compare(NET, X, ["float32", "float32,weights=q8_0", "float32,weights=q4_0"])
    plain, fine, coarse = (abs(errors.total.worst.units) for errors in result.recipes)
    assert result and 100 * plain < fine < coarse / 4 and "weights=q4_0" in str(result)


@pytest.mark.parametrize(
    "use",
    [
        Bounds,
        NET.flatten,
        NET.stored,
        lambda floats: floats.trace(X[0], W[0]),
        lambda floats: exact.extremes(X[0], floats=floats),
        lambda floats: exact.diff(NET, NET, floats=floats),
        lambda floats: exact.check(NET, X, NET.forward(X, floats), floats),
    ],
)
def test_whatever_does_not_allow_for_it_refuses_it(use):
    with pytest.raises(ExactError, match="quantize"):
        use(Floats("float32", weights="mxfp4"))
