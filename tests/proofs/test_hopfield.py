from dataclasses import replace

import numpy as np
import pytest

from exact.hopfield import continuous, network, rule
from proofs.hopfield import hopfield_attention, hopfield_counts, hopfield_energy, hopfield_network


@pytest.mark.parametrize("theorem", [hopfield_counts, hopfield_network, hopfield_energy])
def test_proved(theorem):
    proof = theorem()
    assert proof.status == "proved" and len(proof.steps) >= 3 and "any number of neurons" in proof.statement


def rewired(name, **changes):
    def build(*arguments):
        graph = network.graph(*arguments)
        return replace(
            graph, nodes=tuple(replace(n, **changes) if n.name == name else n for n in graph.nodes)
        )

    return {"build": build}


@pytest.mark.parametrize(
    ("theorem", "wrong"),
    [
        (hopfield_counts, {"agreement": lambda tp, fp, tn, fn: tp + tn - fp + fn}),
        (hopfield_counts, {"agreement": lambda tp, fp, tn, fn: tp + tn - fp - fn + 1}),
        (hopfield_counts, {"vote": lambda f, x, xi: f(x + xi) - f(x)}),
        (hopfield_counts, {"outcomes": lambda v, xi: (v > 0, *rule.outcomes(v, xi)[1:])}),
        (hopfield_network, rewired("fields", op="Sub")),
        (hopfield_network, rewired("self", op="Add")),
        (hopfield_network, rewired("self", inputs=("weight", "weight"))),
        (hopfield_network, rewired("above", op="Sub")),
        (hopfield_network, {"build": lambda memories, ones, f: network.graph(memories, ones / 2, f)}),
        (hopfield_network, {"weights": lambda f, o: (f(o + 1) - f(o - 1), rule.weights(f, o)[1])}),
        (hopfield_energy, {"energy": lambda total, overlaps: total(overlaps)}),
        (hopfield_energy, {"decide": lambda sign, v, tie: np.where(sign > 0, 1, -v)}),
    ],
)
def test_a_slightly_wrong_statement_is_refuted(theorem, wrong):
    proof = theorem(**wrong)
    assert proof.status == "refuted" and proof.sides[0] != proof.sides[1] and proof.residual != "0"


def test_a_broken_step_without_a_counterexample_is_unknown():
    def swapped(v, xi):
        tp, fp, tn, fn = rule.outcomes(v, xi)
        return tp, fn, tn, fp

    assert hopfield_counts(outcomes=swapped).status == "unknown"


def test_the_nodes_for_f_are_part_of_the_proof(monkeypatch):
    monkeypatch.setattr(network, "power", lambda degree, rectified: [("Pow", {"degree": degree})])
    assert hopfield_network().status == "refuted"


def test_the_continuous_step_is_attention_at_every_size_and_not_without_its_beta():
    assert hopfield_attention().status == "proved"
    unscaled = [replace(n, inputs=("overlaps",)) if n.op == "Softmax" else n for n in continuous.STEP]
    twin = hopfield_attention(unscaled)
    assert twin.status == "refuted" and twin.counterexample
