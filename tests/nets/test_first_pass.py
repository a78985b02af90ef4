"""The float64 pass: its balls hold the exact values, and `forward` gives the same results with it."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.errors import DomainError
from exact.nets.first_pass import Estimate
from exact.nets.float_balls import Declined, FloatBall, FloatBalls
from exact.nets.graph import Graph, Node
from exact.rational import Rationals, bounds, rationals

FINE = Rationals(200)
STEPS = {
    "add": lambda ar, a, b: ar.add(a, b),
    "multiply": lambda ar, a, b: ar.multiply(a, b),
    "divide": lambda ar, a, b: ar.divide(a, b),
    "maximum": lambda ar, a, b: ar.maximum(a, b),
    "cube": lambda ar, a, b: ar.power(a, exact.array(3)),
    "sum": lambda ar, a, b: ar.sum(a),
    "dot": lambda ar, a, b: ar.dot(a, b),
    "join": lambda ar, a, b: ar.join([a, ar.negate(b)], 0),
}


def ball(rng, scale, width, shape=(3, 40)):
    """A ball, and a corner of it."""
    centre = rng.normal(size=shape) * 2.0 ** (scale + rng.integers(-3, 3, shape))
    radius = abs(centre) * width * rng.integers(0, 2, shape)
    corner = exact.array(centre) + exact.array(radius * rng.choice([-1, 1], shape))
    return FloatBall(centre, radius if width else 0.0), corner


def holds(found, true):
    (low, high), (least, most) = found.bounds(), bounds(true)
    return (low <= least).all() and (most <= high).all()


@pytest.mark.parametrize("step", STEPS)
@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.tuples(*[st.sampled_from([0, 0, 0, 100, -300, -1040])] * 2),
    st.tuples(*[st.sampled_from([0, 2.0**-50, 2.0**-10, 0.9])] * 2),
    st.booleans(),
)
def test_a_step_holds_every_corner(step, seed, scales, widths, splits):
    rng = np.random.default_rng(seed)
    (a, p), (b, q) = (ball(rng, *each) for each in zip(scales, widths, strict=True))
    try:
        found = STEPS[step](FloatBalls(splits), a, b)
    except Declined:
        assert step == "divide" and scales[1] < 0
    else:
        assert holds(found, STEPS[step](FINE, p, q))


@pytest.mark.parametrize("splits, bits", [(False, 38), (True, 48)])
def test_a_product_whose_roundings_all_lean_one_way(splits, bits):
    x = np.array([[1.0] + [2.0**-53 * 0.99] * 2000, [1 - 2.0**-52] * 2001])
    found = FloatBalls(splits).dot(FloatBall(x), FloatBall(x[1:]))
    assert holds(found, exact.array(x).dot(exact.array(x[1:])))
    assert found.radius[1, 0] < found.centre[1, 0] * 2.0**-bits


@pytest.mark.parametrize("splits", [False, True])
def test_a_product_that_cancels_holds_zero(splits):
    x, w = np.random.default_rng(0).normal(size=(2, 8, 500))
    found = FloatBalls(splits).dot(
        FloatBall(np.hstack([x, x[:, ::-1]])), FloatBall(np.hstack([w, -w[:, ::-1]]))
    )
    assert found.centre.any() and holds(found, np.zeros((8, 8)))


@pytest.mark.parametrize("width", [0, 2.0**-33])
@pytest.mark.parametrize(
    "name", ["exp", "sigmoid", "tanh", "erf", "gelu", "gelu_tanh", "sqrt", "log", "log2"]
)
def test_a_function_holds_its_values(name, width):
    rng = np.random.default_rng(0)
    x, corner = ball(rng, -2 if name in ("erf", "gelu", "gelu_tanh") else 3, width)
    if name in ("sqrt", "log", "log2"):
        x, corner = FloatBall(abs(x.centre), x.radius), abs(corner)
    found = FloatBalls().apply(name, x)
    assert holds(found, FINE.apply(name, corner))
    assert (found.radius < 2.0**-24 * (1 + abs(found.centre))).all()


def test_exp_holds_to_the_ends_of_its_range():
    x = np.concatenate([np.linspace(-345, 345, 1001), [-699.9, -701, -3000]])
    assert holds(FloatBalls().apply("exp", FloatBall(x)), Rationals(500).apply("exp", exact.array(x)))


@pytest.mark.parametrize(
    "name, centre, radius", [("exp", 701, 0), ("exp", 0, 0.1), ("log", 1, 1), ("sqrt", -1, 0), ("sin", 1, 0)]
)
def test_what_cannot_be_enclosed_is_declined(name, centre, radius):
    with pytest.raises(Declined), np.errstate(all="ignore"):
        FloatBalls().apply(name, FloatBall(np.float64([centre]), np.float64([radius])))


def test_an_argmax_is_given_only_where_it_is_certain():
    assert FloatBalls().argmax(FloatBall(np.float64([1, 2, 2]))) == 1
    with pytest.raises(Declined):
        FloatBalls().argmax(FloatBall(np.float64([1, 1.5]), np.float64([0.3, 0.3])))


def network(*activations, seed=0):
    rng = np.random.default_rng(seed)
    layers = [exact.Layer(rng.normal(size=(6, 6)).astype("f4"), rng.normal(size=6)) for _ in activations]
    return exact.Net([step for pair in zip(layers, activations, strict=True) for step in pair])


X = np.random.default_rng(1).normal(size=(80, 6)).astype("f4")


@pytest.mark.parametrize("activations", [("sigmoid", "tanh"), ("relu", "softmax"), ("gelu", "relu")])
def test_forward_gives_what_the_exact_run_gives(activations):
    net = network(*activations)
    plain = net.forward(X, rationals)
    assert type(net.forward(X)) is Estimate
    for recipe in [("float32",), ("bfloat16", "up"), ("float64",), ("float16", "stochastic", 3)]:
        assert net.forward(X).round(*recipe).tobytes() == plain.round(*recipe).tobytes()
    assert np.array_equal(net.forward(X).argmax(-1), plain.argmax(-1))
    for y in net.forward(X), pickle.loads(pickle.dumps(net.forward(X))):
        assert (y.upper - y.lower < Fraction(1, 2**70)).all() and (y.lower <= plain.upper).all()


@pytest.mark.parametrize("gap", [2.0**-47, 2.0**-80])
def test_rows_beside_a_boundary_are_run_again_and_no_others(gap):
    """Sigmoid(0) is 1/2, so the sum lies just over or under a tie of float32."""
    net = exact.Net(["sigmoid", exact.Layer([[2.0**-23, 4] + [0] * 500], [-1])])
    x = np.random.default_rng(0).random((80, 502)) + 1
    x[5, :2], x[9, :2] = (0, gap), (0, -gap)
    y = net.forward(x)
    x[:] = 0  # its owner may do so
    assert y.round("float32")[[5, 9], 0].tolist() == [1 + 2.0**-23, 1]
    assert "lower" not in vars(y)


def test_rational_outputs_stay_exact():
    assert type(network("relu", "relu").forward(X)) is exact.Array


def test_a_rational_batch_stays_exact_after_an_irrational_one():
    net = exact.Net(Graph({"x": (None, 6)}, (Node("Sqrt", ("x",), ("y",)),), {}, ("y",)))
    assert type(net.forward(abs(X))) is Estimate
    assert net.forward(np.full(X.shape, 4.0)).tolist() == [[2] * 6] * len(X)
    assert type(net.forward(abs(X))) is Estimate


def test_so_does_a_logarithm_of_ones():
    net = exact.Net(Graph({"x": (None, 6)}, (Node("Log", ("x",), ("y",)),), {}, ("y",)))
    assert type(net.forward(abs(X) + 2)) is Estimate
    assert net.forward(np.ones(X.shape)).tolist() == [[0] * 6] * len(X)


def test_bounds_that_overflow_on_both_sides_settle_nothing():
    steps = Node("Sigmoid", ("x",), ("s",)), Node("Add", ("s", "x"), ("t",)), Node("Sub", ("t", "x"), ("y",))
    net = exact.Net(Graph({"x": (None, 6)}, steps, {}, ("y",)))
    x = X.copy()
    x[7, 1] = 1e20
    assert type(y := net.forward(x)) is Estimate and y.round("float8_e4m3fn")[7, 1] == 1


def test_a_fault_in_a_later_row_is_reported_by_forward():
    net = exact.Net(Graph({"x": (None, 6)}, (Node("Log", ("x",), ("y",)),), {}, ("y",)))
    x = abs(X) + 2
    assert type(net.forward(x)) is Estimate
    for value, error in (-1, DomainError), (np.nan, exact.ExactError):
        x[70, 3] = value
        with pytest.raises(error):
            net.forward(x)
