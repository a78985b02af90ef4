"""The normal form against plain Fractions, on random graphs."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.verify.equivalence import naming, normal
from exact.verify.equivalence.pair import Pair
from exact.verify.equivalence.proving import normal_forms
from exact.verify.equivalence.tape import Greatest, Linear
from tests.verify.equivalence.samples import changed, random_graph, weights

seeds = st.integers(0, 2**32).map(np.random.default_rng)


def values_of(forms, x):
    """Each network's outputs, from the definitions of the atoms alone."""
    scalars = np.array(forms.atoms.scalars.values, object)
    values = np.full(forms.atoms.count, Fraction(0), object)
    values[1], values[forms.inputs] = Fraction(1), x
    for step in forms.atoms.tape:
        if isinstance(step, Linear):
            terms = np.asarray(step.weights)[step.row] * values[step.inputs[step.site]]
            values[step.atoms] = terms.sum(axis=1) + scalars[step.bias]
        else:
            function = max if isinstance(step, Greatest) else {"multiply": operator.mul}[step.function]
            values[step.atoms] = [
                function(*row) for row in values[step.inputs] * scalars[step.members[..., 1]]
            ]
    assert all(value * sign >= 0 for value, sign in zip(values, forms.atoms.signs, strict=False))
    return [(values[names[:, 0]] * scalars[names[:, 1]]).tolist() for names in (forms.a, forms.b)]


def mutated(net, rng):
    """One weight changed, or one tensor scaled or reordered."""
    if not (stored := weights(net)):
        return net
    name = list(stored)[rng.integers(len(stored))]
    values = np.array(stored[name].tolist(), object)
    if (kind := rng.integers(4)) < 2:
        values.flat[rng.integers(values.size)] += Fraction(rng.choice([-1, 1, 2.0**-40]))
    return changed(net, {name: [values, values, values * int(rng.choice([-1, 2])), np.flip(values)][kind]})


def slowly(net, x):
    return np.ravel(net.forward(np.reshape(x, (2, 3, 4)).tolist(), exact.fractions)).tolist()


@pytest.mark.parametrize("budget", [normal.BUDGET, 0])
@settings(max_examples=15)
@given(seeds)
def test_names_have_the_values_of_the_networks(budget, rng):
    a = random_graph(rng, smooth=True)
    b = mutated(a, rng)
    x = [Fraction(int(n), 7) for n in rng.integers(-30, 30, 24)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(normal, "BUDGET", budget)
        forms = normal_forms(Pair.of(a, b))
    assert values_of(forms, x) == [slowly(a, x), slowly(b, x)]


@settings(max_examples=8)
@given(seeds)
def test_no_mutation_that_changes_the_function_is_proved(rng):
    a = random_graph(rng, smooth=True)
    b = mutated(a, rng)
    proof = exact.equivalent(a, b)
    if proof.status == "refuted":
        x = proof.counterexample.tolist()
        assert slowly(a, x) != slowly(b, x)
    else:
        x = rng.standard_normal((64, 2, 3, 4)) * rng.choice([0.1, 1, 30], (64, 1, 1, 1))
        assert (a.forward(x) == b.forward(x)).all()


@settings(max_examples=8)
@given(seeds)
def test_a_network_equals_its_flattened_form(rng):
    net = random_graph(rng, smooth=True)
    assert exact.equivalent(net, net.flatten()).status == "proved"


@settings(max_examples=8)
@given(seeds)
def test_a_rounded_copy_is_within_rounding(rng):
    net = random_graph(rng, smooth=True)
    fine = {name: w.round("float64") * rng.uniform(0.5, 2, w.shape) for name, w in weights(net).items()}
    before = changed(net, fine)
    floats = exact.Floats("float32")
    assert exact.diff(before, before.stored(floats), format="float32").verdict in ("equal", "rounding")
    assert exact.diff(before, before.flatten().stored(floats), format="float32").verdict != "wrong"


@settings(max_examples=15)
@given(strategies.networks(), seeds)
def test_awkward_rationals_are_refuted_only_by_true_counterexamples(net, rng):
    other = mutated(net, rng)
    proof = exact.equivalent(net, other)
    x = proof.counterexample if proof.status == "refuted" else rng.standard_normal((32, *net.input_shape))
    assert (net.forward(x) != other.forward(x)).any() == (proof.status == "refuted")
    assert exact.equivalent(net, net.flatten()).status == "proved"


def test_rows_with_one_fingerprint_are_still_told_apart():
    p, q, r = np.random.default_rng(3).integers(1, 1 << 20, 3).tolist()
    a, b = [1, 1, 1], [1, 1 + r, 1 - q]  # the same product with the probe
    assert np.dot(a, (p, q, r)) == np.dot(b, (p, q, r))
    names = naming.ExactNames(None)
    first, second = (names._templates(exact.array([row]), [Fraction(1)]) for row in (a, b))
    assert len(names._filed) == 1
    assert (first != second).any()
    assert exact.equivalent(exact.Layer([a]), exact.Layer([b])).status == "refuted"
