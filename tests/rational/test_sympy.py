"""Exact values stay exact on their way into SymPy."""

import pytest
import sympy
from sympy import Matrix, Rational

import exact

t = sympy.Symbol("t")
USES = [
    sympy.sympify,
    sympy.exp,
    lambda y: t * y,
    lambda y: y * t,
    lambda y: y - t,
    lambda y: y / sympy.sqrt(2),
    lambda y: t**y,
    lambda y: t < y,
    lambda y: Rational(1, 2) + y,
    lambda y: Matrix([y]),
    lambda y: Matrix([[y, 1], [t, y]]),
    lambda y: (t * t).subs(t, y),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("y", [exact.array("1/3"), exact.Layer([["1/3"]]).forward([1])], ids=["0-d", "1-d"])
def test_a_third_stays_a_third(use, y):
    assert sympy.srepr(use(y)) == sympy.srepr(use(Rational(1, 3)))


def test_a_row_and_a_float_stay_exact():
    assert sympy.srepr(Matrix([exact.array(["1/3", 0.5])])) == sympy.srepr(
        Matrix([[Rational(1, 3), Rational(1, 2)]])
    )


def test_an_exponential_energy_stays_exact():
    energy = exact.Hopfield([[1, 1], [1, -1]], function="exponential", beta="1/3").energy([1, 1])
    assert sympy.sympify(energy) == -sympy.exp(Rational(2, 3)) - 1


@pytest.mark.parametrize("use", [sympy.sympify, lambda y: t * y, lambda y: Matrix([y])])
def test_an_enclosure_is_refused(use):
    with pytest.raises(exact.ExactError, match="irrational"):
        use(exact.Net([exact.Layer([[1]]), "sigmoid"]).forward([1])[0])
