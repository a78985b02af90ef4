"""`compare`, against the ruler network's known answers and a plain Fraction loop."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import report
from exact.nets import batches
from exact.nets.graph import Graph, Node
from exact.rational import contraction
from exact.verify.inputs import draw_inputs
from exact.verify.network.examples import ruler
from exact.verify.network.scales import scale_net
from tests.rational.samples import plain


def network(seed, *between):
    rng = np.random.default_rng(seed)
    first, second = (
        exact.Layer(rng.normal(size=shape), rng.normal(size=shape[0])) for shape in ((9, 7), (4, 9))
    )
    return exact.Net([first, *between, second]), rng.normal(size=(50, 7))


def test_the_ruler_network():
    found = exact.compare(*ruler(), ["float64", "float64,fma"])
    unfused, fused = found.recipes
    assert (f"{unfused.gap.size:.3g}", unfused.gap.index, unfused.gap.steps) == ("7.22e-16", (0, 4), 13)
    assert f"{fused.gap.size:.3g}" == "6.66e-16"
    detail = found.details[0]
    assert detail.steps_apart == (2, 1, 2, 0, 13, 0)
    assert (detail.layered.from_written[4], detail.collapsed.from_written[4]) == (-4, 9)
    assert (round(detail.layered.from_stored[4], 1), round(detail.collapsed.from_stored[4], 1)) == (
        -2.5,
        10.5,
    )
    assert found.outputs["dense1"][0, 4].item() == Fraction(-3, 8)
    assert (found.recheck, found.confirmed, found.proof.status, found.outcome) == (
        "Fractions",
        True,
        "proved",
        "holds",
    )


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from(["float32", "float16,accumulate=float32,rounding=toward-zero"]))
def test_the_summary_equals_a_plain_loop(seed, recipe):
    floats, (net, x) = exact.Floats.parse(recipe), network(seed, "relu")
    (errors,) = exact.compare(net, x, floats).recipes
    (w1, b1), (w2, b2) = ((plain(layer.weights), plain(layer.bias)) for layer in net.layers)
    hidden = np.maximum(plain(x) @ w1.T + b1, 0)
    true, scale = hidden @ w2.T + b2, abs(hidden) @ abs(w2).T + abs(b2)
    observed = net.forward(x, floats)
    units = ((plain(observed) - true) / scale * 2**floats.output.precision).astype(float)
    total = errors.total
    assert total.worst.index == np.unravel_index(abs(units).argmax(), units.shape)
    assert total.worst.units == pytest.approx(units[total.worst.index])
    assert total.worst.exact.item() == true[total.worst.index]
    assert total.drift == pytest.approx(units.mean(), abs=1e-9)
    assert total.correct == (observed == exact.array(true).round(floats.output)).sum()
    assert sum(total.histogram) == total.count == 200


def test_storing_is_kept_apart_from_the_arithmetic():
    (errors,) = exact.compare(exact.Layer([["0.1"]]), [1], "float32").recipes
    assert errors.arithmetic.worst.ulps == 0
    assert errors.storage.worst.ulps == errors.total.worst.ulps == pytest.approx(0.2)
    (errors,) = exact.compare(exact.Layer([[1, 1]]), [1, 2.0**-24], "float32").recipes
    assert errors.storage is None and errors.arithmetic.worst.ulps == -0.5


def test_overflow_is_reported():
    found = exact.compare(exact.Layer([[1e5], [1]]), [[1], [2]], ["float32", "float16"])
    assert found.worst.arithmetic is None and found.worst.total.not_finite == 2
    assert "without a finite value" in report.page_of(found).headline and "overflows" in report.render(
        found, "markdown"
    )


def test_a_flipped_argmax_is_counted():
    found = exact.compare(exact.Layer(np.eye(2)), [[32, 32.0625], [1, 1], [2, 1]], "bfloat16")
    assert found.recipes[0].flipped == 1


def test_irrational_networks_are_rechecked_in_balls():
    found = exact.compare(*network(1, "tanh"))
    assert (found.recheck, found.confirmed, found.proof) == ("balls", True, None)
    assert "≈" in str(found)


@pytest.mark.parametrize("between", ["relu", "tanh"])
def test_the_recheck_catches_a_wrong_fast_path(monkeypatch, between):
    right = contraction.dot
    monkeypatch.setattr(contraction, "dot", lambda *operands: right(*operands) + 2.0**-40)
    found = exact.compare(*network(2, between), "float32")
    assert found.outcome == "fails" and "Do not trust" in str(found)


def test_scales_pass_through_sums_and_layout():
    nodes = (
        Node("Dense", ("x", "w"), ("y",)),
        Node("Relu", ("y",), ("z",)),
        Node("Sub", ("z", "x"), ("d",)),
        Node("Mul", ("d", "c"), ("out",)),
        Node("Tanh", ("y",), ("t",)),
    )
    constants = {"w": exact.array([[1, -2], [3, 4]]), "c": exact.array(-2)}
    scales = scale_net(Graph({"x": (2,)}, nodes, constants, ("out", "t")), ["out", "t"])
    out, t = scales.forward([1, -1], exact.Floats("float64")).values()
    assert out.tolist() == [8, 16] and t == pytest.approx(np.tanh([3, 1]))


@pytest.mark.parametrize("between", [(), ("relu",)])
def test_the_split_of_a_batch_leaves_no_trace(monkeypatch, between):
    whole = report.render(exact.compare(*network(3, *between)), "json")
    for name in ("CACHED", "HELD"):
        monkeypatch.setattr(batches, name, 9 * 7)
    assert len(list(network(3)[0].chunks(network(3)[1]))) > 5
    assert report.render(exact.compare(*network(3, *between)), "json") == whole


def test_a_saved_report_renders_as_it_did():
    found = exact.compare(*network(4, "sigmoid"))
    assert report.render(report.loads(report.render(found, "json")), "markdown") == report.render(
        found, "markdown"
    )


def test_drawn_inputs_follow_the_seed():
    net = network(5)[0]
    first, again, other = (
        str(exact.compare(net, floats="float32", count=3, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other


def test_drawn_inputs_stay_inside_the_limits_of_an_nnet_file(data):
    net = exact.load(data / "models" / "acasxu_1_1.nnet")
    (x,) = draw_inputs(net, 50, 0).values()
    assert (net.trace(x)["clip_above"] == x).all() and x[:, 0].max() > 30_000


def test_a_stochastic_recipe_is_rechecked_on_the_inputs_as_it_stored_them():
    assert exact.compare(*network(6, "relu"), "bfloat16,rounding=stochastic").confirmed


def test_a_saturated_value_next_to_a_power_of_two_does_not_stop_a_report():
    found = exact.compare(exact.Net([exact.Layer([[1e5]]), "tanh"]), [1], "float32,rounding=toward-zero")
    assert found.recipes[0].total.worst.ulps == pytest.approx(-1)
