"""No sampled input, under any sampled order, may pass a bound; and what is found must replay."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import ExactError, Floats, Layer, Net, Property, largest_difference, largest_error, report
from exact.rational import bounds
from exact.verify.certify import difference, largest
from exact.verify.certify.difference import Difference
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.relaxation import Relaxation
from exact.verify.certify.staging import stages_of
from tests.files.onnx.sketch import model, runtime

seeds = st.integers(0, 2**32).map(np.random.default_rng)
activations = st.sampled_from(["relu", "relu", "leaky_relu", "tanh", "sigmoid"])
RECIPES = ["float32", "float16", "bfloat16,accumulate=float32", "float16,rounding=toward-zero", "float64"]
DOUBLES = Floats("float64")


def network(rng, activation, sizes=(2, 6, 5, 2)):
    steps = []
    for n, m in pairwise(sizes):
        steps += [Layer(rng.normal(size=(m, n)), rng.normal(size=m) / 2), activation]
    return Net(steps[:-1])


def boxes(rng, count=12):
    """From the whole range down to single points, with inputs in each: corners first."""
    centre, radius = rng.uniform(-1, 1, (count, 1, 2)), 2.0 ** -rng.integers(0, 12, (count, 1, 2))
    radius[0] = 0
    x = centre + radius * rng.uniform(-2, 2, (count, 40, 2)).clip(-1, 1)
    return x.min(1), x.max(1), x


def bound_on(a, b, floats, lower, upper):
    """Each box starts from what is known of one around it."""
    pair = Difference(stages_of(FlatNet.of(a), None), stages_of(FlatNet.of(b), floats))
    known = pair.known(np.stack([lower - 0.25, upper], 1))
    pair.bound(known)
    known[:, 0, :2] = lower
    return pair.bound(known)[0]


def least_gaps(y, other):
    """The exact |y − other|, rounded down, of each box."""
    (low, high), (least, most) = bounds(y), bounds(other)
    return (least - high).maximum(low - most).round("float64", "down").max((1, 2))


@settings(max_examples=25)
@given(seeds, activations, st.sampled_from(RECIPES))
def test_no_order_passes_the_bound_on_the_error(rng, activation, recipe):
    net, floats, (lower, upper, x) = network(rng, activation), Floats.parse(recipe), boxes(rng)
    x = x if activation.endswith("relu") else x[:, :6]
    bound, y = bound_on(net, net, floats, lower, upper), net.forward(x)
    for order in "sequential", "ascending", f"random:{rng.integers(99)}":
        got = net.forward(x, replace(floats, order=order, fma=bool(rng.integers(2))))
        assert (least_gaps(y, got) <= bound).all()
    units = 2**12 if activation.endswith("relu") else 2**21  # a library's tanh may be off by 2¹⁴
    assert (bound < units * floats.format.unit_roundoff + 1e-8).all()


@settings(max_examples=25)
@given(seeds, activations, st.sampled_from(["rounded", "other", "wider", "deeper", "bent"]))
def test_no_input_passes_the_bound_on_the_difference(rng, activation, kind):
    a, (lower, upper, x) = network(rng, activation), boxes(rng)
    sizes = {"wider": (2, 6, 7, 2), "deeper": (2, 6, 5, 5, 2)}.get(kind, (2, 6, 5, 2))
    b = network(rng, "tanh" if kind == "bent" else activation, sizes)
    b = a.stored(Floats("bfloat16")) if kind == "rounded" else b
    gaps = np.abs(a.forward(x, DOUBLES) - b.forward(x, DOUBLES)).max((1, 2))
    bound = bound_on(a, b, None, lower, upper)
    assert (gaps <= bound).all()
    assert bound[0] < gaps[0] + 1e-8


def test_the_difference_closes_in_on_a_narrow_spike():
    """b is a, but for a spike of height 1/8 and width 2⁻¹⁵ that no sample meets."""
    hidden = Layer([[2**13]] * 3, [-2001, "-2001.125", "-2001.25"])
    a, b = (Net([hidden, "relu", Layer([row])]) for row in ([1, 0, 0], [2, -2, 1]))
    found = largest_difference(a, b, 0, 1)
    assert 0.123 < found.found <= 0.125 <= found.bound < 0.127
    assert abs(b.forward(found.input) - a.forward(found.input)).item() >= found.found
    assert [largest_difference(a, b, 0, 1, at_most=limit).status for limit in ("0.12", "0.13")] == [
        "refuted",
        "proved",
    ]


def test_the_worst_error_replays_and_lies_in_the_box():
    net = network(np.random.default_rng(0), "relu")
    found = largest_error(net, "float16", "0.1", ["0.1", "0.7"])
    first, second = found.input.tolist()
    assert Fraction("0.1") == first <= second <= Fraction("0.7")
    error = abs(exact.array(found.way.replay(net, found.input)) - net.forward(found.input))[
        found.output
    ].item()
    assert found.found <= error <= found.bound < 30 * found.found
    assert found.outcome == "holds" and not found.stopped
    assert str(report.loads(report.render(found, "json"))) == str(found)
    assert largest_error(net, "float16", Property("0.1", ["0.1", "0.7"], at_most=0)).bound == found.bound


def test_a_library_function_is_allowed_its_limit():
    found = largest_error([Layer([[1]]), "tanh"], "float32", 0, 1, at_most=1)
    assert 2**-10 * math.tanh(1) < found.bound < 2**-9
    assert "tanh" in found.assumptions[0]


def test_an_overflow_leaves_no_bound():
    found = largest_error(Layer([[300, 300]]), "float16", 0, 200)
    assert (found.bound, found.found, found.outcome) == (math.inf, math.inf, "fails")
    assert "No bound" in str(found)


def test_the_bound_tightens_and_survives_an_interrupt(monkeypatch):
    a = network(np.random.default_rng(1), "relu", (2, 12, 12, 2))
    b, halves, found = a.stored(Floats("float16")), largest._halves, []
    for splits in 0, 1, 15:
        left = iter(range(splits))

        def interrupted(*box, left=left):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return halves(*box)

        monkeypatch.setattr(largest, "_halves", interrupted)
        found.append(largest_difference(a, b))
    assert math.inf == found[0].bound > found[1].bound > found[2].bound >= found[2].found > 0
    assert [each.outcome for each in found] == ["undecided", "holds", "holds"]
    assert "interrupted" in str(found[2])


def test_affine_networks_answer_in_the_same_words():
    found = largest_difference(Layer([["0.1"]]), Layer([[0]]), 0, 1)
    assert found.found < found.value < found.bound and found.input.tolist() == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at_most": "small"}, "at_most"),
        ({"time_limit": 0}, "time_limit"),
        ({"upper": "1e400"}, "float64's range"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ExactError, match=message):
        largest_error(Layer([[1]]), "float32", **options)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_past_the_deadline_a_bound_is_loose_and_still_holds(activation):
    net = network(rng := np.random.default_rng(0), activation)
    half, (lower, upper, x) = net.stored(Floats("float16")), boxes(rng)
    pair = Difference(*(stages_of(FlatNet.of(each), None) for each in (net, half)))
    late, full = (pair.bound(pair.known(np.stack([lower, upper], 1)), at)[0] for at in (0, math.inf))
    gaps = np.abs(half.forward(x.reshape(-1, 2), DOUBLES) - net.forward(x.reshape(-1, 2), DOUBLES))
    assert (gaps.reshape(len(x), -1).max(1) <= late).all() and late.max() > 10 * full.max()
    hurried = largest_difference(net, half, time_limit=1e-9)
    assert "time limit" in hurried.stopped and hurried.bound > largest_difference(net, half, at_most=1).bound


def test_many_outputs_are_bounded_some_at_a_time(monkeypatch):
    """As a convolution's are. Those that the deadline leaves out keep their intervals."""
    net = network(rng := np.random.default_rng(0), "relu", (2, 6, 40))
    half, (lower, upper, x) = net.stored(Floats("float16")), boxes(rng)
    gaps = np.abs(half.forward(x, DOUBLES) - net.forward(x, DOUBLES)).max((1, 2))
    pair = Difference(*(stages_of(FlatNet.of(each), None) for each in (net, half)))
    at_once = pair.bound(pair.known(np.stack([lower, upper], 1)))[0]
    monkeypatch.setattr(difference, "PAUSE", 0)
    assert (pair.bound(pair.known(np.stack([lower, upper], 1)))[0] <= at_once).all()
    rows, lowest = [], Relaxation.lowest
    monkeypatch.setattr(Relaxation, "lowest", lambda *given: rows.append(len(given[2])) or lowest(*given))
    late = pair.bound(pair.known(np.stack([lower, upper], 1)), 0)[0]
    assert rows == [2] and (gaps <= late).all() and np.isfinite(late).all()


