"""Networks mean the same on symbols and on the prover's numbers as under the exact arithmetic."""

import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

import exact
from exact import strategies
from exact.symbolic.algebra import Algebra
from exact.symbolic.arrays import Symbols, symbols
from exact.symbolic.field import Stuck
from exact.symbolic.points import Points


@pytest.mark.parametrize(
    "activation", ["relu", "leaky_relu", "sigmoid", "tanh", "gelu", "gelu_tanh", "silu", "softmax"]
)
def test_the_arithmetic_agrees_with_the_exact_one(activation):
    net = exact.Net([exact.Layer([[1, "1/3"], [-2, 0.5]], [0, 1]), activation])
    x, field = np.array([[0.5, -1], [2, 3]]), Points()
    found = [float(arb(y.value)) for y in net.forward(Symbols.of(field, x)).entries.flat]
    np.testing.assert_allclose(found, net.forward(x).round("float64").ravel(), 1e-9)


@given(st.data(), strategies.networks())
def test_networks_give_the_same_rationals_on_symbols(data, net):
    x, algebra = data.draw(strategies.inputs(net)), Algebra()
    found = net.forward(Symbols.of(algebra, x)).to_sympy()
    assert found == net.forward(x, exact.fractions).to_sympy()


def test_an_undecided_comparison_stops_at_its_own_row():
    for _ in range(50):  # Python drops or keeps a pending error by how warm its code is
        (x,) = symbols(x=(3, 2))
        with pytest.raises(Stuck, match=r"x\[0, 1\]"):
            x.arithmetic.argmax(x)
        assert x.field.show(x.field.question[0]) == "-x[0, 0] + x[0, 1]"
