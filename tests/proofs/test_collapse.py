from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import exact
from exact.nets.operators import OPERATORS
from exact.rational import rationals
from proofs import collapse

THEOREMS = [collapse.collapse_all_sizes, collapse.collapse_any_depth, collapse.collapse_entries]


@pytest.mark.parametrize("theorem", THEOREMS)
def test_affine_layers_collapse(theorem):
    proof = theorem()
    assert proof.status == "proved", proof
    assert sum(bool(step.text and step.latex) for step in proof.steps) >= 1


def test_the_ruler_network_collapses_entry_by_entry():
    proof = collapse.collapse_entries(24, 12, 6)
    assert proof.status == "proved" and "402 in all" in proof.steps[0].reason


def test_the_steps_show_the_algebra():
    texts = [step.text for step in collapse.collapse_all_sizes().steps]
    assert any("Sum(W2[i, j]*b1[j], (j, 0, m - 1))" in text for text in texts)


@pytest.mark.parametrize("shapes", [collapse.shapes(), collapse.shapes(4, 3, 2)])
def test_a_collapse_that_forgets_the_first_bias_is_refuted(shapes):
    proof = exact.prove(collapse.two_layers, lambda W1, W2, b2, x: W2 @ W1 @ x + b2, shapes)
    assert proof.status == "refuted" and "b1[0]" in proof.residual


def test_a_relu_does_not_collapse():
    proof = collapse.collapse_through_relu()
    assert (proof.status, proof.outcome) == ("refuted", "holds")
    W1, b1, W2, b2, x = (np.array(value.tolist(), object) for value in proof.counterexample.values())
    with_relu, without = W2 @ np.maximum(W1 @ x + b1, 0) + b2, W2 @ (W1 @ x + b1) + b2
    k = int(proof.place.removeprefix("result[")[:-1])
    assert proof.sides == (with_relu[k], without[k]) and with_relu[k] != without[k]
    assert all(isinstance(side, Fraction) for side in proof.sides)


@pytest.mark.parametrize("theorem", THEOREMS)
def test_a_bug_in_forward_breaks_the_proof(theorem, monkeypatch):
    def dense(arithmetic, x, w, bias=None):
        return arithmetic.dot(x, w, arithmetic.negate(bias))

    monkeypatch.setitem(OPERATORS, "Dense", replace(OPERATORS["Dense"], run=dense))
    assert theorem().status == "refuted"


@pytest.mark.parametrize("theorem", THEOREMS)
def test_a_bug_in_flatten_breaks_the_proof(theorem, monkeypatch):
    class Forgetful:
        """An arithmetic that drops every bias, as a faulty `flatten` might."""

        def __init__(self, arithmetic):
            self.arithmetic = arithmetic

        def __getattr__(self, name):
            return getattr(self.arithmetic, name)

        def dot(self, x, w, bias=None):
            return self.arithmetic.dot(x, w)

    def flatten(net, right=exact.Net.flatten):
        return right(net, Forgetful(getattr(net.layers[0].weights, "arithmetic", rationals)))

    monkeypatch.setattr(exact.Net, "flatten", flatten)
    assert theorem().status == "refuted"