def test_outputs_of_unlike_shapes_are_not_compared():
    a, b = (
        exact.load(model("float[1,6] x", "r = Relu(x) y = Reshape(r, s)", s=np.array(shape)))
        for shape in ([1, 2, 3], [1, 3, 2])
    )
    with pytest.raises(ExactError, match="the networks give shapes"):
        largest_difference(a, b)


@pytest.mark.filterwarnings("error")
def test_a_box_as_wide_as_float64_has_no_bound():
    assert largest_error(Layer([[1]]), "float32", -1e308, 1e308).bound == math.inf


@pytest.mark.parametrize("seed", range(4))
def test_onnxruntimes_batch_norm_keeps_to_the_bound(seed):
    """It cancels x·α against μ·α, where the definition takes x − μ, which is exact."""
    rng = np.random.default_rng(seed)
    g, b, m, v = np.float32(rng.uniform(0.5, 2, (4, 1)) * [[1], [1], [700], [1]])
    source = model("float[N,1] x", "y = BatchNormalization(x, g, b, m, v)", g=g, b=b, m=m, v=v)
    net, x = exact.load(source), np.float32(m + rng.uniform(-1, 1, (200, 1)))
    errors = np.abs(runtime(source, x=x)[0] - net.forward(x).round("float64"))
    assert errors.max() <= largest_error(net, "float32", x.min(), x.max(), at_most=1).bound < 8 * errors.max()
