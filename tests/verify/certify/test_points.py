"""The tighter bounds at single inputs hold every run, and allow each step all that `Honest` does."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import Floats, Layer, Net
from exact.nets.graph import Graph, Node
from exact.verify.bounds import Bounds, Honest, Interval
from exact.verify.certify.points import _honest_stages, tightened
from exact.verify.certify.problem import FlatNet
from exact.verify.certify.relaxation import relax, whole_range

seeds = st.integers(0, 2**32).map(np.random.default_rng)
RECIPES = ["float32", "float16", "bfloat16,accumulate=float32", "float16,accumulate=float32,output=float32"]
recipes = st.sampled_from([*RECIPES, "float16,rounding=toward-zero"]).map(Floats.parse)


def deep(rng, sizes):
    layers = [
        Layer(rng.normal(size=(m, n)) * (2 / n) ** 0.5, rng.normal(size=m) / 8) for n, m in pairwise(sizes)
    ]
    return Net([step for layer in layers for step in (layer, "relu")][:-1])


@settings(max_examples=20)
@given(seeds, recipes, st.booleans())
def test_every_order_lies_within(rng, floats, honest):
    net, x = deep(rng, [3, 9, 9, 9, 2]), rng.normal(size=(8, 3))
    plain = net.forward(x, (Honest if honest else Bounds)(floats)).map(np.ravel)
    bound = tightened(net, x, floats, plain, honest).round(floats.output, floats.cast_mode)
    others = [replace(floats, bias="after")] * honest
    for recipe in (
        *others,
        floats,
        replace(floats, order="random:1", fma=True),
        replace(floats, order="ascending"),
    ):
        assert bound.contains(net.forward(x, recipe).astype(float).ravel()).all()


@settings(max_examples=40)
@given(seeds, recipes, st.sampled_from(["Dense", "Add", "Min"]), st.sampled_from([1, 1e-6, 1e-38]))
def test_a_step_is_allowed_all_that_an_honest_kernel_is(rng, floats, after, scale):
    """Intervals are exact for one product and one step with a constant, so they must lie inside."""
    constants = {
        "w": rng.normal(size=(4, 40)),
        "b": rng.normal(size=4) * scale,
        "c": rng.normal(size=4) * scale * [1, 1, 300, 300],
    }
    nodes = Node("Dense", ("x", "w", "b"), ("y",)), Node(after, ("y", "c"), ("z",))
    nodes, constants = (
        nodes[: 1 + (after != "Dense")],
        {name: exact.array(v) for name, v in constants.items()},
    )
    net, x = Net(Graph({"x": (40,)}, nodes, constants, nodes[-1].outputs)), rng.normal(size=(6, 40)) * scale
    stages, inputs = _honest_stages(FlatNet.of(net), floats), Honest(floats).lift(x)
    ends = relax(stages, whole_range(stages, inputs.lower, inputs.upper)).ends[..., stages.outputs]
    ours = Interval(ends[:, 0], ends[:, 1]).round(floats.output, floats.cast_mode)
    assert all(ours.contains(end).all() for end in net.forward(x, Honest(floats)).ends)


@pytest.fixture(scope="module")
def eight_layers():
    rng = np.random.default_rng(0)
    return deep(rng, [8, *[32] * 7, 4]).stored(Floats("float32")), rng.normal(size=(6, 8)).astype(np.float32)


def test_a_deep_networks_decisions_are_proved_stable(eight_layers):
    net, x = eight_layers
    study, plain = (
        exact.extremes(net, "float32", x, samples=2, searches=0),
        net.forward(x, Bounds(Floats("float32"))),
    )
    assert (100 * (study.enclosure[1] - study.enclosure[0]) < plain.upper - plain.lower).all()
    assert not study.statuses.any()


def test_a_small_fault_in_a_deep_network_is_proved_wrong(eight_layers):
    net, x = eight_layers
    y = net.forward(x, Floats("float32", order="pairwise"))
    assert exact.check(net, x, y).verdict == "rounding"
    y[2, 1] += 0.01
    assert net.forward(x, Honest(Floats("float32"))).contains(y).all()
    assert exact.check(net, x, y).verdict == "wrong"
