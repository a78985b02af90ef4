from fractions import Fraction
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.errors import ExactError


def simplest(strategy, condition=lambda _: True):
    return find(strategy, condition, random=Random(0))


def product(x, w):
    rows, columns = ([[Fraction(v) for v in row] for row in a.astype(float).tolist()] for a in (x, w))
    return [[sum(a * b for a, b in zip(r, c, strict=True)) for c in columns] for r in rows]


def test_everything_shrinks_to_a_tiny_case():
    assert simplest(strategies.rationals()) == 0
    assert simplest(strategies.networks()).to_flat().tolist() == [0, 0]
    assert str(simplest(strategies.formats())) == "float32"
    assert str(simplest(strategies.orders(5))) == "sequential"
    assert simplest(strategies.recipes()) == exact.Floats("float32")
    memory = simplest(strategies.memories())
    assert (memory.neurons, len(memory)) == (1, 1)
    for operands in (strategies.exact_inputs(), strategies.cancelling_inputs()):
        assert [a.shape for a in simplest(operands)] == [(1, 1), (1, 1)]


def test_a_failing_network_shrinks_to_one_neuron_a_layer():
    net = simplest(strategies.networks(), lambda net: "Relu" in repr(net))
    assert [layer.weights.shape for layer in net.layers] == [(1, 1), (1, 1)]


def test_rationals_reach_the_corners():
    assert simplest(strategies.rationals(), lambda r: r.denominator % 3 == 0).denominator % 3 == 0
    assert abs(simplest(strategies.rationals(), lambda r: abs(r) > 10**309)) > 10**309


@given(st.data(), strategies.networks())
def test_networks_run_on_their_inputs_by_both_routes(data, net):
    x = data.draw(strategies.inputs(net))
    assert net.forward(x).tolist() == net.forward(x, exact.fractions).tolist()


@given(st.data(), strategies.networks(activations=()))
def test_networks_without_activations_collapse_to_one_layer(data, net):
    x = data.draw(strategies.inputs(net))
    (layer,) = net.flatten().layers
    assert layer.forward(x).tolist() == net.forward(x).tolist()


@given(st.data(), strategies.formats(), strategies.awkward_lengths(70))
def test_exact_inputs_round_in_no_order(data, format, length):
    x, w = data.draw(strategies.exact_inputs(format, length))
    floats = exact.Floats(format, order=data.draw(strategies.orders(length)), fma=data.draw(st.booleans()))
    assert exact.Layer(w).forward(x, floats).astype(float).tolist() == product(x, w)
    assert x[:, -1].astype(float).all() and w[:, -1].astype(float).all()


@given(strategies.cancelling_inputs(strategies.formats(custom=False), strategies.awkward_lengths(70)))
def test_cancelling_inputs_leave_two_small_products_at_most(operands):
    assert all(abs(value) <= 3 for row in product(*operands) for value in row)


def test_revealing_inputs_reveal():
    def orders_differ(operands):
        x, w = operands
        a, b = (
            exact.Layer(w).forward(x, exact.Floats("float32", order=o)) for o in ("sequential", "reversed")
        )
        return (a != b).any()

    def tail_is_dropped(operands):
        x, w = operands
        whole = x.shape[1] // 16 * 16 or None
        return (x[:, :whole] @ w[:, :whole].T != x @ w.T).any()

    assert simplest(strategies.cancelling_inputs(), orders_differ)[0].shape == (1, 3)
    assert simplest(strategies.exact_inputs(), tail_is_dropped)[0].shape == (1, 17)


@given(st.data(), strategies.memories())
def test_states_fit_their_memory(data, memory):
    state = data.draw(strategies.states(memory))
    assert np.isin(memory.step(state), (1, -1)).all() and memory.step(state).shape == state.shape


@given(strategies.recipes(roundings=("up", "odd")))
def test_recipes_have_a_text_form(recipe):
    assert exact.Floats.parse(str(recipe)) == recipe
    assert recipe.accumulate.holds(recipe.format) and recipe.rounding in ("up", "odd")


@pytest.mark.parametrize(
    "make",
    [
        lambda: strategies.networks(max_width=0),
        lambda: strategies.orders(0),
        lambda: strategies.awkward_lengths(0),
        lambda: strategies.exact_inputs("float33"),
        lambda: strategies.recipes(roundings=["sideways"]),
    ],
)
def test_bad_arguments_are_named(make):
    with pytest.raises(ExactError):
        simplest(make())


@given(st.data())
def test_like_keeps_shapes_dtypes_and_what_only_the_user_can_vary(data):
    scores, ids = np.float16(np.random.default_rng(0).normal(size=(3, 5)) * 1000), np.arange(4)
    mask, variance = np.float32([0, -np.inf]), np.float64([[0.5, 2]])
    drawn = data.draw(strategies.like(scores, variance, np.array(1.5), ids, mask, "causal"))
    assert [(x.shape, x.dtype) for x in drawn[:3]] == [((3, 5), np.float16), ((1, 2), float), ((), float)]
    assert np.isfinite(drawn[0]).all() and (drawn[1] > 0).all()
    assert drawn[3] is ids and drawn[4] is mask and drawn[5] == "causal"


@pytest.mark.parametrize(
    "is_hard",
    [
        lambda q, k: (q.float() @ k.float().T / 4).softmax(-1).amax(-1).median() > 0.9,
        lambda q, k: q.abs().max() > 20 * q.abs().median(),
        lambda q, k: q.mean().abs() > 10 * q.std(),
        lambda q, k: len(k.unique(dim=0)) < len(k),
        lambda q, k: q.stride(-1) != 1 and k.storage_offset() > 0,
    ],
    ids=["peaked", "outliers", "offset", "ties", "strided"],
)
def test_like_finds_each_kind_of_hard_input(is_hard):
    torch = pytest.importorskip("torch")
    example = torch.randn(2, 8, 16, generator=torch.Generator().manual_seed(0)).bfloat16()
    assert not is_hard(*example)
    unshrunk = settings(max_examples=500, phases=[Phase.generate])
    q, k = find(strategies.like(*example), lambda args: is_hard(*args), settings=unshrunk, random=Random(0))
    assert (q.dtype, k.shape) == (torch.bfloat16, (8, 16)) and not q.equal(k)


def test_like_needs_something_to_draw():
    with pytest.raises(exact.ExactError, match="no argument holds floats"):
        strategies.like((np.ones(3), np.ones(3)))
