"""SymPy's own objects as weights and inputs, and how exact values show."""

from fractions import Fraction

import numpy as np
import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st
from sympy import Matrix, Rational

import exact
from exact import Layer, Net
from exact.functions import FUNCTIONS
from exact.nets.chain import ACTIVATIONS
from exact.symbolic.expressions import Expressions

a, b, t = sympy.symbols("a b t")


@pytest.mark.parametrize("kind", [list, tuple, Matrix, sympy.Array, np.array])
def test_symbols_go_in_and_come_out(kind):
    assert Layer(kind([[a, 2]]), kind([b])).forward(kind([t, 1])) == Matrix([a * t + b + 2])
    assert Layer([[3, "1/2"]]).forward(kind([t, 1])) == Matrix([3 * t + Rational(1, 2)])


def test_batches_matrix_symbols_traces_and_the_flat_layout():
    w, x = sympy.MatrixSymbol("w", 2, 3), sympy.MatrixSymbol("x", 3, 1)
    assert Layer(w).forward(x) == Matrix(w * x)
    assert Layer([[a, 2]]).forward(np.eye(2)) == Matrix([[a], [2]])
    assert Net([Layer([[a]]), "relu"]).trace([t])["relu1"] == Matrix([sympy.Max(a * t, 0)])
    assert Net.from_flat([a, b], (1, 1)).forward([t]) == Matrix([a * t + b])
    layer = Net([Layer([[a]]), Layer([[2]], [1])]).flatten().layers[0]
    assert (layer.weights, layer.bias) == (Matrix([2 * a]), Matrix([1]))


def test_a_float_means_its_binary_value_and_text_is_never_parsed():
    tenth = Rational(Fraction(0.1))
    assert Layer([[0.1 * a, 0.1, "0.1"]]).forward([1, t, b]) == Matrix([tenth * a + tenth * t + b / 10])
    assert Layer([[a]]).subs({a: 0.1}).weights.item() == Fraction(0.1)
    layer = Layer([[a]])
    for use in (lambda: Layer([[a, "b + 1"]]), lambda: layer.subs({a: "b"}), lambda: layer.subs({"a": 1})):
        with pytest.raises(exact.ExactError):
            use()


@pytest.mark.parametrize(
    "use",
    [
        lambda: Layer([[a, sympy.oo]]),
        lambda: Layer([[sympy.I * a]]),
        lambda: Layer([[a > 0, a]]),
        lambda: Layer([[a], [a, b]]),
        lambda: Layer(sympy.MatrixSymbol("w", a, 2)),
        lambda: Layer([[1 / a]]).subs({a: 0}),
        lambda: Layer([[a]]).forward([1], exact.Floats("float32")),
        lambda: Layer([[1]]).forward([t], exact.Floats("float32")),
        lambda: Net([Layer([[a]])]).to_flat(),
        lambda: exact.compare(Layer([[a]]), [1]),
        lambda: exact.run(Layer([[a]]), [1]),
        lambda: exact.run(Layer([[1]]), [t]),
        lambda: exact.check(Layer([[a]]), [1], np.float32([1])),
        lambda: exact.diff(Layer([[a]]), Layer([[a]])),
        lambda: exact.equivalent(Layer([[a]]), Layer([[b]])),
        lambda: exact.extremes(Layer([[a]]), "float32", [1]),
        lambda: exact.save(Layer([[a]]), "never.json"),
        lambda: Expressions().argmax([a, b]),
    ],
)
def test_what_needs_numbers_says_so(use):
    with pytest.raises(exact.ExactError):
        use()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_substituting_before_or_after_gives_the_same(activation):
    net, point = Net([Layer([[a, 1], [2, b]]), activation]), {a: Rational(1, 3), b: -2, t: Rational(3, 4)}
    after = [float(y) for y in net.forward([t, 1]).subs(point)]
    assert after == pytest.approx(net.subs(point).forward(["3/4", 1]).round("float64"), 1e-12)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.whole])
def test_roundings_to_whole_numbers(name):
    x = [Fraction(k, 4) for k in range(-12, 13)]
    assert list(Expressions().apply(name, x).entries) == list(map(FUNCTIONS[name].whole, x))


def test_activations_alone_are_a_network():
    net, total = Net(["softmax"]), sympy.exp(a) + sympy.exp(b)
    assert net.forward([a, b]) == Matrix([sympy.exp(a) / total, sympy.exp(b) / total])
    assert net.forward([[1, 1], [0, 0]], exact.Floats("float16")).tolist() == [[0.5, 0.5]] * 2
    assert net.forward([0, 0, 0, 0]).tolist() == [0.25] * 4
    assert exact.compare(net, [[1, 2, 3]] * 30, "float32")


def test_typesetting():
    column = r"\left[\begin{matrix}-\frac{1}{3} \\ 2 \\ 0.100000\ldots\end{matrix}\right]"
    assert sympy.latex(exact.array(["-1/3", 2, 0.1])) == column
    assert exact.array("1e-30")._repr_latex_() == r"$\displaystyle 1 \cdot 10^{-30}$"
    assert r"{\approx}{0.731059}" in sympy.latex(Net(["sigmoid"]).forward([1]))
    assert r"a & 2\end{matrix}\right] \mathbf{x} + " in sympy.latex(Layer([[a, 2]], [b]))
    assert r"\operatorname{Relu}" in Net([Layer([[1]]), "relu"])._repr_latex_()
    large = sympy.latex(Net([Layer(np.ones((300, 300))), "relu"] * 20))
    assert len(large) < 2500 and r"300 \times 300" in large and "30 more" in large
    assert all(exact.array(np.ones(shape))._repr_latex_() for shape in [(0,), (2, 0), (2, 3, 4), (99,)])


@given(
    st.floats(-1e30, 1e30).map(lambda x: x + 0.0),
    st.sampled_from([".3f", ".0f", "+12.4e", "g", ".2%", ",.1f", ".5"]),
)
def test_formatting_agrees_with_floats(x, specification):
    x = x if specification != ".2%" else float(np.float32(x)) + 0.0  # so that the product with 100 is exact
    assert format(exact.array(x), specification) == format(x, specification)


def test_formatting_rounds_the_exact_value():
    assert f"{exact.array('1/3'):.25f} {exact.array('2.675'):.2f}" == f"0.{'3' * 25} 2.68"
    assert (
        f"{exact.array(Fraction(1, 8) + Fraction(1, 10**40)):.2f} {exact.array('1e400'):.1e}"
        == "0.13 1.0e+400"
    )
    assert f"{exact.array(['1/3', 2]):.2f} {exact.array('1/3'):>5}" == "[0.33, 2.00]   1/3"


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_reductions_follow_numpy(axis):
    whole = np.random.default_rng(0).integers(-9, 9, (3, 4, 5))
    thirds = whole * Fraction(1, 3)
    for name in ("max", "min", "mean", "argmax", "argmin"):
        assert np.array_equal(getattr(exact.array(thirds), name)(axis), getattr(thirds, name)(axis))
    x, floats = np.float32(whole), exact.Floats("float32")
    for name in ("sum", "mean", "argmax"):
        assert np.array_equal(getattr(floats, name)(x, axis=axis), getattr(x, name)(axis))


def test_a_recipe_subtracts_and_sums_down_a_column_in_its_order():
    half = exact.Floats("float16")
    assert half.subtract([2048, 1], [0.25, 1]).tobytes() == np.float16([2048, 0]).tobytes()
    assert half.sum([[2048, 1], [1, 1], [1, 2048]], axis=0).tolist() == [2048, 2050]
    with pytest.raises(exact.ExactError, match="axis"):
        half.sum([1], axis=1)
