"""The stages' noises hold every emulated order, and the relaxation holds the exact values."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact.functions import FUNCTIONS
from exact.rational import bounds
from exact.verify.certify import relaxation, staging
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.relaxation import relax, whole_range
from exact.verify.certify.stages import Activation, Stages
from exact.verify.certify.staging import stages_of
from tests.files.onnx.sketch import model
from tests.verify.certify import networks
from tests.verify.certify.networks import KINDS, ORDERS, RECIPES

SEEDS, RADII = st.integers(0, 2**32), st.sampled_from([0, 1e-6, 0.02, 0.5])


def enclosure(net, floats, lower, upper, steps=0, exact_too=False):
    """The tighter of the intervals and the backward bounds. It is infinite where nothing is claimed."""
    stages = stages_of(FlatNet.of(net), floats, exact_too)
    found = relax(stages, whole_range(stages, np.array([lower], float), np.array([upper], float)), steps)
    distinct, places = np.unique(stages.outputs, return_inverse=True)
    low, high = (
        sign * found.lowest(distinct, sign * np.eye(len(distinct)))[0][0, places] for sign in (1, -1)
    )
    ends = found.ends[0][:, stages.outputs] if found.bounded[0] else (low, high)
    return np.maximum(low, ends[0]), np.minimum(high, ends[1])


def box(kind, seed, radius):
    rng = np.random.default_rng(seed)
    flat = FlatNet.of(networks.network(kind, rng))
    centre = rng.normal(size=math.prod(flat.shape))
    return flat, centre - radius, centre + radius, networks.samples(centre - radius, centre + radius, rng, 24)


@given(st.sampled_from(KINDS), SEEDS, RADII, st.sampled_from([-1, 0, 3]), st.sampled_from([None, *RECIPES]))
def test_exact_outputs_are_inside(kind, seed, radius, steps, floats):
    flat, lower, upper, x = box(kind, seed, radius)
    low, high = enclosure(flat.net, floats, lower, upper, steps, exact_too=True)
    least, most = bounds(flat.forward(x[:4]))
    assert (low <= least.round("float64", "down")).all() and (most.round("float64", "up") <= high).all()
    if floats is None:
        assert (high - low).max() < 1e-9 + 1e3 * radius


@pytest.mark.parametrize("floats", RECIPES, ids=str)
@settings(max_examples=settings().max_examples // 5)
@given(st.sampled_from(KINDS), SEEDS, RADII, st.booleans())
def test_no_order_leaves_the_bounds(floats, kind, seed, radius, exact_too):
    flat, lower, upper, x = box(kind, seed, radius)
    low, high = enclosure(flat.net, floats, lower, upper, exact_too=exact_too)
    for order in ORDERS[seed % 2 :: 2]:
        y = flat.forward(x, replace(floats, order=order))
        assert np.isinf(high).all() or ((low <= y) & (y <= high)).all()


@given(SEEDS, st.sampled_from(["bfloat16", "float16,rounding=down", "float32,fma", "p4emin-4emax12"]))
def test_the_noise_holds_the_true_extremes_of_a_sum(seed, recipe):
    rng, floats = np.random.default_rng(seed), exact.Floats.parse(recipe)
    w, x = floats.lift(rng.normal(size=(2, 8)) * 4.0 ** rng.integers(-2, 2, (2, 8))).astype(float)
    x[: seed % 6] = 0
    (low,), (high,) = enclosure(exact.Layer([w], [0.375]), floats, x, x)
    found = exact.extremes(w, floats, x, bias=0.375, samples=0)
    assert low <= float(found.least) <= float(found.greatest) <= high


def test_the_noise_is_nearly_reached():
    """1 and then 200 terms just over half an ulp: each addition errs by nearly u."""
    x = np.float32([1, *[2.0**-24 + 2.0**-40] * 200])
    layer, floats = exact.Layer(np.ones((1, 201))), exact.Floats("float32")
    (_,), (high,) = enclosure(layer, floats, x, x)
    assert 1 < (high - x.sum(dtype=float)) / (float(layer.forward(x, floats)[0]) - x.sum(dtype=float)) < 1.05


@pytest.mark.parametrize(
    "recipe",
    [
        "float16,accumulate=float32,order=v100",
        "float32,order=a100",
        "float8_e4m3fn,accumulate=float32,order=h100",
    ],
)
def test_tensor_cores_stay_inside(recipe):
    rng, floats = np.random.default_rng(0), exact.Floats.parse(recipe)
    floats = replace(floats, output=floats.accumulate)
    layer = exact.Layer(rng.random((30, 40)), rng.normal(size=30))
    for scale in 1, 1e-5:
        x = floats.lift(rng.random(40) * scale).astype(float)
        low, high = enclosure(layer, floats, x, x)
        assert ((low <= layer.forward(x, floats)) & (layer.forward(x, floats) <= high)).all()


def test_our_own_rounding_is_enclosed():
    """In float64, 1 + 2^60 − 2^60 is 0 whichever way a backward pass takes it."""
    net = exact.Net([exact.Layer([[2**60], [1], [2**60]]), "relu", exact.Layer([[1, 1, -1]])])
    (low,), (high,) = enclosure(net, None, [1], [1])
    assert low <= 1 <= high
    (low,), (high,) = enclosure(exact.Layer([["0.1", "0.2", "-0.3"]]), None, [1, 1, 1], [1, 1, 1])
    assert -1e-12 < Fraction(low) < 0 < Fraction(high) < 1e-12


@pytest.mark.parametrize(
    "weights, x, recipe",
    [
        ([[6e4, 6e4, -6e4]], [1, 1, 1], "float16"),  # in some orders only
        ([[300, 300]], [1, 1], "float8_e4m3fn+saturate"),
        ([[3e4, 4e4]], [1, 1], "float16,accumulate=float32"),  # in the cast
        ([[1e5, 1]], [0, 1], "float16"),  # an infinite weight times zero
        ([[0, 1]], [1e5, 1], "float16"),
    ],
)
def test_nothing_is_claimed_where_a_value_may_overflow(weights, x, recipe):
    net = exact.Net([exact.Layer(np.eye(len(x))), "relu", exact.Layer(weights)])
    assert np.isinf(enclosure(net, exact.Floats.parse(recipe), x, x)).all()
    assert np.isfinite(enclosure(net, exact.Floats("float32"), x, x)).all()


@given(SEEDS)
def test_it_is_as_tight_as_textbook_crown_on_one_hidden_layer(seed):
    net, ones = networks.dense([4, 9, 3], "relu", np.random.default_rng(seed)), np.ones(4)
    assert (
        enclosure(net, None, -ones, ones)[0] > networks.crown(networks.float_layers(net), -ones, ones) - 1e-9
    ).all()


def test_pauses_change_nothing_and_a_deadline_only_widens(monkeypatch):
    flat, lower, upper, _ = box("convolution", 0, 0.5)
    stages = stages_of(flat, None)
    ends = [whole_range(stages, np.array([lower, lower / 2]), np.array([upper, upper / 2])) for _ in range(4)]
    relax(stages, ends[0]), relax(stages, ends[1], -1), relax(stages, ends[2], deadline=0)
    monkeypatch.setattr(relaxation, "PAUSE", 0)
    relax(stages, ends[3])
    assert (ends[0] == ends[3]).all() and (ends[1] == ends[2]).all() and (ends[0] != ends[1]).any()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_curve_lies_between_its_lines(name):
    rng, function = np.random.default_rng(0), FUNCTIONS[name]
    centre = rng.normal(size=(60, 1)) * rng.choice([0.3, 2, 30], (60, 1))
    radius = rng.choice([0, 1e-9, 0.01, 1, 9], (60, 1))
    first = stages_of(FlatNet.of(exact.Layer([[1]])), None).stages[0]
    stages = Stages(1, (first, Activation(2, np.array([1]), function)), np.array([2]))
    found = relax(stages, whole_range(stages, centre - radius, centre + radius))
    with np.errstate(all="ignore"):
        x = centre + radius * np.linspace(-1, 1, 401)
        y = function.float64(x)
    assert not (found.bounded & np.isnan(y).any(1)).any() and found.bounded.sum() > 3
    x, y, lines = x[found.bounded], y[found.bounded], found.lines[found.bounded, 2].T[..., None]
    below, above = lines[0] * x + lines[1], lines[2] * x + lines[3]
    assert (below <= y).all() and (y <= above).all()
    if name in ("sigmoid", "tanh"):  # both lines nearly touch
        slack = 0.02 * np.ptp(y, axis=1) + 1e-10
        assert ((y - below).min(1) < slack).all() and ((above - y).min(1) < slack).all()


def test_a_library_function_gets_its_limit():
    net, floats = exact.Net([exact.Layer([[1]]), "sigmoid"]), exact.Floats("float32")
    (low,), (high,) = enclosure(net, floats, [-18], [-18])
    assert low <= 0 and 2.0**-11 < high < 2.0**-10  # onnxruntime gives 0
    assert "sigmoid is within" in stages_of(FlatNet.of(net), floats).assumptions[0]


@pytest.mark.parametrize(
    "body, words",
    [
        ("y = Mul(x, x)", r"\(Mul\): a product"),
        ("y = Softmax(x)", "softmax"),
        ("y = Reciprocal(x)", "division"),
        ("n = Neg(x) c = Greater(x, n) y = Where(c, x, n)", "a comparison"),
    ],
)
def test_other_steps_are_refused(body, words):
    with pytest.raises(exact.ExactError, match=words):
        stages_of(FlatNet.of(model("float[1,2] x", body)), None)


@pytest.mark.parametrize(
    "order", ["split:2:float16", "pairwise@bfloat16", exact.Order.tree((0, 1)).at("e5m7")]
)
def test_partial_sums_narrower_than_the_accumulator_are_refused(order):
    with pytest.raises(exact.ExactError, match="partial sums"):
        stages_of(FlatNet.of(exact.Layer([[1, 1]])), exact.Floats("float32", order=order))


def test_a_network_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(staging, "MOST_TERMS", 100)
    with pytest.raises(exact.LimitError, match="100 multiplications"):
        stages_of(FlatNet.of(exact.Layer(np.ones((10, 10)))), None)
