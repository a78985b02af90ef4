"""Whole networks on the fast path against a loop over Fractions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.rational import operations


def loop(net, row):
    layers = iter(net.layers)
    for node in net.graph.nodes:
        if node.op == "Relu":
            row = [max(value, 0) for value in row]
        else:
            layer = next(layers)
            neurons = zip(layer.weights.tolist(), layer.bias.tolist(), strict=True)
            row = [bias + sum(w * x for w, x in zip(weights, row, strict=True)) for weights, bias in neurons]
    return row


@pytest.mark.parametrize("small", [-1, operations.SMALL], ids=["digits", "cells"])
@given(strategies.networks(), st.data())
def test_forward_and_flatten_equal_the_loop(small, net, data):
    x = data.draw(strategies.inputs(net))
    expected = [loop(net, row) for row in x.tolist()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operations, "SMALL", small)
        assert net.forward(x).tolist() == expected
        assert net.flatten().forward(x).tolist() == expected
    assert net.forward(x, exact.fractions).tolist() == expected
